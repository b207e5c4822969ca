"""Table loading: categories, missing values, units, dates, workbooks and encodings."""

import io
import sys
import tracemalloc
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qnngp_pl as qg
from qnngp_pl.config.sections import DataConfig
from qnngp_pl.data import dates, loading
from qnngp_pl.optimization.losses import SquaredLoss
from qnngp_pl.utils import formatting
from qnngp_pl.utils.text_files import read_text
from tests.support.runs import TINY_CONFIG, invoke_cli, run_command, write_config

PEOPLE = pd.DataFrame(
    {
        "sex": ["Male", "Female", "Female", "Male", "Female", "Male", "Male", "Female"],
        "age": [31.5, 47, 22, 58, 39, 64, 27, 51],
        "smoker": [True, False, True, False, False, True, False, True],
        "Blood.Type-1": ["=A", "B", "=A", "B", "B", "=A", "B", "rare"],
        "y": [-1, 1, 1, -1, 1, -1, 1, -1],
    }
)


def load_table(directory, content, file="d.csv", **keys):
    if content is not None:
        (directory / file).write_text(content, "utf-8")
    config = DataConfig(**{"file": file, "target": "y", "split": "first"} | keys)
    dataset, notes = loading.load_dataset(config, directory, 0, SquaredLoss())
    return dataset, " ".join(notes.notes)


def load_column(directory, cells, **keys):
    content = pd.DataFrame({"x": cells, "y": np.arange(len(cells)) ** 2}).to_csv(index=False)
    return load_table(directory, content, features=["x"], train=len(cells), **keys)[0]


def train_run(directory, content, **keys):
    (directory / "d.csv").write_text(content, "utf-8")
    data = {"file": "d.csv", "target": "y", "split": "first", "train": 4} | keys
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(qg.Run, "write_report", lambda *_: None)
        return qg.run(
            write_config(directory, TINY_CONFIG | {"data": data, "shots": {"policy": "exact"}}), directory / "run"
        )


def predict_file(run, path, content=None):
    if content is not None:
        path.write_text(content, "utf-8")
    assert invoke_cli("predict", run.path, path, "--out", path.with_name("out.csv")) == 0
    return pd.read_csv(path.with_name("out.csv"))


@pytest.fixture(scope="module")
def people_run(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("people"), PEOPLE.to_csv(index=False), classes=True, test=3)


@pytest.fixture(scope="module")
def decimal_comma_run(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("comma"), "x;y\n0,5;猫\n1.500,25;犬\n700;猫\n20,75;犬\n")


@pytest.mark.parametrize("file", ["d.csv", "d.xlsx"])
def test_load_categories_match_pandas_dummies(tmp_path, file):
    (PEOPLE.to_csv if file == "d.csv" else PEOPLE.replace("=A", "A").to_excel)(tmp_path / file, index=False)
    dataset, _ = load_table(tmp_path, None, file)
    expected = pd.concat(
        [PEOPLE[[name]] if name in ("age", "y") else pd.get_dummies(PEOPLE[name]) for name in PEOPLE], axis=1
    )
    np.testing.assert_array_equal(dataset.rows, expected.to_numpy(float))
    np.testing.assert_allclose(np.unique(np.delete(dataset.scale_inputs(dataset.x), 2, axis=1)), [0, np.pi])


@pytest.mark.parametrize(
    ("cells", "categories", "expected"),
    [
        ("2 10 more 2", ["X"], ["10", "2", "more"]),
        ("3 1 20 1", "x", ["1", "3", "20"]),
        ("NA EU NA", {"x": ["NA", "EU"]}, ["NA", "EU"]),
        ("Up down up", {"x": ["up", "down"]}, ["up", "down"]),
        ("+ - +", None, ["+", "-"]),
        ("10-19 20-29 10-19 20-29", None, ["10-19", "20-29"]),
    ],
)
def test_load_categories_follow_config(tmp_path, cells, categories, expected):
    assert load_column(tmp_path, cells.split(), categories=categories).schema.categories == {"x": expected}


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["5 kg", "7 kg", "9 kg"], {}, "'5 kg' is not a plain number or a date"),
        (["1 marraskuuta 2024"] * 3, {}, "'1 marraskuuta 2024' is not a plain number or a date"),
        (["Male", "male", "Female"], {}, "'male' differs from 'Male' only in its spelling.*data.categories"),
        (["EU", "NA", "EU"], {}, "'NA' marks a missing category"),
        (["a", "b", "a"], {"categories": ["z"]}, "categories names 'z'"),
        (["a", "b", "a"], {"grid": 3}, "grid needs a single feature"),
        (["1/2/19", "3/4/19"], {}, "could have its day or its month first"),
        (["19-03-13", "20-04-14"], {}, "could have its day or its month first"),
        (["3/13/55", "3/13/85"], {}, "could be in 1955 or 2055"),
        (["13.02.2024", "14.02.2024"], {"day_first": False}, "line 2.*with the month first"),
        (["2024-01-31", "now", "2024-02-01"], {}, "line 3.*is not a date"),
        (["2024-01-31", "2024.5", "2024-02-01"], {}, "line 3.*is not a date"),
        (["<0.5", "2", "7"], {}, "line 2.*not a plain number"),
    ],
)
def test_load_rejects_ambiguous_column(tmp_path, cells, keys, message):
    with pytest.raises(qg.InputError, match=message):
        load_column(tmp_path, cells, **keys)


