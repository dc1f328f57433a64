"""Whole models under Inductor: torch.compile, and .pt2 files. Compiling is slow, so one model stacks every cell."""

import json

import pytest
import torch

import elman
from tests.python.helpers import (
    CELLS,
    assert_same,
    compile_once,
    gradients,
    language_model,
    model_inputs,
    sequence_model,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex"),
    pytest.mark.timeout(900),  # beside a dozen other workers, Inductor takes minutes
]

SHAPES = [(3, 9), (2, 40), (5, 4)]  # batch and steps
SINGLE_SHAPES = [(1, 1), (1, 6), (4, 1)]


def every_cell(device):
    """A language model with one block for each cell. The first has a convolution and an MLP too."""
    model = language_model("e63", device=device)
    donors = [language_model(cell, conv=0, mlp=0.0, device=device) for cell in CELLS if cell != "e63"]
    model.layers = torch.nn.ModuleList(donor.layers[0] for donor in [model, *donors])
    model.layer_norms = torch.nn.ModuleList(donor.layer_norms[0] for donor in [model, *donors])
    model.state_size = sum(layer.state_size for layer in model.layers)
    return model


def timed_regression(device):
    return sequence_model("s5", device=device)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_inductor_trains_every_cell_with_one_compilation(device):
    model = every_cell(device)
    compiled = compile_once(model)
    for shape in SHAPES:
        inputs = model_inputs(model, *shape)
        actual, expected = compiled(*inputs), model(*inputs)
        assert_same(actual, expected)
        assert_same(gradients(actual, model.parameters()), gradients(expected, model.parameters()))


@pytest.mark.gpu
@torch._inductor.config.patch(force_shape_pad=True)
def test_inductor_may_pad_the_products_around_a_complex_scan():
    """It pads a width of 2 * 7 where it times that as quicker, which leaves gaps between the complex rows."""
    cell, x = elman.nn.S5(6, 7, device="cuda"), torch.randn(9, 3, 6, device="cuda")
    actual, expected = torch.compile(cell, fullgraph=True)(x)[:1], cell(x)[:1]
    assert_same(actual, expected)
    assert_same(gradients(actual, cell.parameters()), gradients(expected, cell.parameters()))


@pytest.mark.gpu
@torch._inductor.config.patch(force_shape_pad=True)
def test_inductor_may_pad_a_callers_products_around_linear_scan():
    def layer(x, into, decay, out):
        added = torch.view_as_complex((x @ into).unflatten(2, (7, 2)))
        states, _ = torch.ops.elman.linear_scan(torch.view_as_complex(decay), added)
        return [torch.view_as_real(states).flatten(2) @ out]

    inputs = [torch.rand(size, device="cuda").div(2).requires_grad_() for size in ((9, 3, 6), (6, 14), (7, 2), (14, 6))]
    actual, expected = torch.compile(layer, fullgraph=True)(*inputs), layer(*inputs)
    assert_same(actual, expected)
    assert_same(gradients(actual, inputs), gradients(expected, inputs))


@pytest.mark.parametrize("make", [every_cell, timed_regression])
def test_compiles_under_autocast(make, device):
    model = make(device)
    inputs = model_inputs(model)
    with torch.autocast(device, torch.bfloat16):
        actual = torch.compile(model, backend="aot_eager", fullgraph=True)(*inputs)
        expected = model(*inputs)
    assert [tensor.dtype for tensor in actual] == [tensor.dtype for tensor in expected]
    assert_same(actual, expected, 1e-2)


@pytest.mark.parametrize("batch_first", [False, True])
def test_an_rnn_compiles_once(batch_first, device):
    rnn = elman.nn.RNN("e63", 5, 7, 2, batch_first=batch_first, bidirectional=True, device=device)
    compiled = compile_once(rnn, backend="aot_eager")
    for shape in SHAPES:
        x = torch.randn(*shape, 5, device=device)
        assert_same(compiled(x), rnn(x))


@pytest.mark.gpu
def test_inductor_replays_every_cell_as_a_cuda_graph():
    model = every_cell("cuda")
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    with torch.inference_mode():
        for _ in range(4):  # warm up, record, replay
            inputs = model_inputs(model)
            assert_same(compiled(*inputs), model(*inputs))


@pytest.mark.parametrize("make", [every_cell, timed_regression])
def test_a_pt2_file_equals_the_model_at_any_shape(make, device, tmp_path):
    model, path = make(device), tmp_path / "model.pt2"
    elman.export(model, path)
    assert list(tmp_path.iterdir()) == [path]

    runner = torch._inductor.aoti_load_package(str(path))
    description = json.loads(runner.get_metadata()["elman.json"])
    expected = {"format_version": 1, "state_size": model.state_size, "device": device, "dtype": "float32"}
    assert expected.items() <= description.items()
    for shape in SHAPES + SINGLE_SHAPES:
        inputs = model_inputs(model, *shape)
        assert_same(runner(*inputs), model(*inputs))
