"""What every test shares: where the build is, the devices, and exact float32 arithmetic."""

import os
import subprocess
from pathlib import Path

# Parallel workers share the cores, where threads that spin while they wait would starve each other. OpenMP reads this
# when it is loaded.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
import torch

pytest.register_assert_rewrite("tests.cpp_app.helpers", "tests.python.helpers")

ROOT = Path(__file__).resolve().parent
BUILD_DIR = Path(os.environ.get("ELMAN_BUILD_DIR", ROOT / "build")).resolve()

# The package under test, here and in any process that a test starts, loads its library from this build.
os.environ["ELMAN_BUILD_DIR"] = str(BUILD_DIR)


# PyTorch 2.16 still runs TorchScript, but no longer exports these names.
if not hasattr(torch.jit, "script"):
    torch.jit.script = torch.jit._script.script
    torch.jit.load, torch.jit.save = torch.jit._serialization.load, torch.jit._serialization.save


def pytest_configure():
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    # Parallel workers share the cores. Each keeps two threads, so that threaded CPU kernels still split their work.
    if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):
        torch.set_num_threads(max(2, torch.get_num_threads() // int(workers)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """The name of each device in turn."""
    return request.param


@pytest.fixture(scope="session")
def build_dir():
    """The folder that holds the elman program and libelman_ops.so."""
    return BUILD_DIR


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The build, installed and then moved."""
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD_DIR, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of results recorded from the research models."""
    return ROOT / "tests" / "data"
