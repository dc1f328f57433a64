"""Files that elman.export made from ordinary models, in the C++ runtime."""

import numpy as np
import pytest
import torch
from torch import nn

import elman
from benchmarks.served_models import export_silero
from tests.cpp_app.helpers import PANGRAM, relative_error, save, weights_of
from tests.cpp_app.test_own_modules import tolerance
from tests.python.causal_models import (
    Apply,
    CellLoop,
    ChannelsFirst,
    ConvLstmGru,
    Denoiser,
    FrontEnd,
    NestedState,
    TemporalBlock,
    TokenModel,
    batch_norm,
    silero_vad,
)
from tests.python.test_accelerate import vowels_between_silences


def run(program, path, x, **flags):
    program("run", path, input=save("x.npy", x.numpy()), output="y.npy", **flags)
    return np.load("y.npy")


def test_a_convolution_lstm_and_gru_equal_their_original_at_any_cut(on_device):
    """Sequence i ends after i steps, so that the runtime cuts the others there too."""
    model, x, lengths = ConvLstmGru(), torch.randn(25, 24, 3), torch.arange(25)
    elman.export(model, "m.pt", example=x[:1, :10])
    expected = model.double()(x.double()).detach() * (torch.arange(24) < lengths[:, None]).unsqueeze(2)
    for seq_len, batch in [(1, 25), (5, 2), (24, 25), (24, 1)]:
        y = run(on_device, "m.pt", x, lengths=save("n.npy", lengths.numpy()), seq_len=seq_len, batch=batch)
        assert max(relative_error(y[row], expected[row]) for row in range(1, 25)) < tolerance(on_device)
    assert on_device("eval", "m.pt", data="x.npy", targets="y.npy", lengths="n.npy", seq_len=7)["rmse"] < tolerance(
        on_device
    )
    assert on_device("bench", "m.pt", streams=3, steps=5)["tokens_per_second"] > 0  # as CUDA graphs on a GPU
    assert "the model takes [T, 3]" in on_device.fails("run", "m.pt", input=save("x.npy", x[..., :2]), output="y.npy")


def test_silero_vad_equals_its_original(on_device):
    vad, speech = silero_vad(), vowels_between_silences()
    audio = torch.stack([speech, 0.3 * speech.roll(5000), speech.flip(0)])
    export_silero(vad, "m.pt")
    expected = vad.audio_forward(audio, 16000).unsqueeze(2)
    for seq_len in (1, 13):
        y = run(on_device, "m.pt", audio.view(3, -1, 512), seq_len=seq_len, batch=2)
        assert relative_error(y, expected) < tolerance(on_device)
    assert on_device("bench", "m.pt", streams=3, steps=5)["tokens_per_second"] > 0


def test_every_stream_starts_from_the_fresh_state(on_device):
    """Two lanes take five sequences, and are reset between them."""
    model, x = NestedState(), torch.randn(5, 9, 3)
    elman.export(model, "m.pt", example=x, state=model.fresh(5))
    expected = model(x, model.fresh(5))[0].detach()
    assert relative_error(run(on_device, "m.pt", x, seq_len=4, batch=2), expected) < tolerance(on_device)


@pytest.mark.parametrize(("make", "dtype"), [(ConvLstmGru, "bfloat16"), (CellLoop, "float16")])
def test_16_bits_set_the_arithmetic(on_device, make, dtype):
    model, x = make(), torch.randn(3, 20, 3)
    elman.export(model, "m.pt", example=x)
    assert 1e-5 < relative_error(run(on_device, "m.pt", x, dtype=dtype, seq_len=1), model(x).detach()) < 1e-2


def test_training_changes_what_the_model_would_learn(on_device):
    def forward(self, x):
        with torch.no_grad():
            x = self.shielded(x)
        return self.inner(x) + self.gru(x, self.h0.expand(-1, x.size(0), -1).contiguous())[0]

    parts = {"shielded": nn.Linear(3, 3), "inner": ConvLstmGru(), "gru": nn.GRU(3, 2, batch_first=True)}
    model, x = Apply(forward, **parts, h0=nn.Parameter(torch.zeros(1, 1, 2))), torch.randn(40, 12, 3)
    y = model.shielded(x)[..., :2].detach().roll(1, 1)
    elman.export(model, "m.pt", example=x)
    files = {"data": save("x.npy", x.numpy()), "targets": save("targets.npy", y.numpy()), "output": "out.pt"}
    on_device("train", "m.pt", **files, steps=150, batch=8, seq_len=6, lr=0.03, warmup=5)
    before, after = weights_of("m.pt"), weights_of("out.pt")
    unchanged = {name for name in before if torch.equal(before[name], after[name])}
    assert unchanged == {"step.model.shielded.weight", "step.model.shielded.bias"}

    error = relative_error(model(x).detach(), y)
    model.load_state_dict(torch.jit.load("out.pt").step.model.state_dict())
    assert relative_error(model(x).detach(), y) < 0.7 * error
    assert relative_error(run(on_device, "out.pt", x, seq_len=5), model(x).detach()) < tolerance(on_device)


