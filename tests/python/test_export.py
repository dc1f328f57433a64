"""elman.export with an example: the file equals the original in any pieces, or the model is refused by name."""

import math
import re

import pytest
import torch
from torch import nn
from torch.nn import functional

import elman
from benchmarks.served_models import export_silero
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
    left_pad,
    silero_vad,
)
from tests.python.helpers import CELLS, assert_same, sequence_model, small_options, snippets
from tests.python.test_accelerate import vowels_between_silences
from tests.python.test_files import description_of

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning", "error:.*(magnifies|one step at a time)")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@torch.no_grad()
def in_pieces(path, x, sizes=(1, 1, 5, 2, 1, 11)):
    """The file's outputs for `x`, cut at those sizes."""
    module, state, outputs = torch.jit.load(path), None, []
    for piece in x.split([*sizes, x.size(1) - sum(sizes)], 1):
        y, state = module(piece, state)
        outputs.append(y)
    return torch.cat(outputs, 1)


def check_streams(model, path, width=3):
    """Exports with a bare example, and compares at other sizes and on other values. Returns the description."""
    elman.export(model, path, example=torch.zeros(1, 6, width))
    x = torch.randn(5, 30, width)
    y = model.eval()(x)
    assert_same(in_pieces(path, x), y if isinstance(y, torch.Tensor) else y[0], 1e-5)
    return description_of(path)


def first(layer):
    return Apply(lambda self, x: self.layer(x)[0], layer=layer)


def time_major(layer):
    return Apply(lambda self, x: self.layer(x.transpose(0, 1))[0].transpose(0, 1), layer=layer)


def learned_start():
    def forward(self, x):
        return self.gru(x, self.h0.expand(-1, x.size(0), -1).contiguous())[0]

    return Apply(forward, gru=nn.GRU(3, 4, batch_first=True), h0=nn.Parameter(torch.randn(1, 1, 4)))


def padded_by_hand(pad):
    return ChannelsFirst(Apply(lambda _, x: torch.cat([pad(x), x], dim=-1)), nn.Conv1d(3, 4, 3))


def written_for_a_gpu():
    def forward(self, x):
        return self.gru(x.cuda(), torch.zeros(1, x.size(0), 4, device="cuda").to("cuda:0"))[0]

    return Apply(forward, gru=nn.GRU(3, 4, batch_first=True))


# Each model, and the size of its state.
MODELS = {
    "conv, lstm and gru": (ConvLstmGru, 3 * 4 + 8 * 4 + 4 * 12 + 6),
    "bare lstm": (lambda: nn.LSTM(3, 5, 2, batch_first=True, proj_size=2), 2 * (2 + 5)),
    "relu rnn": (lambda: first(nn.RNN(3, 4, nonlinearity="relu", batch_first=True)), 4),
    "our lstm": (lambda: time_major(elman.nn.LSTM(3, 4, 2)), 16),
    "our bare rnn": (lambda: elman.nn.RNN("e63", 3, 4, 2, batch_first=True), 8),
    "our model within": (
        lambda: Apply(lambda self, x: self.inner(x[..., [0, 1, 2, 2]])[0], inner=sequence_model("gru")),
        28,
    ),
    "one layer twice": (
        lambda: Apply(lambda self, x: self.gru(self.gru(x)[0])[0], gru=nn.GRU(3, 3, batch_first=True)),
        6,
    ),
    "learned start": (learned_start, 4 + 1),
    "cell loop": (CellLoop, 3 * 2 + 2 * 5 + 2 + 1),
    "tcn": (lambda: ChannelsFirst(TemporalBlock(3, 4, 1), TemporalBlock(4, 4, 8)), 3 * 2 + 4 * 16),
    "replicate": (lambda: ChannelsFirst(nn.ReplicationPad1d((4, 0)), nn.AvgPool1d(5, 1), batch_norm(3)), 3 * 4 + 1),
    "running maximum": (lambda: ChannelsFirst(left_pad(3, -torch.inf), nn.MaxPool1d(4, 1)), 3 * 3 + 1),
    "zeros by hand": (lambda: padded_by_hand(lambda x: x.new_zeros(x.size(0), 3, 2)), 3 * 2),
    "first step by hand": (lambda: padded_by_hand(lambda x: x[..., :1].repeat(1, 1, 2)), 3 * 2 + 1),
    "shift": (lambda: Apply(lambda _, x: x - functional.pad(x, (0, 0, 1, -1))), 3),
    "no state": (lambda: nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4)), 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_file_equals_the_model_in_pieces(name, path):
    make, state_size = MODELS[name]
    model = make()
    description = check_streams(model, path)
    assert description["state_size"] == state_size
    assert ("why_not_trainable" in description) == (name in ("tcn", "replicate"))  # a dropout, a batch norm


