"""A tensor and its unit."""

import operator
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, Union

import torch
from torch import Tensor

from elman.units import _gradients
from elman.units._unit import PLAIN, Unit, canonical, factor, factor_or_none, modest_factor, times

Operand = Union["Quantity", Tensor, float]

_PLAIN_OPERANDS = (Tensor, int, float, complex)
_WIDE_TYPES = (torch.float32, torch.float64)
_BINARY = ("add", "sub", "mul", "div", "matmul", "dot", "lt", "le", "gt", "ge", "eq", "ne")


def _make(value: Tensor, unit: str) -> "Quantity":
    quantity = object.__new__(Quantity)
    quantity.value = value
    quantity._unit = unit
    return quantity


def _converted(value: Tensor, scale: float) -> Tensor:
    return value if scale == 1 else torch.ops.elman._converted(value, scale)


def _converted_to(value: Tensor, scale: float, dtype: torch.dtype) -> Tensor:
    """`value * scale` in the type `dtype`, rounded once. An integer type must hold it exactly."""
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        wide = torch.promote_types(value.dtype, dtype) if _is_inexact(value) else value.dtype
        return _converted(value.to(wide), scale).to(dtype)
    estimate, limits = _converted(value.double(), scale), torch.iinfo(dtype)
    ratio = round(max(scale, 1 / scale))
    if not _is_inexact(value) and scale in (ratio, 1 / ratio) and ratio < 2**63:  # float64 has only 53 bits
        result = value.long() * ratio if scale >= 1 else value.long() // ratio
        is_whole = value.long() % (1 if scale >= 1 else ratio) == 0
    else:
        result = estimate.round()
        precision = torch.finfo(value.dtype if _is_inexact(value) else torch.float64).eps
        is_whole = (estimate - result).abs() <= precision * result.abs()
    if not (is_whole & (estimate >= limits.min) & (estimate < limits.max + 1.0)).all():
        raise ValueError(f"the converted values do not fit {dtype} exactly; use a floating-point type, or round them")
    return result.to(dtype)


def _is_inexact(value: Tensor) -> bool:
    return value.is_floating_point() or value.is_complex()


def _is_zero(operand: object) -> bool:
    """A bare 0 has any unit."""
    return isinstance(operand, (int, float)) and operand == 0


def _plain(quantity: "Quantity", what: str) -> Tensor:
    return _converted(quantity.value, factor(what, quantity._unit, PLAIN))


def _sum(compute: Callable[[Any, Any], Tensor], sign: float, what: str) -> Callable[["Quantity", Operand], "Quantity"]:
    of_tensors = torch.add if sign > 0 else torch.sub  # quicker than the operator, and takes a factor

    def method(self: "Quantity", other: Operand) -> "Quantity":
        if not isinstance(other, Quantity):
            if not isinstance(other, _PLAIN_OPERANDS):
                return NotImplemented
            if _is_zero(other):
                return _make(compute(self.value, other), self._unit)
            factor(what, PLAIN, self._unit)
            return _make(compute(self.to(PLAIN).value, other), PLAIN)

        a, b = self.value, other.value
        result = object.__new__(Quantity)  # _make, written out: a call would be a third of the overhead
        result._unit = unit = self._unit
        if other._unit == unit:
            result.value = of_tensors(a, b)
            return result
        alpha = modest_factor(other._unit, unit)
        if alpha and a.dtype is b.dtype in _WIDE_TYPES:
            result.value = of_tensors(a, b, alpha=alpha)
        else:
            result.value = torch.ops.elman._add_converted(a, b, sign * factor(what, other._unit, unit))
        return result

    return method


def _product(compute: Callable[[Any, Any], Tensor], power: float) -> Callable[["Quantity", Operand], "Quantity"]:
    def method(self: "Quantity", other: Operand) -> "Quantity":
        if isinstance(other, Quantity):
            result = object.__new__(Quantity)  # as in _sum
            result._unit = times(self._unit, other._unit, power)
            result.value = compute(self.value, other.value)
            return result
        return _make(compute(self.value, other), self._unit) if isinstance(other, _PLAIN_OPERANDS) else NotImplemented

    return method


def _reflected(compute: Callable[[Any, Any], Tensor], power: float) -> Callable[["Quantity", Operand], "Quantity"]:
    def method(self: "Quantity", other: Operand) -> "Quantity":
        if not isinstance(other, _PLAIN_OPERANDS):
            return NotImplemented
        return _make(compute(other, self.value), times(PLAIN, self._unit, power))

    return method


