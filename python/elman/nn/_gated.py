"""The cells that blend their state with a new value through a gate. Parameters are named as the ops' arguments."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from elman.nn._cell import Cell
from elman.nn._common import Device, check_count, check_range, full_precision


class _Gated(Cell):
    """Makes and initialises the parameters that a subclass lists."""

    _names: ClassVar[tuple[str, ...]]  # the weights of the input start with W, and biases with b
    _recurrent: ClassVar[str | None] = None  # the weight that acts on the state
    _keep_bias: ClassVar[str | None] = None  # of the gate that keeps the state
    _write_bias: ClassVar[str | None] = None  # of the gate that lets the new value in
    _keep_logit: ClassVar[float] = 2.0  # the initial logit of the share of the state that a step keeps

    def _make_parameters(
        self, bias: bool, max_timescale: float | None, device: Device, dtype: torch.dtype | None
    ) -> None:
        if max_timescale is not None:
            check_range("max_timescale", max_timescale, 2)
            if not bias:
                raise ValueError("max_timescale sets the gate biases, so it needs bias=True")
        self.bias = bias
        self.max_timescale = max_timescale
        for name in self._names:
            shape = (self._rows(name),) if name.startswith("b") else (self._rows(name), self.input_size)
            shape = self._recurrent_shape() if name == self._recurrent else shape
            wanted = bias or not name.startswith("b")
            self.register_parameter(
                name, nn.Parameter(torch.empty(shape, device=device, dtype=dtype)) if wanted else None
            )

    def _rows(self, name: str) -> int:
        return self.hidden_size

    def _recurrent_shape(self) -> tuple[int, int]:
        return self._rows(str(self._recurrent)), self._output_size()

    def _keep_logits(self, count: int) -> Tensor:
        if self.max_timescale is None:
            return torch.full((count,), self._keep_logit, device="cpu")
        # A gate that keeps sigmoid(z) of the state remembers for 1 + exp(z) steps.
        log_steps = torch.linspace(math.log(self.max_timescale), math.log(2), count, device="cpu", dtype=torch.float64)
        return log_steps.expm1().log()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws new initial weights."""
        for name, parameter in self.named_parameters(recurse=False):
            if parameter.is_meta:
                continue
            if name == self._recurrent:
                # QR has no 16-bit kernel.
                for block in parameter.split(parameter.size(1)):
                    square = torch.empty_like(block, dtype=full_precision(block.dtype))
                    block.copy_(nn.init.orthogonal_(square, gain=0.5))
            elif name.startswith("W"):
                nn.init.xavier_uniform_(parameter)
            elif name == self._keep_bias:
                parameter.copy_(self._keep_logits(len(parameter)))
            elif name == self._write_bias:
                parameter.copy_(-self._keep_logits(len(parameter)))
            else:
                parameter.zero_()


class _SelfGated(_Gated):
    _shown = ("bias", "self_gate")
    _in_rnn = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        self_gate: bool = True,
        max_timescale: float | None = None,
        reverse: bool = False,
        algorithm: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, reverse, algorithm)
        self.self_gate = self_gate
        self._make_parameters(bias, max_timescale, device, dtype)
        self.reset_parameters()


class _Minimal(_Gated):
    _shown = ("bias", "positive")
    _in_rnn = True
    _keep_logit = 0.0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        positive: bool = False,
        max_timescale: float | None = None,
        reverse: bool = False,
        algorithm: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, reverse, algorithm)
        self.positive = positive
        self._make_parameters(bias, max_timescale, device, dtype)
        self.reset_parameters()


class E61(_SelfGated, name="e61"):
    """Decay gated: `a = sigmoid(W_alpha x + b_alpha)`, `h = a h + (1 - a) (W_v x + b_v)`, `y = h silu(h)`."""

    _names = ("W_alpha", "b_alpha", "W_v", "b_v")
    _keep_bias = "b_alpha"

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.e61(
            x, self.W_alpha, self.b_alpha, self.W_v, self.b_v,
            h0, lengths, reset, self.reverse, self.self_gate, self.algorithm,
        )  # fmt: skip


class E62(_SelfGated, name="e62"):
    """Selective write: `k = sigmoid(W_k x + b_k)`, `h = (1 - k) h + k tanh(W_v x + b_v)`, `y = h silu(h)`."""

    _names = ("W_k", "b_k", "W_v", "b_v")
    _write_bias = "b_k"

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.e62(
            x, self.W_k, self.b_k, self.W_v, self.b_v,
            h0, lengths, reset, self.reverse, self.self_gate, self.algorithm,
        )  # fmt: skip


