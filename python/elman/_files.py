"""Model files: TorchScript (`.pt`) and AOTInductor packages (`.pt2`), each with a JSON description."""

import contextlib
import io
import json
import os
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from elman import _archive, _description, _plain
from elman.nn._cell import Cell
from elman.nn._models import LanguageModel, Model, SequenceModel
from elman.nn._rnn import RNN

_DESCRIPTION = "elman.json"


def export(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Writes a model file, in evaluation mode. `path` is replaced only once the new file is whole, and checked.

    A `.pt` is TorchScript: it runs and trains on any device, and `load` reads it back. A `.pt2` is compiled by
    AOTInductor for this PyTorch and the model's device and type, and only infers.
    """
    path = Path(path)
    writers = {".pt": _write_script, ".pt2": _write_compiled}
    if path.suffix not in writers:
        raise ValueError(f"{path}: the name must end in .pt (TorchScript) or .pt2 (AOTInductor)")
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")
    with _replacing(path) as draft, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        writers[path.suffix](_plain.evaluation_copy(model), draft)


def load(path: str | os.PathLike[str]) -> LanguageModel | SequenceModel:
    """Rebuilds the eager model from a `.pt` that `export` or the C++ trainer wrote: on the CPU, in evaluation mode."""
    if Path(path).suffix == ".pt2":
        raise ValueError(f"{path}: a .pt2 is compiled, and cannot become a module again; load the model's .pt")
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _rebuild(_archive.root_folder(archive))
        except zipfile.BadZipFile as error:
            raise ValueError(f"{path}: not a model file, or a damaged one ({error})") from error
        except Exception as error:  # a damaged pickle or description can raise nearly anything
            cause = error if isinstance(error, ValueError) else f"cannot rebuild the model ({error!r})"
            raise ValueError(f"{path}: {cause}") from error


def _rebuild(folder: zipfile.Path) -> LanguageModel | SequenceModel:
    record = folder / "extra" / _DESCRIPTION
    if not record.exists():
        raise ValueError(
            f"it has no {_DESCRIPTION}, so it is not one of Elman's models. Use torch.jit.load for a module of your "
            "own, and `python -m elman import` for a research checkpoint"
        )
    description = json.loads(record.read_bytes())
    _description.check_rebuildable(description)
    return _description.rebuild(description, _archive.read_state_dict(folder))


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, and moves that file to `path` if nothing goes wrong."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder {target.parent} does not exist")
    if target.is_dir():
        raise IsADirectoryError(f"{path}: this is a folder")
    if target.exists() and not target.is_file():
        raise OSError(f"{path}: this is not a regular file")
    with tempfile.TemporaryDirectory(prefix=".elman-", dir=target.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        _flush(draft)
        if target.exists():
            shutil.copymode(target, draft)  # a private file stays private
        draft.replace(target)
    # Makes the rename survive a power cut. Not every file system can, and the file is whole either way.
    with contextlib.suppress(OSError):
        _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _as_json(description: dict[str, Any]) -> str:
    return json.dumps(description, default=lambda number: number.item())  # sizes may be NumPy scalars


def _write_script(model: nn.Module, path: Path) -> None:
    inputs = _trial_inputs(model)
    with torch.no_grad():
        expected = None if inputs is None else model(*inputs)
    _plain.make_weights_plain(model)
    if model._forward_hooks or model._forward_pre_hooks:
        raise ValueError("the model itself has a forward hook, which the C++ runtime would not call; remove it")
    extra_files = {}
    if isinstance(model, Model) and expected is not None:
        description = _description.describe(model, *expected)
        extra_files[_DESCRIPTION] = _as_json(description)
        if change := description.get("changed"):
            warnings.warn(f"{path.name} will run, but elman.load cannot rebuild it: {change}", stacklevel=3)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.\w+` is deprecated")
        _archive.copy_without_paths(_scripted(model.cpu(), extra_files), path)
        written = torch.jit._serialization.load(path, "cpu" if inputs is None else inputs[0].device)
    if not hasattr(written, "forward"):
        raise ValueError(f"TorchScript compiles no forward for a {type(model).__name__} alone; wrap it in a module")
    if inputs is not None:
        with torch.no_grad():
            _check_results(written.forward(*inputs), expected, model)


def _scripted(model: nn.Module, extra_files: dict[str, str]) -> io.BytesIO:
    """In memory, because PyTorch's own file writer reports a full disk as an internal assertion."""
    buffer = io.BytesIO()
    try:
        # PyTorch 2.16 has these functions in their own modules only.
        from torch.jit import _script, _serialization

        _serialization.save(_script.script(model), buffer, _extra_files=extra_files)
    except Exception as error:
        raise RuntimeError(
            f"PyTorch {torch.__version__} refused to script this model. Export it to a .pt2 file instead, which "
            f"needs no TorchScript. PyTorch said: {error}"
        ) from error
    return buffer


@torch.no_grad()
def _write_compiled(model: nn.Module, path: Path) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"a .pt2 needs a LanguageModel or a SequenceModel, but got {type(model).__name__}")
    from torch._inductor import aoti_compile_and_package, aoti_load_package  # takes seconds to import
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    inputs = _model_inputs(model, 3, 5)
    expected = model(*inputs)
    _plain.make_weights_plain(model)
    weight = model.norm.weight
    description = _description.describe(model, *expected)
    description.update(device=weight.device.type, dtype=str(weight.dtype).removeprefix("torch."))
    batch, steps = torch.export.Dim("batch", min=1), torch.export.Dim("steps", min=1)
    program = torch.export.export(
        model,
        _model_inputs(model, 4, 32),  # Inductor tunes its kernels for these sizes; they run at any
        dynamic_shapes=({0: batch, 1: steps}, {0: batch}, {0: batch}, {0: batch, 1: steps}),
    )
    settings: dict[str, Any] = {"aot_inductor.metadata": {_DESCRIPTION: _as_json(description)}}
    package = io.BytesIO()
    aoti_compile_and_package(program, package_path=package, inductor_configs=settings)
    _archive.copy_without_paths(package, path, [cache_dir(), str(Path(torch.__file__).parents[1])])
    written = aoti_load_package(str(path), device_index=weight.get_device())
    _check_results(written(*inputs), expected, model)


