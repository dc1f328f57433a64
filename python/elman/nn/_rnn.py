"""A stack of cells with the interface of `nn.GRU`."""

from typing import Any, overload

import torch
from torch import Tensor, nn
from torch._jit_internal import _overload_method
from torch.nn.utils.rnn import PackedSequence

from elman.nn._cell import CELLS, cell_options, make_cell
from elman.nn._common import Device, as_lengths, as_reset, check_count, check_range, check_shape
from elman.nn._tracing import for_scripting, is_fx_proxy, record_as_leaf


class RNN(nn.Module):
    """Takes the place of `nn.GRU`. `cell` is "e61", "e62", "e63", "min_gru" or "min_lstm".

    Called as `(input, hx=None, lengths=None, reset=None) -> (output, h_n)`. `reset` has the shape of `input` without
    its last dimension. `h_n` is float32, or float64 for float64 input. Further keywords go to every cell.
    """

    def __init__(
        self,
        cell: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        self_gate: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        stackable = [name for name, kind in CELLS.items() if kind._in_rnn]
        if cell not in stackable:
            raise ValueError(
                f"cell of an RNN must be one of {', '.join(stackable)}, but got {cell!r}. "
                "PyTorch's own layers are elman.nn.LSTM, GRU and SimpleRNN"
            )
        check_count("num_layers", num_layers)
        check_range("dropout", dropout, 0, 1)
        if "reverse" in options:
            raise TypeError("RNN has no option 'reverse': use bidirectional=True, or a single cell")
        if self_gate or "self_gate" in cell_options(cell):
            options["self_gate"] = self_gate
        options.update(bias=bias, device=device, dtype=dtype)
        directions = (False, True) if bidirectional else (False,)
        sizes = [input_size] + [len(directions) * hidden_size] * (num_layers - 1)
        # In the order of h_n: layer by layer, forward before reverse.
        self.cells = nn.ModuleList(
            make_cell(cell, size, hidden_size, reverse=reverse, **options) for size in sizes for reverse in directions
        )
        self.input_size = int(input_size)
        self.hidden_size = int(hidden_size)
        self.num_layers = int(num_layers)
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional

    def reset_parameters(self) -> None:
        """Draws new initial weights."""
        cell: Any
        for cell in self.cells:
            cell.reset_parameters()

    def flatten_parameters(self) -> None:
        """Does nothing. Code for `nn.GRU` calls this to lay weights out for cuDNN; the cells take any layout."""

    def __prepare_scriptable__(self) -> "RNN":
        return for_scripting(self)

    @overload
    @_overload_method
    def forward(
        self, input: Tensor, hx: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        pass

    @overload
    @_overload_method
    def forward(
        self,
        input: PackedSequence,
        hx: Tensor | None = None,
        lengths: Tensor | None = None,
        reset: Tensor | None = None,
    ) -> tuple[PackedSequence, Tensor]:
        pass

    def forward(self, input, hx: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None):  # type: ignore[no-untyped-def]
        if not torch.jit.is_scripting():
            if is_fx_proxy(input):
                return record_as_leaf(self, input, hx, lengths, reset)
            if isinstance(hx, tuple):
                raise TypeError("hx must be one tensor, as for nn.GRU, but got a tuple: these cells have no `c`")
            lengths = as_lengths(lengths)
        if isinstance(input, PackedSequence):
            return self._run_packed(input, hx, lengths, reset)
        else:  # TorchScript compiles one branch for each overload
            return self._run_tensor(input, hx, lengths, reset)

    def _run_tensor(
        self, input: Tensor, hx: Tensor | None, lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if input.dim() not in (2, 3) or (not torch.jit.is_tracing() and input.size(-1) != self.input_size):
            raise ValueError(
                f"input must have 2 or 3 dimensions, the last of size input_size = {self.input_size}, "
                f"but got shape {list(input.shape)}"
            )
        check_shape("reset", reset, "input.shape[:-1]", list(input.shape[:-1]))
        if input.dim() == 2:
            check_shape("hx", hx, "[layers * directions, H]", [len(self.cells), self.hidden_size])
            output, h_n = self._run_layers(
                input.unsqueeze(1),
                None if hx is None else hx.unsqueeze(1),
                None if lengths is None else lengths.reshape(-1),
                None if reset is None else reset.unsqueeze(1),
            )
            return output.squeeze(1), h_n.squeeze(1)
        if self.batch_first:
            output, h_n = self._run_layers(input.transpose(0, 1), hx, lengths, None if reset is None else reset.t())
            return output.transpose(0, 1), h_n
        output, h_n = self._run_layers(input, hx, lengths, reset)
        return output.contiguous(), h_n  # as nn.GRU's is, whatever the input's strides

    def _run_packed(
        self, input: PackedSequence, hx: Tensor | None, lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[PackedSequence, Tensor]:
        if lengths is not None:
            raise ValueError("lengths must be None with a PackedSequence, which has its own")
        data, batch_sizes, sorted_indices, unsorted_indices = input
        check_shape("input.data", data, "[steps, input_size]", [data.size(0), self.input_size])
        # No size becomes a Python number, which a trace would record as a constant.
        columns = torch.arange(batch_sizes[0], device="cpu")  # type: ignore[call-overload]
        present = columns < batch_sizes.unsqueeze(1)  # [T, B], longest sequence first
        step, column = present.nonzero().to(data.device, non_blocking=True).unbind(1)
        own_lengths = present.sum(0).to(data.device, non_blocking=True)
        if sorted_indices is not None and unsorted_indices is not None:
            column = sorted_indices[column]
            own_lengths = own_lengths[unsorted_indices]
        first, second = (column, step) if self.batch_first else (step, column)
        grid = present.t() if self.batch_first else present
        padded = data.new_zeros([grid.size(0), grid.size(1), self.input_size]).index_put_((first, second), data)
        output, h_n = self._run_tensor(padded, hx, own_lengths, reset)
        return PackedSequence(output[first, second], batch_sizes, sorted_indices, unsorted_indices), h_n

    def _run_layers(
        self, x: Tensor, hx: Tensor | None, lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        check_shape("hx", hx, "[layers * directions, B, H]", [len(self.cells), x.size(1), self.hidden_size])
        reset = as_reset(reset)
        states: list[Tensor] = []
        forward_y = x
        for index, cell in enumerate(self.cells):
            y, h_n = cell(x, None if hx is None else hx[index], lengths, reset)
            states.append(h_n)
            if self.bidirectional and index % 2 == 0:
                forward_y = y
            else:
                x = torch.cat([forward_y, y], 2) if self.bidirectional else y
                if index + 1 < len(self.cells):
                    x = nn.functional.dropout(x, self.dropout, self.training)
        return x, torch.stack(states)

    def extra_repr(self) -> str:
        return f"batch_first={self.batch_first}, dropout={self.dropout}"
