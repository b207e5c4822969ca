"""Stored and printed formats have explicit keys, which do not follow the fields of any class."""

import json
import shutil
from dataclasses import dataclass

import pytest

import qnngp_pl as qg
from qnngp_pl.report import schema
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.serialization import serialize_experiment
from qnngp_pl.theory.bounds import diagnosis
from tests.support.runs import ROOT, TINY_CONFIG

RELEASE_0_2_0 = ROOT / "tests/stored/release_0.2.0"


@dataclass(frozen=True)
class ExtendedDiagnosis(diagnosis.Diagnosis):
    new_field: float = 1.0


@pytest.fixture
def extended_diagnosis(monkeypatch):
    for module in (diagnosis, schema):
        monkeypatch.setattr(module, "Diagnosis", ExtendedDiagnosis)


def read_manifest(run_directory):
    return json.loads((run_directory / "experiment.json").read_text())


def test_new_diagnosis_field_changes_no_format(extended_diagnosis, tmp_path, no_report):
    expected_keys = list(read_manifest(RELEASE_0_2_0 / "chip")["diagnosis"])
    assert isinstance(qg.run(TINY_CONFIG, tmp_path).experiment.diagnosis, ExtendedDiagnosis)
    assert list(read_manifest(tmp_path)["diagnosis"]) == expected_keys
    assert list(qg.plan(TINY_CONFIG)["theory"]) == expected_keys


def test_stored_run_opens_with_new_diagnosis_field(extended_diagnosis):
    loaded = RunDirectory(RELEASE_0_2_0 / "chip").load_experiment().diagnosis
    assert (loaded.new_field, loaded.eta0) == (1.0, read_manifest(RELEASE_0_2_0 / "chip")["diagnosis"]["eta0"])


def test_stored_run_opens_with_unknown_keys(tmp_path):
    directory = RunDirectory(shutil.copytree(RELEASE_0_2_0 / "chip", tmp_path / "chip"))
    manifest = directory.manifest
    sections = ("diagnosis", "dataset", "data_notes", "chip")
    directory.update_manifest(**{section: manifest[section] | {"unknown": [1]} for section in sections})
    assert schema.encode_diagnosis(directory.load_experiment().diagnosis) == manifest["diagnosis"]


@pytest.mark.parametrize("name", ["chip", "imported", "several_targets", "shared_weights", "twin"])
def test_experiment_json_reproduces_stored_values(name):
    stored = read_manifest(RELEASE_0_2_0 / name)
    encoded = json.loads(json.dumps(serialize_experiment(RunDirectory(RELEASE_0_2_0 / name).load_experiment())))
    # Format 3 adds keys to the schema of the columns.
    assert stored["dataset"].pop("schema").items() <= encoded["dataset"].pop("schema").items()
    for section in ("dataset", "data_notes", "ansatz", "chip", "diagnosis"):
        assert encoded[section] == stored[section], section


def test_plan_has_keys_of_its_typed_dict():
    assert set(qg.plan(TINY_CONFIG)) == set(schema.RunPlan.__annotations__) - {"values"}
    sweep = qg.plan(TINY_CONFIG | {"sweep": {"ansatz.qubits": [4, 6]}})
    assert set(sweep) == set(schema.SweepPlan.__annotations__)
    assert set(sweep["points"][0]) == set(schema.RunPlan.__annotations__) - {"quota"}
