"""From a model and an example to a `Step`, the proof that checks it, and the description of its file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from elman._streaming import survey
from elman._streaming.modules import name_of
from elman._streaming.original import Original, Refusal
from elman._streaming.own_state import find_own_state, needs_state
from elman._streaming.proof import Proof, Runner, check_repeatable
from elman._streaming.step import Step, Streaming
from elman._streaming.tensors import in_float32, move

_SHORT_TRIAL = 4, 37  # streams and steps
_LONG_TRIAL_STEPS = 1100
_SURVEY_STEPS = 4


@contextlib.contextmanager
def _explaining(what: str) -> Iterator[None]:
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
        with _explaining(f"{call} fails, in float32 on the CPU"):
            check_repeatable(original, *start)
        layout = "[B, ...]" if frames else "[B, T, ...]"
        with _explaining(f"the model must take {layout} of any size, but it fails on another than the example's"):
            original.own_state = find_own_state(original, state)
            self._proof = Proof(original)
            original.outputs = self._proof.find_outputs()
            if original.tokens:
                original.find_vocabulary()
            self._proof.check_original(*_SHORT_TRIAL)
            self.step, self.stepwise = self._frame_step() if frames else self._sequence_step()
        self._check_step()

    def _frame_step(self) -> tuple[Step, bool]:
        """Whatever pads or recurs within a frame starts anew with the next."""
        survey.Watch(self.original, 1)  # refuses what a trace cannot hold
        return Step(self.original, {}, {}), True

    def _sequence_step(self) -> tuple[Step, bool]:
        original = self.original
        sites, reach = survey.find_sites(original, _SURVEY_STEPS)
        # A trace unrolls a loop in Python. So a model that has one over time is traced for one step.
        count, long = survey.Watch(original, _SURVEY_STEPS).count, max(_LONG_TRIAL_STEPS // original.hop, 100)
        stepwise = any(survey.Watch(original, steps).count != count for steps in (2 * _SURVEY_STEPS, long))
        # Long enough for the widest convolution to see the sequence on both sides, and not only its padding.
        self._proof.check_original(1, max(2 * reach + 100, 0 if stepwise else long))
        plain = Step(original, {}, {})
        if original.own_state and sites and self._carries_all(plain, stepwise):
            return plain, stepwise
        steps = 1 if stepwise else _SURVEY_STEPS
        if stepwise:
            sites = survey.find_sites(original, 1)[0]
        return Step(original, sites, survey.find_slots(original, sites, steps)), stepwise

    def _carries_all(self, step: Step, stepwise: bool) -> bool:
        return self._proof.agrees(Streaming(step, step.state_size, stepwise), step.state_size)

    def _check_step(self) -> None:
        """Refuses a model that carries something along time that `step` does not."""
        step = self.step
        with _explaining("the model fails on a piece of a sequence, which may be one step of one stream"):
            if self._carries_all(step, self.stepwise):
                return
            eager = Streaming(step, step.state_size, self.stepwise)
            module = self._proof.first_to_forget(eager, step.state_size, self.stepwise)
        raise Refusal(
            f"{module or name_of('', step.model)} gives other results in pieces than for a whole sequence. It "
            "depends on earlier steps, or on its place in the sequence, other than through recurrent layers and "
            "padding on the left, or does so inside a scripted module. Take that state as an argument, and return it"
        )

    def check_file(self, run: Runner, rounding: float = 0.0) -> None:
        problem = (
            "the file would not be the model at every size. Does the model turn a size into a Python number, as len(x) "
            "and int(x.size(1)) do, or branch on one?"
        )
        with _explaining(problem):
            if not self._proof.agrees(run, self.step.state_size, rounding):
                raise Refusal(problem)

    def describe(self) -> dict[str, Any]:
        original, model = self.original, self.step.model
        size = {"vocab_size": original.vocab_size} if original.tokens else {"features": original.features}
        return {
            "class": getattr(model, "original_name", type(model).__name__),
            "input": "tokens" if original.tokens else "features",
            "task": "language" if original.tokens else "unspecified",
            **size,
            "outputs": original(original.random_input(2, 2)).size(2),
            "state_size": self.step.state_size,
            "streaming": {"frames": original.frames, "hop": original.hop, "stepwise": self.stepwise},
        }
