"""PyTorch's `nn.LSTM`, `nn.GRU` and `nn.RNN`, computed by our kernels.

They derive from `nn.RNNBase`, which makes and checks the parameters, and not from the three classes themselves, which
`torch.compile` refuses. Errors have the types and words of PyTorch's, since programs and tests match them.
"""

from typing import Any, overload

import torch
from torch import Tensor, nn
from torch._jit_internal import _overload_method
from torch.nn.utils.rnn import PackedSequence

from elman._reference_mode import call_ops
from elman.nn._common import as_lengths, as_reset, check_shape
from elman.nn._tracing import for_scripting, is_fx_proxy, record_as_leaf

Pair = tuple[Tensor, Tensor]


class _Classic(nn.RNNBase):
    """Turns each form of input into the one that the ops take. `states` are `[h]` or `[h, c]`, or `[]` for zeros."""

    def flatten_parameters(self) -> None:
        """Does nothing. Code for PyTorch's layers calls this to lay weights out for cuDNN; the ops take any layout."""

    def __prepare_scriptable__(self) -> "_Classic":
        self._init_flat_weights()
        return for_scripting(self)

    def _call_op(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        raise NotImplementedError

    def _params(self, x: Tensor) -> list[Tensor]:
        """The weights that the attributes hold now: pruning, weight norm and `functional_call` all replace them."""
        if torch.jit.is_scripting():
            return self._flat_weights  # type: ignore[return-value]
        params = [getattr(self, name) for name in self._flat_weights_names]
        if x.dtype != params[0].dtype and not torch.is_autocast_enabled(x.device.type):
            raise ValueError(
                f"RNN input dtype ({x.dtype}) does not match weight dtype ({params[0].dtype}). "
                f"Convert input: input.to({params[0].dtype}), or convert model: model.to({x.dtype})"
            )
        return params

    def _check_sizes(self, x: Tensor, states: list[Tensor], batch: int) -> None:
        if x.size(-1) != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {x.size(-1)}"
            )
        count = self.num_layers * (2 if self.bidirectional else 1)
        for index, state in enumerate(states):
            width = self.proj_size if index == 0 and self.proj_size > 0 else self.hidden_size
            if list(state.shape) != [count, batch, width]:
                name = "hidden" if len(states) == 1 else f"hidden[{index}]"
                raise RuntimeError(f"Expected {name} size ({count}, {batch}, {width}), got {list(state.shape)}")

    def _check_dimensions(self, input: Tensor, states: list[Tensor]) -> None:
        dim = input.dim()
        if dim != 2 and dim != 3:
            raise ValueError(f"{self.mode.split('_')[0]}: Expected input to be 2D or 3D, got {dim}D instead")
        for state in states:
            if state.dim() != dim:
                form = "batched 3-D" if dim == 3 else "unbatched 2-D"
                got = ", ".join([f"{one.dim()}-D" for one in states])
                if len(states) == 1:
                    raise RuntimeError(f"For {form} input, hx should also be {dim}-D but got {got} tensor")
                raise RuntimeError(f"For {form} input, hx and cx should also be {dim}-D but got ({got}) tensors")

    def _run_op(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        if torch.jit.is_scripting():
            y, last = self._call_op(x, states, lengths, as_reset(reset), batch_sizes)
        else:
            y, last = call_ops(self._call_op, x, states, lengths, as_reset(reset), batch_sizes)
        return y, [state.to(states[index].dtype if len(states) > 0 else y.dtype) for index, state in enumerate(last)]

    def _run_tensor(
        self, input: Tensor, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        self._check_dimensions(input, states)
        if not torch.jit.is_scripting():
            lengths = as_lengths(lengths)
        unbatched = input.dim() == 2
        if reset is not None:
            check_shape("reset", reset, "input.shape[:-1]", list(input.shape[:-1]))
            reset = reset.unsqueeze(1) if unbatched else reset.t() if self.batch_first else reset
        if unbatched:
            states = [state.unsqueeze(1) for state in states]
            lengths = None if lengths is None else lengths.reshape(-1)
        x = input.unsqueeze(1) if unbatched else input.transpose(0, 1) if self.batch_first else input
        if not torch.jit.is_tracing():  # a trace would warn of each size that is read; the op checks them too
            self._check_sizes(x, states, x.size(1))
        y, states = self._run_op(x, states, lengths, reset, None)
        if unbatched:
            return y.squeeze(1), [state.squeeze(1) for state in states]
        return y.transpose(0, 1) if self.batch_first else y, states

    def _run_packed(
        self, input: PackedSequence, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None
    ) -> tuple[PackedSequence, list[Tensor]]:
        if lengths is not None:
            raise ValueError("lengths must be None with a PackedSequence, which has its own")
        data, batch_sizes, sorted_indices, unsorted_indices = input
        if data.dim() != 2:
            raise RuntimeError(f"input must have 2 dimensions, got {data.dim()}")
        if not torch.jit.is_tracing():
            # Before the rows are sorted, which would cut what has too many.
            steps, batch = batch_sizes.size(0), int(batch_sizes[0])
            self._check_sizes(data, states, batch)
            check_shape("reset", reset, "of the padded input", [batch, steps] if self.batch_first else [steps, batch])
        if reset is not None and self.batch_first:
            reset = reset.t()
        if sorted_indices is not None:
            states = [state.index_select(1, sorted_indices) for state in states]
            reset = None if reset is None else reset.index_select(1, sorted_indices)
        y, states = self._run_op(data, states, None, reset, batch_sizes)
        if unsorted_indices is not None:
            states = [state.index_select(1, unsorted_indices) for state in states]
        return PackedSequence(y, batch_sizes, sorted_indices, unsorted_indices), states


def _listed_pair(hx: Pair | None) -> list[Tensor]:
    states: list[Tensor] = []
    if hx is not None:
        if not torch.jit.is_scripting() and len(hx) != 2:
            raise RuntimeError(f"hx of an LSTM must be the pair (h, c), but got a {type(hx).__name__} of {len(hx)}")
        states = [hx[0], hx[1]]
    return states


def _listed(hx: Tensor | None) -> list[Tensor]:
    states: list[Tensor] = []
    if hx is not None:
        if not torch.jit.is_scripting() and not isinstance(hx, Tensor):
            raise TypeError(f"hx must be one tensor, but got a {type(hx).__name__}: only an LSTM has a `c`")
        states = [hx]
    return states


def _refuse_projection(options: dict[str, Any]) -> None:
    if "proj_size" in options:
        raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")


class LSTM(_Classic):
    """`nn.LSTM`, with its arguments, parameters and results. Called as `(input, hx=None, lengths=None, reset=None)`.

    `lengths` and `reset` are as for `RNN`. A state comes back in the type that it was given in, or else the output's.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__("LSTM", *args, **options)

    @overload
    @_overload_method
    def forward(
        self, input: Tensor, hx: Pair | None = None, lengths: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, Pair]:
        pass

    @overload
    @_overload_method
    def forward(
        self, input: PackedSequence, hx: Pair | None = None, lengths: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[PackedSequence, Pair]:
        pass

    def forward(self, input, hx: Pair | None = None, lengths: Tensor | None = None, reset: Tensor | None = None):  # type: ignore[no-untyped-def]
        if not torch.jit.is_scripting() and is_fx_proxy(input):
            return record_as_leaf(self, input, hx, lengths, reset)
        if isinstance(input, PackedSequence):
            output, states = self._run_packed(input, _listed_pair(hx), lengths, reset)
        else:  # TorchScript compiles one branch for each overload
            output, states = self._run_tensor(input, _listed_pair(hx), lengths, reset)  # type: ignore[assignment]
        return output, (states[0], states[1])

    def _call_op(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        h0 = states[0] if len(states) > 0 else None
        c0 = states[1] if len(states) > 0 else None
        dropout = self.dropout if self.training else 0.0
        y, h_n, c_n = torch.ops.elman.lstm(
            x, self._params(x), h0, c0, lengths, reset, False, self.num_layers, self.bidirectional, dropout, batch_sizes
        )
        return y, [h_n, c_n]


class GRU(_Classic):
    """`nn.GRU`, with its arguments, parameters and results. Called as `LSTM` is, with one tensor for `hx`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        _refuse_projection(options)
        super().__init__("GRU", *args, **options)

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
        if not torch.jit.is_scripting() and is_fx_proxy(input):
            return record_as_leaf(self, input, hx, lengths, reset)
        if isinstance(input, PackedSequence):
            output, states = self._run_packed(input, _listed(hx), lengths, reset)
        else:  # TorchScript compiles one branch for each overload
            output, states = self._run_tensor(input, _listed(hx), lengths, reset)  # type: ignore[assignment]
        return output, states[0]

    def _call_op(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        h0 = states[0] if len(states) > 0 else None
        dropout = self.dropout if self.training else 0.0
        y, h_n = torch.ops.elman.gru(
            x, self._params(x), h0, lengths, reset, False, self.num_layers, self.bidirectional, dropout, batch_sizes
        )
        return y, [h_n]


class SimpleRNN(_Classic):
    """`nn.RNN`, with its arguments, parameters and results. Called as `LSTM` is, with one tensor for `hx`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        _refuse_projection(options)
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = nonlinearity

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
        if not torch.jit.is_scripting() and is_fx_proxy(input):
            return record_as_leaf(self, input, hx, lengths, reset)
        if isinstance(input, PackedSequence):
            output, states = self._run_packed(input, _listed(hx), lengths, reset)
        else:  # TorchScript compiles one branch for each overload
            output, states = self._run_tensor(input, _listed(hx), lengths, reset)  # type: ignore[assignment]
        return output, states[0]

    def _call_op(
        self, x: Tensor, states: list[Tensor], lengths: Tensor | None, reset: Tensor | None, batch_sizes: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        h0 = states[0] if len(states) > 0 else None
        dropout = self.dropout if self.training else 0.0
        arguments = (
            x,
            self._params(x),
            h0,
            lengths,
            reset,
            False,
            self.num_layers,
            self.bidirectional,
            dropout,
            batch_sizes,
        )
        y, h_n = (
            torch.ops.elman.rnn_tanh(*arguments) if self.mode == "RNN_TANH" else torch.ops.elman.rnn_relu(*arguments)
        )
        return y, [h_n]
