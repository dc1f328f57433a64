"""elman.accelerate(): PyTorch's own layers give the same results on our kernels, and all else still works."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor

import elman
from tests.python.classic import (
    FORMS,
    QUIET,
    converted,
    each_kind,
    every_option,
    inputs_for,
    real_tensors,
    recorded_ops,
    results,
)
from tests.python.helpers import ROOT, TOLERANCE, assert_same, gradients, run_python

pytestmark = QUIET


def is_accelerated():
    with recorded_ops() as names:
        nn.GRU(5, 7)(torch.randn(6, 4, 5))
    return "elman::gru" in names


def routes(handle):
    return {line.split(": ", 1)[1] for line in handle.report().splitlines()}


@each_kind
@pytest.mark.parametrize("form", FORMS)
def test_a_layer_gives_the_same_results_with_every_option(kind, form, device):
    for options in every_option(kind):
        layer = kind(5, 7, **options, device=device)
        inputs = inputs_for(layer, form)
        with elman.accelerate() as handle:
            actual = results(layer, *inputs)
        expected = results(layer, *inputs)
        assert_same(actual, expected)
        assert actual[0].stride() == expected[0].stride() or form == "unbatched"
        assert routes(handle) == {"Elman, persistent" if device == "cuda" else "Elman, stepwise"}


def test_pytorch_keeps_a_layer_that_it_runs_more_quickly(device):
    hidden, dtype = (8, torch.float64) if device == "cuda" else (128, torch.float32)
    layer = nn.LSTM(5, hidden, device=device, dtype=dtype)
    with elman.accelerate() as handle:
        layer(torch.randn(6, 4, 5, device=device, dtype=dtype))
    assert routes(handle) == {"PyTorch, because it is quicker at this shape"}


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("grad", [False, True])
def test_a_cell_gives_the_same_results(kind, bias, grad, device):
    cell = kind(32, 48, bias, device=device)
    x, h, c = (torch.randn(2, size, device=device, requires_grad=True) for size in (32, 48, 48))
    inputs = x, (h, c) if kind is nn.LSTMCell else h
    run = results if grad else torch.no_grad()(lambda cell, *inputs: real_tensors(cell(*inputs)))
    with elman.accelerate() as handle:
        actual = run(cell, *inputs)
    assert_same(actual, run(cell, *inputs))
    assert "_cell T=1 B=2 I=32 H=48 float32" in handle.report()
    assert not actual[0].detach_().requires_grad


@each_kind
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_eager_and_scripted_calls_go_through_our_op(kind, mode, device):
    layer = kind(5, 7, device=device)
    x, _ = inputs_for(layer)
    traced, expected = torch.jit.trace(layer, x), layer(x)
    for runner in (layer, traced):
        with elman.accelerate(), mode(), recorded_ops() as names:
            actual = runner(x)
        assert f"elman::{layer.mode.lower()}" in names
        assert_same(actual, expected)
        for state in real_tensors(actual[1]):
            state.detach_()


@each_kind
def test_dropout_acts_only_in_training(kind):
    layer = kind(5, 7, 2, dropout=0.5)
    x, _ = inputs_for(layer)
    for training in (True, False):
        torch.manual_seed(2)
        with torch.backends.mkldnn.flags(enabled=False):
            expected = layer.train(training)(x)
        torch.manual_seed(2)
        with elman.accelerate():
            assert_same(layer(x), expected)


@each_kind
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_16_bits_and_autocast(kind, dtype, device):
    layer = kind(5, 7, device=device).to(dtype).float()
    inputs = converted(converted(inputs_for(layer), dtype), torch.float32)
    expected = layer(*inputs)
    with elman.accelerate():
        with torch.autocast(device, dtype):
            automatic = layer(*inputs)
        cast = layer.to(dtype)(*converted(inputs, dtype))
    for (y, last), state_type in [(automatic, torch.float32), (cast, dtype)]:
        assert (y.dtype, real_tensors(last)[0].dtype) == (dtype, state_type)
        assert_same((y, last), expected, TOLERANCE[dtype])


def second_derivative(layer, x):
    (slope,) = torch.autograd.grad(layer(x)[0].square().sum(), x, create_graph=True)
    return gradients([slope], layer.parameters())


def batched_gradients(layer, x):
    y = layer(x)[0]
    return torch.autograd.grad(y, x, torch.stack([y, y.cos()]).detach(), is_grads_batched=True)


def forward_mode(layer, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, torch.ones_like(x)))[0]).tangent


def func_grad(layer, x):
    return torch.func.grad(lambda x: layer(x)[0].square().sum())(x)


def func_grad_beside_the_layer(layer, x):
    return torch.func.grad(lambda scale: (scale * layer(x)[0]).sum())(x.new_ones(()))


def func_jvp(layer, x):
    return torch.func.jvp(lambda x: layer(x)[0], (x,), (torch.ones_like(x),))


def subclass(layer, x):
    y = layer(TwoTensor(x.detach(), x.detach() / 2))[0]
    return y.a, y.b


def complex_numbers(layer, x):
    weights = [weight.detach().to(torch.complex128) for weight in layer.all_weights[0]]
    h = x.new_zeros(1, 4, 7, dtype=torch.complex128)
    return torch.gru(x.detach() * 1j, h, weights, True, 1, 0.0, False, False, False)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    ("use", "route"),
    [
        (second_derivative, "Elman"),
        (batched_gradients, "Elman"),
        (forward_mode, "forward-mode"),
        (func_grad, "torch.func"),
        (func_grad_beside_the_layer, "torch.func"),
        (func_jvp, "torch.func"),
        (subclass, "subclass"),
        (complex_numbers, "no kernel for this type"),
    ],
)
def test_what_worked_before_still_works(use, route):
    layer = nn.GRU(5, 7, dtype=torch.float64)
    x, _ = inputs_for(layer)
    with elman.accelerate() as handle:
        actual = use(layer, x)
    assert_same(actual, use(layer, x))
    assert route in handle.report()


class Stepper(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.cell = nn.LSTM(5, 7), nn.GRUCell(7, 3)

    def forward(self, x):
        return self.cell(self.layer(x)[0][-1])


def traced(model, x):
    return [node.kind() for node in torch.jit.trace(model.requires_grad_(False), x).inlined_graph.nodes()]


def exported(model, x):
    return [str(node.target) for node in torch.export.export(model, (x,)).graph.nodes]


def decomposed(model, x):
    return [str(node.target) for node in torch.export.export(model, (x,)).run_decompositions().graph.nodes]


def preserved(model, x):
    """As the ONNX exporter keeps the ops that it can translate."""
    return [str(node.target) for node in torch.export.export(model, (x,)).run_decompositions({}).graph.nodes]


@pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore::FutureWarning")
@pytest.mark.parametrize("capture", [traced, exported, decomposed, preserved])
def test_a_captured_graph_is_the_same(capture):
    model, x = Stepper(), torch.randn(2, 4, 5)
    with elman.accelerate():
        ops = capture(model, x)
    assert ops == capture(model, x)


def test_a_compiled_model_runs_its_layer_on_our_kernels():
    model, x = Stepper(), torch.randn(6, 4, 5)
    with elman.accelerate() as handle:
        actual = torch.compile(model, backend="aot_eager")(x)
    assert_same(actual, model(x))
    assert "Elman, stepwise" in routes(handle)


def test_the_op_refuses_what_pytorch_would_broadcast_or_misread():
    layer, x = nn.GRU(5, 7), torch.randn(6, 4, 5)
    options = 1, 0.0, False, False, False
    with elman.accelerate():
        with pytest.raises(RuntimeError, match=r"h0 must have shape \[1, 4, 7\]"):
            torch.gru(x, torch.zeros(1, 1, 7), layer.all_weights[0], True, *options)
        with pytest.raises(RuntimeError, match="incorrect number of RNN parameters"):
            torch.gru(x, torch.zeros(1, 4, 7), layer.all_weights[0], False, *options)
        with pytest.raises(RuntimeError, match="two hidden states"):
            torch.lstm(x, [torch.zeros(1, 4, 7)], layer.all_weights[0], True, *options)
        with pytest.raises(RuntimeError, match="sequence length to be larger than 0"):
            layer(x[:0])


def test_the_report_has_a_line_for_each_distinct_call():
    layer = nn.LSTM(5, 7, 2, bidirectional=True, batch_first=True)
    with elman.accelerate() as handle:
        assert handle.report() == "No recurrent layer of PyTorch's was called."
        for _ in range(2):
            layer(torch.randn(4, 6, 5))
        with torch.no_grad():
            layer(inputs_for(layer, "packed")[0])
    layer(torch.randn(1, 1, 5))
    assert handle.report().splitlines() == [
        "lstm T=6 B=4 I=5 H=7 layers=2 bidirectional float32 cpu with gradients, 2 calls: Elman, stepwise",
        "lstm T=6 B=4 I=5 H=7 layers=2 bidirectional packed float32 cpu, 1 call: Elman, stepwise",
    ]


def test_the_report_stays_bounded():
    layer = nn.RNN(1, 1).requires_grad_(False)
    with elman.accelerate() as handle:
        for index in range(1020):
            layer(torch.zeros(1 + index // 30, 1 + index % 30, 1))
    assert handle.report().splitlines()[1000:] == ["and 20 calls of other sizes"]


def test_it_lasts_until_the_last_request_stops():
    before = torch._C._dispatch_dump("aten::gru.input")
    first = elman.accelerate()
    with elman.accelerate() as second:
        first.stop()
        first.stop()
        assert is_accelerated()
    assert ("gru" in first.report(), "gru" in second.report(), is_accelerated()) == (False, True, False)
    assert torch._C._dispatch_dump("aten::gru.input") == before
    with pytest.raises(RuntimeError, match="has stopped"), second:
        pass


def test_threads_may_start_and_stop_it_while_others_run_layers():
    layer = nn.LSTM(5, 7)
    inputs = inputs_for(layer)
    expected, done = results(layer, *inputs), threading.Event()

    def toggle():
        while not done.wait(1e-4):
            with elman.accelerate() as handle:
                done.wait(1e-4)
                handle.report()

    with ThreadPoolExecutor(4) as pool:
        togglers = [pool.submit(toggle) for _ in range(2)]
        try:
            outcomes = list(pool.map(lambda _: results(layer, *inputs), range(200)))
        finally:
            done.set()
    for toggler in togglers:
        toggler.result()
    assert_same(outcomes, [expected] * 200)
    assert not is_accelerated()


def test_a_plain_call_outlives_its_handle_and_is_silent():
    script = """
