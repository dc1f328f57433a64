"""Units, as their canonical text. The rules are in C++; this module asks once about each unit or pair, and remembers.

Text is also what lets torch.compile treat a unit as a constant.
"""

from fractions import Fraction
from functools import lru_cache
from typing import Any

import torch

from elman import _library

_library.load_extras()

PLAIN = "1"

_products: dict[float, dict[str, dict[str, str]]] = {1.0: {}, -1.0: {}}
_modest_factors: dict[str, dict[str, float | None]] = {}


class UnitError(ValueError):
    """A unit that cannot be read or represented."""


class DimensionError(ValueError):
    """An operation on units that do not fit. Nothing has been computed or changed."""


@lru_cache(maxsize=4096)
def _cached(op: str, *arguments: str | float) -> Any:
    try:
        return getattr(torch.ops.elman, op)(*arguments)
    except (ValueError, RuntimeError) as error:  # which of them depends on the PyTorch version
        raise UnitError(str(error)) from None


@torch.compiler.assume_constant_result
def _parsed(text: str) -> tuple[list[int], float]:
    return _cached("parse_unit", text)


@torch.compiler.assume_constant_result
def times(first: str, second: str, power: float = 1.0) -> str:
    """`first * second ** power`. Every product asks, so the answers have a table that builds no key."""
    try:
        return _products[power][first][second]
    except KeyError:
        product = _cached("_symbols_times", first, second, power)
        if power in _products:
            _products[power].setdefault(first, {})[second] = product
        return product


@torch.compiler.assume_constant_result
def factor_or_none(source: str, target: str) -> float | None:
    """What takes a value in `source` to `target`."""
    return _cached("_symbols_factor", source, target)


@torch.compiler.assume_constant_result
def modest_factor(source: str, target: str) -> float | None:
    """The same, if float32 holds it easily. Every sum of different units asks, so it has a table like the products'."""
    try:
        return _modest_factors[source][target]
    except KeyError:
        found = factor_or_none(source, target)
        modest = found if found and 1e-30 < found < 1e30 else None
        return _modest_factors.setdefault(source, {}).setdefault(target, modest)


def factor(what: str, source: str, target: str) -> float:
    """`what` says what was asked, with {} for each unit."""
    found = factor_or_none(source, target)
    if found is None:
        names = ["a plain number" if unit == PLAIN else unit for unit in (source, target)]
        raise DimensionError(f"cannot {what.format(*names)}: the dimensions differ")
    return found


def canonical(unit: "str | Unit") -> str:
    if not isinstance(unit, (str, Unit)):
        raise TypeError(f"a unit must be a str or a Unit, but got {type(unit).__name__}")
    return times(unit, PLAIN) if isinstance(unit, str) else unit.text


class Unit:
    """A product of powers of named units, such as `Unit("km/h")`. Units of one dimension and size are equal."""

    __slots__ = ("text",)

    def __init__(self, unit: "str | Unit" = "") -> None:
        self.text = canonical(unit)

    @property
    def arguments(self) -> tuple[list[int], float]:
        """The exponents and the scale, as the `dim_*` ops take them."""
        exponents, scale = _parsed(self.text)
        return list(exponents), scale

    @property
    def exponents(self) -> tuple[Fraction, ...]:
        """Of m, kg, s, A, K, mol and cd."""
        *numerators, denominator = [*self.arguments[0], 1][:8]
        return tuple(Fraction(numerator, denominator) for numerator in numerators)

    @property
    def scale(self) -> float:
        """Its size in base units."""
        return self.arguments[1]

    def __mul__(self, other: "str | Unit") -> "Unit":
        return Unit(times(self.text, canonical(other)))

    def __truediv__(self, other: "str | Unit") -> "Unit":
        return Unit(times(self.text, canonical(other), -1.0))

    def __pow__(self, power: float | Fraction) -> "Unit":
        return Unit(times(PLAIN, self.text, float(power)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (str, Unit)):
            return NotImplemented
        return factor_or_none(self.text, canonical(other)) == 1

    def __hash__(self) -> int:
        return hash(self.exponents)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Unit({self.text!r})"
