"""The files that each release wrote (tests/data/release) open, and mean what they meant."""

import shutil

import numpy as np
import pytest

import elman
from elman.__main__ import main
from tests.cpp_app.helpers import PANGRAM, RELEASE, metrics_of, outputs_of, relative_error, save

SECOND = RELEASE / "0.2"
each_release = pytest.mark.parametrize("folder", [RELEASE, SECOND], ids=["0.1", "0.2"])


@each_release
def test_a_checkpoint_resumes(folder, on_device):
    """It stopped early in the run that made language.pt, so the rest of that run must come out again."""
    shutil.copy(folder / "language.ckpt", "out.pt.ckpt")
    flags = {"data": save("text", PANGRAM * 100), "output": "out.pt", "dtype": "float32"}
    result = on_device.run("train", folder / "language.pt", **flags, resume=True, metrics="log")
    assert "resumed from" in result.stderr
    losses = [line["loss"] for line in metrics_of("log") if "loss" in line]
    tolerance = 2e-3 if (folder, on_device.device) == (SECOND, "cuda") else 1e-4  # there, an LSTM rounds to TF32
    assert losses[:5] == pytest.approx([line["loss"] for line in metrics_of(folder / "language.jsonl")], rel=tolerance)
    assert on_device.run("generate", "out.pt", prompt="the quick", tokens=20, top_k=1).stdout == PANGRAM[:29]


@each_release
def test_a_model_loads_and_its_saved_stream_goes_on(folder, device):
    streams = elman.Streams(folder / "language.pt", 1, device)
    streams.restore(0, (folder / "language.state").read_bytes())
    actual = [streams.advance({0: [token]})[0][0] for token in b"fox"]
    expected = outputs_of(elman.load(folder / "language.pt"), [list(b"the quick brown fox")])[0, -3:]
    assert relative_error(actual, expected) < 1e-4
    assert bytes(np.argmax(actual, 1).tolist()) == b"ox "


def test_an_exported_models_saved_stream_goes_on(device):
    recorded, streams = np.load(SECOND / "exported.npz"), elman.Streams(SECOND / "exported.pt", 2, device)
    streams.restore(1, (SECOND / "exported.state").read_bytes())
    outputs = streams.advance({0: recorded["x"], 1: recorded["x"][10:]})
    assert relative_error(outputs[0], recorded["y"]) < 1e-4
    assert relative_error(outputs[1], recorded["y"][10:]) < 1e-4


def test_a_tables_model_predicts_as_it_did(tmp_path):
    output = tmp_path / "forecast.csv"
    assert main(["predict", str(SECOND / "table.pt"), str(SECOND / "table.csv"), "-o", str(output)]) == 0
    actual, expected = (
        np.loadtxt(path, delimiter=",", skiprows=1, usecols=1) for path in (output, SECOND / output.name)
    )
    assert relative_error(actual, expected) < 1e-4
