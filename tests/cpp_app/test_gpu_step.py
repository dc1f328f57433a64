"""A GPU's native step, which is one launch: it equals the model's own code, and a model that has none says why."""

import json
import threading

import numpy as np
import pytest
import torch
from torch import nn

import elman
from benchmarks.served_models import gru_described_as_e63
from tests.cpp_app.helpers import natively, outputs_of, relative_error, save
from tests.python.helpers import CELLS, TOLERANCE, language_model, sequence_model

pytestmark = pytest.mark.gpu

CELLS_WITH_A_STEP = [cell for cell in CELLS if cell != "e63m"]
TYPES = [torch.float32, torch.bfloat16, torch.float16]


def check(model, path, streams=3, steps=12, dtype=torch.float32):
    """Every stream by itself, against float64 on the same rounded weights. No gain or bias keeps its initial value."""
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.dim() == 1:
                tensor.mul_(1 + 0.2 * torch.rand_like(tensor)).add_(0.1 * torch.rand_like(tensor))
    tokens = isinstance(model, elman.nn.LanguageModel)
    x = torch.randint(model.vocab_size, (streams, steps)) if tokens else torch.rand(streams, steps, model.features)
    actual = natively(save(path, model), x, "cuda", dtype=dtype)
    expected = outputs_of(model.to(dtype).double(), x if tokens else x.double())
    assert max(map(relative_error, actual, expected)) < TOLERANCE[dtype]


@pytest.mark.parametrize("cell", CELLS_WITH_A_STEP)
@pytest.mark.parametrize("options", [{}, {"conv": 0, "mlp": 0, "bias": False}], ids=["conv-mlp", "plain"])
def test_each_cell_in_a_language_model(cell, options, path):
    check(language_model(cell, **{key: value for key, value in options.items() if (cell, key) != ("s5", "bias")}), path)


@pytest.mark.parametrize("cell", CELLS_WITH_A_STEP)
def test_each_cell_in_a_sequence_model(cell, path):
    check(sequence_model(cell), path)


@pytest.mark.parametrize("cell", CELLS_WITH_A_STEP)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("streams", [5, 107], ids=["small-patches", "large-patches"])
def test_each_cell_and_type_across_many_blocks(cell, dtype, streams, path):
    check(elman.nn.LanguageModel(cell, 300, 1, 301, expansion=1.5, conv=3, mlp=2), path, streams, 4, dtype)


def with_own_head():
    model = language_model("e61")
    model.lm_head = nn.Linear(7, 19)
    return model


def with_tied_layers():
    model = language_model("gru")
    model.layers[1].in_proj.weight = model.layers[0].in_proj.weight
    return model


VARIANTS = {
    "own head": with_own_head,
    "tied layers": with_tied_layers,
    "scan without self_gate": lambda: language_model("e62", self_gate=False),
    "dense without self_gate": lambda: language_model("e63", self_gate=False),
    "positive minGRU": lambda: language_model("min_gru", positive=True),
    "positive minLSTM": lambda: language_model("min_lstm", positive=True),
    "heads": lambda: elman.nn.LanguageModel("slstm", 150, 2, heads=3),
    "one tap": lambda: language_model("lstm", conv=1),
    "classification": lambda: elman.nn.SequenceModel("e63", 70, 3, 20, 1, "classification"),
    "residual": lambda: elman.nn.SequenceModel("lstm", 5, 2, 20, 1, residual=True),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant(name, path):
    check(VARIANTS[name](), path)


def test_timed_streams_each_have_their_own_dt(path):
    check(elman.nn.SequenceModel("s5", 4, 2, 300, 1, timed=True), path, 100, 3)


@pytest.mark.parametrize("streams", [2, 112])
def test_more_patches_than_blocks_and_more_slices_than_a_batch(streams, path):
    check(elman.nn.LanguageModel("e63", 2200, 1, 5000), path, streams, 2, torch.bfloat16)


def test_calls_of_any_streams_beside_other_work(path, rng):
    """More than 112 streams take the model's own code. The other work has launches that need the whole GPU too."""
    model, x = elman.nn.LanguageModel("lstm", 256, 2, conv=2), torch.randint(256, (130, 300))
    streams, outputs = elman.Streams(save(path, model), len(x), "cuda"), [[] for _ in x]
    assert streams.info.why_not_native == ""
    done, layer = threading.Event(), elman.nn.E63(768, 768, algorithm="persistent").to("cuda", torch.bfloat16)

    def other_work():
        with torch.cuda.stream(torch.cuda.Stream()), torch.no_grad():
            while not done.is_set():
                layer(torch.ones(50, 32, 768, device="cuda", dtype=torch.bfloat16))[0].sum().item()

    thread = threading.Thread(target=other_work)
    thread.start()
    try:
        for count in rng.choice([1, 2, 8, 9, 30, 57, 64, 65, 112, 113], x.size(1)):
            chosen = rng.permutation(len(x))[:count].tolist()
            for stream, y in streams.advance({i: [int(x[i, len(outputs[i])])] for i in chosen}).items():
                outputs[stream].append(y[0])
    finally:
        done.set()
        thread.join()
    for actual, expected in zip(outputs, outputs_of(model.double(), x), strict=True):
        assert relative_error(actual, expected[: len(actual)]) < TOLERANCE[torch.float32]


@pytest.mark.sanitize
@pytest.mark.parametrize("cell", ["lstm", "min_gru", "s5"])
@pytest.mark.parametrize("streams", [3, 111])
def test_results_repeat_bit_for_bit(cell, streams, path):
    save(path, elman.nn.LanguageModel(cell, 170, 1, 33, conv=2, mlp=1.5))
    first, second = (natively(path, np.ones((streams, 3), int), "cuda", dtype=torch.bfloat16) for _ in range(2))
    assert np.array_equal(first, second)
    assert (first == first[0]).all()


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_check_at_loading_is_not_misled_by_tf32(cell, program):
    """The program allows it to these cells' own code, as PyTorch does by default."""
    assert program("info", save("m.pt", elman.nn.LanguageModel(cell, 512, 3)), device="cuda")["step"] == "native"


def with_an_untrue_description(path, model):
    """As release 0.1 wrote it, which did not look for changes."""
    files = {"elman.json": ""}
    module = torch.jit.load(save(path, model), _extra_files=files)
    description = json.loads(files["elman.json"])
    del description["changed"]
    torch.jit.save(module, path, _extra_files={"elman.json": json.dumps(description)})


def with_another_epsilon():
    """This moves the outputs by less than bfloat16 does."""
    model = elman.nn.LanguageModel("e63", 32, 1)
    model.layer_norms[0].eps = 2e-5
    return model


@pytest.mark.parametrize(
    ("make", "write", "cause"),
    [
        (lambda: language_model("e63m"), save, "a cell whose state is a matrix has none"),
        (with_another_epsilon, save, "only Elman's own models have one, unchanged"),
        (with_another_epsilon, with_an_untrue_description, "would give other outputs than its code does"),
        (lambda: gru_described_as_e63(8, 2), with_an_untrue_description, "not those that its description gives it"),
    ],
)
def test_a_model_with_no_native_step_says_why_and_runs_its_own_code(make, write, cause, path):
    model, x = make(), torch.randint(19, (1, 6))
    write(path, model)
    streams = elman.Streams(path, 1, "cuda", dtype=torch.bfloat16)
    assert cause in streams.info.why_not_native
    actual = [streams.advance({0: step[None]})[0][0] for step in x[0]]
    assert 1e-4 < relative_error(actual, outputs_of(model, x)[0]) < 3e-2
