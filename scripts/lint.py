"""Runs the formatters and linters. Any finding is an error, and one tool's findings do not stop the others."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ["kernels", "ops", "extras", "cpp_app", "tests", "examples", "benchmarks"]
SUFFIXES = {".h", ".c", ".cpp", ".cuh", ".cu"}
TOOLS = ["clang-format", "ruff", "mypy", "clang-tidy"]

# What clang needs to parse a file as the compiler did. Warning, code generation and precompiled-header flags differ.
SHARED_FLAGS = ("-D", "-I", "-isystem", "-std=", "-march")


def sources() -> list[Path]:
    return sorted(path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in SUFFIXES)


def words_of(entry: dict[str, str]) -> list[str]:
    """A compile command, with nvcc's option files read in."""
    words, given = [], iter(shlex.split(entry["command"]))
    for word in given:
        words += shlex.split(Path(entry["directory"], next(given)).read_text()) if word == "--options-file" else [word]
    return words


def clang_command(entry: dict[str, str]) -> list[str]:
    compiler, *words = words_of(entry)
    command = ["clang++"]
    for previous, word in zip(["", *words], words, strict=False):
        if word.startswith(SHARED_FLAGS) or previous == "-isystem":
            command += word.split("=", 1) if word.startswith("-isystem=") else [word]
    if entry["file"].endswith(".cu"):
        # The device pass parses host code too.
        toolkit = Path(compiler).resolve().parent.parent
        command += ["-xcuda", f"--cuda-path={toolkit}", "--cuda-device-only", "--cuda-gpu-arch=sm_90", "-nocudalib"]
        command += ["-Wno-unknown-cuda-version", "-isystem", f"{toolkit}/include/cccl"]
    return [*command, "-Wall", "-Wextra", "-c", entry["file"]]


def files_of(entry: dict[str, str]) -> list[str]:
    """A unity build's source stands for those that it includes."""
    path = Path(entry["file"])
    return re.findall(r'#include "(.+)"', path.read_text()) if path.parent.name == "Unity" else [entry["file"]]


def write_clang_database(build: Path) -> Path:
    """One command for each of our files, although CPU kernels are compiled once for each instruction set.

    The sources that the build makes for one scan cell and one dense cell stand for those of all cells.
    """
    ours = set(sources())
    compiled = json.loads((build / "compile_commands.json").read_text())
    entries = {file: entry | {"file": file} for entry in compiled for file in files_of(entry)}
    database = [
        {"directory": entry["directory"], "file": file, "arguments": clang_command(entry)}
        for file, entry in entries.items()
        if Path(file).resolve() in ours or Path(file).match("kernels/cells/e6[13]_*")
    ]
    folder = build / "clang-tidy"
    folder.mkdir(exist_ok=True)
    (folder / "compile_commands.json").write_text(json.dumps(database, indent=1))
    return folder


def commands(tool: str, options: argparse.Namespace) -> list[list[str]]:
    if tool == "clang-format":
        return [[tool, *(["-i"] if options.fix else ["--dry-run", "--Werror"]), *map(str, sources())]]
    if tool == "ruff":
        return [[tool, "check", *["--fix"] * options.fix], [tool, "format", *["--check"] * (not options.fix)]]
    if tool == "clang-tidy":
        database = write_clang_database(options.build)
        return [["run-clang-tidy.py", "-quiet", f"-p={database}", f"-j={options.jobs}", options.files]]
    return [[tool]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", nargs="*", help=f"any of {', '.join(TOOLS)} (default: all)")
    parser.add_argument("--fix", action="store_true", help="let clang-format and ruff rewrite files")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build folder")
    parser.add_argument("--files", default=".", metavar="REGEX", help="the files for clang-tidy (default: all)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    options.build = options.build.resolve()
    if unknown := set(options.tools) - set(TOOLS):
        parser.error(f"expected tools among {', '.join(TOOLS)}, got {', '.join(sorted(unknown))}")

    # The pinned tools beside this interpreter come before the system's.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    failed = []
    for tool in options.tools or TOOLS:
        print(f"== {tool}", flush=True)
        try:
            codes = [subprocess.call(command, cwd=ROOT) for command in commands(tool, options)]
        except FileNotFoundError as error:
            sys.exit(f"lint: {error.filename} is missing; `make lint` without PYTHON= sets everything up")
        failed += [tool] * any(codes)
    if failed:
        print(f"lint: findings from {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
