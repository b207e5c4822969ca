"""Invalid configs are rejected with their file, line and cause, and the schema covers every key."""

import json

import pytest

import qnngp_pl as qg
from qnngp_pl.config import loader
from qnngp_pl.config.sections import Config
from tests.support.runs import CONFIGS, ROOT, TINY_CONFIG, run_command

CONFIG_TEXT = """\
seed: 1
ansatz: {family: brick_wall, qubits: 8, layers: 3}
data: {file: d.csv, features: [x], target: y, train: 3, test: 1}
training:
  steps: 2
  eta0: auto
shots:
  budget: 2e6
"""
CSV_TEXT = "x,y\n1,0.5\n2,1500.25\n3,-2\n4,1e-3\n"
EXPONENTIAL_ALIASES = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{anchor}: &{anchor} [{f'*{previous}, ' * 9}]\n" for previous, anchor in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps: 2", "stpes: 2", "line 5, training.stpes: unknown key; did you mean steps?"),
        ("eta0: auto", "steps: 3", 'line 6: not valid YAML: found duplicate key "steps"'),
        ("seed: 1", "seed: 1\nSeed: 2", "line 2, seed: duplicate key"),
        ("steps: 2", "steps: two", "line 5, training.steps: Input should be a valid integer"),
        ("steps: 2", "steps: true", "line 5, training.steps: expected a number"),
        ("  steps: 2", "\tsteps: 2", "line 5: not valid YAML"),
        ("eta0: auto", "eta0: 9", "line 6, training.eta0: eta0 = 9 diverges"),
        ("eta0: auto", "eta0: .nan", "line 6, training.eta0: expected auto or a positive number"),
        ("2e6", "100", "line 8, shots.budget: a budget of 100 executions is too small"),
        ("2e6", "3 s", "line 8, shots.budget: a budget of 3 QPU seconds is too small"),
        ("2e6", "lots", "line 8, shots.budget: expected a positive number"),
        ("budget: 2e6", "delta: 0.1\ndevice: {name: aer}", "line 7, shots: Theorem 5.6 at slack 1 needs"),
        ("budget: 2e6", "residual: 10", "residual needs policy: fixed"),
        ("seed: 1", "device: {name: ibm, backend: ibm_fez}", "line 1, device: the ibm device needs"),
        ("seed: 1", "device: {token: secret}", "device.token: unknown key"),
        ("seed: 1", "device: {backend: fake_nothing}", "line 1, device.backend: the IBM client bundles no calibration"),
        ("target: y", "target: z", "d.csv, line 1: there is no column 'z'; its header has 'x', 'y'"),
        ("train: 3", "train: 30", "line 3, data: train and test ask for 30 + 1 rows"),
        ("d.csv", "e.csv", "line 3, data: cannot read"),
        ("3,-2", "3,NaN", "d.csv, line 4, column 'y': 'NaN' is not a plain number"),
        ("3,-2", "3,", "d.csv, line 4, column 'y': '' is empty"),
        ("3,-2", "3,-2,5", "d.csv, line 4: 3 fields, but the header has 2"),
        ("3,-2\n4", "4,-2\n4", "λ_min"),
        ("qubits: 8, ", "", "line 2, ansatz: the brick_wall family needs qubits"),
        ("qubits: 8", "qubits: 1e9", "line 2, ansatz.qubits: Input should be less than or equal to 100000"),
        (
            "brick_wall, qubits: 8, layers: 3",
            "grid, rows: 30, columns: 30, layers: 5",
            "qubits alive at once, and the limit is 18",
        ),
        ("seed: 1", "seed: !!python/object/apply:os.getcwd []", "line 1: not valid YAML"),
        ("seed: 1", EXPONENTIAL_ALIASES, "aliases included"),
        ("seed: 1", "seed: &a [*a]", "aliases included"),
        ("seed: 1", "seed: " + "[" * 500 + "]" * 500, "12 levels of nesting"),
        ("seed: 1", "#" * 2**20, "larger than the limit of 1 MiB"),
        ("seed: 1", "sweep: {ansatz.qubits: [4, 0]}", "line 1, ansatz.qubits: Input should be greater"),
        (CONFIG_TEXT, "", "expected keys such as ansatz and data"),
    ],
    ids=lambda value: value[:24],
)
def test_run_reports_file_line_and_cause_of_invalid_input(old, new, message, tmp_path, capsys):
    assert old in CONFIG_TEXT + CSV_TEXT
    (tmp_path / "c.yaml").write_text(CONFIG_TEXT.replace(old, new))
    (tmp_path / "d.csv").write_text(CSV_TEXT.replace(old, new))
    exit_code, output = run_command(capsys, "run", tmp_path / "c.yaml", "--out", tmp_path / "run")
    assert (exit_code, (tmp_path / "run").exists()) == (2, False)
    assert message in output
    assert str(tmp_path) in output
    assert len(output) < 600


def test_read_normalizes_case_bom_and_line_endings(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(CONFIG_TEXT)
    expected = loader.read_config(path)[1]
    variant_text = (
        CONFIG_TEXT.replace("seed", "Seed")
        .replace("brick_wall", "Brick-Wall")
        .replace("[x]", "x")
        .replace("auto", "AUTO")
    )
    path.write_bytes(
        ("\ufeff---\n" + variant_text.replace("2e6", "2_000_000") + "device:\n").replace("\n", "\r\n").encode()
    )
    assert loader.read_config(path)[1] == expected


def test_read_converts_budget_override_to_seconds(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text(CONFIG_TEXT)
    assert loader.read_config(path, ["shots.budget=7 min", "training.eta0=1e-3"])[1][0].config.shots.budget == "420 s"


def test_published_schema_matches_config_model():
    assert json.loads((ROOT / "docs/config.schema.json").read_text()) == Config.model_json_schema()


def test_config_reference_lists_every_key():
    reference = (ROOT / "docs/config.md").read_text()
    keys = Config.model_validate(
        {"ansatz": {"qubits": 1, "layers": 1}, "data": {"file": "", "features": "x", "target": "y"}}
    ).to_dotted_values()
    assert [key for key in keys if f"`{key}`" not in reference] == []


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"tolerance": 0.3, "budget": 1e7}, "tolerance"),
        ({"tolerance": 0.1}, "tolerance"),
        ({"policy": "exact", "budget": 1e7}, "budget"),
        ({"policy": "tolerance", "target_loss": 1e-6}, "target_loss"),
        ({"residual": 8, "jacobian": 4}, "residual"),
    ],
)
def test_unused_shot_option_raises_in_python_and_config(options, key):
    for call in (lambda: qg.Shots(**options), lambda: qg.plan(TINY_CONFIG | {"shots": options})):
        with pytest.raises(qg.InputError, match=f"{key} needs policy"):
            call()


@pytest.mark.parametrize(
    "overrides",
    [{"ensemble.initial_scale": 2}, {"device.mode": "batch"}, {"device.max_qpu_seconds": 9}, {"data.sheet": "a"}],
)
def test_plan_rejects_unused_keys(overrides):
    with pytest.raises(qg.InputError, match=f"{next(iter(overrides))} .*remove the key"):
        qg.plan(TINY_CONFIG, overrides)


def test_read_decodes_rare_characters_as_utf_8(tmp_path):
    title = "冠股编颊" * 8
    (tmp_path / "c.yaml").write_text(
        f"title: {title}\n" + (CONFIGS / "aer.yaml").read_text().split("\n", 2)[2], "utf-8"
    )
    assert loader.read_config(tmp_path / "c.yaml")[1][0].config.title == title
