"""Columns are matched by name, and out-of-range or skipped rows are reported."""

import numpy as np
import pandas as pd
import pytest

import qnngp_pl as qg
from tests.support.runs import TINY_CONFIG, run_command, write_config

pytestmark = pytest.mark.usefixtures("no_report")
TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (40, 3)).round(2), columns=["a", "b", "y"])


def write_data_config(directory, table=TABLE, **data_keys):
    table.to_csv(directory / "d.csv", index=False)
    return write_config(
        directory,
        TINY_CONFIG | {"data": {"file": "d.csv", "features": ["a", "b"], "target": "y", "train": 3} | data_keys},
    )


def test_run_matches_columns_by_name(tmp_path):
    run, rows = qg.run(write_data_config(tmp_path), tmp_path / "run"), TABLE[:2]
    expected = run.predict(rows[["a", "b"]].to_numpy()).mean
    renamed = rows.rename(columns={"a": "A "})[["y", "b", "A "]]
    for table in (
        rows[["b", "a"]],
        renamed,
        rows[["b", "a"]].to_dict("list"),
        rows[["b", "a"]].to_records(index=False),
    ):
        np.testing.assert_array_equal(run.predict(table).mean, expected)
    np.testing.assert_array_equal(run.sample(rows.iloc[1][["b", "a"]]), run.sample(rows)[:, 1:])
    with pytest.raises(qg.InputError, match="one column named 'b'"):
        run.predict(rows[["a", "y"]])


def test_predict_and_train_match_columns_by_name():
    rows = TABLE[:2]
    ansatz, X, Y = qg.brick_wall(4, 2, features=2), rows[["a", "b"]], [0.1, 0.3]
    expected = qg.predict(ansatz, X, Y, steps=2).mean
    np.testing.assert_allclose(qg.predict(ansatz, X, Y, X[["b", "a"]], steps=2).mean, expected)
    trained = qg.train(ansatz, ansatz.random_weights(seed=0), X, Y, steps=2)
    np.testing.assert_allclose(trained.predict(X[["b", "a"]]).mean, expected)


def test_out_of_range_test_rows_are_reported_and_do_not_affect_weights(tmp_path):
    table = TABLE.copy()
    table.loc[20, "a"] = 60
    one_row_run, many_row_run = (
        qg.run(write_data_config(tmp_path, table, test=test_count, split="first"), tmp_path / str(test_count))
        for test_count in (1, 30)
    )
    np.testing.assert_allclose(one_row_run.weights, many_row_run.weights, atol=1e-12)
    assert any("test rows lie outside the training range of 'a'" in note for note in many_row_run.summary["findings"])


@pytest.mark.parametrize("subcommand", ["plan", "run"])
def test_cli_reports_ranges_outliers_and_skipped_lines(subcommand, tmp_path, capsys):
    table = TABLE.assign(y=TABLE["y"] + 366)
    table.loc[17, "y"] = -999.99
    config = write_data_config(tmp_path, table)
    with (tmp_path / "d.csv").open("a") as file:
        file.write("# a remark\n")
    output = run_command(capsys, subcommand, config, *(["--out", tmp_path / "run"] if subcommand == "run" else []))[1]
    assert f"a from {table['a'].min()} to {table['a'].max()}" in output
    assert "-999.99 in line 19 is far outside the rest" in output
    assert "without numbers: line 42" in output
