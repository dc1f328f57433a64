"""The dim_* ops, in Python, in TorchScript and in the C++ program."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from elman.units import Unit
from tests.cpp_app.helpers import Program
from tests.ops.harness import ALL_TYPES, TOLERANCE, assert_close, relative_errors

ops = torch.ops.elman

# With a in km and b in m.
EXPECTED = {
    "dim_add": (lambda a, b: a + b / 1000, "km"),
    "dim_sub": (lambda a, b: a - b / 1000, "km"),
    "dim_mul": (torch.mul, "km*m"),
    "dim_div": (torch.div, "km/m"),
    "dim_matmul": (torch.matmul, "km*m"),
    "dim_dot": (torch.dot, "km*m"),
}


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("name", EXPECTED)
def test_value_unit_and_gradients(name, dtype, device):
    formula, unit = EXPECTED[name]
    shape = (12,) if name == "dim_dot" else (12, 12)
    a, b = (((torch.rand(shape) + 0.5) * size).to(device, dtype).requires_grad_() for size in (1, 100))
    value, exponents, scale = getattr(ops, name)(a, *Unit("km").arguments, b, *Unit("m").arguments)
    assert (exponents, scale) == Unit(unit).arguments
    assert value.dtype == dtype

    def results(y):
        return dict(zip("yab", (y, *torch.autograd.grad(y.sum(), (a, b))), strict=True))

    assert_close(results(value), results(formula(a.double(), b.double())), TOLERANCE[dtype])


def test_fractional_exponents_bring_a_denominator():
    root, x = ([1, 0, -2, 0, 0, 0, 0, 2], 1.0), torch.ones(1)
    assert ops.parse_unit("m^0.5/s") == root
    assert ops.dim_mul(x, *root, x, *root)[1] == [1, 0, -2, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("unit", "message"),
    [
        (([0, 0, 1, 0, 0, 0, 0], 60.0), "cannot add 60 s to 1000 m"),
        (([1, 0, 0], 1.0), "7 exponents.* got 3"),
        (([1, 0, 0, 0, 0, 0, 0, 0], 1.0), "positive denominator"),
        (([2**40, 0, 0, 0, 0, 0, 0], 1.0), "too large"),
        (([1, 0, 0, 0, 0, 0, 0], -1.0), "scale must be positive"),
        (([1, 0, 0, 0, 0, 0, 0], float("nan")), "scale must be positive"),
    ],
)
def test_a_wrong_unit_is_refused(unit, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        ops.dim_add(torch.ones(1), *Unit("km").arguments, torch.ones(1), *unit)


class Odometer(nn.Module):
    """Takes a speed in m/s and a time in minutes, and adds their product to a length."""

    def __init__(self, state_unit):
        super().__init__()
        self.state_unit = state_unit

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        speed, time = torch.ops.elman.parse_unit("m/s"), torch.ops.elman.parse_unit("min")
        steps = torch.ops.elman.dim_mul(x[:, :, :1], speed[0], speed[1], x[:, :, 1:], time[0], time[1])
        start = x.new_zeros(x.size(0), 1) if state is None else state
        unit = torch.ops.elman.parse_unit(self.state_unit)
        y = torch.ops.elman.dim_add(start[:, None], unit[0], unit[1], steps[0].cumsum(1), steps[1], steps[2])[0]
        return y, y[:, -1]


def test_a_saved_model_checks_its_units_in_the_program(build_dir, tmp_path, device):
    program, x = Program(build_dir / "elman", tmp_path, device), torch.rand(50, 2)
    np.save(tmp_path / "x.npy", x.numpy())
    for unit in ("km", "kg"):
        elman.export(Odometer(unit), tmp_path / f"{unit}.pt")
    flags = {"input": "x.npy", "output": "y.npy", "features": 2}

    program("run", "km.pt", load_library=elman.extras_path(), **flags)
    assert relative_errors(torch.from_numpy(np.load(tmp_path / "y.npy"))[:, 0], x.prod(1).cumsum(0) * 0.06)[0] < 1e-5
    assert "cannot add 60 m to kg" in program.fails("run", "kg.pt", load_library=elman.extras_path(), **flags)
    assert "--load-library" in program.fails("run", "km.pt", **flags)
