"""From a model and an example to a `Step`, the proof that checks it, and the description of its file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from elman._description import FORMAT_VERSION
from elman._streaming import survey
from elman._streaming.original import Original, Refusal
from elman._streaming.own_state import find_own_state, needs_state
from elman._streaming.proof import Proof, check_repeatable
from elman._streaming.step import Step, Streaming
from elman._streaming.tensors import in_float32, move
from elman._streaming.trial import Runner

_SHORT_TRIAL = 4, 37  # streams and steps
_LONG_TRIAL_STEPS = 1100
_LONG_TRIAL_VALUES = 1 << 21  # of output, which makes it shorter for a large vocabulary
_SURVEY_STEPS = 4


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """The user's code may raise anything, on sizes that the user never chose."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"{what}: {type(error).__name__}: {str(error).strip()}") from error


class Conversion:
    """Takes over `model`, which must be a copy in evaluation mode. All the work is in float32 on the CPU."""

    def __init__(self, model: nn.Module, example: Tensor, state: Any, frames: bool, hop: int) -> None:
        move(model, torch.device("cpu"))
        state = tree_map_only(Tensor, lambda tensor: in_float32(tensor, torch.device("cpu")), state)
        self.original = original = Original(model, example, frames, hop)

        start = (state,) if state is not None or needs_state(model) else ()
        call = "model(example, state)" if state is not None else f"model(example{', None' * len(start)})"
        with explaining(f"a model must take x, or x and a state, in float32 on the CPU, but {call} fails"):
            check_repeatable(original, *start)
        layout = "[B, ...]" if frames else "[B, T, ...]"
        with explaining(f"the model must take {layout} of any size, but it fails on another than the example's"):
            original.own_state, self._why_no_state = find_own_state(original, state)
            self.proof = Proof(original)
            original.outputs = self.proof.find_outputs()
            self._outputs = original(original.random_input(2, 2)).size(2)
            if original.tokens:
                original.find_vocabulary()
            self.proof.check_original(*_SHORT_TRIAL)
            self.stepwise = frames or self._loops()
            self.step = self._make_step()
        self._check_step()

    def take_single_steps(self) -> None:
        """Makes `step` take one step at a time, so that a graph of it need not hold for any other length."""
        self.stepwise = True
        self.step = self._make_step()
        self._check_step()

    def _loops(self) -> bool:
        """Whether the model loops over time in Python, which a graph would unroll. Also makes the long trial."""
        original = self.original
        long = max(min(_LONG_TRIAL_STEPS // original.hop, _LONG_TRIAL_VALUES // self._outputs), 100)
        count = survey.Watch(original, _SURVEY_STEPS).count
        loops = any(survey.Watch(original, steps).count != count for steps in (2 * _SURVEY_STEPS, long))
        # Long enough for the widest convolution to see the sequence on both sides, and not only its padding.
        reach = survey.find_sites(original, _SURVEY_STEPS)[1]
        self.proof.check_original(1, max(2 * reach + 100, 0 if loops else long))
        return loops

    def _make_step(self) -> Step:
        original, steps = self.original, 1 if self.stepwise else _SURVEY_STEPS
        plain = Step(original, {}, {})
        if original.frames:  # whatever pads or recurs within a frame starts anew with the next
            survey.Watch(original, 1)  # refuses what a graph cannot hold
            return plain
        sites = survey.find_sites(original, steps)[0]
        if original.own_state and sites and self._carries_all(plain):
            return plain
        return Step(original, sites, survey.find_slots(original, sites, steps))

    def _carries_all(self, step: Step) -> bool:
        return self.proof.agrees(Streaming(step, step.state_size, self.stepwise), step.state_size)

    def _check_step(self) -> None:
        """Refuses a model that carries something along time that `step` does not."""
        step = self.step
        with explaining("the model fails on a piece of a sequence, which may be one step of one stream"):
            if self._carries_all(step):
                return
            eager = Streaming(step, step.state_size, self.stepwise)
            raise Refusal(f"{self.proof.why_pieces_differ(eager, step.state_size, self.stepwise)}{self._why_no_state}")

    def check_file(self, run: Runner, rounding: float = 0.0) -> None:
        problem = (
            "the file would not be the model at every size, as happens when a model turns a size into a Python "
            "number, as len(x) does, or branches on one"
        )
        with explaining(problem):
            if not self.proof.agrees(run, self.step.state_size, rounding):
                raise Refusal(problem)

    def describe(self) -> dict[str, Any]:
        original, model = self.original, self.step.model
        size = {"vocab_size": original.vocab_size} if original.tokens else {"features": original.features}
        return {
            "format_version": FORMAT_VERSION,
            "class": getattr(model, "original_name", type(model).__name__),
            "input": "tokens" if original.tokens else "features",
            "task": "language" if original.tokens else "unspecified",
            **size,
            "outputs": self._outputs,
            "state_size": self.step.state_size,
            "streaming": {"frames": original.frames, "hop": original.hop, "stepwise": self.stepwise},
        }
