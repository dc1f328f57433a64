"""elman.nn.LSTM, GRU and SimpleRNN, against PyTorch's own layers."""

import copy
import math
import pickle
import re

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

import elman
from tests.python.classic import (
    FORMS,
    LENGTHS,
    OURS,
    QUIET,
    both,
    converted,
    each_kind,
    every_option,
    inputs_for,
    real_tensors,
    results,
)
from tests.python.helpers import TOLERANCE, assert_same, gradients

pytestmark = QUIET


@each_kind
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_equals_pytorch_with_every_option(kind, form, dtype, device):
    for options in every_option(kind):
        ours, theirs = both(kind, **options)
        ours.to(device, dtype), theirs.double()
        for with_state in (False, True):
            inputs = inputs_for(theirs, form, with_state)
            placed = inputs[0].to(device), inputs[1]
            actual = results(ours, *converted(placed, device, dtype))
            assert_same(actual, results(theirs, *inputs))
            assert all(tensor.dtype == dtype for tensor in actual)


@each_kind
def test_has_pytorchs_parameters_and_attributes(kind):
    for options in every_option(kind):
        ours, theirs = both(kind, **options)
        assert list(ours.state_dict()) == list(theirs.state_dict())
        assert_same(ours.all_weights, theirs.all_weights, 0)
        assert {name for name in dir(theirs) if not name.startswith(("_", "get_expected_cell"))} <= set(dir(ours))
        assert (ours.mode, ours.extra_repr()) == (theirs.mode, theirs.extra_repr())
        assert hasattr(ours, "bias_ih_l0") == options["bias"]


def test_positional_arguments_are_in_pytorchs_order():
    for kind, rest in [(nn.RNN, ("relu", False, True, 0.5, True)), (nn.LSTM, (False, True, 0.5, True, 3))]:
        ours, theirs = both(kind, 5, 7, 2, *rest)
        assert (ours.mode, ours.extra_repr()) == (theirs.mode, theirs.extra_repr())


@each_kind
def test_is_made_on_the_meta_device_then_filled_copied_and_pickled(kind, device):
    _, theirs = both(kind, device=device)
    empty = OURS[kind](5, 7, device="meta")
    assert empty(torch.empty(6, 4, 5, device="meta"))[0].shape == (6, 4, 7)
    filled = copy.deepcopy(empty).to_empty(device=device)
    filled.load_state_dict(theirs.state_dict())
    empty.load_state_dict(theirs.state_dict(), assign=True)
    inputs = inputs_for(theirs)
    for layer in (filled, empty, copy.deepcopy(filled), pickle.loads(pickle.dumps(filled))):
        layer.flatten_parameters()
        assert_same(layer(*inputs), theirs(*inputs))


@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_state_comes_back_in_the_type_that_it_was_given_in(kind, dtype, device):
    ours, theirs = (layer.to(dtype) for layer in both(kind))
    x, hx = inputs_for(ours.to(device))
    expected = theirs.double()(*converted((x, hx), "cpu", torch.float64))
    for state_type in (dtype, torch.float32):
        y, last = ours(x, converted(hx, state_type))
        assert {tensor.dtype for tensor in real_tensors(last)} == {state_type}
        assert y.dtype == dtype
        assert_same((y, last), expected, TOLERANCE[dtype])
    assert {tensor.dtype for tensor in real_tensors(ours(x))} == {dtype}


@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_gives_its_own_type_whatever_those_of_input_and_state(kind, dtype, device):
    ours, theirs = both(kind, device=device)
    x, hx = inputs_for(ours)
    expected = theirs(x, hx)
    for input_type, state_type in [(torch.float32, torch.float32), (dtype, torch.float32), (dtype, torch.float16)]:
        with torch.autocast(device, dtype):
            y, last = ours(x.to(input_type), converted(hx, state_type))
        assert (y.dtype, real_tensors(last)[0].dtype) == (dtype, state_type)
        assert_same((y, last), expected, TOLERANCE[dtype])


@each_kind
def test_results_can_be_viewed_and_changed_in_place(kind, device):
    layer = OURS[kind](5, 7, device=device)
    y, last = layer(torch.randn(4, 5, 6, device=device).permute(2, 0, 1))
    assert y.view(24, 7).is_contiguous()
    for state in real_tensors(last):
        assert not state.detach_().zero_().requires_grad
    assert y[-1].any()
    layer.batch_first = True
    assert layer(torch.randn(4, 6, 5, device=device))[0].transpose(0, 1).is_contiguous()


