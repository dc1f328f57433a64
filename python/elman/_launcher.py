#!python
"""The `elman` command of a wheel: it runs a subcommand of `python -m elman`, or else replaces itself with the C++
program inside the package.

This is a script, not an entry point, because importing the package would load PyTorch, which takes seconds.
"""

import os
import runpy
import signal
import sys
from importlib import metadata, util
from pathlib import Path

IN_PYTHON = ("new", "import", "prepare", "predict", "triton")


def package_folder(name: str) -> Path:
    spec = util.find_spec(name)
    if spec is None or spec.origin is None:
        sys.exit(f"elman: the package {name} is not installed for {sys.executable}")
    return Path(spec.origin).parent


def main() -> None:
    elman, torch = package_folder("elman"), package_folder("torch")
    try:
        runpy.run_path(str(elman / "_build.py"))["check_build"](metadata.version("torch"))
    except ImportError as error:
        sys.exit(f"elman: {error}")
    if sys.argv[1:] and sys.argv[1] in IN_PYTHON:
        from elman.__main__ import run_as_program

        run_as_program("elman")
    # The program's own search path only covers a PyTorch in the same site-packages.
    folders = [str(torch / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(elman / "bin" / "elman", ["elman", *sys.argv[1:]])


if __name__ == "__main__":
    main()
