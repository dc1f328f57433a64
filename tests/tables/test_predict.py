"""What `predict` writes."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import elman
from elman._tables import plot, predict
from tests.tables.helpers import FORECAST, save_workbook, stations, weather

GROUPED = f"{FORECAST} --group station"


@pytest.fixture
def make_model(run):
    def prepare_and_randomise(table, flags=FORECAST):
        """Every input and all of the state reach the outputs of the model that it writes."""
        folder = run.prepare(table, flags)
        run("new --cell lstm --dim 8 --data data -o model.pt")
        model = elman.load("model.pt")
        with torch.no_grad():
            model.head.weight.normal_()
            model.input_mean.copy_(torch.from_numpy(folder["train_features"]).mean(0))
        elman.export(model, "model.pt")
        return model, folder

    return prepare_and_randomise


def test_each_series_gets_the_models_outputs_in_pieces_of_any_size(run, make_model, monkeypatch):
    table = stations((41, 25, 30, 3, 12))
    model, folder = make_model(table, GROUPED)
    monkeypatch.setattr(predict, "STREAMS", 3)
    monkeypatch.setattr(predict, "_MOST_STEPS", 7)
    result = run.predict(table)
    assert list(result) == ["date", "station", "temp_predicted"]
    assert result.station.equals(table.station)
    pieces = torch.from_numpy(folder["val_features"]).split(folder["val_lengths"].tolist())
    for (_, rows), features in zip(result.sort_values("date").groupby("station"), pieces, strict=True):
        expected = model(features[None])[0].detach()[0, :, 0]
        np.testing.assert_allclose(rows.temp_predicted[:-1], expected, rtol=1e-4, atol=1e-4)


def test_a_prediction_depends_on_no_later_row_and_no_other_series(run, make_model):
    table = stations()
    make_model(table, GROUPED)
    early = (table.station == "s1") & (table.date <= "2023-12-25")  # its last temperature is missing
    np.testing.assert_allclose(run.predict(table[early]).temp_predicted, run.predict(table).temp_predicted[early], 1e-4)


def test_columns_go_by_name_and_times_come_back_as_typed(run, make_model):
    table = weather()
    make_model(table)
    typed = table.assign(date=table.date.dt.strftime("%d.%m.%Y"), sky=table.sky.str.upper(), extra="x")
    text = "\ufeffNew readings\n\n" + typed.iloc[::-1, ::-1].rename(columns=str.title).to_csv(sep=";", decimal=",")
    result = run.predict(text)[::-1]
    assert result.date.tolist() == typed.date.tolist()
    assert result.temp_predicted.tolist() == run.predict(table).temp_predicted.tolist()


def test_every_kind_of_output_holds_the_same(run, make_model):
    make_model(weather())
    expected = run.predict(weather())
    weather().to_parquet("in.parquet")
    run("predict model.pt in.parquet -o out.tsv")
    assert pd.read_csv("out.tsv", sep="\t").equals(expected)
    run("predict model.pt in.parquet -o out.parquet")
    written = pd.read_parquet("out.parquet")
    assert written.date.tolist() == weather().date.tolist()
    assert written.temp_predicted.tolist() == expected.temp_predicted.astype("float32").tolist()
    save_workbook(weather(), "in.xlsx")
    assert run("predict model.pt in.xlsx -o -").out == Path("forecast.csv").read_text()


def test_values_far_from_zero_keep_their_digits(run):
    table = weather().assign(temp=4e9 + np.arange(60) % 7 / 4)
    run.prepare(table)
    run("new --data data -o model.pt")  # which repeats the last value
    assert run.predict(table).temp_predicted.tolist() == table.temp.tolist()


def test_classes_come_back_by_name(run, make_model):
    table = weather()
    make_model(table, "--time date --target sky --horizon 1")
    result = run.predict(table, "--probabilities")
    shares = result[[f"sky_probability_{name}" for name in ("cloud", "rain", "sun")]]
    np.testing.assert_allclose(shares.sum(axis=1), 1, 1e-5)
    assert (shares.idxmax(axis=1) == "sky_probability_" + result.sky_predicted).all()
    assert result.sky_predicted.nunique() > 1
    assert run.predict(table).equals(result[["date", "sky_predicted"]])


def test_text_is_never_a_formula(run, make_model):
    names = {"s0": '=HYPERLINK("a")', "s1": "-5", "s2": "a;@b", "s3": "+x"}
    table = stations().replace(names | {"cloud": "=1+1", "rain": "-2+3", "sun": "@A1"}).rename(columns={"sky": "=sky"})
    make_model(table, "--time date --group station --target =sky --horizon 1")
    header, *rows = csv.reader(io.StringIO(run("predict model.pt table.csv -o -").out))
    assert header == ["date", "station", "'=sky_predicted"]
    assert {row[1] for row in rows} == {'\'=HYPERLINK("a")', "-5", "a;'@b", "'+x"}
    assert {row[2] for row in rows} <= {"'=1+1", "'-2+3", "'@A1"}
    run("predict model.pt table.csv -o out.parquet")
    assert pd.read_parquet("out.parquet").station.tolist() == table.station.tolist()


def test_a_table_that_does_not_fit_is_refused_and_the_last_output_stays(run, make_model):
    table = weather()
    make_model(table)
    before = run.predict(table)
    hail, word = table.copy(), table.astype(object)
    hail.loc[20, "sky"], word.loc[3, "pressure"] = "hail", "high"
    for other, message in [
        (table.drop(columns="pressure"), "there is no column 'pressure'"),
        (
            hail,
            "row 22, column 'sky': 'hail' is a category that the model has not seen. It knows 'cloud', 'rain', 'sun'",
        ),
        (word, "row 5, column 'pressure': 'high' is not a number"),
        (table.iloc[[0, 1, 2, 1]], "rows 3 and 5 have the same time"),
        (table.assign(date=range(60)), "holds plain numbers, and the model was made for dates"),
    ]:
        other.to_csv("other.csv", index=False)
        assert message in run.fails("predict model.pt other.csv -o forecast.csv")
    assert pd.read_csv("forecast.csv").equals(before)
    assert run.predict(hail, "--missing hail").equals(run.predict(hail.replace({"hail": None})))


def test_steps_that_the_model_does_not_know_are_warned_of(run, make_model):
    make_model(weather())
    run.predict(weather().drop([10, 11]))
    assert "only steps of 1 day, but row 12 comes 3 days after" in run.log


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o out.xlsx", "ends in .csv, .tsv, .parquet"),
        ("-o table.csv", "would replace the table"),
        ("-o - --plot", "--plot needs the name"),
        ("-o out.csv --plot out.bmp", "ends in .png"),
        ("-o out.csv --probabilities", "is for classes"),
    ],
)
def test_wrong_usage(flags, message, run, make_model):
    make_model(weather())
    assert message in run.fails(f"predict model.pt table.csv {flags}", 2)


def test_the_plot_puts_each_forecast_at_the_time_that_it_is_for(run, make_model, monkeypatch):
    table = weather().rename(columns={"temp": r"$\oops$"})
    make_model(table, r"--time date --target '$\oops$' --horizon 3")
    figures, save = [], plot.save
    monkeypatch.setattr(plot, "save", lambda figure, path: figures.append(figure) or save(figure, path))
    result = run.predict(table, "--plot")
    assert Path("forecast.png").read_bytes().startswith(b"\x89PNG")
    truth, forecast = figures[0].axes[0].lines
    np.testing.assert_array_equal(truth.get_xdata(), table.date)
    np.testing.assert_array_equal(truth.get_ydata(), table.iloc[:, 1])
    np.testing.assert_array_equal(forecast.get_xdata(), table.date + pd.Timedelta(days=3))
    np.testing.assert_allclose(forecast.get_ydata(), result.iloc[:, 1], 1e-6)


def test_classes_of_many_series_plot_without_their_truth(run, make_model):
    table = stations([20] * 5)
    make_model(table, "--time date --group station --target sky")
    run.predict(table.drop(columns="sky"), "--plot classes.svg")
    assert "4 of 5 series" in Path("classes.svg").read_text()