def test_a_model_of_tokens_learns_a_text_and_continues_it(on_device):
    def forward(self, x):
        return self.head(self.gru(self.embedding(x))[0])

    model = Apply(
        forward, embedding=nn.Embedding(256, 16), gru=nn.GRU(16, 32, batch_first=True), head=nn.Linear(32, 256)
    )
    elman.export(model, "m.pt", example=torch.tensor([list(b"text")]))
    on_device(
        "train", "m.pt", data=save("text", PANGRAM * 40), output="out.pt", steps=120, batch=4, seq_len=32, lr=0.02
    )
    assert on_device.run("generate", "out.pt", prompt="the quick", tokens=20, temperature=0).stdout == PANGRAM[:29]


def masked():
    """Centred, and causal only while its last tap is zero."""
    conv = nn.Conv1d(3, 4, 3, padding=1)
    conv.weight.data[..., 2] = 0
    return ChannelsFirst(conv)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ChannelsFirst(TemporalBlock(3, 4, 1)), "the module 0.net.3 (Dropout) works otherwise in training"),
        (lambda: ChannelsFirst(nn.Conv1d(3, 4, 1), batch_norm(4)), "the module 1 (BatchNorm1d) works otherwise"),
        (lambda: nn.Sequential(nn.GRU(3, 4, 2, batch_first=True, dropout=0.1)), "the module 0 (GRU) works otherwise"),
        (masked, "keeps it from looking ahead"),
    ],
)
def test_a_file_that_would_not_train_as_its_model_says_why(program, make, cause):
    model, x = make().eval(), torch.randn(20, 5, 3)
    elman.export(model, "m.pt", example=x)
    y = model(x)
    assert relative_error(run(program, "m.pt", x, seq_len=2), (y[0] if isinstance(y, tuple) else y).detach()) < 1e-5
    assert cause in program.fails("train", "m.pt", data="x.npy", targets="y.npy", output="out.pt", steps=1)


def compiled_case(name):
    """The model, the options of export, the file's input and the expected outputs."""
    model = {"conv, lstm and gru": ConvLstmGru, "cell loop": CellLoop, "denoiser": Denoiser}.get(name)
    if model:
        model, x = model().eval(), torch.randn(3, 20, 9 if name == "denoiser" else 3)
        return model, {"example": x}, x, model(x)
    if name == "hop":
        model, x = FrontEnd(), torch.randn(3, 160)
        return model, {"example": x, "hop": 8}, x.view(3, 20, 8), model(x).reshape(3, 20, 6)
    if name == "tokens":
        model, x = TokenModel(), torch.randint(23, (3, 20))
        return model, {"example": x}, x, model(x)[0]
    model, x = NestedState(), torch.randn(3, 20, 3)
    return model, {"example": x, "state": model.fresh(3)}, x, model(x, model.fresh(3))[0]


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "name",
    [
        "conv, lstm and gru",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("cell loop", "denoiser", "hop", "tokens", "state")),
    ],
)
def test_a_pt2_equals_its_original(on_device, name):
    model, options, x, expected = compiled_case(name)
    elman.export(model.to(on_device.device), "m.pt2", **options)
    assert on_device("info", "m.pt2")["streaming"]["stepwise"] == (name == "cell loop")
    for seq_len, batch in [(1, 3), (7, 2)]:
        y = run(on_device, "m.pt2", x, seq_len=seq_len, batch=batch)
        assert relative_error(y, expected.detach()) < tolerance(on_device)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_pt2_of_a_16_bit_model_computes_in_that_type(on_device):
    model, x = ConvLstmGru().to(on_device.device, torch.bfloat16), torch.randn(3, 20, 3)
    elman.export(model, "m.pt2", example=x)
    assert on_device("info", "m.pt2")["dtype"] == "bfloat16"
    assert relative_error(run(on_device, "m.pt2", x, seq_len=7), model.cpu().float()(x).detach()) < 1e-2
