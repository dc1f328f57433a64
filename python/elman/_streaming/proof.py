"""Trials of the original and of what was made of it. Where one fails, they find the first module that is at fault."""

import math
import random
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor

from elman._streaming.modules import Position, following, name_of
from elman._streaming.original import Original, Output, Refusal
from elman._streaming.tensors import agree, changed_axis, copied, peak, tensors_in

Runner = Callable[[Tensor, Tensor], Any]  # (x, state) -> (y, state)
Key = tuple[str, str, int, int]  # the module, the event, its count, and the tensor's place in it

_CUT = 13  # a prime, so that it falls inside any block of steps
_SAME_KERNELS = 1e-6  # how far two runs of the same sizes may differ, relative to the largest value
_OTHER_KERNELS = 1e-4


class Axes(NamedTuple):
    batch: int | None
    time: int | None
    rate: Fraction  # entries of the time axis for each step of the file


def _axes(tensor: Tensor, wider: Tensor, longer: Tensor, steps: int) -> Axes:
    """From a run of `steps`, one with a stream more, and one of twice the steps."""
    time = changed_axis(tensor.shape, longer.shape)
    growth = 0 if time is None else longer.size(time) - tensor.size(time)
    return Axes(changed_axis(tensor.shape, wider.shape), time, Fraction(growth, steps))


def record(original: Original, work: Callable[[], Any]) -> dict[Key, Tensor]:
    """Every tensor that passes between modules during `work`, in order."""
    tensors = {}

    def visit(position: Position, event: str, values: Any) -> None:
        key = position.key(event)
        tensors.update({(*key, place): tensor.detach().clone() for place, tensor in enumerate(tensors_in(values))})

    with following(original.model, visit):
        work()
    return tensors


def first_difference(first: dict[Key, Tensor], second: dict[Key, Tensor]) -> str | None:
    differing = (key for key in first if key in second and not agree(second[key], first[key], _SAME_KERNELS))
    return next((key[0] for key in differing), None)


def check_repeatable(original: Original, *start: Any) -> None:
    """`start` is what follows `x` in the first call of a sequence."""
    x = original.random_input(len(original.example), original.example_steps)
    first, second = (record(original, lambda: original.call_with(x.clone(), *copied(start))) for _ in range(2))
    if module := first_difference(first, second):
        raise Refusal(
            f"{module} gives other results each time for the same input. It draws random numbers, or keeps a state in "
            "its attributes, which all streams would share: take that state as an argument, and return it"
        )


