"""Fast recurrent cells for PyTorch. Importing the package loads the library that defines `torch.ops.elman`."""

import importlib
from types import ModuleType

from elman import _library, nn, reference
from elman._accelerate import accelerate
from elman._files import export, load, load_weights
from elman._library import extras_path, library_path
from elman._reference_mode import reference_mode
from elman._runtime.streams import Streams, StreamStatus

__all__ = [
    "StreamStatus",
    "Streams",
    "accelerate",
    "export",
    "extras_path",
    "library_path",
    "load",
    "load_weights",
    "nn",
    "reference",
    "reference_mode",
]

__version__ = _library.load_library()


def __getattr__(name: str) -> ModuleType:
    """The extras are optional, so they load at first use."""
    if name not in ("catalogue", "units"):
        raise AttributeError(f"module 'elman' has no attribute {name!r}")
    return importlib.import_module(f"elman.{name}")
