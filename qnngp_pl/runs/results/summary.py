"""The content of a run's summary.json. ``report.schema`` declares its keys."""

from typing import cast

import numpy as np

from qnngp_pl.audit.audit import Audit
from qnngp_pl.backends.remote.job_store import JobStore, describe_parts
from qnngp_pl.evaluation.layouts import LayoutPlan
from qnngp_pl.evaluation.results import EvaluationResult
from qnngp_pl.report.schema import RunSummary
from qnngp_pl.runs.planning.summary import describe_width
from qnngp_pl.runs.results.comparison import Damping
from qnngp_pl.runs.results.loading import UNFINISHED_RUN_HINT, AvailableResults
from qnngp_pl.runs.results.predictions import LabelModel, compute_scores
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.manifest import FORMAT_VERSION
from qnngp_pl.runs.storage.verdict_history import VERDICT_METHOD, read_earlier_verdicts
from qnngp_pl.training.records import StepRecord
from qnngp_pl.training.trainer import is_plan_approximated
from qnngp_pl.utils.files import Json, to_json_value

ALTERNATIVE_MODEL_DECIMALS = 6
"""The decimals of an alternative model's numbers. Later digits depend on the number of threads."""


def build_run_summary(
    *,
    directory: RunDirectory,
    results: AvailableResults,
    layout_plan: LayoutPlan,
    evaluation: EvaluationResult,
    history: StepRecord,
    audit: Audit | None,
    damping: Damping | None,
    job_store: JobStore | None,
) -> RunSummary:
    """Return the summary of the run in ``directory``. ``layout_plan`` is the training on its first layout."""
    experiment, plan, dataset = results.experiment, results.plan, results.dataset
    samples = results.samples_by_step[plan.steps]
    errors = samples.mean(axis=0) - dataset.y
    test_errors = errors[plan.n : dataset.row_labels.size]
    gp_mean = evaluation.fit.gaussian.mean if evaluation.fits else None
    sample_shots = results.observations.sample_shots
    sample_count = samples.size * len(results.samples_by_step) / dataset.output_count
    can_approximate = experiment.config.device.capabilities.has_shot_approximation and not experiment.has_raw_shots
    certificate = plan.compute_certificate(history)
    summary: RunSummary = {
        "format_version": FORMAT_VERSION,
        "verdict": evaluation.verdict,
        "reason": f"{evaluation.reason} {certificate.reason}" if certificate else evaluation.reason,
        "p_value": evaluation.p_value,
        "chip_verdict": audit.verdict if audit else None,
        "chip_reason": audit.reason if audit else None,
        "verdict_method": VERDICT_METHOD,
        "earlier_verdicts": read_earlier_verdicts(directory.path),
        "width": describe_width(evaluation.paired.course.width) if evaluation.paired else None,
        "rivals": _encode_alternative_models(evaluation),
        "qubits": plan.ansatz.qubits,
        "networks": len(samples),
        "steps": plan.steps,
        "executions": float(np.sum(history.get("executions", 0)) + (sample_shots or 0) * sample_count),
        "stood_in": can_approximate and is_plan_approximated(plan, sample_shots),
        "slack": np.max(history.get("slack", 0)),
        "certified": plan.certified(history),
        "train_rmse": np.sqrt(np.mean(errors[: plan.n] ** 2)),
        "test_rmse": np.sqrt(np.mean(test_errors**2)) if len(test_errors) else None,
        "scores": compute_scores(dataset, samples, gp_mean, LabelModel(layout_plan, dataset)) if plan.steps else None,
        "frequency": experiment.frequency,
        "outside_theorem": plan.ansatz.outside_theorem or None,
        "ranges": experiment.data_notes.ranges,
        "findings": _list_findings(results, audit, job_store),
    }
    if directory.is_missing_jobs:
        summary["qpu_seconds"] = directory.manifest["qpu_seconds"]
    elif job_store:
        summary["qpu_seconds"] = job_store.get_charged_seconds(directory.job_store_location.owner)
        cost_model = job_store.cost_model
        summary["tariff"] = {
            "per_job": cost_model.seconds_per_job,
            "per_row": cost_model.seconds_per_row,
            "execution_factor": cost_model.execution_factor,
            "per_row_error": cost_model.seconds_per_row_std,
            "bills": cost_model.sample_count,
        }
    if audit:
        summary["chip_findings"] = [
            {"kind": finding.kind, "effect": finding.effect, "parts": finding.parts, "text": finding.text}
            for finding in audit.findings
        ]
    if damping:
        estimate, low, high = damping.fitted
        summary["damping"] = {"estimate": estimate, "low": low, "high": high, "calibration": damping.calibration}
    if certificate:
        summary["regularised"] = {
            "epsilon": certificate.epsilon,
            "mu_general": certificate.mu_general,
            "mu_lazy": certificate.mu_lazy,
            "margin": certificate.margin,
            "certified": certificate.certified,
            "reason": certificate.reason,
        }
    return cast(RunSummary, to_json_value(summary))


def _encode_alternative_models(evaluation: EvaluationResult) -> list[Json]:
    if evaluation.paired is None:
        return []
    return [
        {
            "name": alternative.name,
            "forecast": round(alternative.forecast, ALTERNATIVE_MODEL_DECIMALS),
            "distance": None
            if alternative.distance is None
            else round(alternative.distance, ALTERNATIVE_MODEL_DECIMALS),
            "gap": round(alternative.gap, ALTERNATIVE_MODEL_DECIMALS),
            "excluded": alternative.excluded,
        }
        for alternative in evaluation.paired.rivals
    ]


def _list_findings(results: AvailableResults, audit: Audit | None, job_store: JobStore | None) -> list[str]:
    """Return the notes on a run: first on its jobs and its completeness, then on its theory, data and chip."""
    experiment = results.experiment
    network_count = len(results.network_indices)
    progress = f"step {results.plan.steps} of {experiment.planned_experiment.plan.steps}"
    findings = []
    if job_store and (failed_parts := {part for attempt in job_store.attempts for part in attempt.failed_parts}):
        findings.append(f"Some jobs ran after these had failed: {describe_parts(sorted(failed_parts))}.")
    if experiment.original:
        findings.append(
            f"The run was closed after step {experiment.plan.steps} of {experiment.planned_experiment.plan.steps}."
        )
    if results.is_interim:
        observed = f"{network_count:,} networks at the training inputs, up to {progress}"
        findings.append(
            f"The run is unfinished, and this is what its training has measured: {observed}. {UNFINISHED_RUN_HINT}."
        )
    elif network_count < experiment.network_count:
        hint = " A higher cap or more quota finishes the rest." if job_store else ""
        findings.append(
            f"These are the {network_count:,} networks that are finished, "
            f"of {experiment.network_count:,} asked for.{hint}"
        )
    findings += [*experiment.diagnosis.findings, *experiment.data_notes.notes]
    if audit and audit.with_effect("spoils") and not job_store:
        findings.append("On a QPU, this run would have stopped spending once the chip went bad.")
    return findings
