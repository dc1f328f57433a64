"""The wheel's requirements, for scikit-build-core. libtorch has no stable ABI, so they pin the PyTorch of the build."""

import subprocess
import sys
from collections.abc import Mapping


def dynamic_metadata(_settings: Mapping[str, object], _project: Mapping[str, object]) -> dict[str, list[str]]:
    # -E sees the environment that pip installs into, as in cmake/Wheel.cmake, which reports it if PyTorch is missing.
    command = [sys.executable, "-E", "-c", "from importlib import metadata; print(metadata.version('torch'))"]
    found = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    version = found.strip().partition("+")[0]
    return {"dependencies": [f"torch>=2.11{f',=={version}' if version else ''}", "numpy"]}
