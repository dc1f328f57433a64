"""Backward is right, whoever asks for it and however often, and a second derivative is right or refused."""

import pytest
import torch

from .cells import CELLS, CLASSIC, CLASSIC_VARIANTS, SLSTM_HEADS, VARIANTS, Sizes
from .harness import (
    FP32,
    FP64,
    arguments_of,
    assert_close,
    assert_identical,
    each_case,
    is_differentiable,
    with_leaves,
)


def gradcheck(case, mode, fast, check=torch.autograd.gradcheck):
    hidden = 8 if case.cell is SLSTM_HEADS else 3
    problem = case.place(case.draw(Sizes(T=4, B=2, I=2, H=hidden, N=2), mode))
    arguments, leaves = with_leaves(problem)

    def function(*tensors):
        return case.op(**arguments | dict(zip(leaves, tensors, strict=True)))

    return check(function, list(leaves.values()), fast_mode=fast)


@each_case(CELLS, [FP64], mode=["state", "state_masks_reverse"])
def test_gradcheck(case, mode):
    assert gradcheck(case, mode, fast=case.device == "cuda")


@each_case(VARIANTS, [FP64], algorithms="auto")
def test_gradcheck_of_variant(case):
    assert gradcheck(case, "state_masks", fast=True)


@each_case(CELLS)
def test_gradient_of_each_argument_alone(case):
    problem = case.place(case.draw(mode="state_masks"))
    everything = case.run(problem)
    for name, value in arguments_of(problem).items():
        if is_differentiable(value):
            assert_close(everything, case.run(problem, wanted=[name]), case.tolerance)


@pytest.mark.usefixtures("poisoned_memory")
@each_case(CELLS)
def test_backward_twice(case):
    problem = case.place(case.draw(Sizes(T=70, H=37), "state_masks"))
    arguments, leaves = with_leaves(problem)
    outputs, incoming = case.op(**arguments), (problem["grad_y"], problem["grad_h_n"])
    first, second = (
        dict(zip(leaves, torch.autograd.grad(outputs, list(leaves.values()), incoming, retain_graph=True), strict=True))
        for _ in range(2)
    )
    assert_identical(second, first)


@each_case(CELLS, mode=[torch.no_grad, torch.inference_mode])
def test_inference_gives_the_outputs_of_training(case, mode):
    problem = case.place(case.draw(Sizes(T=70), "state_masks"))
    with mode():
        y, h_n = case.op(**arguments_of(problem))
    assert_close(case.run(problem), {"y": y, "h_n": h_n}, case.tolerance)


@each_case(CELLS, [FP32], algorithms="auto")
def test_changing_y_in_place_never_corrupts_backward(case):
    """Either backward does not read y, or autograd notices the change."""
    problem = case.place(case.draw(Sizes(T=3)))

    def doubled(**arguments):
        y, h_n = case.op(**arguments)
        return y.mul_(2), h_n.mul_(2)

    expected = case.run(problem | {name: 2 * problem[name] for name in ("grad_y", "grad_h_n")})
    arguments, leaves = with_leaves(problem)
    try:
        torch.autograd.backward(doubled(**arguments), (problem["grad_y"], problem["grad_h_n"]))
    except RuntimeError as error:
        if "inplace" not in str(error):
            raise
    else:
        assert_close(expected, {f"grad_{name}": leaf.grad for name, leaf in leaves.items()}, case.tolerance)


@each_case([*CLASSIC, *CLASSIC_VARIANTS[-3:]], [FP64], algorithms="auto", mode=["state", "state_masks_reverse"])
def test_second_derivative_of_a_classic_cell(case, mode):
    assert gradcheck(case, mode, fast=True, check=torch.autograd.gradgradcheck)


@each_case([cell for cell in CELLS if not cell.is_classic], [FP32], algorithms="auto")
def test_second_derivative_raises(case):
    problem = case.place(case.draw(Sizes(T=3)))
    arguments, leaves = with_leaves(problem)

    def differentiate_twice():
        y, _ = case.op(**arguments)
        gradients = torch.autograd.grad(y, list(leaves.values()), problem["grad_y"], create_graph=True)
        sum(gradient.abs().sum() for gradient in gradients).backward()

    with pytest.raises(RuntimeError, match=r"(?i)second|double|twice"):
        differentiate_twice()
