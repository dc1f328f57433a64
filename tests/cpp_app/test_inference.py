"""`elman eval`, `run`, `generate`, `bench` and `info`, against the same models in Python."""

import os
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import elman
from tests.cpp_app.helpers import (
    PANGRAM,
    RELEASE,
    Gru,
    language_model,
    outputs_of,
    relative_error,
    save,
    sequence_model,
)


def loss_of(model, tokens):
    tokens = torch.tensor(list(tokens))
    return nn.functional.cross_entropy(torch.from_numpy(outputs_of(model, tokens[None, :-1])[0]), tokens[1:]).item()


def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(outputs_of(model, [tokens])[0, -1].argmax()))
    return tokens[len(prompt) :]


@pytest.mark.parametrize("seq_len", [1, 7, 512])
def test_eval_scores_any_bytes_once_whatever_the_chunk(on_device, seq_len):
    text = "\ufeffnaïve\r\n".encode("utf-16") + "café\r".encode("latin-1") + bytes(range(256)) + PANGRAM
    result = on_device("eval", RELEASE / "language.pt", data=save("text", text), seq_len=seq_len)
    assert result["targets"] == len(text) - 1
    assert result["loss"] == pytest.approx(loss_of(elman.load(RELEASE / "language.pt"), text), rel=1e-5)


def test_ids_of_a_large_vocabulary_come_raw_or_as_npy(program, rng):
    model, ids = language_model(vocab_size=1000), rng.integers(0, 1000, 200)
    save("m.pt", model)
    for flags in (
        {"data": save("ids.npy", ids.astype(">i4"))},
        {"data": save("short", ids.astype("<u2").tobytes()), "data_type": "u16"},
        {"data": save("long", ids.astype("<u4").tobytes()), "data_type": "u32"},
    ):
        assert program("eval", "m.pt", **flags)["loss"] == pytest.approx(loss_of(model, ids), rel=1e-5)
    printed = program.run("generate", "m.pt", prompt="5, 999 17", tokens=4, temperature=0).stdout
    assert [int(word) for word in printed.split()] == [5, 999, 17, *greedy(model, [5, 999, 17], 4)]


@pytest.mark.parametrize("each", ["step", "sequence"])
def test_eval_reports_the_rmse_of_ragged_sequences(on_device, rng, each):
    model, x, lengths = sequence_model(), rng.normal(size=(5, 9, 3)).astype(np.float32), np.array([9, 0, 4, 1, 7])
    model.target_std.copy_(torch.tensor([2.0, 30.0]))
    y, outputs = rng.normal(size=(5, 9, 2)), outputs_of(model, x)
    errors = (outputs - y)[np.arange(9) < lengths[:, None] if each == "step" else np.arange(9) == lengths[:, None] - 1]
    targets = y if each == "step" else y[np.arange(5), lengths - 1]
    files = {"data": save("x.npy", x), "targets": save("y.npy", targets), "lengths": save("n.npy", lengths)}
    expected = {"loss": np.mean(errors**2), "rmse": np.mean(errors**2) ** 0.5, "targets": len(errors)}
    assert on_device("eval", save("m.pt", model), **files, batch=2, seq_len=4) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("dtype", "order", "version"),
    [
        ("<f2", "C", 1),
        (">f4", "F", 2),
        (">f8", "C", 3),
        ("i1", "F", 1),
        (">i2", "C", 1),
        ("<u4", "F", 3),
        (">i8", "F", 2),
        ("?", "C", 1),
    ],
)
def test_run_reads_what_numpy_saves(program, rng, dtype, order, version):
    x = np.asarray(rng.uniform(0 if "u" in dtype else -5, 5, (2, 6, 3)).round(1 if "f" in dtype else 0), dtype, order)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, (version, 0))
    program("run", RELEASE / "sensor.pt", input="x.npy", output="y.npy", seq_len=4)
    assert relative_error(np.load("y.npy"), outputs_of(elman.load(RELEASE / "sensor.pt"), x.astype(np.float32))) < 1e-5


@pytest.mark.parametrize("shape", [(9000, 128), (2, 4500, 128), (900, 10, 128)])
def test_a_large_file_gives_the_same_in_fortran_order(program, rng, shape):
    save("m.pt", sequence_model(features=128, dim=4))
    x = rng.normal(size=shape)  # past the 8 MB that stay in memory
    for order in "CF":
        program("run", "m.pt", input=save("x.npy", np.asarray(x, order=order)), output=f"{order}.npy")
    assert np.array_equal(np.load("F.npy"), np.load("C.npy"))


@pytest.mark.parametrize("own", [False, True], ids=["elman", "own module"])
def test_run_carries_the_state_of_ragged_sequences(on_device, rng, own):
    model = Gru(nn.Linear(3, 8), 2) if own else sequence_model()
    x, lengths = rng.normal(size=(5, 11, 3)).astype(np.float32), np.array([11, 0, 4, 1, 7])
    expected = outputs_of(model, x) * (np.arange(11) < lengths[:, None])[..., None]
    files = {"input": save("x.npy", x), "lengths": save("n.npy", lengths), "output": "y.npy"}
    assert on_device("run", save("m.pt", model), **files, batch=3, seq_len=5)["shape"] == [5, 11, 2]
    # cuDNN's GRU uses TF32 unless a program forbids it.
    assert relative_error(np.load("y.npy"), expected) < (2e-3 if own and on_device.device == "cuda" else 1e-5)


