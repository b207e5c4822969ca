"""Audit findings and verdicts of the Open-plan study on simulated chips, with and without injected faults.

The seed determines the encoding, the networks, their shots and the locations of the faults.
"""

import time
from copy import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.verdicts import ROOT, evaluate_arrays, plan_experiment, run_in_memory
from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.backends.fault_injection import FaultInjectionBackend
from qnngp_pl.config.sections import RehearsalConfig
from qnngp_pl.evaluation.results import TrainingFit
from qnngp_pl.evaluation.verdict import Decision
from qnngp_pl.hardware.chip import NoiseCorrections
from qnngp_pl.runs.experiment import Experiment, create_backend
from qnngp_pl.statistics.intervals import ALPHA, Interval, compute_normal_critical_value
from qnngp_pl.utils.rng import StreamPurpose

STUDY_CONFIG = ROOT / "configs/ibm_open_plan.yaml"
SEEDS = range(1000, 1020)
CHIPS = ("fake_fez", "fake_marrakesh", "fake_kingston")
TARGET_STANDARD_ERROR = 0.01
"""The target standard error of a coherent angle."""
WRONG_RATE = "healthy, but trained at 0.8 of the rate"
STATIC_ANGLES = "angles of 0.05"

FAULTS = {
    "1 dead qubit": ({"dead_qubits": 1}, "dead qubits"),
    "6 dead qubits, from step 2": ({"dead_qubits": 6, "dead_from": 2}, "dead qubits"),
    "30 dead qubits": ({"dead_qubits": 30}, "dead qubits"),
    STATIC_ANGLES: ({"angles": 0.05}, "coherent errors"),
    "angles that drift by 0.05": ({"drift": 0.05}, "drifting errors"),
    "a signal of 0.9 in the last job": ({"weak_step": 3}, "changing signal"),
    "correlated readout in 5% of shots": ({"correlated_readout": 0.05}, "correlated readout"),
    "correlated readout in 20% of shots": ({"correlated_readout": 0.2}, "correlated readout"),
    "a missing entangler": ({"missing_entanglers": 1}, "missing entangler"),
    "2 µs of idle decay": ({"idle": 2e-6}, "offset"),
    "twice the errors, and angles of 0.02": ({"error_factor": 2, "angles": 0.02}, "signal"),
    WRONG_RATE: ({}, None),
}
"""The ``rehearsal`` config section and the expected ``Finding.kind``, keyed by the label of the table row."""


class TrialResult(NamedTuple):
    """The ``audit`` of one simulated run, its CPU ``seconds``, the ``fit``, and the injected ``true_corrections``."""

    audit: Audit
    seconds: float
    fit: TrainingFit
    true_corrections: NoiseCorrections


def plan_on_chip(chip: str, seed: int) -> Experiment:
    """Return the Open-plan experiment on the light-cone simulator with the calibration named ``chip``."""
    return plan_experiment({"device.name": "lightcone", "device.backend": chip, "seed": seed}, STUDY_CONFIG)


def run_trial(experiment: Experiment, rehearsal: dict | None = None, rate_factor: float = 1.0) -> TrialResult:
    """Train, audit and evaluate ``experiment`` with the faults in the ``rehearsal`` section.

    Training uses ``rate_factor`` times the learning rate that the evaluation assumes.
    """
    config = experiment.config.model_copy(update={"rehearsal": RehearsalConfig(**rehearsal or {})})
    experiment = replace(experiment, config=config)
    plan = experiment.plan
    records: list[ShotRecord] = []
    training_plan = replace(plan, eta0=rate_factor * plan.eta0)
    arrays = run_in_memory(replace(experiment, plan=training_plan), records.append)
    start_time = time.process_time()
    audit = experiment.audit_shots(records)
    seconds = time.process_time() - start_time

    chip = plan.chip
    if rehearsal:
        circuit = plan.ansatz.measured_circuit.circuit
        backend = create_backend(config, chip)
        assert isinstance(backend, FaultInjectionBackend)
        chip = backend.get_faulty_chip(circuit, StreamPurpose.MEASUREMENT, plan.steps)
    return TrialResult(audit, seconds, evaluate_arrays(experiment, arrays, audit).fit, chip.departures)


def _format_count(outcomes):
    outcomes = list(outcomes)
    return f"{sum(outcomes)} of {len(outcomes)}"


def _get_rival_distances(result: TrialResult) -> dict[str, float]:
    return {rival.name: rival.distance for rival in result.fit.paired.rivals}


