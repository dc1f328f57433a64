"""The ops' schemas, and the choice of an algorithm."""

import inspect
from dataclasses import replace

import pytest
import torch

from elman import reference

from .cells import CELLS, E63, E63_RECURRENCE, LAYERS, REAL_SCAN, Sizes
from .harness import (
    ALL_TYPES,
    BF16,
    FP32,
    FP64,
    arguments_of,
    assert_identical,
    each_case,
    each_gpu_case,
    gpu_is_smaller_than_an_h100,
    map_tensors,
)


def chosen(cell, T, B, H, dtype, device):
    return torch.ops.elman.chosen_algorithm(cell, torch.empty(T, B, H, dtype=dtype, device=device), H)


@pytest.mark.parametrize("op", sorted({cell.op for cell in CELLS}))
def test_schema_has_the_arguments_and_defaults_of_the_loop(op):
    schema = getattr(torch.ops.elman, op).default._schema
    required = inspect.Parameter.empty
    actual = [(one.name, one.default_value if one.has_default_value() else required) for one in schema.arguments]
    assert actual == [(one.name, one.default) for one in inspect.signature(getattr(reference, op)).parameters.values()]
    assert [str(result.type) for result in schema.returns] == ["Tensor"] * (3 if op == "lstm" else 2)


@each_case(CELLS, ALL_TYPES, devices=["cpu"])
def test_meta_tensors_get_the_real_shapes_and_types(case):
    problem = case.draw(Sizes(T=3), "state_masks")

    def describe(result):
        return map_tensors(lambda tensor: (tensor.shape, tensor.dtype), result)

    assert describe(replace(case, device="meta").run(problem)) == describe(case.run(problem))


@each_case([*LAYERS, REAL_SCAN], algorithms="auto", sizes=[Sizes(T=1), Sizes(T=70), Sizes(T=3000, B=1)])
def test_auto_runs_the_chosen_algorithm(case, sizes):
    problem = case.place(case.draw(sizes, "plain"))
    name = torch.ops.elman.chosen_algorithm(case.cell.op, problem[case.cell.inputs[0].name], sizes.H)
    assert name in (case.cell.family.simple, case.cell.family.fast)
    assert_identical(case.run(problem), replace(case, algorithm=name).run(problem))


@pytest.mark.parametrize("count", [1, 4, 5, 40])
def test_projection_takes_any_number_of_weights(count, device):
    x, weights = torch.randn(1, 2, 16, device=device), torch.randn(count, 3, 16, device=device)
    torch.testing.assert_close(torch.ops.elman._project(x, weights.unbind()), x @ weights.flatten(0, 1).T)


def test_chosen_algorithm_refuses_an_unknown_cell():
    with pytest.raises((RuntimeError, ValueError), match=r"cell.*e63.*e99|cell.*e99.*e63"):
        chosen("e99", 4, 2, 8, FP32, "cpu")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cell", "shape", "dtype", "algorithm"),
    [
        ("e63", (512, 32, 512), BF16, "persistent"),
        ("e63", (512, 32, 512), FP64, "stepwise"),
        ("e63", (16, 2, 8192), BF16, "stepwise"),
        ("e63", (64, 4096, 64), BF16, "persistent"),
        ("e63", (1, 4096, 256), FP32, "stepwise"),
        ("e63", (1, 32, 128), FP32, "persistent"),
        ("lstm", (1, 4096, 512), BF16, "stepwise"),
        ("e63", (2, 2**17, 64), FP64, "stepwise"),
        ("e63", (2, 4096, 4096), BF16, "stepwise"),
        ("lstm", (512, 32, 256), BF16, "persistent"),
        ("lstm", (512, 32, 256), FP64, "stepwise"),
        ("gru", (512, 32, 384), FP32, "persistent"),
        ("gru", (16, 2, 8192), BF16, "stepwise"),
        ("e63m", (512, 32, 512), BF16, "chunked"),
        ("e63m", (1, 32, 512), BF16, "stepwise"),
        ("e61", (65536, 1, 32), BF16, "parallel"),
        ("e61", (1, 4096, 256), BF16, "sequential"),
    ],
    ids=str,
)
def test_choice_on_the_gpu(cell, shape, dtype, algorithm):
    assert chosen(cell, *shape, dtype, "cuda") == algorithm


@pytest.mark.gpu
def test_a_huge_batch_is_persistent_where_there_are_clusters():
    if gpu_is_smaller_than_an_h100():
        pytest.skip("this GPU may have no clusters")
    assert chosen("e63", 16, 2**17, 128, BF16, "cuda") == "persistent"


@pytest.mark.gpu
def test_one_step_of_a_few_waves_saves_launches_by_being_persistent():
    if gpu_is_smaller_than_an_h100():
        pytest.skip("this GPU needs more waves")
    assert chosen("e63", 1, 512, 256, FP32, "cuda") == "persistent"


@each_gpu_case([E63, E63_RECURRENCE], [FP64], algorithms="auto")
def test_persistent_says_that_it_cannot_run_a_type(case):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=r"(?i)persistent.*(16|half|double|float64)"):
        case.op(**case.place(arguments_of(case.draw())), algorithm="persistent")


@each_gpu_case([E63_RECURRENCE], [BF16], algorithms="auto")
def test_auto_runs_a_width_that_persistent_cannot(case):
    problem = case.draw(Sizes(T=3, B=2, H=6000), device="cuda")
    with pytest.raises((RuntimeError, ValueError), match=r"persistent.*(6000|hidden|H\b)"):
        case.op(**arguments_of(problem), algorithm="persistent")
    case.check(problem)
