"""The cell modules: what they pass to their ops, how they start, and what casts and checkpoints do to them."""

import math

import pytest
import torch

import elman
from tests.python.helpers import CELLS, assert_same, gradients

GATED = [name for name in CELLS if name not in ("s5", "lstm", "gru")]
OPTIONS = {
    **{name: {"self_gate": False} for name in ("e61", "e62", "e63")},
    **{name: {"positive": True} for name in ("min_gru", "min_lstm")},
    "e63m": {"scale": 0.3},
    "slstm": {},
}


def call_arguments(cell):
    """`(x, h0, lengths, reset)` for 6 steps of 3 sequences."""
    like = next(reversed(list(cell.parameters())))
    x = torch.randn(6, 3, cell.input_size).to(like)
    return x, torch.randn_like(cell(x)[1]), torch.tensor([6, 2, 4]), torch.rand(6, 3, device=like.device) < 0.2


@pytest.mark.parametrize("variant", ["plain", "options"])
@pytest.mark.parametrize("name", GATED)
def test_equals_the_reference_on_parameters_of_the_same_names(name, variant, device):
    options = {"reverse": True, **OPTIONS[name]} if variant == "options" else {}
    cell = CELLS[name](5, 7, bias=variant == "plain", **options, device=device, dtype=torch.float64)
    for parameter in cell.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    x, h0, lengths, reset = call_arguments(cell)
    if name == "e63m":
        options.setdefault("scale", 7**-0.5)
    expected = getattr(elman.reference, name)(x, **cell._parameters, h0=h0, lengths=lengths, reset=reset, **options)
    assert any(key.startswith("b") for key, _ in cell.named_parameters()) == (variant == "plain")
    assert_same(cell(x, h0, lengths, reset), expected)
    assert_same(torch.jit.script(cell)(x, h0, lengths, reset), expected)


@pytest.mark.parametrize("timed", [False, True])
def test_s5_equals_the_reference(timed, device):
    cell = elman.nn.S5(5, 7, reverse=timed, device=device, dtype=torch.float64)
    x, h0, lengths, reset = call_arguments(cell)
    dt = 10 * torch.rand(6, 3).to(x)
    Lambda = -cell.Lambda_log_decay.exp() + 1j * cell.Lambda_frequency
    B, C = (matrix[..., 0] + 1j * matrix[..., 1] for matrix in (cell.B, cell.C))
    step = cell.log_dt.exp() * (dt[:, :, None] if timed else 1)
    expected = elman.reference.s5(x, Lambda, B, C, cell.D, step, h0, lengths, reset, reverse=timed)
    expected_gradients = gradients(expected, cell.parameters())
    padded_dt = dt.clone()
    padded_dt[2:, 1] = math.nan
    for runner in (cell, torch.jit.script(cell)):
        actual = runner(x, h0, lengths, reset, padded_dt if timed else None)
        assert_same(actual, expected)
        assert_same(gradients(actual, cell.parameters()), expected_gradients)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_a_classic_cell_starts_and_runs_as_pytorchs_layer(name, bias, device):
    layers = []
    for kind in (CELLS[name], getattr(torch.nn, name.upper())):
        torch.manual_seed(1)
        layers.append(kind(5, 7, bias=bias, dtype=torch.float64).to(device))
    cell, layer = layers
    x, h0, _, _ = call_arguments(cell)
    states = [state.contiguous() for state in h0[None].split(7, 2)]
    y, last = layer(x, states if name == "lstm" else states[0])
    expected = y, (torch.cat(last, 2) if name == "lstm" else last)[0]
    assert_same(cell(x, h0), expected)
    assert_same(torch.jit.script(cell)(x, h0), expected)


def test_s5_starts_from_hippo():
    cell = elman.nn.S5(3, 16, dtype=torch.float64)
    n = torch.arange(32, dtype=torch.float64)
    legendre = -torch.outer(2 * n + 1, 2 * n + 1).sqrt().tril(-1) - torch.diag(n + 1)
    eigenvalues = torch.linalg.eigvals(legendre + torch.outer(n + 0.5, n + 0.5).sqrt())
    assert_same(cell.Lambda_frequency, eigenvalues.imag.sort().values[16:])
    assert_same(-cell.Lambda_log_decay.exp(), eigenvalues.real[:16])
    assert 0.001 <= cell.log_dt.exp().min() < cell.log_dt.exp().max() <= 0.1
    assert not any(parameter.is_complex() for parameter in cell.parameters())


