"""Model files: TorchScript (`.pt`) and AOTInductor packages (`.pt2`), each with a JSON description."""

import contextlib
import functools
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
from elman._streaming.capture import exported, on_the_cpu, traced
from elman._streaming.convert import Conversion
from elman._streaming.original import Refusal, check_arguments
from elman._streaming.training import freeze_shielded, why_not_trainable
from elman.nn._cell import Cell
from elman.nn._common import check_count
from elman.nn._models import LanguageModel, Model, SequenceModel
from elman.nn._rnn import RNN

_DESCRIPTION = "elman.json"


def export(
    model: nn.Module,
    path: str | os.PathLike[str],
    example: Tensor | None = None,
    state: Any = None,
    frames: bool = False,
    hop: int = 1,
) -> None:
    """Writes a model file, in evaluation mode. `path` is replaced only once the new file is whole, and checked.

    A `.pt` is TorchScript: it runs and trains on any device, and `load` reads it back. A `.pt2` is compiled by
    AOTInductor for this PyTorch and the model's device and type, and only infers.

    With `example`, features `[B, T, F]` or tokens `[B, T]`, `model` may be any causal module: its state is found, and
    the file streams. `state` is the fresh state for `example`, if the model takes one that does not start as zeros.
    With `frames`, the model takes one frame `[B, F]` a call. With `hop`, one step of the file is that many of the
    model's input. A model that cannot stream raises a ValueError that names the module at fault.
    """
    path = Path(path)
    if path.suffix not in (".pt", ".pt2"):
        raise ValueError(f"{path}: the name must end in .pt (TorchScript) or .pt2 (AOTInductor)")
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but got {type(model).__name__}")
    check_count("hop", hop)
    has_options = state is not None or frames or hop > 1
    if example is not None:
        check_arguments(example, frames, hop)
    elif has_options:
        raise ValueError("state, frames and hop describe how the model takes an example, so they need example= too")

    with _replacing(path) as draft, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        if example is not None and (has_options or type(model) not in _description.CLASSES.values()):
            _write_streams(model, draft, example, state, bool(frames), int(hop))
            return
        model = _plain.evaluation_copy(model)
        if example is not None:  # one of ours streams as it is, and keeps the description that `load` needs
            model(example.to(next(model.parameters()).device))
        (_write_script if path.suffix == ".pt" else _write_compiled)(model, draft)


def load(path: str | os.PathLike[str]) -> LanguageModel | SequenceModel:
    """Rebuilds the eager model from a `.pt` that `export` or the C++ trainer wrote: on the CPU, in evaluation mode."""
    with _opened(path) as folder:
        return _rebuild(folder)


def load_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The parameters and buffers in a `.pt` from `export` or the C++ trainer, for the original's `load_state_dict`."""
    with _opened(path) as folder:
        weights, record = _archive.read_state_dict(folder), folder / "extra" / _DESCRIPTION
        prefix = "step.model." if record.exists() and "streaming" in json.loads(record.read_bytes()) else ""
        return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[zipfile.Path]:
    """The folder within a `.pt`. A failure to read it becomes a ValueError that names the file."""
    if Path(path).suffix == ".pt2":
        raise ValueError(f"{path}: a .pt2 is compiled, and cannot become a module again; load the model's .pt")
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield _archive.root_folder(archive)
        except zipfile.BadZipFile as error:
            raise ValueError(f"{path}: not a model file, or a damaged one ({error})") from error
        except Exception as error:  # a damaged pickle or description can raise nearly anything
            cause = error if isinstance(error, ValueError) else f"cannot rebuild the model ({error!r})"
            raise ValueError(f"{path}: {cause}") from error


def _rebuild(folder: zipfile.Path) -> LanguageModel | SequenceModel:
    record = folder / "extra" / _DESCRIPTION
    if not record.exists():
        raise ValueError(
            f"it has no {_DESCRIPTION}, so it is not one of Elman's models. Use elman.load_weights for a module of "
            "your own, and `python -m elman import` for a research checkpoint"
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
    description = None
    if isinstance(model, Model) and expected is not None:
        description = _description.describe(model, *expected)
        if change := description.get("changed"):
            warnings.warn(f"{path.name} will run, but elman.load cannot rebuild it: {change}", stacklevel=3)

    written = _save_script(model.cpu(), path, description, "cpu" if inputs is None else inputs[0].device)
    if not hasattr(written, "forward"):
        raise ValueError(f"TorchScript compiles no forward for a {type(model).__name__} alone; wrap it in a module")
    if inputs is not None:
        with torch.no_grad():
            _check_results(written.forward(*inputs), expected, model)


@torch.no_grad()
def _write_compiled(model: nn.Module, path: Path) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"without example=, a .pt2 needs a LanguageModel or a SequenceModel, but got {type(model).__name__}"
        )
    inputs = _model_inputs(model, 3, 5)
    expected = model(*inputs)
    _plain.make_weights_plain(model)
    batch, steps = torch.export.Dim("batch", min=1), torch.export.Dim("steps", min=1)
    program = torch.export.export(
        model,
        _model_inputs(model, 4, 32),  # Inductor tunes its kernels for these sizes; they run at any
        dynamic_shapes=({0: batch, 1: steps}, {0: batch}, {0: batch}, {0: batch, 1: steps}),
    )
    weight = model.norm.weight
    written = _save_compiled(program, path, _description.describe(model, *expected), weight.device, weight.dtype)
    _check_results(written(*inputs), expected, model)


