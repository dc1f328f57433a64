"""The model with all of its state in one float32 tensor `[B, S]`, in which zeros are a new stream."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from elman._streaming.original import Original
from elman._streaming.rules import Call, Memory, Site, rule_for
from elman._streaming.tensors import as_real

_EXACT_INTEGERS = 1 << 24  # in float32


@dataclass(frozen=True)
class Slot:
    """One tensor of the state. `shape` is one stream's, so its batch axis is 1 long, or k for `[B * k, ...]`."""

    shape: torch.Size
    batch_axis: int
    dtype: torch.dtype
    starts_as_zeros: bool

    @property
    def _is_wide_integer(self) -> bool:
        return self.dtype in (torch.int32, torch.int64)

    @property
    def _parts(self) -> tuple[int, ...]:
        """A complex number takes two columns. So does a wide integer, such as a count of steps."""
        return (2,) if self.dtype.is_complex or self._is_wide_integer else ()

    @property
    def width(self) -> int:
        return math.prod((*self.shape, *self._parts))

    def flatten(self, tensor: Tensor) -> Tensor:
        if self._is_wide_integer:
            tensor = torch.stack([tensor.div(_EXACT_INTEGERS, rounding_mode="floor"), tensor % _EXACT_INTEGERS], -1)
        tensor = as_real(tensor)
        return (tensor.movedim(self.batch_axis, 0) if self.batch_axis else tensor).reshape(-1, self.width)

    def unflatten(self, columns: Tensor) -> Tensor:
        """A new tensor, since a model may write to its state."""
        sizes = list(self.shape)
        sizes.insert(0, sizes.pop(self.batch_axis))
        tensor = columns.unflatten(1, (*sizes, *self._parts)).flatten(0, 1)
        if self.batch_axis:
            tensor = tensor.movedim(0, self.batch_axis)
        if self.dtype.is_complex:
            tensor = torch.complex(tensor[..., 0], tensor[..., 1])
        elif self._is_wide_integer:
            tensor = tensor[..., 0].long() * _EXACT_INTEGERS + tensor[..., 1].long()
        return tensor.to(self.dtype, copy=True, memory_format=torch.contiguous_format)


class _FlatMemory:
    """Reads the slots from one flat state, and gathers the next.

    If any slot does not start as zeros, a last column tells whether the stream has started.
    """

    def __init__(self, slots: list[Slot], state: Tensor) -> None:
        self._slots, self._state = iter(slots), state
        self._first_column = 0
        self.kept: list[Tensor] = []

    def recall(self, fresh: Any) -> Tensor:
        slot = next(self._slots)
        columns = self._state.narrow(1, self._first_column, slot.width)
        self._first_column += slot.width
        if not slot.starts_as_zeros:
            columns = torch.where(self._state[:, -1:] != 0, columns, slot.flatten(fresh))
        return slot.unflatten(columns)

    def keep(self, tensor: Tensor) -> None:
        self.kept.append(tensor.clone())  # the model may go on to write to it


class carrying(TorchFunctionMode):
    """Within it, the call at each place in `sites` keeps its state in `memory_at(place)`."""

    def __init__(self, sites: dict[int, Site], memory_at: Callable[[int], Memory]) -> None:
        super().__init__()
        self._sites, self._memory_at = sites, memory_at
        self._place = -1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(func, args, kwargs or {})
        if rule_for(func):
            self._place += 1
            if self._place in self._sites:
                return self._sites[self._place].run(call, self._memory_at(self._place))
        return call.run()


class Step(nn.Module):
    """`(x, state) -> (y, state)` as one call of the model. The state holds the model's own, and then the sites'."""

    def __init__(self, original: Original, sites: dict[int, Site], slots: dict[int, list[Slot]]) -> None:
        super().__init__()
        self.model = original.model
        self._original, self._sites = original, {place: sites[place] for place in slots}
        self._slots = []
        if own := original.own_state:
            for index, (fresh, axis) in enumerate(zip(own.fresh, own.batch_axes, strict=True)):
                self._slots.append(Slot(fresh.shape, axis, fresh.dtype, not fresh.any()))
                self.register_buffer(f"fresh_{index}", fresh.detach())
        self._slots += [slot for place in slots for slot in slots[place]]
        width = sum(slot.width for slot in self._slots)
        # The runtime takes no empty state, so a model that carries nothing has that column too.
        self._marks_start = width == 0 or not all(slot.starts_as_zeros for slot in self._slots)
        self.state_size = width + self._marks_start

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        memory = _FlatMemory(self._slots, state)
        own = [memory.recall(getattr(self, name)) for name in self._buffers.keys()]  # noqa: SIM118 (no dict in a trace)
        with carrying(self._sites, lambda _: memory):
            tensors, own = self._original.call(x, own)
        pairs = zip(self._slots, own + memory.kept, strict=True)
        columns = [slot.flatten(tensor) for slot, tensor in pairs if slot.width > 0]
        if self._marks_start:
            columns.append(torch.ones_like(state[:, -1:]))
        return self._original.joined(tensors, x), torch.cat(columns, 1)


class Streaming(nn.Module):
    """The module that a file holds. If `stepwise`, its `step` takes one step at a time."""

    def __init__(self, step: Any, state_size: int, stepwise: bool) -> None:
        super().__init__()
        self.step, self.state_size, self.stepwise = step, state_size, stepwise

    def forward(self, x: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = torch.zeros(x.size(0), self.state_size, dtype=torch.float32, device=x.device)
        if not self.stepwise or x.size(1) == 1:
            return self.step(x, state)
        outputs: list[Tensor] = []
        for piece in x.split(1, 1):
            y, state = self.step(piece, state)
            outputs.append(y)
        return torch.cat(outputs, 1), state
