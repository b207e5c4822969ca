"""Local runs: seeds, ensemble sizes and tracked bounds."""

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.runs.execution import local
from tests.support.runs import TINY_CONFIG, assert_runs_equal, snapshot_directory

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]
EXACT_SHOTS = {"shots": {"policy": "exact"}}


@pytest.mark.parametrize(
    "overrides", [{}, {"device": {"name": "aer"}}, {"shots": {}}, {"shots": {"budget": 20_000}}, EXACT_SHOTS]
)
def test_seeded_run_repeats_and_enlargement_keeps_first_networks(overrides, tmp_path, monkeypatch):
    first_run = qg.run(TINY_CONFIG | overrides, tmp_path / "a")
    assert_runs_equal(first_run, qg.run(TINY_CONFIG | overrides, tmp_path / "b"))
    original_files = snapshot_directory(tmp_path / "b/networks")
    monkeypatch.setattr(local, "MAX_SHARD_WEIGHTS", 30)
    larger_run = qg.run(TINY_CONFIG | overrides, tmp_path / "b", {"ensemble.networks": 9})
    assert_runs_equal(first_run, larger_run, 4)
    assert original_files.items() < snapshot_directory(tmp_path / "b/networks").items()
    assert first_run.summary["certified"] == (overrides.get("shots") in ({}, EXACT_SHOTS["shots"]))
    if "budget" not in overrides.get("shots", {}):
        assert_runs_equal(larger_run, qg.run(TINY_CONFIG | overrides, tmp_path / "c", {"ensemble.networks": 9}))


def test_tracked_bounds_hold_and_linearization_error_decreases_with_width(tmp_path):
    config = (
        TINY_CONFIG
        | EXACT_SHOTS
        | {"training": {"steps": 6, "track": True, "measure_at": [0]}, "ensemble": {"networks": 60}}
    )
    narrow, wide = qg.run(config | {"sweep": {"ansatz.qubits": [32, 512]}}, tmp_path).runs
    for name in ("kernel_error", "movement", "linear_gap", "path_gap"):
        assert np.median(narrow.tracked[name][-1]) > 2.5 * np.median(wide.tracked[name][-1]) > 0
    np.testing.assert_allclose(wide.tracked["true_loss"][:-1], wide.history["loss"])
    assert {"Theorem 3.11", "Lemma 4.41", "Theorem 4.13", "(5.20)", "(5.22)"} < {row.claim for row in wide.bounds}
    assert all(row.holds for row in wide.bounds)


@pytest.mark.parametrize(
    ("penalty", "has_general_bound", "has_lazy_bound"), [(0.5, True, True), (0.2, False, True), (1e-4, False, False)]
)
def test_regularized_loss_is_certified_only_in_corrected_penalty_range(
    penalty, has_general_bound, has_lazy_bound, tmp_path
):
    run = qg.run(
        TINY_CONFIG | EXACT_SHOTS | {"training": {"steps": 40, "loss": "regularised", "penalty": penalty}}, tmp_path
    )
    certificate, weight_count = run.certificate, run.ansatz.parameters
    assert (certificate.mu_general is not None, certificate.mu_lazy is not None, certificate.certified) == (
        has_general_bound,
        has_lazy_bound,
        has_lazy_bound,
    )
    assert (np.diff(run.history["loss"], axis=0) <= 1e-12).all()
    assert np.pi <= run.weights.min() <= run.weights.max() <= 3 * np.pi
    assert (run.weights == np.pi).all() == has_lazy_bound
    if has_general_bound:
        assert certificate.mu_general == pytest.approx(
            (penalty * np.pi - 1) ** 2 / (2 + 18 * np.pi**2 * penalty * weight_count)
        )
        outputs = (1 + qg.sample(run.ansatz.with_normalization(6), run.weights, run.experiment.plan.inputs[:2])) / 2
        np.testing.assert_allclose(run.history["data_loss"][-1], np.mean((outputs - [0, 1]) ** 2, axis=1))
        out_of_bounds_history = run.history | {"outside_box": np.ones(1)}
        assert not run.experiment.plan.compute_certificate(out_of_bounds_history).certified
