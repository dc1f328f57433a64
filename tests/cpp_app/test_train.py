"""What `elman train` computes and learns."""

import math

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import elman
from tests.cpp_app.helpers import (
    PANGRAM,
    Gru,
    language_model,
    metrics_of,
    outputs_of,
    relative_error,
    save,
    sequence_model,
    weights_of,
)


def train_in_python(model, tokens, steps, seq_len, lr, warmup, clip):
    """The documented recipe, with every sequence in every batch. Returns the losses."""
    groups = [
        {"params": [p for p in model.parameters() if p.dim() >= 2], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    losses, state = [], None
    for step in range(1, steps + 1):
        cosine = 0.1 + 0.45 * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup)))
        for group in groups:
            group["lr"] = lr * (step / warmup if step <= warmup else cosine)
        first = (step - 1) * seq_len % (tokens.size(1) - 1)
        logits, state = model(tokens[:, first : first + seq_len], state.detach() if first else None)
        loss = nn.functional.cross_entropy(logits.transpose(1, 2), tokens[:, first + 1 : first + seq_len + 1])
        optimiser.zero_grad()
        loss.backward()
        assert nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
        optimiser.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize(("batch", "accumulate"), [(4, 1), (2, 2)])
def test_twenty_steps_match_python(on_device, rng, batch, accumulate):
    model, tokens = language_model(conv=3, mlp=2.0), rng.integers(0, 256, (4, 3 * 16 + 1))
    recipe = {"steps": 20, "seq_len": 16, "lr": 0.003, "warmup": 4, "clip": 0.1}
    files = {"data": save("ids.npy", tokens), "val_data": "ids.npy", "output": "out.pt", "metrics": "log"}
    on_device("train", save("m.pt", model), **files, **recipe, batch=batch, accumulate=accumulate, dtype="float32")

    losses = train_in_python(model, torch.from_numpy(tokens), **recipe)
    assert [line["loss"] for line in metrics_of("log")[:20]] == pytest.approx(losses, rel=1e-5)
    trained = elman.load("out.pt")
    assert trained.lm_head.weight is trained.embedding.weight
    for name, weight in model.state_dict().items():
        assert relative_error(trained.state_dict()[name], weight) < 1e-4, name


@pytest.mark.parametrize("dtype", ["auto", "bfloat16", "float16"])
def test_a_text_is_learned_and_the_weights_stay_float32_on_the_cpu(on_device, dtype):
    save("m.pt", language_model())
    result = on_device(
        "train",
        "m.pt",
        data=save("text", PANGRAM * 100),
        output="out.pt",
        steps=150,
        batch=4,
        seq_len=32,
        lr=0.02,
        dtype=dtype,
    )
    assert result["val_loss"] < 0.3
    assert {(weight.dtype, weight.device.type) for weight in weights_of("out.pt").values()} == {(torch.float32, "cpu")}
    sample = on_device.run("generate", "out.pt", prompt="the quick", tokens=20, temperature=0, dtype=dtype)
    assert sample.stdout == PANGRAM[:29]


@pytest.mark.parametrize("cell", ["e61", "e62", "e63m", "min_gru", "min_lstm", "s5", "lstm", "gru", "slstm"])
def test_every_cell_trains_and_steps_in_bfloat16(on_device, cell):
    save("m.pt", language_model(cell))
    flags = {"steps": 30, "batch": 4, "seq_len": 16, "lr": 0.02, "dtype": "bfloat16"}
    assert on_device("train", "m.pt", data=save("text", PANGRAM * 20), output="out.pt", **flags)["val_loss"] < 3
    sample = on_device("generate", "out.pt", prompt="the", tokens=10, temperature=0, dtype="bfloat16")
    assert set(sample["tokens"]) <= set(PANGRAM)


def test_the_progress_line_goes_to_standard_error(program):
    flags = {"data": save("text", PANGRAM * 20), "output": "out.pt", "steps": 4, "batch": 2, "log_every": 2}
    result = program.run("train", save("m.pt", language_model()), **flags)
    lines = [line for line in result.stderr.splitlines() if "tokens/s" in line]
    assert [("step 2/4" in line, "loss" in line, "left" in line) for line in lines] == [(1, 1, 1), (0, 1, 1)]
    assert b"val_loss" in result.stdout


