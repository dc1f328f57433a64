"""`new` and `import`: they make the model files that the `elman` program trains and runs."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import torch

import elman
from elman._description import WithoutInitialValues
from elman._research import import_checkpoint
from elman._tables.folder import read_description, training_rows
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


def _add_output_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=_model_file, required=True, help="the file to write")


def add_new_flags(parser: argparse.ArgumentParser) -> None:
    """A flag for each constructor argument. One that is not given is left to the constructor's default."""
    _add_output_flag(parser)
    parser.add_argument("--seed", type=int, default=0, help="seed of the initial weights (default: 0)")
    switch = argparse.BooleanOptionalAction
    add = parser.add_argument_group("every model").add_argument
    add("--cell", choices=list(CELLS), default="e63", help="default: e63")
    add("--dim", type=int, help="width of the residual stream (default: 256; with --data, to fit its size)")
    add("--depth", type=int, help="number of blocks (default: 2; with --data, to fit its size)")
    add("--expansion", type=float, help="the cell's width over --dim (default: 1)")
    add("--dropout", type=float, help="dropout on each residual branch (default: 0)")
    add("--conv", type=int, help="width of a causal convolution in each block (default: none)")
    add("--mlp", type=float, help="width over --dim of an MLP in each block (default: none)")

    add = parser.add_argument_group("a language model, the default").add_argument
    add("--vocab-size", type=int, help="default: 256, for bytes")

    add = parser.add_argument_group("a model of real-valued sequences").add_argument
    add("--data", type=Path, metavar="FOLDER", help="a prepared folder, which sets the rest of these and names columns")
    add("--features", type=int, help="inputs at each step")
    add("--outputs", type=int, help="targets at each step, or classes")
    add("--task", choices=["regression", "classification"], help="default: regression")
    add("--timed", action=switch, help="the last feature is the time that the step spans (s5)")
    add("--residual", action=switch, help="add the first features to the outputs, and so learn a change")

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
    if not arguments.keys() & {"features", "outputs", "task", "timed", "residual"}:
        return elman.nn.LanguageModel(**arguments)
    if "vocab_size" in arguments:
        raise ValueError("--vocab-size is for a language model, and does not go with --features")
    if not arguments.keys() >= {"features", "outputs"}:
        raise ValueError("a model of real-valued sequences needs both --features and --outputs")
    return elman.nn.SequenceModel(**arguments)


def _sized_for(table: dict[str, Any], rows: int, flags: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments for a prepared folder."""
    fixed = {"features": len(table["features"]), "outputs": len(table["outputs"]), "task": table["task"]}
    for name, value in fixed.items():
        if flags.get(name, value) != value:
            raise ValueError(f"--{name} is {flags[name]}, but for this --data it must be {value}")
    for name, need in {"timed": "uneven steps", "residual": "the past of each target as a feature"}.items():
        if flags.get(name) and not table[name]:
            raise ValueError(f"--{name} needs {need}, which this --data does not have")
    size = {"dim": 64, "depth": 1} if rows < 100_000 else {"dim": 128, "depth": 2}
    timed = table["timed"] and CELLS[flags["cell"]]._takes_dt
    return {**size, **fixed, "timed": timed, "residual": table["residual"], **flags}


def run_new(arguments: argparse.Namespace) -> None:
    flags = {name: value for name, value in vars(arguments).items() if value is not None}
    output, folder = flags.pop("output"), flags.pop("data", None)
    table = read_description(folder) if folder else None
    try:
        if table is None:
            model = _new_model(**{"dim": 256, "depth": 2, **flags})
        else:
            model = _new_model(**_sized_for(table, training_rows(folder), flags))
            assert isinstance(model, elman.nn.SequenceModel)
            model._table = table
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentError(None, str(error)) from error
    _write(model, output)


def add_import_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="a torch.save file with a model_state_dict")
    _add_output_flag(parser)


def run_import(arguments: argparse.Namespace) -> None:
    if arguments.output.exists() and arguments.output.samefile(arguments.checkpoint):
        raise argparse.ArgumentError(None, "the output would replace the checkpoint")
    _write(import_checkpoint(arguments.checkpoint), arguments.output)


def _write(model: torch.nn.Module, output: Path) -> None:
    elman.export(model, output)
    count = sum(parameter.numel() for parameter in model.parameters())
    print(f"Wrote {output}: a {type(model).__name__} of {count:,} parameters", file=sys.stderr)
