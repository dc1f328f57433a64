"""What `prepare` makes of a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.tables.helpers import FORECAST, Folder, stations, weather

NAN = np.nan


def test_a_small_table_value_by_value(run):
    table = pd.DataFrame(
        {
            "t": [0, 1, 2, 5, 6, 7, 8, 9, 10, 11],
            "y": [NAN, 2, 4, NAN, 9, 5, 6, 7, NAN, 3],
            "kind": ["b", "a", None, "a", "b", "a", "a", "b", "a", "a"],
        }
    )
    folder = run.prepare(table, "--time t --target y --horizon 2 --validation 0.25")
    assert folder.names == ["y", "kind is a", "kind is b", "change of y", "gap in y", "step / 1"]
    features = [
        [5, 0, 1, 0, 1, 1],  # 5 is the mean of the six rows before the validation part
        [2, 1, 0, 0, 0, 1],
        [4, 0, 0, 2, 0, 1],
        [4, 1, 0, 0, 1, 3],
        [9, 0, 1, 5, 0, 1],
        [5, 1, 0, -4, 0, 1],
        [6, 1, 0, 1, 0, 1],
        [7, 0, 1, 1, 0, 1],
    ]
    expected = {
        "train_features": features[:4],
        "train_targets": [[4], [NAN], [9], [5]],
        "train_lengths": [4],
        "val_features": features,
        "val_targets": [[NAN]] * 7 + [[3]],
        "val_naive": [row[:1] for row in features],
        "val_lengths": [8],
    }
    for name, values in expected.items():
        np.testing.assert_array_equal(folder[name], values, name)
    assert run.report.splitlines() == [
        "t     time: 0 to 11; steps of 1, but for 1; the length of a step is a feature",
        "y     target: numbers from 2 to 9, 3 missing; its past is a feature",
        "kind  feature: 2 categories ('a', 'b'), 1 missing",
        "Wrote data: 6 features, 3 rows to train on and 1 to validate on, in 1 series",
    ]


def test_the_calendar_is_the_place_in_each_cycle(run):
    times = pd.date_range("2020-01-01", "2023-01-01", freq="6h")
    folder = run.prepare(pd.DataFrame({"date": times, "temp": np.sin(np.arange(len(times)))}))
    np.testing.assert_allclose(folder.feature("sin of the day")[:4], [0, 1, 0, -1], atol=1e-6)
    np.testing.assert_allclose(folder.feature("cos of the week")[4:60:14], [1, -1, 1, -1], atol=1e-6)  # from a Thursday
    np.testing.assert_allclose(folder.feature("cos of the year")[:1500:730], [1, -1, 1], atol=1e-3)


@pytest.mark.parametrize("horizon", [0, 1, 4])
def test_nothing_of_the_validation_part_reaches_training(horizon, run):
    table = stations((60, 45)).sort_values(["station", "date"])
    flags = f"--time date --group station --target temp --horizon {horizon}"
    before = run.prepare(table, flags, "before")
    assert before["train_lengths"].tolist() == [(n - horizon) * 9 // 10 - horizon for n in (60, 45)]
    by_station = table.groupby("station")
    late = by_station.cumcount() >= (by_station.temp.transform("size") - horizon) * 9 // 10
    table.loc[late, "temp"] = 500.0
    table.loc[late, "pressure"] = NAN
    table.loc[late, "sky"] = "sun"
    table.loc[late, "date"] += pd.Timedelta(days=900)
    after = run.prepare(table, flags, "after")
    assert after.rules == before.rules
    for name in ("train_features", "train_targets", "train_lengths"):
        np.testing.assert_array_equal(after[name], before[name])
    scored = after["val_targets"][~np.isnan(after["val_targets"])]
    assert scored.tolist() == [500] * (late.sum() - 2 * horizon)


def test_series_do_not_run_into_each_other(run):
    rows = [(name, t, base + t) for t in range(10) for name, base in (("b", 100), ("A", 0))]
    table = pd.DataFrame(rows, columns=["name", "t", "y"], dtype=object)
    table.loc[0, "y"], table.loc[3, "name"] = None, " a"
    folder = run.prepare(table, "--time t --group name --target y --horizon 1")
    assert folder["train_lengths"].tolist() == [7, 7]
    assert folder["train_targets"][:, 0].tolist() == [*range(1, 8), *range(101, 108)]
    assert folder.feature("y")[6:9] == [6, np.float32((28 + 728) / 15), 101]
    assert folder.feature("change of y")[6:10] == [1, 0, 0, 1]


def test_names_that_differ_in_case_are_two_series_if_they_share_a_time(run):
    table = stations((30, 20)).replace({"s0": "aB", "s1": "Ab"})
    assert run.prepare(table, f"{FORECAST} --group station")["val_lengths"].tolist() == [19, 29]


def test_the_arrays_hold_no_padding(run):
    folder = run.prepare(stations((2000, *[10] * 50)), f"{FORECAST} --group station")
    assert len(folder["train_features"]) == 1798 + 50 * 7
    assert folder["val_lengths"].tolist() == [1024 + 200, *[9] * 50]


def test_rows_after_the_last_target_do_not_use_up_the_validation_part(run):
    table = weather(100)
    table.loc[60:, "temp"] = NAN
    run.prepare(table).assert_same(run.prepare(table[:60], folder="cut"))


def test_the_target_is_a_feature_only_with_a_horizon(run):
    assert run.prepare(weather()).rules["residual"]
    now = run.prepare(weather(), "--time date --target temp")
    assert not any("temp" in name for name in now.names)
    assert np.unique(now["val_naive"]).tolist() == [np.float32(weather().temp[:54].mean())]


def test_features_are_those_named(run):
    folder = run.prepare(stations(), f"{FORECAST} --group station --features pressure station")
    assert folder.names == ["pressure", *(f"station is s{i}" for i in range(4))]
    assert not folder.rules["residual"]
    assert "left out: not in --features" in run.report
    assert "sin of the week" in run.prepare(weather(), f"{FORECAST} --features date").names


def test_several_targets_keep_their_order_and_their_own_gaps(run):
    table = weather()
    folder = run.prepare(table, "--time date --target temp pressure --horizon 1")
    assert folder.names[:2] == ["temp", "pressure"]
    np.testing.assert_array_equal(folder["train_targets"], table[["temp", "pressure"]][1:53].astype("float32"))


def test_classes_go_by_name(run):
    table = weather().replace({"cloud": "none"})
    table.loc[2, "sky"] = None
    folder = run.prepare(table, "--time date --target sky --horizon 1")
    assert [output["name"] for output in folder.rules["outputs"]] == ["sky is none", "sky is rain", "sky is sun"]
    codes = table.sky.map({"none": 0, "rain": 1, "sun": 2})
    assert folder["train_targets"][:, 0].tolist() == codes.fillna(-100)[1:53].tolist()
    assert folder["val_naive"][:, 0].tolist() == codes.ffill()[:59].tolist()


def test_numbers_may_be_names(run):
    table = weather().assign(level=np.arange(60) % 3 * 5.0, shop=np.arange(60) % 2 * 7)
    folder = run.prepare(table, "--target level --task classification --categories shop")
    assert folder.rules["targets"][0]["categories"] == ["0.0", "5.0", "10.0"]
    assert {"shop is 0", "shop is 7"} <= set(folder.names)


def test_the_report_says_why_a_column_is_left_out(run):
    table = weather().assign(id=range(60), unit="C", blank=None, note=[f"note {i}" for i in range(60)])
    assert run.prepare(table, "--target temp").names == ["pressure", "sky is cloud", "sky is rain", "sky is sun"]
    left_out = {line.split()[0]: line.split("left out: ")[1] for line in run.report.splitlines() if "left out" in line}
    assert left_out == {
        "date": "dates, which --time would sort by",
        "id": "it counts the rows",
        "unit": "constant in the part to train on",
        "blank": "empty in the part to train on",
        "note": "text with 60 different values, and the limit is 30",
    }


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        ("--time date", 2, "--target must name"),
        ("--target temp --horizon -1", 2, "a number of rows from 0"),
        ("--target temp --validation 1", 2, "needs --rules"),
        ("--target temp --rules model.pt", 2, "--target does not go with --rules"),
        ("--target temp --encoding klingon", 2, "expected an encoding"),
        ("--target tmep", 1, "Did you mean 'temp'?"),
        ("--target date --time date", 1, "cannot be both --time and --target"),
        ("--target temp --features temp", 1, "would give its own target away"),
        ("--target temp --features date", 1, "'date' cannot be a feature: dates"),
        ("--target temp sky", 1, "'sky' holds classes, so it must be the only one"),
        ("--target sky --task regression", 1, "row 2, column 'sky'"),
        ("--target temp --horizon 30", 1, "too short to train on"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, code, message, run):
    assert message in run.refuses(weather(), flags, code)


def test_a_table_with_nothing_to_learn_is_refused(run):
    assert "with --horizon 1 or more" in run.refuses(weather()[["temp"]], "--target temp")
    assert "'temp' has no values" in run.refuses(weather().assign(temp=NAN))
    assert "only one class" in run.refuses(weather().assign(sky="sun"), "--target sky")


def test_the_folder_keeps_its_other_files_and_survives_a_failure(run):
    Path("data").mkdir()
    weather().to_csv("data/weather.csv", index=False)
    run.prepare("data/weather.csv", "--target pressure")
    before = run.prepare("data/weather.csv")
    run.fails("prepare data/weather.csv --target snow -o data")
    Folder("data").assert_same(before)
    assert len(list(Path("data").iterdir())) == 9


def test_no_file_of_the_users_is_replaced(run):
    Path("data").mkdir()
    Path("data/val_targets.npy").write_text("mine")
    weather().to_csv("a.csv")
    assert "would replace" in run.fails("prepare a.csv --target temp -o data")
    assert "this is a file" in run.fails("prepare a.csv --target temp -o a.csv")
    assert "expected a folder" in run.fails("prepare a.csv --target temp -o -", 2)
    assert Path("data/val_targets.npy").read_text() == "mine"