@torch.inference_mode(False)
@torch.no_grad()
def _write_streams(model: nn.Module, path: Path, example: Tensor, state: Any, frames: bool, hop: int) -> None:
    compiles = path.suffix == ".pt2"
    if compiles and any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise TypeError("a .pt2 needs an eager model, but this one is scripted, or has a scripted part; write a .pt")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ValueError("the model has lazy parameters, which have no values yet; call it once first")
    model = _plain.evaluation_copy(model)
    _plain.make_weights_plain(model)
    device, dtype = next(model.parameters(), example).device, _arithmetic(model)
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(0)
        conversion = Conversion(model, example, state, frames, hop)
        if conversion.proof.is_chaotic:
            warnings.warn(
                f"on random input the model magnifies rounding errors, so {path.name} will drift from it over long "
                "sequences, as the model itself does from one device to another",
                stacklevel=5,
            )
        if compiles:
            write = functools.partial(_write_exported, conversion, path, device, dtype)
        else:
            write = functools.partial(_write_traced, conversion, path)
        try:
            write()
        except Refusal as refusal:
            if conversion.stepwise:
                raise
            conversion.take_single_steps()
            write()
            warnings.warn(
                f"{path.name} takes one step at a time, which is slower on long pieces. Captured for any length, "
                + str(refusal).partition(":")[0],
                stacklevel=5,
            )


def _write_traced(conversion: Conversion, path: Path) -> None:
    description = conversion.describe()
    freeze_shielded(conversion.original)
    with _without_deprecations(), torch.jit.optimized_execution(False):  # as the runtime runs it
        module = traced(conversion)
        if reason := why_not_trainable(conversion, module):
            description["why_not_trainable"] = reason
        conversion.check_file(_save_script(module, path, description, "cpu"))


def _write_exported(conversion: Conversion, path: Path, device: torch.device, dtype: torch.dtype) -> None:
    description = conversion.describe()
    with exported(conversion, device, dtype) as program:
        written = _save_compiled(program, path, description, device, dtype)
    is_exact = (device.type, dtype) == ("cpu", torch.float32)
    conversion.check_file(on_the_cpu(written, conversion, device), 0 if is_exact else _tolerance(device, dtype))


@contextlib.contextmanager
def _without_deprecations() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.\w+` is deprecated")
        yield


@_without_deprecations()
def _save_script(model: nn.Module, path: Path, description: dict[str, Any] | None, device: torch.device | str) -> Any:
    """Returns the file's module, loaded on `device`."""
    buffer = io.BytesIO()  # PyTorch's own file writer reports a full disk as an internal assertion
    extra_files = {} if description is None else {_DESCRIPTION: _as_json(description)}
    try:
        # PyTorch 2.16 has these functions in their own modules only.
        from torch.jit import _script, _serialization

        _serialization.save(_script.script(model), buffer, _extra_files=extra_files)
    except Exception as error:
        raise RuntimeError(
            f"PyTorch {torch.__version__} refused to script this model. Export it to a .pt2 file instead, which "
            f"needs no TorchScript. PyTorch said: {error}"
        ) from error
    _archive.copy_without_paths(buffer, path)
    return _serialization.load(path, device)


def _save_compiled(
    program: Any, path: Path, description: dict[str, Any], device: torch.device, dtype: torch.dtype
) -> Any:
    """Returns the file's model, loaded."""
    from torch._inductor import aoti_compile_and_package, aoti_load_package  # takes seconds to import
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    description = {**description, "device": device.type, "dtype": str(dtype).removeprefix("torch.")}
    settings: dict[str, Any] = {"aot_inductor.metadata": {_DESCRIPTION: _as_json(description)}}
    package = io.BytesIO()
    aoti_compile_and_package(program, package_path=package, inductor_configs=settings)
    _archive.copy_without_paths(package, path, [cache_dir(), str(Path(torch.__file__).parents[1])])
    return aoti_load_package(str(path), device_index=-1 if device.index is None else device.index)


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


def _arithmetic(model: nn.Module) -> torch.dtype:
    """The type of the model's 16-bit weights if it has any, or else float32."""
    return next((parameter.dtype for parameter in model.parameters() if parameter.itemsize == 2), torch.float32)


def _tolerance(device: torch.device, arithmetic: torch.dtype) -> float:
    """A file may round otherwise than its model, above all where Inductor has fused 16-bit ops."""
    return 0.1 if arithmetic.itemsize == 2 else 1e-2 if device.type == "cuda" else 1e-4


def _check_results(actual: Any, expected: Any, model: nn.Module) -> None:
    for got, wanted in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        tolerance = _tolerance(wanted.device, _arithmetic(model))
        got, wanted = (one.to("cpu", torch.complex128).nan_to_num(0, 0, 0) for one in (got, wanted))
        if got.shape != wanted.shape or (got - wanted).norm() > tolerance * wanted.norm():
            raise RuntimeError(
                "the file would give other results than the model. Does it have code that the compiler does not see, "
                "such as a branch on torch.jit.is_scripting()?"
            )
