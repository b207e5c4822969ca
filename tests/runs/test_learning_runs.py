"""Learning from a config: classes, dates, all other columns, a test file, the scores, and ``qnngp predict``."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, r2_score

import qnngp_pl as qg
from qnngp_pl.config.sections import DataConfig
from qnngp_pl.data import loading
from qnngp_pl.optimization.losses import SquaredLoss
from tests.support.runs import CONFIGS, ROOT, TINY_CONFIG, run_command, write_config

pytestmark = pytest.mark.slow

IRIS_PATH = CONFIGS / "data/iris.csv"
EXACT_CONFIG = TINY_CONFIG | {"shots": {"policy": "exact"}}


def load_table(directory, text, **keys):
    (directory / "d.csv").write_text(text)
    options = {"file": "d.csv", "target": "y", "train": 3, "split": "first"} | keys
    return loading.load_dataset(DataConfig(**options), directory, 0, SquaredLoss())


@pytest.fixture(scope="module")
def iris_run(tmp_path_factory):
    overrides = {"ansatz.qubits": 384, "ansatz.layers": 2, "training.steps": 15, "data.train": 30, "data.test": 60}
    return qg.run(CONFIGS / "iris.yaml", tmp_path_factory.mktemp("iris") / "run", overrides)


def test_iris_run_agrees_with_gp_and_learns_classes(iris_run):
    assert iris_run.verdict == "agrees"
    inputs = iris_run.results["x"].values[30:]
    true_classes = iris_run.results["y"].values[30:].argmax(axis=1)
    assert np.bincount(true_classes).tolist() == [20, 20, 20]
    scores = iris_run.summary["scores"]["models"]
    predicted_classes = iris_run.sample(inputs).mean(axis=0).argmax(axis=1)
    assert scores["ensemble mean"]["score"] == accuracy_score(true_classes, predicted_classes)
    assert scores["ensemble mean"]["score"] > 0.85 > 0.34 > scores["constant"]["score"]
    assert "versicolor" in (iris_run.path / "report.html").read_text()


def test_predict_matches_columns_by_name_in_any_number_of_rows(iris_run, tmp_path, capsys):
    table = pd.read_csv(IRIS_PATH)
    shuffled = pd.concat([table] * 15).iloc[:, ::-1].rename(columns=str.upper)
    shuffled.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    assert run_command(capsys, "predict", iris_run.path, tmp_path / "new.csv", "--out", tmp_path / "out.csv")[0] == 0
    result = pd.read_csv(tmp_path / "out.csv")
    assert np.mean(result["predicted species"] == shuffled["SPECIES"].to_numpy()) > 0.85
    probabilities = result.filter(like="probability")
    assert (probabilities.idxmax(axis=1) == "probability of " + result["predicted species"]).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_predict_rejects_missing_column_and_overwriting_input(iris_run, tmp_path, capsys):
    table = pd.read_csv(IRIS_PATH)
    table.drop(columns="petal_width").to_csv(tmp_path / "new.csv", index=False)
    exit_code, output = run_command(capsys, "predict", iris_run.path, tmp_path / "new.csv")
    assert exit_code == 2 and "new.csv, line 1: there is no column 'petal_width'" in output
    assert (
        "overwrite"
        in run_command(capsys, "predict", iris_run.path, tmp_path / "new.csv", "--out", tmp_path / "new.csv")[1]
    )


def test_stored_config_identifies_same_run(iris_run, no_report):
    assert qg.run(iris_run.path / "config.yaml", iris_run.path).summary == iris_run.summary
    assert qg.plan(iris_run.path / "config.yaml")["frequency"] == iris_run.summary["frequency"]


def test_run_predicts_from_dates_with_test_file(tmp_path, capsys, no_report):
    table = pd.read_csv(ROOT / "experiments/data/co2.csv", parse_dates=["date"]).iloc[:104]
    table[::3].to_csv(tmp_path / "train.csv", index=False, date_format="%d/%m/%Y")
    test_table = table[1::3]
    test_table.to_excel(tmp_path / "test.xlsx", index=False)
    data = {"file": "train.csv", "test_file": "test.xlsx", "target": "co2_ppm"}
    config = EXACT_CONFIG | {
        "data": data,
        "ansatz": {"qubits": 128, "layers": 2, "frequency": "auto"},
        "training": {"steps": 30},
    }
    run = qg.run(write_config(tmp_path, config), tmp_path / "run")
    scores = run.summary["scores"]
    assert (run.experiment.dataset.train_count, scores["rows"]) == (35, 35)

    (tmp_path / "new.csv").write_text("date\n01/02/1992\n")
    assert run_command(capsys, "predict", run.path, tmp_path / "new.csv")[1].splitlines()[1].startswith("1992-02-01,")
    csv_text = run_command(capsys, "predict", run.path, tmp_path / "test.xlsx")[1].partition("\n1 of")[0]
    result = pd.read_csv(io.StringIO(csv_text))
    assert scores["models"]["ensemble mean"]["score"] == pytest.approx(
        r2_score(test_table["co2_ppm"], result["predicted co2_ppm"])
    )
    assert scores["models"]["ensemble mean"]["score"] > 0.8 and scores["models"]["tuned RBF kernel"]["score"] > 0.8
    pd.testing.assert_frame_equal(run.predictions(test_table), result)
    np.testing.assert_allclose(run.sample(["1992-02-01"]), run.sample(pd.to_datetime(["1992-02-01"]).to_numpy()))
    assert qg.run(run.path / "config.yaml", run.path).summary == run.summary


def test_frequency_search_ignores_test_rows(tmp_path):
    x = np.linspace(0, 10, 40)
    frequencies = []
    for cycles, test_labels in ((1, np.zeros(20)), (1, np.arange(20.0) ** 2 % 7), (3, np.zeros(20))):
        rows = np.column_stack([[*x, *x[::2]], [*np.sin(cycles * x), *test_labels]])
        np.savetxt(tmp_path / "d.csv", rows, delimiter=",", header="x,y", comments="")
        data = {"file": str(tmp_path / "d.csv"), "target": "y", "train": 40, "split": "first"}
        ansatz = {"qubits": 16, "layers": 2, "frequency": "auto"}
        frequencies.append(
            qg.plan(EXACT_CONFIG | {"data": data, "ansatz": ansatz, "training": {"steps": 0}})["frequency"]
        )
    assert frequencies[0] == frequencies[1] < frequencies[2] / 2


@pytest.mark.parametrize(("steps", "expects_warning"), [(10, False), (3000, True)])
def test_plan_warns_of_overfitting(steps, expects_warning):
    data = {"file": str(ROOT / "experiments/data/diabetes.csv"), "target": "progression", "train": 60, "test": 0}
    plan = qg.plan(EXACT_CONFIG | {"data": data, "ansatz": {"qubits": 64, "layers": 2}, "training": {"steps": steps}})
    assert any("overfit" in note for note in plan["data"]["notes"]) == expects_warning


def test_load_excludes_index_and_unnamed_columns(tmp_path):
    dataset, notes = load_table(tmp_path, "y\n,Id,a,y,b\n7,1,0.5,=up,3\n8,2,0.1,down,9\n9,3,0.7,=up,4\n")
    assert (dataset.schema.features, dataset.schema.classes) == (["a", "b"], ["=up", "down"])
    assert dataset.rows.tolist() == [[0.5, 3, 0], [0.1, 9, 1], [0.7, 4, 0]]
    assert "only numbers the rows: 'Id'" in notes.notes[0]


@pytest.mark.parametrize(
    ("labels", "keys", "expected"),
    [
        ("10 9 10", {"classes": True}, ["9", "10"]),
        ("1.0 0.0 1", {"classes": [0, 1]}, ["0", "1"]),
        ("1.1 1.10 02", {"classes": ["1.1", "1.10", "02"]}, ["1.1", "1.10", "02"]),
        ("Up down up", {"classes": ["up", "down"]}, ["up", "down"]),
        ("AA Aa aa", {"classes": ["aa", "Aa", "AA"]}, ["aa", "Aa", "AA"]),
    ],
)
def test_load_classes_follow_config(tmp_path, labels, keys, expected):
    rows = "".join(f"{row * row},{label}\n" for row, label in enumerate(labels.split()))
    assert load_table(tmp_path, "x,y\n" + rows, **keys)[0].schema.classes == expected


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ("1,up 4,Up 9,down", {}, "line 3, column 'y': 'Up' differs from 'up' only in its spelling"),
        ("1,1.1 4,1.10 9,2", {"classes": True}, "'1.10' differs from '1.1' only in its spelling"),
        ("1,up 4,NA 9,down", {}, "line 3, column 'y': 'NA' marks a missing class"),
        ("1,up 4,2 9,down", {}, "line 2, column 'y': 'up' is not a plain number"),
        ("1,up 4,up 9,up", {}, "two or more different classes"),
        ("1,a 4,b 9,a 7,c", {}, "no training row is of the class 'c'"),
        ("1,a 4,b 9,c", {"classes": ["a", "b"]}, "line 4, column 'y': 'c' is not one of the classes a, b"),
        (
            "1/2/2020,1 3/2/2020,5 5/2/2020,2",
            {},
            "line 2, column 'x': '1/2/2020' could have its day or its month first",
        ),
        ("13/2/2020,1 2/14/2020,5 5/2/2020,2", {}, "line 3, column 'x': '2/14/2020' is not a date like the rest"),
        ("2020-02-28,1 2020-02-30,5 2020-03-01,2", {}, "line 3, column 'x': '2020-02-30' is not a date"),
        ("red,1 4,5 red,2", {}, "line 2, column 'x': 'red' is not a plain number"),
        ("1,1 4,5 9,2", {"test_file": "d.csv", "test": 4}, "test asks for 4 rows, but d.csv has 3"),
    ],
)
def test_load_reports_location_of_invalid_cell(tmp_path, rows, keys, message):
    with pytest.raises(qg.InputError, match=message):
        load_table(tmp_path, "x,y\n" + "\n".join(rows.split()), **keys)
