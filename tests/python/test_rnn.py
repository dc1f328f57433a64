"""elman.nn.RNN, against nn.GRU itself and against its own cells."""

import math

import pytest
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import elman
from tests.python.helpers import VECTOR_CELLS, assert_same, gradients

LENGTHS = [3, 6, 1, 4]


def equivalent_gru(rnn):
    """With its reset gate pinned to 1 and no recurrent update weights, a GRU computes E63."""
    sizes = rnn.input_size, rnn.hidden_size, rnn.num_layers
    gru = torch.nn.GRU(*sizes, batch_first=rnn.batch_first, bidirectional=rnn.bidirectional).to(rnn.cells[0].b)
    with torch.no_grad():
        for cell, (W_ih, W_hh, b_ih, b_hh) in zip(rnn.cells, gru.all_weights, strict=True):
            W_ih.copy_(torch.cat([0 * cell.W_x, cell.W_alpha, cell.W_x]))
            W_hh.copy_(torch.cat([0 * cell.W_h, 0 * cell.W_h, cell.W_h]))
            b_ih.copy_(torch.cat([torch.full_like(cell.b, 100), cell.b_alpha, cell.b]))
            b_hh.zero_()
    return gru


@pytest.mark.parametrize("form", ["batched", "unbatched", "packed", "sorted"])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_takes_the_place_of_a_gru(form, batch_first, bidirectional, device):
    place = {"device": device, "dtype": torch.float64}
    rnn = elman.nn.RNN("e63", 5, 7, 3, batch_first=batch_first, bidirectional=bidirectional, **place)
    batch = () if form == "unbatched" else (4,)
    x = torch.randn((*batch, 6, 5) if batch_first else (6, *batch, 5), **place, requires_grad=True)
    hx = torch.randn(len(rnn.cells), *batch, 7, **place, requires_grad=True)

    def results(module):
        module.flatten_parameters()
        if form in ("batched", "unbatched"):
            outputs = module(x, hx)
        else:
            lengths = LENGTHS if form == "packed" else sorted(LENGTHS, reverse=True)
            packed, h_n = module(pack_padded_sequence(x, lengths, batch_first, enforce_sorted=form == "sorted"), hx)
            outputs = pad_packed_sequence(packed)[0], h_n
        return outputs, gradients(outputs, [x, hx])

    assert_same(results(rnn), results(equivalent_gru(rnn)))


@pytest.mark.parametrize("cell", VECTOR_CELLS)
def test_lengths_and_resets_equal_separate_runs(cell, device):
    rnn = elman.nn.RNN(cell, 5, 7, 2, batch_first=True, bidirectional=True, device=device)
    x = torch.randn(2, 6, 5, device=device)
    x[1, 4:] = math.nan
    reset = torch.zeros(2, 6, dtype=torch.bool, device=device)
    reset[0, 2] = True
    output, h_n = rnn(x, lengths=torch.tensor([6, 4]), reset=reset)
    assert_same(output[0], torch.cat([rnn(x[0, :2])[0], rnn(x[0, 2:])[0]]))
    assert_same((output[0], h_n[:, 0]), rnn(x[0], reset=reset[0]))
    assert_same((output[1, :4], h_n[:, 1]), rnn(x[1, :4]))
    assert not output[1, 4:].any()
    packed, _ = rnn(pack_padded_sequence(x, [6, 4], batch_first=True), reset=reset)
    assert_same(pad_packed_sequence(packed, batch_first=True)[0], output)


class Tagger(torch.nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x: Tensor, packed: PackedSequence):
        output, h_n = self.rnn(x)
        packed_output, packed_h_n = self.rnn(packed, h_n)
        return output, packed_output.data, packed_h_n


@pytest.mark.parametrize("cell", VECTOR_CELLS)
def test_scripts_as_a_submodule(cell, device):
    tagger = Tagger(elman.nn.RNN(cell, 5, 7, 2, bias=cell != "e61", bidirectional=True, device=device))
    x = torch.randn(6, 4, 5, device=device)
    packed = pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
    assert_same(torch.jit.script(tagger)(x, packed), tagger(x, packed))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "ignore:pack_padded_sequence has been called")
