"""Runs each example, and checks what it claims."""

import re
import runpy
import sys

import pytest
import torch

import elman
from tests.python.helpers import ROOT, assert_same, run, run_python

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run_example(monkeypatch):
    def call_main(name):
        monkeypatch.setattr(sys, "argv", [name])
        return runpy.run_path(str(EXAMPLES / name))["main"]()

    # These models are too small for threads to pay.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield call_main
    torch.set_num_threads(threads)


def test_e63_learns_parity_and_e61_does_not(run_example):
    accuracy = run_example("parity.py")
    assert accuracy["e63"] > 0.99
    assert accuracy["e61"] < 0.55


def test_the_forecaster_gains_from_the_true_gaps(run_example):
    errors = run_example("forecast.py")
    assert errors["true gaps"] < errors["mean gap"] / 4


def test_a_rollout_equals_its_replay_and_the_policy_learns(run_example):
    result = run_example("rollout.py")
    assert result["mismatch"] < 1e-4
    assert result["reward"] > 0.9


def test_one_line_leaves_the_loss_of_an_lstm_as_it_was(device):
    output = run_python(EXAMPLES / "accelerate.py", "--device", device, "--steps", 40).stdout
    before, after = (float(loss) for loss in re.findall(r"loss (\S+) after", output))
    assert after == pytest.approx(before, rel=1e-2)
    assert after < 0.1  # predicting zeros scores 0.5
    assert "Elman, persistent" in output


@pytest.fixture
def train_ddp(tmp_path):
    """Trains `model.pt` under torchrun, and returns the new file."""
    elman.export(elman.nn.LanguageModel("e63", 16, 2, conv=3, mlp=2.0), tmp_path / "model.pt")

    def train(ranks, *options):
        output = tmp_path / f"trained_by_{ranks}.pt"
        launcher = "-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={ranks}"
        loopback = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        script = EXAMPLES / "train_ddp.py", tmp_path / "model.pt", "--data", __file__, "--output", output
        run_python(*launcher, *loopback, *script, "--context", 32, *options)
        return output

    return train


def generate(build_dir, path):
    return run(build_dir / "elman", "generate", path, "--prompt", "def ", "--tokens", 20, "--seed", 1).stdout


def test_two_ranks_equal_one_with_twice_the_batch(train_ddp, tmp_path, build_dir):
    two, one = (train_ddp(ranks, "--batch", 8 // ranks, "--steps", 10, "--device", "cpu") for ranks in (2, 1))
    start, by_two, by_one = (
        torch.nn.utils.parameters_to_vector(elman.load(path).parameters()) for path in (tmp_path / "model.pt", two, one)
    )
    assert (by_one - start).abs().mean() > 1e-3
    assert_same(by_two - start, by_one - start)
    assert len(generate(build_dir, two)) > len("def ")


@pytest.mark.gpu
def test_training_on_nccl_lowers_the_loss(train_ddp, build_dir):
    trained = train_ddp(min(2, torch.cuda.device_count()), "--steps", 200, "--lr", 1e-2, "--device", "cuda")
    tokens = torch.tensor(list(b"    assert result"))
    assert torch.nn.functional.cross_entropy(elman.load(trained)(tokens[None, :-1])[0][0], tokens[1:]) < 3
    assert len(generate(build_dir, trained)) > len("def ")