@each_kind
def test_an_empty_batch(kind):
    ours, theirs = both(kind, bidirectional=True)
    inputs = inputs_for(ours, batch=0)
    assert_same(ours(*inputs), theirs(*inputs))


def test_hx_may_be_a_list_or_a_stack():
    ours, _ = both(nn.LSTM)
    x, hx = inputs_for(ours)
    for given in (list(hx), torch.stack(hx)):
        assert_same(ours(x, given), ours(x, hx), 0)


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
def test_lengths_equal_packing_and_resets_equal_separate_runs(kind, batch_first, device):
    ours, theirs = both(kind, 5, 7, 2, batch_first=batch_first, bidirectional=True, device=device)
    turned = (lambda tensor: tensor.transpose(0, 1)) if batch_first else (lambda tensor: tensor)
    x, hx = inputs_for(ours)
    x = x.detach()
    turned(x)[3:, 0] = math.nan
    packed = pack_padded_sequence(x, LENGTHS, batch_first, enforce_sorted=False)
    output, last = theirs(packed, hx)
    assert_same(ours(x, hx, torch.tensor(LENGTHS)), (pad_packed_sequence(output, batch_first)[0], last))

    reset = torch.zeros(x.shape[:2], dtype=torch.bool, device=device)
    turned(reset)[2, 1] = True
    y, _ = ours(x, None, torch.tensor(LENGTHS), reset)
    sequence = turned(x)[:, 1]
    assert_same(turned(y)[:, 1], torch.cat([theirs(sequence[:2])[0], theirs(sequence[2:])[0]]))
    assert_same(ours(sequence, reset=turned(reset)[:, 1])[0], turned(y)[:, 1])
    assert_same(pad_packed_sequence(ours(packed, reset=reset)[0], batch_first)[0], y)


@each_kind
@pytest.mark.parametrize("form", ["batched", "packed"])
def test_dropout_draws_what_pytorch_draws_on_the_cpu(kind, form):
    layers = both(kind, 5, 7, 3, dropout=0.4, bidirectional=True, dtype=torch.float64)
    inputs = inputs_for(layers[0], form)
    for training in (True, False):
        outcomes = []
        for layer in layers:
            torch.manual_seed(2)
            outcomes.append(results(layer.train(training), *inputs))
        assert_same(*outcomes)


@each_kind
def test_dropout_is_read_at_each_call_and_replayed_by_checkpointing(kind, device):
    layer = OURS[kind](5, 7, 2, device=device)
    x, _ = inputs_for(layer)
    plain = layer(x)[0]
    layer.dropout = 0.5
    outcomes = []
    for run in (layer, lambda x: checkpoint(layer, x, use_reentrant=False)):
        torch.manual_seed(2)
        outcomes.append(results(run, x, parameters=list(layer.parameters())))
    assert not torch.equal(outcomes[0][0], plain)
    assert_same(*outcomes, 0)


def with_weight_norm(layer):
    parametrizations.weight_norm(layer, "weight_hh_l0", dim=None)  # by rows, CUDA's takes its root in float32


def with_pruning(layer):
    prune.l1_unstructured(layer, "weight_hh_l0", 0.5)


def with_weight_drop(layer):
    layer.raw = layer._parameters.pop("weight_hh_l0")
    layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "weight_hh_l0", layer.raw * (layer.raw > 0)))


@each_kind
@pytest.mark.parametrize("change", [with_weight_norm, with_pruning, with_weight_drop])
def test_uses_the_weights_that_the_attributes_hold_now(kind, change, device):
    layers = both(kind, dtype=torch.float64)
    inputs = inputs_for(layers[1])
    layers[0].to(device)
    for layer in layers:
        change(layer)
    for _ in range(2):
        assert_same(results(layers[0], *converted(inputs, device)), results(layers[1], *inputs))
        for parameter in (*layers[0].parameters(), *layers[1].parameters()):
            parameter.data.mul_(1.5)


@each_kind
def test_functional_call_may_bring_weights_of_another_type(kind):
    ours, theirs = both(kind)
    inputs = inputs_for(theirs.double())
    nn.init.normal_(theirs.weight_hh_l0)
    assert_same(torch.func.functional_call(ours, dict(theirs.named_parameters()), inputs), theirs(*inputs))


