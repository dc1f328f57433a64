"""Reads CSV, TSV, Parquet and xlsx files with pandas, and finds the header by the column names that are wanted."""

import csv
import itertools
import os
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from elman._tables.commands import WORKBOOKS
from elman._tables.table import TEXT, Spelling, Table, as_text, folded, listed, shown

MOST_ROWS = 100_000_000
MOST_COLUMNS = 10_000
MOST_CELLS = 1_000_000_000

# The most memory that `prepare` or `predict` takes, which is when all cells differ.
_BYTES_A_ROW, _BYTES_A_CELL = 200, 60

_HEAD_ROWS = 200  # the header must lie among these
_SEPARATORS = ",;\t|"
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".gz", ".bz2", ".xz", ".zst", ".zip", ".npy", ".json", ".pt"}


def read_table(path: Path, wanted: Sequence[str], spelling: Spelling) -> Table:
    """`wanted` are names that the header should hold. Those that it lacks fail when they are looked up."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise FileNotFoundError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"{path}: a {suffix} file is not read; unpack it, or save it as CSV, Parquet or xlsx")
    keys = {folded(name) for word in wanted for name in (word, *word.split(","))}
    try:
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, spelling)
        if suffix in WORKBOOKS:
            return _read_workbook(path, keys, spelling)
        return _read_text(path, keys, spelling)
    except UnicodeError as error:
        raise ValueError(
            f"{path}: this is not {spelling.encoding.removesuffix('-sig')} text ({error}). Name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from error
    except (csv.Error, pd.errors.ParserError, pa.ArrowException, zipfile.BadZipFile) as error:
        raise ValueError(f"{path}: the table does not read: {' '.join(str(error).split())}") from error


def _check_size(path: Path, rows: int, columns: int) -> None:
    if rows > MOST_ROWS or columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise ValueError(
            f"{path}: it has {columns:,} columns and at least {rows:,} rows. The limits are {MOST_COLUMNS:,} columns, "
            f"{MOST_ROWS:,} rows and {MOST_CELLS:,} cells"
        )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if rows * (_BYTES_A_ROW + columns * _BYTES_A_CELL) > memory:
        raise ValueError(
            f"{path}: {rows:,} rows or more of {columns:,} columns may not fit in this machine's {memory / 1e9:,.0f} "
            "GB; give it fewer rows or columns"
        )


@dataclass
class _Header:
    source: str  # a separator, or a sheet
    row: int  # from 0
    names: list[str]
    found: int  # how many of the wanted names it holds
    fits: bool  # no row below it is wider

    @property
    def rank(self) -> tuple[int, int, bool]:
        return self.found, sum(map(bool, self.names)), self.fits


def _find_header(source: str, rows: list[list[str]], wanted: set[str]) -> _Header:
    """The row with the most wanted names. A title may hold one too, but has fewer cells."""
    headers = [_Header(source, 0, [], 0, False)]
    for row, cells in enumerate(rows):
        fits = all(len(below) <= len(cells) for below in rows[row:])
        names = [cell.strip() for cell in cells]
        headers.append(_Header(source, row, names, len(wanted & set(map(folded, filter(None, names)))), fits))
    return max(headers, key=lambda header: header.rank)


def _read_text(path: Path, wanted: set[str], spelling: Spelling) -> Table:
    with path.open(encoding=spelling.encoding, newline="") as file:
        lines = list(itertools.islice(iter(lambda: file.readline(1 << 20), ""), _HEAD_ROWS))
    headers = [
        _find_header(separator, list(csv.reader(lines, delimiter=separator, skipinitialspace=True)), wanted)
        for separator in spelling.separator or _SEPARATORS
    ]
    header = max(headers, key=lambda header: header.rank)
    if not any(header.names):
        raise ValueError(f"{path}: the file is empty")
    if not header.found and len(header.names) == 1:
        raise ValueError(
            f"{path}: none of the first {_HEAD_ROWS} rows is a header with {listed(sorted(wanted))}. The first reads "
            f"{shown(header.names[0])}; if that is the header, name its --separator"
        )
    width = len(header.names)
    with path.open("rb") as raw:
        rows = 0
        while block := raw.read(1 << 24):
            rows += block.count(b"\n") or block.count(b"\r")
            _check_size(path, rows - header.row - 1, width)

    # The header is read as a row too, and a spare column shows cells that have no place under it.
    with pd.read_csv(
        path,
        sep=header.source,
        encoding=spelling.encoding,
        header=None,
        names=range(width + 1),
        skiprows=header.row,
        skip_blank_lines=False,
        skipinitialspace=True,
        dtype=object,
        na_filter=False,
        chunksize=(1 << 20) // width + 1,
    ) as chunks:
        frame = pd.concat((chunk.astype(TEXT) for chunk in chunks), ignore_index=True).iloc[1:]
    first_row = header.row + 2
    if (spare := (as_text(frame.pop(width)).str.strip() != "").to_numpy(bool)).any():
        raise ValueError(
            f"{path}: row {spare.argmax() + first_row} has more cells than the header's {width}. A cell that holds "
            f"{header.source!r} needs double quotes around it"
        )
    return Table(path, header.names, frame, first_row, spelling, header.source)


def _read_workbook(path: Path, wanted: set[str], spelling: Spelling) -> Table:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions that it skips
        try:
            workbook = pd.ExcelFile(path, engine="openpyxl")
        except KeyError as error:
            raise ValueError(f"{path}: this is a zip archive, but not a workbook") from error
        with workbook:
            sheets = [name for name in workbook.sheet_names if folded(name) == folded(spelling.sheet or name)]
            if not sheets:
                raise ValueError(f"{path}: there is no sheet {spelling.sheet!r}, only {listed(workbook.sheet_names)}")
            heights = {name: workbook.book[name].max_row or 0 for name in sheets}

            def cells(sheet: str, rows: int | None = None) -> pd.DataFrame:
                return pd.read_excel(workbook, sheet, header=None, dtype=object, na_filter=False, nrows=rows)

            heads = {name: cells(name, _HEAD_ROWS).map(str).to_numpy().tolist() for name in sheets}
            headers = [_find_header(name, rows, wanted) for name, rows in heads.items()]
            header = max(headers, key=lambda header: header.rank)
            if header.found and len(rivals := [it.source for it in headers if it.found == header.found]) > 1:
                raise ValueError(f"{path}: the sheets {listed(rivals)} all have the columns; choose one with --sheet")
            _check_size(path, heights[header.source] - header.row - 1, len(header.names))
            frame = cells(header.source).iloc[header.row + 1 :, : len(header.names)]
    return Table(path, header.names, frame, header.row + 2, spelling)


def _read_parquet(path: Path, spelling: Spelling) -> Table:
    metadata = pyarrow.parquet.read_metadata(path)
    _check_size(path, metadata.num_rows, metadata.num_columns)
    # An index that pandas saved, most often the time, is to be a column like any other.
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    names = [str(name).strip() for name in frame.columns]
    return Table(path, names, pd.DataFrame({i: _plain(frame.iloc[:, i]) for i in range(len(names))}), 1, spelling)


def _plain(cells: pd.Series) -> pd.Series:
    """Numbers and times keep their type, and all else becomes text."""
    array = pa.array(cells)
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        array = array.cast(TEXT.pyarrow_dtype)
    elif pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    elif pa.types.is_decimal(array.type):
        array = array.cast(pa.float64())
    plain = pd.Series(pd.arrays.ArrowExtensionArray(array))
    return plain if plain.dtype.kind in "iufMb" else as_text(plain)
