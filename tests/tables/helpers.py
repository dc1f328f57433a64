"""Running the table commands, and the tables that their tests share."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from elman.__main__ import main

FORECAST = "--time date --target temp --horizon 1"


class Commands:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, command, code=0):
        """What a command printed, as `out` and `err`."""
        try:
            status = main(shlex.split(command))
        except SystemExit as error:
            status = error.code
        printed = self.capsys.readouterr()
        assert status == code, printed.err
        return printed

    def fails(self, command, code=1):
        """The line with which a command fails."""
        printed = self(command, code)
        assert printed.out == ""
        assert code == 2 or len(printed.err.splitlines()) == 1, printed.err
        return printed.err.splitlines()[-1]

    def prepare(self, table, flags=FORECAST, folder="data"):
        """Prepares a frame, the text of a CSV file, or the file with a name that ends in a suffix."""
        self.report = self(f"prepare {saved(table)} {flags} -o {folder}").out
        return Folder(folder)

    def refuses(self, table, flags=FORECAST, code=1):
        line = self.fails(f"prepare {saved(table)} {flags} -o refused", code)
        assert not Path("refused").exists()
        return line

    def predict(self, table, flags="", model="model.pt"):
        self.log = self(f"predict {model} {saved(table)} {flags} --device cpu -o forecast.csv").err
        return pd.read_csv("forecast.csv")


def workbook_writer(name):
    pytest.importorskip("openpyxl")
    return pd.ExcelWriter(name, engine="openpyxl")


def save_workbook(table, name):
    with workbook_writer(name) as book:
        table.to_excel(book, index=False)


def saved(table):
    if isinstance(table, pd.DataFrame):
        table = table.to_csv(index=False)
    if "\n" not in table:
        return table
    Path("table.csv").write_bytes(table.encode())
    return "table.csv"


class Folder:
    def __init__(self, path):
        self.rules = json.loads(Path(path, "elman_table.json").read_text())
        self.arrays = {file.stem: np.load(file) for file in sorted(Path(path).glob("*.npy"))}
        self.names = [feature["name"] for feature in self.rules["features"]]

    def __getitem__(self, name):
        return self.arrays[name]

    def feature(self, name, part="train"):
        return self[f"{part}_features"][:, self.names.index(name)].tolist()

    def assert_same(self, other):
        assert [name.lower() for name in self.names] == [name.lower() for name in other.names]
        assert self.arrays.keys() == other.arrays.keys()
        for name, array in self.arrays.items():
            np.testing.assert_array_equal(array, other[name], err_msg=name, strict=True)


def weather(days=60, seed=0):
    """Tomorrow's temperature follows from today's and from today's sky. A few readings are missing."""
    rng = np.random.default_rng(seed)
    sky = rng.choice(["cloud", "rain", "sun"], days)
    temp = np.zeros(days)
    for day in range(1, days):
        temp[day] = 0.6 * temp[day - 1] + {"cloud": 0, "rain": -3, "sun": 3}[sky[day - 1]] + rng.normal()
    temp[5::17] = np.nan
    return pd.DataFrame(
        {
            "date": pd.date_range("2023-12-20", periods=days),
            "temp": temp.round(2),
            "pressure": rng.normal(1005, 10, days).round(1),
            "sky": sky,
        }
    )


def stations(lengths=(40, 25, 3, 1)):
    """Several series of weather, with their rows shuffled."""
    frames = [weather(days, seed).assign(station=f"s{seed}") for seed, days in enumerate(lengths)]
    return pd.concat(frames).sample(frac=1, random_state=0).reset_index(drop=True)
