"""Every op under PyTorch's own checks and transforms. tests/ops covers autocast, inference mode and CUDA graphs."""

import functools
import re

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from tests.ops import classic
from tests.ops.cells import CELLS, S5_TIMED, Sizes
from tests.ops.harness import (
    BF16,
    FP32,
    FP64,
    arguments_of,
    assert_close,
    assert_identical,
    differentiate,
    each_case,
    is_differentiable,
    with_leaves,
)
from tests.python.helpers import compile_once

SMALL = Sizes(T=6, B=3, I=4, H=8, N=5)
OPS = [*CELLS, S5_TIMED]


class PrivateCalls(TorchDispatchMode):
    """Records the calls that a public op makes to the private ops under it."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "elman":
            self.calls.append((function, *tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))))
        return function(*args, **kwargs or {})


def as_leaf(tensor):
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@each_case(OPS, [FP32], algorithms="auto")
def test_opcheck(case):
    arguments, _ = with_leaves(case.place(case.draw(SMALL, "state_masks")))
    if case.cell.is_classic:
        arguments = tree_map_only(torch.Tensor, as_leaf, classic.listed(case.cell.op, **arguments))
    results = torch.library.opcheck(getattr(torch.ops.elman, case.cell.op).default, (), arguments)
    assert set(results.values()) == {"SUCCESS"}


@each_case(OPS, algorithms="auto")
def test_private_ops_keep_their_schemas_and_their_meta_kernels_agree(case):
    """The public ops are composite, so opcheck on them does not look at the private ones' aliasing or strides."""
    problem = case.draw(SMALL, "state_masks")
    batch_first = {name: problem[name].transpose(0, 1).contiguous().transpose(0, 1) for name in case.cell.per_step}
    with PrivateCalls() as recorder:
        case.run(problem)
        case.run(problem | batch_first | {"h0": None, "lengths": None, "reset": None})
    assert len(recorder.calls) >= 4
    for call in recorder.calls:
        torch.library.opcheck(*call, test_utils=("test_schema", "test_faketensor"))


@each_case(OPS, [FP32], algorithms="auto")
def test_one_compilation_serves_every_length_and_batch(case):
    op = case.op
    compiled = compile_once(lambda **arguments: op(**arguments), backend="aot_eager")
    for steps, batch in [(6, 3), (2, 7), (33, 2), (300, 4)]:
        problem = case.place(case.draw(SMALL._replace(T=steps, B=batch), "state_masks"))
        assert_close(differentiate(compiled, problem), case.run(problem), case.tolerance)


@each_case(OPS, [FP32, BF16], algorithms="auto", reentrant=[False, True])
def test_activation_checkpointing(case, reentrant):
    problem = case.place(case.draw(SMALL, "state_masks"))
    arguments, leaves = with_leaves(problem)

    def layer(*values):
        return case.op(**dict(zip(arguments, values, strict=True)))

    outputs = checkpoint(layer, *arguments.values(), use_reentrant=reentrant)
    torch.autograd.backward(outputs, (problem["grad_y"], problem["grad_h_n"]))
    assert_identical(case.run(problem), {f"grad_{name}": leaf.grad for name, leaf in leaves.items()})


def energy(function, x):
    return function(x).abs().square().sum()


def dual_number(function, x):
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
        return torch.zeros_like(function(x)) if tangent is None else tangent


def gradient_penalty(function, x):
    x = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(energy(function, x), x, create_graph=True)
    return torch.autograd.grad(gradient.abs().square().sum(), x, materialize_grads=True)[0]


def batched_gradients(function, x):
    x = x.clone().requires_grad_()
    y = function(x)
    return torch.autograd.grad(y, x, torch.stack([y, y.cos()]).detach(), is_grads_batched=True)[0]


def func_vmap(function, x):
    return torch.func.vmap(function)(torch.stack([x, x / 2]))


def func_grad(function, x):
    return torch.func.grad(functools.partial(energy, function))(x)


def func_vmap_of_grad(function, x):
    return func_vmap(functools.partial(func_grad, function), x)


def func_grad_of_grad(function, x):
    return func_grad(functools.partial(func_grad, function), x)


def func_jvp(function, x):
    return torch.func.jvp(function, (x,), (torch.ones_like(x),))[1]


def func_functionalize(function, x):
    return torch.func.functionalize(function)(x)


TRANSFORMS = [
    dual_number,
    gradient_penalty,
    batched_gradients,
    func_vmap,
    func_grad,
    func_vmap_of_grad,
    func_grad_of_grad,
    func_jvp,
    func_functionalize,
]


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@each_case(OPS, [FP64], algorithms="auto", transform=TRANSFORMS)
def test_a_transform_is_right_or_says_that_it_is_not_supported(case, transform):
    arguments = arguments_of(case.place(case.draw(SMALL._replace(T=3))))

    def transformed(op, name):
        def function(x):
            return torch.cat([output.flatten() for output in op(**arguments | {name: x})])

        return transform(function, arguments[name])

    for name in [name for name, value in arguments.items() if is_differentiable(value)]:
        try:
            actual = transformed(case.op, name)
        except RuntimeError as error:
            refusal = str(error)
        else:
            assert_close({name: actual}, {name: transformed(case.loop, name)}, case.tolerance)
            continue
        assert re.search("not support|not implemented|cannot use .* with functorch transforms", refusal), refusal
