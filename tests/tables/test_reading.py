"""A file as people save it gives the arrays of a clean one, or a message that names the cause."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from elman._tables import reading
from tests.tables.helpers import FORECAST, save_workbook, weather, workbook_writer

TABLE = weather()


def csv(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def dated(form, table=TABLE):
    return csv(table.assign(date=table.date.dt.strftime(form)))


def spelled(form):
    return TABLE.assign(pressure=TABLE.pressure.map(form))


SPELLINGS = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs": csv(sep="\t"),
    "bars": csv(sep="|"),
    "BOM and CRLF": "\ufeff" + csv(lineterminator="\r\n"),
    "CR": csv(lineterminator="\r") + "\n",
    "title": "Weather, daily; temp\n\ndate,2024-03-01\n" + csv(),
    "title with a column's name": "temp;;;\n;;;\n" + csv(sep=";"),
    "separator hint": "sep=;\n" + csv(sep=";"),
    "empty rows": "\n" + csv().replace("\n2024-01-0", "\n\n , ,,\n2024-01-0") + ",,,\n\n",
    "separator at the end": csv().replace("\n", ",\n"),
    "separator at the end of rows only": csv().replace("\n", ",\n").replace("sky,", "sky"),
    "spaces": csv().replace(",", " , "),
    "all quoted": csv(quoting=1).replace(",", ", "),
    "upper case": csv().upper(),
    "mixed case": csv().replace("rain", "Rain", 3),
    "other order": csv(TABLE.iloc[::-1, ::-1]),
    "index": TABLE.to_csv(),
    "row numbers": csv(TABLE.assign(number=range(1, len(TABLE) + 1)).sample(frac=1, random_state=0)),
    "notes": csv(TABLE.assign(note=[f'{i}" of "snow",\nor so' for i in range(len(TABLE))])),
    "thousands": csv(spelled("{:,.1f}".format)),
    "thousands with points": csv(spelled(lambda it: f"{it:,.1f}".translate({44: ".", 46: ","})), sep=";", decimal=","),
    "thousands with spaces": csv(spelled(lambda it: f"{it:,.1f}".replace(",", "\xa0"))),
    "currency": csv(spelled("${:.2f}".format)),
    "percent": csv(spelled(lambda it: f"{100 * it:.0f}%")),
    "exponents": csv(spelled("{:+.5E}".format)),
    "typographic minus": re.sub(",-", ",\N{MINUS SIGN}", csv()),
    "losses in parentheses": re.sub(r",-([\d.]+)", r",(\1)", csv()),
    **{f"missing as {word}": csv(na_rep=word) for word in ["NA", "n/a", "NaN", "NULL", "None", "#N/A", "-", "?", " "]},
    **{
        f"dates as {form}": dated(form)
        for form in [
            *["%d/%m/%Y", "%m/%d/%Y", "%-d.%-m.%Y", "%d-%m-%y", "%-m/%-d/%y", "%Y/%m/%d", "%Y%m%d", "%d %b %Y"],
            *["%d-%b-%y", "%B %-d, %Y", "%A, %-dth %B %Y", "%d%b%Y", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.000Z"],
            *["%Y-%m-%d %H:%M:%S+02:00", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S GMT", "%Y%m%dT%H%M%S"],
        ]
    },
    "dates of two kinds": csv().replace("2024-01-15", "15 Jan 2024").replace("2024-01-16", "2024-01-16 00:00"),
    "days of a spreadsheet": csv(TABLE.assign(date=(TABLE.date - pd.Timestamp("1899-12-30")).dt.days)),
    "full-width letters": csv().replace("sun", "\uff53un", 1),
    "Unix times": csv(TABLE.assign(date=TABLE.date.astype("M8[s]").astype("int64"))),
}


@pytest.fixture
def clean(run):
    return run.prepare(TABLE, folder="clean")


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_arrays(spelling, run, clean):
    run.prepare(SPELLINGS[spelling]).assert_same(clean)


def workbook(name):
    with workbook_writer(name) as book:
        pd.DataFrame({"About": ["Daily readings"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1, na_rep="n/a")
        book.sheets["Data"]["A1"] = "Weather"


@pytest.mark.parametrize(
    ("name", "write", "flags"),
    [
        ("a.parquet", TABLE.to_parquet, ""),
        ("a.parquet", TABLE.set_index("date").astype({"sky": "category"}).to_parquet, ""),
        ("a.parquet", TABLE.assign(date=TABLE.date.dt.date, tags=[[i] for i in TABLE.index]).to_parquet, ""),
        ("a.parquet", TABLE.assign(date=TABLE.date.dt.tz_localize("Asia/Tokyo")).to_parquet, ""),
        ("a.XLSX", lambda name: workbook("b.xlsx") or Path("b.xlsx").rename(name), ""),
        ("a.xlsx", workbook, "--sheet data"),
        ("a.txt", lambda name: Path(name).write_text(csv(sep="\t"), "utf-16"), "--encoding utf-16"),
        ("a.dat", lambda name: Path(name).write_text(csv(sep=" ", na_rep="NA")), "--separator ' '"),
        ("a.csv", lambda name: Path(name).write_text(csv(na_rep="-9999.0")), "--missing -9999"),
        ("a.csv", lambda name: Path(name).write_text(csv(na_rep="Broken")), "--missing broken"),
        ("a.csv", lambda name: Path(name).write_text(dated("%Y-%j")), "--time-format %Y-%j"),
    ],
)
def test_another_format_gives_the_clean_arrays(name, write, flags, run, clean):
    write(name)
    run.prepare(name, f"{FORECAST} {flags}").assert_same(clean)


def test_a_time_may_take_several_columns(run, clean):
    parts = TABLE.assign(y=TABLE.date.dt.year * 1.0, m=TABLE.date.dt.month, d=TABLE.date.dt.day).drop(columns="date")
    run.prepare(parts, "--time y,m --time d --target temp --horizon 1").assert_same(clean)


@pytest.mark.parametrize("form", ["%Y-%m", "%b %Y", "%m/%Y", "%YM%m", "%Y%m", "quarters"])
def test_months_and_quarters_are_even_steps(form, run):
    table = TABLE.assign(date=pd.date_range("2001-01-01", periods=len(TABLE), freq="QS"))
    clean = run.prepare(table, folder="clean")
    assert not clean.rules["timed"]
    other = csv(table.assign(date=table.date.dt.to_period("Q"))) if form == "quarters" else dated(form, table)
    run.prepare(other).assert_same(clean)


def test_zones_order_the_hour_that_repeats(run):
    times = ["01:30+02:00", "02:00+01:00", "02:00+02:00", "02:30+02:00", "02:30+01:00", "03:00+01:00"]
    table = pd.DataFrame({"date": [f"2024-10-27 {time}" for time in times], "temp": [0, 3, 1, 2, 4, 5]})
    folder = run.prepare(table)
    assert folder.feature("temp", "val") == [0, 1, 2, 3, 4]
    assert not folder.rules["timed"]


def test_a_workbook_keeps_every_digit_of_a_column_that_also_has_text(run):
    save_workbook(pd.DataFrame({"temp": [1.234, "12,5", 3e-12, "n/a", 1.0, 2.0, 3.0]}), "a.xlsx")
    folder = run.prepare("a.xlsx", "--target temp --horizon 1")
    assert folder.feature("temp")[:3] == np.float32([1.234, 12.5, 3e-12]).tolist()


@pytest.mark.parametrize(("form", "order"), [("%d/%m/%Y", "dmy"), ("%m/%d/%Y", "mdy"), ("%y-%m-%d", "ymd")])
def test_ambiguous_dates_need_their_order(form, order, run):
    table = TABLE.assign(date=pd.date_range("2011-01-01", periods=len(TABLE), freq="MS"))
    line = run.refuses(dated(form, table))
    assert "column 'date'" in line
    assert "--date-order" in line
    run.prepare(dated(form, table), f"{FORECAST} --date-order {order}").assert_same(run.prepare(table, folder="clean"))


def test_ambiguous_numbers_need_their_decimal_mark(run):
    text = "temp;wind\n" + "".join(f"{1 + i % 3}.{100 + i};{i % 4}\n" for i in range(20))
    flags = "--target temp --horizon 1"
    assert re.search("row 2, column 'temp'.*'1.100'.*--decimal", run.refuses(text, flags))
    assert run.prepare(text, f"{flags} --decimal ,").feature("temp")[:2] == [1100, 2101]
    assert run.prepare(text, f"{flags} --decimal .").feature("temp")[:2] == np.float32([1.1, 2.101]).tolist()
    assert run.prepare(text.replace(";1\n", ";1,5\n"), flags).feature("temp")[0] == 1100  # another column settles it
    assert run.prepare(text.replace(";", ","), flags).feature("temp")[0] == np.float32(1.1)
    assert "--decimal" in run.refuses(text.replace(";", ",").replace(",1\n", ',"1,5"\n'), flags)


def with_cell(column, text):
    """Under a title and an empty row, the cell is in row 12."""
    table = TABLE.astype(object).assign(date=TABLE.date.dt.strftime("%Y-%m-%d"))
    table.loc[8, column] = text
    return "Weather\n\n" + csv(table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_cell("temp", "warm"), "row 12, column 'temp': 'warm' is not a number"),
        (with_cell("pressure", "10O4"), "row 12, column 'pressure': '10O4' is not a number"),
        (with_cell("pressure", "1004,5"), "row 12, column 'pressure': '1004,5' is not a number"),
        (csv(spelled("{:.0f} hPa".format)), "row 2, column 'pressure' (as in 59 more rows): '1022 hPa' is not a"),
        (with_cell("pressure", "inf"), "row 12, column 'pressure': 'inf' is not a number"),
        (with_cell("pressure", "1e39"), "row 12, column 'pressure': '1e39' is too large"),
        (with_cell("date", "2023-12-32"), "row 12, column 'date': '2023-12-32' is not a time"),
        (with_cell("date", "2023-12-28 25:00"), "row 12, column 'date': '2023-12-28 25:00' is not a time"),
        (with_cell("date", ""), "row 12, column 'date': an empty cell is not a time"),
        (with_cell("date", "2023-12-21"), "rows 5 and 12 have the same time, '2023-12-21'. If the table holds several"),
        (with_cell("sky", "sun@hail").replace("@", ","), "row 12 has more cells than the header's 4"),
        (with_cell("sky", "a@b@c").replace("@", ","), "line 12"),
        (with_cell("sky", "@sun").replace("@", '"'), "EOF inside string"),
        (dated("%d/%m/%Y").replace("02/02", "30/02"), "row 46, column 'date': '30/02/2024' is not a time"),
        (dated("%d/%m/%y", TABLE.assign(date=pd.date_range("1968-12-01", periods=60))), "does not say its century"),
        (csv().replace("temp", "temperature"), "no column 'temp'. The header has 'date', 'temperature', 'pressure'"),
        (csv().replace("pressure", "sky"), "2 columns are named 'sky'"),
        (csv(sep=" "), "--separator"),
        (csv(header=False), "no column 'temp'"),
        (dated("%b-%d"), "'Dec-20' is not a time. If others are spelled like it, give a --time-format"),
        ("date,temp\n", "no rows under the header"),
        ("\n", "the file is empty"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_named_with_its_row(text, message, run):
    line = run.refuses(text)
    assert "table.csv" in line
    assert message in line


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", csv().replace("sun", "soleil d'été").encode("cp1252"), "--encoding cp1252"),
        ("a.csv", csv().encode("utf-16"), "--encoding utf-16"),
        ("a.parquet", csv().encode(), "does not read"),
        ("a.xlsx", csv().encode(), "does not read"),
        ("a.csv.gz", b"\x1f\x8b", "unpack it"),
        ("a.csv", None, "no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_does_not_read_says_why(name, content, message, run):
    if name == "a.xlsx":
        pytest.importorskip("openpyxl")
    if content:
        Path(name).write_bytes(content)
    line = run.refuses(name)
    assert name in line
    assert message in line


def test_a_package_that_is_not_installed_is_named_only_when_it_is_needed(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert "pip install openpyxl" in run.refuses("a.xlsx")
    run.prepare(TABLE)


def test_sheets_that_both_fit_need_a_choice(run):
    with workbook_writer("a.xlsx") as book:
        for name in ("2023", "2024"):
            TABLE.to_excel(book, sheet_name=name, index=False)
    assert "'2023', '2024' all have the columns; choose one with --sheet" in run.refuses("a.xlsx")
    assert "no sheet 'x', only '2023', '2024'" in run.refuses("a.xlsx", f"{FORECAST} --sheet x")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize(("limit", "value"), [("MOST_ROWS", 59), ("MOST_COLUMNS", 3), ("MOST_CELLS", 239)])
def test_a_table_past_a_limit_is_refused(name, limit, value, run, monkeypatch):
    if name == "a.xlsx":
        save_workbook(TABLE, name)
    else:
        {"a.csv": TABLE.to_csv, "a.parquet": TABLE.to_parquet}[name](name, index=False)
    monkeypatch.setattr(reading, limit, value)
    assert "The limits are" in run.refuses(name)
    monkeypatch.setattr(reading, limit, value + 1)
    run.prepare(name)
