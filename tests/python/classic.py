"""What the tests of `elman.nn.LSTM`, `GRU`, `SimpleRNN` and `elman.accelerate` share."""

import contextlib
import itertools

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

import elman
from tests.python.helpers import gradients

OURS = {nn.LSTM: elman.nn.LSTM, nn.GRU: elman.nn.GRU, nn.RNN: elman.nn.SimpleRNN}
FORMS = ["batched", "unbatched", "packed", "sorted"]
LENGTHS = [3, 6, 1, 4]

each_kind = pytest.mark.parametrize("kind", OURS, ids=lambda kind: kind.__name__)
QUIET = pytest.mark.filterwarnings(
    "ignore:LSTM with projections is not supported with oneDNN", "ignore:RNN module weights are not part of single"
)


def every_option(kind):
    own = {nn.LSTM: {"proj_size": [0, 3]}, nn.GRU: {}, nn.RNN: {"nonlinearity": ["tanh", "relu"]}}[kind]
    choices = {
        "num_layers": [1, 3],
        "bias": [True, False],
        "batch_first": [False, True],
        "bidirectional": [False, True],
    }
    return [dict(zip(choices | own, values, strict=True)) for values in itertools.product(*(choices | own).values())]


def both(kind, *sizes, **options):
    """Our layer and PyTorch's, from one seed."""
    layers = []
    for make in (OURS[kind], kind):
        torch.manual_seed(1)
        layers.append(make(*sizes or (5, 7), **options))
    return layers


def inputs_for(layer, form="batched", with_state=True, steps=6, batch=4):
    """`(input, hx)`, as leaves that require a gradient."""
    like = next(layer.parameters())
    rows = () if form == "unbatched" else (batch,)
    x = torch.randn((*rows, steps, layer.input_size) if layer.batch_first else (steps, *rows, layer.input_size)).to(
        like
    )
    if form in ("packed", "sorted"):
        lengths = LENGTHS if form == "packed" else sorted(LENGTHS, reverse=True)
        x = pack_padded_sequence(x, lengths, layer.batch_first, enforce_sorted=form == "sorted")
    (x.data if isinstance(x, PackedSequence) else x).requires_grad_()
    count = layer.num_layers * (1 + layer.bidirectional)
    widths = (layer.proj_size or layer.hidden_size, layer.hidden_size)
    h, c = (torch.randn(count, *rows, width).to(like).requires_grad_() for width in widths)
    return x, None if not with_state else (h, c) if layer.mode == "LSTM" else h


def real_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf) and leaf.is_floating_point()]


def results(layer, *inputs, parameters=None):
    """The outputs and the gradients of the inputs and the parameters, as one list."""
    outputs = real_tensors(layer(*inputs))
    sources = [tensor for tensor in real_tensors(inputs) if tensor.requires_grad]
    return [*outputs, *gradients(outputs, [*sources, *(parameters or layer.parameters())])]


def converted(tree, *target):
    """The real tensors as new leaves, of another type or on another device."""

    def convert(tensor):
        return tensor.detach().to(*target).requires_grad_() if tensor.is_floating_point() else tensor

    return tree_map_only(torch.Tensor, convert, tree)


@contextlib.contextmanager
def recorded_ops():
    """Yields a set that afterwards holds the names of the ops that ran."""
    names = set()
    with torch.autograd.profiler.profile() as profile:
        yield names
    names.update(event.name for event in profile.function_events)
