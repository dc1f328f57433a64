"""Memory does not grow with the data. The largest files are sparse, so they take no room on disk."""

import numpy as np
import pytest

from tests.cpp_app.helpers import PANGRAM, RELEASE, language_model, save

SLACK_MEGABYTES = 30


@pytest.mark.parametrize("fortran_order", [False, True])
def test_run_over_a_million_steps(program, fortran_order):
    def peak(steps):
        np.lib.format.open_memmap("x.npy", "w+", np.float64, (steps, 3), fortran_order)
        return program.peak_megabytes("run", RELEASE / "sensor.pt", input="x.npy", output="y.npy")

    assert peak(3_000_000) < peak(30_000) + SLACK_MEGABYTES  # the input has 72 MB
    assert np.load("y.npy").shape == (30_000, 2)


@pytest.mark.parametrize("steps", [25_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_single_steps(program, steps):
    def peak(count):
        return program.peak_megabytes("bench", RELEASE / "sensor.pt", steps=count)

    assert peak(steps) < peak(2000) + 1 + steps * 4e-6  # the command keeps a float for each step


def test_training_on_a_large_corpus(program):
    def peak():
        flags = {"steps": 150, "batch": 64, "seq_len": 4, "val_limit": 2000}
        return program.peak_megabytes("train", RELEASE / "language.pt", data="text", output="out.pt", **flags)

    save("text", PANGRAM * 5000)
    small = peak()
    save("text", PANGRAM * ((128 << 20) // len(PANGRAM)))  # once written, it may be cached in huge pages
    assert peak() < small + SLACK_MEGABYTES
    with open("text", "r+b") as file:
        file.truncate(5 << 30)
    assert peak() < small + SLACK_MEGABYTES


def test_offsets_past_4_gb_do_not_wrap(program):
    """Only the last sequence, which starts past 2^32, holds the text that the model knows."""
    tokens = np.lib.format.open_memmap("ids.npy", "w+", np.uint8, (5, 1 << 30))
    tokens[4, : 50 * len(PANGRAM)] = np.frombuffer(PANGRAM * 50, np.uint8)
    tokens.flush()
    lengths = save("n.npy", np.array([0, 0, 0, 0, 50 * len(PANGRAM)]))
    assert program("eval", RELEASE / "language.pt", data="ids.npy", lengths=lengths)["accuracy"] > 0.95


def test_the_logits_of_a_long_prompt_are_not_kept(program):
    def peak(count):
        return program.peak_megabytes("generate", "m.pt", tokens=1, prompt=" ".join(map(str, range(count))))

    save("m.pt", language_model(vocab_size=50_000))
    assert peak(4000) < peak(400) + 100  # they would take 800 MB
