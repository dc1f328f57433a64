"""Reads a column of names. Names that differ only in letter case or spacing are one category, as are 7 and 7.0."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from elman._tables.table import MISSING, Column, folded, listed

NONE = -1  # the code of a missing category

# "none" is the name of many a real category, as of rain that is none, light or heavy.
_MISSING_NAMES = MISSING - {"none", "nil"}


def key_of(name: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", folded(name))


def natural_order(key: str) -> tuple[bool, int, str]:
    """Whole numbers come first, by value."""
    whole = re.fullmatch(r"-?[0-9]{1,30}", key) is not None
    return not whole, int(key) if whole else 0, key


def count_categories(column: Column) -> int:
    """About how many there are, without the work of listing them."""
    return int(column.text[~column.is_missing(_MISSING_NAMES)].nunique())


def find_categories(column: Column) -> list[str]:
    """In an order that does not depend on the rows', each in its commonest spelling."""
    spellings: dict[str, str] = {}
    present = np.flatnonzero(~column.is_missing(_MISSING_NAMES))
    for _, name in sorted(zip(-column.counts[present], column.typed.iloc[present], strict=True)):
        spellings.setdefault(key_of(name), name.strip())
    return [spellings[key] for key in sorted(spellings, key=natural_order)]


def read_categories(column: Column, categories: Sequence[str]) -> np.ndarray:
    """Each row's index in `categories`, or NONE."""
    known = pd.Index([key_of(name) for name in categories])
    indices = known.get_indexer([key_of(name) for name in column.typed]).astype(np.int32)
    problem = (
        f"is a category that the model has not seen. It knows {listed(categories)}. To take it as a gap, name it with "
        "--missing"
    )
    column.reject((indices == NONE) & ~column.is_missing(), problem)
    indices[column.is_missing(())] = NONE
    return indices[column.codes]
