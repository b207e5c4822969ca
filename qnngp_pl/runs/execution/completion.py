"""Completing one stored experiment: choosing its schedule and its executor, running them, and writing the report."""

import logging
from collections.abc import Sequence
from functools import partial

from qnngp_pl.backends.base import Backend
from qnngp_pl.backends.remote.cost_model import CostModel
from qnngp_pl.exceptions import QnngpError, Stopped
from qnngp_pl.runs.execution import distributed
from qnngp_pl.runs.execution.local import SimulationSchedule
from qnngp_pl.runs.execution.remote import (
    PaidSchedule,
    ReplaySchedule,
    count_completed_stages,
    estimate_remaining_seconds,
)
from qnngp_pl.runs.execution.shard_runner import Executor, Schedule, ShardRunner, execute_locally, run_schedule
from qnngp_pl.runs.execution.watch import check_chip_health
from qnngp_pl.runs.experiment import Experiment, create_backend
from qnngp_pl.runs.results.run import Run
from qnngp_pl.runs.storage import derived
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.shard import Shard
from qnngp_pl.utils.progress import MAX_LOG_INTERVAL_SECONDS, ProgressCallback, create_progress_logger, first_log_delay

logger = logging.getLogger("qnngp_pl")

type StoredPoints = Sequence[tuple[RunDirectory, Experiment]]


def _remove_stale_reports(directory: RunDirectory, experiment: Experiment, is_finished: bool) -> None:
    """Remove the derived files that ``experiment`` invalidates, and its sweep's if its networks will change."""
    stored_config = directory.manifest["config"]
    is_resized = stored_config["ensemble"]["networks"] != experiment.planned_experiment.network_count
    networks_will_change = is_resized or not is_finished
    if networks_will_change or stored_config != experiment.planned_experiment.config.model_dump(mode="json"):
        derived.remove_derived_files(directory.path)
    if networks_will_change and (sweep_directory := directory.find_sweep_directory()):
        derived.remove_derived_files(sweep_directory)


def _refuse_submission() -> None:
    raise Stopped("the job store has no result for this job, and a replay cannot submit it")


def _recover_shots(directory: RunDirectory, experiment: Experiment) -> None:
    """Restore missing raw shots of a paid run's completed stages from the job store, without submitting jobs."""
    schedule = ReplaySchedule(directory, experiment)
    if not schedule.is_needed:
        return
    backend = create_backend(experiment.config, experiment.plan.chip, directory.job_store_location, _refuse_submission)
    executor = partial(
        execute_locally, ShardRunner(experiment, backend), directory.open_shot_files(experiment).save_record
    )
    try:
        run_schedule(schedule, executor)
    except QnngpError:
        logger.warning(
            "Some jobs of %s could not be matched with their weights, so the audit leaves them out.", directory.path
        )


def _estimate_paid_seconds(points: StoredPoints, cost_model: CostModel) -> float:
    """Return the estimated QPU seconds needed to finish the paid runs among ``points``."""
    return sum(
        estimate_remaining_seconds(experiment, count_completed_stages(directory, experiment), cost_model)
        for directory, experiment in points
        if experiment.config.device.capabilities.is_paid
    )


def _select_schedule_and_executor(
    directory: RunDirectory, experiment: Experiment, backend: Backend, later_points: StoredPoints
) -> tuple[Schedule, Executor]:
    save_record = directory.open_shot_files(experiment).save_record
    is_paid = experiment.config.device.capabilities.is_paid
    if not is_paid and (address := experiment.config.scheduler):
        schedule = SimulationSchedule(directory, experiment, distributed.MIN_SHARD_COUNT)
        return schedule, partial(distributed.execute_on_cluster, address, experiment, save_record)
    executor = partial(execute_locally, ShardRunner(experiment, backend), save_record)
    if is_paid:
        return PaidSchedule(directory, experiment, backend, partial(_estimate_paid_seconds, later_points)), executor
    return SimulationSchedule(directory, experiment, 1), executor


def complete_run(
    directory: RunDirectory,
    experiment: Experiment,
    name: str = "Training",
    progress: ProgressCallback | None = None,
    later_points: StoredPoints = (),
) -> Run:
    """Run and save the remaining stages, on a QPU as many as the budget allows, and write the report.

    Args:
        directory: The run directory that stores ``experiment``.
        experiment: The experiment to run.
        name: The label of progress updates.
        progress: Receives the completed and total stage counts, summed over networks. By default they are logged.
        later_points: The subsequent points of the sweep, which share the QPU cap.
    """
    completed_count = int(count_completed_stages(directory, experiment).sum())
    total_count = experiment.network_count * (experiment.plan.steps + 1)
    _remove_stale_reports(directory, experiment, is_finished=completed_count >= total_count)
    directory.save_settings(experiment)
    is_paid = experiment.config.device.capabilities.is_paid
    if is_paid:
        _recover_shots(directory, experiment)
    check_chip = partial(check_chip_health, directory.open_shot_files(experiment), experiment)
    backend = create_backend(
        experiment.config, experiment.plan.chip, directory.job_store_location, before_submit=check_chip
    )
    report_progress = progress or create_progress_logger()

    def on_stage_saved(shard: Shard) -> None:
        nonlocal completed_count
        completed_count += len(shard.weights)
        report_progress(name, completed_count, total_count)

    report_progress(name, completed_count, total_count)
    if completed_count < total_count:
        directory.record_library_versions()
        schedule, executor = _select_schedule_and_executor(directory, experiment, backend, later_points)
        with first_log_delay.set(MAX_LOG_INTERVAL_SECONDS):
            run_schedule(schedule, executor, on_stage_saved)
    if is_paid:
        directory.update_manifest(qpu_seconds=backend.provider.get_charged_seconds(directory.job_store_location.owner))
    run = Run(directory.path, experiment)
    run.write_report()
    return run
