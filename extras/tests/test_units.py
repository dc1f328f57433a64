"""Units and quantities in Python: against Pint, and one by one."""

import math
import operator
import pickle
import random
import re
from fractions import Fraction

import numpy as np
import pytest
import torch

from elman.units import DimensionError, Quantity, Unit, UnitError, grad
from tests.python.helpers import ROOT

# Within a group, units convert to each other.
GROUPS = [
    ["m", "km", "µm", "in", "ft", "mi"],
    ["s", "ms", "min", "h", "day"],
    ["kg", "mg", "t", "lb"],
    ["m/s", "km/h", "mm*Hz"],
    ["J", "eV", "kWh", "N*m", "bar*L", "V*C"],
    ["Pa", "hPa", "atm", "psi"],
    ["", "km/m", "percent", "ppm", "deg", "rad"],
    ["ohm", "kV/mA", "1/S"],
    ["m**0.5", "km**0.5"],
]


@pytest.fixture(scope="module")
def pint():
    return pytest.importorskip("pint")


@pytest.fixture(scope="module")
def registry(pint):
    return pint.UnitRegistry()


def q(value, unit, dtype=torch.float64):
    return Quantity(torch.tensor(value, dtype=dtype), unit)


def assert_is(quantity, value, unit):
    assert str(quantity.unit) == unit
    torch.testing.assert_close(quantity.value, torch.tensor(value, dtype=quantity.dtype), rtol=1e-14, atol=0)


def assert_same_unit(ours, theirs):
    base = (1 * theirs).to_base_units()
    names = ["[length]", "[mass]", "[time]", "[current]", "[temperature]", "[substance]", "[luminosity]"]
    assert list(map(float, ours.exponents)) == pytest.approx([base.dimensionality[name] for name in names])
    assert ours.scale == pytest.approx(base.magnitude, rel=1e-11, abs=0)


def test_every_name_agrees_with_pint(registry):
    table = (ROOT / "extras/units/names.h").read_text()
    units = re.findall(r'\{\{"([^" ]+)[^"]*", "([^" ]+)', table)
    prefixes = re.findall(r'(?<!\{)\{"[^"]+", "(\w+)", 1e', table.partition("kUnits")[0])
    assert (len(units), len(prefixes)) == (49, 24)
    in_pint = {"electronvolt": "eV", "delta_fahrenheit": "delta_degF"}
    for symbol, word in units:
        assert Unit(symbol.encode().decode("unicode_escape")) == Unit(word)
        assert_same_unit(Unit(word), registry.Unit(in_pint.get(word, word)))
    for prefix in prefixes:
        assert_same_unit(Unit(prefix + "newton"), registry.Unit(prefix + "newton"))


BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
UNARY = [
    operator.neg,
    abs,
    lambda x: x**3,
    lambda x: x**-1,
    lambda x: x.sum(),
    lambda x: x.mean(),
    lambda x: x.max(),
    lambda x: x[1:],
    lambda x: 2.5 / x,
    lambda x: x * 0.1,
    lambda x: x + 1,
    lambda x: 1 - x,
    lambda x: x + 0,
    lambda x: x > 0.7,
    lambda x: x > 0,
]


@pytest.mark.parametrize("seed", range(4))
def test_values_units_and_errors_agree_with_pint(seed, pint, registry):
    draws, refused = random.Random(seed), 0
    for _ in range(500):
        first = draws.choice(GROUPS)
        units = [draws.choice(first), draws.choice(draws.choice([first, draws.choice(GROUPS)]))]
        values = [np.array([draws.uniform(0.1, 10) for _ in range(3)]) for _ in units]
        ours = [Quantity(value, unit) for value, unit in zip(values, units, strict=True)]
        theirs = [registry.Quantity(value, unit) for value, unit in zip(values, units, strict=True)]
        function = draws.choice([*BINARY, *COMPARISONS, *UNARY])
        count = 1 if function in UNARY else 2
        try:
            expected = function(*theirs[:count])
        except (pint.DimensionalityError, ValueError):
            with pytest.raises(DimensionError):
                function(*ours[:count])
            refused += 1
            continue
        actual = function(*ours[:count])
        if isinstance(actual, Quantity):
            assert_same_unit(actual.unit, expected.units)
            np.testing.assert_allclose(actual.value, expected.magnitude, rtol=1e-9)
        else:
            np.testing.assert_array_equal(actual, expected)
    assert 50 < refused < 250


