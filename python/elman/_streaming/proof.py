"""Trials of the original and of what was made of it. Where one fails, they find the first module that is at fault."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor

from elman._streaming.modules import Position, following, name_of
from elman._streaming.original import Original, Output, Refusal
from elman._streaming.tensors import agree, changed_axis, copied, tensors_in
from elman._streaming.trial import Runner, Trial

Key = tuple[str, str, int, int]  # the module, the event, its count, and the tensor's place in it

_CUT = 13  # a prime, so that it falls inside any block of steps
_PLAINLY = 1e-4  # a difference between modules that is no mere rounding, relative to the largest value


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
    differing = (key for key in first if key in second and not agree(second[key], first[key], 1e-6))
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
        self._trials: list[Trial] = []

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
        """Refuses a model that mixes streams or looks ahead, on a trial that `agrees` will then use too.

        Runs of the same sizes mostly give the same bits. Where they do not, later layers may have faded a flaw that is
        plain in the module that has it.
        """
        original, trial = self._original, Trial(self._original, batch, steps)
        x, whole_model = trial.x, name_of("", original.model)
        for row in {0, batch - 1} if batch > 1 else ():
            mixed = torch.cat([trial.other[:row], x[row : row + 1], trial.other[row + 1 :]])
            pair = original(mixed)[row, None], trial.y[row, None]
            if not torch.equal(*pair) and ((module := self._first_to_mix(x, mixed, row)) or not trial.is_near(*pair)):
                raise Refusal(
                    f"{module or whole_model} mixes streams: one row of the batch changes the outputs of another. The "
                    "batch must be the first axis of the input, and no statistic may be taken over it"
                )
        pair = original(_with_other_future(x, trial.other))[:, :_CUT], trial.y[:, :_CUT]
        if not torch.equal(*pair) and (
            (module := self._first_to_look_ahead(x, trial.other)) or not trial.is_near(*pair)
        ):
            raise _looks_ahead(module or whole_model)
        self._trials.append(trial)

    @property
    def is_chaotic(self) -> bool:
        return any(trial.is_chaotic for trial in self._trials)

    def agrees(self, run: Runner, state_size: int, rounding: float = 0.0) -> bool:
        """Whether `run` gives the original's outputs, in one call and in uneven pieces."""
        return all(
            trial.is_near(outputs(run, state_size), trial.y, rounding)
            for trial in self._trials
            for outputs in (trial.in_one_call, trial.in_pieces)
        )

    def agrees_with_new_weights(self, run: Runner, state_size: int) -> bool:
        """The same, after a change to the weights that `run` and the original share."""
        pieces = [trial.in_pieces(run, state_size) for trial in self._trials]  # first: the original may mask weights
        trials = (Trial(self._original, *trial.x.shape[:2]) for trial in self._trials)
        return all(trial.is_near(actual, trial.y) for trial, actual in zip(trials, pieces, strict=True))

    def why_pieces_differ(self, run: Runner, state_size: int, stepwise: bool) -> Refusal:
        """`run` must call the original's modules."""
        for trial in self._trials:
            if module := self._first_to_look_ahead(trial.x, trial.other):
                return _looks_ahead(module)
            if module := self._first_to_forget(trial.x, run, state_size, stepwise):
                break
        return Refusal(
            f"{module or name_of('', self._original.model)} gives other results in pieces than for a whole sequence. "
            "It depends on earlier steps, or on its place in the sequence, other than through recurrent layers and "
            "padding on the left, or does so inside a scripted module. Take that state as an argument, and return it"
        )

    def _first_to_forget(self, x: Tensor, run: Runner, state_size: int, stepwise: bool) -> str | None:
        """The first module whose result for the second piece of a sequence is not what it was for the whole."""
        cut = x.size(1) // 2
        state = run(x[:, :cut].clone(), torch.zeros(len(x), state_size))[1]
        rest = x[:, cut : cut + 1 if stepwise else None]

        def is_same(whole: Tensor, part: Tensor, axes: Axes) -> bool:
            if axes.time is None or axes.time == axes.batch:
                return True
            start, count = int(cut * axes.rate), int(rest.size(1) * axes.rate)
            return agree(_slice(part, axes.time, 0, count), _slice(whole, axes.time, start, count), _PLAINLY)

        return self._first_failing(self._record(x), record(self._original, lambda: run(rest.clone(), state)), is_same)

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

    def _first_to_mix(self, x: Tensor, mixed: Tensor, row: int) -> str | None:
        def is_apart(first: Tensor, second: Tensor, axes: Axes) -> bool:
            if axes.batch is None or first.size(axes.batch) != len(x):
                return True
            return agree(second.select(axes.batch, row), first.select(axes.batch, row), _PLAINLY)

        return self._first_failing(self._record(x), self._record(mixed), is_apart)

    def _first_to_look_ahead(self, x: Tensor, other: Tensor) -> str | None:
        def is_causal(first: Tensor, second: Tensor, axes: Axes) -> bool:
            if axes.time is None or axes.time == axes.batch:
                return True
            count = math.floor(_CUT * axes.rate)
            return agree(_slice(second, axes.time, 0, count), _slice(first, axes.time, 0, count), _PLAINLY)

        return self._first_failing(self._record(x), self._record(_with_other_future(x, other)), is_causal)

    def _wrong_length(self, length: int, rate: Fraction) -> Refusal:
        original, hop = self._original, self._original.hop
        x = original.random_input(2, 2 * _CUT + self._steps)
        counts = f"{self._steps * hop} steps of input give {length} of output"
        if rate.denominator > 1:
            tensors = self._record(x)
            module = self._first_failing(tensors, tensors, lambda _, __, axes: axes.rate.denominator == 1)
            return Refusal(f"{module} strides over time, so that {counts}. Pass hop=, a multiple of the whole stride")
        if module := self._first_to_look_ahead(x, original.random_input(len(x), x.size(1), seed=1)):
            return _looks_ahead(module)
        return Refusal(f"{counts}, but each step must give as many as the next. Pad on the left, and cut the right")


def _looks_ahead(module: str) -> Refusal:
    return Refusal(
        f"{module} looks ahead: its result for a step depends on later steps, which a stream has not had yet. "
        "Convolutions must pad on the left, and a model that strides over time needs hop="
    )


def _with_other_future(x: Tensor, other: Tensor) -> Tensor:
    return torch.cat([x[:, :_CUT], other[:, _CUT:]], 1)


def _slice(tensor: Tensor, axis: int, start: int, count: int) -> Tensor:
    return tensor[(slice(None),) * axis + (slice(start, start + count),)]
