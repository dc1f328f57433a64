"""`python -m elman`: the subcommands that need Python. The installed `elman` command runs them too."""

import argparse
import signal
import sys
import warnings

import elman
from elman import _model_commands as models
from elman._tables import commands as tables
from elman._triton import command as triton

# cpp_app/program/main.cpp lists the same ones in its help, and _launcher.py sends them here.
COMMANDS = {
    "new": ("Write an untrained model", models.add_new_flags, models.run_new),
    "import": ("Convert a checkpoint of the ekg/elman research code", models.add_import_flags, models.run_import),
    "prepare": ("Turn a table into data to train on", tables.add_prepare_flags, tables.run_prepare),
    "predict": ("Write a model's predictions for a table", tables.add_predict_flags, tables.run_predict),
    "triton": ("Write a model into a repository of Triton Inference Server", triton.add_arguments, triton.run),
}


def main(argv: list[str] | None = None, prog: str = "python -m elman") -> int:
    parser = argparse.ArgumentParser(
        prog=prog,
        description="Makes model files and data for the elman program, and predicts from tables.",
        epilog="train, eval, generate, run, bench and info belong to the elman program (build/elman in a checkout).",
    )
    parser.add_argument("--version", action="version", version=f"elman {elman.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (summary, add_flags, _) in COMMANDS.items():
        add_flags(subparsers.add_parser(name, help=summary, description=summary))

    arguments = parser.parse_args(argv)
    name = vars(arguments).pop("command")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"{prog}: warning: {message}", file=sys.stderr)
            COMMANDS[name][2](arguments)
    except argparse.ArgumentError as error:
        parser.exit(2, f"{prog} {name}: error: {error}\n")
    except (MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"{prog}: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


def run_as_program(prog: str) -> None:
    # An exception, unlike the signal's default, lets a command remove its unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # `predict -o - | head` ends quietly
    try:
        sys.exit(main(prog=prog))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    run_as_program("python -m elman")