def _comparison(
    compare: Callable[[Any, Any], Tensor], unlike: bool | None = None
) -> Callable[["Quantity", Any], Tensor]:
    """`unlike` is the answer for different dimensions, if there is one."""

    def method(self: "Quantity", other: Any) -> Tensor:
        if _is_zero(other):
            return compare(self.value, other)
        if not isinstance(other, (Quantity, *_PLAIN_OPERANDS)):
            return NotImplemented
        a, (b, unit) = self.value, (other.value, other._unit) if isinstance(other, Quantity) else (other, PLAIN)
        if unlike is not None and factor_or_none(self._unit, unit) is None:
            return torch.full_like(a == b, unlike)
        scale = factor("compare {} with {}", self._unit, unit)
        if scale == 1:
            return compare(a, b)
        # The larger unit is converted, since that factor is more often exact; and never in a type that it overflows.
        inexact = [_is_inexact(one) for one in (a, b) if isinstance(one, Tensor)]
        if inexact == [False, False]:
            return compare(torch.ops.elman._add_converted(b, a, -scale).neg(), 0)  # by their exact difference
        wide = torch.promote_types(a.dtype, torch.float32 if all(inexact) else torch.float64)
        a, b = a.to(wide), b.to(torch.promote_types(b.dtype, wide)) if isinstance(b, Tensor) else b
        if scale > 1:
            return compare(_converted(a, scale), b)
        back = factor("compare {} with {}", unit, self._unit)
        return compare(a, _converted(b, back) if isinstance(b, Tensor) else b * back)

    return method


def _passed_on(name: str, power: float = 1.0) -> Callable[..., Any]:
    """A tensor method whose result has the unit to some power. Indices that come with it stay plain."""

    def method(self: "Quantity", *arguments: Any, **options: Any) -> Any:
        if any(isinstance(one, (Quantity, Tensor)) for one in (*arguments, *options.values())):
            raise TypeError(f"Quantity.{name} takes no second tensor")
        unit = times(PLAIN, self._unit, power)
        result = getattr(self.value, name)(*arguments, **options)
        return _make(result, unit) if isinstance(result, Tensor) else type(result)((_make(result[0], unit), result[1]))

    return method


def _of_plain(name: str) -> Callable[["Quantity"], "Quantity"]:
    def method(self: "Quantity") -> "Quantity":
        return _make(getattr(_plain(self, f"take {name} of {{}}, which must be {{}}"), name)(), PLAIN)

    return method


def _attribute(name: str) -> property:
    return property(lambda self: getattr(self.value, name))