def test_the_best_validated_model_is_kept(program, rng):
    """Learning one text makes the loss on noise rise, so the first validation is the best."""
    files = {"data": save("text", PANGRAM * 20), "val_data": save("noise", rng.bytes(500)), "metrics": "log"}
    save("m.pt", language_model(dropout=0.5))
    result = program("train", "m.pt", **files, output="out.pt", steps=30, batch=2, val_every=10, lr=0.02)
    losses = [line["val_loss"] for line in metrics_of("log") if "val_loss" in line]
    assert (result["best_step"], result["val_loss"]) == (10, losses[0])
    assert losses[0] < losses[2] - 0.1
    assert program("eval", "out.pt", data="noise")["loss"] == pytest.approx(losses[0], rel=1e-5)  # so no dropout


def test_the_late_steps_of_a_few_long_sequences_are_learned(program, rng):
    """Only they hold the text, and no lane that started at the beginning would get there."""
    tokens = np.zeros((3, 8000), np.uint8)
    tokens[:, 2000:] = np.resize(np.frombuffer(PANGRAM, np.uint8), 6000)
    files = {"data": save("ids.npy", tokens), "val_data": save("text", PANGRAM * 10), "output": "out.pt"}
    assert (
        program("train", save("m.pt", language_model()), **files, steps=80, batch=8, seq_len=16, lr=0.02)["val_loss"]
        < 1
    )


def test_dropout_is_on_in_training_and_follows_the_seed(program, rng):
    files = {"data": save("ids.npy", np.tile(rng.integers(0, 256, 17), (10, 1))), "output": "out.pt", "metrics": "log"}
    program("train", save("m.pt", language_model(dropout=0.5)), **files, steps=3, batch=1, lr=0, val_every=1)
    assert len({line["loss"] for line in metrics_of("log") if "loss" in line}) == 3  # the batches are all the same


def test_a_sensor_near_100000_is_learned_and_streams_with_the_same_error(on_device, rng):
    """The target is a moving average of one channel plus the other, so the model needs its memory."""
    x = rng.normal(size=(20000, 2))
    y = np.convolve(x[:, 0], 0.8 ** np.arange(50))[: len(x)] + x[:, 1]
    x, y = 100000 + 5 * x, 100000 + 20 * y
    save("m.pt", sequence_model(features=2, outputs=1, dim=32))
    files = {"data": save("x.npy", x), "targets": save("y.npy", y), "output": "out.pt"}
    trained = on_device("train", "m.pt", **files, steps=400, batch=8, seq_len=32, lr=0.01)
    assert trained["val_rmse"] < 0.1 * y.std()
    assert trained["val_loss"] == pytest.approx((trained["val_rmse"] / y[:18000].std()) ** 2, rel=1e-3)

    fitted = weights_of("out.pt")
    assert fitted["input_mean"].numpy() == pytest.approx(x[:18000].mean(0), rel=1e-7)
    assert fitted["input_std"].numpy() == pytest.approx(x[:18000].std(0), rel=1e-6)
    assert fitted["target_std"].item() == pytest.approx(y[:18000].std(), rel=1e-6)

    save("x.npy", x[18000:])
    scored = on_device("eval", "out.pt", data="x.npy", targets=save("y.npy", y[18000:]))
    assert scored["rmse"] == pytest.approx(trained["val_rmse"], rel=0.05)
    for dtype, tolerance in (("float32", 1e-3), ("bfloat16", 0.05)):
        on_device("run", "out.pt", input="x.npy", output="streamed.npy", seq_len=1, dtype=dtype)
        error = np.sqrt(np.mean((np.load("streamed.npy")[:, 0] - y[18000:]) ** 2))
        assert error == pytest.approx(scored["rmse"], rel=tolerance)


