"""The HTML report and its exports: escaping, units and supported run types."""

import base64
import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.report.figures.registry import FIGURES
from tests.support.runs import TINY_CONFIG, run_command, write_config

pytestmark = pytest.mark.slow


def test_report_escapes_user_text(tmp_path, capsys):
    feature, target, title = '=HYPERLINK("a") $\\nope$', "<script>[red]\x1b[2J", "<img src=x onerror=alert(1)>"
    with (tmp_path / "d.csv").open("w", newline="") as file:
        csv.writer(file).writerows([[feature, target], *np.random.default_rng(0).random((6, 2)).tolist()])
    config = TINY_CONFIG | {
        "title": title,
        "data": TINY_CONFIG["data"] | {"file": "d.csv", "features": [feature], "target": target},
    }
    config["data"] |= {"train": 3, "test": 3}
    config |= {"device": {"backend": "fake_fez"}, "training": {"steps": 2, "track": True, "measure_at": [0]}}
    run = qg.run(write_config(tmp_path, config), tmp_path / "run")
    assert run_command(capsys, "report", run.path, "--export")[0] == 0
    html = (run.path / "report.html").read_text()
    assert not re.search('<script|<img src=x|\x1b|(src|href)="http', html)
    assert html.index("inconclusive") < html.index("<figure")
    for image in re.findall('base64,([^"]+)', html):
        assert ElementTree.fromstring(base64.b64decode(image)).tag.endswith("svg")
    assert {path.stem for path in run.path.glob("figures/*.pdf")} == set(FIGURES) - {"kernel"}
    for path in (run.path / "data.csv", run.path / "tables/inputs.csv"):
        assert "'" + feature in next(csv.reader(path.read_text().splitlines()))
    assert qg.run(run.path / "config.yaml").verdict == run.verdict
    output = run_command(capsys, "plan", tmp_path / "experiment.yaml", "--set", "data.target=other")[1]
    assert "[red]" in output
    assert "\x1b" not in output


def test_band_figure_uses_data_units(tmp_path):
    run = qg.run(TINY_CONFIG, tmp_path, {"data.test": 20})
    axis = run.figures()["bands"].axes[0]
    points_by_label = {line.get_label(): line.get_xydata() for line in axis.lines}
    assert (axis.get_xlabel(), axis.get_ylabel()) == ("day", "co2_ppm")
    assert points_by_label["training data"].tolist() == [[2, 367.5], [359, 368.2]]
    np.testing.assert_allclose(points_by_label["GP mean"][:, 1], run.predict(points_by_label["GP mean"][:, 0]).mean)


@pytest.mark.parametrize(
    "overrides",
    [
        {"sweep": [{"device.backend": "fake_fez"}, {"training.steps": 0, "data.train": 1, "data.test": 0}]},
        {
            "sweep": {"training.penalty": [1e-3, 0.5]},
            "training": {"steps": 2, "loss": "regularised"},
            "shots": {"policy": "exact"},
        },
        {"ansatz": {"family": "ghz", "qubits": 4}, "training": {"steps": 0}, "shots": {"policy": "exact"}},
    ],
)
def test_run_writes_report_for_each_run_type(overrides, tmp_path, capsys):
    config = write_config(tmp_path, TINY_CONFIG | overrides)
    assert run_command(capsys, "plan", config)[0] == 0
    exit_code, output = run_command(capsys, "run", config, "--out", tmp_path / "run")
    assert exit_code == 0, output
    html = (tmp_path / "run/report.html").read_text()
    assert "<figure" in html
    links = re.findall('href="([^"]+)"', html)
    assert len(links) == 2 * ("sweep" in overrides)
    assert all((tmp_path / "run" / link).is_file() for link in links)
