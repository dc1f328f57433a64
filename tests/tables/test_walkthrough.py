"""The examples of docs/tables.md run, and give the figures that it states."""

import re

import pandas as pd
import pytest

from elman.__main__ import COMMANDS
from tests.python.helpers import ROOT


def test_the_page_runs_from_top_to_bottom(run, program):
    page = (ROOT / "docs" / "tables.md").read_text()
    variables, printed, results = {}, "", []
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, variables)
            continue
        for command in (line.removeprefix("elman ") for line in code.splitlines()):
            if command.split()[0] in COMMANDS:
                printed += run(command).out
            else:
                results.append(program(*command.split()))

    assert re.search(r"```text\n(.*?)```", page, re.DOTALL)[1] in printed
    co2, sea, later = results
    assert co2["val_baseline_rmse"] == pytest.approx(1.27, abs=0.005)
    assert co2["val_rmse"] == pytest.approx(0.4, abs=0.07)
    assert later["baseline_rmse"] == pytest.approx(1.26, abs=0.005)
    assert later["rmse"] == pytest.approx(0.5, abs=0.1)
    assert sea["val_baseline_accuracy"] == pytest.approx(0.22, abs=0.005)
    assert sea["val_accuracy"] == pytest.approx(0.8, abs=0.07)
    assert len(pd.read_csv("forecast.csv")) == len(pd.read_csv("later.csv"))
    assert set(pd.read_csv("states.csv").state_predicted) == {"cool", "mild", "warm"}
