"""Watches the model's calls of PyTorch at a few sizes, to find those that carry something along time."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from elman._streaming.modules import Position, following
from elman._streaming.original import Original, Refusal
from elman._streaming.rules import Call, Site, rule_for
from elman._streaming.step import Slot, carrying
from elman._streaming.tensors import agree, changed_axis, tensors_in

_READS = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy", "equal", "allclose"}


class Watch(TorchFunctionMode):
    """One run of the model. `calls` holds those for which there is a rule, in order, with shapes for their tensors."""

    def __init__(self, original: Original, steps: int) -> None:
        super().__init__()
        self.calls: dict[tuple[str, str, int], Call] = {}
        self.count = 0  # of all calls
        x, state = original.random_input(2, steps), original.fresh_state(2)
        self._from_input = {id(tensor): tensor for tensor in (x, *state)}  # held, so that no id is used again
        with following(original.model, self._leave_script) as self._position, self:
            original.call(x, state)

    def _leave_script(self, position: Position, event: str, values: Any) -> None:
        """A result that no watched call made comes from a scripted module, and so presumably from the input."""
        if event == "returns":
            self._from_input.update({id(tensor): tensor for tensor in tensors_in(values) if tensor.dim() > 1})

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        self.count += 1
        if rule_for(func):
            shapes = tree_map_only(
                Tensor, lambda t: torch.empty(t.shape, device="meta") if t.dim() else t, (args, kwargs)
            )
            self.calls[self._position.key(name)] = Call(func, *shapes)
        result = func(*args, **kwargs)
        if any(id(tensor) in self._from_input for tensor in tensors_in((args, kwargs))):
            if name in _READS:
                raise Refusal(
                    f"{self._position.stack[-1]} reads values of its input into Python ({name}), and the file would "
                    "keep this example's for good. Use torch.where, or script that module"
                )
            written = args[0] if name == "__setitem__" else result
            self._from_input.update({id(tensor): tensor for tensor in tensors_in(written)})
        return result


def find_sites(original: Original, steps: int) -> tuple[dict[int, Site], int]:
    """The calls that hide a state in a run of `steps`, by their place among those that have a rule.

    The second result is the most steps that any of them looks back.
    """
    calls, longer = Watch(original, steps).calls, Watch(original, 2 * steps).calls
    sites = {}
    for place, (key, call) in enumerate(calls.items()):
        repeats = sum(other[:2] == key[:2] for other in longer) > sum(other[:2] == key[:2] for other in calls)
        if key in longer and (rule := rule_for(call.function)) and (site := rule(call, longer[key], repeats)):
            sites[place] = site
    return sites, math.ceil(steps * max((site.reach for site in sites.values()), default=0))


class _Notes:
    """A memory that changes nothing, and notes what one site would recall and keep."""

    def __init__(self) -> None:
        self.fresh: list[Tensor | None] = []
        self.kept: list[Tensor] = []

    def recall(self, fresh: Tensor | None) -> Tensor | None:
        self.fresh.append(None if fresh is None else fresh.clone())
        return fresh

    def keep(self, tensor: Tensor) -> None:
        self.kept.append(tensor)


@torch.enable_grad()
def find_slots(original: Original, sites: dict[int, Site], steps: int) -> dict[int, list[Slot]]:
    """The tensors that each site carries. A site that starts from the model's own state is left out."""

    def run(batch: int, state: list[Tensor]) -> tuple[dict[int, _Notes], list[Tensor]]:
        notes = {place: _Notes() for place in sites}
        with carrying(sites, notes.__getitem__):
            return notes, original.call(original.random_input(batch, steps), state)[1]

    notes, state = run(2, original.fresh_state(2))
    later, wider = run(2, [leaf.detach() for leaf in state])[0], run(3, original.fresh_state(3))[0]
    slots: dict[int, list[Slot]] = {}
    for place, site in sites.items():
        starts = zip(notes[place].fresh, later[place].fresh, strict=True)
        if site.takes_state and any(a is not None and b is not None and not agree(a, b, 0) for a, b in starts):
            continue
        slots[place] = []
        for fresh, kept, other in zip(notes[place].fresh, notes[place].kept, wider[place].kept, strict=True):
            axis = changed_axis(kept.shape, other.shape)
            if axis is None or kept.size(axis) * 3 != other.size(axis) * 2:
                raise Refusal(f"a state of shape {list(kept.shape)} within the model has no axis for the batch of 2")
            # Zeros that are a parameter may change in training. Padding has a gradient too, but none that matters.
            is_zero = fresh is None or not (fresh.any() or (site.takes_state and fresh.requires_grad))
            slots[place].append(Slot(kept.chunk(2, axis)[0].shape, axis, kept.dtype, is_zero))
    return slots
