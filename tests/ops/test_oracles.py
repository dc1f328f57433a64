"""The ops and the loops against results that were computed by other people's code."""

import numpy as np
import pytest
import scipy.signal
import torch

from elman import reference

from . import classic
from .cells import CLASSIC, CLASSIC_VARIANTS, COMPLEX_SCAN, E61, E62, E63, E63M, REAL_SCAN, S5, Sizes
from .harness import ALL_TYPES, BF16, FP32, FP64, TOLERANCE, assert_close, differentiate, each_case, in_float64

RESEARCH_CELLS = [E61, E62, E63, E63M]
SCANS = [REAL_SCAN, COMPLEX_SCAN]


def recorded(data_dir, op):
    """A problem and the research model's result for it."""
    with np.load(data_dir / f"{op}_cell.npz") as arrays:
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    inputs = [name for name in tensors if f"grad_{name}" in tensors and name not in ("y", "h_n")]
    problem = {name: tensors.pop(name) for name in [*inputs, "grad_y", "grad_h_n"]}
    return problem, tensors


@pytest.mark.parametrize("op", [cell.op for cell in RESEARCH_CELLS])
def test_loop_matches_research_model(op, data_dir):
    problem, expected = recorded(data_dir, op)
    assert_close(differentiate(getattr(reference, op), problem), expected, TOLERANCE[FP64])


@each_case(RESEARCH_CELLS, [FP64, FP32])
def test_op_matches_research_model(case, data_dir):
    problem, expected = recorded(data_dir, case.cell.op)
    assert_close(case.run({name: t.to(case.dtype) for name, t in problem.items()}), expected, case.tolerance)


def e63_by_gru(x, W_alpha, b_alpha, W_h, W_x, b, h0, self_gate):
    """nn.GRU, with its reset gate pinned to 1 and no recurrent weights in its update gate."""
    assert not self_gate
    parameters = {
        "weight_ih_l0": torch.cat([torch.zeros_like(W_x), W_alpha, W_x]),
        "weight_hh_l0": torch.cat([torch.zeros_like(W_h), torch.zeros_like(W_h), W_h]),
        "bias_ih_l0": torch.cat([torch.full_like(b, 1000), b_alpha, b]),
        "bias_hh_l0": b.new_zeros(3 * len(b)),
    }
    y, h_n = torch.func.functional_call(torch.nn.GRU(x.shape[2], len(b), dtype=FP64), parameters, (x, h0[None]))
    return y, h_n[0]


@each_case([E63.variant("no_self_gate", self_gate=False)], ALL_TYPES)
def test_e63_matches_gru(case):
    case.check(case.draw(Sizes(T=50)), e63_by_gru)


@pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")
@each_case([*CLASSIC, *CLASSIC_VARIANTS], [FP64, FP32, BF16], algorithms="auto")
def test_classic_op_and_loop_match_pytorch(case):
    problem, oracle = case.draw(), classic.by_pytorch(case.cell.op)
    case.check(problem, oracle)
    if case.dtype == FP64:
        assert_close(case.expect(problem), case.expect(problem, oracle), case.tolerance)


@each_case([cell.changing("a_H", ["a"], shape="H") for cell in SCANS], [FP64, FP32], steps=[100, 65537])
def test_linear_scan_matches_lfilter(case, steps):
    problem = case.draw(Sizes(T=steps, B=2, H=5), slow=steps > 100)
    a, b, h0 = (in_float64(problem)[name].numpy() for name in ("a", "b", "h0"))
    channels = [
        scipy.signal.lfilter([1], [1, -a[i]], b[:, :, i], axis=0, zi=a[i] * h0[None, :, i])[0] for i in range(len(a))
    ]
    y = torch.from_numpy(np.stack(channels, axis=-1))
    assert_close(case.run(problem), {"y": y, "h_n": y[-1]}, case.tolerance)


@each_case(SCANS, [FP64, FP32])
def test_linear_scan_matches_associative_scan(case):
    # A prototype that is slow to import.
    from torch._higher_order_ops.associative_scan import associative_scan

    def combine(earlier, later):
        return later[0] * earlier[0], later[0] * earlier[1] + later[1]

    problem = case.draw(Sizes(T=37), "plain")
    exact = in_float64(problem)
    _, y = associative_scan(combine, (exact["a"], exact["b"]), dim=0, combine_mode="generic")
    assert_close(case.run(problem), {"y": y, "h_n": y[-1]}, case.tolerance)


@each_case([S5], [FP64, FP32])
def test_s5_matches_zero_order_hold_of_scipy(case):
    """The same system in real coordinates, discretised and simulated by SciPy."""
    problem = case.draw(Sizes(B=1, I=3, H=4), "plain")
    problem["dt"] = torch.full_like(problem["dt"], 0.25)
    u, Lambda, B, C, D = (in_float64(problem)[name].numpy() for name in ("u", "Lambda", "B", "C", "D"))
    real, imaginary = np.diag(Lambda.real), np.diag(Lambda.imag)
    system = np.block([[real, -imaginary], [imaginary, real]]), np.vstack([B.real, B.imag])
    A, B, C, *_ = scipy.signal.cont2discrete((*system, 2 * np.hstack([C.real, -C.imag]), np.diag(D)), 0.25)
    # SciPy reads the state before each step, and S5 after it.
    _, y, _ = scipy.signal.dlsim((A, B, C @ A, C @ B + np.diag(D), 0.25), u[:, 0])
    assert_close(case.run(problem), {"y": torch.from_numpy(y)[:, None]}, case.tolerance)