@each_kind
def test_each_output_alone_has_its_gradient_after_eval(kind, device):
    ours, theirs = both(kind, 5, 7, 2, dtype=torch.float64)
    x, hx = inputs_for(theirs)
    placed = converted((x, hx), device)
    for actual, expected in zip(
        real_tensors(ours.to(device).eval()(*placed)), real_tensors(theirs(x, hx)), strict=True
    ):
        assert_same(
            *(torch.autograd.grad(y.sum(), x, retain_graph=True) for y, x in [(actual, placed[0]), (expected, x)])
        )


@each_kind
@pytest.mark.parametrize("form", ["batched", "packed"])
def test_a_gradient_penalty_equals_pytorchs(kind, form, device):
    ours, theirs = both(kind, 5, 7, 2, bidirectional=True, dtype=torch.float64)
    inputs = inputs_for(theirs, form)

    def penalised(layer, inputs):
        slopes = torch.autograd.grad(
            real_tensors(layer(*inputs))[0].square().sum(), real_tensors(inputs), create_graph=True
        )
        return gradients(slopes, layer.parameters())

    assert_same(
        penalised(ours.to(device), converted((inputs[0].to(device), inputs[1]), device)), penalised(theirs, inputs)
    )


def error_of(call):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as raised:
        call()
    return type(raised.value), re.sub(" tensor instead", " instead", str(raised.value))


@each_kind
@pytest.mark.parametrize(
    "options", [{"dropout": 1.5}, {"dropout": True}, {"num_layers": 0}, {"proj_size": 7}, {"proj_size": -1}], ids=str
)
def test_a_wrong_constructor_argument_gets_pytorchs_error(kind, options):
    assert error_of(lambda: OURS[kind](5, 7, **options)) == error_of(lambda: kind(5, 7, **options))


def test_an_unknown_nonlinearity_and_useless_dropout_are_named():
    assert error_of(lambda: elman.nn.SimpleRNN(5, 7, 1, "gelu")) == error_of(lambda: nn.RNN(5, 7, 1, "gelu"))
    with pytest.warns(UserWarning, match="non-zero dropout expects num_layers greater than 1"):
        elman.nn.GRU(5, 7, dropout=0.5)


@each_kind
@pytest.mark.parametrize(
    ("x", "h"),
    [
        ((6,), (1, 4, 7)),
        ((6, 4, 5, 1), (1, 4, 7)),
        ((6, 4, 3), (1, 4, 7)),
        ((6, 4, 5), (4, 7)),
        ((6, 5), (1, 1, 7)),
        ((6, 5), (2, 7)),
        *(((6, 4, 5), h) for h in [(1, 1, 7), (1, 5, 7), (2, 4, 7), (1, 4, 1)]),
    ],
    ids=str,
)
def test_a_wrong_shape_gets_pytorchs_error(kind, x, h):
    ours, theirs = both(kind)
    x, h = torch.zeros(x), torch.zeros(h)
    for hx in [(h, h), (torch.zeros(1, 4, 7), h)] if kind is nn.LSTM else [h]:
        assert error_of(lambda hx=hx: ours(x, hx)) == error_of(lambda hx=hx: theirs(x, hx))


@each_kind
def test_other_wrong_arguments_are_named(kind):
    layer = OURS[kind](5, 7)
    (x, hx), (packed, _) = inputs_for(layer), inputs_for(layer, "packed")
    wide = tree_map_only(torch.Tensor, lambda state: state.repeat(1, 2, 1), hx)
    for arguments, message in [
        ((packed, wide), r"size \(1, 4, 7\), got \[1, 8, 7\]"),
        ((packed, None, torch.tensor(LENGTHS)), "lengths must be None"),
        ((packed, None, None, torch.zeros(6, 5, dtype=torch.bool)), r"reset must have shape .* \[6, 4\]"),
        ((x, None, None, torch.zeros(4, 6, dtype=torch.bool)), r"reset must have shape .* \[6, 4\]"),
        ((x, converted(hx, torch.float64)), "h0 must be float32"),
        ((x, hx[0]) if kind is nn.LSTM else (x, (hx, hx)), "hx .*must be"),
    ]:
        assert re.search(message, error_of(lambda arguments=arguments: layer(*arguments))[1])