@pytest.mark.parametrize("cell", CELLS)
def test_each_of_our_cells_is_carried(cell, path):
    layer = CELLS[cell](3, 4, **small_options(cell))
    assert check_streams(time_major(layer), path)["state_size"] == layer._state_size()


def test_a_model_in_two_dimensions_carries_time_and_not_frequency(path):
    assert check_streams(Denoiser(), path, width=9)["state_size"] == 9 + 5 * 4 + 4 * 2 * 5


def test_under_accelerate_and_inference_mode_the_file_keeps_pytorchs_ops(path):
    model = ConvLstmGru()
    with elman.accelerate() as handle, torch.inference_mode():
        check_streams(model, path)
    assert "Elman" in handle.report()
    kinds = {node.kind() for node in torch.jit.load(path).step.graph.nodes()}
    assert {"aten::lstm", "aten::gru"} <= kinds


def test_a_model_that_names_the_gpu_runs_anywhere(path):
    model, x = written_for_a_gpu(), torch.randn(2, 30, 3)
    elman.export(model, path, example=x)
    assert_same(in_pieces(path, x), model.gru(x)[0])


def test_the_file_holds_no_device_and_no_number_as_a_tensor(path):
    """Loading moves constant tensors to the GPU, where arithmetic on sizes would wait for it."""

    def forward(_, x):
        earlier = functional.pad(x + x.new_ones(3), (0, 0, 2, 1))[:, : x.size(1) + 1 - 1]
        return 0.5 * earlier[..., :2] * torch.ones(2, device=x.device)

    elman.export(nn.Sequential(nn.Sequential(Apply(forward))), path, example=torch.zeros(1, 6, 3))
    module = torch.jit.load(path)
    graph = module.inlined_graph
    kinds = {node.output().type().kind() for node in graph.findAllNodes("prim::Constant")}
    assert "IntType" in kinds
    assert not kinds & {"DeviceObjType", "TensorType"}
    y, state = module(torch.empty(2, 9, 3, device="meta"))
    assert (y.is_meta, state.is_meta, y.shape) == (True, True, (2, 9, 2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_model_from_any_device_and_type_is_left_as_it_is(device, dtype, path):
    model, x = ConvLstmGru().to(device, dtype), torch.randn(2, 30, 3)
    before = torch.get_rng_state()
    elman.export(model, path, example=x.to(device, dtype))
    assert (model.training, model.head.weight.device.type, model.head.weight.dtype) == (True, device, dtype)
    assert torch.equal(torch.get_rng_state(), before)
    assert_same(in_pieces(path, x), model.cpu().float()(x))


def test_tokens(path):
    model, x = TokenModel(), torch.randint(23, (4, 30))
    elman.export(model, path, example=torch.zeros(1, 5, dtype=torch.int32))
    assert_same(in_pieces(path, x), model(x)[0])
    assert description_of(path) == {
        "format_version": 1,
        "class": "TokenModel",
        "input": "tokens",
        "task": "language",
        "vocab_size": 23,
        "outputs": 23,
        "state_size": 8 + 2 * 8,
        "streaming": {"frames": False, "hop": 1, "stepwise": False},
    }
    with pytest.raises(ValueError, match=r"a trace of a TokenModel, whose weights elman\.load_weights reads"):
        elman.load(path)


@pytest.mark.parametrize(("make", "width"), [(ConvLstmGru, 3), (Denoiser, 9), (lambda: sequence_model("s5"), 4)])
def test_the_weights_of_a_file_go_back_into_the_original(make, width, path):
    model, other = make().eval(), make()
    elman.export(model, path, example=torch.rand(1, 6, width))
    other.load_state_dict(elman.load_weights(path))
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_hop_flattens_inputs_and_outputs_in_order(path):
    model, audio = FrontEnd(), torch.randn(3, 30 * 16)
    elman.export(model, path, example=audio[:1, :64], hop=16)
    assert_same(in_pieces(path, audio.view(3, 30, 16)), model(audio).reshape(3, 30, 4 * 3))
    model, x = ChannelsFirst(left_pad(1), nn.Conv1d(3, 5, 3, 2)), torch.randn(2, 60, 3)
    elman.export(model, path, example=x, hop=2)
    assert_same(in_pieces(path, x.view(2, 30, 6)), model(x))


def test_a_model_that_computes_with_its_length_in_python_takes_single_steps(path):
    def forward(self, x):
        whole = 2 * math.ceil(int(x.size(1)) / 2)
        return self.inner(x[:, :whole])

    model, x = Apply(forward, inner=ChannelsFirst(left_pad(1), nn.Conv1d(3, 5, 3, 2))), torch.randn(2, 60, 3)
    with pytest.warns(UserWarning, match="model.pt takes one step at a time") as caught:
        elman.export(model, path, example=x, hop=2)
    assert caught[0].filename == __file__
    assert_same(in_pieces(path, x.view(2, 30, 6)), model(x))


def test_outputs_with_a_value_for_each_step_are_joined(path):
    def forward(self, x):
        y, h = self.gru(x)
        return {"channels first": y.transpose(1, 2), "last": h, "one": y.sum(2), "rows": y.reshape(-1, 4)}

    model, x = Apply(forward, gru=nn.GRU(3, 4, batch_first=True)), torch.randn(2, 30, 3)
    elman.export(model, path, example=x)
    y = model.gru(x)[0]
    assert_same(in_pieces(path, x), torch.cat([y, y.sum(2, keepdim=True), y], 2))


@pytest.mark.parametrize("batch", [1, 2, 3])
def test_a_nested_state_that_is_not_zeros(batch, path):
    """Each of those batches is as long as some other axis of the state."""
    model, x = NestedState(), torch.randn(5, 30, 3)
    elman.export(model, path, example=x[:batch], state=model.fresh(batch))
    assert_same(in_pieces(path, x), model(x, model.fresh(5))[0], 1e-6)


class Leaky(nn.Module):
    """One frame a call. The padding runs along the frame, and carries nothing."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(5, 2)

    def forward(self, x: torch.Tensor, state: list[torch.Tensor]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        level = state[0].t() * 0.9 + self.linear(functional.pad(x, (2, 0)))
        return level.tanh(), [level.t()]


@pytest.mark.parametrize("prepare", [lambda model: model, torch.jit.script], ids=["eager", "scripted"])
def test_frames(prepare, path):
    model, x = Leaky(), torch.randn(4, 30, 3)
    elman.export(prepare(model), path, example=x[:2, 0], state=[torch.ones(2, 2)], frames=True)
    state, expected = [torch.ones(2, 4)], []
    for frame in x.unbind(1):
        y, state = model(frame, state)
        expected.append(y)
    assert_same(in_pieces(path, x), torch.stack(expected, 1))
    assert all(parameter.requires_grad for parameter in torch.jit.load(path).parameters())


def test_one_of_pytorchs_cells_takes_frames(path):
    cell, layer, x = nn.LSTMCell(3, 4), nn.LSTM(3, 4, batch_first=True), torch.randn(2, 30, 3)
    cell.load_state_dict({name.removesuffix("_l0"): weight for name, weight in layer.state_dict().items()})
    elman.export(cell, path, example=x[:, 0], frames=True)
    assert_same(in_pieces(path, x), layer(x)[0])


def test_silero_vad_equals_its_original(path):
    vad, speech = silero_vad(), vowels_between_silences()
    audio = torch.stack([speech, 0.3 * speech.roll(5000)])
    expected = vad.audio_forward(audio, 16000).unsqueeze(2)
    assert expected.min() < 0.1 < 0.9 < expected.max()

    export_silero(vad, path)
    torch.testing.assert_close(in_pieces(path, audio.view(2, -1, 512)), expected, rtol=0, atol=1e-5)
    assert [description_of(path)[key] for key in ("features", "outputs", "state_size")] == [512, 1, 64 + 256]

    elman.export(vad._model, path, example=torch.zeros(1, 576), frames=True)  # the caller brings the context
    windows = functional.pad(audio, (64, 0)).unfold(1, 576, 512)
    torch.testing.assert_close(in_pieces(path, windows), expected, rtol=0, atol=1e-5)


def test_one_of_our_models_keeps_its_own_description(path):
    elman.export(sequence_model("e63"), path, example=torch.zeros(1, 2, 4))
    assert isinstance(elman.load(path), elman.nn.SequenceModel)
    with pytest.raises(ValueError, match=r"x must have shape \[B, T, 4\]"):
        elman.export(sequence_model("e63"), path, example=torch.zeros(1, 2, 5))


def attention(causal):
    def forward(self, x):
        mask = torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1) if causal else None
        return self.layer(x, x, x, attn_mask=mask)[0]

    return Apply(forward, layer=nn.MultiheadAttention(3, 1, batch_first=True))


def own_loop(_, x):
    h, outputs = torch.zeros_like(x[:, 0]), []
    for step in x.unbind(1):
        h = (h + step).tanh()
        outputs.append(h)
    return torch.stack(outputs, 1)


def remembers(self, x):
    self.last = x + 0.5 * self.last.mean()
    return self.last


AHEAD, MIXES, PAST = "looks ahead", "mixes streams", "gives other results in pieces"
FLAWS = {
    "bidirectional": (lambda: first(nn.LSTM(3, 4, batch_first=True, bidirectional=True)), r"\.layer \(LSTM\)", AHEAD),
    "our reverse": (lambda: time_major(elman.nn.E61(3, 3, reverse=True)), r"\.layer \(E61\)", AHEAD),
    "centred": (lambda: ChannelsFirst(nn.Conv1d(3, 3, 3, padding=1)), r"\.0 \(Conv1d\)", AHEAD),
    "same": (lambda: ChannelsFirst(nn.Conv1d(3, 3, 3, padding="same")), r"\.0 \(Conv1d\)", AHEAD),
    "centred and wide": (lambda: ChannelsFirst(nn.Conv1d(3, 3, 3, 1, 2000, 2000)), r"\.0 \(Conv1d\)", AHEAD),
    "no padding": (lambda: ChannelsFirst(nn.Conv1d(3, 3, 3)), r"\.0 \(Conv1d\)", AHEAD),
    "norm over time": (lambda: ChannelsFirst(nn.GroupNorm(1, 3)), r"\.0 \(GroupNorm\)", AHEAD),
    "faintly": (lambda: Apply(lambda _, x: x + 1e-3 * x.roll(-1, 1)), r" \(Apply\)", AHEAD),
    "attention": (lambda: attention(causal=False), r"\.layer \(MultiheadAttention\)", AHEAD),
    "batch statistics": (lambda: ChannelsFirst(nn.BatchNorm1d(3, track_running_stats=False)), r"\.0 \(Batch.*", MIXES),
    "time-major": (lambda: first(nn.LSTM(3, 4)), r"\.layer \(LSTM\)", MIXES),
    "before a child": (lambda: Apply(lambda self, x: self.f(x - x.mean(0)), f=nn.Linear(3, 3)), r" \(Apply\)", MIXES),
    "causal attention": (lambda: attention(causal=True), r"\.layer \(MultiheadAttention\)", PAST),
    "position": (lambda: Apply(lambda _, x: x + torch.arange(x.size(1))[:, None].sin()), r" \(Apply\)", PAST),
    "own loop": (lambda: Apply(own_loop), r" \(Apply\)", PAST),
    "scripted": (lambda: torch.jit.script(ChannelsFirstConv()), r" \(ChannelsFirstConv\)", PAST),
    "stride": (lambda: ChannelsFirst(left_pad(1), nn.Conv1d(3, 3, 3, 2)), r"\.1 \(Conv1d\)", "strides over time.*hop="),
    "attribute": (lambda: Apply(remembers, last=torch.zeros(())), r" \(Apply\)", ".*state in its attributes"),
    "random": (lambda: Apply(lambda _, x: functional.dropout(x)), r" \(Apply\)", ".*random numbers"),
    "branch": (lambda: Apply(lambda _, x: x / 100 if x.max() > 100 else x), r" \(Apply\)", "reads values"),
}


class ChannelsFirstConv(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 3, 2)

    def forward(self, x):
        return self.conv(functional.pad(x.transpose(1, 2), (1, 0))).transpose(1, 2)


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_model_that_cannot_stream_is_refused_with_the_modules_name(flaw, path):
    make, name, cause = FLAWS[flaw]
    model = nn.Sequential(first(nn.GRU(3, 3, batch_first=True)), make(), nn.Tanh())
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=f"^the module 1{name} {cause}"):
        elman.export(model, path, example=torch.randn(2, 8, 3))
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(("flaw", "cause"), [(lambda x: x.roll(-1, 1), AHEAD), (lambda x: x.cumsum(1), PAST)])
def test_a_large_output_hides_no_flaw_in_a_small_one(flaw, cause, path):
    with pytest.raises(ValueError, match=cause):
        elman.export(Apply(lambda _, x: torch.cat([1e6 * x, 1e-3 * flaw(x)], 2)), path, example=torch.ones(1, 5, 3))


def test_a_flaw_that_later_layers_fade_is_still_named(path):
    model = nn.Sequential(ChannelsFirst(nn.Conv1d(3, 3, 3, padding=1)), first(nn.LSTM(3, 32, 8, batch_first=True)))
    with pytest.raises(ValueError, match=r"0\.0 \(Conv1d\) looks ahead"):
        elman.export(model, path, example=torch.ones(1, 5, 3))


@pytest.mark.parametrize("seed", range(4))
def test_chaos_is_not_taken_for_a_flaw_and_hides_none(seed, path):
    """With these weights, rounding alone changes every output after some hundred steps."""
    torch.manual_seed(seed)
    layer, x = nn.RNN(3, 128, batch_first=True), torch.randn(2, 21, 3)
    nn.init.normal_(layer.weight_hh_l0, std=3 / 128**0.5)
    with pytest.warns(UserWarning, match="magnifies rounding"):
        elman.export(layer, path, example=x)
    assert_same(in_pieces(path, x, sizes=(1, 1, 5, 2)), layer(x)[0])
    with pytest.raises(ValueError, match=PAST):
        elman.export(nn.Sequential(first(layer), Apply(lambda _, x: x + 0.01 * x.cumsum(1))), path, example=x)


class WithState(Apply):
    def forward(self, x, state):
        return self.function(x, state)


class OnlyState(nn.Module):
    def forward(self, x, h=None):
        return x if h is None else x + h


X, H = torch.ones(2, 5, 3), torch.zeros(2, 3)
KEEPS = WithState(lambda x, h: (x + h[:, None], h))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Tanh(), {"example": X.numpy()}, "example must be a tensor"),
        (nn.Tanh(), {"example": X.long()}, "example must be features [B, T, F] or tokens [B, T], but is torch.int64"),
        (nn.Tanh(), {"example": X * torch.nan}, "not finite"),
        (nn.Tanh(), {"example": None, "frames": True}, "need example="),
        (nn.Tanh(), {"hop": 0}, "hop must be at least 1"),
        (nn.Tanh(), {"hop": 2, "frames": True}, "hop must be 1 with frames"),
        (nn.Tanh(), {"example": H.long(), "hop": 2}, "hop must be 1 for tokens"),
        (nn.LazyLinear(2), {}, "lazy parameters"),
        (OnlyState(), {"example": H, "frames": True}, "must return the pair (y, state)"),
        (nn.Linear(4, 2), {}, "model(example) fails"),
        (nn.Conv1d(5, 2, 1), {}, "must take [B, T, ...] of any size"),
        (Apply(lambda _, x: x[:, -1]), {}, "an output for each step"),
        (Apply(lambda _, x: functional.pad(x, (0, 0, 1, 0))), {}, "5 steps of input give 6 of output"),
        (Apply(lambda _, x: x * 0), {}, "nothing can be checked"),
        (Apply(lambda _, x: (-x).log()), {}, "outputs are not finite"),
        (Apply(lambda _, x: x.reshape(len(x), -1).view(len(x), -1, 3)), {}, "as len(x)"),
        (KEEPS, {}, "model(example, None) fails"),
        (KEEPS, {"state": torch.eye(2, 3)}, "state differs from row to row"),
        (WithState(lambda x, h: x), {"state": H}, "must return the pair (y, state), but it returns a Tensor"),
        (WithState(lambda x, h: (x, torch.cat([h, x], 1))), {"state": X}, "must keep its size"),
        (WithState(lambda x, h: (x + h[1], (h[0], h[1] + 1))), {"state": (H, 0)}, "state[1] is of type int"),
        (WithState(lambda x, h: (x + h, h + 1)), {"state": torch.zeros(())}, "no axis for the batch"),
        (WithState(lambda x, h: (x + (1 if h is None else h), x[:, :1] * 0)), {}, "pass the fresh state"),
        (WithState(lambda x, h: (x, h - torch.inf)), {"state": H}, "state holds a value that is not finite"),
        (WithState(lambda x, h: (x + h.mean(0), x)), {"example": H, "state": H, "frames": True}, "mixes streams"),
    ],
)
def test_a_wrong_call_names_its_cause(model, options, message, path):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        elman.export(model, path, **{"example": X, **options})
    assert not list(path.parent.iterdir())


def test_a_scripted_model_has_no_pt2(tmp_path):
    with pytest.raises(TypeError, match="needs an eager model"):
        elman.export(nn.Sequential(torch.jit.script(nn.Linear(3, 2))), tmp_path / "model.pt2", example=X)


def test_the_snippets_of_the_manual_run_in_order(tmp_path, monkeypatch):
    silero_vad()
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    exec("\n".join(snippets("export.md", "python")), {})
    torch.set_num_threads(threads)  # importing silero_vad sets it to 1
    assert [description_of("front.pt")[key] for key in ("features", "outputs")] == [320, 2 * 16]