class Proof:
    def __init__(self, original: Original) -> None:
        self._original = original
        self._steps = 1 if original.frames else max(original.example_steps, 4) | 1  # odd, so that a stride shows
        results = [original.from_fresh(x)[0] for x in self._resized_inputs(self._steps)]
        self._results = results[0]
        self._result_axes = [
            _axes(one, wider, longer, self._steps) for one, wider, longer in zip(*results, strict=True)
        ]
        self._trials: list[tuple[Tensor, Tensor, float]] = []  # x, the original's y, and how much another x changes it

    def find_outputs(self) -> list[Output]:
        """The returned tensors that have a value for each step. The others, such as a last state, are left out."""
        outputs = []
        for place, (tensor, axes) in enumerate(zip(self._results, self._result_axes, strict=True)):
            if axes.batch is None or (axes.time is None and not self._original.frames):
                continue
            if axes.time is not None and (
                axes.rate.denominator > 1 or tensor.size(axes.time) != axes.rate * self._steps
            ):
                raise self._wrong_length(tensor.size(axes.time), axes.rate)
            outputs.append(Output(place, axes.batch, axes.time))
        if not outputs:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in self._results) or "no tensor"
            if self._original.frames:
                raise Refusal(f"the model must return an output for each stream, but for B = 2 it returns {shapes}")
            raise Refusal(
                f"the model must return an output for each step, but for B = 2 and T = "
                f"{self._steps * self._original.hop} it returns {shapes}. Leave out what takes the last step or pools "
                "over time. Pass frames=True for a model of one frame a call, or hop= for one that strides"
            )
        return outputs

    def check_original(self, batch: int, steps: int) -> None:
        """Refuses a model that mixes streams or looks ahead, on a trial that `agrees` will then use too."""
        original = self._original
        x, other = original.random_input(batch, steps, seed=1), original.random_input(batch, steps, seed=2)
        y = original(x)
        if y.isnan().any() or y.isposinf().any():
            raise Refusal("the model's outputs are not finite on random values in the range of example; pass real data")
        spread = peak(original(other) - y)
        if spread == 0:
            raise Refusal(
                "the model's outputs do not depend on random values in the range of example, so nothing can be "
                "checked; pass real data, and a model whose last layer is not zero"
            )
        for row in {0, batch - 1} if batch > 1 else ():
            mixed = torch.cat([other[:row], x[row : row + 1], other[row + 1 :]])
            if not agree(original(mixed)[row], y[row], _SAME_KERNELS, 1e-5 * spread):
                raise self._mixes(x, mixed, row)
        changed = torch.cat([x[:, :_CUT], other[:, _CUT:]], 1)
        if not agree(original(changed)[:, :_CUT], y[:, :_CUT], _SAME_KERNELS, 1e-5 * spread):
            raise self._looks_ahead(self._first_to_look_ahead(x, changed) or name_of("", original.model))
        self._trials.append((x, y, spread))

    def agrees(self, run: Runner, state_size: int, rounding: float = 0.0) -> bool:
        """Whether `run` gives the original's outputs, in one call and in uneven pieces.

        `rounding` is the relative error of a `run` that computes with fewer digits than float32.
        """
        return all(
            _matches(actual, y, spread, rounding)
            for x, y, spread in self._trials
            for actual in (run(x.clone(), torch.zeros(len(x), state_size))[0], _in_pieces(run, x, state_size))
        )

    def agrees_with_new_weights(self, run: Runner, state_size: int) -> bool:
        """The same, after a change to the weights that `run` and the original share."""
        pieces = [_in_pieces(run, x, state_size) for x, _, _ in self._trials]  # first: the original may mask weights
        trials = zip(pieces, self._trials, strict=True)
        return all(_matches(actual, self._original(x), spread) for actual, (x, _, spread) in trials)

    def first_to_forget(self, run: Runner, state_size: int, stepwise: bool) -> str | None:
        """The first module whose result for the second piece of a sequence is not what it was for the whole."""
        for x, _, _ in self._trials:
            cut = len(x[0]) // 2
            state = run(x[:, :cut].clone(), torch.zeros(len(x), state_size))[1]
            rest = x[:, cut : cut + 1 if stepwise else None]
            piece = record(self._original, lambda: run(rest.clone(), state))  # noqa: B023 (called at once)

            def is_same(whole: Tensor, part: Tensor, axes: Axes) -> bool:
                if axes.time is None or axes.time == axes.batch:
                    return True
                start, count = int(cut * axes.rate), int(rest.size(1) * axes.rate)  # noqa: B023
                return agree(_slice(part, axes.time, 0, count), _slice(whole, axes.time, start, count), _OTHER_KERNELS)

            if module := self._first_failing(self._record(x), piece, is_same):
                return module
        return None

    def _resized_inputs(self, steps: int) -> list[Tensor]:
        """The three inputs whose results tell `_axes` which axis is which."""
        return [self._original.random_input(*size) for size in [(2, steps), (3, steps), (2, 2 * steps)]]

    def _record(self, x: Tensor) -> dict[Key, Tensor]:
        return record(self._original, lambda: self._original.from_fresh(x))

    def _first_failing(
        self, first: dict[Key, Tensor], second: dict[Key, Tensor], holds: Callable[[Tensor, Tensor, Axes], bool]
    ) -> str | None:
        steps = _CUT + 1 if self._original.frames else self._steps
        runs = [self._record(x) for x in self._resized_inputs(steps)]
        for key, tensor in first.items():
            if all(key in run and run[key].dim() == tensor.dim() for run in (second, *runs)):
                axes = _axes(runs[0][key], runs[1][key], runs[2][key], steps)
                if not holds(tensor, second[key], axes):
                    return key[0]
        return None

    def _mixes(self, x: Tensor, mixed: Tensor, row: int) -> Refusal:
        def is_apart(first: Tensor, second: Tensor, axes: Axes) -> bool:
            if axes.batch is None or first.size(axes.batch) != len(x):
                return True
            return agree(second.select(axes.batch, row), first.select(axes.batch, row), _SAME_KERNELS)

        module = self._first_failing(self._record(x), self._record(mixed), is_apart)
        return Refusal(
            f"{module or name_of('', self._original.model)} mixes streams: one row of the batch changes the outputs of "
            "another. The batch must be the first axis of the input, and no statistic may be taken over it"
        )

    def _first_to_look_ahead(self, x: Tensor, changed: Tensor) -> str | None:
        def is_causal(first: Tensor, second: Tensor, axes: Axes) -> bool:
            if axes.time is None or axes.time == axes.batch:
                return True
            count = math.floor(_CUT * axes.rate)
            return agree(_slice(second, axes.time, 0, count), _slice(first, axes.time, 0, count), _SAME_KERNELS)

        return self._first_failing(self._record(x), self._record(changed), is_causal)

    def _looks_ahead(self, module: str) -> Refusal:
        return Refusal(
            f"{module} looks ahead: its result for a step depends on later steps, which a stream has not had yet. "
            "Convolutions must pad on the left, and a model that strides over time needs hop="
        )

    def _wrong_length(self, length: int, rate: Fraction) -> Refusal:
        original, hop = self._original, self._original.hop
        x = original.random_input(2, 2 * _CUT + self._steps)
        counts = f"{self._steps * hop} steps of input give {length} of output"
        if rate.denominator > 1:
            tensors = self._record(x)
            module = self._first_failing(tensors, tensors, lambda _, __, axes: axes.rate.denominator == 1)
            return Refusal(f"{module} strides over time, so that {counts}. Pass hop=, a multiple of the whole stride")
        changed = torch.cat([x[:, :_CUT], original.random_input(2, _CUT + self._steps, seed=1)], 1)
        if module := self._first_to_look_ahead(x, changed):
            return self._looks_ahead(module)
        return Refusal(f"{counts}, but each step must give as many as the next. Pad on the left, and cut the right")


