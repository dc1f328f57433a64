"""float32 arguments under autocast: inputs and weight matrices are cast, and what sets the memory is not."""

import torch

from . import classic
from .cells import CELLS, COMPLEX_SCAN, S5_TIMED, Sizes, dimensions
from .harness import (
    BF16,
    FP16,
    FP32,
    FP64,
    TOLERANCE,
    arguments_of,
    assert_close,
    assert_identical,
    differentiate,
    each_case,
)

REAL_CELLS = [cell for cell in [*CELLS, S5_TIMED] if not cell.is_complex]


def under_autocast(function, device, dtype):
    def wrapped(**arguments):
        with torch.autocast(device, dtype):
            return function(**arguments)

    return wrapped


def scripted(case, problem):
    arguments = arguments_of(problem)
    own = classic.listed(case.cell.op, **arguments) if case.cell.is_classic else arguments
    types = {list: "List[Tensor]", int: "int", bool: "bool", torch.Tensor: "Tensor"}
    names = list(own)
    signature = ", ".join(f"{name}: {types[type(value)]}" for name, value in own.items())
    keywords = ", ".join(f"{name}={name}" for name in names)
    source = f"def call({signature}):\n    return torch.ops.elman.{case.cell.op}({keywords})\n"
    return case.by_name(torch.jit.CompilationUnit(source).call)


def check_autocast(case, function, problem, dtype):
    problem = problem | {"grad_y": problem["grad_y"].to(dtype)}
    result = differentiate(under_autocast(function, case.device, dtype), case.place(problem))
    assert result["y"].dtype == dtype
    assert result["h_n"].dtype == problem["h0"].dtype
    # A sequence of length 0 hands back h0, which a cast would have changed.
    assert torch.equal(result["h_n"][3].cpu(), problem["h0"][3])

    matrices = [one for one in case.cell.inputs if len(dimensions(one.shape)) > 1]
    cast = [one.name for one in matrices if not one.precise and one.name != "a"]
    rounded = problem | {name: problem[name].to(dtype) for name in cast}
    assert_close(result, case.expect(rounded), TOLERANCE[dtype])


@each_case(REAL_CELLS, [FP32], algorithms="auto", dtype=[BF16, FP16])
def test_eager(case, dtype):
    # With a long memory, a decay or a step rounded to 16 bits would show.
    check_autocast(case, case.op, case.draw(Sizes(T=60), "state_lengths", slow=True), dtype)


@each_case(REAL_CELLS, [FP32], algorithms="auto", dtype=[BF16, FP16])
def test_scripted(case, dtype):
    problem = case.draw(Sizes(T=4), "state_masks")
    function = scripted(case, problem)
    # TorchScript optimises a function after it has profiled the first calls.
    for _ in range(3):
        check_autocast(case, function, problem, dtype)


@each_case(CELLS, [FP64], algorithms="auto")
def test_float64_is_left_alone(case):
    problem = case.place(case.draw())
    assert_identical(differentiate(under_autocast(case.op, case.device, BF16), problem), case.run(problem))


@each_case([COMPLEX_SCAN], [FP32], algorithms="auto")
def test_complex_scan_is_left_alone(case):
    problem = case.place(case.draw())
    assert_identical(differentiate(under_autocast(case.op, case.device, BF16), problem), case.run(problem))


@each_case(REAL_CELLS, [FP32], algorithms="auto")
def test_backward_inside_the_autocast_region(case):
    problem = case.place(case.draw())
    outside = differentiate(under_autocast(case.op, case.device, BF16), problem)
    with torch.autocast(case.device, BF16):
        assert_close(differentiate(case.op, problem), outside, TOLERANCE[BF16])
