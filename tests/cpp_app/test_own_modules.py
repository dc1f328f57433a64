"""A user's own module that breaks the contract gives right results, or is refused."""

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from tests.cpp_app.helpers import Gru, outputs_of, relative_error, save, weights_of


class Flawed(nn.Module):
    """A GRU with one flaw."""

    def __init__(self, flaw):
        super().__init__()
        self.flaw = flaw
        self.gru = nn.GRU(3, 4, num_layers=2, batch_first=True)
        self.last = torch.zeros(())

    def forward(self, x: Tensor, state: Tensor | None, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = x.new_full([x.size(0), 8], 1.0 if self.flaw == "own start" else 0.0)
        if self.flaw == "attribute":
            x, self.last = x + self.last, x[0, -1, 0]
        if self.flaw == "mixes":
            x = x - x.mean(0)
        if self.flaw == "looks ahead":
            x = x + 0.1 * x.mean(1, keepdim=True)
        if self.flaw == "looks far ahead":
            x = x + nn.functional.pad(x, (0, 0, 0, 700))[:, 700:]
        if self.flaw == "forgets":
            state = torch.zeros_like(state)
        if self.flaw == "state axes":
            y, h = self.gru(x, state.reshape(2, -1, 4))
            return y, h.reshape(-1, 8)
        y, h = self.gru(x, state.unflatten(1, (2, 4)).transpose(0, 1).contiguous())
        return y, h.transpose(0, 1).flatten(1)


def tolerance(program):
    return 2e-3 if program.device == "cuda" else 1e-5  # TF32


@pytest.mark.parametrize(
    ("flaw", "cause"),
    [("attribute", "keeps state in its attributes"), ("mixes", "mixes streams"), ("own start", "zeros than for None")],
)
def test_a_module_that_cannot_be_run_right_is_refused(on_device, flaw, cause):
    line = on_device.fails("info", save("m.pt", Flawed(flaw)))
    assert line.startswith("elman: m.pt: ")
    assert cause in line


@pytest.mark.parametrize("flaw", ["looks ahead", "forgets", "state axes", "ignores lengths"])
def test_ragged_sequences_equal_python_whatever_the_pieces(on_device, rng, flaw):
    model, x, lengths = Flawed(flaw), rng.normal(size=(4, 30, 3)).astype(np.float32), np.array([30, 9, 0, 17])
    expected = np.zeros((4, 30, 4), np.float32)
    for i in np.flatnonzero(lengths):
        expected[i, : lengths[i]] = outputs_of(model, x[None, i, : lengths[i]])
    flags = {"lengths": save("n.npy", lengths), "seq_len": 7, "batch": 3}
    on_device("run", save("m.pt", model), input=save("x.npy", x), output="y.npy", **flags)
    assert relative_error(np.load("y.npy"), expected) < tolerance(on_device)
    assert on_device("eval", "m.pt", data="x.npy", targets="y.npy", **flags)["rmse"] < tolerance(on_device)
    assert on_device("info", "m.pt")["streamable"] == (flaw == "ignores lengths")


def test_a_module_that_looks_ahead_is_not_streamed_and_training_says_so(program, rng):
    model, x = Flawed("looks ahead"), rng.normal(size=(11, 30, 3)).astype(np.float32)
    program("run", save("m.pt", model), input=save("x.npy", x), output="y.npy", seq_len=20, batch=6)
    assert relative_error(np.load("y.npy"), outputs_of(model, x)) < 1e-5
    assert "m.pt: the module cannot be streamed, because it looks ahead" in program.fails("bench", "m.pt")
    flags = {"data": "x.npy", "targets": "y.npy", "steps": 1}
    assert "looks ahead" in program.run("train", "m.pt", **flags, output="cut.pt", seq_len=8).stderr
    assert "warning" not in program.run("train", "m.pt", **flags, output="whole.pt", seq_len=30).stderr


def test_a_module_that_sees_only_a_distant_step_gets_whole_sequences(program, rng):
    model, x = Flawed("looks far ahead"), rng.normal(size=(2, 1200, 3)).astype(np.float32)
    program("run", save("m.pt", model), input=save("x.npy", x), output="y.npy")
    assert relative_error(np.load("y.npy"), outputs_of(model, x)) < 1e-5


def test_rounding_is_not_taken_for_a_flaw(on_device):
    save("m.pt", Gru(nn.Embedding(256, 8), 256))
    for dtype in ("bfloat16", "float16"):
        assert on_device("info", "m.pt", dtype=dtype)["streamable"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*quantiz")
def test_dynamic_quantisation_is_not_taken_for_a_flaw(program):
    save("m.pt", torch.ao.quantization.quantize_dynamic(Gru(nn.Linear(3, 8), 2), {nn.Linear}))
    assert program("info", "m.pt", features=3)["streamable"]


class AnyWidth(nn.Module):
    """Its weights say nothing of its input. With three steps, even tokens get through its first layer."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        x = x.float()
        return self.linear(x[..., :3] + x.mean(-1, keepdim=True)), x.new_zeros(x.size(0), 1)


def test_the_data_settles_a_width_that_was_only_guessed(program, rng):
    model, x = AnyWidth(), rng.normal(size=(20, 4, 5)).astype(np.float32)
    program("run", save("m.pt", model), input=save("x.npy", x), output="y.npy")
    assert relative_error(np.load("y.npy"), outputs_of(model, x)) < 1e-5
    assert program("eval", "m.pt", data="x.npy", targets="y.npy")["rmse"] < 1e-5
    assert program("train", "m.pt", data="x.npy", targets="y.npy", output="out.pt", steps=1)["skipped"] == 0
    assert "the model takes [T, 3]" in program.fails("run", "m.pt", input="x.npy", output="y.npy", features=3)
    assert "the model takes [T, 3]" in program.fails("run", "m.pt", input=save("x.npy", x[..., :2]), output="y.npy")


class FamiliarNames(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(2, 3))
        for name, value in {"input_mean": 0.0, "input_std": 1.0, "target_mean": 0.0, "target_std": 1.0}.items():
            self.register_buffer(name, torch.full((3 if "input" in name else 2,), value))

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        y = nn.functional.linear(x, self.scale) * 0 + self.scale.element_size()
        return y, x.new_zeros(x.size(0), 1)


def test_nothing_goes_by_the_names_of_a_users_tensors(program, rng):
    model, x = FamiliarNames(), save("x.npy", rng.normal(5, size=(300, 3)))
    program("run", save("m.pt", model), input=x, output="y.npy", dtype="bfloat16")
    assert np.load("y.npy")[0].tolist() == [2, 2]  # bytes
    program("train", "m.pt", data=x, targets="y.npy", output="out.pt", steps=1, warmup=1, lr=1, weight_decay=0.5)
    assert weights_of("out.pt")["input_mean"].tolist() == [0, 0, 0]
    torch.testing.assert_close(weights_of("out.pt")["scale"], model.scale.detach() / 2)


class Subclass(elman.nn.SequenceModel):
    pass


class Wrapper(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.inner(x, state)


def test_elmans_statistics_stay_float32_inside_a_users_module(program):
    inner = Subclass("s5", 3, 2, 8, 1)
    inner.target_mean.fill_(100_001)
    inner.target_std.fill_(1e-3)
    program("run", save("m.pt", Wrapper(inner)), input=save("x.npy", np.ones((4, 3))), output="y.npy", dtype="bfloat16")
    assert np.load("y.npy") == pytest.approx(np.full((4, 2), 100_001), abs=0.1)
