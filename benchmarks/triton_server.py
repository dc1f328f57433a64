"""Runs the Triton Inference Server that `make test` installs, on free ports of 127.0.0.1. The tests use this too."""

import argparse
import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from elman._triton import command

PROGRAM = Path(__file__).resolve().parent.parent / "build-triton" / "bin" / "tritonserver"
MISSING = "needs Triton: run `scripts/install_triton.sh build-triton`, and install tritonclient[grpc,http]"


@dataclass
class Server:
    pid: int
    http: str
    grpc: str
    metrics: str


def add_model(repository: Path, model: Path, *flags: object) -> None:
    """`python -m elman triton`, in this process."""
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run(parser.parse_args(list(map(str, [model, "-o", repository, *flags]))))


def inputs_of(protocol: Any, steps: NDArray[Any]) -> list[Any]:
    """A request's inputs. `protocol` is the module tritonclient.grpc or tritonclient.http."""
    tensor = protocol.InferInput("INPUT", [1, *steps.shape], "FP32" if steps.dtype.kind == "f" else "INT64")
    tensor.set_data_from_numpy(steps[None])
    return [tensor]


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def serving(repository: Path) -> Iterator[Server]:
    """Yields once every model of the repository has loaded."""
    ports = dict(zip(("http", "grpc", "metrics"), _free_ports(3), strict=True))
    flags = [f"--{service}-port={port}" for service, port in ports.items()]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen([PROGRAM, "--model-repository=.", *flags], cwd=repository, stdout=log, stderr=log)

        def read_log() -> str:
            return Path(log.name).read_text(errors="replace")

        def check_running() -> None:
            if process.poll() is not None:
                raise RuntimeError(f"tritonserver stopped with code {process.returncode}:\n{read_log()}")

        try:
            while "Started Metrics Service" not in read_log():  # the last to start
                check_running()
                time.sleep(0.1)
            yield Server(process.pid, **{service: f"127.0.0.1:{port}" for service, port in ports.items()})
        finally:
            check_running()
            process.terminate()  # it waits up to 30 s for live sequences to end or time out
            process.wait()