@pytest.mark.parametrize(
    ("spellings", "text"),
    [
        (["m/s^2", "m s**-2", "m/s²", "m·s⁻²", " m / s / s ", "meters/second**2", "m*(s^-1)^2"], "m/s^2"),
        (["µm", "μm", "um", "micrometre"], "µm"),
        (["kg·m", "kg m", "kg*m", "kg⋅m"], "kg*m"),
        (["m^0.5", "m**(1/2)"], "m^(1/2)"),
        (["J/(kg K)", "J/kg/K"], "J/(kg*K)"),
        (["", "1", "m/m", "dimensionless"], "1"),
        (["m/(m/s)"], "s"),
        (["1/min", "min^-1"], "1/min"),
    ],
)
def test_units_read_as_people_type_them(spellings, text):
    assert {str(Unit(one)) for one in [*spellings, text]} == {text}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m/furlong", "'furlong' is not a known unit"),
        ("m2", "'m2' is not a known unit"),
        ("kmin", "'kmin' is not a known unit"),
        ("J/kg K", "'K' is ambiguous after a division"),
        ("W/m·K", "'·K' is ambiguous"),
        ("°C/s", "'°C' is ambiguous.* K.*delta_degC"),
        ("m^", "expected an exponent at its end"),
        ("m^x", "expected an exponent at 'x'"),
        ("m^inf", "denominator of at most 1000"),
        ("m^(1/0)", "denominator must be positive"),
        ("(m/s", r"expected '\)'"),
        ("m)", r"expected an operator at '\)'"),
        ("m//s", "expected a unit at '/s'"),
        ("km^999", "float64's range"),
        ("(m^2000000000)^2", "too large"),
        ("(" * 9999, "too deep"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_unit_names_the_part_that_is_wrong(text, message):
    with pytest.raises(UnitError, match=message):
        Quantity(1.0, text)


def test_exponents_are_exact():
    assert (Unit("m") ** Fraction(1, 17)).exponents[0] == Fraction(1, 17)
    assert str((q(8.0, "m") ** (1 / 3)).unit ** 3) == "m"
    with pytest.raises(UnitError, match="fraction"):
        q(2.0, "m") ** math.pi
    assert_is(q(2.0, "km/m") ** math.pi, 2000**math.pi, "1")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (operator.add, "add s to km"),
        (operator.sub, "subtract s from km"),
        (operator.lt, "compare km with s"),
        (lambda a, b: a.to(b.unit), "convert km to s"),
        (lambda a, b: a.__setitem__(0, b[0]), "assign s to km"),
        (lambda a, b: torch.cat([a, b]), "join km with s"),
        (lambda a, b: a + 1, "add a plain number to km"),
        (lambda a, b: b.value - a, "subtract km from a plain number"),
        (lambda a, b: torch.exp(a), "exp of km"),
    ],
)
def test_a_mismatch_names_the_operation_and_both_units_and_changes_nothing(function, message):
    a, b = q([1.0, 2.0], "km"), q([3.0, 4.0], "s")
    with pytest.raises(DimensionError, match=message):
        function(a, b)
    assert_is(a, [1.0, 2.0], "km")


def test_a_scale_counts_against_plain_numbers():
    ratio = q(1.0, "km") / q(1.0, "m")
    assert_is(ratio, 1.0, "km/m")
    for result in (ratio + 1, 1 + ratio, torch.ones((), dtype=torch.float64) + ratio):
        assert_is(result, 1001.0, "1")
    assert ratio > 999
    assert float(ratio) == 1000
    assert_is(torch.sin(q(90.0, "deg")), 1.0, "1")


def test_scalars_keep_their_precision():
    assert (q(1.0, "m") * 0.1).value.item() == 0.1


def test_equality_is_elementwise_and_exact_for_whole_factors():
    km, m = q([1.0, 3.0, 7.0], "km", torch.float32), q([1000.0, 3000.0, 7.0], "m", torch.float32)
    assert (km != m).tolist() == (m != km).tolist() == [False, False, True]
    assert (km == q([1.0, 3.0, 7.0], "s")).tolist() == [False] * 3
    assert m.to("km").value.tolist()[:2] == [1.0, 3.0]


def test_a_plain_tensor_may_come_first():
    plain, length = torch.tensor([2.0, 4.0], dtype=torch.float64), q([1.0, 2.0], "m")
    assert_is(plain * length, [2.0, 8.0], "m")
    assert_is(plain / length, [2.0, 2.0], "1/m")
    assert_is(plain @ length, 10.0, "m")
    assert (plain == length).tolist() == [False, False]
    for unchecked in (torch.relu, plain.add_, lambda x: torch.max(x, x)):
        with pytest.raises(TypeError):
            unchecked(length)