def test_a_users_own_module_reveals_its_sizes_and_steps_in_16_bits(on_device):
    info = on_device("info", save("m.pt", Gru(nn.Linear(5, 8), 2)))
    assert [info[key] for key in ("input", "features", "outputs", "state_size")] == ["features", 5, 2, 12]
    assert on_device("bench", "m.pt", steps=3, streams=3, dtype="float16")["dtype"] == "float16"


@pytest.mark.timeout(900)  # beside a dozen other workers, Inductor takes minutes
def test_a_compiled_model_gives_the_same_results(on_device, rng):
    model, x = sequence_model(), rng.normal(size=(3, 6, 3)).astype(np.float32)
    model.target_std.fill_(4)
    expected, lengths = outputs_of(model, x), np.array([6, 2, 5])
    save("m.pt2", model.to(on_device.device))
    files = {"input": save("x.npy", x), "lengths": save("n.npy", lengths), "output": "y.npy"}
    on_device("run", "m.pt2", **files, batch=2, seq_len=5)
    assert relative_error(np.load("y.npy"), expected * (np.arange(6) < lengths[:, None])[..., None]) < 1e-5
    files = {"data": "x.npy", "targets": save("y.npy", expected + 2)}
    assert on_device("eval", "m.pt2", **files) == pytest.approx({"loss": 4, "rmse": 2, "targets": 18}, rel=1e-4)
    assert on_device("bench", "m.pt2", streams=3, steps=3)["tokens_per_second"] > 0

    assert "m.pt2: a .pt2 is compiled and only infers" in on_device.fails("train", "m.pt2", **files, output="out.pt")
    assert "m.pt2: this .pt2 was compiled for float32" in on_device.fails("info", "m.pt2", dtype="float16")

    with zipfile.ZipFile("m.pt2") as original, zipfile.ZipFile("twin.pt2", "w") as twin:
        for name in original.namelist():
            content = original.read(name)
            assert not any(folder in content for folder in (os.fsencode(sys.prefix), b"/torchinductor_")), name
            twin.writestr(name, content.replace(b"regression", b"classification") if "metadata" in name else content)
    assert on_device.host("load-together", "m.pt2", "twin.pt2") == ["0 loads got another description"]


def test_greedy_generation_equals_python(on_device):
    model = language_model(conv=3)
    result = on_device("generate", save("m.pt", model), prompt="é!", tokens=12, top_p=1e-9)
    assert result["tokens"] == greedy(model, "é!".encode(), 12)


def test_a_prompt_that_goes_in_pieces_counts_whole(program, rng):
    model, prompt = language_model(vocab_size=50_000, max_timescale=1000), rng.integers(0, 50_000, 170).tolist()
    result = program("generate", save("m.pt", model), prompt=" ".join(map(str, prompt)), tokens=3, temperature=0)
    assert result["tokens"] == greedy(model, prompt, 3)


def test_the_seed_decides_the_sample(program):
    def sample(**flags):
        return program("generate", RELEASE / "language.pt", tokens=40, temperature=3, **flags)

    first = sample()
    assert sample(seed=first["seed"]) == first
    assert sample(seed=first["seed"] + 1)["tokens"] != first["tokens"]


def test_generation_prints_as_it_goes(program):
    command = program.command("generate", RELEASE / "language.pt", prompt="the quick", top_k=1, tokens=10**12)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(29) == PANGRAM[:29]
        process.kill()


def test_bench_reports_throughput_and_latency(on_device):
    """These bounds hold at any speed, and a wrong unit or count of tokens breaks them."""
    started = time.monotonic()
    result = on_device("bench", RELEASE / "language.pt", streams=30, steps=100, chunk=20)
    lifetime = time.monotonic() - started
    timed = 100 * 30 * 20 / result["tokens_per_second"]
    assert 0 < result["p50_us"] <= result["p99_us"]
    assert 50 * result["p50_us"] / 1e6 < timed < lifetime  # half of the calls took the median or longer
    assert result["p50_us"] > 1  # no call of 600 steps takes less


def test_info_shows_the_description(program):
    info = program("info", RELEASE / "language.pt")
    model = elman.load(RELEASE / "language.pt")
    assert info["parameters"] == sum(weight.numel() for weight in model.parameters())  # the tied head counts once
    assert (info["state_size"], info["arguments"]["cell"], info["vocab_size"]) == (model.state_size, "e63", 256)


@pytest.mark.gpu
def test_the_gpu_is_the_default(program):
    assert program("info", RELEASE / "language.pt", device="auto")["device"] == "cuda:0"
