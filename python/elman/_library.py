"""Loads the op library into the process, once."""

from pathlib import Path

import torch

from elman import _build


def library_path() -> str:
    """The path of the op library in use, for `torch.ops.load_library` and for C++ programs."""
    for path in torch.ops.loaded_libraries:
        if Path(path).name == _build.LIBRARY_NAME:
            return str(path)
    return str(_build.library_file())


def load_library() -> str:
    """Makes sure that `torch.ops.elman` is defined, and returns Elman's version."""
    version = _build.check_build(torch.__version__)
    # A second copy would register the same ops again, which aborts the process.
    if not hasattr(torch.ops.elman, "_version"):
        library = _build.library_file()
        try:
            torch.ops.load_library(library)
        except OSError as error:
            raise ImportError(
                f"{library} does not load under PyTorch {torch.__version__}: {error.__cause__ or error}. "
                f"Rebuild it with:\n  {_build.rebuild_command()}"
            ) from error
    loaded = torch.ops.elman._version()
    if loaded != version:
        raise ImportError(f"This package is Elman {version}, but the process has loaded {loaded} ({library_path()}).")
    return version


def runtime_path() -> str:
    """The path of the C++ runtime, which has the C API. It uses whichever copy of the op library is loaded."""
    path = _build.library_file().with_name("libelman_runtime.so")
    if not path.is_file():
        raise RuntimeError(f"{path} is missing: Elman was built with ELMAN_BUILD_APP=OFF.")
    return str(path)


def extras_path() -> str:
    """The path of the library of units and the catalogue, which lies beside the op library."""
    return str(Path(library_path()).with_name("libelman_extras.so"))


def load_extras() -> None:
    """Makes sure that the extras' ops are defined."""
    if hasattr(torch.ops.elman, "_catalogue"):
        return
    if not Path(extras_path()).is_file():
        raise ImportError(f"{extras_path()} is missing: Elman was built with ELMAN_BUILD_EXTRAS=OFF.")
    torch.ops.load_library(extras_path())
