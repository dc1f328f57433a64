"""What lets TorchScript and `torch.fx` take our modules as they take PyTorch's own."""

import functools
import sys
from typing import Any, TypeVar

import torch
from torch import fx, nn

AnyModule = TypeVar("AnyModule", bound=nn.Module)


def _twin(module: AnyModule, kind: type[AnyModule]) -> AnyModule:
    """A module of the class `kind` that shares the parameters and submodules of `module`."""
    twin = kind.__new__(kind)
    vars(twin).update(vars(module))
    return twin


@torch.jit.unused
def is_fx_proxy(value: Any) -> bool:
    return isinstance(value, fx.Proxy)


def record_as_leaf(module: nn.Module, first: Any, *others: Any) -> Any:
    """Records a call of `module` as one node of an fx graph. Tracing into it would fail at a check of a shape."""
    tracer = first.tracer
    if module._forward_hooks or module._forward_pre_hooks:
        raise fx.proxy.TraceError(
            f"the hooks of this {type(module).__name__} would run twice in the traced graph. Trace it with a Tracer "
            "whose is_leaf_module accepts it"
        )
    if module is tracer.root:
        # A graph cannot call its own root. Like the constants that fx finds, the twin becomes an attribute of the root.
        path = "_leaf"
        vars(module).pop(path, None)
        vars(module)[path] = _twin(module, type(module))
    else:
        path = tracer.path_of_module(module)
    return tracer.create_proxy("call_module", path, (first, *others), {})


@functools.cache
def _without_overloads(kind: type[AnyModule]) -> type[AnyModule]:
    """TorchScript finds overloads by the name of the class, so it compiles the plain `forward` of any subclass."""
    return type(f"Scripted{kind.__name__}", (kind,), {"__module__": kind.__module__})


def for_scripting(module: AnyModule) -> AnyModule:
    """The result of `__prepare_scriptable__`, for a module whose `forward` has overloads.

    Only a scripted caller can choose among overloads, so such a module, scripted alone, would have no `forward` at all.
    TorchScript does not tell the hook whether the module is the outermost one, but the hook's callers do.
    """
    is_outermost = sys._getframe(3).f_code.co_name == "call_prepare_scriptable_func"
    kind: Any = type(module)
    return _twin(module, _without_overloads(kind)) if is_outermost else module
