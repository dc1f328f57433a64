"""`new`, `train`, `eval` and `info` on a prepared folder."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch

import elman
from elman import _launcher
from elman.__main__ import COMMANDS
from tests.cpp_app.helpers import Gru, language_model, metrics_of, save, sequence_model, weights_of
from tests.tables.helpers import FORECAST, stations, weather


def rmse(errors):
    return np.sqrt(np.nanmean(np.square(errors)))


def test_the_defaults_beat_the_baseline_and_every_command_agrees_on_the_score(run, on_device):
    table = stations((500, 300, 41, 3, 1))
    run.prepare(table, f"{FORECAST} --group station")
    run("new --cell lstm --data data -o new.pt")
    trained = on_device("train", "new.pt", data="data", output="model.pt", dtype="float32")
    scored = on_device("eval", "model.pt", data="data")

    table = table.assign(predicted=run.predict(table).temp_predicted).sort_values(["station", "date"])
    by_station = table.groupby("station").temp
    table = table.assign(truth=by_station.shift(-1), naive=by_station.ffill())
    late = table[(by_station.cumcount() >= (by_station.transform("size") - 1) * 9 // 10) & table.truth.notna()]
    expected = {
        "rmse": rmse(late.predicted - late.truth),
        "baseline_rmse": rmse(late.naive - late.truth),
        "targets": len(late),
    }
    assert {key: scored[key] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert {key: trained[f"val_{key}"] for key in expected} == pytest.approx(expected, rel=1e-4)
    assert expected["rmse"] < 0.6 * expected["baseline_rmse"]
    assert trained["steps"] < 1000  # it ran out of patience


def test_each_target_has_its_own_score_and_a_residual_model_starts_as_the_baseline(run, program):
    table = weather(200)
    run.prepare(table, "--time date --target temp,pressure --horizon 3")
    run("new --data data -o model.pt")
    scores = program("eval", "model.pt", data="data")["by_target"]
    for name in ("temp", "pressure"):
        expected = rmse((table[name].shift(-3) - table[name].ffill())[177:])
        assert scores[name] == pytest.approx({"rmse": expected, "baseline_rmse": expected}, rel=1e-5)

    program("train", "model.pt", data="data", output="trained.pt", steps=1)
    changes = (table[list(scores)].shift(-3) - table[list(scores)].ffill())[:174]
    weights = weights_of("trained.pt")
    np.testing.assert_allclose(weights["target_mean"], changes.mean(), atol=1e-4)
    np.testing.assert_allclose(weights["target_std"], changes.std(ddof=0), rtol=1e-4)


def test_classes_are_scored_beside_the_commonest(run, program):
    table = weather(600)
    table["feel"] = np.where(table.pressure > 1000, "High", "low")
    run.prepare(table, "--time date --target feel")
    run("new --cell gru --data data -o new.pt")
    result = program("train", "new.pt", data="data", output="model.pt")
    late, predicted = table.feel[540:], run.predict(table.drop(columns="feel")).feel_predicted[540:]
    assert result["val_baseline_accuracy"] == pytest.approx((late == "High").mean())
    assert result["val_accuracy"] == pytest.approx((late == predicted).mean())
    assert result["val_accuracy"] > 0.9


def test_a_model_that_loses_to_the_baseline_is_warned_of(run, program):
    run.prepare(weather().assign(temp=np.arange(60.0) ** 2), f"{FORECAST} --features sky")
    run("new --data data -o new.pt")
    assert (
        "no better than the naive baseline"
        in program.run("train", "new.pt", data="data", output="a.pt", steps=5).stderr
    )


def test_flags_override_the_fitted_defaults_and_a_resumed_run_keeps_them(run, program):
    run.prepare(weather(200), "--time date --target temp pressure --horizon 1")
    run("new --dim 8 --data data -o new.pt")
    flags = {"data": "data", "output": "model.pt", "metrics": "log.jsonl"}
    first = program("train", "new.pt", **flags, steps=14, val_every=7)
    assert {**program("train", "new.pt", **flags, resume=True), "tokens_per_second": 0} == {
        **first,
        "tokens_per_second": 0,
    }
    assert program("train", "new.pt", **flags, resume=True, steps=21)["steps"] == 21
    assert [line["step"] for line in metrics_of("log.jsonl") if "val_loss" in line] == [7, 14, 21]


def test_patience_ends_a_run_on_any_data_and_only_when_asked(program):
    save("model.pt", language_model())
    save("noise", np.random.default_rng(0).bytes(400))
    flags = {"data": "noise", "output": "out.pt", "steps": 90, "val_every": 5, "batch": 4, "seq_len": 16, "lr": 0.02}
    result = program("train", "model.pt", **flags, patience=3)
    assert result["steps"] == result["best_step"] + 15 < 70
    assert program("train", "model.pt", data="noise", output="out.pt", resume=True)["steps"] == result["steps"]
    assert program("train", "model.pt", **flags, patience=5, resume=True)["steps"] == result["best_step"] + 25
    assert program("train", "model.pt", **flags)["steps"] == 90
    assert "--patience must be between 0" in program.fails("train", "model.pt", **flags, patience=-1, code=2)


def test_a_model_made_without_the_folder_gets_its_rules_and_python_keeps_them(run, program):
    folder = run.prepare(weather())
    save("plain.pt", sequence_model(features=len(folder.names), outputs=1))
    assert "no rules for a table" in run.fails("predict plain.pt table.csv -o out.csv")
    program("train", "plain.pt", data="data", output="model.pt", steps=5)
    elman.export(elman.load("model.pt"), "again.pt")
    assert run.predict(weather(), model="again.pt").equals(run.predict(weather()))
    assert program("info", "again.pt")["table"] == folder.rules


def test_a_module_without_a_description_trains_with_a_warning(run, program):
    torch.jit.script(Gru(torch.nn.Linear(len(run.prepare(weather()).names), 8), 1)).save("own.pt")
    assert (
        "`elman predict` will not take it" in program.run("train", "own.pt", data="data", output="a.pt", steps=2).stderr
    )


def test_info_shows_the_rules(run, program):
    folder = run.prepare(weather())
    run("new --data data -o model.pt")
    lines = [" ".join(line.split()) for line in program.run("info", "model.pt").stdout.decode().splitlines()]
    for index, feature in enumerate(folder.rules["features"]):
        assert f"feature {index} {feature['name']} {feature['meaning']}" in lines
    assert "output 0 temp its value 1 row later" in lines


def test_another_table_is_scored_by_the_models_rules(run, program):
    run.prepare(weather())
    run("new --data data -o model.pt")
    later = weather(30, seed=1).replace({"cloud": "sun"})
    run.prepare(later, folder="own")
    line = program.fails("eval", "model.pt", data="own")
    assert (
        "its features have 'sky is rain' where the model's have 'sky is cloud'. Prepare the table with --rules" in line
    )
    run.prepare(later, "--rules model.pt --validation 1", "test")
    expected = rmse(later.temp.shift(-1) - later.temp.ffill())
    assert program("eval", "model.pt", data="test")["rmse"] == pytest.approx(expected, rel=1e-5)


def test_a_folder_and_a_model_that_do_not_fit_are_refused(run, program):
    run.prepare(weather())
    run("new --data data -o model.pt")
    run.prepare(weather(), "--time date --target temp --horizon 2", "far")
    assert "its horizon is 2, and the model's 1" in program.fails("train", "model.pt", data="far", output="a.pt")
    assert "regression with 9 features" in program.fails("eval", save("other.pt", sequence_model()), data="data")
    assert "holds its own targets" in program.fails("eval", "model.pt", data="data", targets="y.npy")
    assert "`elman prepare` makes data of a table" in program.fails("eval", "model.pt", data="table.csv")
    assert "`elman predict` takes a table" in program.fails("run", "model.pt", input="data", output="y.npy")
    assert "it must be 9" in run.fails("new --data data --features 3 -o a.pt", 2)
    assert "--timed needs uneven steps" in run.fails("new --data data --cell s5 --timed -o a.pt", 2)

    np.save("data/val_naive.npy", np.zeros((3, 1)))
    assert "val_naive.npy: has shape [3, 1]" in program.fails("eval", "model.pt", data="data")
    for text, message in [("{", "damaged"), (json.dumps({"format_version": 2}), "format version 2")]:
        Path("data/elman_table.json").write_text(text)
        assert message in program.fails("eval", "model.pt", data="data")
        assert message in run.fails("new --data data -o a.pt")
    Path("data/elman_table.json").unlink()
    assert "no elman_table.json" in program.fails("eval", "model.pt", data="data")
    assert "no elman_table.json" in run.fails("new --data data -o a.pt")


def test_s5_takes_uneven_steps_as_its_dt(run, program):
    run.prepare(weather().drop([7, 8, 30]))
    run("new --cell s5 --data data -o model.pt")
    assert elman.load("model.pt").timed
    assert program("train", "model.pt", data="data", output="a.pt", steps=3)["skipped"] == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_the_bare_program_lists_the_python_subcommands_and_says_where_they_are(name, program):
    assert name in _launcher.IN_PYTHON
    assert re.search(f"^  {name} +{COMMANDS[name][0]}$", program.run("--help").stdout.decode(), re.MULTILINE)
    assert f"`python -m elman {name}`" in program.fails(name, "--help", code=2)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run model.pt --input x.npy -o y.CSV", "must not end in .CSV; `elman predict` writes tables"),
        ("run model.pt --input x.npy -o -", "cannot write to standard output"),
        ("train model.pt --data x.npy -o -", "cannot write to standard output"),
        ("train model.pt --data x.npy -o a.pt --metrics -", "cannot write to standard output"),
    ],
)
def test_an_output_name_that_would_mislead_is_refused(command, message, program):
    assert message in program.fails(*command.split(), code=2)
    assert not any(Path().iterdir())