def measure_calibrated_chips():
    """Tabulate the study's verdicts on each Open-plan chip, with calibrated noise and no faults."""
    table = []
    for chip in CHIPS:
        trials = [run_trial(plan_on_chip(chip, seed)) for seed in SEEDS]
        distances = pd.DataFrame(map(_get_rival_distances, trials))
        counts = {
            "Theory agrees": _format_count(result.fit.verdict == "agrees" for result in trials),
            "Chip agrees": _format_count(result.audit.verdict == "agrees" for result in trials),
        }
        table.append({"Chip": chip} | counts | dict(distances.min().map("{:.0f}".format)))
    return pd.DataFrame(table)


def is_fault_reported(result: TrialResult, kind: str) -> bool:
    """Return whether the audit in ``result`` has a finding of ``kind``.

    For dead qubits, a missing entangler and a changing signal, its ``parts`` must equal the injected ones.
    """
    dead_qubits = {
        str(physical_qubit) for physical_qubit, damping in result.true_corrections.damping.items() if not damping
    }
    expected = {
        "dead qubits": dead_qubits,
        "missing entangler": {f"{first}-{second}" for first, second in result.true_corrections.phases},
        "changing signal": {"the measurement job of step 3"},
    }
    parts = [set(finding.parts) for finding in result.audit.findings if finding.kind == kind]
    return bool(parts) and parts[0] == expected.get(kind, parts[0])


def _build_fault_row(name: str, trials: list[TrialResult]) -> dict[str, object]:
    kind = FAULTS[name][1]
    verdicts = [result.fit.verdict for result in trials]
    reported_text = _format_count(is_fault_reported(result, kind) for result in trials) if kind else ""
    deviating_count = sum(result.audit.verdict == "deviates" for result in trials)
    stopped_count = sum(bool(result.audit.with_effect("spoils")) for result in trials)
    return {
        "The chip": name,
        "Fault named": reported_text,
        "Chip deviates": deviating_count,
        "Would be stopped": stopped_count,
        "Theory agrees": verdicts.count("agrees"),
        "Inconclusive": verdicts.count("inconclusive"),
        "Deviates": verdicts.count("deviates"),
    }


def _build_precision_row(name: str, intervals: list[Interval], true_values: list) -> dict[str, str]:
    estimates, lower, upper = np.concatenate([np.reshape(interval, (3, -1)) for interval in intervals], axis=1)
    expected = np.concatenate([np.ravel(values) for values in true_values])
    errors = estimates - expected
    is_precise = upper - estimates <= compute_normal_critical_value(ALPHA) * TARGET_STANDARD_ERROR
    rms_error = np.sqrt(np.mean(errors**2))
    precise_rms_error = np.sqrt(np.mean(errors[is_precise] ** 2))
    coverage = np.mean((lower <= expected) & (expected <= upper))
    return {
        "Learned": name,
        "RMS error": f"{rms_error:.4f}",
        "Known to 0.01": f"{is_precise.mean():.0%}",
        "RMS error of those": f"{precise_rms_error:.4f}",
        "95% intervals cover": f"{coverage:.1%}",
    }


def _build_precision_table(trials: list[TrialResult]) -> pd.DataFrame:
    audits = [result.audit for result in trials]
    true_angles = [[result.true_corrections.phases[coupler] for coupler in result.audit.couplers] for result in trials]
    dampings = [audit.damping for audit in audits]
    true_dampings = [np.ones(len(audit.qubits)) for audit in audits]
    rows = [
        _build_precision_row("each qubit's damping", dampings, true_dampings),
        _build_precision_row("each coherent angle", [audit.angles for audit in audits], true_angles),
    ]
    median_seconds = np.median([result.seconds for result in trials])
    return pd.DataFrame(rows).assign(**{"CPU seconds per audit": f"{median_seconds:.1f}"})


def measure_fault_detection(seeds=SEEDS):
    """Tabulate the verdicts under each fault on Fez, and the precision of the fitted static errors."""
    trials: dict[str, list[TrialResult]] = {name: [] for name in FAULTS}
    for seed in seeds:
        experiment = plan_on_chip(CHIPS[0], seed)
        for name, (rehearsal, _) in FAULTS.items():
            result = run_trial(experiment, rehearsal, 0.8 if name == WRONG_RATE else 1.0)
            # A fit holds a compiled circuit, and only its verdict is needed.
            trials[name].append(replace(result, fit=Decision(result.fit.verdict, result.fit.reason)))
    fault_rows = [_build_fault_row(name, results) for name, results in trials.items()]
    return pd.DataFrame(fault_rows), _build_precision_table(trials[STATIC_ANGLES])
