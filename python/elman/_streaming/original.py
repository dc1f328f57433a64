"""The user's model behind the file's calling convention: `x` is `[B, T, features]` or `[B, T]`, and `y` `[B, T, O]`."""

import bisect
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from elman._streaming.tensors import as_real, tensors_in

if TYPE_CHECKING:
    from elman._streaming.own_state import OwnState

_MOST_TOKENS = 1 << 24


class Refusal(ValueError):
    """Why a model cannot be written as streams."""


class _OnDevice(TorchFunctionMode):
    """Sends to one device whatever the model's code sends to another, as in `torch.zeros(n).to("cuda")`."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.cuda:
            return args[0].to(self._device)
        if func is Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
            args = (args[0], self._device, *args[2:])
        return func(*args, **{**kwargs, "device": self._device} if "device" in kwargs else kwargs)


class Output(NamedTuple):
    """One of the tensors that the model returns, by its place among them, and where its streams and steps are."""

    place: int
    batch_axis: int
    time_axis: int | None  # None for a frame; the batch axis for `[B * T, ...]`


class Original:
    """Calls `model` in its own terms. `own_state` and `outputs` are set once they have been found."""

    def __init__(self, model: nn.Module, example: Tensor, frames: bool, hop: int) -> None:
        self.model, self.frames, self.hop = model, frames, hop
        self.example = example.detach().cpu()
        self.tokens = not example.is_floating_point()
        self.step_shape = tuple(example.shape[1 if frames else 2 :])
        self.example_steps = 1 if frames else max(example.size(1) // hop, 1)
        self.features = hop * math.prod(self.step_shape)
        self.vocab_size = int(self.example.max()) + 1 if self.tokens else 0
        self.own_state: OwnState | None = None
        self.outputs: list[Output] = []

    def random_input(self, batch: int, steps: int, seed: int = 0) -> Tensor:
        """Each feature stays within its range in the example. One that is constant there goes up to 1 above that."""
        generator = torch.Generator().manual_seed(seed)
        if self.tokens:
            return torch.randint(self.vocab_size, (batch, steps), generator=generator)
        low, high = self.example.float().reshape(-1, self.features // self.hop).aminmax(dim=0)
        shares = torch.rand(batch, steps, self.hop, len(low), generator=generator)
        return (low + shares * torch.where(high > low, high - low, 1)).flatten(2)

    def call_with(self, x: Tensor, *more: Any) -> Any:
        """One call of the model, on `x` in the example's form. With `frames`, `x` has one step."""
        x = x.reshape(x.size(0), *(() if self.frames else (-1,)), *self.step_shape).contiguous()
        with torch.device(x.device), _OnDevice(x.device):
            result = self.model(x.to(self.example.dtype) if self.tokens else x, *more)
        # PyTorch's cells return only their state, whose `h` is also the output.
        return (tensors_in(result)[0], result) if isinstance(self.model, nn.RNNCellBase) else result

    def call(self, x: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """The tensors of one call's output and of its own state."""
        if self.own_state is None:
            return tensors_in(self.call_with(x)), []
        output, new_state = self.call_with(x, self.own_state.nested(state))
        return tensors_in(output), self.own_state.leaves(new_state)

    def fresh_state(self, batch: int) -> list[Tensor]:
        return [] if self.own_state is None else self.own_state.fresh_leaves(batch)

    def from_fresh(self, x: Tensor) -> list[list[Tensor]]:
        """The tensors of the output of each call that `x` takes: one, or one for each frame."""
        state, results = self.fresh_state(len(x)), []
        for piece in x.split(1, 1) if self.frames else [x]:
            tensors, state = self.call(piece.clone(), state)  # a model may write to its input
            results.append(tensors)
        return results

    def joined(self, tensors: list[Tensor], x: Tensor) -> Tensor:
        """The output of one call on `x`, as float32 `[B, T, O]`."""
        parts = []
        for place, batch_axis, time_axis in self.outputs:
            part = as_real(tensors[place])
            axes = (batch_axis,) if time_axis in (None, batch_axis) else (batch_axis, time_axis)
            if axes != (0, 1)[: len(axes)]:
                part = part.movedim(axes, (0, 1)[: len(axes)])
            parts.append(part.reshape(x.size(0), x.size(1), -1))
        return parts[0] if len(parts) == 1 else torch.cat(parts, 2)

    def __call__(self, x: Tensor) -> Tensor:
        """The outputs for whole sequences."""
        piece = x[:, :1] if self.frames else x
        return torch.cat([self.joined(tensors, piece) for tensors in self.from_fresh(x)], 1)

    def find_vocabulary(self) -> None:
        """Searches for the first id that the model refuses. That serves any way of looking tokens up, scripted too."""

        def is_refused(token: int) -> bool:
            x = self.random_input(2, 2)
            x[0, 0] = token
            try:
                self.from_fresh(x)
            except (IndexError, RuntimeError, ValueError, AssertionError, torch.jit.Error):
                return True
            return False

        most = min(torch.iinfo(self.example.dtype).max + 1, _MOST_TOKENS)
        limit = self.vocab_size
        while limit < most and not is_refused(limit):
            limit = min(2 * limit, most)
        self.vocab_size = bisect.bisect_left(range(limit), True, self.vocab_size, key=is_refused)


def check_arguments(example: Any, frames: bool, hop: int) -> None:
    if not isinstance(example, Tensor):
        raise TypeError(f"example must be a tensor, but got {type(example).__name__}")
    if example.is_complex() or example.dtype == torch.bool:
        raise TypeError(f"example must hold real features or integer tokens, but is {example.dtype}")
    tokens, axes = not example.is_floating_point(), 1 if frames else 2
    if example.numel() == 0 or example.dim() < axes or (tokens and example.dim() > axes):
        expected = "one frame: features [B, F] or tokens [B]" if frames else "features [B, T, F] or tokens [B, T]"
        raise ValueError(f"example must be {expected}, but is {example.dtype} {list(example.shape)}")
    if not example.isfinite().all():
        raise ValueError("example holds a value that is not finite")
    if hop > 1 and frames:
        raise ValueError("hop must be 1 with frames=True, where one step of the file is one frame")
    if hop > 1 and tokens:
        raise ValueError("hop must be 1 for tokens, since one step of a file is one token")