class E63(_SelfGated, name="e63"):
    """Nonlinear delta: `a = sigmoid(W_alpha x + b_alpha)`, `h = a h + (1 - a) tanh(W_h h + W_x x + b)`.

    The output is `h silu(h)`.
    """

    _names = ("W_alpha", "b_alpha", "W_h", "W_x", "b")
    _recurrent = "W_h"
    _keep_bias = "b_alpha"
    _algorithms = ("auto", "persistent", "stepwise")

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.e63(
            x, self.W_alpha, self.b_alpha, self.W_h, self.W_x, self.b,
            h0, lengths, reset, self.reverse, self.self_gate, self.algorithm,
        )  # fmt: skip


class MinGRU(_Minimal, name="min_gru"):
    """minGRU (arXiv 2410.01201): `z = sigmoid(W_z x + b_z)`, `h = (1 - z) h + z (W_h x + b_h)`, `y = h`."""

    _names = ("W_z", "b_z", "W_h", "b_h")
    _write_bias = "b_z"

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.min_gru(
            x, self.W_z, self.b_z, self.W_h, self.b_h,
            h0, lengths, reset, self.reverse, self.positive, self.algorithm,
        )  # fmt: skip


class MinLSTM(_Minimal, name="min_lstm"):
    """minLSTM (arXiv 2410.01201): `h = (f h + i (W_h x + b_h)) / (f + i)` with sigmoid gates `f` and `i`; `y = h`."""

    _names = ("W_f", "b_f", "W_i", "b_i", "W_h", "b_h")
    _keep_bias = "b_f"
    _write_bias = "b_i"

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.min_lstm(
            x, self.W_f, self.b_f, self.W_i, self.b_i, self.W_h, self.b_h,
            h0, lengths, reset, self.reverse, self.positive, self.algorithm,
        )  # fmt: skip


class E63m(_Gated, name="e63m"):
    """E63 with a matrix state `[B, slots, hidden_size]`, written by keys and read by queries; `y` is `[T, B, slots]`.

    `scale` multiplies keys and queries, and defaults to `hidden_size ** -0.5`. It is saved in the `state_dict`; one
    without it comes from the research code, and loads as 1.
    """

    _names = ("W_k", "W_q", "W_x", "W_r", "b", "W_alpha", "b_alpha")
    _recurrent = "W_r"
    _keep_bias = "b_alpha"
    _algorithms = ("auto", "chunked", "stepwise")
    _shown = ("bias", "slots")
    _never_half = ("scale",)

    scale: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        *,
        slots: int = 64,
        scale: float | None = None,
        max_timescale: float | None = None,
        reverse: bool = False,
        algorithm: str = "auto",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, reverse, algorithm)
        check_count("slots", slots)
        self.slots = int(slots)
        # The op takes a number. Reading it from the buffer would wait for the GPU at every call.
        self._scale = float(hidden_size**-0.5 if scale is None else scale)
        check_range("scale", self._scale, 0)
        self.register_buffer("scale", torch.empty((), device=device, dtype=full_precision(dtype)))
        self._make_parameters(bias, max_timescale, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws new initial weights."""
        super().reset_parameters()
        self.scale.fill_(self._scale)

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman.e63m(
            x, self.W_k, self.W_q, self.W_x, self.W_r, self.b, self.W_alpha, self.b_alpha,
            h0, lengths, reset, self.reverse, self._scale, self.algorithm,
        )  # fmt: skip

    def _rows(self, name: str) -> int:
        return self.hidden_size if name in ("W_k", "W_q") else self.slots

    def _output_size(self) -> int:
        return self.slots

    def _state_size(self) -> int:
        return self.slots * self.hidden_size

    def _unflatten_state(self, flat: Tensor) -> Tensor:
        return flat.unflatten(1, (self.slots, self.hidden_size))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + "W_k" in state_dict:
            state_dict.setdefault(prefix + "scale", torch.ones((), device=state_dict[prefix + "W_k"].device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        # The buffer is rounded: where it still stands for the same number, keep all of that number's digits.
        loaded = prefix + "scale" in state_dict and not self.scale.is_meta
        if loaded and self.scale != self.scale.new_tensor(self._scale):
            self._scale = self.scale.item()
