"""`python -m elman`: makes the model files that the `elman` program trains and runs."""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Any

import torch

import elman
from elman._description import WithoutInitialValues
from elman._research import import_checkpoint
from elman.nn._cell import CELLS

_LIMITS = {
    "dim": 2**16,
    "depth": 2**10,
    "expansion": 2**8,
    "mlp": 2**8,
    "conv": 2**16,
    "slots": 2**16,
    "vocab_size": 2**24,
    "features": 2**20,
    "outputs": 2**24,
    "seed": 2**64 - 1,
}


def _model_file(text: str) -> Path:
    if Path(text).suffix not in (".pt", ".pt2"):
        raise argparse.ArgumentTypeError(f"{text} must end in .pt or .pt2")
    return Path(text)


def _add_constructor_flags(parser: argparse.ArgumentParser) -> None:
    """A flag for each constructor argument. One that is not given is left to the constructor's default."""
    switch = argparse.BooleanOptionalAction
    add = parser.add_argument_group("every model").add_argument
    add("--cell", choices=list(CELLS), default="e63", help="default: e63")
    add("--dim", type=int, default=256, help="width of the residual stream (default: 256)")
    add("--depth", type=int, default=2, help="number of blocks (default: 2)")
    add("--expansion", type=float, help="the cell's width over --dim (default: 1)")
    add("--dropout", type=float, help="dropout on each residual branch (default: 0)")
    add("--conv", type=int, help="width of a causal convolution in each block (default: none)")
    add("--mlp", type=float, help="width over --dim of an MLP in each block (default: none)")

    add = parser.add_argument_group("a language model, the default").add_argument
    add("--vocab-size", type=int, help="default: 256, for bytes")

    add = parser.add_argument_group("a model of real-valued sequences").add_argument
    add("--features", type=int, help="inputs at each step")
    add("--outputs", type=int, help="targets at each step, or classes")
    add("--task", choices=["regression", "classification"], help="default: regression")
    add("--timed", action="store_true", help="the last feature is the time that the step spans (s5)")

    add = parser.add_argument_group("the cell").add_argument
    add("--bias", action=switch, help="default: on (all but s5)")
    add("--max-timescale", type=float, help="spread the initial memory up to this many steps (all but s5)")
    add("--self-gate", action=switch, help="output h silu(h), not h; default: on (e61, e62, e63)")
    add("--positive", action=switch, help="keep candidates positive; default: off (min_gru, min_lstm)")
    add("--heads", type=int, help="blocks of the recurrent matrix; default: 1 (slstm)")
    add("--slots", type=int, help="rows of the matrix state; default: 64 (e63m)")
    add("--scale", type=float, help="factor on keys and queries; default: width ** -0.5 (e63m)")
    add("--algorithm", help="a named GPU algorithm (default: auto)")


def _new_model(**arguments: Any) -> torch.nn.Module:
    for name, limit in _LIMITS.items():
        if arguments.get(name, 0) > limit:
            raise ValueError(f"--{name.replace('_', '-')} must be at most {limit}, but got {arguments[name]}")
    seed = arguments.pop("seed")
    with WithoutInitialValues():
        count = sum(parameter.numel() for parameter in _construct(**arguments, device="meta").parameters())
    needed = 3 * 4 * count  # exporting holds the float32 weights three times
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise ValueError(
            f"a model of {count:,} parameters takes {needed / 1e9:,.0f} GB to write, and this machine has "
            f"{memory / 1e9:,.0f}; lower --dim or --depth"
        )
    torch.manual_seed(seed)
    return _construct(**arguments)


def _construct(**arguments: Any) -> torch.nn.Module:
    if not arguments.keys() & {"features", "outputs", "task", "timed"}:
        return elman.nn.LanguageModel(**arguments)
    if "vocab_size" in arguments:
        raise ValueError("--vocab-size is for a language model, and does not go with --features")
    if not arguments.keys() >= {"features", "outputs"}:
        raise ValueError("a model of real-valued sequences needs both --features and --outputs")
    return elman.nn.SequenceModel(**arguments)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m elman", description="Makes model files for the elman program.")
    parser.add_argument("--version", action="version", version=f"elman {elman.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    new = commands.add_parser("new", help="write an untrained model", argument_default=argparse.SUPPRESS)
    new.add_argument("--seed", type=int, default=0, help="seed of the initial weights (default: 0)")
    _add_constructor_flags(new)
    convert = commands.add_parser("import", help="convert a checkpoint of the ekg/elman research code")
    convert.add_argument("checkpoint", type=Path, help="a torch.save file with a model_state_dict")
    for command in (new, convert):
        command.add_argument("-o", "--output", type=_model_file, required=True, help="the file to write")

    arguments = vars(parser.parse_args(argv))
    output = arguments.pop("output")
    try:
        if arguments.pop("command") == "import":
            if output.exists() and output.samefile(arguments["checkpoint"]):
                convert.error("the output would replace the checkpoint")
            model: torch.nn.Module = import_checkpoint(arguments["checkpoint"])
        else:
            try:
                model = _new_model(**arguments)
            except (TypeError, ValueError) as error:
                new.exit(2, f"{new.prog}: error: {error}\n")
        elman.export(model, output)
    except (MemoryError, OSError, RuntimeError, ValueError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    count = sum(parameter.numel() for parameter in model.parameters())
    print(f"Wrote {output}: a {type(model).__name__} of {count:,} parameters", file=sys.stderr)
    return 0


if __name__ == "__main__":
    # An exception, unlike the signal's default, lets `export` remove its unfinished file.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
