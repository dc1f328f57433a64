"""elman.nn.LSTM, GRU and SimpleRNN under TorchScript, tracing, torch.fx, torch.export and torch.compile."""

import io

import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import elman
from tests.python.classic import OURS, QUIET, both, each_kind, inputs_for, results
from tests.python.helpers import assert_same, compile_once

pytestmark = [QUIET, pytest.mark.filterwarnings("error::torch.jit.TracerWarning")]

# Dynamo takes sizes that are equal in the first call to be one size, so those are unlike any of the layers'.
SHAPES = [{"steps": 6, "batch": 11}, {"steps": 2, "batch": 9}, {"steps": 33, "batch": 3}]


class Encoder(nn.Module):
    """Calls its layer on packed input, and then on padded input."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, lengths: Tensor):
        packed, state = self.layer(pack_padded_sequence(x, lengths, enforce_sorted=False))
        y, last = self.layer(x, state)
        return pad_packed_sequence(packed)[0], y, last


def reloaded(scripted):
    file = io.BytesIO()
    torch.jit.save(scripted, file)
    file.seek(0)
    return torch.jit.load(file)


@each_kind
@pytest.mark.parametrize("route", ["script", "trace"])
@pytest.mark.filterwarnings("ignore:pack_padded_sequence has been called")
def test_a_saved_pack_layer_and_unpack_serves_other_sizes(kind, route, device):
    ours, theirs = (Encoder(layer) for layer in both(kind, 5, 7, 2, bidirectional=True, device=device))
    example = torch.randn(6, 3, 5, device=device), torch.tensor([3, 6, 2])
    saved = reloaded(torch.jit.script(ours) if route == "script" else torch.jit.trace(ours, example))
    for lengths in ([9, 2, 7], [6, 1, 3, 5, 4]):
        inputs = torch.randn(max(lengths), len(lengths), 5, device=device), torch.tensor(lengths)
        assert_same(results(saved, *inputs), results(theirs, *inputs))


@each_kind
@pytest.mark.parametrize("renamed", [False, True])
def test_a_layer_scripts_alone(kind, renamed):
    make = type("Renamed", (OURS[kind],), {}) if renamed else OURS[kind]
    layer = make(5, 7, 2, batch_first=True)
    inputs = *inputs_for(layer), torch.tensor([3, 6, 0, 4]), torch.rand(4, 6) < 0.2
    scripted = torch.jit.script(layer)
    assert_same(results(reloaded(scripted), *inputs), results(layer, *inputs))
    nn.init.normal_(layer.weight_hh_l0)
    assert_same(scripted(inputs[0][0]), layer(inputs[0][0]))


class Renamed(elman.nn.GRU):
    pass


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(7, 2)

    def forward(self, x: Tensor):
        y, _ = self.layer(x)
        return self.head(y)


@pytest.mark.parametrize("make", [*OURS.values(), Renamed])
@pytest.mark.filterwarnings("ignore:The TorchScript type system")  # of GraphModule itself
def test_fx_keeps_the_layer_as_one_node(make):
    model, x = Tagger(make(5, 7)), torch.randn(6, 4, 5)
    traced = torch.fx.symbolic_trace(model)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == ["layer", "head"]
    for runner in (traced, torch.jit.script(traced), torch.jit.script(model)):
        assert_same(runner(x), model(x))
    inputs = inputs_for(model.layer)
    assert_same(results(torch.fx.symbolic_trace(model.layer), *inputs), results(model.layer, *inputs))


def test_fx_does_not_run_a_hook_twice():
    model = Tagger(elman.nn.GRU(5, 7))
    model.layer.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    with pytest.raises(torch.fx.proxy.TraceError, match="hooks of this GRU would run twice"):
        torch.fx.symbolic_trace(model)


@each_kind
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_layer_serves_other_sizes(kind, strict, device):
    layer = OURS[kind](5, 7, 2, bidirectional=True, device=device)
    sizes = {0: torch.export.Dim("steps"), 1: torch.export.Dim("batch")}
    program = torch.export.export(layer, (torch.randn(6, 4, 5, device=device),), dynamic_shapes=[sizes], strict=strict)
    for shape in SHAPES:
        x, _ = inputs_for(layer, **shape)
        assert_same(program.module()(x), layer(x))


@each_kind
@pytest.mark.parametrize("batch_first", [False, True])
def test_one_compilation_serves_every_length_and_batch(kind, batch_first, device):
    options = {"proj_size": 3} if kind is nn.LSTM and batch_first else {}
    layer = OURS[kind](5, 7, 2, batch_first=batch_first, bidirectional=True, device=device, **options)
    compiled = compile_once(layer, backend="aot_eager")
    for shape in SHAPES:
        x, hx = inputs_for(layer, **shape)
        inputs = x, hx, torch.randint(shape["steps"], (shape["batch"],)), torch.rand(x.shape[:2], device=device) < 0.2
        assert_same(results(compiled, *inputs, parameters=list(layer.parameters())), results(layer, *inputs))


def test_compiles_under_autocast_with_a_16_bit_input(device):
    layer = elman.nn.LSTM(5, 7, device=device)
    x = torch.randn(6, 4, 5, device=device).bfloat16()
    with torch.autocast(device, torch.bfloat16):
        assert_same(compile_once(layer, backend="aot_eager")(x), layer(x))
