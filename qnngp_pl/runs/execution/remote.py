"""Schedules of paid runs, which reserve enough budget for the final measurements.

A ``ShardStage`` is one stage of a range of networks, submitted together. The first is a small pilot whose usage
calibrates the cost model. Before each later one, the remaining cost is estimated again, and the last networks are
deferred if it exceeds the budget. That choice depends on no measured bit, so it adds no bias, and a higher cap resumes
them.

Stored jobs are looked up by content. Each shard stage is therefore recorded before submission, and a resumed run
repeats it exactly.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple, override

import numpy as np

from qnngp_pl.backends.base import Backend
from qnngp_pl.backends.remote.budget import TIME_LIMIT_MARGIN, BudgetStatus
from qnngp_pl.backends.remote.cost_model import CostEstimate, CostModel
from qnngp_pl.backends.remote.job_store import JobStore
from qnngp_pl.backends.remote.provider import Provider
from qnngp_pl.backends.remote.states import AttemptState
from qnngp_pl.evaluation.thresholds import MIN_NETWORK_COUNT, MIN_NETWORK_COUNT_TO_AGREE
from qnngp_pl.runs.execution.shard_runner import Schedule
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.planning.cost_estimate import RunCostEstimator
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.shard import Shard, create_shard

logger = logging.getLogger("qnngp_pl")

RESERVE_FRACTION = 0.03
"""The fraction of the estimated remaining cost that is added as a reserve."""

MIN_CATCH_UP_FRACTION = 0.1
"""Deferred networks need separate jobs, so they resume only if all fit or the ensemble grows by this fraction."""

PILOT_STAGE_COUNT = 1
"""Up to this many completed stages, a run stops if it can afford too few networks for the verdict "agrees"."""


class ShardStage(NamedTuple):
    """One ``stage`` of the networks in ``range(start, stop)``. The field order is a stored format."""

    stage: int
    start: int
    stop: int


def read_recorded_stages(directory: RunDirectory, experiment: Experiment) -> list[ShardStage]:
    """Return the shard stages that were started.

    Release 0.1.0 recorded none: it ran the networks added by each enlargement as one shard.
    """
    manifest = directory.manifest
    if "rounds" in manifest:
        return [ShardStage(*fields) for fields in manifest["rounds"]]
    stages = range(experiment.plan.steps + 1)
    return [ShardStage(stage, start, stop) for start, stop in pairwise([0, *manifest["sizes"]]) for stage in stages]


def count_completed_stages(directory: RunDirectory, experiment: Experiment) -> np.ndarray:
    """Return the number of completed stages of each network."""
    completed_stages = np.zeros(experiment.network_count, int)
    if not directory.exists:
        return completed_stages
    for arrays in directory.iter_shard_arrays(experiment):
        completed_stages[arrays["network"].values] = int(arrays["stage"])
    return completed_stages


def list_remaining_stages(completed_stages: np.ndarray, step_count: int) -> list[ShardStage]:
    """Return the shortest list of shard stages that finishes all networks, in stage order."""
    shard_stages = []
    for stage in range(completed_stages.min(initial=step_count + 1), step_count + 1):
        start = 0
        for is_due, group in groupby(completed_stages <= stage):
            stop = start + len(list(group))
            if is_due:
                shard_stages.append(ShardStage(stage, start, stop))
            start = stop
    return shard_stages


def estimate_remaining_seconds(experiment: Experiment, completed_stages: np.ndarray, cost_model: CostModel) -> float:
    """Return the QPU seconds needed to finish the networks, including the submission margin of the largest stage."""
    estimator = RunCostEstimator.from_experiment(experiment, cost_model)
    costs = [
        estimator.estimate_stage(shard_stage.stage, shard_stage.stop - shard_stage.start)
        for shard_stage in list_remaining_stages(completed_stages, experiment.plan.steps)
    ]
    if not costs:
        return 0.0
    estimated_seconds = list(map(cost_model.predict_seconds, costs))
    return (
        (1 + RESERVE_FRACTION) * sum(estimated_seconds)
        + (TIME_LIMIT_MARGIN - 1) * max(estimated_seconds)
        + max(cost.job_count for cost in costs)
    )


def estimate_remaining_cost(directory: RunDirectory, experiment: Experiment, cost_model: CostModel) -> CostEstimate:
    """Return the estimated QPU cost of the unfinished networks."""
    estimator = RunCostEstimator.from_experiment(experiment, cost_model)
    completed_stages = count_completed_stages(directory, experiment)
    if not completed_stages.any() and not cost_model.sample_count:
        return estimator.estimate_total()
    shard_stages = list_remaining_stages(completed_stages, experiment.plan.steps)
    return CostEstimate.from_sum(
        [
            estimator.estimate_stage(shard_stage.stage, shard_stage.stop - shard_stage.start)
            for shard_stage in shard_stages
        ]
    )


class PaidSchedule(Schedule):
    """A schedule that runs the shard stages of a paid run sequentially.

    Args:
        directory: The run directory.
        experiment: The experiment to run.
        backend: A paid backend.
        estimate_later_seconds: Returns the QPU seconds that the sweep's later points need under a cost model. All
            points shrink by the same factor.
    """

    def __init__(
        self,
        directory: RunDirectory,
        experiment: Experiment,
        backend: Backend,
        estimate_later_seconds: Callable[[CostModel], float],
    ) -> None:
        self._directory = directory
        self._experiment = experiment
        self._provider: Provider[Any] = backend.provider
        self._estimate_later_seconds = estimate_later_seconds
        self._step_count = experiment.plan.steps
        self._recorded_stages = read_recorded_stages(directory, experiment)
        self._running: ShardStage | None = None
        self._is_resumed = False
        self._paid_job_count = 0
        self._withdrawn: ShardStage | None = None

    @override
    def take_next(self) -> Shard | None:
        self._running = None
        completed_stages = count_completed_stages(self._directory, self._experiment)
        interrupted = self._find_interrupted_stage(completed_stages)
        shard_stage = interrupted or self._select_next_stage(completed_stages)
        if shard_stage is None:
            return None
        if shard_stage not in self._recorded_stages:
            self._record_stages([*self._recorded_stages, shard_stage])
        self._running = shard_stage
        self._is_resumed = interrupted is not None
        self._paid_job_count = self._count_paid_jobs()
        return self._load_shard(shard_stage)

    @override
    def save_result(self, shard: Shard) -> None:
        self._running = None
        self._directory.save_shard(shard, self._experiment)

    @override
    def withdraw_stage(self) -> bool:
        rejected_stage = self._running
        if rejected_stage is None:
            return False
        measures_and_trains = rejected_stage.stage in self._experiment.measured_steps[:-1]
        if self._count_paid_jobs() > self._paid_job_count or (self._is_resumed and measures_and_trains):
            # Its measurement may be charged already, and a shard of another size would submit it again.
            return False
        self._record_stages([recorded for recorded in self._recorded_stages if recorded != rejected_stage])
        is_first_rejection = rejected_stage != self._withdrawn
        self._withdrawn = rejected_stage
        return is_first_rejection

    def _count_paid_jobs(self) -> int:
        attempts = JobStore(self._directory.job_store_location.directory).attempts
        return sum(attempt.state == AttemptState.DONE and not attempt.is_dry_run for attempt in attempts)

    def _record_stages(self, shard_stages: list[ShardStage]) -> None:
        self._recorded_stages = shard_stages
        self._directory.update_manifest(rounds=[list(shard_stage) for shard_stage in shard_stages])

    def _find_interrupted_stage(self, completed_stages: np.ndarray) -> ShardStage | None:
        """Return the first recorded shard stage whose result is not saved, or None."""
        for recorded in self._recorded_stages:
            is_requested = recorded.stage <= self._step_count and recorded.stop <= len(completed_stages)
            if is_requested and (completed_stages[recorded.start : recorded.stop] == recorded.stage).all():
                return recorded
        return None

    def _load_shard(self, shard_stage: ShardStage) -> Shard:
        network_indices = range(shard_stage.start, shard_stage.stop)
        if shard_stage.stage == 0:
            return create_shard(self._experiment, network_indices)
        return self._directory.merge_shards(network_indices, self._experiment)

    def _count_affordable_networks(self, completed_stages: np.ndarray, budget: BudgetStatus) -> int:
        """Return the largest number of networks, counted from index 0, that ``budget`` can finish."""
        required_seconds = estimate_remaining_seconds(self._experiment, completed_stages, budget.cost_model)
        available_seconds = (
            budget.remaining_seconds
            * required_seconds
            / (required_seconds + self._estimate_later_seconds(budget.cost_model))
        )
        if required_seconds <= available_seconds:
            return len(completed_stages)

        def exceeds_budget(network_count: int) -> bool:
            seconds = estimate_remaining_seconds(self._experiment, completed_stages[:network_count], budget.cost_model)
            return seconds > available_seconds

        network_count = max(bisect_left(range(len(completed_stages)), True, key=exceeds_budget) - 1, 0)
        leading_count = int(np.sum(completed_stages == completed_stages[0]))
        is_gain_too_small = leading_count < network_count < (1 + MIN_CATCH_UP_FRACTION) * leading_count
        return leading_count if is_gain_too_small else network_count

    def _select_next_stage(self, completed_stages: np.ndarray) -> ShardStage | None:
        """Return the next shard stage to submit, or None if no more networks can be finished."""
        if completed_stages.min() > self._step_count:
            return None
        budget = self._provider.get_budget(wait=False)
        network_count = self._count_affordable_networks(completed_stages, budget)
        if network_count < len(completed_stages):
            budget = self._provider.get_budget(wait=True)
            network_count = self._count_affordable_networks(completed_stages, budget)
        is_pilot_phase = completed_stages.max() <= min(PILOT_STAGE_COUNT, self._step_count)
        min_network_count = min(
            len(completed_stages), MIN_NETWORK_COUNT_TO_AGREE if is_pilot_phase else MIN_NETWORK_COUNT
        )
        if network_count < min_network_count:
            run_seconds = estimate_remaining_seconds(self._experiment, completed_stages, budget.cost_model)
            later_seconds = self._estimate_later_seconds(budget.cost_model)
            raise budget.create_exceeded_error("the rest of the run", run_seconds + later_seconds)
        shard_stages = list_remaining_stages(completed_stages[:network_count], self._step_count)
        if not shard_stages:
            return None
        self._log_budget_estimate(completed_stages, network_count, budget)
        pilot_count = RunCostEstimator.from_experiment(self._experiment).pilot_network_count
        if pilot_count and not budget.cost_model.sample_count and not completed_stages.any():
            return ShardStage(0, 0, min(pilot_count, network_count))
        return shard_stages[0]

    def _log_budget_estimate(self, completed_stages: np.ndarray, network_count: int, budget: BudgetStatus) -> None:
        if not budget.cost_model.sample_count:
            return
        required_seconds = estimate_remaining_seconds(
            self._experiment, completed_stages[:network_count], budget.cost_model
        )
        message = (
            f"{budget.committed_seconds:.0f} QPU seconds used, and {budget.remaining_seconds:.0f} left. "
            f"The rest needs up to {required_seconds:.0f}"
        )
        if network_count < len(completed_stages):
            logger.warning("%s for %d networks. All %d would not fit.", message, network_count, len(completed_stages))
        else:
            logger.info("%s.", message)


class ReplaySchedule(Schedule):
    """A schedule that replays a paid run's completed stages to restore missing raw shots, as in formats 1 and 2.

    Jobs are looked up by content, so a replay reads each from the job store and identifies the weights that it ran.
    """

    def __init__(self, directory: RunDirectory, experiment: Experiment) -> None:
        completed_stages = count_completed_stages(directory, experiment)
        finished = [
            ShardStage(stage, start, stop)
            for stage, start, stop in read_recorded_stages(directory, experiment)
            if stop <= experiment.network_count
            and stage <= experiment.plan.steps
            and (completed_stages[start:stop] > stage).all()
        ]
        stored = {(name.step, name.first_network) for name in directory.open_shot_files(experiment).file_names}
        self.is_needed = any((stage, start) not in stored for stage, start, _ in finished)
        self._remaining_stages = iter(finished)
        self._experiment = experiment

    @cached_property
    def _weights(self) -> np.ndarray:
        return create_shard(self._experiment, range(self._experiment.network_count)).weights

    @override
    def take_next(self) -> Shard | None:
        shard_stage = next(self._remaining_stages, None)
        return (
            None
            if shard_stage is None
            else Shard(shard_stage.start, shard_stage.stage, self._weights[shard_stage.start : shard_stage.stop].copy())
        )

    @override
    def save_result(self, shard: Shard) -> None:
        self._weights[shard.first_network : shard.first_network + len(shard.weights)] = shard.weights
