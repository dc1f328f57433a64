"""The calls that hide a state, and how to make each go on from where the last piece of the sequence ended.

A rule compares one call in two runs of different lengths. If the call runs along time, the rule returns a `Site`, which
can make the same call with its state in a `Memory`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from elman._streaming.tensors import changed_axis


class Memory(Protocol):
    def recall(self, fresh: Any) -> Any:
        """The next tensor of the state. A new stream has `fresh` there, where None stands for zeros."""

    def keep(self, tensor: Tensor) -> None:
        """Sets the next tensor of the state, for the piece to come."""


@dataclass(frozen=True)
class Call:
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def get(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def set(self, position: int, name: str, value: Any) -> "Call":
        if position < len(self.args):
            return replace(self, args=(*self.args[:position], value, *self.args[position + 1 :]))
        return replace(self, kwargs={**self.kwargs, name: value})

    @property
    def input(self) -> Any:
        return self.get(0, "input")

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


class Site(NamedTuple):
    run: Callable[[Call, Memory], Any]
    reach: float = 0  # how far back its padding goes, in units of the difference between the two runs' lengths
    takes_state: bool = False  # the model chooses what the call starts from, so that may be its own state


# The arguments are a call, the same call in a longer run, and whether the longer run made more such calls.
Rule = Callable[[Call, Call, bool], Site | None]


def _after_history(memory: Memory, fresh: Tensor, x: Tensor, axis: int, width: int, fill: Any = 0) -> Tensor:
    """`x`, behind the `width` steps that came before it. For a new stream those are `fresh`."""
    joined = torch.cat([memory.recall(fresh), x], axis)
    history = joined.narrow(axis, -width, width)
    # The runtime takes an infinite state for an overflow. Max pooling cannot tell the difference.
    memory.keep(history.float().clamp(min=torch.finfo(torch.float32).min) if fill == -math.inf else history)
    return joined


def _padding_of(x: Tensor, axis: int, left: Any, right: Any) -> list[Any]:
    """The argument of `functional.pad` for one axis."""
    return [0, 0] * (x.dim() - 1 - axis) + [left, right]


def _after_padding(memory: Memory, x: Tensor, axis: int, width: int, fill: float = 0) -> Tensor:
    fresh = functional.pad(x, _padding_of(x, axis, width, 0), value=fill).narrow(axis, 0, width)
    return _after_history(memory, fresh, x, axis, width, fill)


def _reach(width: int, x: Tensor, longer: Tensor, axis: int) -> float:
    return width / abs(longer.size(axis) - x.size(axis))


def _pad(call: Call, longer: Call, _: bool) -> Site | None:
    axis = changed_axis(call.input.shape, longer.input.shape)
    if axis is None:
        return None
    place = 2 * (call.input.dim() - 1 - axis)
    amounts = call.get(1, "pad")
    if place >= len(amounts) or amounts[place] <= 0 or amounts[place] != longer.get(1, "pad")[place]:
        return None
    width = int(amounts[place])

    def run(call: Call, memory: Memory) -> Tensor:
        amounts = list(call.get(1, "pad"))
        left_only = [width if index == place else 0 for index in range(len(amounts))]
        fresh = call.set(1, "pad", left_only).run().narrow(axis, 0, width)
        fill = call.get(3 if call.function is functional.pad else 2, "value")
        joined = _after_history(memory, fresh, call.input, axis, width, fill)
        amounts[place] = 0
        if all(isinstance(amount, int) and amount == 0 for amount in amounts):
            return joined
        return call.set(0, "input", joined).set(1, "pad", amounts).run()

    return Site(run, _reach(width, call.input, longer.input, axis))


def _cat(call: Call, longer: Call, _: bool) -> Site | None:
    """Padding by hand: tensors of a fixed length, then the sequence."""
    pieces, longer_pieces = call.get(0, "tensors"), longer.get(0, "tensors")
    axes = [changed_axis(piece.shape, other.shape) for piece, other in zip(pieces, longer_pieces, strict=False)]
    count, axis = next(((place, axis) for place, axis in enumerate(axes) if axis is not None), (0, 0))
    if count == 0 or axis != call.get(1, "dim", call.kwargs.get("axis", 0)) % pieces[count].dim():
        return None
    width = sum(piece.size(axis) for piece in pieces[:count] if piece.numel() > 0)
    if width == 0:
        return None

    def run(call: Call, memory: Memory) -> Tensor:
        pieces = call.get(0, "tensors")
        joined = _after_history(memory, torch.cat(pieces[:count], axis), pieces[count], axis, width)
        return joined if len(pieces) == count + 1 else torch.cat([joined, *pieces[count + 1 :]], axis)

    return Site(run, _reach(width, pieces[count], longer_pieces[count], axis), takes_state=True)


def _for_each_axis(value: Any, count: int) -> list[Any]:
    """A stride, padding or dilation, which may be one number for all axes."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values * (count // len(values))