def _model_inputs(model: Model, batch: int, steps: int) -> tuple[Tensor, ...]:
    """`(x, state, lengths, reset)`. They are random, and leave PyTorch's own generator as it is."""
    generator, ends = torch.Generator().manual_seed(0), model._description()
    if ends["input"] == "features":
        x = torch.rand(batch, steps, ends["features"], generator=generator, dtype=torch.float32, device="cpu")
    else:
        x = torch.randint(ends["vocab_size"], (batch, steps), generator=generator, device="cpu")
    state = torch.zeros(batch, model.state_size, dtype=torch.float32)
    inputs = x, state, torch.full((batch,), steps), torch.zeros(batch, steps, dtype=torch.bool)
    return tuple(tensor.to(model.norm.weight.device) for tensor in inputs)


def _trial_inputs(model: nn.Module) -> tuple[Any, ...] | None:
    """Arguments to compare the model and its file on. None for a module whose input only its author knows."""
    if isinstance(model, Model):
        return _model_inputs(model, 3, 5)[0], None
    if isinstance(model, Cell | RNN | nn.RNNBase):
        x = torch.rand(5, 3, model.input_size, generator=torch.Generator().manual_seed(0), device="cpu")
        return (x.to(min(model.parameters(), key=lambda parameter: parameter.itemsize)),)
    return None


def _check_results(actual: Any, expected: Any, model: nn.Module) -> None:
    """The file may round otherwise than the model, above all where Inductor has fused 16-bit ops."""
    narrow = any(parameter.itemsize == 2 for parameter in model.parameters())
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        tolerance = 0.1 if narrow else 1e-2 if wanted.is_cuda else 1e-4
        got, wanted = (one.to("cpu", torch.complex128).nan_to_num(0, 0, 0) for one in (got, wanted))
        if got.shape != wanted.shape or (got - wanted).norm() > tolerance * wanted.norm():
            raise RuntimeError(
                "the file would give other results than the model. Does it have code that the compiler does not see, "
                "such as a branch on torch.jit.is_scripting()?"
            )
