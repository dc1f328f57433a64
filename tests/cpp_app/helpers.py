"""Running the elman program, and the models and data that its tests share."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import elman

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "tests" / "data" / "release"
PANGRAM = b"the quick brown fox jumps over the lazy dog. "


def resident_kilobytes(pid, folder):
    """A process's own pages, and those of files in `folder`. Those of libraries vary by 100 MB from run to run."""
    try:
        maps = Path(f"/proc/{pid}/smaps").read_text()
    except (ProcessLookupError, PermissionError):  # it has just ended
        return 0
    own = re.findall(r"^Anonymous: +(\d+)", maps, re.MULTILINE)
    files = re.findall(re.escape(f" {folder}/") + r".*?^Rss: +(\d+)", maps, re.MULTILINE | re.DOTALL)
    return sum(map(int, own + files))


class Program:
    """Runs in one folder, on one thread and one device. Keywords become flags: `seq_len=8` is `--seq-len 8`."""

    def __init__(self, path, folder, device="cpu"):
        self.path, self.folder, self.device = path, folder, device

    def command(self, *arguments, **flags):
        command = [self.path, *arguments]
        for name, value in {"device": self.device, "threads": 1, **flags}.items():
            flag = "--" + name.replace("_", "-")
            command += [flag] if value is True else [flag, value]
        return [str(word) for word in command]

    def run(self, *arguments, code=0, limits=(), **flags):
        """`limits` are arguments of prlimit."""
        command = (["prlimit", *limits] if limits else []) + self.command(*arguments, **flags)
        result = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        result.stderr = result.stderr.decode(errors="replace")
        assert result.returncode == code, result.stderr
        return result

    def __call__(self, *arguments, **flags):
        """The result of a command that succeeds."""
        return json.loads(self.run(*arguments, json=True, **flags).stdout)

    def fails(self, *arguments, code=1, **flags):
        """The one line with which a command fails."""
        result = self.run(*arguments, code=code, log_level="error", **flags)
        assert result.stdout == b""
        assert len(result.stderr.splitlines()) == 1, result.stderr
        return result.stderr

    def host(self, scenario, *arguments):
        """The lines that a scenario of host.cpp prints."""
        command = [self.path.with_name("elman_test_host"), scenario, self.device, *arguments]
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    def start(self, *arguments, **flags):
        command = ["env", "--default-signal", *self.command(*arguments, **flags)]  # the tests may run under nohup
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def peak_megabytes(self, *arguments, **flags):
        """The most that was seen of resident_kilobytes while the program ran."""
        peak = 0
        with self.start(*arguments, log_level="error", **flags) as process:
            while True:
                peak = max(peak, resident_kilobytes(process.pid, self.folder))
                try:
                    assert process.wait(0.01) == 0, process.stderr.read()
                    assert peak > 0, "the program's memory could not be read"
                    return peak / 1024
                except subprocess.TimeoutExpired:
                    pass


class Gru(nn.Module):
    """A user's own module: it has no description, and takes no lengths."""

    def __init__(self, encoder, outputs):
        super().__init__()
        self.encoder = encoder
        self.gru = nn.GRU(8, 12, batch_first=True)
        self.head = nn.Linear(12, outputs)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        y, h = self.gru(self.encoder(x), None if state is None else state.unsqueeze(0))
        return self.head(y), h[0]


def language_model(cell="e63", **options):
    return elman.nn.LanguageModel(cell, 16, 2, **options)


def sequence_model(task="regression", features=3, outputs=2, dim=16):
    return elman.nn.SequenceModel("e63", features, outputs, dim, 1, task)


def save(path, content):
    """Writes a module, an array or bytes, and returns the path."""
    if isinstance(content, nn.Module):
        elman.export(content, path)
    elif isinstance(content, bytes):
        Path(path).write_bytes(content)
    else:
        np.save(path, content)
    return path


def outputs_of(model, x):
    """What the eager model makes of a batch, as an array."""
    with torch.no_grad():
        return model.eval()(torch.as_tensor(x), None)[0].numpy()


def natively(path, x, device="cpu", **options):
    """The outputs for `x` of a file's native step, with one step a call."""
    streams = elman.Streams(path, len(x), device, **options)
    assert streams.info.why_not_native == ""
    steps = [streams.advance({i: row[None] for i, row in enumerate(step)}) for step in np.asarray(x).swapaxes(0, 1)]
    return np.array([[step[i][0] for step in steps] for i in range(len(x))])


def weights_of(path):
    return torch.jit.load(os.fspath(path)).state_dict()


def metrics_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, dtype=np.float64), np.asarray(expected, dtype=np.float64)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
