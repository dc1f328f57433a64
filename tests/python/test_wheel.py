"""Installs Elman with pip into new environments, and runs the main job there, outside the checkout.

Most environments borrow this one's PyTorch through links, which saves a download of gigabytes. pip needs a package
index for scikit-build-core. Only committed files reach the git install.
"""

import json
import os
import re
import shutil
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
import torch

import elman
from tests.python.helpers import ROOT, run, snippets

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]

TORCH_SITE = Path(torch.__file__).parent.parent


class Environment:
    def __init__(self, folder):
        venv.create(folder, with_pip=True, symlinks=True)
        self.folder = folder
        (self.site,) = folder.glob("lib/python*/site-packages")
        dropped = ("PYTHONPATH", "LD_LIBRARY_PATH", "ELMAN_BUILD_DIR")
        self.variables = {name: value for name, value in os.environ.items() if name not in dropped}

    def link_torch(self):
        for entry in TORCH_SITE.iterdir():
            wanted = "elman" not in entry.name and entry.suffix != ".pth"
            if wanted and not entry.name.startswith(("pip", "setuptools", "pkg_resources", "_distutils")):
                (self.site / entry.name).symlink_to(entry)
        return self

    def run(self, program, *arguments, **options):
        return run(self.folder / "bin" / program, *arguments, env=self.variables, cwd=self.folder, **options)

    def run_main_job(self):
        """Runs the README's Python, then trains and samples."""
        is_native = "assert streams.info.device != 'cpu' or not streams.info.why_not_native"
        self.run("python", "-c", "\n".join([*snippets("../README.md", "python"), is_native]))
        self.run("elman", "new", "--dim", 32, "--depth", 1, "-o", "model.pt")
        (self.folder / "text").write_text("the quick brown fox jumps over the lazy dog. " * 500)
        self.run("elman", "train", "model.pt", "--data", "text", "--steps", 400, "-o", "trained.pt")
        return self.run("elman", "generate", "trained.pt", "--prompt", "the quick", "--tokens", 40, "--top-k", 1).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    builder = Environment(tmp_path_factory.mktemp("builder")).link_torch()
    builder.run("pip", "install", "scikit-build-core")
    builder.run("pip", "wheel", "--no-build-isolation", "--no-deps", "-C", "cmake.define.ELMAN_NATIVE=OFF", ROOT)
    (path,) = builder.folder.glob("elman-*.whl")
    return path


@pytest.fixture
def installed(wheel, tmp_path):
    environment = Environment(tmp_path).link_torch()
    environment.run("pip", "install", "--no-index", wheel)
    return environment


def test_the_wheel_holds_the_package_and_the_install_tree(wheel):
    assert wheel.name.startswith(f"elman-{elman.__version__}-py3-none-linux")
    with zipfile.ZipFile(wheel) as archive:
        names = {name.removeprefix("elman/") for name in archive.namelist()}
    libraries = {"lib/libelman_ops.so", "lib/libelman_runtime.so", "lib/cmake/Elman/ElmanConfig.cmake"}
    libraries.add("lib/libelman_accelerate.so")
    assert {"py.typed", "nn/__init__.py", "bin/elman", *libraries} <= names
    assert any(name.startswith("include/") for name in names)


def test_the_wheel_pins_its_pytorch(wheel):
    (distribution,) = metadata.distributions(path=[str(wheel)])
    (requirement,) = (text for text in distribution.requires if text.startswith("torch"))
    assert f"=={metadata.version('torch').partition('+')[0]}" in requirement


def test_the_wheel_has_code_for_every_gpu_that_nvcc_knows(installed):
    library = installed.site / "elman" / "lib" / "libelman_ops.so"
    if not json.loads(library.with_name("elman_build.json").read_text())["cuda"]:
        pytest.skip("needs a build with CUDA")
    known = set(run("nvcc", "--list-gpu-code").stdout.split())
    cuobjdump = shutil.which("cuobjdump") or TORCH_SITE / "triton" / "backends" / "nvidia" / "bin" / "cuobjdump"
    built = set(re.findall(r"sm_\d+", run(cuobjdump, "--list-elf", library).stdout))
    assert built >= {"sm_80", "sm_90", "sm_100", "sm_120"} & known


def test_the_wheel_runs_the_main_job(installed):
    assert "brown fox" in installed.run_main_job()


def test_the_program_finds_the_libtorch_beside_it(installed):
    program = installed.site / "elman" / "bin" / "elman"
    libraries = run("ldd", program, env=installed.variables).stdout
    (libtorch,) = (line.split()[2] for line in libraries.splitlines() if "libtorch_cpu.so" in line)
    assert libtorch.startswith(str(installed.site))
    assert "not found" not in libraries
    assert "libpython" not in libraries


def test_another_pytorch_stops_the_package_and_the_program_with_advice(installed):
    record = installed.site / "elman" / "lib" / "elman_build.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "torch_version": "2.3.1"}))
    for command in (["python", "-c", "import elman"], ["elman", "--version"]):
        result = installed.run(*command, check=False)
        assert result.returncode == 1
        assert f"built for PyTorch 2.3.1, but this is PyTorch {metadata.version('torch')}" in result.stderr
        assert "pip install --force-reinstall" in result.stderr


def test_an_install_from_git_runs_the_main_job(tmp_path):
    environment = Environment(tmp_path).link_torch()
    environment.run("pip", "install", f"git+{ROOT.as_uri()}")
    assert "brown fox" in environment.run_main_job()
    advice = environment.run("python", "-c", "import elman; print(elman._build.rebuild_command())").stdout
    assert f"git+{ROOT.as_uri()}@" in advice


def test_a_build_without_cuda_on_the_newest_pytorch_runs_the_main_job(tmp_path):
    environment = Environment(tmp_path)
    environment.run("pip", "install", "--no-compile", "torch")
    environment.run("pip", "install", "-C", "cmake.define.ELMAN_CUDA=OFF", ROOT)
    assert "CPU only" in environment.run("elman", "--version").stdout
    assert "brown fox" in environment.run_main_job()


def test_a_build_without_pytorch_says_to_install_it_first(tmp_path):
    result = Environment(tmp_path).run("pip", "wheel", "--no-deps", ROOT, check=False)
    assert result.returncode != 0
    assert "Install PyTorch first" in " ".join((result.stdout + result.stderr).split())
