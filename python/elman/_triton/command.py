"""`python -m elman triton`: writes a model into a Triton model repository."""

import argparse
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from elman._library import runtime_path
from elman._runtime import c_api
from elman._runtime.streams import Streams
from elman._triton.config import config_text

_LIMITS = {
    "streams": (1, 2**20),
    "instances": (1, 256),
    "threads": (1, 1024),
    "max_steps": (1, 2**28),
    "idle_seconds": (0.001, 10**7),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a .pt or .pt2 file")
    add("-o", "--output", type=Path, required=True, metavar="REPOSITORY", help="a folder, which may hold other models")
    add("--name", help="the model's name in Triton (default: the file's, without its suffix)")
    add("--streams", type=int, default=1024, help="live sequences of each instance (default: 1024)")
    add("--idle-seconds", type=float, default=60.0, help="a sequence this idle loses its stream (default: 60)")
    add("--max-steps", type=int, default=4096, help="the most steps in one request (default: 4096)")
    add("--instances", type=int, default=1, help="copies of the model, each in its own process (default: 1)")
    add("--threads", type=int, default=1, help="CPU threads of each instance (default: 1)")
    add("--device", default="auto", help="cpu, cuda, cuda:N, or auto: this machine's GPU if it has one (default)")
    add("--dtype", default="auto", help="float32, bfloat16 or float16 (default: float32, or the type of a .pt2)")
    add("--features", type=int, default=0, help="the input width of a module whose file does not record it")
    add("--no-cuda-graphs", action="store_true", help="launch the kernels of each step directly")
    add("--load-library", type=Path, action="append", default=[], metavar="PATH", help="a library of further ops")


def run(arguments: argparse.Namespace) -> None:
    for option, (low, high) in _LIMITS.items():
        if not low <= (value := getattr(arguments, option)) <= high:
            raise ValueError(f"--{option.replace('_', '-')} must be between {low} and {high}, but got {value}")
    name = arguments.model.stem if arguments.name is None else arguments.name
    # Triton puts the name, unquoted, into the shell command that starts its Python backend.
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise ValueError(
            f"{name!r} cannot name a model in Triton; give --name up to 128 of A-Z, a-z, 0-9 and _, with . or - inside"
        )
    folder = arguments.output / name
    if folder.exists():
        raise FileExistsError(f"{folder} exists already; remove it, or choose another --name")

    op_libraries = [str(path.absolute()) for path in arguments.load_library]
    for path in op_libraries:
        c_api.load(runtime_path()).elman_load_library(c_api.text("--load-library", path))
    # A model that the backend could not stream is refused here, and not when the server starts.
    info = Streams(arguments.model, 1, arguments.device, arguments.dtype, features=arguments.features).info
    file = "model.pt2" if arguments.model.suffix == ".pt2" else "model.pt"
    parameters = {
        "library": runtime_path(),
        "op_libraries": op_libraries,
        "file": file,
        "streams": arguments.streams,
        "max_steps": arguments.max_steps,
        "threads": arguments.threads,
        "dtype": info.dtype,
        "features": arguments.features,
        "cuda_graphs": not arguments.no_cuda_graphs,
    }
    _write(folder, config_text(info, arguments.instances, arguments.idle_seconds, parameters), arguments.model, file)

    takes = f"FP32 [1, steps, {info.features}]" if info.features else "INT64 [1, steps]"
    print(f"Wrote {folder}: INPUT is {takes}, and OUTPUT is FP32 [1, steps, {info.outputs}]", file=sys.stderr)
    if shlex.quote(str(arguments.output.absolute())) != str(arguments.output.absolute()):
        print("Triton passes this path to a shell: start it in that folder, with --model-repository .", file=sys.stderr)


def _write(folder: Path, config: str, model: Path, file: str) -> None:
    """The folder appears whole or not at all, because a running server may be watching the repository."""
    here = Path(__file__).parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".elman-", dir=folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        version = draft / "1"
        shutil.copytree(
            here.parent / "_runtime", version / "elman_runtime", ignore=shutil.ignore_patterns("__pycache__")
        )
        shutil.copyfile(here / "backend.py", version / "model.py")
        shutil.copy(model, version / file)  # a private file stays private
        (draft / "config.pbtxt").write_text(config, "utf-8")
        draft.rename(folder)
