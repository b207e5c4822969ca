"""Every key and value of a config, from a file, a mapping or an override, takes effect or is rejected."""

import io
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from qnngp_pl.config import loader
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.files import CorruptFileError

BASE_TEXT = "ansatz: {qubits: 4, layers: 2}\ndata: {file: d.csv, target: y}\n"
BASE = {"ansatz": {"qubits": 4, "layers": 2}, "data": {"file": "d.csv", "target": "y"}}
DATA_TEXT = "ansatz: {qubits: 4, layers: 2}\ndata:\n  file: d.csv\n"


@pytest.fixture(scope="module")
def read_configs(tmp_path_factory):
    path = tmp_path_factory.mktemp("configs") / "c.yaml"

    def parse_text(text, overrides=()):
        path.write_text(text, "utf-8")
        return [point.config for point in loader.read_config(path, overrides)[1]]

    return parse_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training: {steps:4}", "line 3, training.steps:4: unknown key; put a space after the colon"),
        ("device: {name:aer}", "line 3, device.name:aer: unknown key"),
        ("training: {eta0: 1,2}", "line 3, training.2: unknown key"),
        ("training: {eta0: 1, steps}", "line 3, training.steps: this key has no value"),
        ("training:\n  steps:4", "line 3, training: expected a section"),
        ("training:\n  steps:", "line 4, training.steps: this key has no value"),
        ("trianing: null", "line 3, trianing: unknown key; did you mean training"),
        ("device: {backend: ''}", "line 3, device.backend: this key has no value"),
        ("training: {steps: 1}\ntraining.steps: 2", "line 4, training.steps: duplicate key"),
        ("training: {<<: {eta0: 1}, steps: 1, steps: 2}", 'line 3: not valid YAML: found duplicate key "steps"'),
        ("sweep: {training.eta0: [1, 1.0]}", "points 1 and 2 are equal"),
        ("sweep: {shots.budget: [1 min, 60 s]}", "points 1 and 2 are equal"),
        ("sweep: [{seed: 0}, {training.steps: 20}]", "points 1 and 2 are equal"),
        ("sweep: [{seed: 1, sweep: null}]", "cannot have a sweep of its own"),
        ("sweep:\n  - seed: 1\n  - seed: -1", "line 5, seed: Input should be greater"),
        ("sweep:\n  - training: {steps:4}", "line 4, sweep.0.training.steps:4: unknown key"),
        ("sweep: {seed: [1], training.steps}", "sweep.training.steps: this key has no value"),
        ("training: {flow: true}\nsweep: [{training: {steps: 1}}]", "line 3, training.flow: every point"),
    ],
)
def test_read_rejects_ineffective_file_entry(text, message, read_configs):
    with pytest.raises(InputError, match=message):
        read_configs(BASE_TEXT + text)


@pytest.mark.parametrize(
    ("sweep", "overrides", "message"),
    [
        ("null", ["training.steps="], "has no value"),
        ("null", ["training.stpes=null"], "did you mean steps"),
        ("null", ["seed.value=1"], "seed has no keys"),
        ("null", ["seed=1", "Seed=2"], "set twice"),
        ("null", ["training.steps=1", "training={steps: 2}"], "set twice"),
        ("[{seed: 1}]", ["sweep.seed=[5, 6]"], "list of points"),
        ("[{ansatz: {qubits: 6, layers: 1}}]", ["ansatz.layers=3"], "ansatz.layers is swept"),
        ("{ansatz.qubits: [6]}", ["ansatz={qubits: 8, layers: 1}"], "ansatz.qubits is swept"),
        ("[{device: {name: ibm}}]", ["device.name=lightcone"], "device.name is swept"),
    ],
)
def test_read_rejects_ineffective_override(sweep, overrides, message, read_configs):
    with pytest.raises(InputError, match=message):
        read_configs(f"{BASE_TEXT}sweep: {sweep}", overrides)


def test_read_applies_overrides_within_sweep(read_configs):
    text = BASE_TEXT + "sweep: {seed: [1, 2], training: [{eta0: 0.5}]}"
    configs = read_configs(text, ["sweep.seed=[5,6,7]", "training.steps=3"])
    assert [(config.seed, config.training.steps, config.training.eta0) for config in configs] == [
        (seed, 3, 0.5) for seed in (5, 6, 7)
    ]


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "1_000", "0x1F", "+1", "True", "2024-01-31", ".inf", "W1"])
def test_read_preserves_source_text_of_names(name, read_configs):
    (from_file,) = read_configs(f"{DATA_TEXT}  target: {name}\n  features: {name}\n  classes: [{name}, null]")
    (overridden,) = read_configs(BASE_TEXT, [f"data.target={name}", f"title={name} #2: b"])
    (swept,) = read_configs(f"{BASE_TEXT}sweep:\n  data.target: [{name}]")
    assert from_file.data.target == overridden.data.target == swept.data.target == name
    assert (from_file.data.features, from_file.data.classes) == ([name], [name, "null"])
    assert overridden.title == f"{name} #2: b"


