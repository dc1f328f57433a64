"""A bad file gets one line with its name and the cause, and exit code 1. A bad flag gets exit code 2."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from tests.cpp_app.helpers import PANGRAM, RELEASE, language_model, save, sequence_model

LANGUAGE, SENSOR = RELEASE / "language.pt", RELEASE / "sensor.pt"


class Stateless(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


class LayeredState(nn.Module):
    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.zeros(x.size(0), x.size(1), 4), torch.zeros(1, x.size(0), 4)


def described_as(**changes):
    extra = {"elman.json": ""}
    module = torch.jit.load(LANGUAGE, _extra_files=extra)
    module.save("bad", _extra_files={"elman.json": json.dumps(json.loads(extra["elman.json"]) | changes)})


def flip_a_bit_of_the_embedding():
    content = bytearray(LANGUAGE.read_bytes())
    with zipfile.ZipFile(LANGUAGE) as archive:
        content[content.index(archive.read("archive/data/11")) + 5000] ^= 1
    save("bad", bytes(content))


BAD_MODELS = {
    "No such file": lambda: None,
    "is a folder": lambda: os.mkdir("bad"),
    "not a regular file": lambda: os.mkfifo("bad"),
    "empty": lambda: save("bad", b""),
    "not a model file": lambda: save("bad", PANGRAM),
    "truncated": lambda: save("bad", LANGUAGE.read_bytes()[:-200]),
    "data/11 fails its checksum": flip_a_bit_of_the_embedding,
    "torch.save": lambda: torch.save(language_model().state_dict(), "bad"),
    "wrong signature": lambda: torch.jit.script(Stateless()).save("bad"),
    "state [1, 2, 4]": lambda: torch.jit.script(LayeredState()).save("bad"),
    "format version 2": lambda: described_as(format_version=2),
    "state [B, 5]": lambda: described_as(state_size=5),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model(program, cause):
    BAD_MODELS[cause]()
    line = program.fails("info", "bad")
    assert line.startswith("elman: bad: ")
    assert cause in line


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "No such file"), (b"", "empty"), (b"abc", "too short"), (PANGRAM, "too short")]
)
def test_a_bad_corpus_leaves_the_output_alone(program, text, cause):
    if text is not None:
        save("corpus", text)
    line = program.fails("train", LANGUAGE, data="corpus", output=save("out", b"precious"))
    assert line.startswith("elman: corpus: ")
    assert cause in line
    assert [path.read_bytes() for path in program.folder.glob("out*")] == [b"precious"]


def holding(shape, index, value):
    array = np.zeros(shape, type(value))
    array[index] = value
    return array


BAD_ARRAYS = [
    ("data", holding((4, 9, 3), (2, 7, 1), np.nan), "sequence 2, row 7, column 1 holds nan"),
    ("data", holding((36, 3), (35, 0), 1e300), "row 35, column 0 holds 1e+300"),
    ("data", np.zeros((4, 9, 5)), "has shape [4, 9, 5]; the model takes [T, 3] or [N, T, 3]"),
    ("data", np.zeros((4, 9, 3), np.complex64), "the array has type '<c8'"),
    ("targets", holding((4, 2), (3, 1), np.inf), "row 3, column 1 holds inf"),
    ("targets", np.zeros((4, 8, 2)), "has shape [4, 8, 2]; for data.npy and this model, expected [4, 9, 2] or [4, 2]"),
    ("lengths", np.array([9, 10, 1, 1]), "row 1 holds 10; expected a length from 0 to 9"),
    ("lengths", np.array([9, 9]), "has shape [2]; expected [4]"),
]


@pytest.mark.parametrize(("flag", "array", "cause"), BAD_ARRAYS, ids=[case[2][:24] for case in BAD_ARRAYS])
def test_a_bad_array(program, flag, array, cause):
    arrays = {"data": np.zeros((4, 9, 3)), "targets": np.zeros((4, 9, 2))} | {flag: array}
    files = {name: save(f"{name}.npy", values) for name, values in arrays.items()}
    assert f"{flag}.npy: {cause}" in program.fails("train", SENSOR, **files, output="out.pt")


def test_a_truncated_array_leaves_the_output_alone(program):
    os.truncate(save("x.npy", np.zeros((1000, 3))), 5000)
    assert "x.npy: the file is truncated" in program.fails("run", SENSOR, input="x.npy", output=save("y", b"precious"))
    assert Path("y").read_bytes() == b"precious"


def test_a_class_out_of_range(program):
    files = {"data": save("x.npy", np.zeros((9, 3))), "targets": save("y.npy", holding(9, 4, 2))}
    line = program.fails("eval", save("m.pt", sequence_model("classification")), **files)
    assert "y.npy: row 4 holds 2; expected a class from 0 to 1" in line


def test_tokens_are_checked_against_the_vocabulary(program):
    save("m.pt", language_model(vocab_size=1000))
    save("ids", holding(50, 31, 1000).astype("<u2").tobytes())
    assert "ids: row 31 holds 1000" in program.fails("eval", "m.pt", data="ids", data_type="u16")
    assert "ids: text needs a byte-level model" in program.fails("eval", "m.pt", data="ids")
    assert "not a whole number" in program.fails("eval", "m.pt", data=save("odd", b"abc"), data_type="u16")
    assert "x.npy: holds floats" in program.fails("eval", "m.pt", data=save("x.npy", np.zeros(9)))
    assert "not byte-level" in program.fails("generate", "m.pt", prompt="ROMEO")


@pytest.mark.parametrize(
    ("output", "cause"), [("nowhere/out.pt", "folder does not exist"), ("text", "overwrite"), ("pipe", "not a regular")]
)
def test_a_bad_output_is_refused_before_training(program, output, cause):
    os.mkfifo("pipe")
    assert cause in program.fails("train", LANGUAGE, data=save("text", PANGRAM * 20), output=output, steps=10**9)
    assert Path("text").read_bytes() == PANGRAM * 20


@pytest.mark.parametrize(
    ("command", "flag", "value"),
    [
        ("train", "steps", 0),
        ("train", "lr", "nan"),
        ("train", "seq-len", -1),
        ("train", "batch", "many"),
        ("train", "lr", ""),
        ("train", "lr", "1e-999"),
        ("train", "steps", "0x10"),
        ("train", "seed", 2**64),
        ("train", "val-data", ""),
        ("train", "batch", 2**20 + 1),
        ("train", "accumulate", 2**20),
        ("bench", "chunk", 2**26 + 1),
        ("info", "features", 2**20 + 1),
        ("eval", "data-type", "u8"),
        ("generate", "top-p", 1.5),
        ("generate", "temperature", -1),
        ("bench", "streams", 0),
        ("info", "device", "tpu"),
        ("info", "dtype", "int8"),
        ("info", "threads", 0),
        ("info", "colour", "blue"),
    ],
)
def test_a_bad_flag(program, command, flag, value):
    files = {"train": {"data": "text", "output": "out.pt"}, "eval": {"data": "text"}}.get(command, {})
    assert f"--{flag}" in program.fails(command, LANGUAGE, **files, **{flag: value}, code=2)


def test_leading_zeros_do_not_make_a_number_octal(program):
    assert len(program("generate", LANGUAGE, tokens="010", prompt="")["tokens"]) == 10


def test_a_step_past_the_limit_is_refused_before_it_is_allocated(program):
    flags = {"data": save("text", PANGRAM * 200), "output": "out.pt", "batch": 2**20, "seq_len": 1024}
    assert "must be at most 268435456" in program.fails("train", LANGUAGE, **flags, code=2)


def test_a_gpu_that_is_not_there(program):
    assert program.fails("info", LANGUAGE, device="cuda:99").startswith("elman: cuda:99: ")


@pytest.mark.parametrize(("batch", "starts"), [(4096, False), (800, True)])
def test_running_out_of_memory_names_the_flag(program, batch, starts):
    """Training does not even start if the logits alone, 1 MB for each sequence, cannot fit."""
    flags = {"data": save("text", PANGRAM * 200), "output": "out.pt", "batch": batch, "seq_len": 1024}
    log = program.run("train", LANGUAGE, **flags, limits=[f"--data={2 << 30}"], code=1).stderr.splitlines()
    assert log[-1].startswith("elman: out of memory; lower --batch")
    assert len(log) == 1 + starts


@pytest.mark.gpu
def test_running_out_of_gpu_memory_names_the_flag(program):
    save("m.pt", elman.nn.LanguageModel("e63", 2048, 1))  # 2^26 states of 8 KB
    assert "out of memory; lower --streams" in program.fails("bench", "m.pt", streams=1 << 26, device="cuda")


def test_a_library_that_would_crash_the_loader(program, build_dir):
    shutil.copy(build_dir / "libelman_ops.so", ".")
    assert "second copy" in program.fails("info", LANGUAGE, load_library="libelman_ops.so")
    save("cut.so", Path("libelman_ops.so").read_bytes()[:10000])
    assert "cut.so: the shared library is truncated" in program.fails("info", LANGUAGE, load_library="cut.so")
    assert "not a shared library" in program.fails("info", LANGUAGE, load_library=LANGUAGE)


def test_help_has_examples_and_the_version_is_the_packages(program):
    def output(*arguments):
        return subprocess.check_output([program.path, *arguments], text=True)

    assert "elman generate trained.pt" in output("--help")
    assert "--resume" in output("train", "--help")
    assert output("--version").startswith(f"elman {elman.__version__} (PyTorch ")
