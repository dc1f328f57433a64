"""The CPU kernels are built once for each instruction set, and the rest of the suite meets only the widest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

INSTRUCTION_SETS = ["portable", "avx2", "avx512"]
TESTS = ["test_values.py::test_op_matches_loop", "test_sizes.py::test_odd", "test_extremes.py"]


def skip_unless_narrower(name):
    widest = {"AVX2": "avx2", "AVX512": "avx512"}.get(torch.backends.cpu.get_cpu_capability(), "portable")
    if INSTRUCTION_SETS.index(name) >= INSTRUCTION_SETS.index(widest):
        pytest.skip(f"the widest instruction set here is {widest}")


@pytest.mark.parametrize("name", INSTRUCTION_SETS[:-1])
def test_narrower_instruction_set(name):
    skip_unless_narrower(name)
    # The library chooses once, so it takes a new process.
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider", "-k", "auto-cpu", *TESTS],
        cwd=Path(__file__).parent,
        env=os.environ | {"ELMAN_CPU": name},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
