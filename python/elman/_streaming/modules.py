"""Follows a run of the model from module to module, so that a message can name one."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

WHOLE_MODEL = "the model"


class Position:
    """Where a run is: the modules that it has entered and not left, from the outermost."""

    def __init__(self) -> None:
        self.stack = [WHOLE_MODEL]
        self._counts: collections.Counter[tuple[str, str]] = collections.Counter()

    def key(self, event: str) -> tuple[str, str, int]:
        """Names the nth such event in the current module. The same event has the same key in a run of other sizes."""
        self._counts[self.stack[-1], event] += 1
        return self.stack[-1], event, self._counts[self.stack[-1], event]


def name_of(path: str, module: nn.Module) -> str:
    kind = getattr(module, "original_name", type(module).__name__)  # a scripted module has its class's name there
    return f"the module {path} ({kind})" if path else f"{WHOLE_MODEL} ({kind})"


@contextlib.contextmanager
def following(model: nn.Module, visit: Callable[[Position, str, Any], None]) -> Iterator[Position]:
    """Calls `visit(position, event, values)` with what goes into each module, and with what comes out.

    What goes in is the caller's work, so that event belongs to the caller. A scripted module shows nothing within.
    """
    position = Position()

    def enter(name: str, _: nn.Module, args: Any) -> None:
        if len(position.stack) > 1:
            visit(position, f"calls {name}", args)
        position.stack.append(name)

    def leave(_: nn.Module, args: Any, output: Any) -> None:
        visit(position, "returns", output)
        position.stack.pop()

    with contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            # Through the base class, since a scripted module hides these methods.
            entry = functools.partial(enter, name_of(path, module))
            hooks.enter_context(nn.Module.register_forward_pre_hook(module, entry, prepend=True))
            hooks.enter_context(nn.Module.register_forward_hook(module, leave))
        yield position
