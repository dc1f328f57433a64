"""The base of every cell module, and the table of cells by name."""

import inspect
from typing import Any, ClassVar

import torch
from torch import Tensor

from elman._reference_mode import call_ops
from elman.nn._common import Module, as_lengths, as_reset, check_count
from elman.nn._tracing import is_fx_proxy, record_as_leaf

CELLS: dict[str, type["Cell"]] = {}


class Cell(Module):
    """One recurrent layer over `x [T, B, input_size]`, called as `(x, h0, lengths, reset) -> (y, h_n)`.

    `class MyCell(Cell, name="my_cell")` enters a cell in `CELLS`, which the models and the command line read.
    """

    _algorithms: ClassVar[tuple[str, ...]] = ("auto", "sequential", "parallel")
    _shown: ClassVar[tuple[str, ...]] = ()  # the options that repr() lists, besides those of every cell
    _in_rnn: ClassVar[bool] = False  # `RNN` may stack it: its output and its state are both `hidden_size` wide
    _takes_dt: ClassVar[bool] = False  # a call has a fifth argument, the time that each step spans

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is not None:
            CELLS[name] = cls

    def __init__(self, input_size: int, hidden_size: int, reverse: bool, algorithm: str) -> None:
        super().__init__()
        check_count("input_size", input_size)
        check_count("hidden_size", hidden_size)
        if algorithm not in self._algorithms:
            raise ValueError(
                f"algorithm of {type(self).__name__} must be one of {', '.join(self._algorithms)}, "
                f"but got {algorithm!r}"
            )
        self.input_size = int(input_size)
        self.hidden_size = int(hidden_size)
        self.reverse = reverse
        self.algorithm = algorithm

    def forward(
        self, x: Tensor, h0: Tensor | None = None, lengths: Tensor | None = None, reset: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if not torch.jit.is_scripting():
            return self._call_eagerly(x, h0, lengths, reset)
        return self._run(x, h0, lengths, as_reset(reset))

    def _call_eagerly(self, x: Tensor, h0: Any, lengths: Any, reset: Any, *more: Any) -> tuple[Tensor, Tensor]:
        if is_fx_proxy(x):
            return record_as_leaf(self, x, h0, lengths, reset, *more)
        return call_ops(self._run, x, h0, as_lengths(lengths), as_reset(reset), *more)

    def _run(self, x: Tensor, h0: Tensor | None, lengths: Tensor | None, reset: Tensor | None) -> tuple[Tensor, Tensor]:
        """Calls the cell's op."""
        raise NotImplementedError

    def _output_size(self) -> int:
        return self.hidden_size

    def _state_size(self) -> int:
        """The number of real values in one sequence's state."""
        return self.hidden_size

    def _unflatten_state(self, flat: Tensor) -> Tensor:
        """Turns a real `[B, _state_size()]` into `h0`."""
        return flat

    def _flatten_state(self, state: Tensor) -> list[Tensor]:
        """Turns `h_n` into real `[B, .]` views that, side by side, are the flat state."""
        return [state.flatten(1)]

    def extra_repr(self) -> str:
        options = (f"{name}={getattr(self, name)!r}" for name in (*self._shown, "reverse", "algorithm"))
        return ", ".join((str(self.input_size), str(self.hidden_size), *options))


def cell_class(name: str) -> type[Cell]:
    if name not in CELLS:
        raise ValueError(f"cell must be one of {', '.join(CELLS)}, but got {name!r}")
    return CELLS[name]


def cell_options(name: str) -> list[str]:
    """The arguments that a cell's constructor takes after its two sizes."""
    return list(inspect.signature(cell_class(name)).parameters)[2:]


def make_cell(name: str, input_size: int, hidden_size: int, **options: Any) -> Cell:
    known = cell_options(name)
    for option in options:
        if option not in known:
            raise TypeError(f"the cell {name} has no option {option!r}; it has {', '.join(known)}")
    return CELLS[name](input_size, hidden_size, **options)
