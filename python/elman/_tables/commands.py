"""The flags of `prepare` and `predict`. The modules that do the work need pandas, and load only when they run."""

import argparse
import codecs
import sys
from collections.abc import Callable
from dataclasses import fields
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elman._runtime.streams import Streams

if TYPE_CHECKING:
    from elman._tables.table import Spelling

WORKBOOKS = (".xlsx", ".xlsm")
_TABLE = "a CSV, TSV, Parquet or xlsx file"
_MOST_HORIZON = 10**7


def _checked(convert: Callable[[str], Any], accept: Callable[[Any], object], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if accept(value := convert(text)):
                return value
        except (LookupError, ValueError):
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, but got {text!r}")

    return parse


def _file_ending_in(*suffixes: str) -> Callable[[str], Path]:
    def fits(path: Path) -> bool:
        return path.suffix.lower() in suffixes or str(path) in suffixes

    return _checked(
        Path, fits, "a name that ends in " + ", ".join(suffixes).replace(", -", ", or - for standard output")
    )


def _add_spelling_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how the file is written, where it does not show").add_argument
    add("--missing", action="append", default=[], metavar="WORD", help="one more mark of a gap, such as -9999")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or ,")
    add("--date-order", choices=["dmy", "mdy", "ymd"], type=str.lower, help="how to read 03/04/05")
    add("--time-format", metavar="FORMAT", help="a format of strptime, such as %%Y-%%j")
    separator = _checked(
        lambda text: "\t" if text in ("tab", r"\t") else text, lambda it: len(it) == 1, "one character"
    )
    add("--separator", type=separator, help="default: a comma, semicolon, tab or |")
    encoding = _checked(lambda name: codecs.lookup(name).name, bool, "an encoding")
    add("--encoding", type=encoding, default="utf-8", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--sheet", help="default: the workbook's sheet that has the columns")


def _spelling(arguments: argparse.Namespace) -> "Spelling":
    from elman._tables.table import Spelling

    flags = {field.name: getattr(arguments, field.name) for field in fields(Spelling)}
    return Spelling(**{**flags, "encoding": "utf-8-sig" if arguments.encoding == "utf-8" else arguments.encoding})


def _require(table: Path, *others: str) -> None:
    packages = ["pandas", "pyarrow", *(["openpyxl"] if table.suffix.lower() in WORKBOOKS else []), *others]
    if lacking := [name for name in packages if util.find_spec(name) is None]:
        raise RuntimeError(f"tables need Elman's extra `tables`; install it, or run: pip install {' '.join(lacking)}")


def add_prepare_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, help=_TABLE)
    folder = _checked(str, lambda name: name not in ("", "-"), "a folder")
    add("-o", "--output", type=folder, required=True, metavar="FOLDER", help="receives the arrays and their rules")
    columns: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("--target", **columns, help="what to predict: columns of numbers, or one of classes")
    horizon = _checked(int, lambda rows: 0 <= rows <= _MOST_HORIZON, f"a number of rows from 0 to {_MOST_HORIZON}")
    add("--horizon", type=horizon, metavar="ROWS", help="a row's target lies this many rows later (default: 0)")
    add("--time", **columns, help="dates or numbers that order the rows (default: the file's order)")
    add("--group", **columns, help="tells the series apart, if the table has several")
    add("--features", **columns, help="default: every other usable column, and with a horizon the target's past")
    add("--categories", **columns, help="columns whose numbers are names, such as a shop's")
    add("--task", choices=["regression", "classification"], help="default: classification if the target is text")
    share = _checked(float, lambda share: 0 < share <= 1, "a share above 0 and up to 1")
    add("--validation", type=share, default=0.1, metavar="SHARE", help="the latest part of each series (default: 0.1)")
    add("--rules", type=Path, metavar="MODEL", help="take the columns and rules of a model, to score or fine-tune it")
    _add_spelling_flags(parser)


def run_prepare(arguments: argparse.Namespace) -> None:
    names = ("target", "horizon", "time", "group", "features", "categories", "task")
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if arguments.rules and given:
        raise argparse.ArgumentError(None, f"--{next(iter(given))} does not go with --rules, which has its own")
    if not arguments.rules and "target" not in given:
        raise argparse.ArgumentError(None, "--target must name the column to predict")
    if not arguments.rules and arguments.validation == 1:
        raise argparse.ArgumentError(None, "--validation 1 leaves no rows to make rules from; it needs --rules")
    _require(arguments.table)
    from elman._tables import predict, prepare

    places = arguments.table, Path(arguments.output), _spelling(arguments)
    if arguments.rules:
        rules = predict.rules_of(Streams(arguments.rules, 1), arguments.rules)
        lines = prepare.prepare_by_rules(*places, rules, arguments.validation)
    else:
        lines = prepare.prepare(*places, prepare.Choices(**given, validation=arguments.validation))
    print("\n".join(lines))


def add_predict_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a model that was trained on a prepared folder")
    add("table", type=Path, help=f"{_TABLE}, with the model's columns in any order")
    output = _file_ending_in(".csv", ".tsv", ".parquet", "-")
    add("-o", "--output", type=output, required=True, help="a .csv, .tsv or .parquet file, or - for standard output")
    plot = _file_ending_in(".png", ".svg", ".pdf")
    about = "draw the forecast against the truth, as .png, .svg or .pdf (default: the output's name, with .png)"
    add("--plot", type=plot, nargs="?", const=True, metavar="FILE", help=about)
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--device", default="auto", help="auto (the GPU if there is one), cpu, cuda or cuda:N")
    add("--threads", type=int, help="CPU threads (default: one for each core)")
    _add_spelling_flags(parser)


def run_predict(arguments: argparse.Namespace) -> None:
    output, picture = arguments.output, arguments.plot
    if picture is True:
        if str(output) == "-":
            raise argparse.ArgumentError(None, "with -o -, --plot needs the name of a file")
        picture = output.with_suffix(".png")
    for path in filter(None, [output, picture]):
        if path.exists() and arguments.table.exists() and path.samefile(arguments.table):
            raise argparse.ArgumentError(None, f"the output would replace the table, {arguments.table}")
        if not path.parent.is_dir():
            raise FileNotFoundError(f"{path}: the folder {path.parent} does not exist")
    _require(arguments.table, *(["matplotlib"] if picture else []))
    from elman._tables import predict, writing

    streams = Streams(arguments.model, predict.STREAMS, arguments.device, threads=arguments.threads, cuda_graphs=False)
    rules = predict.rules_of(streams, arguments.model)
    if arguments.probabilities and rules.classes is None:
        raise argparse.ArgumentError(None, "--probabilities is for classes, and this model predicts numbers")
    series = rules.series_of(arguments.table, _spelling(arguments))
    predicted = predict.predict(streams, rules, series, arguments.probabilities)
    if picture:
        from elman._tables import plot

        plot.save(plot.draw(predicted, rules, series), picture)
    writing.write_table(predict.as_table(predicted, rules, series, output.suffix.lower() == ".parquet"), output)
    if str(output) != "-":
        ahead = f". Each row's prediction is for {rules.when}" if rules.horizon else ""
        print(
            f"Wrote {output}{f' and {picture}' if picture else ''}: {len(series.order):,} rows{ahead}", file=sys.stderr
        )
