"""One live step on one core, beside ONNX Runtime, PyTorch and the bare products, and one draw of the sampler.

It needs `pip install onnx onnxruntime silero-vad`.
"""

import argparse
import ctypes
import io
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

import elman
from benchmarks import program, timing
from benchmarks.report import describe_machine, table
from benchmarks.served_models import export_silero, gru_described_as_e63, silero_file

Timer = Callable[[], float]  # measures a step, in µs
FLOOR, ORT, PYTORCH = "Products alone", "ONNX Runtime", "PyTorch"


@dataclass
class Case:
    label: str
    path: Path
    streams: int = 1
    dtype: str = "float32"
    peers: dict[str, list[Timer]] = field(default_factory=dict)  # the ways to run each; its quickest counts


def timer(call: timing.Call) -> Timer:
    call()
    return lambda: 1e3 * timing.median_ms(call, "cpu")


def our_timer(case: Case, flags: str = "") -> Timer:
    bench = partial(program.call, "bench", case.path, f"--device cpu --threads 1 --dtype {case.dtype} {flags}")
    steps = max(round(0.5e6 / bench("--streams", case.streams, "--steps", 3)["p50_us"]), 5)  # half a second
    return lambda: bench("--streams", case.streams, "--steps", steps)["p50_us"]


def onnx_timer(model: bytes, inputs: dict[str, Any], expected: Tensor) -> Timer:
    """Inputs and outputs are bound beforehand, which leaves little of Python in the time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    inputs = {name: np.asarray(value) for name, value in inputs.items()}
    outputs = session.run(None, inputs)
    check(outputs[0], expected)
    binding = session.io_binding()
    for name, value in inputs.items():
        binding.bind_cpu_input(name, value)
    for output, value in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(output.name, onnxruntime.OrtValue.ortvalue_from_numpy(value))
    return timer(lambda: (session.run_with_iobinding(binding), inputs, outputs))


def pytorch_timers(call: timing.Call) -> list[Timer]:
    """With oneDNN and without: either can be several times the quicker."""

    def with_onednn(enabled: bool) -> float:
        with torch.backends.mkldnn.flags(enabled=enabled):
            return timer(call)()

    return [partial(with_onednn, enabled) for enabled in (True, False)]


def product_timers(matrices: Sequence[Tensor], streams: int) -> list[Timer]:
    """Each matrix times a vector for each stream, in PyTorch and in ONNX Runtime, which packs the matrices."""
    inputs = {f"x{size}": torch.randn(streams, size) for size in {matrix.size(1) for matrix in matrices}}
    pairs = [(inputs[f"x{matrix.size(1)}"], matrix.t()) for matrix in matrices]
    floats = partial(helper.make_tensor_value_info, elem_type=onnx.TensorProto.FLOAT)
    graph = helper.make_graph(
        [helper.make_node("MatMul", [f"x{w.size(0)}", f"w{i}"], [f"y{i}"]) for i, (_, w) in enumerate(pairs)],
        "products",
        [floats(name, shape=x.shape) for name, x in inputs.items()],
        [floats(f"y{i}", shape=(streams, w.size(1))) for i, (_, w) in enumerate(pairs)],
        [numpy_helper.from_array(w.numpy(), f"w{i}") for i, (_, w) in enumerate(pairs)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return [
        onnx_timer(model.SerializeToString(), inputs, torch.mm(*pairs[0])),
        timer(lambda: [torch.mm(x, w) for x, w in pairs]),
    ]


def check(actual: Any, expected: Tensor, tolerance: float = 1e-4) -> None:
    error = (torch.as_tensor(np.asarray(actual)).flatten() - expected.flatten()).norm() / expected.norm()
    if not error < tolerance:
        raise AssertionError(f"a step is wrong by {error:.1e}")


def checked(case: Case, x: Tensor, expected: Tensor) -> Case:
    """`x` is the first step of each stream."""
    streams = elman.Streams(case.path, case.streams, "cpu", case.dtype)
    outputs = streams.advance(dict(enumerate(x[:, None].numpy())))
    check(list(outputs.values()), expected, 1e-4 if case.dtype == "float32" else 2e-2)
    return case


def matrices_of(model: nn.Module) -> list[Tensor]:
    return [weight.detach() for weight in model.parameters() if weight.dim() == 2]


def language_model_cases(path: Path) -> Iterator[Case]:
    new = elman.nn.LanguageModel
    one, small = [(1, "float32")], "256 x 2"
    for label, make, loads in [
        (f"E63, {small}", partial(new, "e63", 256, 2), [*one, (100, "float32"), (10_000, "float32")]),
        (f"minGRU, {small}, `conv` and `mlp`", partial(new, "min_gru", 256, 2, conv=4, mlp=4.0), one),
        (f"LSTM, {small}", partial(new, "lstm", 256, 2), one),
        (f"`nn.GRU`, {small}", partial(gru_described_as_e63, 256, 2), one),
        ("E63, 1536 x 6", partial(new, "e63", 1536, 6), [*one, (1, "bfloat16")]),
    ]:
        model = make()
        elman.export(model, path)
        for streams, dtype in loads:
            peers = {FLOOR: product_timers(matrices_of(model), streams)} if dtype == "float32" else {}
            x = torch.randint(256, (streams,))
            yield checked(Case(label, path, streams, dtype, peers), x, model(x[:, None], None)[0])


def lstm_case(path: Path) -> Case:
    model, x, file = nn.LSTM(40, 256, 3, batch_first=True), torch.randn(1, 1, 40), io.BytesIO()
    state = (torch.zeros(3, 1, 256), torch.zeros(3, 1, 256))
    elman.export(model, path, example=x.expand(1, 8, 40))
    torch.onnx.export(model, (x, state), file, input_names=["x", "h", "c"], dynamo=False)  # type: ignore[arg-type]
    y = model(x, state)[0]
    peers = {
        FLOOR: product_timers(matrices_of(model), 1),
        ORT: [onnx_timer(file.getvalue(), {"x": x, "h": state[0], "c": state[1]}, y)],
        PYTORCH: pytorch_timers(lambda: model(x, state)),
    }
    return checked(Case("Exported LSTM x 3, 40 → 256", path, peers=peers), x[0], y)


def silero_cases(path: Path) -> Iterator[Case]:
    """Its peers are given each frame already joined to the samples before it."""
    vad = torch.jit.load(str(silero_file("silero_vad.jit")))
    export_silero(vad, path)
    for streams in (1, 256):
        frames, state = torch.rand(streams, 512), torch.zeros(2, streams, 128)
        x = nn.functional.pad(frames, (64, 0))
        y, inputs = vad._model(x, state)[0], {"input": x, "state": state, "sr": 16000}
        files = {"silero_vad.onnx": inputs, "silero_vad_16k_op15.onnx": inputs}
        if streams == 1:
            files["silero_vad_16k_sequence.onnx"] = {"input": x, "h": state[:1], "c": state[1:]}
        peers = {
            ORT: [onnx_timer(silero_file(name).read_bytes(), given, y) for name, given in files.items()],
            PYTORCH: pytorch_timers(partial(vad._model, x, state)),
        }
        yield checked(Case("Silero VAD", path, streams, peers=peers), frames, y)


def cases(path: Path) -> Iterator[Case]:
    """Each overwrites the file of the one before."""
    yield from language_model_cases(path)
    yield lstm_case(path)
    yield from silero_cases(path)


def measure(case: Case, rounds: int) -> dict[str, str]:
    """All contenders take turns in each round, so that they meet the same noise."""
    columns = {"Elman": [our_timer(case)], "Its own code": [our_timer(case, "--no-native-step")], **case.peers}
    timers = [one for ways in columns.values() for one in ways]
    results = [[one() for one in timers] for _ in range(rounds)]
    medians = dict(zip(timers, map(statistics.median, zip(*results, strict=True)), strict=True))
    figures = {name: f"{min(map(medians.__getitem__, ways)):,.0f}" for name, ways in columns.items()}
    label = case.label + (f", {case.dtype}" if case.dtype != "float32" else "")
    return {"Model": label, "Streams": f"{case.streams:,}"} | {
        name: figures.get(name, "") for name in ("Elman", "Its own code", FLOOR, ORT, PYTORCH)
    }


def sampler_timer(top_k: int, top_p: float) -> Timer:
    """Through the C API, on 50,257 logits."""
    library = ctypes.CDLL(str(Path(elman.library_path()).with_name("libelman_runtime.so")))
    options = np.array((40, 1, top_k, top_p, 0), "u8, f8, i8, f8, i8")  # an ElmanSamplerOptions
    sampler, token, logits = ctypes.c_void_p(), ctypes.c_int64(), (3 * torch.randn(50_257)).numpy()
    arguments = (sampler, logits.ctypes, ctypes.c_size_t(logits.size), ctypes.byref(token))
    if library.elman_sampler_create(options.ctypes, ctypes.byref(sampler)) or library.elman_sampler_draw(*arguments):
        raise AssertionError("the sampler failed")
    return timer(lambda: library.elman_sampler_draw(*arguments))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.live_step", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each figure is the median of so many")
    parser.add_argument("--only", default="", help="the models whose name has this text")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"One core of {describe_machine(gpu=False)['cpu']}, ONNX Runtime {onnxruntime.__version__}, in µs:\n")
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(case, flags.rounds) for case in cases(Path(folder) / "model.pt") if flags.only in case.label]
    print(table(rows) if rows else f"No model's name has {flags.only!r}.", end="\n\n")
    samplers = {"Plain": sampler_timer(0, 1), "Top-p 0.9": sampler_timer(0, 0.9), "Top-k 40": sampler_timer(40, 1)}
    medians = {name: statistics.median(one() for _ in range(flags.rounds)) for name, one in samplers.items()}
    print(table([{name: f"{median:.0f}" for name, median in medians.items()}]))


if __name__ == "__main__":
    main()
