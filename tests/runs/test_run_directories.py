"""No command changes a file outside its output directory, one of its inputs, or a run's record."""

import shutil

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import qnngp_pl as qg
from qnngp_pl.runs.storage import derived
from qnngp_pl.theory.shot_noise import ShotNoiseEstimator
from qnngp_pl.utils import files
from tests.support.ibm.fake_server import run_fake_server
from tests.support.runs import TINY_CONFIG, invoke_cli, run_command, write_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]

EXACT_CONFIG = TINY_CONFIG | {"shots": {"policy": "exact"}}
DERIVED_NAMES = ("report.html", "summary.json", "results.nc", "figures/bands.pdf", "tables/inputs.csv")
SECRET = "not-a-real-token"


def read_tree(directory):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != files.LOCK_FILE_NAME
    }


def write_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("user content")


@pytest.fixture(scope="module")
def project_template(tmp_path_factory):
    """Return a project with a run, a sweep, a copied point, and user files named like derived files."""
    root = tmp_path_factory.mktemp("project")
    shutil.copy(TINY_CONFIG["data"]["file"], root / "train.csv")
    (root / "new.csv").write_text("day\n10\n")
    config = write_config(root, EXACT_CONFIG | {"data": TINY_CONFIG["data"] | {"file": "train.csv"}})
    with pytest.MonkeyPatch.context() as patch:
        for result_type in (qg.Run, qg.Sweep):
            patch.setattr(result_type, "write_report", lambda *_: None)
        qg.run(config, root / "run")
        shutil.copytree(qg.run(config, root / "sweep", ["sweep.seed=[0]"]).runs[0].path, root / "paper/best")
    write_files(root / "paper", DERIVED_NAMES)
    write_files(root, [*DERIVED_NAMES, "own/kernels.nc", "predictions.csv.partial", "mine.yaml"])
    return root


OUTPUT_PATHS = [
    *("fresh", "predictions.csv", ".", "own", "paper", "paper/best", "run", "sweep", "train.csv", "new.csv"),
    *("experiment.yaml", "run/experiment.json", "run/data.csv", "run/jobs", "run/jobs/a.json", "run/sweep.json"),
    *("run/networks/0000009.nc", "run/summary.json", "sweep/jobs", "sweep/experiment.json", "paper/../run/bits"),
]
COMMANDS = st.one_of(
    st.tuples(
        st.sampled_from(
            [
                "run experiment.yaml",
                "run paper/best/config.yaml --set ensemble.networks=5",
                "predict run new.csv",
                "twin run",
            ]
        ),
        st.sampled_from(OUTPUT_PATHS),
    ),
    st.tuples(
        st.sampled_from(["init mine", "plan run/config.yaml", "status paper/best", "cancel paper/best --abandon"]),
        st.none(),
    ),
)


@settings(max_examples=30)
@given(case=COMMANDS)
@example(case=("run paper/best/config.yaml --set ensemble.networks=5", "paper/best"))
@example(case=("run experiment.yaml", "own"))
@example(case=("twin run", "run/jobs"))
@example(case=("predict run new.csv", "run/experiment.json"))
@example(case=("predict run new.csv", "train.csv"))
@example(case=("predict run new.csv", "predictions.csv"))
def test_commands_preserve_inputs_records_and_unrelated_files(case, project_template, tmp_path_factory):
    arguments, output_path = case
    root = shutil.copytree(project_template, tmp_path_factory.mktemp("case") / "project")
    before = read_tree(root)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        patch.setattr("qnngp_pl.cli._show_result", lambda _: None)
        exit_code = invoke_cli(*arguments.split(), *(["--out", output_path] if output_path else []))
    after = read_tree(root)
    changed = {path.relative_to(root).as_posix() for path in before | after if before.get(path) != after.get(path)}
    if output_path in ("fresh", "predictions.csv"):
        assert exit_code == 0
        assert {name.partition("/")[0] for name in changed} == {output_path}
    elif arguments.startswith("run") and output_path in ("run", "paper/best"):
        assert exit_code == 0
        assert all(name.startswith(f"{output_path}/") for name in changed)
        assert {name.rpartition("/")[2] for name in changed} <= {"experiment.json", "config.yaml", "0000004.nc"}
    else:
        assert not changed
        assert exit_code == 2 or output_path is None