def test_reductions_and_shapes():
    x = q([[3.0, 4.0], [6.0, 8.0]], "m")
    assert_is(x.norm(dim=1), [5.0, 10.0], "m")
    assert_is(torch.var(x, 0), [4.5, 8.0], "m^2")
    assert_is(x.max(1).values, [4.0, 8.0], "m")
    assert x.max(1).indices.tolist() == [1, 1]
    assert_is(x.T[0].square().sqrt(), [3.0, 6.0], "m")
    assert_is(torch.stack([x[0], q([1.0, 2.0], "km")]), [[3.0, 4.0], [1000.0, 2000.0]], "m")
    x[0] = q(50.0, "cm")
    assert_is(pickle.loads(pickle.dumps(x)), [[0.5, 0.5], [6.0, 8.0]], "m")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_factors_beyond_a_type_s_range(dtype, device):
    def on_device(value, unit):
        return q([value], unit, dtype).to(device)

    total = on_device(24.0, "mm") + on_device(2.0**-10, "km")
    assert (total.dtype, total.device.type) == (dtype, device)
    assert total.value.item() == pytest.approx(24 + 1e6 / 1024, rel=torch.finfo(dtype).eps)
    assert (on_device(2.0, "eV^3") + on_device(0.0, "J^3")).value.item() == 2
    assert on_device(0.0, "J^3").to("eV^3").value.item() == 0
    assert on_device(100.0, "km") > on_device(60000.0, "m")


def test_integers_are_promoted_only_to_convert():
    km, m = q([1], "km", torch.int64), q([500], "m", torch.int64)
    assert (km + km).dtype == torch.int64
    assert_is(km + m, [1.5], "km")


def test_integers_keep_their_digits(device):
    def whole(value, unit):
        return q([value], unit, torch.int64).to(device)

    s, ms, ns = whole(1700000001, "s"), whole(1700000000123, "ms"), whole(1700000001000000001, "ns")
    assert (s - ms).value.item() == 0.877
    assert ((s - ns).value.item(), (ns - s).value.item()) == (-1e-9, 1)
    assert [(s < ns).item(), (s == ns).item(), (ns > s).item(), (s == whole(1700000001000, "ms")).item()] == [
        1,
        0,
        1,
        1,
    ]
    assert s.to("ms").value.item() == s.to("ms", torch.float64).value.item() == 1700000001000
    assert ms.to("ns", dtype=torch.int64).value.item() == 1700000000123000000
    assert (q([2.0**30], "s", torch.float32).to(device) - whole(2**30 * 1000 + 500, "ms")).value.item() == -0.5
    assert (q([2.0**30], "s", torch.float32).to(device) < whole(2**30 * 1000 + 1, "ms")).item()
    assert q([1.1], "km", torch.float32).to("m", torch.float64).value.item() == 1000 * torch.tensor(1.1).item()


def test_an_integer_type_takes_only_what_it_holds_exactly():
    km = q([1, 2], "km", torch.int64)
    km[0] = q(3000, "m", torch.int64)
    assert q([0.29], "m").to("cm", torch.int64).value.item() == 29
    for value in (q(1500, "m", torch.int64), q(1.5, "km"), q(float("nan"), "m"), q(2**60, "Mm", torch.int64)):
        with pytest.raises(ValueError, match=r"do not fit torch\.int64"):
            km[1] = value
    with pytest.raises(ValueError, match=r"do not fit torch\.int8"):
        km.to("m", torch.int8)
    assert km.value.tolist() == [3, 2]


@pytest.mark.gpu
def test_mixed_devices_raise():
    for unit in ("m", "km"):
        with pytest.raises(RuntimeError, match="same device"):
            q([1.0, 2.0], "m") + q([1.0, 2.0], unit).cuda()


def test_a_gradient_has_the_unit_of_y_over_that_of_x():
    tensor = torch.tensor(3.0, dtype=torch.float64, requires_grad=True)
    speed = Quantity(tensor, "m/s")
    assert speed.value is tensor

    def energy():
        return 0.5 * q(2.0, "kg") * speed**2

    assert_is(grad(energy(), speed), 6.0, "kg*m/s")
    energy().backward()
    assert_is(speed.grad, 6.0, "kg*m/s")
    energy().to("kJ").backward()
    assert_is(speed.grad, 0.012, "kJ*s/m")
    with pytest.raises(DimensionError, match="gradient of m/s to one of kJ"):
        (2 * speed).backward()
    assert_is(speed.grad, 0.012, "kJ*s/m")
    tensor.grad.zero_()
    (2 * speed).backward()
    assert_is(speed.grad, 2.0, "1")


def test_compiles_whole_and_follows_the_units(device):
    def travel(start, speed, time):
        end = start + speed * Quantity(time, "min")
        return ((end**2).sum().sqrt() / 2).to("m"), end > start.mean()

    torch.compiler.reset()
    compiled = torch.compile(travel, fullgraph=True, backend="aot_eager")
    values = torch.rand(3, 5, device=device)
    for length, speed in [("km", "m/s"), ("ft", "km/h")]:
        inputs = Quantity(values[0], length), Quantity(values[1], speed), values[2]
        (distance, farther), (expected_distance, expected_farther) = compiled(*inputs), travel(*inputs)
        assert distance.unit == "m"
        torch.testing.assert_close((distance.value, farther), (expected_distance.value, expected_farther))
    with pytest.raises(DimensionError, match=r"add m\*min/s to kg"):
        torch.compile(travel, backend="aot_eager")(Quantity(values[0], "kg"), Quantity(values[1], "m/s"), values[2])
