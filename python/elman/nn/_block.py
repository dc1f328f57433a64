"""One block of a model, and the convolution in it. Data is batch-first here: `[B, T, channels]`."""

from collections import OrderedDict
from typing import Any, Final

import torch
from torch import Tensor, nn

from elman.nn._cell import make_cell
from elman.nn._common import Device, padding_mask


class CausalConv(nn.Module):
    """A depthwise convolution over each step and the `width - 1` before it, which never looks across a reset.

    Its history, those last inputs, is `[B, (width - 1) * channels]`. Its parameters are those of `nn.Conv1d`.
    """

    def __init__(self, channels: int, width: int, device: Device, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.channels = channels
        self.width = width
        self.weight = nn.Parameter(torch.empty(channels, 1, width, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(channels, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.width**-0.5)
        nn.init.zeros_(self.bias)

    def forward(
        self, x: Tensor, history: Tensor | None, lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        batch, steps, past = x.size(0), x.size(1), self.width - 1
        if history is None:
            history = x.new_zeros(batch, past * self.channels)
        inputs = torch.cat([history.to(x.dtype).unflatten(1, (past, self.channels)), x], 1)

        documents: Tensor | None = None  # [B, 1 + past + T, 1]: the number of resets so far; column i + 1 is input i's
        if reset is not None:
            if lengths is not None:
                reset = reset & ~padding_mask(lengths, steps, x.device)
            documents = nn.functional.pad(reset.cumsum(1), (1 + past, 0)).unsqueeze(2)

        weight = self.weight.to(x.dtype)
        y = torch.addcmul(self.bias.to(x.dtype), x, weight[:, 0, past])
        for tap in range(past):
            earlier = inputs.narrow(1, tap, steps)
            if documents is not None:
                earlier = earlier.masked_fill(documents.narrow(1, 1 + tap, steps) != documents[:, 1 + past :], 0.0)
            y = torch.addcmul(y, earlier, weight[:, 0, tap])

        if documents is not None:
            inputs = inputs.masked_fill(documents[:, 1:] != documents[:, -1:], 0.0)
        if lengths is None:
            return y, inputs.narrow(1, steps, past).flatten(1)
        ends = lengths.to(x.device, torch.int64, non_blocking=True).clamp(0, steps)
        last = ends.unsqueeze(1) + torch.arange(past, device=x.device)
        return y, inputs.gather(1, last.unsqueeze(2).expand(-1, -1, self.channels)).flatten(1)

    def extra_repr(self) -> str:
        return f"{self.channels}, width={self.width}"


class Projection(nn.Linear):
    """A linear map without bias that starts as Xavier uniform."""

    def __init__(self, in_features: int, out_features: int, device: Device, dtype: torch.dtype | None) -> None:
        super().__init__(in_features, out_features, bias=False, device=device, dtype=dtype)

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)


def make_norm(dim: int, device: Device, dtype: torch.dtype | None) -> nn.RMSNorm:
    return nn.RMSNorm(dim, eps=1e-5, device=device, dtype=dtype)


class Block(nn.Module):
    """`x + out_proj(cell(silu(conv1d(in_proj(normed)))))`, then `x + mlp(x)`; `conv1d` and `mlp` are optional.

    The model holds the first norm, because research checkpoints name it so. The block's flat state is its cell's,
    then its convolution's history.
    """

    takes_dt: Final[bool]

    def __init__(
        self,
        cell: str,
        dim: int,
        inner: int,
        dropout: float,
        conv: int,
        mlp_inner: int,
        device: Device,
        dtype: torch.dtype | None,
        cell_options: dict[str, Any],
    ) -> None:
        super().__init__()
        self.in_proj = Projection(dim, inner, device, dtype)
        self.conv1d = CausalConv(inner, conv, device, dtype) if conv else None
        self.cell = make_cell(cell, inner, inner, device=device, dtype=dtype, **cell_options)
        self.out_proj = Projection(self.cell._output_size(), dim, device, dtype)
        self.mlp = self._make_mlp(dim, mlp_inner, device, dtype) if mlp_inner else None
        self.dropout = nn.Dropout(dropout)
        self.takes_dt = self.cell._takes_dt
        self.cell_state_size = self.cell._state_size()
        self.state_size = self.cell_state_size + max(conv - 1, 0) * inner

    @staticmethod
    def _make_mlp(dim: int, inner: int, device: Device, dtype: torch.dtype | None) -> nn.Sequential:
        return nn.Sequential(
            OrderedDict(
                norm=make_norm(dim, device, dtype),
                up=Projection(dim, inner, device, dtype),
                activation=nn.GELU(),
                down=Projection(inner, dim, device, dtype),
            )
        )

    def forward(
        self,
        x: Tensor,
        normed: Tensor,
        state: Tensor | None,
        lengths: Tensor | None,
        reset: Tensor | None,
        dt: Tensor | None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the new `x`, and the new state in pieces, so that the model joins all of them in one copy."""
        z = self.in_proj(normed)
        history: Tensor | None = None
        if self.conv1d is not None:
            z, history = self.conv1d(z, None if state is None else state[:, self.cell_state_size :], lengths, reset)

        z = nn.functional.silu(z).transpose(0, 1)
        h0 = None if state is None else self.cell._unflatten_state(state[:, : self.cell_state_size])
        cuts = None if reset is None else reset.t()
        if self.takes_dt:
            y, h_n = self.cell(z, h0, lengths, cuts, None if dt is None else dt.t())
        else:
            y, h_n = self.cell(z, h0, lengths, cuts)
        pieces = self.cell._flatten_state(h_n)
        if history is not None:
            pieces.append(history.to(pieces[0].dtype))

        x = x + self.dropout(self.out_proj(y.transpose(0, 1)))
        if self.mlp is not None:
            x = x + self.dropout(self.mlp(x))
        return x, pieces
