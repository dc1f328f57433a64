"""LanguageModel and SequenceModel: their formulas, and the contract of the flat state."""

import copy
import math

import pytest
import torch
from torch.nn import functional

import elman
from tests.python.helpers import (
    CELLS,
    RESEARCH_CELLS,
    assert_same,
    gradients,
    language_model,
    model_inputs,
    research_model,
    sequence_model,
)


@pytest.fixture(params=CELLS)
def cell(request):
    return request.param


@pytest.fixture(params=[language_model, sequence_model])
def make(request):
    return request.param


@pytest.fixture
def model(make, cell, device):
    return make(cell, device=device)


@pytest.mark.parametrize("cell", RESEARCH_CELLS)
def test_reproduces_the_research_logits(cell, device, data_dir):
    weights, tokens, logits = research_model(data_dir, cell)
    model = elman.nn.LanguageModel(cell, 16, 2, device=device, **({"slots": 5} if cell == "e63m" else {}))
    model.load_state_dict(weights)
    torch.testing.assert_close(model(tokens.to(device))[0].cpu(), logits, rtol=0, atol=1e-4)


def test_a_block_with_every_option_follows_its_formula(device):
    model = elman.nn.LanguageModel("e63", 6, 1, 11, 1.5, conv=3, mlp=2.0, device=device, dtype=torch.float64)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    block, tokens = model.layers[0], torch.randint(11, (2, 8), device=device)

    def norm(x, module):
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * module.weight

    x = model.embedding.weight[tokens]
    z = (norm(x, model.layer_norms[0]) @ block.in_proj.weight.T).transpose(1, 2)
    z = functional.conv1d(functional.pad(z, (2, 0)), block.conv1d.weight, block.conv1d.bias, groups=9)
    x = x + block.cell(functional.silu(z).permute(2, 0, 1))[0].transpose(0, 1) @ block.out_proj.weight.T
    x = x + functional.gelu(norm(x, block.mlp.norm) @ block.mlp.up.weight.T) @ block.mlp.down.weight.T
    assert_same(model(tokens)[0], norm(x, model.norm) @ model.embedding.weight.T)


def test_pieces_with_state_carried_equal_one_call(model):
    x, start, _, reset = model_inputs(model)
    sources = [start.requires_grad_(), *model.parameters()]
    whole = model(x, start, None, reset)
    state, pieces = start, []
    sizes = [1, 0, 2, 1, 5]
    for piece, cuts in zip(x.split(sizes, 1), reset.split(sizes, 1), strict=True):
        y, state = model(piece, state, None, cuts)
        pieces.append(y)
    joined = torch.cat(pieces, 1), state
    assert state.dtype == torch.float32
    assert_same(joined, whole)
    assert_same(gradients(joined, sources), gradients(whole, sources))


def test_zeros_are_a_fresh_start(model):
    x, state, _, _ = model_inputs(model)
    assert_same(model(x, torch.zeros_like(state)), model(x))


def test_a_ragged_batch_equals_separate_runs_whatever_the_padding_holds(model, device):
    x, state, _, reset = model_inputs(model, batch=4)
    lengths = [2, 9, 0, 5]
    padding = torch.arange(9, device=device) >= torch.tensor(lengths, device=device)[:, None]
    x[padding] = math.nan if x.is_floating_point() else -100
    together = model(x, state, torch.tensor(lengths), reset | padding)
    runs = [model(x[b, None, :n], state[b, None], None, reset[b, None, :n]) for b, n in enumerate(lengths)]
    apart = torch.cat([functional.pad(y, (0, 0, 0, 9 - y.size(1))) for y, _ in runs]), torch.cat([s for _, s in runs])
    assert_same(together, apart)
    assert_same(gradients(together, model.parameters()), gradients(apart, model.parameters()))


@pytest.mark.parametrize("cut", [0, 3, 8])
def test_nothing_crosses_a_reset(model, cut):
    x, state, _, reset = model_inputs(model)
    reset.fill_(False)[:, cut] = True
    y, last = model(x, torch.full_like(state, math.nan), None, reset)
    assert_same((y[:, cut:], last), model(x[:, cut:]))


def test_an_empty_batch_runs(model):
    y, state = model(*model_inputs(model, batch=0))
    assert (y.shape[:2], state.shape) == ((0, 9), (0, model.state_size))


def test_scripted_results_and_gradients_equal_eager(model):
    inputs = model_inputs(model)
    scripted = torch.jit.script(model)
    expected = model(*inputs)
    expected_gradients = gradients(expected, model.parameters())
    for _ in range(3):  # the JIT profiles, then optimises
        actual = scripted(*inputs)
        assert_same(actual, expected)
        assert_same(gradients(actual, model.parameters()), expected_gradients)
    assert_same(scripted(inputs[0]), model(inputs[0]))


@pytest.mark.parametrize("route", ["cast", "autocast", "scripted autocast"])
def test_sixteen_bits_keep_a_float32_state(model, device, route):
    inputs = model_inputs(model)
    exact = copy.deepcopy(model.bfloat16()).float()
    runner = model if route == "cast" else torch.jit.script(exact) if route == "scripted autocast" else exact
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16, enabled=route != "cast"):
            y, state = runner(*inputs)
    assert y.dtype == (torch.float32 if inputs[0].is_floating_point() else torch.bfloat16)
    assert state.dtype == torch.float32
    # An op may be 1e-2 off, and a dozen of them follow each other here.
    assert_same((y, state), exact(*inputs), 5e-2)
    assert all(gradient.isfinite().all() for gradient in gradients((y, state), runner.parameters()))


