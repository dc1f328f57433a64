"""The CPU's native step: whole models equal their own code, and a model that has none says why."""

import os
import sys

import pytest
import torch
from torch import Tensor, nn

import elman
from benchmarks.served_models import export_silero, gru_described_as_e63
from tests.cpp_app.helpers import RELEASE, ROOT, natively, outputs_of, relative_error, save
from tests.ops.test_instruction_sets import INSTRUCTION_SETS, skip_unless_narrower
from tests.python.causal_models import Denoiser, NestedState, TokenModel, silero_vad
from tests.python.helpers import CELLS, language_model, run, sequence_model
from tests.python.test_accelerate import vowels_between_silences
from tests.python.test_export import MODELS


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("options", [{}, {"conv": 0, "mlp": 0}], ids=["conv-mlp", "plain"])
def test_each_cell_in_a_language_model(cell, options, path):
    model, x = language_model(cell, **options), torch.randint(19, (3, 12))
    assert relative_error(natively(save(path, model), x), outputs_of(model.double(), x)) < 1e-5


@pytest.mark.parametrize("cell", CELLS)
def test_each_cell_in_a_sequence_model(cell, path):
    model, x = sequence_model(cell), torch.rand(3, 12, 4)
    assert relative_error(natively(save(path, model), x), outputs_of(model.double(), x.double())) < 1e-5


@pytest.mark.parametrize(("cell", "options"), [("slstm", {"heads": 3}), ("e63m", {"slots": 17}), ("e63", {})])
def test_a_model_wider_than_a_panel(cell, options, path):
    model, x = elman.nn.LanguageModel(cell, 150, 2, 301, **options), torch.randint(301, (2, 6))
    assert relative_error(natively(save(path, model), x), outputs_of(model.double(), x)) < 1e-5


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bits_round_the_weights_and_nothing_else(cell, dtype, path):
    model, x = language_model(cell), torch.randint(19, (3, 12))
    actual = natively(save(path, model), x, dtype=dtype)
    assert relative_error(actual, outputs_of(model, x)) > 1e-4
    tolerance = 1e-2 if cell == "s5" else 1e-5  # its matrix is B times a gain, which is rounded again
    assert relative_error(actual, outputs_of(model.to(dtype).double(), x)) < tolerance


@pytest.mark.parametrize("streams", [1, 2, 5, 7, 13, 49, 200])
def test_any_number_of_streams(streams, path):
    model, x = language_model("e63"), torch.randint(19, (streams, 3))
    for actual, expected in zip(natively(save(path, model), x), outputs_of(model.double(), x), strict=True):
        assert relative_error(actual, expected) < 1e-5


EXPORTED = {name: (make, torch.randn(5, 14, 3)) for name, (make, _) in MODELS.items()}
EXPORTED |= {"denoiser": (Denoiser, torch.randn(3, 8, 9)), "tokens": (TokenModel, torch.randint(23, (3, 8)))}


@pytest.mark.parametrize("name", EXPORTED)
def test_an_exported_model(name, path):
    make, x = EXPORTED[name]
    model = make().eval()
    elman.export(model, path, example=x[:1])
    y = model(x)
    assert relative_error(natively(path, x), (y if isinstance(y, Tensor) else y[0]).detach()) < 1e-5


def test_silero_vad(path):
    vad, speech = silero_vad(), vowels_between_silences()
    audio = torch.stack([speech, 0.3 * speech.roll(5000), speech.flip(0)])
    export_silero(vad, path)
    assert relative_error(natively(path, audio.view(3, -1, 512))[..., 0], vad.audio_forward(audio, 16000)) < 1e-5


def test_the_step_follows_the_code_and_not_the_description(path):
    model, x = gru_described_as_e63(8, 2), torch.randint(256, (2, 9))
    assert relative_error(natively(save(path, model), x), outputs_of(model, x)) < 1e-5


@pytest.mark.parametrize("name", INSTRUCTION_SETS[:-1])
def test_narrower_instruction_set(name):
    skip_unless_narrower(name)
    tests = [
        f"{__file__}::test_{test}"
        for test in ("a_model_wider_than_a_panel", "16_bits_round_the_weights_and_nothing_else")
    ]
    tests.append(ROOT / "tests" / "cpp_app" / "test_native_rules.py")
    run(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, env=os.environ | {"ELMAN_CPU": name})


