"""`elman prepare`: a table becomes a folder of arrays, with the rules that made them."""

import contextlib
import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from elman._files import _replacing
from elman._tables.fitting import Choices, Fitting
from elman._tables.folder import ARRAYS, DESCRIPTION
from elman._tables.reading import read_table
from elman._tables.rules import Features, Rules
from elman._tables.series import Series
from elman._tables.split import Split
from elman._tables.table import Spelling

_NO_CLASS = -100


def prepare(path: Path, output: Path, spelling: Spelling, choices: Choices) -> list[str]:
    """Returns the lines that tell what was made of the table."""
    _check_output(output)
    table = read_table(path, [*choices.time, *choices.group, *choices.target, *(choices.features or ())], spelling)
    fitting = Fitting(table, choices)
    names = {column: " ".join(column.name.split()) for column in table.columns}
    width = max(map(len, names.values()))
    lines = [f"{names[column]:{width}}  {line}" for column, line in fitting.report.items()]
    return [*lines, _write(output, fitting.rules, fitting.series, fitting.split)]


def prepare_by_rules(path: Path, output: Path, spelling: Spelling, rules: Rules, validation: float) -> list[str]:
    _check_output(output)
    series = rules.series_of(path, spelling)
    known = np.any([~np.isnan(target.values(series)) for target in rules.targets], 0)
    return [_write(output, rules, series, Split(series, known, rules.horizon, validation))]


def _check_output(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder}: this is a file, and the output is a folder")
    if not (folder / DESCRIPTION).exists():
        for name in ARRAYS:
            if (path := folder / f"{name}.npy").exists():
                raise FileExistsError(f"{path}: `elman prepare` would replace this file; choose another folder")


def _write(folder: Path, rules: Rules, series: Series, split: Split) -> str:
    features, horizon = Features(rules, series), rules.horizon
    values = np.stack([target.values(series).astype(np.float32) for target in rules.targets], 1)
    naive = np.stack([_naive(target.values(series), target.fill, series, horizon) for target in rules.targets], 1)
    parts = {"train": np.flatnonzero(split.training), "val": np.flatnonzero(split.warm_up | split.validation)}

    def targets(rows: np.ndarray, scored: np.ndarray) -> np.ndarray:
        return np.where(scored[rows, None], values[rows + horizon], np.float32("nan"))

    def as_stored(array: np.ndarray) -> np.ndarray:
        return array if rules.classes is None else np.nan_to_num(array, nan=_NO_CLASS).astype(np.int32)

    arrays = {"val_naive": as_stored(naive[parts["val"]])}
    counts = {}
    for (part, rows), scored in zip(parts.items(), (split.training, split.validation), strict=True):
        due = targets(rows, scored)
        counts[part] = int((~np.isnan(due)).any(1).sum())
        lengths = np.diff(np.searchsorted(rows, series.starts), append=len(rows))
        arrays |= {f"{part}_targets": as_stored(due), f"{part}_lengths": lengths[lengths > 0]}
    if counts["val"] == 0:
        series.table.fail(f"no row of the part to validate on has a target {horizon:,} rows later")

    folder.mkdir(parents=True, exist_ok=True)
    needed = 4 * features.width * sum(map(len, parts.values())) + sum(array.nbytes for array in arrays.values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(f"{folder}: the arrays take {needed / 1e9:,.1f} GB, and the disk has {free / 1e9:,.1f} free")
    with _replacing_all(folder) as drafts:
        drafts[DESCRIPTION].write_text(json.dumps(rules.to_json(), indent=1) + "\n")
        for name, array in arrays.items():
            np.save(drafts[f"{name}.npy"], array)
        for part, rows in parts.items():
            size = (1 << 22) // features.width
            pieces = (features[rows[first : first + size]] for first in range(0, len(rows), size))
            _save_in_pieces(drafts[f"{part}_features.npy"], (len(rows), features.width), pieces)
    return (
        f"Wrote {folder}: {features.width:,} features, {counts['train']:,} rows to train on and {counts['val']:,} to "
        f"validate on, in {len(series.starts):,} series"
    )


def _naive(values: np.ndarray, fill: float, series: Series, horizon: int) -> np.ndarray:
    """A forecast's baseline is the last known value. With no horizon that is the target, so a constant stands in."""
    return (series.last_known(values, fill) if horizon else np.full(len(values), fill)).astype(np.float32)


@contextlib.contextmanager
def _replacing_all(folder: Path) -> Iterator[dict[str, Path]]:
    """No file is replaced until all are written. The description goes first and comes last, so that a crash cannot
    leave a mixture of old and new that passes for a prepared folder."""
    with contextlib.ExitStack() as files:
        names = [DESCRIPTION, *(f"{name}.npy" for name in ARRAYS)]
        yield {name: files.enter_context(_replacing(folder / name)) for name in names}
        (folder / DESCRIPTION).unlink(missing_ok=True)


def _save_in_pieces(path: Path, shape: tuple[int, int], pieces: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for piece in pieces:
            file.write(np.ascontiguousarray(piece, "<f4").data)
