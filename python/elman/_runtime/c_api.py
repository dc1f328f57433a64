"""`elman/c_api.h`, declared for ctypes, which releases the GIL during each call."""

import ctypes
import functools
import operator
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, SupportsIndex


class ModelOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("dtype", c_char_p),
        ("features", c_int64),
        ("native_step", c_int64),
    )


class StreamsOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("cuda_graphs", c_int64))


class ModelInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("features", "vocab_size", "outputs", "state_size")),
        *((name, c_char_p) for name in ("device", "dtype", "fingerprint", "metadata", "warnings", "why_not_native")),
    )


class Handle(c_void_p):
    """An object of the library's."""

    def free_with(self, free: Callable[[int | None], None]) -> None:
        """Frees it when this is collected, but not at exit, when a daemon thread may still be using it."""
        weakref.finalize(self, free, self.value).atexit = False


_ADVANCE = [Handle, c_size_t, c_void_p, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p]

# The arguments of the functions that return an ElmanStatus.
_FALLIBLE: dict[str, list[Any]] = {
    "elman_set_threads": [c_int64],
    "elman_load_library": [c_char_p],
    "elman_model_load": [c_char_p, POINTER(ModelOptions), POINTER(Handle)],
    "elman_model_info": [Handle, POINTER(POINTER(ModelInfo))],
    "elman_streams_create": [Handle, c_int64, POINTER(StreamsOptions), POINTER(Handle)],
    "elman_streams_advance_features": _ADVANCE,
    "elman_streams_advance_tokens": _ADVANCE,
    "elman_streams_advance_features_last": _ADVANCE,
    "elman_streams_advance_tokens_last": _ADVANCE,
    "elman_streams_reset": [Handle, c_int64],
    "elman_streams_save": [Handle, c_int64, c_void_p, c_size_t, POINTER(c_size_t)],
    "elman_streams_restore": [Handle, c_int64, c_char_p, c_size_t],
    "elman_streams_warm_up": [Handle],
}
_EXCEPTIONS = {1: ValueError, 2: MemoryError}  # by ElmanStatus; the rest are RuntimeError


@functools.cache
def load(path: str) -> ctypes.CDLL:
    """libelman_runtime.so, with functions that raise an exception where C would return a failure."""
    library = ctypes.CDLL(path)
    library.elman_last_error.restype = library.elman_stream_status_text.restype = c_char_p
    for free in (library.elman_model_free, library.elman_streams_free):
        free.argtypes, free.restype = [c_void_p], None

    def check(status: Any, *_: Any) -> Any:
        if status != 0:
            raise _EXCEPTIONS.get(status, RuntimeError)(library.elman_last_error().decode(errors="replace"))

    for name, arguments in _FALLIBLE.items():
        function = getattr(library, name)
        function.argtypes, function.restype, function.errcheck = arguments, c_int32, check
    return library


def integer(name: str, value: SupportsIndex) -> int:
    """An int64 argument. ctypes would silently drop the high bits of a larger number."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but got {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} is out of range: {number}")
    return number


def text(name: str, value: str | os.PathLike[str]) -> bytes:
    """A string argument. C would silently stop at a null character."""
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise ValueError(f"{name} has a null character: {value!r}")
    return encoded
