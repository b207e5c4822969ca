"""Allocation of a config's budget between training and the evaluated measurements."""

import math
from dataclasses import replace

from qnngp_pl.backends.remote.cost_model import JOB_OVERHEAD_SECONDS
from qnngp_pl.config.sections import Config
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.experiment import build_shot_policy, get_measured_steps
from qnngp_pl.runs.planning.cost_estimate import RunCostEstimator
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.training.shot_allocation import BudgetScope

DEFAULT_CAP_FRACTION = 0.7
"""The fraction of the QPU cap used as the default budget, since actual usage can exceed the estimate."""

MEASUREMENT_BUDGET_FRACTION = 0.25
"""The fraction of a budget reserved for the evaluated measurements."""

MEASUREMENT_VARIANCE_FRACTION = 0.005
"""The target shot variance of a measured output, as a fraction of the prior variance."""


def _select_measurement_shots(config: Config, plan: TrainingPlan, output_count: int, shot_multiple: int) -> int | None:
    """Return the shots per measured output. The default is even, since half are read out inverted."""
    if config.shots.measurement is not None or plan.shots.exact:
        return config.shots.measurement
    assert plan.noise is not None
    shot_increment = 2 * shot_multiple
    target_shots = plan.noise.output.mean() / MEASUREMENT_VARIANCE_FRACTION / plan.kernels.prior_variance
    sufficient_shots = max(math.ceil(target_shots / shot_increment), 1) * shot_increment
    budget = plan.shots.budget
    if budget is None or plan.schedule is None:
        return sufficient_shots
    remaining_executions = budget - config.ensemble.networks * plan.executions(plan.schedule)
    affordable_shots = int(remaining_executions / output_count // shot_increment) * shot_increment
    if affordable_shots < shot_increment:
        raise InputError(
            f"a budget of {budget:,.0f} executions is too small to measure {output_count:,} outputs; raise it"
        )
    return affordable_shots if plan.shots.policy == "theorem" else min(sufficient_shots, affordable_shots)


def _allocate_execution_budget(estimator: RunCostEstimator, budget: float | None) -> RunCostEstimator:
    """Allocate ``budget`` executions, counted per network even if tiled networks share their shots."""
    config = estimator.config
    network_count = config.ensemble.networks
    output_count = network_count * len(estimator.plan.inputs) * len(get_measured_steps(config))
    shot_multiple = estimator.provider.shot_multiple
    reserved_fraction = MEASUREMENT_BUDGET_FRACTION
    if budget is not None and config.shots.measurement is not None:
        measurement_executions = config.shots.measurement * output_count
        if measurement_executions >= budget:
            raise InputError(
                f"a budget of {budget:,.0f} executions is too small: "
                f"the measurements alone take {measurement_executions:,}"
            )
        reserved_fraction = measurement_executions / budget
    plan = estimator.plan.with_shots(
        build_shot_policy(config, budget), BudgetScope(network_count, shot_multiple, reserved_fraction)
    )
    return replace(
        estimator, plan=plan, sample_shots=_select_measurement_shots(config, plan, output_count, shot_multiple)
    )


def _allocate_time_budget(estimator: RunCostEstimator, seconds: float) -> RunCostEstimator:
    """Allocate an execution budget whose estimated QPU time is at most ``seconds``.

    Each job has an overhead and the job count depends on the shots, so the budget is reduced until the estimate fits.
    """
    tile_count = max(len(estimator.layouts), 1)
    seconds_per_execution = estimator.execution_seconds / tile_count
    min_job_count = estimator.plan.steps + len(get_measured_steps(estimator.config))
    budget = (seconds - JOB_OVERHEAD_SECONDS * min_job_count) / seconds_per_execution
    while budget >= 1:
        candidate = _allocate_execution_budget(estimator, float(math.floor(budget)))
        cost = candidate.estimate_total()
        if cost.seconds <= seconds:
            return candidate
        budget = min(budget, tile_count * cost.execution_count) - (cost.seconds - seconds) / seconds_per_execution - 1
    raise InputError(
        f"a budget of {seconds:g} QPU seconds is too small: "
        f"each job takes {JOB_OVERHEAD_SECONDS:g} before its first shot"
    )


def allocate_shot_budget(estimator: RunCostEstimator, point_count: int) -> RunCostEstimator:
    """Return ``estimator`` with the shots that its config selects, for ``point_count`` runs that share the cap."""
    config = estimator.config
    budget = config.shots.budget
    cap = config.device.max_qpu_seconds
    if isinstance(budget, str):
        return _allocate_time_budget(estimator, float(budget.removesuffix(" s")))
    if budget is None and cap and config.shots.policy == "theorem":
        return _allocate_time_budget(estimator, DEFAULT_CAP_FRACTION * cap / point_count)
    return _allocate_execution_budget(estimator, budget)