@pytest.mark.parametrize("batch_first", [False, True])
def test_a_traced_pack_layer_and_unpack_serves_other_sizes(batch_first, device):
    rnn = elman.nn.RNN("e63", 5, 7, batch_first=batch_first, bidirectional=True, device=device).requires_grad_(False)

    def encode(x, lengths):
        packed, h_n = rnn(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(packed)[0], h_n

    traced = torch.jit.trace(encode, (torch.randn(6, 4, 5, device=device), torch.tensor(LENGTHS)))
    for lengths in ([9, 2, 7], [6, 1, 3, 5, 4], [1]):
        inputs = torch.randn(max(lengths), len(lengths), 5, device=device), torch.tensor(lengths)
        assert_same(traced(*inputs), encode(*inputs))


def test_a_time_major_output_is_contiguous_whatever_the_input():
    rnn = elman.nn.RNN("e63", 5, 7)
    for x in (torch.randn(4, 5, 6).permute(2, 0, 1), torch.randn(4, 6, 5).transpose(0, 1), torch.randn(5, 6).t()):
        assert_same(rnn(x)[0].view(-1), rnn(x.contiguous())[0].view(-1))


class Renamed(elman.nn.RNN):
    pass


def test_a_subclass_scripts():
    rnn, x = Renamed("e63", 5, 7), torch.randn(6, 4, 5)
    assert_same(torch.jit.script(rnn)(x), rnn(x))


def test_dropout_acts_between_layers_while_training():
    x = torch.randn(6, 4, 5)
    deep, shallow = (elman.nn.RNN("e63", 5, 7, layers, dropout=0.5) for layers in (2, 1))
    assert not torch.equal(deep(x)[0], deep(x)[0])
    assert torch.equal(shallow(x)[0], shallow(x)[0])
    deep.eval()
    assert torch.equal(deep(x)[0], deep(x)[0])


def test_options_reach_the_cells():
    rnn = elman.nn.RNN("e62", 5, 7, self_gate=True, algorithm="parallel", dtype=torch.bfloat16)
    assert (rnn.cells[0].self_gate, rnn.cells[0].algorithm) == (True, "parallel")
    output, h_n = rnn(torch.randn(6, 4, 5).bfloat16())
    assert (output.dtype, h_n.dtype) == (torch.bfloat16, torch.float32)
    before = rnn.cells[0].W_k.clone()
    rnn.reset_parameters()
    assert not torch.equal(rnn.cells[0].W_k, before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cell": "s5"}, "cell of an RNN must be one of e61, e62, e63, min_gru, min_lstm"),
        ({"num_layers": 0}, "num_layers must be at least 1"),
        ({"dropout": -0.1}, "dropout must be between 0 and 1"),
        ({"cell": "min_gru", "self_gate": True}, "min_gru has no option 'self_gate'"),
        ({"proj_size": 3}, "e63 has no option 'proj_size'"),
        ({"reverse": True}, "use bidirectional=True"),
    ],
)
def test_a_wrong_constructor_argument_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        elman.nn.RNN(**{"cell": "e63", "input_size": 5, "hidden_size": 7, **options})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input": torch.zeros(6, 4, 3)}, r"input_size = 5, but got shape \[6, 4, 3\]"),
        ({"hx": torch.zeros(4, 7)}, r"hx must have shape .* = \[1, 4, 7\], but got \[4, 7\]"),
        ({"hx": (torch.zeros(1, 4, 7),) * 2}, "hx must be one tensor"),
        ({"reset": torch.zeros(4, 6, dtype=torch.bool)}, r"reset must have shape .* = \[6, 4\], but got \[4, 6\]"),
        ({"input": pack_padded_sequence(torch.zeros(2, 1, 5), [2]), "lengths": torch.tensor([2])}, "lengths must be"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        elman.nn.RNN("e63", 5, 7)(**{"input": torch.zeros(6, 4, 5), **arguments})
