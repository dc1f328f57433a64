"""elman.export and elman.load."""

import json
import resource
import signal
import stat
import sys
import warnings
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import elman
from tests.python.helpers import CELLS, ROOT, assert_same, language_model, model_inputs, run, sequence_model


def description_of(path):
    extra_files = {"elman.json": ""}
    torch.jit.load(path, _extra_files=extra_files)
    return json.loads(extra_files["elman.json"])


def rewrite(path, ending, change):
    """Passes the bytes of one member of a zip file through `change`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name.endswith(ending) else content)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@pytest.mark.parametrize("make", [language_model, sequence_model])
@pytest.mark.parametrize("cell", CELLS)
def test_a_file_from_any_device_gives_the_same_model_on_the_cpu(make, cell, device, path):
    model = make(cell, dropout=0.5, device=device)
    elman.export(model, path)
    assert (model.training, model.norm.weight.device.type) == (True, device)
    inputs = model_inputs(model.cpu().eval())
    loaded = elman.load(path)
    assert type(loaded) is type(model)
    assert len(list(loaded.parameters())) == len(list(model.parameters()))
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    assert_same(loaded(*inputs), model(*inputs), 0)
    assert_same(torch.jit.load(path)(*inputs), model(*inputs))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("cell", ["e63m", "s5"])
def test_types_survive(cell, dtype, path):
    model = sequence_model(cell, dtype=dtype)
    elman.export(model, path)
    torch.testing.assert_close(elman.load(path).state_dict(), model.state_dict(), rtol=0, atol=0)


def test_the_description(path):
    stack = {"dim": 7, "depth": 2, "expansion": 1.0, "dropout": 0.0}
    elman.export(language_model("e63m", conv=np.int64(4)), path)
    assert description_of(path) == {
        "format_version": 1,
        "class": "LanguageModel",
        "input": "tokens",
        "task": "language",
        "vocab_size": 19,
        "outputs": 19,
        "state_size": 2 * (3 * 7 + 3 * 7),
        "arguments": {"cell": "e63m", **stack, "conv": 4, "mlp": 2.0, "vocab_size": 19, "slots": 3},
    }
    elman.export(sequence_model("s5", "classification"), path)
    ends = {"task": "classification", "features": 4, "outputs": 3}
    assert description_of(path) == {
        "format_version": 1,
        "class": "SequenceModel",
        "input": "features",
        **ends,
        "state_size": 2 * (2 * 7 + 7),
        "arguments": {"cell": "s5", **stack, "conv": 2, "mlp": 0.0, **ends, "timed": True},
    }


@pytest.mark.parametrize("cell", CELLS)
def test_a_model_trained_by_the_program_loads(cell, build_dir, path, tmp_path):
    text = b"the quick brown fox jumps over the lazy dog. " * 300
    (tmp_path / "text").write_bytes(text)
    model = elman.nn.LanguageModel(cell, 16, 1, conv=2)
    elman.export(model, path)
    trained = tmp_path / "trained.pt"
    run(build_dir / "elman", "train", path, "--data", tmp_path / "text", "--steps", 3, "-o", trained)
    tokens = torch.tensor([list(text[:20])])
    loaded = elman.load(trained)
    assert_same(loaded(tokens), torch.jit.load(trained, map_location="cpu").eval()(tokens))
    assert not torch.equal(loaded.embedding.weight, model.embedding.weight)


def test_without_torchscript_load_works_and_export_points_to_pt2(path, monkeypatch):
    model = language_model("e63")
    elman.export(model, path)
    for name in ("script", "save", "load"):
        for module in (torch.jit, torch.jit._script, torch.jit._serialization):
            monkeypatch.delattr(module, name, raising=False)
    with pytest.raises(RuntimeError, match=r"refused to script this model\. Export it to a \.pt2"):
        elman.export(language_model("e63"), path)
    assert torch.equal(elman.load(path).embedding.weight, model.embedding.weight)


def test_a_compiled_wrapper_is_removed(path):
    model = language_model("e63")
    elman.export(torch.compile(model, backend="eager"), path)
    assert torch.equal(elman.load(path).embedding.weight, model.embedding.weight)


def test_a_failed_write_leaves_the_old_file(path):
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    model = elman.nn.LanguageModel("e63", 512, 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 22, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            elman.export(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("name", "message"),
    [("model.onnx", r"must end in \.pt"), ("absent/model.pt", "absent does not exist"), ("folder.pt", "is a folder")],
)
def test_export_refuses_a_bad_path(name, message, tmp_path):
    (tmp_path / "folder.pt").mkdir()
    with pytest.raises((OSError, ValueError), match=message):
        elman.export(language_model("e63"), tmp_path / name)


class Subclass(elman.nn.LanguageModel):
    pass


def test_other_modules_are_scripted_but_not_rebuilt(path):
    cell, x = elman.nn.E63(3, 4), torch.randn(5, 2, 3)
    elman.export(cell, path)
    assert_same(torch.jit.load(path)(x), cell(x))
    with pytest.raises(ValueError, match=r"no elman\.json.*elman\.load_weights"):
        elman.load(path)
    torch.testing.assert_close(elman.load_weights(path), dict(cell.state_dict()))
    with pytest.raises(TypeError, match="needs a LanguageModel or a SequenceModel, but got E63"):
        elman.export(cell, path.with_suffix(".pt2"))
    elman.export(Subclass("e63", 4, 1), path)
    with pytest.raises(ValueError, match="it holds a Subclass"):
        elman.load(path)


def cell_of(model):
    return model.layers[0].cell


CHANGES = {
    "weight norm": lambda model: parametrizations.weight_norm(cell_of(model), "W_h"),
    "old weight norm": lambda model: nn.utils.weight_norm(model.layers[1].in_proj),
    "spectral norm": lambda model: parametrizations.spectral_norm(cell_of(model), "W_h"),
    "old spectral norm": lambda model: nn.utils.spectral_norm(model.layers[0].out_proj),
    "pruning": lambda model: prune.l1_unstructured(cell_of(model), "W_h", 0.5),
    "pruned tied head": lambda model: prune.l1_unstructured(model.lm_head, "weight", 0.5),
    "own head": lambda model: setattr(model, "lm_head", nn.Linear(7, 3)),
    "option": lambda model: [setattr(block.cell, "self_gate", False) for block in model.layers],
}


@pytest.mark.filterwarnings("ignore:.*weight_norm` is deprecated")
@pytest.mark.filterwarnings("error:.*cannot rebuild")
@pytest.mark.parametrize("change", CHANGES)
def test_the_file_is_the_model_as_it_is_now(change, path):
    model = language_model("e63").eval()
    CHANGES[change](model)
    inputs = model_inputs(model)
    expected, names = model(*inputs), list(model.state_dict())
    elman.export(model, path)
    for same in (elman.load(path), torch.jit.load(path), model):
        assert_same(same(*inputs), expected)
    assert list(model.state_dict()) == names
    assert description_of(path)["outputs"] == expected[0].size(2)


def test_a_pruned_lstm_in_a_module_of_ones_own(path):
    model, x = nn.Sequential(nn.Linear(3, 4), elman.nn.LSTM(4, 5)), torch.randn(6, 2, 3)
    prune.l1_unstructured(model[1], "weight_hh_l0", 0.5)
    elman.export(model, path)
    assert_same(torch.jit.load(path)(x), model(x))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: setattr(model.layers[1].cell, "self_gate", False), "self_gate of layers.1.cell is False"),
        (lambda model: setattr(model.norm, "eps", 0.5), "eps of norm is 0.5"),
        (lambda model: setattr(model.layers[0].mlp, "activation", nn.ReLU()), "is a ReLU, not a GELU"),
        (lambda model: setattr(model.layers[0], "cell", elman.nn.E61(7, 7)), "Missing key"),
    ],
)
def test_a_change_that_no_argument_expresses_runs_but_is_not_rebuilt(change, cause, path):
    model = language_model("e63").eval()
    change(model)
    with pytest.warns(UserWarning, match=cause):
        elman.export(model, path)
    inputs = model_inputs(model)
    assert_same(torch.jit.load(path)(*inputs), model(*inputs))
    with pytest.raises(ValueError, match=f"changed after construction.*{cause}"):
        elman.load(path)


class TwoFaced(nn.Module):
    def forward(self, x):
        return x if torch.jit.is_scripting() else -x


def test_a_file_that_would_not_be_the_model_is_not_written(path):
    two_faced, hooked = language_model("e63"), language_model("e63")
    two_faced.layers[0].mlp.activation = TwoFaced()
    hooked.register_forward_hook(lambda *_: None)
    for model, cause in ((two_faced, "other results"), (hooked, "forward hook"), (nn.GRU(3, 4), "no forward")):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*cannot rebuild")
            with pytest.raises((RuntimeError, ValueError), match=cause):
                elman.export(model, path)
    assert not list(path.parent.iterdir())


def test_an_rnn_alone_has_a_forward(path):
    rnn, x = elman.nn.RNN("e63", 3, 4, num_layers=2), torch.randn(5, 2, 3)
    elman.export(rnn, path)
    assert_same(torch.jit.load(path)(x), rnn(x))


def test_export_draws_no_random_number(path):
    model = language_model("e63")
    before = torch.get_rng_state()
    elman.export(model, path)
    assert torch.equal(torch.get_rng_state(), before)


def test_no_file_holds_a_path_of_its_machine(path, data_dir):
    elman.export(language_model("e63"), path)
    for file in (path, *data_dir.glob("release/*.pt")):
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                assert not any(folder.encode() in archive.read(name) for folder in (str(ROOT), sys.prefix, "elman/nn/"))


def test_a_private_file_stays_private_and_a_link_stays_a_link(path, tmp_path):
    path.symlink_to("real.pt")
    elman.export(language_model("e63"), path)
    path.chmod(0o600)
    elman.export(language_model("e63"), path)
    assert path.is_symlink()
    assert stat.S_IMODE((tmp_path / "real.pt").stat().st_mode) == 0o600


def change_description(**changes):
    return lambda path: rewrite(path, "elman.json", lambda text: json.dumps({**json.loads(text), **changes}))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b""), "not a model file"),
        (lambda path: path.write_bytes(path.read_bytes()[:2000]), "not a model file, or a damaged one"),
        (lambda path: torch.save({"step": 1}, path), "python -m elman import"),
        (change_description(format_version=2), "format version 2, but this Elman reads up to 1"),
        (change_description(arguments={"cell": "e63", "dim": 8, "depth": 2}), "size mismatch"),
        (lambda path: rewrite(path, "data/0", lambda content: content[:4]), "cannot rebuild the model"),
        (lambda path: rewrite(path, "data.pkl", lambda _: b"cbuiltins\nprint\n(tR."), r"refers to builtins\.print"),
    ],
)
def test_load_names_a_bad_file_and_the_cause(damage, message, path):
    elman.export(language_model("e63"), path)
    damage(path)
    with pytest.raises(ValueError, match=rf"model\.pt: .*{message}"):
        elman.load(path)


def test_load_refuses_a_missing_file_and_a_pt2(path):
    with pytest.raises(FileNotFoundError, match=r"model\.pt"):
        elman.load(path)
    with pytest.raises(ValueError, match=r"load the model's \.pt"):
        elman.load(path.with_suffix(".pt2"))