def test_load_excludes_identifier_and_empty_columns(tmp_path):
    dataset, notes = load_table(tmp_path, "name,x,note,y\nAda,5,,1\nBob,2,late,4\nCy,7,,2\n")
    assert dataset.schema.features == ["x"]
    assert "distinct texts for categories: 'name'" in notes and "is mostly empty: 'note'" in notes


def test_load_rejects_unseen_category_in_test_file(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\nred,1\ngreen,2\n")
    with pytest.raises(
        qg.InputError, match="t.csv, line 3, column 'x': 'green' is not one of the categories blue, red"
    ):
        load_table(tmp_path, "x,y\nred,1\nblue,5\nred,2\n", test_file="t.csv")


def test_load_reports_or_drops_rows_with_missing_values(tmp_path):
    content = (
        "x,c,day,y\n1,a,2024-01-01,u\n,z,2024-01-02,w\n3,NA,2024-01-03,v\n4,b,,u\n5,a,2024-01-05,?\n9,b,2024-01-06,v\n"
    )
    with pytest.raises(qg.InputError, match="4 of 6 rows have a missing value: line 3, 4, 5, 6. Set data.drop_missing"):
        load_table(tmp_path, content)
    dataset, notes = load_table(tmp_path, content, drop_missing=True, test=0)
    assert dataset.rows[:, [0, 1, 2, 4]].tolist() == [[1, 1, 0, 0], [9, 0, 1, 1]]
    assert (dataset.schema.categories, dataset.schema.classes) == ({"c": ["a", "b"]}, ["u", "v"])
    assert "line 3, 4, 5, 6. They were dropped" in notes


def test_load_detects_total_among_categories(tmp_path):
    with pytest.raises(qg.InputError, match="line 6: this row holds the sums"):
        load_table(tmp_path, "x,y\nN,251.5\nS,190.2\nN,412.3\nS,330.1\nTotal,1184.1\n")


def test_load_detects_totals_that_include_dropped_rows(tmp_path):
    with pytest.raises(qg.InputError, match="line 7: this row holds the sums"):
        load_table(tmp_path, "x,y\n11,25\n23,\n37,41\n,19\n52,33\n123,118\n", drop_missing=True)


@pytest.mark.parametrize("units", ["m,,°C", "(m),-,[K]", "1/s,text,%", ",,kg", "-,,-", "m,,K\nAvg,,Smp", "x,c,y"])
def test_load_skips_row_of_units(tmp_path, units):
    dataset, notes = load_table(tmp_path, f"x,c,y\n{units}\n5,a,1\n2,b,4\n7,a,2\n")
    assert dataset.rows.tolist() == [[5, 1, 0, 1], [2, 0, 1, 4], [7, 1, 0, 2]]
    assert "left out" in notes and "line 2" in notes


def test_load_keeps_first_row_with_typo_beside_category(tmp_path):
    with pytest.raises(qg.InputError, match="line 2, column 'x': 'oops'"):
        load_table(tmp_path, "x,y\noops,up\n2,down\n7,up\n")


def test_load_parses_percent_and_currency(tmp_path):
    dataset, _ = load_table(tmp_path, 'x,y\n12.5%,"$1,200.50"\n-3%,-$4\n')
    assert dataset.rows.tolist() == [[0.125, 1200.5], [-0.03, -4]]


@pytest.mark.parametrize(
    ("keys", "row_count", "expected"),
    [
        ({}, 100, (80, 20)),
        ({}, 3000, (1600, 400)),
        ({"train": 0.8}, 500, (400, 100)),
        ({"train": 0.5, "test": 0.5}, 7, (4, 3)),
        ({"test": 0.25}, 100, (75, 25)),
        ({"test": 0}, 30, (30, 0)),
        ({"train": 10}, 100, (10, 40)),
        ({"train": 0.5, "test": 0.1, "test_file": "d.csv"}, 100, (50, 10)),
    ],
)
def test_load_split_sizes(tmp_path, keys, row_count, expected):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(row_count, 2)), columns=["x", "y"])
    dataset, _ = load_table(tmp_path, table.to_csv(index=False), **keys)
    assert (dataset.train_count, len(dataset.rows) - dataset.train_count) == expected


