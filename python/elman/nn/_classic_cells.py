"""The LSTM and the GRU as cells of a model: one layer and one direction, with the state as one tensor."""

from typing import ClassVar

import torch
from torch import Tensor

from elman.nn._common import Device
from elman.nn._gated import _Gated


class _ClassicCell(_Gated):
    _names = ("W_ih", "W_hh", "b_ih", "b_hh")
    _recurrent = "W_hh"
    _algorithms = ("auto", "persistent", "stepwise")
    _shown = ("bias",)
    # For each gate, in the order of the rows: 1 if it keeps the state, -1 if it lets the new value in, or else 0.
    _gates: ClassVar[tuple[int, ...]]

    W_ih: Tensor
    W_hh: Tensor
    b_ih: Tensor | None
    b_hh: Tensor | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        max_timescale: float | None = None,
        reverse: bool = False,
        algorithm: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, reverse, algorithm)
        self._make_parameters(bias, max_timescale, device, dtype)
        self.reset_parameters()

    def _rows(self, name: str) -> int:
        return len(self._gates) * self.hidden_size

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws new initial weights, as PyTorch's layer does."""
        for parameter in self.parameters(recurse=False):
            parameter.uniform_(-(self.hidden_size**-0.5), self.hidden_size**-0.5)
        if self.max_timescale is not None:
            logits = self._keep_logits(self.hidden_size)
            self.get_parameter("b_ih").copy_(torch.cat([sign * logits for sign in self._gates]))
            self.get_parameter("b_hh").zero_()

    def _params(self) -> list[Tensor]:
        params = [self.W_ih, self.W_hh]
        b_ih, b_hh = self.b_ih, self.b_hh
        if b_ih is not None and b_hh is not None:
            params += [b_ih, b_hh]
        return params


class LSTMCell(_ClassicCell, name="lstm"):
    """Its state is `[B, 2 * hidden_size]`: `h`, then `c`."""

    _gates = (-1, 1, 0, 0)

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        h: Tensor | None = None
        c: Tensor | None = None
        if h0 is not None:
            h, c = h0.unsqueeze(0).chunk(2, -1)
        y, h_n, c_n = torch.ops.elman.lstm(
            x, self._params(), h, c, lengths, reset, self.reverse, algorithm=self.algorithm
        )
        return y, torch.cat([h_n, c_n], 2).squeeze(0)

    def _state_size(self) -> int:
        return 2 * self.hidden_size


class GRUCell(_ClassicCell, name="gru"):
    _gates = (0, 1, 0)

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        h = None if h0 is None else h0.unsqueeze(0)
        y, h_n = torch.ops.elman.gru(x, self._params(), h, lengths, reset, self.reverse, algorithm=self.algorithm)
        return y, h_n.squeeze(0)