def test_fine_tuning_in_place_keeps_the_models_statistics(program, rng):
    model = sequence_model()
    model.input_mean.fill_(3)
    files = {"data": save("x.npy", rng.normal(size=(300, 3))), "targets": save("y.npy", np.full((300, 2), 5.0))}
    program("train", save("m.pt", model), **files, output="m.pt", steps=20, batch=2, seq_len=16)
    assert weights_of("m.pt")["input_mean"].tolist() == [3, 3, 3]
    assert not weights_of("m.pt")["head.weight"].equal(model.head.weight)


def test_ragged_sequences_are_classified_from_their_last_steps(on_device, rng):
    lengths, classes = rng.integers(3, 12, 400), rng.integers(0, 3, 400)
    x = rng.normal(size=(400, 12, 3))
    x[np.arange(400), lengths - 3, classes] += 8
    x[np.arange(12) >= lengths[:, None]] = np.nan  # padding is never read
    files = {"data": save("x.npy", x), "targets": save("y.npy", classes), "lengths": save("n.npy", lengths)}
    save("m.pt", sequence_model("classification", outputs=3))
    trained = on_device("train", "m.pt", **files, output="out.pt", steps=200, lr=0.02, seq_len=2)
    assert (trained["val_targets"], trained["skipped"]) == (40, 0)
    assert trained["val_accuracy"] > 0.9

    logits = outputs_of(elman.load("out.pt"), np.nan_to_num(x).astype(np.float32))[np.arange(400), lengths - 1]
    assert on_device("eval", "out.pt", **files, seq_len=5)["accuracy"] == np.mean(logits.argmax(1) == classes)


def test_a_users_own_module_trains_and_keeps_its_extra_files(on_device):
    torch.jit.save(torch.jit.script(Gru(nn.Embedding(256, 8), 256)), "m.pt", _extra_files={"note": "mine"})
    flags = {"steps": 60, "batch": 4, "seq_len": 16, "lr": 0.03}
    assert on_device("train", "m.pt", data=save("text", PANGRAM * 20), output="out.pt", **flags)["val_loss"] < 2
    extra = {"note": ""}
    torch.jit.load("out.pt", _extra_files=extra)
    assert extra["note"] == b"mine"


class Poisoned(nn.Module):
    """A bigram model in which the token 7 makes one thing non-finite."""

    def __init__(self, victim):
        super().__init__()
        self.victim = victim
        self.table = nn.Embedding(8, 8)

    def forward(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        y = self.table(x)
        clean = (x != 7).all(1, keepdim=True).float()
        if state is None:
            state = torch.zeros_like(clean)
        if self.victim == "loss":
            y = y / clean.unsqueeze(2)
        if self.victim == "gradient":
            y = y + (y.square() * clean.unsqueeze(2)).sqrt()
        return y + state.unsqueeze(2), state + clean.log() if self.victim == "state" else state


@pytest.mark.parametrize("victim", ["loss", "gradient", "state"])
def test_a_non_finite_step_is_skipped_and_changes_nothing(on_device, rng, victim):
    tokens = rng.integers(0, 7, (3, 9))
    save("val.npy", tokens)
    tokens[1, 2] = 7  # in the first of that sequence's two batches
    flags = {"data": save("ids.npy", tokens), "val_data": "val.npy", "output": "out.pt", "metrics": "log"}
    result = on_device.run("train", save("m.pt", Poisoned(victim)), **flags, steps=12, batch=1, seq_len=4, val_every=1)
    steps, validations = metrics_of("log")[::2], metrics_of("log")[1::2]
    skipped = [line["step"] for line in steps if line["skipped"]]
    assert len(skipped) == 2  # once an epoch
    for step in skipped:
        assert f"step {step} skipped" in result.stderr
        assert step == 1 or validations[step - 1]["val_loss"] == validations[step - 2]["val_loss"]
    assert validations[-1]["val_loss"] < validations[0]["val_loss"]
    assert weights_of("out.pt")["table.weight"].isfinite().all()


def test_a_run_of_skipped_steps_stops_training_and_saves_nothing(on_device):
    flags = {"data": save("ids.npy", np.full(100, 7)), "output": "out.pt", "seq_len": 4, "checkpoint_every": 1}
    assert "diverged: steps 1 to 10" in on_device.fails("train", save("m.pt", Poisoned("loss")), **flags)
    assert not list(on_device.folder.glob("out.*"))
