"""Outputs and gradients against the float64 loop, for every op, option, algorithm, device and type."""

from dataclasses import replace

import pytest
import torch

from .cells import CELLS, CLASSIC, MIXED_TYPES, VARIANTS, Sizes
from .harness import (
    ALL_TYPES,
    BF16,
    FP16,
    FP32,
    TF32,
    TOLERANCE,
    assert_close,
    assert_identical,
    busy_sizes,
    each_case,
    each_gpu_case,
)

pytestmark = pytest.mark.usefixtures("poisoned_memory")


@each_case(CELLS, [*ALL_TYPES, TF32], algorithms="all")
def test_op_matches_loop(case):
    for mode in ("plain", "state_masks", "state_masks_reverse"):
        case.check_random(mode=mode)


@each_case(VARIANTS, [FP32, BF16, TF32])
def test_variant_matches_loop(case):
    for mode in ("state", "state_masks_reverse"):
        case.check_random(mode=mode)


@each_case(MIXED_TYPES, [BF16, FP16])
def test_mixed_types_match_loop(case):
    case.check_random(mode="state_masks")


@each_case(CELLS)
def test_results_repeat_bit_for_bit(case):
    problem = case.place(case.draw(busy_sizes(case), "state_masks"))
    first = case.run(problem)
    for _ in range(4 if case.device == "cuda" else 1):
        assert_identical(case.run(problem), first)


@each_gpu_case(CLASSIC, [TF32], algorithms="fast")
def test_float32_follows_the_switch_of_cudnn(case):
    problem = case.draw(Sizes(H=128))
    assert not torch.equal(case.run(problem)["y"], replace(case, tf32=False).run(problem)["y"])


@pytest.mark.parametrize("dim", range(3))
def test_one_wrong_row_fails_although_the_whole_is_close(dim):
    expected = torch.ones(100, 100, 100)
    actual = expected.clone()
    actual.select(dim, 7).add_(8 * TOLERANCE[FP32])
    assert torch.dist(actual, expected) < TOLERANCE[FP32] * expected.norm()
    with pytest.raises(AssertionError, match="worst row 8"):
        assert_close({"y": actual}, {"y": expected}, TOLERANCE[FP32])
