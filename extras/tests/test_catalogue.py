"""What holds for every operator of the catalogue."""

import functools

import numpy as np
import pytest
import torch

from elman import catalogue
from extras.tests.definitions import DEFINITIONS
from tests.ops.harness import is_differentiable, relative_errors

OPERATORS = {one.name: one for one in catalogue.operators()}
TOLERANCE = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3}
CHANGED = {"attractor_memory_update": 3, "attractor_memory_decay": 1}
NOT_DIFFERENTIABLE = {*CHANGED, "reduce_consciousness_count"}

each_operator = pytest.mark.parametrize("name", OPERATORS)


def draw(definition, dtype, device):
    rng = np.random.default_rng(0)

    def tensor(given):
        if isinstance(given, tuple):
            return torch.randn(given, dtype=dtype)
        values = torch.tensor(given(rng))
        return values.to(dtype.to_real()) if values.is_floating_point() else values

    return [tensor(given).to(device) for given in definition.inputs]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def run(name, definition, inputs):
    results = getattr(catalogue, name)(*inputs, **definition.scalars)
    return inputs[: CHANGED[name]] if name in CHANGED else as_tuple(results)


def expect(definition, inputs):
    wide = [one.to(torch.promote_types(one.dtype, torch.float64)) if is_differentiable(one) else one for one in inputs]
    arrays = [one.detach().cpu().numpy().copy() for one in wide]
    return [torch.tensor(np.asarray(one)) for one in as_tuple(definition.function(*arrays, **definition.scalars))]


def test_the_list():
    assert OPERATORS.keys() == DEFINITIONS.keys()
    assert (len(OPERATORS), sum(len(one.types) for one in OPERATORS.values())) == (84, 104)
    families = ["backward", "attractor", "matmul", "indexing", "reduction", "interpolation", "complex", "attention"]
    assert [len(catalogue.operators(family)) for family in families] == [13, 12, 2, 12, 18, 9, 12, 6]
    with pytest.raises(ValueError, match=r"one of backward, .* got 'forward'"):
        catalogue.operators("forward")


@each_operator
def test_matches_its_definition_in_every_type(name, device):
    for dtype in OPERATORS[name].types:
        for definition in DEFINITIONS[name]:
            inputs = draw(definition, dtype, device)
            strided = [torch.stack([one, one], -1)[..., 0] for one in inputs]
            expected = expect(definition, inputs)
            for given in (inputs, strided):
                for actual, wanted in zip(run(name, definition, given), expected, strict=True):
                    assert (actual.shape, actual.device.type) == (wanted.shape, device)
                    assert actual.dtype in (dtype, dtype.to_real(), torch.int64)
                    assert relative_errors(actual, wanted)[0] <= TOLERANCE[dtype.to_real()], (dtype, definition.scalars)


@pytest.mark.filterwarnings("ignore:Input #. requires gradient and is not a double")
@pytest.mark.parametrize("name", [name for name in OPERATORS if name not in NOT_DIFFERENTIABLE])
def test_gradcheck(name, device):
    """Narrow types need wider steps. The products are linear in each input, so theirs can be very wide."""
    dtype = OPERATORS[name].types[0]
    narrow = {torch.float16: {"eps": 1.0, "atol": 3e-2}, torch.float32: {"eps": 1e-2, "atol": 1e-3}}
    options = narrow.get(dtype, {"fast_mode": True, "nondet_tol": 1e-12})
    for definition in DEFINITIONS[name][: 1 if dtype == torch.float32 else None]:
        inputs = [one.requires_grad_(is_differentiable(one)) for one in draw(definition, dtype, device)]
        function = functools.partial(getattr(catalogue, name), **definition.scalars)
        if name == "gather_transcendence_gate":
            options["eps"] = 1.0  # linear too, with factors of up to 1e10
        assert torch.autograd.gradcheck(function, inputs, **options)


@pytest.mark.parametrize("name", [one.name for one in catalogue.operators("attention")])
def test_attention_gradients_follow_the_float64_definition_across_blocks(name, device):
    definition = DEFINITIONS[name][-1]
    inputs = [one.requires_grad_() for one in draw(definition, torch.float32, device)]
    (y,) = run(name, definition, inputs)
    grad_y = torch.randn_like(y)
    for i, gradient in enumerate(torch.autograd.grad(y, inputs, grad_y)):
        direction = gradient.double() + gradient.std() * torch.randn_like(gradient)
        above, below = (
            expect(definition, [*inputs[:i], inputs[i] + step * direction, *inputs[i + 1 :]])[0]
            for step in (1e-6, -1e-6)
        )
        slope = ((above - below) / 2e-6 * grad_y.cpu()).sum()
        assert relative_errors((gradient * direction).sum(), slope)[0] < 1e-4


@each_operator
def test_opcheck(name, device):
    definition = DEFINITIONS[name][0]
    inputs = draw(definition, OPERATORS[name].types[0], device)
    inputs = [one.requires_grad_(is_differentiable(one) and name not in NOT_DIFFERENTIABLE) for one in inputs]
    op = getattr(catalogue, name).default
    assert set(torch.library.opcheck(op, inputs, definition.scalars).values()) == {"SUCCESS"}
    assert sum(argument.is_write for argument in op._schema.arguments) == CHANGED.get(name, 0)


@each_operator
def test_results_are_new_tensors_of_the_listed_type_under_autocast_too(name):
    definition, dtype = DEFINITIONS[name][0], OPERATORS[name].types[-1]
    inputs = draw(definition, dtype, "cpu")
    with torch.autocast("cpu", torch.bfloat16):
        results = run(name, definition, inputs)
    assert all(result.dtype != torch.bfloat16 for result in results)
    storages = [one.untyped_storage().data_ptr() for one in (inputs if name in CHANGED else [*inputs, *results])]
    assert len(set(storages)) == len(storages)


@each_operator
def test_a_wrong_type_shape_or_device_is_named(name):
    definition, op = DEFINITIONS[name][-1], getattr(catalogue, name)
    inputs = draw(definition, OPERATORS[name].types[0], "cpu")
    for i, argument in enumerate(op.default._schema.arguments[: len(inputs)]):
        wrong = {"be .*, but is int16": torch.zeros_like(inputs[i], dtype=torch.int16)}
        if i > 0:
            wrong |= {"have shape": inputs[i][None], "be on cpu, but is on meta": inputs[i].to("meta")}
        for message, tensor in wrong.items():
            with pytest.raises(RuntimeError, match=f"elman::{name}: {argument.name} must {message}"):
                op(*inputs[:i], tensor, *inputs[i + 1 :], **definition.scalars)
