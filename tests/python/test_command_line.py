"""`python -m elman new` and `import`."""

import argparse
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

import elman
from elman.__main__ import main
from tests.python.helpers import RESEARCH_CELLS, ROOT, research_model, run_python


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.pt"


@pytest.fixture
def convert(tmp_path, output):
    def save_and_import(checkpoint):
        torch.save(checkpoint, tmp_path / "research.pt")
        return main(["import", str(tmp_path / "research.pt"), "-o", str(output)])

    return save_and_import


def test_runs_as_a_module(output):
    result = run_python("-m", "elman", "new", "--dim", 8, "-o", output)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert elman.load(output).state_size == 16


def test_the_installed_command_runs_it_too(output, tmp_path):
    command = shutil.copy(ROOT / "python" / "elman" / "_launcher.py", tmp_path / "elman")
    run_python(command, "new", "--dim", 8, "-o", output)
    assert elman.load(output).state_size == 16


def test_sigterm_leaves_no_unfinished_file(output):
    with subprocess.Popen([sys.executable, "-m", "elman", "new", "--depth", "64", "-o", output]) as process:
        while not any(output.parent.iterdir()):
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(0.05)  # into the writing
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not any(output.parent.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        {"cell": "e63", "vocab_size": 30, "expansion": 1.5, "dropout": 0.1, "conv": 3, "mlp": 2.0, "self_gate": False},
        {"cell": "e63m", "slots": 3, "scale": 0.25, "max_timescale": 50.0, "algorithm": "stepwise"},
        {"cell": "min_lstm", "positive": True, "bias": False},
        {"cell": "slstm", "heads": 2},
        {"cell": "lstm", "max_timescale": 50.0, "algorithm": "stepwise"},
        {"cell": "gru", "bias": False},
        {"cell": "s5", "features": 3, "outputs": 2, "task": "classification", "timed": True},
    ],
)
def test_new_passes_each_flag_to_the_constructor(arguments, output):
    arguments = {"dim": 8, "depth": 3, **arguments}
    flags = []
    for name, value in arguments.items():
        flag = name.replace("_", "-")
        flags.append(f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag}={value}")
    assert main(["new", *flags, "--seed", "5", "-o", str(output)]) == 0
    torch.manual_seed(5)
    expected = (elman.nn.SequenceModel if "features" in arguments else elman.nn.LanguageModel)(**arguments)
    loaded = elman.load(output)
    assert repr(loaded) == repr(expected)
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dim 0", "dim must be at least 1"),
        ("--depth 1000000000", "--depth must be at most 1024"),
        ("--dim 65536 --depth 1000", "GB to write"),
        ("--cell e99", "invalid choice"),
        ("--slots 4", "e63 has no option 'slots'"),
        ("--algorithm parallel", "must be one of auto, persistent, stepwise"),
        ("--features 3", "needs both --features and --outputs"),
        ("--features 3 --outputs 1 --vocab-size 9", "--vocab-size is for a language model"),
        ("-o model.bin", "must end in .pt or .pt2"),
    ],
)
def test_wrong_usage_exits_with_2(flags, message, output, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["new", "-o", str(output), *flags.split()])
    assert message in capsys.readouterr().err
    assert not output.exists()


@pytest.mark.parametrize("prefix", ["", "module._orig_mod."])
@pytest.mark.parametrize("cell", RESEARCH_CELLS)
def test_import_reproduces_the_research_logits(cell, prefix, convert, output, data_dir):
    weights, tokens, logits = research_model(data_dir, cell)
    assert convert({"step": 7, "model_state_dict": {prefix + key: value for key, value in weights.items()}}) == 0
    for model in (elman.load(output), torch.jit.load(output)):
        torch.testing.assert_close(model(tokens)[0], logits, rtol=0, atol=1e-4)


def test_import_infers_awkward_sizes_and_widens_bfloat16(convert, output):
    assert int(49 * (1 / 49)) == 0
    source = elman.nn.LanguageModel("e62", 49, 11, 30, 0.03, dtype=torch.bfloat16)
    assert convert(source.state_dict()) == 0
    torch.testing.assert_close(elman.load(output).state_dict(), source.float().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers.0.cell.W_extra": torch.zeros(2), "gain": torch.ones(1)}, "cannot place gain, layers.0.cell.W_extra"),
        ({"layers.5.cell.b": torch.zeros(16)}, "cannot place layers.5.cell.b"),
        ({"layers.1.cell.W_h": None}, "missing layers.1.cell.W_h"),
        ({"embedding.weight": None}, "embedding.weight is missing"),
        ({"embedding.weight": torch.zeros(3)}, "embedding.weight must be a matrix"),
        ({"norm.weight": torch.zeros(3)}, "norm.weight must have shape [16], but has [3]"),
        ({"lm_head.weight": torch.zeros(256, 16)}, "lm_head.weight differs from embedding.weight"),
        ({"norm.weight": 1.0}, "cannot place norm.weight"),
        ({"args": argparse.Namespace()}, "it holds a argparse.Namespace"),
    ],
)
def test_import_names_what_it_cannot_place(changes, message, convert, output, data_dir, capsys):
    weights = {**research_model(data_dir, "e63")[0], **changes}
    assert convert({"model_state_dict": {key: value for key, value in weights.items() if value is not None}}) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "research.pt" in line
    assert message in line
    assert not output.exists()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("some text"), "not a checkpoint"),
        (lambda path: torch.save({"step": 1}, path), "no model_state_dict"),
    ],
)
def test_import_refuses_another_kind_of_file(write, message, output, tmp_path, capsys):
    write(tmp_path / "other.pt")
    assert main(["import", str(tmp_path / "other.pt"), "-o", str(output)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "other.pt" in line
    assert message in line


def test_import_does_not_replace_its_checkpoint(output, data_dir):
    torch.save({"model_state_dict": research_model(data_dir, "e61")[0]}, output)
    with pytest.raises(SystemExit, match="2"):
        main(["import", str(output), "-o", str(output)])
    assert "model_state_dict" in torch.load(output)
