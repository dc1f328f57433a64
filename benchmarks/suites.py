"""The rows of each suite. A layer includes its projection; a recurrence does not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.ours import STEP_MODULES
from benchmarks.records import CLASSIC_CELLS, OURS, PROJECTION, Job, Shape
from elman.nn._cell import CELLS

MAIN = Shape(512, 32, 1536)
MAIN_MATRIX = replace(MAIN, N=64)
S5_SHAPE = Shape(16384, 8, 256)
SCAN_SHAPES = [MAIN, Shape(4096, 8, 1536), Shape(65536, 1, 512), Shape(1048576, 1, 32)]
GATED_SCANS = ["e61", "e62", "min_gru", "min_lstm"]
LANGUAGE_MODEL_CELLS = ["e61", "e62", "e63", "e63m"]
TORCH_RNNS = ["nn.RNN", "nn.GRU", "nn.LSTM"]
LOOP = "PyTorch loop"
STEPWISE = f"{OURS} stepwise"
GROWTH = 10  # of T, in the scaling suite

# The layers of published models and recipes. Where a project fixes no T or B, we chose one.
TRAINED_LAYERS = {
    "pyannote": ("lstm", Shape(589, 32, 128, I=60, layers=4, directions=2)),
    "NeuralHydrology": ("lstm", Shape(365, 256, 128, I=32)),
    "DPRNN": ("lstm", Shape(250, 520, 128, directions=2)),
    "kraken": ("lstm", Shape(400, 16, 200, I=400, directions=2)),
    "Resemblyzer": ("lstm", Shape(160, 640, 256, I=40, layers=3)),
    "DeepFilterNet": ("gru", Shape(300, 64, 256, layers=2)),
    "RNNoise": ("gru", Shape(2000, 128, 384)),
    "BSRNN, over time": ("lstm", Shape(201, 136, 392, I=196, directions=2)),
    "BSRNN, over bands": ("lstm", Shape(34, 804, 392, I=196, directions=2)),
    "EnCodec": ("lstm", Shape(75, 64, 512, layers=2)),
    "word_language_model": ("lstm", Shape(35, 20, 650, layers=2)),
    "FlashRNN's paper": ("lstm", Shape(1024, 16, 768)),
    "Bonito": ("lstm", Shape(1667, 64, 1024)),
    "DeepAR": ("lstm", Shape(200, 32, 40, layers=2)),
}


@dataclass(frozen=True)
class Comparison:
    """We and some peers do one piece of work."""

    work: str
    shape: Shape
    peers: Sequence[str] = ()
    type: str = "bfloat16"
    device: str = "cuda"


def classic() -> Iterator[Comparison]:
    for cell, shape in TRAINED_LAYERS.values():
        yield Comparison(cell, shape, [f"nn.{cell.upper()}"], "float16")
        yield Comparison(cell, shape)
        yield Comparison(cell, shape, [f"nn.{cell.upper()}"], "tf32")


def classic_forms() -> Iterator[Comparison]:
    for name in ("NeuralHydrology", "kraken", "EnCodec"):
        cell, shape = TRAINED_LAYERS[name]
        for work in (cell, f"{cell} packed", f"{cell} with resets")[: 4 - shape.directions]:
            yield Comparison(work, shape, type="float16")
        yield Comparison(cell, replace(shape, H=shape.H - 3), type="float16")
    yield Comparison("lstm with resets", Shape(128, 8, 128, I=512), ["nn.LSTM"], "tf32")
    for type_name in ("tf32", "autocast"):
        yield Comparison("lstm model", Shape(256, 32, 256, layers=2), ["nn.LSTM"], type_name)


def classic_cpu() -> Iterator[Comparison]:
    for shape in (Shape(365, 64, 128, I=32), Shape(256, 16, 256)):
        for cell in CLASSIC_CELLS:
            yield Comparison(cell, shape, [f"nn.{cell.upper()}", f"ONNX Runtime {cell.upper()}"], "float32", "cpu")
    for B in (1, 16):
        yield Comparison("lstm", Shape(160, B, 256, I=40, layers=3), ["nn.LSTM", "ONNX Runtime LSTM"], "float32", "cpu")


def slstm() -> Iterator[Comparison]:
    _, shape = TRAINED_LAYERS["FlashRNN's paper"]
    peers = ["FlashRNN fused", "FlashRNN alternating"]
    yield Comparison("slstm_recurrence", shape, peers)
    yield Comparison("slstm_recurrence", replace(shape, heads=12), [*peers, "FlashRNN Triton"])  # only for small heads


def e63() -> Iterator[Comparison]:
    yield Comparison("e63", MAIN, [PROJECTION, STEPWISE, LOOP, *TORCH_RNNS])
    yield Comparison("e63_recurrence", MAIN)


def scan() -> Iterator[Comparison]:
    for shape in SCAN_SHAPES:
        bare_scans = ["accelerated-scan Triton", "FLA HGRN chunk"]
        # The warp kernel takes no longer sequences, and FLA would tune its serial kernel on them for minutes.
        bare_scans += ["accelerated-scan warp"] * (shape.T <= 65536) + ["FLA HGRN recurrent"] * (shape.T <= 4096)
        for cell in GATED_SCANS:
            yield Comparison(f"{cell}_recurrence", shape, bare_scans if cell == "e61" else [])
        yield Comparison("linear_scan", shape)
    yield Comparison("linear_scan", S5_SHAPE, ["accelerated-scan complex"], "complex64")
    for cell in GATED_SCANS:
        yield Comparison(cell, MAIN, [PROJECTION])


def e63m() -> Iterator[Comparison]:
    yield Comparison("e63m", MAIN_MATRIX, [PROJECTION, LOOP])
    yield Comparison("e63m", replace(MAIN, N=32), [PROJECTION])
    yield Comparison("e63m_recurrence", MAIN_MATRIX)
    yield Comparison("e63m", Shape(512, 32, 256, N=256), [LOOP])


def s5() -> Iterator[Comparison]:
    yield Comparison("s5", S5_SHAPE, ["s5-pytorch"], "float32")
    yield Comparison("s5", S5_SHAPE)


def scaling() -> Iterator[Comparison]:
    works = [(cell, MAIN) for cell in [*GATED_SCANS, "e63"]]
    for work, shape in [*works, ("e63m", MAIN_MATRIX), ("s5", S5_SHAPE), ("e61_recurrence", Shape(65536, 1, 512))]:
        yield Comparison(work, shape)
        yield Comparison(work, replace(shape, T=GROWTH * shape.T))


def cpu() -> Iterator[Comparison]:
    for shape in (Shape(256, 16, 256), Shape(1000, 1, 256)):
        for cell in GATED_SCANS:
            yield Comparison(cell, shape, [PROJECTION], "float32", "cpu")
        yield Comparison("e63", shape, [PROJECTION, LOOP, *TORCH_RNNS, "ONNX Runtime GRU"], "float32", "cpu")
    yield Comparison("e63m", Shape(256, 16, 256, N=32), [PROJECTION, LOOP], "float32", "cpu")


def e63_shapes() -> Iterator[Comparison]:
    for sizes in [(512, 32, 512), (1024, 16, 768), (512, 32, 1024), (512, 128, 1024), (512, 32, 2048), (512, 1, 1024)]:
        yield Comparison("e63", Shape(*sizes), [PROJECTION, *TORCH_RNNS])


def e63_grid() -> Iterator[Comparison]:
    for B in (1, 8, 32, 100, 256):
        for H in (64, 256, 500, 1024, 2048):
            yield Comparison("e63", Shape(512, B, H), [STEPWISE, *TORCH_RNNS])


def float32() -> Iterator[Comparison]:
    works = [("e63", Shape(512, 32, 256)), ("e63", Shape(512, 32, 1024))]
    for work, shape in [*works, ("min_gru", Shape(1000, 64, 100, I=10)), ("min_gru", Shape(1200, 256, 512, I=128))]:
        for type_name in ("float32", "tf32"):
            yield Comparison(work, shape, ["nn.GRU"], type_name)


def small_step() -> Iterator[Comparison]:
    for B in (8, 64, 512, 4096):
        for cell in STEP_MODULES:
            yield Comparison(f"{cell} step", Shape(1, B, 256), ["nn.GRUCell"], "float32")


def language_model() -> Iterator[Comparison]:
    for cell in LANGUAGE_MODEL_CELLS:
        for type_name in ("bfloat16", "autocast"):
            yield Comparison(f"{cell} language model", MAIN, type=type_name)


MAIN_GPU_SUITES = [classic, e63, scan, e63m, s5, scaling]
OTHER_SUITES = [classic_forms, classic_cpu, slstm, cpu, e63_shapes, e63_grid, float32, small_step, language_model]
SUITES: dict[str, Callable[[], Iterator[Comparison]]] = {
    suite.__name__.replace("_", "-"): suite for suite in MAIN_GPU_SUITES + OTHER_SUITES
}


def named_algorithms(work: str) -> list[str]:
    cell = work.removesuffix("_recurrence")
    if cell in CLASSIC_CELLS:
        return []  # PyTorch's interface has no place for one
    names = CELLS.get(cell, CELLS["s5"])._algorithms  # linear_scan has those of the other scans
    return [f"{OURS} {name}" for name in names if name != "auto"]


def wants_graph(comparison: Comparison, implementation: str) -> bool:
    """Eager cuDNN is mostly bound by launches, and so is our own work where it is short."""
    if implementation == "accelerated-scan Triton" and comparison.shape.T % 2048:
        return False  # it reads past the end of its tensors there, which faults in a graph's own memory pool
    if implementation in ("FlashRNN alternating", "FlashRNN fused"):
        return False  # they use streams of their own, which a capture refuses
    bare = comparison.work.endswith(("_recurrence", "linear_scan"))
    beside_cudnn = comparison.work.split()[0] in (*CLASSIC_CELLS, "e63") and not comparison.work.endswith(
        ("model", "step")
    )
    return comparison.device == "cuda" and (bare or beside_cudnn)


def jobs(suite: str, every_algorithm: bool = False) -> Iterator[Job]:
    for one in SUITES[suite]():
        named = named_algorithms(one.work) if every_algorithm and " " not in one.work else []
        for implementation in dict.fromkeys([OURS, *named, *one.peers]):
            yield Job(
                suite, one.work, one.shape, one.type, one.device, implementation, wants_graph(one, implementation)
            )
