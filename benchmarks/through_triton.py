"""Requests a second and their latency through Triton Inference Server, beside the runtime alone and from Python."""

import argparse
import queue
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from tritonclient import grpc  # type: ignore[import-untyped]

import elman
from benchmarks import program, triton_server
from benchmarks.report import describe_machine, table

FEATURES, OUTPUTS, WIDTH, DEPTH = 40, 16, 256, 2
LOADS = [(1, 1), (16, 1), (200, 1), (200, 16)]  # live sequences, and steps in each request
NAME = "model"

Figures = tuple[float, float, float]  # requests a second, and p50 and p99 in µs
Array = NDArray[np.float32]


def figures(requests_a_second: float, seconds: list[float]) -> Figures:
    p50, p99 = 1e6 * np.percentile(seconds, [50, 99])
    return requests_a_second, p50, p99


def runtime_alone(path: Path, x: Array, device: str) -> Figures:
    """`elman bench`. One call serves a request of every sequence, so its time is each request's latency."""
    calls, sequences, steps, _ = x.shape
    result = program.call(
        "bench", path, f"--device {device} --threads 1 --streams {sequences} --chunk {steps} --steps {calls}"
    )
    return result["tokens_per_second"] / steps, result["p50_us"], result["p99_us"]


def from_python(path: Path, x: Array, device: str) -> tuple[Figures, Array]:
    streams = elman.Streams(path, x.shape[1], device, threads=1)
    streams.warm_up()
    y, seconds = np.empty((*x.shape[:3], OUTPUTS), np.float32), []
    for call, chunks in enumerate(x):
        inputs = dict(enumerate(chunks))
        started = time.perf_counter()
        outputs = streams.advance(inputs)
        seconds.append(time.perf_counter() - started)
        y[call] = list(outputs.values())
    return figures(x.shape[0] * x.shape[1] / sum(seconds), seconds), y


def through_triton(address: str, x: Array) -> tuple[Figures, Array]:
    """One gRPC stream. Each sequence sends its next request when the response to its last one has come."""
    calls, sequences, _, _ = x.shape
    y, seconds, sent = np.empty((*x.shape[:3], OUTPUTS), np.float32), [], [0.0] * sequences
    responses: queue.SimpleQueue = queue.SimpleQueue()

    def send(call: int, sequence: int) -> None:
        sent[sequence] = time.perf_counter()
        client.async_stream_infer(
            NAME,
            triton_server.inputs_of(grpc, x[call, sequence]),
            request_id=f"{call} {sequence}",
            sequence_id=sequence + 1,
            sequence_start=call == 0,
            sequence_end=call == calls - 1,
        )

    with grpc.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: responses.put((result, error)))
        started = time.perf_counter()
        for sequence in range(sequences):
            send(0, sequence)
        for _ in range(calls * sequences):
            result, error = responses.get()
            if error is not None:
                raise error
            call, sequence = map(int, result.get_response().id.split())
            y[call, sequence] = result.as_numpy("OUTPUT")[0]
            seconds.append(time.perf_counter() - sent[sequence])
            if call + 1 < calls:
                send(call + 1, sequence)
        return figures(calls * sequences / (time.perf_counter() - started), seconds), y


def check(way: str, model: torch.nn.Module, x: Array, y: Array, device: str) -> None:
    """Compares the first and last sequence with one call of the eager model."""
    tolerance = 1e-4 if device == "cpu" else 2e-3  # on a GPU, an LSTM rounds to TF32
    for sequence in (0, -1):
        with torch.no_grad():
            expected = model(torch.from_numpy(x[:, sequence].reshape(1, -1, FEATURES)))[0].numpy().ravel()
        if not np.linalg.norm(y[:, sequence].ravel() - expected) <= tolerance * np.linalg.norm(expected):
            sys.exit(f"the outputs {way} differ from the model's")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.through_triton", description=__doc__)
    parser.add_argument("--device", default="cpu", help="default: cpu")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many (default: 3)")
    options = parser.parse_args()
    if not triton_server.PROGRAM.exists():
        sys.exit(f"this benchmark {triton_server.MISSING}")

    torch.manual_seed(0)
    model = elman.nn.SequenceModel("lstm", FEATURES, OUTPUTS, WIDTH, DEPTH).eval()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path, repository = Path(folder, f"{NAME}.pt"), Path(folder, "models")
        elman.export(model, path)
        triton_server.add_model(repository, path, "--device", options.device)
        with triton_server.serving(repository) as server:
            for sequences, steps in LOADS:
                x = torch.randn(min(3000, 20_000 // sequences), sequences, steps, FEATURES).numpy()
                results: dict[str, list[Figures]] = {"`elman bench`": [], "`elman.Streams`": [], "Triton": []}
                for _ in range(options.rounds):
                    results["`elman bench`"].append(runtime_alone(path, x, options.device))
                    checked = {
                        "`elman.Streams`": from_python(path, x, options.device),
                        "Triton": through_triton(server.grpc, x),
                    }
                    for way, (result, y) in checked.items():
                        check(f"through {way}", model, x, y, options.device)
                        results[way].append(result)
                for way, rounds in results.items():
                    medians = (f"{value:,.0f}" for value in np.median(rounds, axis=0))
                    row = {"Sequences": str(sequences), "Steps a request": str(steps), "Through": way}
                    rows.append(row | dict(zip(("Requests/s", "p50 µs", "p99 µs"), medians, strict=True)))
    machine = describe_machine(options.device != "cpu")
    print(f"An LSTM of width {WIDTH} and depth {DEPTH}, in float32, on {machine.get('gpu', machine['cpu'])}:\n")
    print(table(rows))


if __name__ == "__main__":
    main()
