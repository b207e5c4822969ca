"""The content of ``qnngp plan``: a config's cost, the theory's hypotheses and the statistical power."""

import logging
from collections.abc import Sequence
from typing import cast

import numpy as np

from qnngp_pl.backends import select
from qnngp_pl.backends.registry import SNAPSHOT_PREFIX
from qnngp_pl.backends.remote.service import ServiceAccessError
from qnngp_pl.config.loader import ConfigSource, SweepPoint
from qnngp_pl.config.sections import Config
from qnngp_pl.evaluation.model_comparison import Rival
from qnngp_pl.evaluation.power_analysis import analyze_power, power
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.report.schema import RunPlan, SweepPlan, encode_diagnosis
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.planning.builder import build_experiment
from qnngp_pl.runs.planning.cost_estimate import RunCostEstimator
from qnngp_pl.theory.bounds.diagnosis import fit_trend
from qnngp_pl.theory.finite_width import Width
from qnngp_pl.theory.prediction import Prediction
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.utils.files import Json, to_json_value

logger = logging.getLogger("qnngp_pl")


def _predict_variance_ratio(plan: TrainingPlan) -> float:
    """Return the maximum ratio of the worst-case gradient variance to its bound, at the predicted losses."""
    if not plan.steps or plan.shots.exact:
        return 0.0
    if plan.schedule is None:
        return 1.0
    losses = plan.process.predict_losses(plan.steps, plan.schedule)[:-1]
    variances = plan.bound.compute_max_variance(losses, *plan.schedule.T)
    with np.errstate(divide="ignore"):
        return float(np.max(variances / plan.bound.compute_bound(np.arange(plan.steps), losses)))


def _estimate_theorem_cost(experiment: Experiment, price_per_second: float) -> Json | None:
    """Return the cost of the theorem's shot counts at slack 1 and the predicted losses, or None without a bound."""
    plan = experiment.plan
    if not plan.steps or not plan.has_gp or plan.bound.spectrum.is_singular or plan.ansatz.outside_theorem:
        return None
    executions = experiment.network_count * plan.executions(plan.literal_schedule)
    seconds = executions * RunCostEstimator.from_experiment(experiment).execution_seconds
    return {"executions": executions, "qpu_seconds": seconds, "price": seconds * price_per_second}


def describe_width(width: Width) -> Json:
    """Return the finite-width error in the JSON format of plans and summaries."""
    return {
        "qubits": width.qubits,
        "error": width.error,
        "gp_deviation": width.gp_deviation,
        "limitation": width.limitation,
        "is_enough": width.is_enough,
        "needed": width.needed,
    }


def _describe_alternative_model(alternative: Rival) -> Json:
    return {
        "name": alternative.name,
        "forecast": alternative.forecast,
        "distance": alternative.distance,
        "gap": alternative.gap,
        "excluded": alternative.excluded,
    }


def _add_power_analysis(description: RunPlan, experiment: Experiment) -> None:
    """Set ``power`` and ``can_agree`` in ``description``, and for a trained ensemble ``width`` and ``rivals``."""
    plan = experiment.plan
    trajectory_model = experiment.build_trajectory_model()
    (gp,) = plan.process.predict_gaussians([plan.steps], plan.schedule, experiment.sample_shots)
    marginal = power(experiment.network_count, Prediction.of(gp, trajectory_model, plan.steps))
    required_network_count = marginal.networks_for_verdict
    description["can_agree"] = experiment.network_count >= (required_network_count or np.inf)
    if trajectory_model is not None:
        paired = analyze_power(trajectory_model, experiment.network_count)
        required_network_count = paired.required_network_count
        description["can_agree"] = paired.can_agree
        description["width"] = describe_width(paired.width)
        description["rivals"] = [_describe_alternative_model(alternative) for alternative in paired.alternatives]
    description["power"] = {
        "mean": marginal.mean,
        "variance": marginal.variance,
        "networks_for_verdict": required_network_count,
        "untested_inputs": marginal.untested_inputs,
    }