class Running(nn.Module):
    """A running sum of what `change` makes of each step."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(3))

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        total = torch.zeros_like(x[:, 0]) if state is None else state
        outputs: list[Tensor] = []
        for step in x.unbind(1):
            total = total + self.change(step * self.weight)
            outputs.append(total)
        return torch.stack(outputs, 1), total


class Sorts(Running):
    def change(self, x: Tensor) -> Tensor:
        return x.sort(1)[0]


class BranchesOnAValue(Running):
    """The branch is one that no trial at loading takes."""

    def change(self, x: Tensor) -> Tensor:
        return x.clamp(max=1000.0) if bool(x.max() > 1000) else x


class ReadsANumber(Running):
    def change(self, x: Tensor) -> Tensor:
        return torch.stack([row * (0.5 if float(row[0]) > 1000 else 1.0) for row in x.unbind(0)])


class ReadsAList(Running):
    def change(self, x: Tensor) -> Tensor:
        firsts: list[float] = x[:, 0].tolist()
        return x * torch.tensor([0.5 if first > 1000 else 1.0 for first in firsts]).unsqueeze(1)


class ComputesInDouble(Running):
    def change(self, x: Tensor) -> Tensor:
        return x.double().square().float()


class ComputesInIntegers(Running):
    def change(self, x: Tensor) -> Tensor:
        return x.long().float()


class MultipliesTwoInputs(Running):
    def change(self, x: Tensor) -> Tensor:
        return 1e-6 * (x.unsqueeze(1) @ x.unsqueeze(2))[:, 0] + x


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Sorts, "it calls aten::sort"),
        (BranchesOnAValue, "it calls aten::max"),
        (ReadsANumber, "it calls aten::_local_scalar_dense"),
        (ReadsAList, "it calls prim::tolist"),
        (ComputesInDouble, "it computes in float64"),
        (ComputesInIntegers, "it computes in int64"),
        (MultipliesTwoInputs, "it calls aten::matmul with a weight or an index that depends on the input"),
    ],
)
def test_a_model_with_no_native_step_says_why_and_runs_its_own_code(kind, cause, path):
    model, x = kind(), torch.randn(1, 6, 3)
    x[:, 3] = 1e5
    streams = elman.Streams(save(path, model), 1, "cpu", features=3)
    assert streams.info.why_not_native == cause
    assert relative_error([streams.advance({0: step})[0][0] for step in x[0]], outputs_of(model, x)[0]) < 1e-6


class SingleStreamsDiffer(Running):
    """Loading tries two streams and more at a time, and records one."""

    def change(self, x: Tensor) -> Tensor:
        return x * 1.01 if x.size(0) == 1 else x


def test_a_recording_that_differs_from_the_code_is_not_used(program):
    info = program("info", save("m.pt", SingleStreamsDiffer()), features=3)
    assert info["step"] == "scripted"


def test_the_program_says_which_step_a_model_takes(on_device):
    info = on_device("info", RELEASE / "language.pt")
    assert (info["step"], info.get("why_not_native")) == ("native", None)
    assert on_device("bench", RELEASE / "language.pt", steps=2)["step"] == info["step"]
    assert on_device("bench", RELEASE / "language.pt", steps=2, no_native_step=True)["step"] == "scripted"

    model = NestedState()
    elman.export(model, "m.pt", example=torch.randn(2, 5, 3), state=model.fresh(2))
    assert on_device("info", "m.pt")["step"] == "scripted"


def test_a_state_moves_between_the_native_step_and_the_models_code(rng, device):
    x = rng.integers(256, size=30)
    both = [elman.Streams(RELEASE / "language.pt", 1, device, native_step=native) for native in (True, False)]
    assert [streams.info.why_not_native for streams in both] == ["", "it was turned off"]
    outputs = []
    for i, token in enumerate(x):
        both[i % 2].restore(0, both[1 - i % 2].save(0))
        outputs.append(both[i % 2].advance({0: [token]})[0][0])
    assert relative_error(outputs, outputs_of(elman.load(RELEASE / "language.pt"), x[None])[0]) < 1e-5
