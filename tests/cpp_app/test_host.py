"""The runtime inside someone else's program, which host.cpp stands for."""

import subprocess

import pytest
import torch
from torch import Tensor, nn

import elman
from tests.cpp_app.helpers import RELEASE, Program, save

OK, NON_FINITE_OUTPUT, NEGATIVE_TIME_STEP = 0, 4, 5


class RootOfTheSum(nn.Module):
    """It writes to the state that it is given."""

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = x.new_zeros(x.size(0), x.size(2))
        y = (state.unsqueeze(1) + x.cumsum(1)).sqrt()
        return y, state.add_(x.sum(1))


def test_a_stream_whose_output_is_nan_keeps_its_state(on_device):
    assert on_device.host("feed", save("m.pt", RootOfTheSum()), "2", "-3", "-1") == [
        f"status {OK}, moved, other {OK}",
        f"status {NON_FINITE_OUTPUT}, kept, other {OK}",
        f"status {OK}, moved, other {OK}",
    ]


def test_a_stream_whose_time_step_is_negative_keeps_its_state(on_device):
    save("m.pt", elman.nn.SequenceModel("s5", 2, 1, 4, 1, timed=True))
    assert on_device.host("feed", "m.pt", "-1", "1") == [
        f"status {NEGATIVE_TIME_STEP}, kept, other {OK}",
        f"status {OK}, moved, other {OK}",
    ]


def test_a_steady_native_call_allocates_only_its_result(on_device):
    """That is a vector of values for each stream, and for several streams a vector of those."""
    assert on_device.host("count-allocations", RELEASE / "language.pt") == ["1", "4"]


def test_a_long_input_holds_up_its_own_stream_alone(on_device):
    assert on_device.host("interrupt-a-long-input", RELEASE / "language.pt") == [
        f"the step overtook, status {OK}",
        "the state was saved at the end",
    ]


class Waits(nn.Module):
    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return x.float().sum(2, keepdim=True) * (2.0 if bool(x.sum() > -1) else 3.0), x.new_zeros(x.size(0), 1)


class Noisy(nn.Module):
    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return x + torch.randn_like(x), x.new_zeros(x.size(0), 1)


@pytest.mark.gpu
def test_random_ops_of_the_host_work_during_captures_and_after_a_spoiled_one(program):
    good, waits, noisy = RELEASE / "language.pt", save("waits.pt", Waits()), save("noisy.pt", Noisy())
    lines = Program(program.path, program.folder, "cuda").host("capture-beside-random-ops", good, waits, good, noisy)
    assert "waits.pt: a step cannot be captured" in lines.pop(1)
    assert lines == ["ready"] * 3


def test_auto_passes_over_gpus_that_are_too_old_and_says_why(program, build_dir, monkeypatch):
    if b"CPU only" in subprocess.run([program.path, "--version"], capture_output=True).stdout:
        pytest.skip("needs a build with CUDA")
    monkeypatch.setenv("LD_PRELOAD", str(build_dir / "libelman_test_old_gpus.so"))
    result = program.run("generate", RELEASE / "language.pt", device="auto", prompt="the q", tokens=4, top_k=1)
    assert result.stdout == b"the quick"
    assert "running on the CPU, because no GPU here has compute capability 8.0 or later" in result.stderr
    assert "running on the CPU" not in program.run("generate", RELEASE / "language.pt", prompt="t", tokens=1).stderr
