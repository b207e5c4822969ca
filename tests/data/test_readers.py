"""CSV files and workbooks: dialects, encodings, headers, comments and rows of totals."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qnngp_pl as qg
from tests.support.runs import read_columns

EXPECTED_ROWS = [[1, 0.5], [2, 1500.25], [3, -2], [4, 1e-3]]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffX, Y \r\n1, 0.5\r\n2, 1500.25\r\n3, -2\r\n4, 1E-03\r\n\r\n",
        "Sea level, by year\n\nx;y;\n1;0,5;\n;;\n2;1.500,25;\n3;\u22122;\n4;0,001;",
        'note\ty\tx\n"two\nlines"\t.5\t1\n\t"1,500.25"\t2\n# a comment\n\t-2\t3\n\t+0.001\t4\n',
        "# x    y\n  1   0.5\n  2   1500.25\n  3  -2\n  4   0.001\n",
        "sep=;\rx;y\r1;0.5\r2;1 500.25\r3;-2\r4;0.001\r",
    ],
)
def test_reader_parses_csv_dialects(text, tmp_path):
    (tmp_path / "d.csv").write_bytes(text.encode())
    assert read_columns(tmp_path / "d.csv", ["x", "y"]).tolist() == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"x;y\n1;1.234\n2;5\n", r"line 2.*could be 1.234 or 1234; set data.decimal"),
        (b"x;y\n1;1.5\n2;2,5\n", "line 3.*another decimal mark"),
        (b"x,y,y\n1,2,3\n", "2 columns are named 'y'"),
        (b"n,x,y\na,1,2\nb,2,7\nc,4,1\nSumme,7,10\n", "line 5: this row holds the sums"),
        (b"x,y\n$1,2\n\x802,3\n", "line 3.*another unit"),
        (b"x,y\n1,1_0\n", "line 2.*not a plain number"),
        (b'x,y,n\n1,2,"open\n3,4,b\n5,6,c\n', "line 2: a quotation mark swallows"),
        (b"\xd0\xcf\x11\xe0\x00\x00\x00\x81\x8d", "is not text"),
        (b"", "no column 'x'"),
    ],
)
def test_reader_rejects_ambiguous_content(content, message, tmp_path):
    (tmp_path / "d.csv").write_bytes(content)
    with pytest.raises(qg.InputError, match=message):
        read_columns(tmp_path / "d.csv", ["x", "y"])


@given(
    values=st.lists(st.tuples(*[st.floats(-1e15, 1e15)] * 2), min_size=1, max_size=8),
    separators=st.sampled_from([",.", ";,", "\t.", "|,"]),
)
def test_reader_round_trips_floats(values, separators, tmp_path_factory):
    path, (delimiter, decimal) = tmp_path_factory.mktemp("csv") / "d.csv", separators
    path.write_text("\n".join(delimiter.join(map(str, row)) for row in [("x", "y"), *values]).replace(".", decimal))
    assert np.array_equal(read_columns(path, ["x", "y"], decimal), values)


TABLE = pd.DataFrame(np.random.default_rng(0).uniform(1, 9, (40, 3)).round(2), columns=["a", "b", "y"])


def parse_columns(tmp_path, text, names=("x", "y")):
    (tmp_path / "d.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_columns(tmp_path / "d.csv", names).tolist()


def test_reader_parses_data_row_starting_with_hash(tmp_path):
    assert parse_columns(tmp_path, "day,x,y\n########,1,2\n1.2.,3,4\n") == [[1, 2], [3, 4]]
    assert parse_columns(tmp_path, "id,x,y\n# 1,1,2\n# 2,3,4\n") == [[1, 2], [3, 4]]


def test_reader_rejects_ambiguous_row_starting_with_hash(tmp_path):
    for text in ("x,y\n########,2\n3,4\n", "x,y\n# 1,2\n3,4\n", "id,x,y\n# a,1,2\nb,3,4\n"):
        with pytest.raises(qg.InputError, match="line 2"):
            parse_columns(tmp_path, text)


@pytest.mark.parametrize("label", ["", "Summe", "合計"])
@pytest.mark.parametrize("aggregation", ["sum", "mean"])
@pytest.mark.parametrize("row_index", [0, 40])
def test_reader_detects_total_row_by_values(label, aggregation, row_index, tmp_path):
    rows = [f"r,{a},{y}" for a, _, y in TABLE.to_numpy()]
    rows.insert(row_index, "{},{:.2f},{:.2f}".format(label, *getattr(TABLE[["a", "y"]], aggregation)()))
    with pytest.raises(qg.InputError, match=f"line {row_index + 2}: this row holds the sums or means"):
        parse_columns(tmp_path, "\n".join(["name,x,y", *rows]))


def test_reader_keeps_data_rows_with_total_like_labels(tmp_path):
    assert len(parse_columns(tmp_path, "grade,x,y\nGood,1,2\nAverage,2,4\nTotal,3,6\nMean,4,8\n")) == 4


def test_reader_detects_no_total_row_in_random_tables(tmp_path):
    generator = np.random.default_rng(0)
    for row_count in generator.integers(5, 30, 200):
        values = generator.normal(size=(row_count, 2)).round(generator.integers(3))
        assert len(parse_columns(tmp_path, pd.DataFrame(values, columns=["x", "y"]).to_csv(index=False))) == row_count


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("name", ["Größe (µm)", "T °C", "prix €", "é"])
def test_reader_decodes_excel_encodings(encoding, name, tmp_path):
    text = f"{name};y;Ort\r\n1,5;2;Köln\r\n3;4;Évry\r\n"
    assert parse_columns(tmp_path, text.encode(encoding), [name, "y"]) == [[1.5, 2], [3, 4]]


def test_reader_parses_multiline_header(tmp_path):
    assert parse_columns(tmp_path, '"x\n(days)",y\n1,2\n', ["x (days)", "y"]) == [[1, 2]]


def test_reader_rejects_missing_header(tmp_path):
    with pytest.raises(qg.InputError, match="has no header"):
        parse_columns(tmp_path, "1,2\n3,4\n")


def test_reader_rejects_r_row_names(tmp_path):
    with pytest.raises(qg.InputError, match="row names, as R writes them"):
        parse_columns(tmp_path, '"x" "y"\n"1" 5 2\n"2" 3 4\n')


def test_reader_selects_worksheet_by_columns_or_name(tmp_path):
    path = tmp_path / "d.xlsx"
    table = TABLE.assign(day=pd.date_range("2020", periods=40), a=TABLE["a"] / 3).rename(columns={"b": 2020})
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["nothing"]}).to_excel(writer, sheet_name="Notes")
        table.to_excel(writer, sheet_name="Data", startrow=3, startcol=2, index=False)
        writer.sheets["Data"]["A1"] = "A title"
    np.testing.assert_allclose(read_columns(path, ["A", "2020"]), table[["a", 2020]], rtol=1e-15)
    with pytest.raises(qg.InputError, match="line 5, column 'day'.*not a plain number"):
        read_columns(path, ["a", "day"])
    with pd.ExcelWriter(path, mode="a") as writer:
        (2 * TABLE).to_excel(writer, sheet_name="Other")
    with pytest.raises(qg.InputError, match="set data.sheet"):
        read_columns(path, ["a", "y"])
    np.testing.assert_allclose(read_columns(path, ["a", "y"], sheet="Other"), 2 * TABLE[["a", "y"]])


def test_reader_rejects_invalid_xlsx_file(tmp_path):
    path = tmp_path / "d.xlsx"
    path.write_text("a,y\n1,2\n")
    with pytest.raises(qg.InputError, match="not a readable .xlsx"):
        read_columns(path, ["a", "y"])