def test_config_rejects_ambiguous_fraction():
    with pytest.raises(qg.InputError, match="one row or all rows"):
        qg.plan(TINY_CONFIG, {"data.train": 1.0})


@pytest.mark.parametrize("pair", [(0.3, 0.1 + 0.2), (0.3, float(np.float32(0.3))), (1e20, np.nextafter(1e20, np.inf))])
def test_load_treats_rounding_error_as_constant(tmp_path, pair):
    table = pd.DataFrame({"x": pair * 2, "y": pair * 2})
    dataset, notes = load_table(tmp_path, table.to_csv(index=False), train=4)
    np.testing.assert_allclose([*dataset.scale_inputs(dataset.x).ravel(), *dataset.labels], 0, atol=2e-6)


@pytest.mark.parametrize(
    "cells", [[1700000000, 1700000001], [1e-19, 3e-19], ["2024-01-01 00:00:00.000", "2024-01-01 00:00:00.001"]]
)
def test_load_scales_small_real_ranges(tmp_path, cells):
    dataset = load_column(tmp_path, cells)
    np.testing.assert_allclose(dataset.scale_inputs(dataset.x).ravel(), [0, np.pi])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "keys", "expected"),
    [
        ("3/13/2019 1:30:00 PM", {}, "2019-03-13 13:30"),
        ("3/13/19 13:30", {}, "2019-03-13 13:30"),
        ("3/13/19", {}, "2019-03-13"),
        ("13/3/19", {}, "2019-03-13"),
        ("13-Mar-19", {}, "2019-03-13"),
        ("13MAR2019", {}, "2019-03-13"),
        ("Sept. 5, 2019", {}, "2019-09-05"),
        ("Wednesday, March 13, 2019", {}, "2019-03-13"),
        ("2019-03-13 13:30:00 UTC", {}, "2019-03-13 13:30"),
        ("2019-03-13T13:30:00+01:00", {}, "2019-03-13 12:30"),
        ("2019/03/13 1:30 pm", {}, "2019-03-13 13:30"),
        ("2019-03", {}, "2019-03-01"),
        ("1:30:00 PM", {}, "1900-01-01 13:30"),
        ("01.02.2024", {}, "2024-02-01"),
        ("01.02.2024", {"day_first": False}, "2024-01-02"),
        ("01/02/2024", {"day_first": True}, "2024-02-01"),
    ],
)
def test_load_parses_spreadsheet_times(tmp_path, cell, keys, expected):
    dataset = load_column(tmp_path, [cell] * 2, **keys)
    assert pd.Timestamp(dates.format_dates(dataset.x[:, 0])[0]) == pd.Timestamp(expected)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    st.lists(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)), min_size=1, max_size=3),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S", "%m.%d.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%Y %X", "%B %d, %Y %X"]),
)
def test_dates_round_trip_through_years(tmp_path_factory, timestamps, date_format):
    cells = [timestamp.strftime(date_format) for timestamp in timestamps]
    years = load_column(tmp_path_factory.mktemp("dates"), cells, day_first=False).x[:, 0]
    assert list(map(pd.Timestamp, dates.format_dates(years))) == [
        timestamp.replace(microsecond=0) for timestamp in timestamps
    ]


def test_run_accepts_single_categorical_feature(tmp_path):
    run = train_run(tmp_path, "color,y\nred,1\nblue,5\nred,2\ngreen,7\nblue,4\n")
    expected = run.samples.mean(axis=0)[[3, 0]]
    for table in (["green", "red"], np.array([["green"], ["red"]]), pd.Series(["green", "red"], index=["a", "b"])):
        np.testing.assert_allclose(run.sample(table).mean(axis=0), expected)
    result = predict_file(run, tmp_path / "new.csv", "color\ngreen\nred\n")
    np.testing.assert_allclose(result["predicted y"], expected)


