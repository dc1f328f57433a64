"""LSTMs and GRUs in the program: as cells of our models, and as PyTorch's own layers in a user's module."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from elman.__main__ import main
from tests.cpp_app.helpers import PANGRAM, outputs_of, relative_error, save


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_new_model_learns_a_text_and_streams_it(on_device, cell):
    assert main(["new", "--cell", cell, "--dim", "32", "--depth", "1", "-o", "m.pt"]) == 0
    flags = {"steps": 120, "batch": 4, "seq_len": 32, "lr": 0.02}
    assert on_device("train", "m.pt", data=save("text", PANGRAM * 40), output="out.pt", **flags)["val_loss"] < 0.5
    assert on_device.run("generate", "out.pt", prompt="the quick", tokens=20, temperature=0).stdout == PANGRAM[:29]


class OwnLstm(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.lstm = kind(3, 8, batch_first=True)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = x.new_zeros(x.size(0), 16)
        y, (h, c) = self.lstm(x, (state[None, :, :8], state[None, :, 8:]))
        return y, torch.cat([h[0], c[0]], 1)


@pytest.mark.parametrize("seq_len", [1, 11])
def test_pytorchs_layer_runs_on_our_kernels(on_device, rng, seq_len):
    """It gives the very bits that our own layer gives."""
    theirs, ours = OwnLstm(nn.LSTM), OwnLstm(elman.nn.LSTM)
    ours.load_state_dict(theirs.state_dict())
    x = rng.normal(size=(5, 11, 3)).astype(np.float32)
    for name, model in {"theirs": theirs, "ours": ours}.items():
        on_device("run", save("m.pt", model), input=save("x.npy", x), output=f"{name}.npy", seq_len=seq_len)
    assert np.array_equal(np.load("theirs.npy"), np.load("ours.npy"))
    tolerance = 2e-3 if on_device.device == "cuda" else 1e-5  # TF32
    assert relative_error(np.load("theirs.npy"), outputs_of(theirs, x)) < tolerance


def test_a_trained_file_keeps_pytorchs_op(on_device, rng):
    model, x = OwnLstm(nn.LSTM), rng.normal(size=(40, 11, 3)).astype(np.float32)
    y = np.tanh(x[..., :1]).repeat(8, 2) / 2
    files = {"data": save("x.npy", x), "targets": save("y.npy", y), "output": "out.pt"}
    on_device("train", save("m.pt", model), **files, steps=60, batch=8, lr=0.03)
    trained = torch.jit.load("out.pt", map_location="cpu")
    assert "aten::lstm" in str(trained.inlined_graph)
    assert "elman" not in {node.kind().split("::")[0] for node in trained.inlined_graph.nodes()}
    assert relative_error(outputs_of(trained, x), y) < relative_error(outputs_of(model, x), y) / 2