def _matches(actual: Tensor, y: Tensor, spread: float, rounding: float = 0.0) -> bool:
    """The whole must be near `y`, and each value far nearer than another input would bring it."""
    if not agree(actual, y, 2**-18 + 5 * rounding, 1e-3 * spread):
        return False
    return bool((actual - y).nan_to_num(0).norm() <= (_OTHER_KERNELS + rounding) * y.nan_to_num(0, 0, 0).norm())


def _slice(tensor: Tensor, axis: int, start: int, count: int) -> Tensor:
    return tensor[(slice(None),) * axis + (slice(start, start + count),)]


def _in_pieces(run: Runner, x: Tensor, state_size: int) -> Tensor:
    """As the runtime would: each call takes some of the streams, in any order, wherever each has got to."""
    draw, steps = random.Random(0), x.size(1)
    states, done = torch.zeros(len(x), state_size), [0] * len(x)
    outputs: list[list[Tensor]] = [[] for _ in x]
    sizes = iter([1, 1, 2, 1, 7, 3])
    while unfinished := [row for row in range(len(x)) if done[row] < steps]:
        rows = draw.sample(unfinished, draw.randint(1, len(unfinished)))
        size = min(next(sizes, 0) or draw.randint(1, steps // 3), *(steps - done[row] for row in rows))
        y, states[rows] = run(torch.stack([x[row, done[row] : done[row] + size] for row in rows]), states[rows])
        if not states.isfinite().all():
            raise Refusal("the model's state holds a value that is not finite, which the runtime takes for an overflow")
        for row, piece in zip(rows, y, strict=True):
            outputs[row].append(piece)
            done[row] += size
    return torch.stack([torch.cat(pieces) for pieces in outputs])