def _window_axes(call: Call, longer: Call, count: int) -> tuple[int, int] | None:
    """The time axis, and its place among the `count` last axes, over which a window slides."""
    axis = changed_axis(call.input.shape, longer.input.shape)
    first = call.input.dim() - count
    return None if axis is None or axis < first else (axis, axis - first)


def _window(count: int, position: int, fill: float) -> Rule:
    """A convolution or a pooling that pads both sides with `fill`. Its padding is the argument at `position`."""

    def rule(call: Call, longer: Call, _: bool) -> Site | None:
        axes, padding = _window_axes(call, longer, count), call.get(position, "padding", 0)
        if axes is None or isinstance(padding, str):  # "same" is centred, and "valid" is none
            return None
        (axis, place), padding = axes, _for_each_axis(padding, count)
        width, padding[place] = padding[place], 0
        if width == 0:
            return None

        def run(call: Call, memory: Memory) -> Tensor:
            x = _after_padding(memory, call.input, axis, width, fill)
            x = functional.pad(x, _padding_of(x, axis, 0, width), value=fill)
            return call.set(0, "input", x).set(position, "padding", padding).run()

        return Site(run, _reach(width, call.input, longer.input, axis))

    return rule


def _transposed(count: int) -> Rule:
    """A transposed convolution spreads each step over later outputs, so the last steps of a piece reach the next."""

    def rule(call: Call, longer: Call, _: bool) -> Site | None:
        if (axes := _window_axes(call, longer, count)) is None:
            return None
        axis, place = axes
        arguments = (3, "stride", 1), (4, "padding", 0), (7, "dilation", 1)
        stride, padding, dilation = (_for_each_axis(call.get(*argument), count)[place] for argument in arguments)
        width = (dilation * (call.get(1, "weight").size(2 + place) - 1) - padding) // stride
        if width <= 0:
            return None

        def run(call: Call, memory: Memory) -> Tensor:
            y = call.set(0, "input", _after_padding(memory, call.input, axis, width)).run()
            return y[(slice(None),) * axis + (slice(width * stride, None),)].contiguous()

        return Site(run, _reach(width, call.input, longer.input, axis))

    return rule


def _recall_hx(call: Call, memory: Memory) -> Call:
    hx = call.get(1, "hx")
    return call.set(1, "hx", memory.recall(hx) if isinstance(hx, Tensor) else [memory.recall(one) for one in hx])


def _keep_all(memory: Memory, states: Any) -> None:
    for state in [states] if isinstance(states, Tensor) else states:
        memory.keep(state)


def _pytorch_layer(call: Call, longer: Call, repeats: bool) -> Site | None:
    """`torch.lstm(input, hx, params, has_biases, layers, dropout, train, bidirectional, batch_first)` and the like."""
    if not isinstance(call.get(3, "has_biases"), bool):  # the overload for a packed sequence
        return None
    batch_first = call.get(8, "batch_first")
    if not repeats and call.input.size(int(batch_first)) == longer.input.size(int(batch_first)):
        return None

    def run(call: Call, memory: Memory) -> Any:
        y, *states = _recall_hx(call, memory).run()
        _keep_all(memory, states)
        return y, *states

    return Site(run, takes_state=True)


def _pytorch_cell(call: Call, longer: Call, repeats: bool) -> Site | None:
    def run(call: Call, memory: Memory) -> Any:
        states = _recall_hx(call, memory).run()
        _keep_all(memory, states)
        return states

    return Site(run, takes_state=True) if repeats else None


def _our_op(call: Call, longer: Call, repeats: bool) -> Site | None:
    """Each recurrent op takes a time-major sequence first and `h0`, perhaps with `c0`, and returns those last."""
    names = [argument.name for argument in getattr(call.function, "default", call.function)._schema.arguments]
    states = [(names.index(name), name) for name in ("h0", "c0") if name in names]
    if not states or not (repeats or len(call.get(0, names[0])) != len(longer.get(0, names[0]))):
        return None

    def run(call: Call, memory: Memory) -> Any:
        for state in states:
            call = call.set(*state, memory.recall(call.get(*state)))
        result = call.run()
        _keep_all(memory, result[1:])
        return result

    return Site(run, takes_state=True)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(["pad", "constant_pad_nd"], _pad),
    **dict.fromkeys(["cat", "concat", "concatenate"], _cat),
    **dict.fromkeys(["lstm", "gru", "rnn_tanh", "rnn_relu"], _pytorch_layer),
    **dict.fromkeys(["lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"], _pytorch_cell),
    **{f"conv{count}d": _window(count, 4, 0) for count in (1, 2, 3)},
    **{f"avg_pool{count}d": _window(count, 3, 0) for count in (1, 2, 3)},
    **{f"max_pool{count}d": _window(count, 3, -math.inf) for count in (1, 2, 3)},
    **{f"conv_transpose{count}d": _transposed(count) for count in (1, 2, 3)},
}


def rule_for(function: Any) -> Rule | None:
    if isinstance(function, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
        return _our_op if str(function).startswith("elman.") else None
    return _RULES.get(getattr(function, "__name__", ""))
