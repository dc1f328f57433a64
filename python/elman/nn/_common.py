"""What the modules share: argument checks and conversions, padding masks, and tensors that stay in full precision."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Device = torch.device | str | int | None

_HALF_TYPES = (torch.float16, torch.bfloat16)


def check_count(name: str, value: int, minimum: int = 1) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but got {value!r}")
    check_range(name, value, minimum)


def check_range(name: str, value: float, minimum: float, maximum: float = math.inf) -> None:
    if not (math.isfinite(value) and minimum <= value <= maximum):
        expected = f"at least {minimum}" if maximum == math.inf else f"between {minimum} and {maximum}"
        raise ValueError(f"{name} must be {expected}, but got {value}")


def check_shape(name: str, tensor: Tensor | None, meaning: str, expected: list[int]) -> None:
    # A trace warns of every size that is compared, and would not record the check anyway.
    if tensor is not None and not torch.jit.is_tracing() and list(tensor.shape) != expected:
        raise ValueError(f"{name} must have shape {meaning} = {expected}, but got {list(tensor.shape)}")


def as_lengths(lengths: Any) -> Any:
    """Lengths as a tensor. Like `pack_padded_sequence`, eager modules also take a list or an array."""
    if lengths is None or isinstance(lengths, Tensor):
        return lengths
    tensor = torch.as_tensor(lengths, device="cpu")
    return tensor if tensor.numel() > 0 else tensor.long()  # an empty list becomes float32


def as_reset(reset: Tensor | None) -> Tensor | None:
    """Resets as bool. Numbers must be 0 or 1, which is checked only on the CPU, so as never to wait for the GPU."""
    if reset is None or reset.dtype == torch.bool:
        return reset
    marked = reset != 0
    if reset.is_cpu:
        valid, message = (marked == reset).all(), "reset must hold only 0 and 1"
        if not torch.jit.is_scripting():
            torch._assert_async(valid, message)  # unlike a branch, this stays in a compiled graph
        elif not bool(valid):  # TorchScript drops an op that has no result
            raise RuntimeError(message)
    return marked


def padding_mask(lengths: Tensor, steps: int, device: torch.device) -> Tensor:
    """A bool `[B, T]` that is true from step `lengths[b]` on."""
    return torch.arange(steps, device=device) >= lengths.to(device, non_blocking=True).unsqueeze(1)


def full_precision(dtype: torch.dtype | None) -> torch.dtype:
    """The type of the state that goes with weights of type `dtype`."""
    return torch.promote_types(dtype or torch.get_default_dtype(), torch.float32)


class Module(torch.nn.Module):
    """A module whose `_never_half` tensors become float32 when the rest is cast to 16 bits."""

    _never_half: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        if self._never_half:  # TorchScript saves only the instance's attributes, and the C++ runtime reads this one
            self._never_half = self._never_half

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        kept = [getattr(self, name) for name in self._never_half]
        kept += [tensor.grad for tensor in kept]

        def convert(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            if result.dtype in _HALF_TYPES and any(tensor is other for other in kept):
                return tensor.to(result.device, torch.float32)
            return result

        return super()._apply(convert, recurse)