import elman, gc
from tests.python.test_accelerate import is_accelerated
elman.accelerate()
gc.collect()
with elman.accelerate():
    pass
print(is_accelerated())"""
    result = run_python("-c", script, cwd=ROOT)
    assert result.stdout == "True\n"
    assert "Overriding" not in result.stderr


def test_preloading_accelerates_a_program_that_knows_nothing_of_elman(build_dir):
    variables = {**os.environ, "LD_PRELOAD": str(build_dir / "libelman_accelerate.so"), "ELMAN_REPORT": "1"}
    result = run_python(
        "-c", "import torch; torch.nn.GRU(5, 7)(torch.ones(6, 4, 5))[0].sum().backward()", env=variables
    )
    assert result.stderr == "gru T=6 B=4 I=5 H=7 float32 cpu with gradients, 1 call: Elman, stepwise\n"


def vowels_between_silences():
    """Two seconds at 16 kHz: a gliding pitch whose harmonics are shaped by three formants, switched on and off."""
    time = torch.arange(32768) / 16000
    pitch = 120 + 30 * torch.sin(7 * time)
    harmonics = torch.arange(1, 30)[:, None]
    formants = [600 + 200 * torch.sin(19 * time), 1400 + 400 * torch.cos(13 * time), 2600]
    gains = sum(torch.exp(-(((harmonics * pitch - formant) / 150) ** 2)) for formant in formants) / harmonics.sqrt()
    voice = (gains * torch.sin(harmonics * 2 * torch.pi * pitch.cumsum(0) / 16000)).sum(0)
    return 0.3 * voice * torch.sin(5 * time - 1).relu() + 1e-3 * torch.randn(len(time))


def test_silero_vad_gives_the_same_probabilities():
    try:
        path = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    except metadata.PackageNotFoundError:
        pytest.skip("needs the package silero-vad")
    model, audio = torch.jit.load(str(path)), vowels_between_silences()

    @torch.no_grad()
    def probabilities():
        model.reset_states()
        return torch.cat([model(frame, 16000) for frame in audio.split(512)])

    expected = probabilities()
    with elman.accelerate() as handle:
        actual = probabilities()
    assert expected.min() < 0.1 < 0.9 < expected.max()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)
    assert handle.report().startswith("lstm_cell T=1 B=1 I=128 H=128 float32 cpu, 64 calls: Elman")
