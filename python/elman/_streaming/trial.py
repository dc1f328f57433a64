"""One random input, the original's outputs for it, and how near to those another computation must come."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from elman._streaming.original import Original, Refusal
from elman._streaming.tensors import peak

Runner = Callable[[Tensor, Tensor], Any]  # (x, state) -> (y, state)

# One draw of rounding errors may all but miss the direction that a recurrence magnifies.
_DRIFT_DRAWS = 4


@contextlib.contextmanager
def changed_weights(parameters: list[nn.Parameter], change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    before = [parameter.clone() for parameter in parameters]
    try:
        for parameter in parameters:
            parameter.copy_(change(parameter))
        yield
    finally:
        for parameter, values in zip(parameters, before, strict=True):
            parameter.copy_(values)


def _rounded_otherwise(tensor: Tensor) -> Tensor:
    return tensor * (1 + 2**-23 * torch.randn_like(tensor)) if tensor.is_floating_point() else tensor


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """0 between equal infinities, as a masked logit is."""
    return (first - second).abs().masked_fill_(first == second, 0)


def _largest(values: Tensor) -> Tensor:
    """The largest finite magnitude of each output."""
    return values.nan_to_num(0, 0, 0).abs_().amax((0, 1))


class Trial:
    """Each output is judged on its own scale, so that a large one hides no error in a small one."""

    def __init__(self, original: Original, batch: int, steps: int) -> None:
        self.x, self.other = original.random_input(batch, steps, seed=1), original.random_input(batch, steps, seed=2)
        self.y = original(self.x)
        if self.y.isnan().any() or self.y.isposinf().any():
            raise Refusal("the model's outputs are not finite on random values in the range of example; pass real data")
        spread = _largest(original(self.other) - self.y)  # what another input changes
        if not spread.any():
            raise Refusal(
                "the model's outputs do not depend on random values in the range of example, so nothing can be "
                "checked; pass real data, and a model whose last layer is not zero"
            )
        self._limit = 1e-3 * spread + 2**-18 * _largest(self.y)
        # A chaotic recurrence magnifies rounding from step to step. This is how far that has gone, `[T, O]`.
        drift = torch.zeros_like(self.y[0])
        for _ in range(_DRIFT_DRAWS):
            with changed_weights(list(original.model.parameters()), _rounded_otherwise):
                drift = drift.maximum(_distance(original(_rounded_otherwise(self.x)), self.y).nan_to_num_(0, 0).amax(0))
        self._drift = 30 * drift.cummax(0).values
        self.is_chaotic = bool(drift.max() > self._limit.max())

    def is_near(self, actual: Tensor, expected: Tensor, rounding: float = 0.0) -> bool:
        """Compares the first steps of some streams. `rounding` is the relative error of a type below float32."""
        if actual.shape != expected.shape:
            return False
        excess = (_distance(actual, expected) - self._drift[: expected.size(1)]).clamp_(min=0)
        each = (excess <= self._limit + 5 * rounding * peak(expected)).all()
        return bool(each and excess.norm() <= (1e-4 + rounding) * expected.nan_to_num(0, 0, 0).norm())

    def in_one_call(self, run: Runner, state_size: int) -> Tensor:
        return run(self.x.clone(), torch.zeros(len(self.x), state_size))[0]

    def in_pieces(self, run: Runner, state_size: int) -> Tensor:
        """As the runtime would: each call takes some of the streams, in any order, wherever each has got to."""
        draw, x, steps = random.Random(0), self.x, self.x.size(1)
        states, done = torch.zeros(len(x), state_size), [0] * len(x)
        outputs: list[list[Tensor]] = [[] for _ in x]
        sizes = iter([1, 1, 2, 1, 7, 3])
        while unfinished := [row for row in range(len(x)) if done[row] < steps]:
            rows = draw.sample(unfinished, draw.randint(1, len(unfinished)))
            size = min(next(sizes, 0) or draw.randint(1, steps // 3), *(steps - done[row] for row in rows))
            y, states[rows] = run(torch.stack([x[row, done[row] : done[row] + size] for row in rows]), states[rows])
            if not states.isfinite().all():
                raise Refusal("the model's state holds a value that is not finite, which stands for an overflow")
            for row, piece in zip(rows, y, strict=True):
                outputs[row].append(piece)
                done[row] += size
        return torch.stack([torch.cat(pieces) for pieces in outputs])