class Quantity:
    """`Quantity(tensor, "km/s")`. It holds the tensor itself, not a copy."""

    __slots__ = ("_unit", "value")
    __array_ufunc__ = None  # NumPy must not take it apart

    value: Tensor
    _unit: str

    def __init__(self, value: Any, unit: str | Unit = "") -> None:
        if isinstance(value, Quantity):
            raise TypeError(f"value already has the unit {value._unit}; convert it with .to()")
        self._unit = canonical(unit)
        self.value = torch.as_tensor(value)

    @property
    def unit(self) -> Unit:
        return Unit(self._unit)

    def to(self, *targets: Any, **options: Any) -> "Quantity":
        """To another unit; or, as `Tensor.to`, to another device or type."""
        first = targets[0] if targets else None
        is_device = isinstance(first, str) and first.partition(":")[0] in ("cpu", "cuda", "meta", "mps", "xpu")
        if not isinstance(first, (str, Unit)) or is_device:
            return _make(self.value.to(*targets, **options), self._unit)
        unit = canonical(first)
        scale, rest = factor("convert {} to {}", self._unit, unit), targets[1:]
        types = [getattr(one, "dtype", one) for one in (*rest, options.get("dtype"))]
        dtype = next((one for one in types if isinstance(one, torch.dtype)), None)
        value = (
            _converted(self.value, scale) if dtype is None or scale == 1 else _converted_to(self.value, scale, dtype)
        )
        return _make(value.to(*rest, **options) if rest or options else value, unit)

    __add__ = add = _sum(operator.add, 1.0, "add {} to {}")
    __sub__ = sub = _sum(operator.sub, -1.0, "subtract {} from {}")
    __radd__ = _sum(operator.add, 1.0, "add {1} to {0}")
    __rsub__ = _sum(lambda a, b: b - a, -1.0, "subtract {1} from {0}")  # Python asks only if `other` is no Quantity
    __mul__ = mul = _product(torch.mul, 1.0)
    __truediv__ = div = _product(torch.div, -1.0)
    __matmul__ = matmul = _product(operator.matmul, 1.0)
    dot = _product(torch.dot, 1.0)
    __rmul__ = _reflected(operator.mul, 1.0)
    __rtruediv__ = _reflected(operator.truediv, -1.0)
    __rmatmul__ = _reflected(operator.matmul, 1.0)

    def __pow__(self, power: float | Fraction) -> "Quantity":
        if not isinstance(power, (int, float, Fraction)):
            raise TypeError(f"the power of a Quantity must be a number, but got {type(power).__name__}")
        base = self if factor_or_none(self._unit, PLAIN) is None or power == int(power) else self.to(PLAIN)
        unit = times(PLAIN, base._unit, float(power))
        return _make(base.value ** (float(power) if isinstance(power, Fraction) else power), unit)

    pow = __pow__

    __lt__ = lt = _comparison(operator.lt)
    __le__ = le = _comparison(operator.le)
    __gt__ = gt = _comparison(operator.gt)
    __ge__ = ge = _comparison(operator.ge)
    __eq__ = eq = _comparison(operator.eq, unlike=False)  # type: ignore[assignment]
    __ne__ = ne = _comparison(operator.ne, unlike=True)  # type: ignore[assignment]
    __hash__ = object.__hash__

    __neg__ = neg = _passed_on("neg")
    __pos__ = _passed_on("positive")
    __abs__ = abs = _passed_on("abs")
    sqrt, square, reciprocal = _passed_on("sqrt", 0.5), _passed_on("square", 2.0), _passed_on("reciprocal", -1.0)
    var = _passed_on("var", 2.0)
    sum, mean, std, median, cumsum = map(_passed_on, ("sum", "mean", "std", "median", "cumsum"))
    min, max, amin, amax, diff = map(_passed_on, ("min", "max", "amin", "amax", "diff"))
    reshape, view, flatten, squeeze, unsqueeze = map(_passed_on, ("reshape", "view", "flatten", "squeeze", "unsqueeze"))
    transpose, permute, expand, contiguous = map(_passed_on, ("transpose", "permute", "expand", "contiguous"))
    clone, detach, requires_grad_, cpu, cuda = map(_passed_on, ("clone", "detach", "requires_grad_", "cpu", "cuda"))
    exp, log, sin, cos, tan, tanh, sigmoid = map(_of_plain, ("exp", "log", "sin", "cos", "tan", "tanh", "sigmoid"))
    shape, ndim, dtype, device, requires_grad = map(_attribute, ("shape", "ndim", "dtype", "device", "requires_grad"))

    def norm(self, p: float | str = 2, *arguments: Any, **options: Any) -> "Quantity":
        """With `p=0` it is a count."""
        return _make(self.value.norm(p, *arguments, **options), PLAIN if p == 0 else self._unit)

    @property
    def T(self) -> "Quantity":
        return _make(self.value.T, self._unit)

    def __getitem__(self, index: Any) -> "Quantity":
        return _make(self.value[index], self._unit)

    def __setitem__(self, index: Any, other: Operand) -> None:
        if not _is_zero(other):
            if not isinstance(other, Quantity):
                other = _make(other if isinstance(other, Tensor) else torch.tensor(other, dtype=torch.float64), PLAIN)
            scale = factor("assign {} to {}", other._unit, self._unit)
            is_ready = scale == 1 and other.dtype == self.dtype
            other = other.value if is_ready else _converted_to(other.value, scale, self.dtype)
        self.value[index] = other  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Quantity"]:
        return (_make(row, self._unit) for row in self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(_plain(self, "convert {} to {}"))

    def __repr__(self) -> str:
        return f"Quantity({self.value!r}, {self._unit!r})"

    def backward(self, gradient: Tensor | None = None, **options: Any) -> None:
        """As `Tensor.backward`. Each `x.grad` then has this unit over x's."""
        _gradients.backward(self.value, self._unit, gradient, **options)

    @property
    def grad(self) -> "Quantity | None":
        gradient = self.value.grad
        return None if gradient is None else _make(gradient, times(_gradients.numerator_of(gradient), self._unit, -1.0))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        """`torch.sqrt(q)` is `q.sqrt()`, and `torch.mul(tensor, q)` is `tensor * q`. All else raises TypeError."""
        name, (first, *rest) = function.__name__, arguments
        if name in ("cat", "stack"):
            return _join(function, *arguments, **options or {})
        if isinstance(first, Tensor) and name.removeprefix("__").removesuffix("__") in _BINARY:
            first = _make(first, PLAIN)
        method = getattr(cls, name, None)
        if not isinstance(first, Quantity) or not callable(method):
            return NotImplemented
        return method(first, *rest, **options or {})


def _join(join: Callable[..., Tensor], parts: Sequence[Quantity | Tensor], dim: int = 0) -> Quantity:
    quantities = [part if isinstance(part, Quantity) else _make(part, PLAIN) for part in parts]
    unit = quantities[0]._unit
    scales = [factor("join {1} with {0}", part._unit, unit) for part in quantities]
    return _make(
        join([_converted(part.value, scale) for part, scale in zip(quantities, scales, strict=True)], dim), unit
    )


def grad(y: Quantity, x: Quantity, **options: Any) -> Quantity:
    """dy/dx, in y's unit over x's. The options are those of `torch.autograd.grad`."""
    unit = times(y._unit, x._unit, -1.0)
    return _make(torch.autograd.grad(y.value, x.value, **options)[0], unit)
