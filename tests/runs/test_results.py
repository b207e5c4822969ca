"""Evaluation and summary of finished and unfinished runs."""

from unittest.mock import Mock

import numpy as np
import pytest

import qnngp_pl as qg
from benchmarks.verdicts import train_design
from qnngp_pl.evaluation.ensemble import evaluate_ensemble
from qnngp_pl.evaluation.layouts import LayoutPlan
from qnngp_pl.report.schema import RunSummary
from qnngp_pl.runs.results.evaluation import prepare_evaluation
from qnngp_pl.runs.results.loading import AvailableResults
from tests.support.runs import CONFIGS, TINY_CONFIG

pytestmark = pytest.mark.slow


def test_run_evaluates_once(tmp_path, no_report, monkeypatch):
    spy = Mock(wraps=evaluate_ensemble)
    monkeypatch.setattr("qnngp_pl.runs.results.run.evaluate_ensemble", spy)
    run = qg.run(TINY_CONFIG, tmp_path)
    assert run.summary["verdict"] == run.fit.verdict == run.verdict
    assert run.verdict in repr(run)
    assert spy.call_count == 1
    assert set(run.summary) == RunSummary.__required_keys__


def test_summary_omits_p_value_if_audit_overrides_discrepancy(tmp_path, no_report):
    overrides = {
        "device.name": "lightcone",
        "device.backend": "fake_fez",
        "ansatz.qubits": 12,
        "ensemble.networks": 100,
        "training": {"steps": 1, "measure_at": [0]},
        "rehearsal": {"weak_step": 1, "weak_signal": 0.1},
    }
    run = qg.run(CONFIGS / "ibm_open_plan.yaml", tmp_path, overrides)
    assert run.fit.deviations(0.05)
    assert "the verdict would be deviates" in run.summary["reason"]
    assert (run.summary["verdict"], run.summary["p_value"]) == ("inconclusive", None)


def test_interim_evaluation_matches_fit_of_training_outputs():
    overrides = {"ansatz.qubits": 16, "data.train": 3, "data.test": 2, "ensemble.networks": 20}
    experiment, arrays = train_design(overrides | {"training": {"steps": 4}, "shots": {"policy": "exact"}})
    results = AvailableResults(experiment, arrays.isel(step=slice(3)), is_interim=True)
    assert (results.observations.last_step, results.observations.input_count) == (2, 3)
    interim = evaluate_ensemble(*prepare_evaluation(results, [LayoutPlan(results.plan)]))
    assert interim.paired.course.width == experiment.build_trajectory_model().width

    plan = experiment.plan
    inputs, weights = plan.training_inputs, plan.ansatz.random_weights(20, experiment.config.seed)
    ensemble = qg.train(plan.ansatz, weights, inputs, plan.labels, steps=2, eta0=plan.eta0)
    initial_outputs, final_outputs = (
        qg.sample(plan.ansatz, stage_weights, inputs) for stage_weights in (weights, ensemble.weights)
    )
    expected = qg.fit(final_outputs, ensemble.predict(inputs), start=initial_outputs).paired.errors[:, -3:]
    np.testing.assert_allclose(interim.paired.errors[:, :3], expected, atol=1e-9)
