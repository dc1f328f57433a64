"""Training survives crashes, signals and a full disk."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import xxhash
from torch import nn

import elman
from tests.cpp_app.helpers import (
    PANGRAM,
    RELEASE,
    Gru,
    language_model,
    metrics_of,
    outputs_of,
    save,
    sequence_model,
    weights_of,
)

RUN = {"data": "text", "steps": 200, "batch": 2, "accumulate": 2, "seq_len": 8, "val_every": 7, "log_every": 1}


@pytest.fixture(autouse=True)
def _files(program, rng):
    save("m.pt", language_model(dropout=0.2, conv=2))
    save("text", bytes(rng.choice(list(PANGRAM), 1500).tolist()))


def read_until(process, words):
    assert any(words in line for line in process.stderr), f"the run ended without saying {words!r}"


def assert_same_run(name, other):
    """The checkpoints hold the last weights, the optimiser and the carried state; the outputs hold the best weights."""
    assert Path(f"{name}.pt.ckpt").read_bytes() == Path(f"{other}.pt.ckpt").read_bytes()
    assert metrics_of(f"{name}.log") == metrics_of(f"{other}.log")
    expected = weights_of(f"{other}.pt")
    assert all(weight.equal(expected[key]) for key, weight in weights_of(f"{name}.pt").items())


def test_a_run_killed_at_random_moments_and_during_saves_ends_as_an_unbroken_one(program):
    program("train", "m.pt", **RUN, output="whole.pt", metrics="whole.log")
    # In place, so that the model's own file changes under the run too.
    arguments = ("train", shutil.copy("m.pt", "killed.pt"))
    flags = {**RUN, "output": "killed.pt", "metrics": "killed.log", "checkpoint_every": 2, "resume": True}
    partial, moments = Path("killed.pt.ckpt.partial"), random.Random(0)
    for kill in range(6):
        with program.start(*arguments, **flags) as process:
            for _ in range(moments.randrange(1, 12)):
                read_until(process, "tokens/s")
            if kill % 2:
                time.sleep(moments.uniform(0, 0.005))
            else:
                freeze_while_it_exists(process, partial)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert kill % 2 or partial.exists()
    assert "resumed from" in program.run(*arguments, **flags).stderr
    assert_same_run("killed", "whole")
    assert not partial.exists()


def freeze_while_it_exists(process, path):
    while True:
        process.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]), "the run ended first"
        if path.exists():
            return
        process.send_signal(signal.SIGCONT)
        time.sleep(0.0001)


def test_signals_save_and_resume_needs_no_settings(on_device):
    on_device("train", "m.pt", **RUN, output="whole.pt", metrics="whole.log")
    files = {"data": "text", "output": "stopped.pt", "metrics": "stopped.log", "log_every": 1}
    for number, flags in ((signal.SIGINT, RUN), (signal.SIGTERM, {"resume": True})):
        with on_device.start("train", "m.pt", **files | flags) as process:
            read_until(process, "tokens/s")
            process.send_signal(number)
            read_until(process, "--resume")
        assert process.returncode == 128 + number
    on_device("train", "m.pt", **files, resume=True)
    if on_device.device == "cpu":
        assert_same_run("stopped", "whole")
    for stopped, whole in zip(metrics_of("stopped.log"), metrics_of("whole.log"), strict=True):
        assert stopped == pytest.approx(whole, rel=1e-2)


def test_a_full_disk_leaves_the_last_checkpoint_and_model_whole(program):
    flags = {**RUN, "output": "out.pt", "steps": 4}
    program("train", "m.pt", **flags)
    checkpoint, model = Path("out.pt.ckpt").read_bytes(), Path("out.pt").read_bytes()
    assert len(model) < len(checkpoint)
    flags |= {"steps": 8, "resume": True, "checkpoint_every": 1}
    for name, room in (("out.pt", len(model) // 2), ("out.pt.ckpt", len(checkpoint) - 1000)):
        assert f"{name}: cannot be written" in program.fails("train", "m.pt", **flags, limits=[f"--fsize={room}"])
        assert Path("out.pt.ckpt").read_bytes() == checkpoint
        assert weights_of("out.pt").keys() == weights_of("m.pt").keys()
        assert not list(program.folder.glob("*.partial"))
    assert program("train", "m.pt", **flags)["steps"] == 8


def test_a_checkpoint_that_does_not_fit_is_refused_and_kept(program):
    flags = {**RUN, "output": "out.pt", "steps": 4}
    program("train", "m.pt", **flags)
    good = Path("out.pt.ckpt").read_bytes()
    flags["resume"] = True
    save("other.pt", language_model(dropout=0.2, conv=2))
    assert "out.pt.ckpt: a checkpoint of another model" in program.fails("train", "other.pt", **flags)
    for change, words in (({"data": save("more", PANGRAM * 40)}, "other data"), ({"seq_len": 9}, "cannot change")):
        assert words in program.fails("train", "m.pt", **flags | change)
    assert Path("out.pt.ckpt").read_bytes() == good

    old = (RELEASE / "language.ckpt").read_bytes()
    for bad, words in (
        (good[:-100], "the checkpoint is truncated"),
        (good[:-100] + bytes([good[-100] ^ 1]) + good[-99:], "the checkpoint is damaged"),
        (good.replace(b'"format_version":"2"', b'"format_version":"3"'), "the checkpoint has format version 3"),
        (safetensors.torch.save({"weight": torch.ones(2)}), "not an Elman checkpoint"),
        (old[:-100], "the checkpoint is truncated"),
        (old[:-100] + bytes([old[-100] ^ 1]) + old[-99:], "the checkpoint is damaged"),
        ((RELEASE / "language.state").read_bytes(), 'not an Elman checkpoint, but a "stream state"'),
        (Path("m.pt").read_bytes(), "not an Elman checkpoint"),
    ):
        save("out.pt.ckpt", bad)
        assert f"out.pt.ckpt: {words}" in program.fails("train", "m.pt", **flags)


def test_a_checkpoint_and_a_saved_state_are_safetensors_files(program):
    class Counts(Gru):
        """Its buffers have types of every size, and sizes that would put the next one out of line."""

        def __init__(self):
            super().__init__(nn.Embedding(256, 8), 256)
            for name, dtype in (("a", torch.bool), ("b", torch.int16), ("c", torch.int64), ("d", torch.complex64)):
                self.register_buffer(name, torch.ones(3, dtype=dtype))

    flags = {**RUN, "output": "out.pt", "steps": 4}
    program("train", save("m.pt", Counts()), **flags)
    content = Path("out.pt.ckpt").read_bytes()
    with safetensors.safe_open("out.pt.ckpt", "pt") as file:
        assert json.loads(file.metadata()["header"])["step"] == file.get_tensor("adamw.steps") == 4
        assert bytes(file.get_tensor("checksum")) == xxhash.xxh3_64_intdigest(content[:-8]).to_bytes(8, "little")
        for name, weight in weights_of("out.pt").items():
            assert torch.equal(file.get_tensor(f"best.{name}").view(weight.dtype), weight)
        assert file.get_tensor("adamw.mean.head.weight").shape == (256, 12)
    assert program("train", "m.pt", **flags | {"steps": 6}, resume=True)["steps"] == 6

    streams = elman.Streams("out.pt", 1, "cpu")
    streams.advance({0: b"the"})
    expected = torch.jit.load("out.pt")(torch.tensor([list(b"the")]), None)[1][0]
    torch.testing.assert_close(safetensors.torch.load(streams.save(0))["state"], expected)


def test_starting_afresh_sets_every_earlier_checkpoint_aside(program):
    shutil.copy(RELEASE / "language.ckpt", "out.pt.ckpt")
    flags = {**RUN, "steps": 2, "output": "out.pt", "metrics": "log"}
    assert "out.pt.ckpt.old" in program.run("train", "m.pt", **flags).stderr
    finished = Path("out.pt.ckpt").read_bytes(), Path("log").read_bytes()
    assert "out.pt.ckpt.old.2" in program.run("train", "m.pt", **flags | {"steps": 1}).stderr
    assert Path("out.pt.ckpt.old").read_bytes() == (RELEASE / "language.ckpt").read_bytes()
    assert (Path("out.pt.ckpt.old.2").read_bytes(), Path("log.old.2").read_bytes()) == finished


def test_the_fingerprint_tells_architectures_apart_and_survives_saving_again(program):
    def fingerprint(make, **options):
        torch.manual_seed(0)
        return program("info", save("x.pt", make(**options)))["fingerprint"]

    def own(activation):
        return Gru(nn.Sequential(nn.Linear(3, 8), activation()), 2)

    assert fingerprint(own, activation=nn.ReLU) != fingerprint(own, activation=nn.Tanh)
    assert fingerprint(language_model, self_gate=False) != fingerprint(language_model)
    flags = {**RUN, "output": "out.pt", "steps": 2}
    program("train", "x.pt", **flags)
    assert fingerprint(lambda: elman.load("out.pt")) == program("info", "out.pt", dtype="bfloat16")["fingerprint"]
    fingerprint(language_model, self_gate=False)
    assert "a checkpoint of another model" in program.fails("train", "x.pt", **flags, resume=True)


def test_one_changed_byte_makes_other_data(program):
    text = bytearray(PANGRAM * 30_000)
    flags = {**RUN, "output": "out.pt", "steps": 2, "val_limit": 100, "resume": True}
    program("train", "m.pt", **flags | {"data": save("text", bytes(text))})
    text[10_000] ^= 1
    assert "other data" in program.fails("train", "m.pt", **flags | {"data": save("text", bytes(text))})


ENDLESS = {**RUN, "steps": 10**9, "output": "out.pt", "checkpoint_every": 10**9}


def test_a_second_run_on_the_same_files_is_refused_and_disturbs_nothing(program):
    with program.start("train", "m.pt", **ENDLESS | {"checkpoint_every": 1, "log_every": 200}) as first:
        try:
            read_until(first, "validation")
            for flags in ({}, {"output": "other.pt", "checkpoint": "out.pt.ckpt"}):
                assert "another process is writing it" in program.fails("train", "m.pt", **ENDLESS | flags)
        finally:
            first.terminate()
            first.communicate()
    assert first.returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["m.pt", "out.pt", "out.pt.ckpt", "text"]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_saves_although_the_log_has_no_reader(program, number):
    with program.start("train", "m.pt", **ENDLESS) as process:
        read_until(process, "tokens/s")
        process.stderr.close()
        process.send_signal(number)
    assert process.returncode == 128 + number
    assert Path("out.pt.ckpt").exists()


def test_under_nohup_a_hangup_is_ignored(program):
    command = ["nohup", *program.command("train", "m.pt", **RUN, output="out.pt")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        read_until(process, "tokens/s")
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert process.returncode == 0


def test_a_failure_between_steps_keeps_the_steps(program):
    flags = {**RUN, "output": "out.pt", "metrics": "log", "steps": 2000, "checkpoint_every": 10**9, "batch": 1}
    save("m.pt", elman.nn.LanguageModel("e61", 2, 1))
    assert "log: cannot be written" in program.fails("train", "m.pt", **flags, limits=["--fsize=60000"])
    assert re.search(
        r"resumed from out.pt.ckpt at step [1-9]\d\d\n",
        program.run("train", "m.pt", **flags | {"steps": 1000}, resume=True).stderr,
    )


def size_of(path):
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0


def test_a_stopped_run_command_leaves_no_file(program):
    with program.start("run", "m.pt", input=save("text", PANGRAM * 20_000), output="y.npy", seq_len=1) as process:
        while size_of("y.npy.partial") == 0:
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert sorted(os.listdir()) == ["m.pt", "text"]


def test_training_in_place_never_leaves_a_worse_model(program, rng):
    good = shutil.copy(RELEASE / "language.pt", "good.pt")
    result = program.run("train", good, **RUN | {"data": save("text", PANGRAM * 40), "steps": 10}, lr=3, output=good)
    assert "good.pt keeps its weights" in result.stderr
    assert Path(good).read_bytes() == (RELEASE / "language.pt").read_bytes()

    # Fitting statistics for a model that was trained without them spoils it before the first step.
    model, x = sequence_model(), rng.normal(5, 3, (300, 3)).astype(np.float32)
    files = {"data": save("x.npy", x), "targets": save("y.npy", outputs_of(model, x[None])[0])}
    assert program("train", save("m.pt", model), **files, output="m.pt", steps=2, seq_len=8)["best_step"] == 0
    assert weights_of("m.pt")["input_mean"].tolist() == [0, 0, 0]


def test_a_new_validation_sample_scores_the_best_weights_again(program):
    flags = {**RUN, "output": "out.pt", "steps": 7}
    program("train", "m.pt", **flags, val_limit=10)
    result = program("train", "m.pt", **flags, val_limit=1000, resume=True)
    assert result["val_targets"] == 149
