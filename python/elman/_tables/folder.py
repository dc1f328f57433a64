"""The files of a prepared folder. cpp_app/data/prepared.cpp reads the same ones."""

import json
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1
DESCRIPTION = "elman_table.json"
ARRAYS = ["train_features", "train_targets", "train_lengths", "val_features", "val_targets", "val_lengths", "val_naive"]


def check_version(description: dict[str, Any], source: Path) -> dict[str, Any]:
    if (version := description["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"{source}: its table has format version {version}, but this Elman reads up to {FORMAT_VERSION}. "
            "Upgrade Elman"
        )
    return description


def read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not path.is_file():
        raise FileNotFoundError(f"{folder}: not a folder that `elman prepare` wrote, since it has no {DESCRIPTION}")
    try:
        return check_version(json.loads(path.read_bytes()), path)
    except (KeyError, TypeError, UnicodeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path}: the file is damaged ({error!r}); run `elman prepare` again") from error


def training_rows(folder: Path) -> int:
    return int(np.load(folder / "train_lengths.npy").sum())