@pytest.mark.gpu
def test_a_captured_step_replays_on_new_inputs(make, cell):
    model = make(cell, device="cuda")
    scripted = torch.jit.script(model.eval())
    inputs, graph = model_inputs(model, steps=1), torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            scripted(*inputs)
        with torch.cuda.graph(graph):
            outputs = scripted(*inputs)
        for old, new in zip(inputs, model_inputs(model, steps=1), strict=True):
            old.copy_(new)
        graph.replay()
        assert_same(outputs, model(*inputs))


@pytest.mark.parametrize(("dim", "depth"), [(32, 2), (512, 1)])
def test_the_first_loss_is_near_that_of_a_uniform_guess(cell, dim, depth):
    tokens = torch.randint(256, (8, 33))
    logits, _ = elman.nn.LanguageModel(cell, dim, depth)(tokens[:, :-1])
    assert functional.cross_entropy(logits.transpose(1, 2), tokens[:, 1:]) < math.log(256) + 0.3


@pytest.mark.parametrize("prepare", [lambda model: model, torch.jit.script], ids=["eager", "scripted"])
def test_dropout_follows_the_mode(prepare):
    model = prepare(language_model("e63", dropout=0.5))
    x = torch.randint(19, (2, 9))
    assert not torch.equal(model(x)[0], model(x)[0])
    model.eval()
    assert torch.equal(model(x)[0], model(x)[0])


def test_the_head_stays_tied():
    source = language_model("e63m")
    materialised = language_model("e63m", device="meta").to_empty(device="cpu")
    assigned = language_model("e63m", device="meta")
    assigned.load_state_dict(source.state_dict(), assign=True)
    for model in (source, materialised, assigned, copy.deepcopy(source)):
        assert model.lm_head.weight is model.embedding.weight
    with pytest.raises(ValueError, match=r"lm_head\.weight differs from embedding\.weight"):
        source.load_state_dict({**source.state_dict(), "lm_head.weight": torch.zeros(19, 7)})


def test_a_model_made_on_the_meta_device_can_be_initialised(make, cell):
    model = make(cell, device="meta").to_empty(device="cpu")
    for tensor in model.state_dict().values():
        tensor.fill_(math.nan)
    model.reset_parameters()
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_means_and_deviations_are_applied_in_float32(task, device):
    plain = elman.nn.SequenceModel("e63", 2, 3, 8, 1, task, device=device)
    shifted = copy.deepcopy(plain)
    shifted.input_mean.fill_(100_001)
    shifted.input_std.fill_(2)
    shifted.target_mean.fill_(50_001)
    shifted.target_std.fill_(64)
    x = torch.randint(-8, 9, (2, 5, 2), device=device) / 4
    expected = plain.bfloat16()(x)[0]
    y = shifted.bfloat16()(100_001 + 2 * x)[0]
    assert y.dtype == torch.float32
    torch.testing.assert_close(y, 50_001 + 64 * expected if task == "regression" else expected, rtol=1e-7, atol=0)


def test_the_last_feature_of_a_timed_model_is_a_raw_dt():
    model = sequence_model("s5", conv=0)
    x, state, _, _ = model_inputs(model)
    expected = model(x, state)
    model.input_mean[-1], model.input_std[-1] = 100, 100
    assert_same(model(x, state), expected)
    x[:, :, -1] = 0
    assert_same(model(x, state)[1], state)


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("x", torch.zeros(9, dtype=torch.int64), r"x must be tokens of shape \[B, T\], but got \[9\]"),
        ("x", torch.zeros(3, 9), "x must be tokens of type int64 or int32"),
        ("state", torch.zeros(3, 55), r"state must have shape \[B, S\] = \[3, 56\], but got \[3, 55\]"),
        ("lengths", torch.tensor([9]), r"lengths must have shape \[B\] = \[3\], but got \[1\]"),
        ("lengths", torch.tensor([9, 10, 1]), "lengths"),
        ("reset", torch.zeros(9, 3, dtype=torch.bool), r"reset must have shape \[B, T\] = \[3, 9\], but got \[9, 3\]"),
        ("reset", torch.full((3, 9), 0.5), "reset must hold only 0 and 1"),
    ],
)
def test_a_wrong_argument_is_named(argument, value, message):
    model = language_model("e63")
    for runner in (model, torch.jit.script(model)):
        with pytest.raises((ValueError, TypeError, RuntimeError, torch.jit.Error), match=message):
            runner(**{"x": torch.zeros(3, 9, dtype=torch.int64), argument: value})


def test_wrong_features_are_named():
    with pytest.raises(ValueError, match=r"x must have shape \[B, T, 4\], but got \[3, 9, 5\]"):
        sequence_model("e63")(torch.zeros(3, 9, 5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": "e99"}, "cell must be one of e61, .*, lstm, gru, .*but got 'e99'"),
        ({"dim": 0}, "dim must be at least 1"),
        ({"depth": 1.5}, "depth must be an integer"),
        ({"expansion": 0.01}, r"dim \* expansion must be at least 1"),
        ({"mlp": -1}, "mlp must be at least 0"),
        ({"conv": -1}, "conv must be at least 0"),
        ({"dropout": 2}, "dropout must be between 0 and 1"),
        ({"slots": 4}, "the cell e63 has no option 'slots'"),
        ({"reverse": True}, "no option 'reverse'"),
        ({"task": "ranking"}, "task must be regression or classification"),
        ({"timed": True}, "timed needs the cell s5"),
        ({"cell": "s5", "timed": True, "features": 1}, "dt included, must be at least 2"),
    ],
)
def test_a_wrong_constructor_argument_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        elman.nn.SequenceModel(**{"cell": "e63", "features": 2, "outputs": 1, "dim": 8, "depth": 1, **options})
