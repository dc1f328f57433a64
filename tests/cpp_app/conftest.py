import numpy as np
import pytest
import torch

from tests.cpp_app.helpers import Program


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def path(tmp_path):
    """For a model file."""
    torch.manual_seed(0)
    return tmp_path / "model.pt"


@pytest.fixture
def program(build_dir, tmp_path, monkeypatch):
    """The program on the CPU. It and the test work in the same empty folder."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    return Program(build_dir / "elman", tmp_path)


@pytest.fixture
def on_device(program, device):
    """The program on each device in turn."""
    return Program(program.path, program.folder, device)
