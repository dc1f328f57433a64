"""Missing targets, and values that are valid numbers but cannot be what was meant."""

import bz2
import gzip
import lzma
import tarfile

import numpy as np
import pytest
import torch
from torch import nn

import elman
from tests.cpp_app.helpers import (
    PANGRAM,
    RELEASE,
    language_model,
    metrics_of,
    outputs_of,
    save,
    sequence_model,
    weights_of,
)

LANGUAGE, SENSOR = RELEASE / "language.pt", RELEASE / "sensor.pt"
SHORT = {"output": "out.pt", "steps": 2, "batch": 2, "seq_len": 8}


def test_missing_values_are_left_out_of_the_scores_and_the_statistics(on_device, rng):
    x, y = rng.normal(size=(400, 3)).astype(np.float32), rng.normal(5, 2, size=(400, 2))
    y[::7, 0] = y[::5, 1] = np.nan
    files = {"data": save("x.npy", x), "targets": save("y.npy", y)}
    result = on_device.run("train", save("m.pt", sequence_model()), **files, **SHORT)
    assert f"y.npy: {np.isnan(y).sum()} of 800 targets are missing" in result.stderr
    assert "skipped:" not in result.stderr
    assert weights_of("out.pt")["target_mean"].numpy() == pytest.approx(np.nanmean(y[:360], 0), rel=1e-6)
    assert weights_of("out.pt")["target_std"].numpy() == pytest.approx(np.nanstd(y[:360], 0), rel=1e-6)
    error = np.nanmean((outputs_of(elman.load("out.pt"), x[None])[0] - y) ** 2)
    expected = {"loss": error, "rmse": error**0.5, "targets": 400 - len(y[::35])}
    assert on_device("eval", "out.pt", **files, seq_len=64) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mark", [-100, np.nan])
def test_missing_classes_are_left_out_as_in_pytorch(program, rng, mark):
    model, x = sequence_model("classification"), rng.normal(size=(6, 9, 3)).astype(np.float32)
    classes = np.where(rng.random((6, 9)) < 0.4, -100, rng.integers(0, 2, (6, 9)))
    files = {"data": save("x.npy", x), "targets": save("y.npy", np.where(classes < 0, mark, classes))}
    logits, known = torch.from_numpy(outputs_of(model, x)), classes >= 0
    loss = nn.functional.cross_entropy(logits.transpose(1, 2), torch.from_numpy(classes)).item()
    expected = {"loss": loss, "accuracy": (logits.argmax(2).numpy() == classes)[known].mean(), "targets": known.sum()}
    assert program("eval", save("m.pt", model), **files) == pytest.approx(expected, rel=1e-5)


def test_batches_without_a_target_are_no_failure(on_device, rng):
    y = np.full((1000, 2), np.nan)
    y[::90] = rng.normal(size=(12, 2))
    files = {"data": save("x.npy", rng.normal(size=(1000, 3))), "targets": save("y.npy", y), "metrics": "log"}
    assert on_device("train", SENSOR, **files, output="out.pt", steps=60, batch=1, seq_len=4)["skipped"] == 0
    losses = [line["loss"] for line in metrics_of("log") if "loss" in line]
    assert 50 < losses.count(None) < 60


@pytest.mark.parametrize(
    ("rows", "cause"), [(np.s_[:], "is missing"), (np.s_[:90], "to train on is"), (np.s_[90:], "to validate on is")]
)
def test_a_part_without_a_target_is_refused(program, rng, rows, cause):
    y = rng.normal(size=(100, 2))
    y[rows] = np.nan
    line = program.fails("train", SENSOR, data=save("x.npy", np.ones((100, 3))), targets=save("y.npy", y), **SHORT)
    assert line.startswith("elman: y.npy: every target")
    assert cause in line


@pytest.mark.parametrize(("flag", "row", "value"), [("targets", 290, 9.96921e36), ("data", 5, -1e20)])
def test_a_fill_value_is_named_before_training(program, rng, flag, row, value):
    arrays = {"data": rng.normal(size=(300, 3)), "targets": rng.normal(size=(300, 2))}
    arrays[flag][row:, 1] = value
    files = {name: save(f"{name}.npy", array) for name, array in arrays.items()}
    assert f"{flag}.npy: row {row}, column 1 holds {value:g}" in program.fails("train", SENSOR, **files, **SHORT)


def test_doubtful_columns_get_a_warning_and_sound_ones_do_not(program, rng):
    def warnings_for(column):
        x = np.stack([rng.normal(size=300), rng.normal(size=300), column], 1)
        return program.run("run", SENSOR, input=save("x.npy", x), output="y.npy", log_level="warn").stderr

    assert "x.npy: column 2 varies by" in warnings_for(1.7e9 + rng.normal(size=300))
    assert "x.npy: row 0, column 2 holds -9999" in warnings_for(
        np.where(np.arange(300) % 9, rng.normal(280, 9, 300), -9999)
    )
    for sound in (1e5 + rng.normal(size=300), np.full(300, 0.1), 999.0 * rng.integers(0, 2, 300)):
        assert warnings_for(sound) == ""


def test_a_negative_time_step_is_named(program):
    x = np.ones((9, 3))
    x[4, 2] = -0.5
    save("m.pt", elman.nn.SequenceModel("s5", 3, 1, 4, 1, timed=True))
    line = program.fails("run", "m.pt", input=save("x.npy", x), output="y.npy")
    assert "x.npy: row 4, column 2 holds -0.5; expected a time step" in line


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("gzip", gzip.compress(PANGRAM)),
        ("bzip2", bz2.compress(PANGRAM)),
        ("xz", lzma.compress(PANGRAM)),
        ("tar", tarfile.TarInfo("text").tobuf(tarfile.USTAR_FORMAT)),
        ("tar", tarfile.TarInfo("text").tobuf(tarfile.GNU_FORMAT)),
    ],
    ids=["gzip", "bzip2", "xz", "POSIX tar", "GNU tar"],
)
def test_a_packed_file_is_not_taken_for_text_in_silence(program, name, content):
    assert f"data: this looks like a {name} file" in program.run("eval", LANGUAGE, data=save("data", content)).stderr


def test_an_npz_is_refused_in_any_letter_case_unless_it_is_called_text(program):
    with open("T.NPZ", "wb") as file:
        np.savez(file, np.arange(9))
    assert "T.NPZ: is a zip or .npz archive" in program.fails("eval", LANGUAGE, data="T.NPZ")
    assert program.run("eval", LANGUAGE, data="T.NPZ", data_type="text").stderr == ""


@pytest.mark.parametrize("weight", ["layers.0.in_proj.weight", "norm.weight"])
def test_results_that_are_not_finite_are_not_written(on_device, weight):
    model = language_model()
    model.get_parameter(weight).data.view(-1)[0] = np.nan
    result = on_device.run("run", save("m.pt", model), input=save("text", PANGRAM), output="y.npy", code=1)
    assert f"m.pt: {weight} holds a value that is not finite" in result.stderr
    assert "the outputs of m.pt would not be finite in sequence 0" in result.stderr
    assert not list(on_device.folder.glob("y.npy*"))
    assert "not finite" in on_device.fails("generate", "m.pt", prompt="a")
