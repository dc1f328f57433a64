"""A wrong argument raises an error that names it, what was expected and what came."""

import re

import pytest
import torch

from .cells import CELLS, S5_TIMED, Argument, Sizes, dimensions
from .harness import FP32, arguments_of, each_case

SIZES = Sizes(T=6)
MASKS = [Argument("lengths", "B"), Argument("reset", "TB")]
each_cell = each_case(CELLS, [FP32], algorithms="auto")


def valid_arguments(case):
    return case.place(arguments_of(case.draw(SIZES, "state_masks")))


def followers(case):
    """The tensor arguments that must agree with the first."""
    return [*case.cell.inputs[1:], case.cell.state, *MASKS]


def assert_refused(case, changes, name, *patterns):
    __tracebackhide__ = True
    with pytest.raises((RuntimeError, ValueError, TypeError)) as raised:
        case.op(**valid_arguments(case) | changes)
    message = str(raised.value).splitlines()[0]
    assert re.search(rf"\b{name}\b", message), f"{name} is not named in: {message}"
    for pattern in patterns:
        assert re.search(rf"\b({pattern})\b", message, re.IGNORECASE), f"{pattern} is missing from: {message}"


@each_case([*CELLS, S5_TIMED], [FP32], algorithms="auto")
def test_wrong_size(case):
    arguments = valid_arguments(case)
    for argument in followers(case):
        if argument.name == "Lambda":
            continue  # it defines the state's size
        dimension = dimensions(argument.shape).index("B") if "B" in argument.shape else -1
        shape = SIZES.of(argument.shape)
        expected, shape[dimension] = shape[dimension], 77
        assert_refused(case, {argument.name: arguments[argument.name].new_zeros(shape)}, argument.name, expected, 77)


@each_cell
def test_wrong_number_of_dimensions(case):
    arguments = valid_arguments(case)
    for argument in [case.cell.inputs[0], *followers(case)]:
        assert_refused(case, {argument.name: arguments[argument.name][None]}, argument.name)
    first = case.cell.inputs[0].name
    assert_refused(case, {first: arguments[first][0]}, first)


@each_cell
def test_wrong_type(case):
    arguments = valid_arguments(case)
    single, double = "(complex)?float(32)?|complex64", "(complex)?double|float64|complex128"
    for argument in [*case.cell.inputs[1:], case.cell.state]:
        wide = arguments[argument.name].to(torch.complex128 if argument.complex else torch.float64)
        assert_refused(case, {argument.name: wide}, argument.name, single, double)
    assert_refused(case, {"lengths": arguments["lengths"].double()}, "lengths", "long|int64", double)
    assert_refused(case, {"reset": arguments["reset"].double()}, "reset", "bool", double)
    first = case.cell.inputs[0].name
    assert_refused(case, {first: arguments[first].real.long()}, first, "long|int64")


@each_cell
def test_wrong_device(case):
    arguments = valid_arguments(case)
    other = "meta" if case.device == "cpu" else "cpu"
    for argument in followers(case):
        if (argument.name, other) != ("lengths", "cpu"):
            assert_refused(case, {argument.name: arguments[argument.name].to(other)}, argument.name, case.device, other)


@each_case(CELLS, [FP32], algorithms="auto", length=[-3, 77])
def test_cpu_length_out_of_range(case, length):
    assert_refused(case, {"lengths": torch.tensor([1, 2, length, 0, 4])}, "lengths", SIZES.T, abs(length))


@each_cell
def test_unknown_algorithm(case):
    family = case.cell.family
    of_another_cell = "chunked" if family.fast != "chunked" else "persistent"
    for name in ("quickest", of_another_cell):
        assert_refused(case, {"algorithm": name}, "algorithm", family.simple, family.fast, name)