def test_run_accepts_categories_in_each_container(people_run):
    features = PEOPLE.drop(columns="y")[:4]
    expected = people_run.samples[:, :4]
    for table in (
        PEOPLE.iloc[:4, ::-1],
        features.astype({"sex": "category", "smoker": "boolean", "age": "Float64"}),
        features.to_dict("list"),
        features.to_numpy(),
        features.to_numpy().tolist(),
        people_run.results["x"].values[:4],
    ):
        np.testing.assert_allclose(people_run.sample(table), expected, atol=1e-9)
    np.testing.assert_allclose(people_run.sample(features.iloc[1]), expected[:, 1:2], atol=1e-9)


def test_predict_rejects_unknown_or_missing_category(people_run):
    features = PEOPLE.drop(columns="y")[:4]
    with pytest.raises(qg.InputError, match="column 'sex': 'Other' is not one of the categories Female, Male"):
        people_run.predict(features.replace("Male", "Other"))
    with pytest.raises(qg.InputError, match="'sex' has a missing value at index 0"):
        people_run.predict(features.replace("Male", None))


def test_run_repeats_from_stored_config_and_data(people_run, tmp_path, no_report):
    assert pd.read_csv(people_run.path / "data.csv")["y"].tolist() == PEOPLE["y"][:7].tolist()
    for output_directory in (people_run.path, tmp_path / "new"):
        repeated = qg.run(people_run.path / "config.yaml", output_directory)
        np.testing.assert_allclose(repeated.samples, people_run.samples, atol=1e-9)
    assert people_run.tables()["inputs"]["sex"].tolist() == PEOPLE["sex"][:7].tolist()


def test_load_accepts_escaped_classes_of_format_2(tmp_path):
    dataset, _ = load_table(tmp_path, "x,y\n5,'-1\n2,1\n", classes=["-1", "1"], train=2)
    assert dataset.row_labels.ravel().tolist() == [0, 1]


def test_predict_writes_categories_and_signed_classes(people_run, tmp_path):
    result = predict_file(people_run, tmp_path / "new.csv", PEOPLE.replace({True: "TRUE"}).to_csv(index=False))
    assert result["predicted y"].dtype == np.int64
    assert result["Blood.Type-1"].tolist() == PEOPLE["Blood.Type-1"].replace("=A", "'=A").tolist()
    pd.testing.assert_frame_equal(predict_file(people_run, tmp_path / "new.csv", result.to_csv(index=False)), result)


def test_predict_reports_line_of_unknown_category(people_run, tmp_path, capsys):
    PEOPLE.replace("B", "AB").to_csv(tmp_path / "new.csv")
    exit_code, output = run_command(capsys, "predict", people_run.path, tmp_path / "new.csv")
    assert exit_code == 2 and "line 3, column 'Blood.Type-1': 'AB' is not one of the categories" in output


@pytest.mark.parametrize(
    ("value", "expected"), [("-1", "-1"), ("+2.5e3", "+2.5e3"), ("+", "+"), ("-1+A1", "'-1+A1"), ("=1", "'=1")]
)
def test_csv_escapes_only_formulas(value, expected):
    assert formatting.format_csv(pd.DataFrame({value: [value]})).split() == [expected] * 2


def test_predict_uses_decimal_mark_of_training_file(decimal_comma_run, tmp_path, capsys):
    assert predict_file(decimal_comma_run, tmp_path / "new.csv", "x\n1.200,5\n0,75\n")["x"].tolist() == [1200.5, 0.75]
    (tmp_path / "new.csv").write_text("x\n1.200\n")
    exit_code, output = run_command(capsys, "predict", decimal_comma_run.path, tmp_path / "new.csv")
    assert exit_code == 2 and "could be 1.2 or 1200" in output


def test_load_uses_decimal_mark_for_test_file(tmp_path):
    (tmp_path / "t.csv").write_text("x\ty\n1.200\t3\n")
    with pytest.raises(qg.InputError, match="could be 1.2 or 1200"):
        load_table(tmp_path, "x\ty\n0,5\t1\n2,25\t4\n", test_file="t.csv")


