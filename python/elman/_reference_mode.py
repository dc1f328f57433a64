"""`reference_mode`, in which the modules of `elman.nn` call the loops of `elman.reference` in the place of the ops."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from elman import reference

Result = TypeVar("Result")


class _Switch(threading.local):
    on = False


_switch = _Switch()


@contextlib.contextmanager
def reference_mode() -> Iterator[None]:
    """Inside, this thread runs every eager `elman.nn` module as plain PyTorch.

    That is slow, and has all that PyTorch has: second derivatives, forward-mode derivatives, `torch.func` and export to
    ONNX. Scripted modules and direct calls of the ops still run the kernels.
    """
    before, _switch.on = _switch.on, True
    try:
        yield
    finally:
        _switch.on = before


def call_ops(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls `function`, which calls `torch.ops.elman`. In reference mode each op is replaced by its loop."""
    if not _switch.on:
        return function(*arguments)
    with _LoopsForOps():
        return function(*arguments)


class _LoopsForOps(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        namespace, _, name = getattr(func, "_qualified_op_name", "").partition("::")
        if namespace != "elman":
            return func(*args, **kwargs or {})
        return _run_loop(getattr(reference, name), args, kwargs or {})


def _computed_type(tensor: Tensor) -> torch.dtype:
    """The type that an op sees, once autocast has been at work."""
    device = tensor.device.type
    is_cast = tensor.is_floating_point() and tensor.dtype != torch.float64 and torch.amp.is_autocast_available(device)
    return torch.get_autocast_dtype(device) if is_cast and torch.is_autocast_enabled(device) else tensor.dtype


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.dtype.itemsize == 2 else tensor


def _check(x: Tensor, given: dict[str, Any], h_n: Tensor) -> None:
    """Refuses what the op would refuse and the loop has broadcast."""
    if given.get("batch_sizes") is not None or torch.jit.is_tracing():  # the layers check packed input themselves
        return
    if x.dim() != 3:
        raise RuntimeError(f"x must have 3 dimensions [T, B, features], but has shape {list(x.shape)}")
    for name, shape in {"h0": h_n.shape, "lengths": x.shape[1:2], "reset": x.shape[:2]}.items():
        if given.get(name) is not None and given[name].shape != shape:
            raise RuntimeError(f"{name} must have shape {list(shape)}, but has {list(given[name].shape)}")
    lengths = given.get("lengths")
    if lengths is not None and (lengths.is_floating_point() or lengths.dtype == torch.bool):
        raise RuntimeError(f"lengths must be integers, but are {lengths.dtype}")
    if lengths is not None and lengths.is_cpu:
        torch._assert_async((lengths.long().clamp(0, x.size(0)) == lengths).all(), "lengths must lie in [0, T]")


def _run_loop(loop: Callable[..., tuple[Tensor, ...]], args: Any, kwargs: Any) -> tuple[Tensor, ...]:
    """Gives the types that the op would: the arithmetic and the state are at least float32, and `y` is like `x`."""
    x = args[0]
    output_type = _computed_type(x)
    with torch.autocast(x.device.type, enabled=False) if output_type.itemsize == 2 else contextlib.nullcontext():
        y, *states = loop(*tree_map_only(Tensor, _widened, args), **kwargs)
    _check(x, inspect.signature(loop).bind(*args, **kwargs).arguments, states[0])
    return y.to(output_type), *states