def describe_experiment(experiment: Experiment) -> RunPlan:
    """Return the plan of one run as JSON data."""
    config = experiment.config
    plan = experiment.plan
    cost = RunCostEstimator.from_experiment(experiment).estimate_total()
    price_per_second = config.device.price_per_minute / 60
    component_sizes = plan.ansatz.circuit.piece_sizes
    description: RunPlan = {
        "device": config.device.name,
        "paid": config.device.capabilities.is_paid,
        "backend": plan.chip.name if plan.chip else None,
        "calibrated": plan.chip.calibrated if plan.chip else None,
        "layout": list(plan.ansatz.circuit.layout),
        "side_by_side": len(experiment.layouts),
        "pieces": len(component_sizes),
        "largest_piece": component_sizes[0],
        "data": experiment.data_notes.to_json(),
        "frequency": experiment.frequency,
        "networks": experiment.network_count,
        "steps": plan.steps,
        "outputs": plan.ansatz.outputs.output_count,
        "train": plan.examples,
        "test": len(plan.inputs) - plan.examples,
        "policy": plan.shots.policy,
        "circuits_per_gradient": plan.ansatz.circuits_per_gradient,
        "circuits": cost.row_count,
        "rows": cost.row_count,
        "executions": cost.execution_count,
        "jobs": cost.job_count,
        "qpu_seconds": cost.seconds,
        "price": cost.seconds * price_per_second,
        "max_qpu_seconds": config.device.max_qpu_seconds,
        "slack": _predict_variance_ratio(plan),
        "schedule": to_json_value(plan.schedule),
        "measurement_shots": experiment.sample_shots,
        "literal_theorem": _estimate_theorem_cost(experiment, price_per_second),
        "theory": encode_diagnosis(experiment.diagnosis),
        "power": None,
        "can_agree": False,
        "width": None,
        "rivals": [],
    }
    if plan.has_gp:
        _add_power_analysis(description, experiment)
    return cast(RunPlan, to_json_value(description))


def describe_width_trend(experiments: Sequence[Experiment]) -> Json | None:
    """Return how the hypotheses scale with width, or None unless ``experiments`` are one family at distinct widths."""
    widths = {experiment.plan.ansatz.qubits for experiment in experiments}
    families = {experiment.config.ansatz.family for experiment in experiments}
    if len(widths) < max(len(experiments), 2) or len(families) > 1:
        return None
    trend = fit_trend([experiment.diagnosis for experiment in experiments])
    return {"exponents": trend.exponents, "findings": trend.findings}


def _describe_sweep(points: Sequence[SweepPoint], experiments: Sequence[Experiment]) -> SweepPlan:
    plans: list[RunPlan] = [
        {"values": point.values, **describe_experiment(experiment)}
        for point, experiment in zip(points, experiments, strict=True)
    ]
    return {
        "circuits": sum(plan["circuits"] for plan in plans),
        "executions": sum(plan["executions"] for plan in plans),
        "jobs": sum(plan["jobs"] for plan in plans),
        "qpu_seconds": sum(plan["qpu_seconds"] for plan in plans),
        "price": sum(plan["price"] for plan in plans),
        "circuits_per_gradient": max(plan["circuits_per_gradient"] for plan in plans),
        "slack": max(plan["slack"] or 0 for plan in plans),
        "paid": any(plan["paid"] for plan in plans),
        "trend": describe_width_trend(experiments),
        "points": plans,
        "quota": _fetch_quota(experiments),
    }


def _fetch_planning_chip(config: Config) -> Chip | None:
    """Return the current calibration of an IBM QPU, or its bundled snapshot if the service is unreachable."""
    name = config.device.backend or ""
    if not name.startswith("ibm_"):
        return None
    try:
        return select.chip(name, config.device.account)
    except ServiceAccessError as error:
        logger.warning("This plan uses the bundled calibration of %s, not today's: %s.", name, error)
        return select.chip(SNAPSHOT_PREFIX + name.removeprefix("ibm_"))


def _fetch_quota(experiments: Sequence[Experiment]) -> Json | None:
    """Return the instance's remaining quota, or None if no experiment uses a reachable QPU."""
    for experiment in experiments:
        device = experiment.config.device
        chip = experiment.plan.chip
        if device.capabilities.is_paid and chip and not chip.name.startswith(SNAPSHOT_PREFIX):
            quota = select.create_provider(device.model_dump()).get_client().fetch_quota()
            return {"seconds": quota.seconds, "units": quota.units}
    return None


def describe_config(source: ConfigSource, points: list[SweepPoint]) -> RunPlan | SweepPlan:
    """Return the plan of a run, or of a sweep and each of its ``points``."""
    experiments = []
    for point in points:
        with source.add_error_location("device.backend"):
            chip = _fetch_planning_chip(point.config)
        experiments.append(build_experiment(point.config, source, len(points), chip))
    if points[0].values:
        return _describe_sweep(points, experiments)
    description = describe_experiment(experiments[0])
    description["quota"] = _fetch_quota(experiments)
    return description
