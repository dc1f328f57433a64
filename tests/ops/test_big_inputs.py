"""The benchmark's shapes, and tensors whose offsets do not fit in 32 bits."""

import pytest
import torch

from .cells import (
    COMPLEX_SCAN,
    E61,
    E61_RECURRENCE,
    E62,
    E62_RECURRENCE,
    E63,
    E63_RECURRENCE,
    E63M,
    E63M_RECURRENCE,
    GATED_LAYERS,
    GRU,
    LSTM_BOTH_WAYS,
    MIN_LSTM_RECURRENCE,
    REAL_SCAN,
    S5,
    Sizes,
)
from .harness import BF16, FP32, assert_close, each_gpu_case, skip_unless_weights_fit

pytestmark = pytest.mark.usefixtures("large_gpu")

MAIN = Sizes(T=512, B=32, I=1536, H=1536, N=64)


@each_gpu_case(GATED_LAYERS, [BF16], algorithms="auto")
def test_main_shape(case):
    case.check(case.draw(MAIN, device="cuda"))


@each_gpu_case([E63, E61], [FP32], algorithms="auto")
def test_main_shape_in_float32(case):
    case.check(case.draw(MAIN, device="cuda"))


@each_gpu_case(
    [LSTM_BOTH_WAYS, GRU],
    [BF16],
    algorithms="auto",
    sizes=[Sizes(T=250, B=520, I=128, H=128), Sizes(T=1000, B=16, I=384, H=384), Sizes(T=300, B=16, I=768, H=768)],
)
def test_shapes_of_published_models(case, sizes):
    case.check(case.draw(sizes, device="cuda"))


@each_gpu_case([E63M], [BF16], algorithms="auto")
def test_full_e63m(case):
    case.check(case.draw(Sizes(T=512, B=32, I=256, H=256, N=256), device="cuda"))


@each_gpu_case(
    [E61_RECURRENCE, E62_RECURRENCE, MIN_LSTM_RECURRENCE],
    [BF16],
    algorithms="auto",
    sizes=[Sizes(T=4096, B=8, H=1536), Sizes(T=65536, B=1, H=512), Sizes(T=1048576, B=1, H=32)],
)
def test_long_scan(case, sizes):
    case.check_long(case.draw(sizes, slow=True, device="cuda"))


@each_gpu_case([COMPLEX_SCAN, S5], algorithms="auto")
def test_long_complex_scan(case):
    case.check_long(case.draw(Sizes(T=16384, B=8, I=256, H=256), slow=True, device="cuda"))


@each_gpu_case([E61_RECURRENCE, REAL_SCAN, E62, E63_RECURRENCE, E63M_RECURRENCE], [BF16])
def test_offsets_beyond_32_bits(case):
    """Seven sequences are repeated until the last steps start beyond element 2**31. The last seven must be right."""
    small, batch = Sizes(T=130, B=7, I=16, H=1024, N=8), 16387
    assert (small.T - 2) * batch * small.H > 2**31
    skip_unless_weights_fit(case, small)
    problem = case.draw(small)
    timed, states = [*case.cell.per_step, "grad_y"], ["h0", "grad_h_n"]

    large = case.place(problem)
    large |= {name: large[name].repeat(1, batch // small.B, 1) for name in timed}
    large |= {name: torch.cat([large[name]] * (batch // small.B)) for name in states}
    result = case.run(large)
    last = {name: result[name][:, -small.B :].cpu() for name in ["y", *(f"grad_{n}" for n in case.cell.per_step)]}
    last |= {name: result[name][-small.B :].cpu() for name in ("h_n", "grad_h0")}
    del large, result  # a failure's traceback would keep them alive

    expected = case.expect(problem)
    assert_close(last, {name: expected[name] for name in last}, case.tolerance)