@pytest.mark.parametrize(
    "content",
    [
        'x\n1\n""\n3\n4\n',
        "x\n1\n\n3\n4\n\n",
        "x\n1\nNA\n3\n4\n",
        "id,x\na,1\nbob,\nc,3\nd,4\n",
        "x,z\n1,5\n,\n3,5\n4,5\n",
        None,
    ],
)
def test_predict_keeps_output_row_for_missing_value(decimal_comma_run, tmp_path, capsys, content):
    path = tmp_path / ("new.csv" if content else "new.xlsx")
    if content is None:
        pd.DataFrame({"x": [1, None, 3, 4]}).to_excel(path, index=False)
    result = predict_file(decimal_comma_run, path, content)
    np.testing.assert_array_equal(result["x"], [1, np.nan, 3, 4])
    assert result["predicted y"].isna().tolist() == [False, True, False, False]
    assert "1 of 4 rows have a missing value" in capsys.readouterr().err


def test_predict_writes_utf_8_to_pipe(decimal_comma_run, tmp_path, monkeypatch):
    predict_file(decimal_comma_run, tmp_path / "new.csv", "x\n1\n")
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    assert invoke_cli("predict", decimal_comma_run.path, tmp_path / "new.csv") == 0
    assert pipe.buffer.getvalue() == (tmp_path / "out.csv").read_bytes()
    assert "猫".encode() in pipe.buffer.getvalue()


def create_workbook(*rows):
    workbook = openpyxl.Workbook()
    for row in [("x", "y"), (5, 1), *rows, (2, 4)]:
        workbook.active.append(row)
    return workbook


@pytest.mark.parametrize("stored_value", [b"<v/>", b"<v>0</v>"])
def test_load_rejects_formulas_without_values(tmp_path, stored_value):
    create_workbook(("=A2*2", "=B2*2")).save(content := io.BytesIO())
    with zipfile.ZipFile(content) as source, zipfile.ZipFile(tmp_path / "d.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"<v />", stored_value).replace(b"<v></v>", stored_value))
    with pytest.raises(qg.InputError, match=r"line 3, column 'x': '=A2\*2' is a formula without a stored value"):
        load_table(tmp_path, None, "d.xlsx", drop_missing=True)


def test_load_workbook_memory_ignores_empty_cells(tmp_path):
    workbook = create_workbook()
    workbook.active["XFD2000"] = "a note"
    workbook.save(tmp_path / "d.xlsx")
    tracemalloc.start()
    try:
        dataset, _ = load_table(tmp_path, None, "d.xlsx")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert dataset.rows.tolist() == [[5, 1], [2, 4]]
    assert peak_bytes < 100e6  # a dense array of the sheet has 262 MB


@given(
    name=st.text("aZéÖßµ°€²ñ ", min_size=1, max_size=8).map("x{}e".format),
    number=st.integers(0, 10**6),
    encoding=st.sampled_from(["cp1252", "utf-8", "utf-8-sig", "utf-16"]),
)
def test_read_text_decodes_small_files(tmp_path_factory, name, number, encoding):
    content = f"{name};y\r\n{number};é\r\n"
    path = tmp_path_factory.mktemp("text") / "d.csv"
    path.write_bytes(content.encode(encoding))
    assert read_text(path, 1000) == content


@pytest.fixture
def local_notation_run(tmp_path, no_report):
    (tmp_path / "d.csv").write_text("day;x;y\n01.13.2024;0,5;1\n02.20.2024;2,25;4\n03.25.2024;1,5;3\n")
    return qg.run(TINY_CONFIG | {"data": {"file": str(tmp_path / "d.csv"), "target": "y"}}, tmp_path / "first")


def test_rerun_keeps_decimal_mark_and_date_order(local_notation_run, tmp_path, capsys):
    rerun = qg.run(local_notation_run.path / "config.yaml", tmp_path / "second", ["ansatz.qubits=4"])
    assert predict_file(rerun, tmp_path / "new.csv", "day,x\n02.01.2024,1\n")["day"].tolist() == ["2024-02-01"]
    (tmp_path / "new.csv").write_text("day,x\n2024-02-01,1.200\n")
    exit_code, output = run_command(capsys, "predict", rerun.path, tmp_path / "new.csv")
    assert exit_code == 2 and "could be 1.2 or 1200" in output


@pytest.mark.parametrize("name", ["kernels.nc", "experiment.json"])
def test_rerun_replaces_run_with_damaged_record(name, local_notation_run, tmp_path):
    expected = local_notation_run.samples
    (local_notation_run.path / name).write_text("truncated")
    rerun = qg.run(local_notation_run.path / "config.yaml", tmp_path / "second")
    np.testing.assert_allclose(rerun.samples, expected, atol=1e-9)
