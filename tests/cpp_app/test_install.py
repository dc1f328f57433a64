"""The install tree, moved, and outside projects built on it with no Python on PATH."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch import Tensor, nn

from tests.cpp_app.helpers import PANGRAM, RELEASE, ROOT, Program

TORCH = Path(torch.__file__).parent


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a command with every program on PATH but Python, and with no LD_LIBRARY_PATH."""
    tools = tmp_path_factory.mktemp("tools")
    for folder in filter(Path.is_dir, map(Path, os.get_exec_path())):
        for tool in folder.iterdir():
            if not tool.name.startswith("python") and not (tools / tool.name).is_symlink():
                (tools / tool.name).symlink_to(tool.absolute())
    # nvcc finds its own parts from the path by which it is called.
    nvcc = {"CUDACXX": shutil.which("nvcc")} if shutil.which("nvcc") else {}
    environment = {"PATH": str(tools), "HOME": os.environ.get("HOME", "/"), **nvcc}

    def run(*command):
        result = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def build(shell, source, folder, *options):
    shell("cmake", "-S", source, "-B", folder, "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed", *options)
    shell("cmake", "--build", folder, "--parallel", 2)
    return folder


def test_the_moved_program_runs_without_python_or_the_build_tree(prefix, shell, build_dir):
    program = prefix / "bin" / "elman"
    libraries = [line.split() for line in shell("ldd", program).splitlines() if "=>" in line]
    assert not [words for words in libraries if "python" in words[0] or words[2] == "not"]
    assert [Path(words[2]).is_relative_to(prefix) for words in libraries if "libelman" in words[0]] == [True, True]
    sample = shell(program, "generate", RELEASE / "language.pt", "--prompt", "the quick", "--tokens", 20, "--top-k", 1)
    assert sample == PANGRAM[:29].decode()
    for file in prefix.glob("lib*/cmake/Elman/*"):
        assert str(build_dir) not in file.read_text()


def test_the_project_in_the_docs_builds_and_runs(prefix, shell, tmp_path):
    example = ROOT / "examples" / "cpp"
    for name in ("CMakeLists.txt", "serve.cpp"):
        assert (example / name).read_text() in (ROOT / "docs" / "cpp.md").read_text()
    build(shell, example, tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert shell(tmp_path / "serve", RELEASE / "language.pt") == "the quick brown fox\njumps over the lazy dog.\n"
    assert shell(tmp_path / "serve", RELEASE / "language.pt", "é, the quick").startswith("é, the quick brown")
    assert shell(tmp_path / "layer") == "y [100, 4, 32], h_n [4, 32], gradient [32, 32]\n"


class Doubling(nn.Module):
    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return torch.ops.elman_test.twice(x), x[:, -1]


def test_a_plugin_supplies_an_unknown_op(prefix, shell, tmp_path):
    build(shell, Path(__file__).parent / "plugin", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    torch.ops.load_library(tmp_path / "libtwice.so")
    torch.jit.script(Doubling()).save(tmp_path / "m.pt")
    program = Program(prefix / "bin" / "elman", tmp_path)
    line = program.fails("info", "m.pt")
    assert line.startswith("elman: m.pt: Unknown builtin op: elman_test::twice")
    assert "--load-library" in line
    assert program("info", "m.pt", load_library="libtwice.so", features=5)["outputs"] == 5

    # It calls no function of Elman's, so --as-needed would drop the library that registers the ops.
    assert shell(tmp_path / "find_op") == "elman::e63 is registered\n"


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_everything_builds_from_a_plain_libtorch_folder(shell, tmp_path):
    libtorch = tmp_path / "libtorch"
    libtorch.mkdir()
    for name in ("include", "lib", "share"):
        (libtorch / name).symlink_to(TORCH / name)
    (tmp_path / "nvidia").symlink_to(TORCH.parent / "nvidia")  # where a wheel's libraries look for CUDA's
    folder = build(shell, ROOT, tmp_path / "build", f"-DCMAKE_PREFIX_PATH={libtorch}")
    assert "Python_EXECUTABLE" not in (folder / "CMakeCache.txt").read_text()
    assert "e63" in shell(folder / "elman", "info", RELEASE / "language.pt")
