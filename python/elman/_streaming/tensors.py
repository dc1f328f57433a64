"""Small tools for nested tensors and their axes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def copied(tree: Any) -> Any:
    """A model may write to its arguments, so it gets copies of those that are needed again."""
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), tree)


def in_float32(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.detach().to(device, torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)


def move(model: nn.Module, device: torch.device) -> None:
    """To `device` and float32, with the tensors that are plain attributes, which `Module.to` leaves behind."""
    for module in model.to(device).float().modules():
        plain = {name: value for name, value in vars(module).items() if isinstance(value, Tensor)}
        vars(module).update({name: in_float32(tensor, device) for name, tensor in plain.items()})


def changed_axis(shape: Sequence[int], other: Sequence[int]) -> int | None:
    """The one axis in which two shapes differ. Between runs at two lengths, that is time; at two batches, the batch."""
    if len(shape) != len(other):
        return None
    axes = [axis for axis, (size, other_size) in enumerate(zip(shape, other, strict=True)) if size != other_size]
    return axes[0] if len(axes) == 1 else None


def as_real(tensor: Tensor) -> Tensor:
    """float32, with a further last axis for the two parts of a complex number."""
    return (torch.view_as_real(tensor.contiguous()) if tensor.is_complex() else tensor).float()


def peak(tensor: Tensor) -> float:
    """The largest finite magnitude."""
    return tensor.nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() > 0 else 0.0


def agree(actual: Tensor, expected: Tensor, relative: float) -> bool:
    """Whether no value is further off than `relative` times the largest that is expected."""
    actual, expected = as_real(actual.detach()), as_real(expected.detach())
    limit = relative * peak(expected)
    return actual.shape == expected.shape and torch.allclose(actual, expected, rtol=0, atol=limit, equal_nan=True)
