"""What configuring makes of a machine's nvcc, GPUs and environment. Shell scripts stand in for nvcc and nvidia-smi."""

import os
import subprocess
import sys

import pytest
import torch

from tests.cpp_app.helpers import ROOT

CUDA_12_4, CUDA_13 = "70 75 80 86 87 89 90", "75 80 86 87 88 89 90 100 110 103 120 121"


@pytest.fixture
def cmake(tmp_path):
    """Runs CMake with these programs first on PATH, and returns its messages."""

    def run(*arguments, programs=(), **variables):
        for name, script in dict(programs).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        unset = dict.fromkeys(("CUDAARCHS", "TORCH_CUDA_ARCH_LIST", "CUDACXX"), "")
        environment = os.environ | unset | variables | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(["cmake", *arguments], env=environment, capture_output=True, text=True).stderr

    return run


@pytest.fixture
def call(cmake, tmp_path):
    """Calls a function of CudaChoices.cmake. Its messages end in <found>, unless it stops."""

    def run(code, **options):
        script = tmp_path / "script.cmake"
        lines = ["cmake_minimum_required(VERSION 3.25)", f'include("{ROOT}/cmake/CudaChoices.cmake")', code]
        script.write_text("\n".join([*lines, 'message("<${found}>")']))
        return cmake("-P", script, **options).strip()

    return run


@pytest.mark.parametrize(
    ("nvidia_smi", "architectures"),
    [
        ("printf '9.0\\n9.0\\n7.5\\n12.0\\n8.6\\n'", "90;120;86"),
        ("echo 7.0", ""),
        ("echo 'Failed to initialize NVML 580.9'; exit 18", ""),
    ],
)
def test_a_native_build_finds_the_gpus_that_elman_supports(call, nvidia_smi, architectures):
    assert call("elman_native_gpus(found)", programs={"nvidia-smi": nvidia_smi}) == f"<{architectures}>"


@pytest.mark.parametrize(
    ("known", "native", "for_other_machines", "processor", "architectures"),
    [
        (CUDA_13, "86;120", "OFF", "x86_64", "86;120"),
        (CUDA_12_4, "120", "OFF", "x86_64", "80-real;90"),
        (CUDA_13, "", "OFF", "x86_64", "80-real;90"),
        (CUDA_13, "", "ON", "x86_64", "80-real;90-real;100-real;120"),
        (CUDA_13, "", "ON", "aarch64", "80-real;87-real;90-real;100-real;110-real;120"),
        (CUDA_12_4, "", "ON", "x86_64", "80-real;90"),
    ],
)
def test_the_default_architectures(call, known, native, for_other_machines, processor, architectures):
    code = f'set(CMAKE_SYSTEM_PROCESSOR {processor})\nelman_default_gpus(found nvcc "{native}" {for_other_machines})'
    assert call(code, programs={"nvcc": f"printf 'sm_%s\\n' {known}"}) == f"<{architectures}>"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({}, "<>"),
        ({"CUDAARCHS": "75;80-real;90a", "TORCH_CUDA_ARCH_LIST": "8.6"}, "<80-real;90a>"),
        ({"CUDAARCHS": "native", "TORCH_CUDA_ARCH_LIST": "8.6"}, "<>"),
        ({"TORCH_CUDA_ARCH_LIST": "7.5 8.0 8.6;9.0a 10.0 12.0+PTX"}, "<80-real;86-real;90a-real;100-real;120>"),
        ({"TORCH_CUDA_ARCH_LIST": "Turing;Ampere, 8.0, Blackwell+PTX"}, "<80-real;100-real;120>"),
        ({"TORCH_CUDA_ARCH_LIST": "7.0 7.5"}, "is '7.0 7.5', but Elman needs compute capability 8.0 or later."),
        ({"CUDAARCHS": "h100"}, "CUDAARCHS has 'h100', which is no GPU architecture such as 8.6, 9.0+PTX or 90-real."),
    ],
)
def test_the_usual_variables_choose_the_architectures(call, variables, words):
    assert words in call("elman_requested_gpus(found)", **variables)


def nvcc_of(version):
    return {"nvcc": f"echo 'Cuda compilation tools, release {version}, V{version}.88'"}


@pytest.mark.parametrize(
    ("version", "torch_major", "words"),
    [
        ("12.3", 12, "<>"),
        ("12.10", 12, "<>"),
        ("12.2", 12, "nvcc is CUDA 12.2, but Elman needs 12.3 or later. Name another nvcc in CUDACXX, or set"),
        ("13.0", 12, "nvcc is CUDA 13.0, but PyTorch was built with CUDA 12. Name another nvcc in CUDACXX, or set"),
        ("", 13, "nvcc does not say which CUDA it is."),
    ],
)
def test_nvcc_must_suit_elman_and_pytorch(call, version, torch_major, words):
    assert words in call(f"elman_check_nvcc(nvcc {torch_major})", programs=nvcc_of(version))


@pytest.mark.skipif(torch.version.cuda is None, reason="needs a PyTorch with CUDA")
def test_configuring_stops_at_an_nvcc_of_another_cuda(cmake, tmp_path):
    messages = cmake(
        "-S", ROOT, "-B", tmp_path / "b", f"-DPython_EXECUTABLE={sys.executable}", programs=nvcc_of("11.8")
    )
    assert f"{tmp_path}/nvcc is CUDA 11.8, but PyTorch was built with CUDA {torch.version.cuda[:2]}." in messages
