"""Model files as zip archives. Tensors are read without TorchScript, so that a file outlives it. No code is run.

A `.pt` is a zip of one folder. `data.pkl` there is the module tree, with each module's attributes as its state, and
`data/<key>` holds the bytes of each storage.
"""

import collections
import os
import pickle
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class _ModuleRecord:
    """Stands for any scripted class. Unpickling fills its `__dict__` with the module's attributes."""

    def tensors(self, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                yield prefix + name, value
            elif isinstance(value, _ModuleRecord):
                yield from value.tensors(f"{prefix}{name}.")


def _view(storage: Tensor, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> Tensor:
    return storage.as_strided(size, stride, offset)


class _Unpickler(pickle.Unpickler):
    def __init__(self, folder: zipfile.Path) -> None:
        super().__init__((folder / "data.pkl").open("rb"))
        self._folder = folder

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "__torch__":
            return _ModuleRecord
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return _view
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch.jit._pickle":  # these only tag a list or a dict with its type
            return lambda value, *_: value
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which no Elman model does")

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, key, _device, count = pid
        if count == 0:
            return torch.empty(0, dtype=dtype)
        return torch.frombuffer(bytearray((self._folder / "data" / key).read_bytes()), dtype=dtype)


def root_folder(archive: zipfile.ZipFile) -> zipfile.Path:
    return zipfile.Path(archive, archive.namelist()[0].partition("/")[0] + "/")


def read_state_dict(folder: zipfile.Path) -> dict[str, Tensor]:
    """The parameters and buffers, on the CPU."""
    return dict(_Unpickler(folder).load().tensors())


def copy_without_paths(source: IO[bytes], path: Path, folders: Iterable[str] = ()) -> None:
    """Leaves out TorchScript's debug records and Inductor's C++ sources, and blanks `folders` in compiled code."""
    with zipfile.ZipFile(source) as original, zipfile.ZipFile(path, "w") as stripped:
        for member in original.infolist():
            entry = zipfile.ZipInfo(member.filename)
            entry.compress_type, entry.file_size = member.compress_type, member.file_size
            if member.filename.endswith(".cpp"):
                stripped.writestr(entry, "")  # the loader derives the name of the metadata from this one
            elif member.filename.endswith((".so", ".cubin")):
                stripped.writestr(entry, _blanked(original.read(member), folders))
            elif not member.filename.endswith(".debug_pkl"):
                with original.open(member) as reader, stripped.open(entry, "w") as writer:
                    shutil.copyfileobj(reader, writer)


def _blanked(code: bytes, folders: Iterable[str]) -> bytes:
    """Error messages in compiled code name their source files. As many slashes keep every offset as it is."""
    for folder in map(os.fsencode, folders):
        if len(folder) >= 8:  # a shorter name tells nothing, and could occur among the weights by chance
            code = code.replace(folder, b"/" * len(folder))
    return code
