"""Turns a checkpoint of the ekg/elman research code into a `LanguageModel`."""

import math
import os
import pickle
import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from elman.nn import LanguageModel
from elman.nn._cell import CELLS

# The cells of the research code. Each gives its options, from a function that gives the shape of one of its matrices.
_RESEARCH_CELLS: dict[str, Callable[[Callable[[str], torch.Size]], dict[str, Any]]] = {
    "e61": lambda _: {},
    "e62": lambda _: {},
    "e63": lambda _: {},
    "e63m": lambda shape: {"slots": shape("W_r")[0], "scale": 1.0},
}
_WRAPPER_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")  # left by DDP and torch.compile


def import_checkpoint(path: str | os.PathLike[str]) -> LanguageModel:
    """Infers the cell and the sizes from the weights. Raises ValueError unless every key has its place."""
    try:
        weights = _read_weights(path)
        model = LanguageModel(**_infer_arguments(weights))
        _check_places(model, weights)
        model.load_state_dict(weights)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return model


def _read_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    with open(path, "rb") as file:
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a file of another kind can raise nearly anything
            refused = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
            if refused:
                raise ValueError(f"it holds a {refused[1]}, and only tensors and plain data are loaded") from error
            raise ValueError("not a checkpoint written by torch.save, or a damaged one") from error
    weights = checkpoint.get("model_state_dict", checkpoint) if isinstance(checkpoint, dict) else None
    if not isinstance(weights, dict) or not any(isinstance(value, Tensor) for value in weights.values()):
        raise ValueError("it has no model_state_dict")
    if others := [str(key) for key, value in weights.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"cannot place {_listed(others)}: not a tensor")
    return {_WRAPPER_PREFIX.sub("", str(key)): value for key, value in weights.items()}


def _infer_arguments(weights: dict[str, Tensor]) -> dict[str, Any]:
    def matrix_shape(key: str) -> torch.Size:
        if key not in weights:
            raise ValueError(f"{key} is missing")
        if weights[key].dim() != 2 or weights[key].numel() == 0:
            raise ValueError(f"{key} must be a matrix, but has shape {list(weights[key].shape)}")
        return weights[key].shape

    vocab_size, dim = matrix_shape("embedding.weight")
    inner = matrix_shape("layers.0.in_proj.weight")[0]
    expansion = inner / dim
    if int(dim * expansion) < inner:
        expansion = math.nextafter(expansion, math.inf)
    depth = 1
    while any(key.startswith(f"layers.{depth}.") for key in weights):
        depth += 1

    # The nearest cell, so that a variant's own keys are the ones reported.
    names = {key.removeprefix("layers.0.cell.") for key in weights if key.startswith("layers.0.cell.")}
    cell = min(_RESEARCH_CELLS, key=lambda name: len(names.symmetric_difference(vars(CELLS[name])["_names"])))
    arguments = {"cell": cell, "dim": dim, "depth": depth, "vocab_size": vocab_size, "expansion": expansion}
    return arguments | _RESEARCH_CELLS[cell](lambda name: matrix_shape(f"layers.0.cell.{name}"))


def _check_places(model: LanguageModel, weights: dict[str, Tensor]) -> None:
    places = model.state_dict()
    problems = []
    if unknown := [key for key in weights if key not in places]:
        problems.append(f"cannot place {_listed(unknown)}")
    if missing := [key for key in places if key not in weights and not key.endswith(".scale")]:
        problems.append(f"missing {_listed(missing)}")
    for key, weight in weights.items():
        if key in places and weight.shape != places[key].shape:
            problems.append(f"{key} must have shape {list(places[key].shape)}, but has {list(weight.shape)}")
    if problems:
        raise ValueError(f"as a model of the cell {model._arguments['cell']}: {'; '.join(problems)}")


def _listed(keys: Iterable[str]) -> str:
    return ", ".join(sorted(keys))