def test_read_preserves_case_of_weight_names(read_configs):
    text = "data: {file: d.csv, target: y}\nAnsatz: {function: 'c.py:f', Weight-Shape: {W1: 2, w1: 3}}"
    (config,) = read_configs(text, ["ansatz.weight_shape.W2=4"])
    assert config.ansatz.weight_shape == {"W1": [2], "w1": [3], "W2": [4]}


def test_read_preserves_dots_in_column_names(read_configs):
    text = f"{DATA_TEXT}  target: y\n  categories:\n    Soil.Type: [1.10, NULL]\n    2.50: [a, b]"
    (config,) = read_configs(text, ["data.categories.Plot.No=[01, 02]"])
    assert config.data.categories == {"Soil.Type": ["1.10", "NULL"], "2.50": ["a", "b"], "Plot.No": ["01", "02"]}


def test_read_converts_python_values():
    values = {
        "Title": date(2024, 1, 31),
        "data": {"file": Path("~/d.csv"), "target": "y", "classes": np.array([False, True])},
        "sweep": {"ansatz.qubits": np.arange(4, 6), "seed": range(1), "training.eta0": (np.float32(0.5),)},
    }
    _, (point, _) = loader.read_config(BASE | values)
    assert repr(point.values) == "{'ansatz.qubits': 4, 'seed': 0, 'training.eta0': 0.5}"
    assert (point.config.title, point.config.data.classes) == ("2024-01-31", ["False", "True"])
    assert Path(point.config.data.file) == Path.home() / "d.csv"


CANDIDATE_VALUES = {
    "seed": st.integers(1, 9),
    "ansatz.qubits": st.integers(5, 9),
    "ansatz.frequency": st.sampled_from([0.5, "auto"]),
    "ansatz.rows": st.just(2),
    "data.target": st.sampled_from(["1.10", "True", "a b"]),
    "data.features": st.just(["x", "007"]),
    "device.name": st.just("aer"),
    "ensemble.networks": st.integers(3, 9),
    "training.steps": st.integers(0, 9),
    "training.eta0": st.sampled_from([0.25, 1.5]),
    "training.stpes": st.none(),
}
ASSIGNMENT = st.sampled_from(list(CANDIDATE_VALUES)).flatmap(lambda key: st.tuples(st.just(key), CANDIDATE_VALUES[key]))


def dump_yaml(content, is_flow_style):
    yaml, output = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = is_flow_style, 10_000
    yaml.dump(content, output)
    return output.getvalue().removesuffix("...\n")


def nest_value(key, value):
    section, _, inner_key = key.partition(".")
    return {section: BASE.get(section, {}) | {inner_key: value} if inner_key else value}


@settings(max_examples=120)
@given(
    shared=ASSIGNMENT,
    swept=ASSIGNMENT,
    overrides=st.lists(ASSIGNMENT, max_size=2),
    replaces_section=st.booleans(),
    is_flow_style=st.booleans(),
    omits_space=st.sampled_from([False, False, False, True]),
)
def test_read_applies_or_rejects_every_value(
    shared, swept, overrides, replaces_section, is_flow_style, omits_space, read_configs
):
    point = nest_value(*swept) if replaces_section else dict([swept])
    text = dump_yaml(BASE | nest_value(*shared) | {"sweep": [point]}, is_flow_style)
    if omits_space:
        inner_key = shared[0].rpartition(".")[2]
        text = text.replace(f"{inner_key}: ", f"{inner_key}:")
    try:
        (config,) = read_configs(text, [f"{key}={dump_yaml(value, True)}" for key, value in overrides])
    except InputError:
        assignments = [shared, swept, *overrides]
        sections = [key.partition(".")[0] for key, _ in assignments]
        is_invalid = any(
            item in [("ansatz.rows", 2), ("training.stpes", None), ("ensemble.networks", 3)] for item in assignments
        )
        assert omits_space or is_invalid or len(set(sections)) < len(sections)
        return
    # A point or an override that names a shared key replaces its value.
    replacing_keys = {swept[0], *dict(overrides)}
    if replaces_section and swept[0].startswith(("ansatz.", "data.")):
        section = swept[0].partition(".")[0]
        replacing_keys |= {f"{section}.{key}" for key in BASE[section]}
    for key, value in [swept, *overrides, *([] if shared[0] in replacing_keys else [shared])]:
        assert config.to_dotted_values()[key] == value


def test_override_rejects_key_within_list(read_configs):
    text = DATA_TEXT + "  target: y\n  categories: [site, batch]\n"
    with pytest.raises(InputError, match=r"data.categories.site cannot be set, since categories is \['site', 'batch'"):
        read_configs(text, ["data.categories.site=[1, 2]"])


@pytest.mark.parametrize("override", ["data.train=80%", "data.target=[]", "data.classes=maybe"])
def test_error_omits_union_members(override, read_configs):
    with pytest.raises(InputError) as raised:
        read_configs(BASE_TEXT, [override])
    key = override.partition("=")[0]
    assert all(f", {key} (overridden): " in line for line in str(raised.value).splitlines())


def test_error_location_keeps_damaged_file_error():
    source, _ = loader.read_config(BASE)
    with pytest.raises(CorruptFileError, match="^kernels.nc is damaged"), source.add_error_location("ansatz"):
        raise CorruptFileError(Path("kernels.nc"), "its checksum does not match")