def test_predict_replaces_earlier_predictions(project_template, tmp_path):
    for day in (10, 20):
        (tmp_path / "new.csv").write_text(f"day\n{day}\n")
        assert invoke_cli("predict", project_template / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv") == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("20")


def test_resumed_point_removes_stale_sweep_report(tmp_path):
    point = qg.run(EXACT_CONFIG, tmp_path, ["sweep.seed=[0]"]).runs[0].path
    write_files(tmp_path, [derived.REPORT_FILE])
    qg.run(point / "config.yaml")
    assert (tmp_path / derived.REPORT_FILE).exists()
    qg.run(point / "config.yaml", overrides=["ensemble.networks=5"])
    assert not (tmp_path / derived.REPORT_FILE).exists()


def test_copied_paid_point_requires_its_jobs(tmp_path):
    config = TINY_CONFIG | {
        "device": {"name": "ibm", "backend": "ibm_fez", "max_qpu_seconds": 60},
        "training": {"steps": 0},
    }
    with run_fake_server() as service:
        point = qg.run(config, tmp_path / "sweep", ["sweep.seed=[0]"], yes=True).runs[0]
        job_count, copied_directory = len(service.jobs), shutil.copytree(point.path, tmp_path / "paper/best")
        assert qg.load(copied_directory).summary["qpu_seconds"] == service.used_seconds > 0
        with pytest.raises(qg.InputError, match="copy the sweep's jobs directory"):
            qg.run(copied_directory / "config.yaml", yes=True)
        assert (
            invoke_cli("cancel", copied_directory)
            == invoke_cli("status", copied_directory)
            == invoke_cli("close", copied_directory)
            == 2
        )
        shutil.copytree(tmp_path / "sweep/jobs", copied_directory / "jobs")
        shutil.rmtree(copied_directory / "networks")
        assert np.array_equal(qg.run(copied_directory / "config.yaml", yes=True).samples, point.samples)
        assert len(service.jobs) == job_count
    assert [path.name for path in copied_directory.parent.iterdir()] == ["best"]


def test_run_stops_when_directory_is_renamed(tmp_path):
    def rename_directory(name, completed_count, total_count):
        if completed_count and not (tmp_path / "new").exists():
            (tmp_path / "old").rename(tmp_path / "new")

    with pytest.raises(qg.Stopped, match="was moved or deleted"):
        qg.run(EXACT_CONFIG, tmp_path / "old", progress=rename_directory)
    assert not (tmp_path / "old").exists()
    assert np.array_equal(
        qg.run(EXACT_CONFIG, tmp_path / "new").samples, qg.run(EXACT_CONFIG, tmp_path / "old").samples
    )


@pytest.mark.parametrize("sweep", [None, {"seed": [0]}])
def test_ensemble_returns_to_earlier_size(sweep, tmp_path):
    results = [
        qg.run(EXACT_CONFIG, tmp_path, {"ensemble.networks": network_count, "sweep": sweep})
        for network_count in (14, 23, 14, 23)
    ]
    runs = [result.runs[0] if sweep else result for result in results]
    assert [len(run.samples) for run in runs] == [14, 23, 14, 23]
    assert np.array_equal(runs[0].samples, runs[2].samples)
    assert len({run.path for run in runs}) == 1


def test_closed_run_rejects_larger_ensemble(tmp_path):
    qg.run(EXACT_CONFIG, tmp_path)
    qg.close(tmp_path)
    with pytest.raises(qg.InputError, match="was closed"):
        qg.run(EXACT_CONFIG, tmp_path, ["ensemble.networks=9"])


def test_stored_config_rejects_added_unused_key(project_template, tmp_path):
    config = shutil.copytree(project_template / "run", tmp_path / "run") / "config.yaml"
    config.write_text(config.read_text().replace("policy: exact", "policy: exact\n  budget: 1e6"))
    with pytest.raises(qg.InputError, match="budget needs policy"):
        qg.plan(config)


CIRCUIT_SOURCE = f"""
import math
from pathlib import Path
import numpy as np
import pennylane as qml
from circuit_settings import SCALE

TOKEN = "{SECRET}"
OFFSETS = np.random.default_rng().uniform(size=2) + np.load(Path(__file__).with_name("offsets.npy"))

def circuit(W1, W2, x):
    for wire in range(2):
        qml.RX(SCALE * ENCODING + OFFSETS[wire], wire)
        qml.RY(W1[wire], wire)
        qml.RX(W2[wire], wire)
"""


@pytest.mark.parametrize("encoding", ["x[0]", "math.erf(float(x[0]))"])
def test_rerun_uses_stored_circuit_and_copies_no_code(encoding, tmp_path):
    (tmp_path / "mine.py").write_text(CIRCUIT_SOURCE.replace("ENCODING", encoding))
    (tmp_path / "circuit_settings.py").write_text(f"SCALE = 0.5\nTOKEN = '{SECRET}'\n")
    np.save(tmp_path / "offsets.npy", [0.1, 0.2])
    config = write_config(
        tmp_path, EXACT_CONFIG | {"ansatz": {"function": "mine.py:circuit", "weight_shape": {"W1": 2, "W2": 2}}}
    )
    first_run = qg.run(config, tmp_path / "runs/first")
    stored_config = first_run.path / "config.yaml"
    if encoding != "x[0]":
        with pytest.raises(qg.InputError, match="no longer gives the stored circuit"):
            qg.plan(stored_config, ["data.grid=5"])
    (tmp_path / "mine.py").unlink()
    assert np.array_equal(qg.run(stored_config).samples, first_run.samples)
    assert np.array_equal(qg.run(stored_config, tmp_path / "runs/second").samples, first_run.samples)
    reseeded = qg.run(stored_config, tmp_path / "runs/reseeded", ["seed=5"])
    inputs = first_run.experiment.plan.inputs
    assert np.array_equal(reseeded.ansatz.encoded(inputs), first_run.ansatz.encoded(inputs))
    qg.twin(first_run.path)
    contents_by_path = read_tree(tmp_path / "runs")
    assert not [path for path, content in contents_by_path.items() if SECRET.encode() in content]
    assert not [path for path, content in contents_by_path.items() if str(tmp_path / "mine.py").encode() in content]
    for config_path in (tmp_path / "runs").rglob("config.yaml"):
        assert "function: ../../mine.py:circuit" in config_path.read_text()


def test_plan_warns_for_each_sweep_point(tmp_path, capsys):
    config = write_config(tmp_path, TINY_CONFIG | {"device": {"backend": "fake_fez"}, "sweep": {"seed": [0, 1]}})
    sweep_lines = run_command(capsys, "plan", config)[1].splitlines()
    single_lines = run_command(capsys, "plan", config, "--set", "sweep=null")[1].splitlines()
    power_lines = [line for line in sweep_lines if line.startswith("Power")]
    assert len(power_lines) == 2
    assert power_lines[0] in single_lines
    assert "inconclusive" in power_lines[0] or "no number of networks" in power_lines[0]


def test_plan_rejects_singular_kernel_before_shot_noise(tmp_path, monkeypatch):
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{row},{np.sin(row)}\n" for row in range(300)))
    config = TINY_CONFIG | {"data": {"file": str(tmp_path / "d.csv"), "target": "y", "train": 300}, "shots": {}}
    monkeypatch.setattr(ShotNoiseEstimator, "jacobian", property(lambda _: pytest.fail("computed the shot noise")))
    with pytest.raises(qg.InputError, match="shots.policy: exact"):
        qg.plan(config)