def test_s5_names_a_wrong_dt():
    with pytest.raises(ValueError, match=r"dt must have shape \[T, B\] = \[6, 3\], but got \[6\]"):
        elman.nn.S5(5, 7)(torch.zeros(6, 3, 5), dt=torch.ones(6))


@pytest.mark.parametrize("name", GATED)
def test_initial_weights(name):
    biases = {"b_f": 2} if name == "slstm" else {"b_alpha": 2, "b_k": -2}
    for key, parameter in CELLS[name](40, 60).named_parameters():
        if (name, key) in (("e63", "W_h"), ("e63m", "W_r")):
            assert_same(parameter @ parameter.T, torch.eye(len(parameter)) / 4)
        elif (name, key) == ("slstm", "R"):
            for block in parameter.split(60):
                assert_same(block @ block.T, torch.eye(60) / 4)
        elif key.startswith("W"):
            assert 0.98 < parameter.abs().max() / math.sqrt(6 / sum(parameter.shape)) <= 1
        else:
            assert (parameter == biases.get(key, 0)).all()


@pytest.mark.parametrize("name", [*GATED, "lstm", "gru"])
def test_max_timescale_spreads_the_memory(name):
    cell = CELLS[name](4, 5, max_timescale=512, dtype=torch.float64, **({"slots": 5} if name == "e63m" else {}))
    for key, parameter in cell.named_parameters():
        if key.startswith(("W", "R")):
            torch.nn.init.zeros_(parameter)
    x = torch.zeros(1, 1, 4, dtype=torch.float64)
    state = torch.ones_like(cell(x)[1])
    if name == "slstm":  # what is kept is its normaliser, exp(m), to which a shut input gate adds nothing
        torch.nn.init.constant_(cell.b_i, -100)
        kept = (cell(x, state)[1] - state)[0, 3].exp()
    else:
        kept = cell(x, state)[1].flatten()
        kept = kept[5:] if name == "lstm" else kept.reshape(5, -1)[:, 0]
    assert_same(1 / (1 - kept), torch.tensor([512.0, 128, 32, 8, 2]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", CELLS)
def test_steps_and_scales_are_never_held_in_16_bits(name, dtype, device):
    cell = CELLS[name](5, 7)
    cell(torch.randn(2, 1, 5))[0].sum().backward()
    before = {key: tensor.clone() for key, tensor in cell.state_dict().items()}
    cell.to(device, dtype)
    made = CELLS[name](5, 7, device=device, dtype=dtype).state_dict()
    for key, tensor in cell.state_dict(keep_vars=True).items():
        expected = before[key].to(device, torch.float32 if key.startswith(("log_dt", "Lambda", "scale")) else dtype)
        torch.testing.assert_close(tensor, expected, rtol=0, atol=0)
        assert made[key].dtype == expected.dtype
        assert tensor.grad is None or tensor.grad.dtype == expected.dtype
    assert cell(torch.randn(2, 1, 5, device=device, dtype=dtype))[0].dtype == dtype


def test_the_scale_of_e63m_travels_with_its_weights():
    x = torch.randn(4, 2, 5)
    for scale in (0.25, 1.0):
        source, target = elman.nn.E63m(5, 7, slots=3, scale=scale), elman.nn.E63m(5, 7, slots=3)
        weights = torch.jit.script(source).state_dict()
        if scale == 1:
            del weights["scale"]  # as in the research code
        target.load_state_dict(weights)
        assert_same(target(x), source(x), 0)
        assert ("scale" in weights) == (scale != 1)
    source = elman.nn.E63m(5, 7, scale=0.25)
    source.load_state_dict({}, strict=False)
    assert source.scale == 0.25


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("e61", {"hidden_size": -1}, "hidden_size must be at least 1, but got -1"),
        ("s5", {"input_size": 2.5}, "input_size must be an integer, but got 2.5"),
        ("e63", {"algorithm": "parallel"}, "algorithm of E63 must be one of auto, persistent, stepwise"),
        ("e62", {"max_timescale": 1}, "max_timescale must be at least 2"),
        ("min_gru", {"max_timescale": 9, "bias": False}, "needs bias=True"),
        ("e63m", {"slots": 0}, "slots must be at least 1"),
        ("e63m", {"scale": math.nan}, "scale must be at least 0, but got nan"),
    ],
)
def test_a_wrong_constructor_argument_is_named(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CELLS[name](**{"input_size": 5, "hidden_size": 7, **options})
