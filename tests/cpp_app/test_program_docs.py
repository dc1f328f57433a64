"""The command lines and the C++ fragments of the docs, followed as a reader would. Training is cut to a few steps."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import elman
from elman.__main__ import COMMANDS, main
from tests.cpp_app.helpers import PANGRAM, RELEASE, save
from tests.python.helpers import research_model, run, snippets


def follow(program, text):
    """Runs the lines that call Elman, and checks that each leaves the file that it names."""
    lines = re.findall(r"^(?:python -m )?elman (.*)", text, re.MULTILINE)
    assert lines
    for words in (shlex.split(line, comments=True) for line in lines):
        if words[0] in COMMANDS:
            assert main(words) == 0
        else:
            short = re.sub(r"--steps \d+", "", shlex.join(words)) + " --steps 2" * (words[0] == "train")
            result = program.run(*shlex.split(short))
            assert result.stdout or words[0] == "run"
        for flag in {"-o", "--output"} & set(words):
            assert Path(words[words.index(flag) + 1]).exists()


@pytest.mark.parametrize(
    ("page", "index"), [("../README.md", 1), ("install.md", 0), ("program.md", 0), ("benchmarks.md", 0)]
)
def test_a_model_of_text(page, index, program):
    for name in ("corpus.txt", "test.txt", "tinyshakespeare.txt"):
        save(name, PANGRAM * 500)
    save("x.npy", np.arange(20))
    follow(program, snippets(page, "sh")[index])


def test_training_and_resuming(program, rng):
    _, train, resume = snippets("program.md", "sh")
    shutil.copy(RELEASE / "language.pt", "model.pt")
    shutil.copy(RELEASE / "sensor.pt", "sensor.pt")
    save("corpus.txt", PANGRAM * 500)
    save("x.npy", rng.normal(size=(500, 3)))
    save("y.npy", rng.normal(size=(500, 2)))
    text, sensor = train.splitlines()
    follow(program, "\n".join([text, resume, sensor]))


def test_a_table(program):
    days = np.arange("2020-01-01", "2023-01-01", dtype="datetime64[D]")
    rows = [f"{day},{10 + 8 * np.sin(i / 58):.2f}" for i, day in enumerate(days)]
    Path("weather.csv").write_text("\n".join(["date,temp", *rows[:1000]]))
    Path("new.csv").write_text("\n".join(["date,temp", *rows[1000:]]))
    follow(program, snippets("../README.md", "sh")[2])


def test_new_and_import(program, data_dir):
    torch.save({"model_state_dict": research_model(data_dir, "e63")[0]}, "checkpoint.pt")
    follow(program, "".join(snippets("python.md", "sh")))


PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(Fragments LANGUAGES CXX)
find_package(Elman 0.2 REQUIRED)
add_executable(fragments main.cpp)
target_link_libraries(fragments PRIVATE Elman::runtime Elman::ops Elman::extras)
"""

# What the fragments take for granted, and what shows that they have worked.
PROGRAM = """
#include <ATen/ATen.h>
#include <elman/offline.h>
#include <elman/streams.h>
#include <elman/training.h>
#include <torch/csrc/jit/serialization/import.h>
#include <iostream>
@includes

int main() {
  {
    const std::vector<float> frame(64);
    @streams
    std::cout << output.values.size() << " outputs\\n";
  }
  {
    torch::jit::Module module = torch::jit::load("traced.pt");
    const at::Tensor x = at::ones({2, 30, 64});
    @accelerate
  }
  {
    const std::atomic<bool> shutting_down = false;
    @training
    std::cout << score.targets << " targets\\n";
  }
  {
    const at::Tensor kilometres = at::full({}, 3.0), minutes = at::full({}, 2.0);
    @units
    std::cout << speed.item<float>() << " m/s\\n";
  }
}
"""


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_the_cpp_fragments(program, prefix, rng):
    _, accelerate, training = snippets("cpp.md", "cpp")
    (streams,), (units,) = snippets("../README.md", "cpp"), snippets("units.md", "cpp")
    parts = {"streams": streams, "accelerate": accelerate, "training": training.replace("500", "2"), "units": units}
    include = re.compile("^#include.*", re.MULTILINE)
    parts = {name: include.sub("", text) for name, text in parts.items()}
    parts["includes"] = "\n".join(include.findall(accelerate + units))
    Path("main.cpp").write_text(re.sub(r"@(\w+)", lambda name: parts[name[1]], PROGRAM))
    Path("CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", "build")

    lstm, x = torch.nn.LSTM(64, 24, batch_first=True), torch.randn(2, 30, 64)
    elman.export(lstm, "lstm.pt", example=x)
    torch.jit.save(torch.jit.trace(lstm, x), "traced.pt")
    shutil.copy(RELEASE / "sensor.pt", "sensor.pt")
    for name, width in (("x", 3), ("y", 2), ("test_x", 3), ("test_y", 2)):
        save(f"{name}.npy", rng.normal(size=(300, width)))
    printed = run("build/fragments").stdout
    assert re.fullmatch(r"24 outputs\nlstm T=30 .*: Elman, persistent\s+300 targets\n25 m/s\n", printed), printed
    assert np.load("outputs.npy").shape == (300, 2)
