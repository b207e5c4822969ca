"""Finalization of an unfinished run at its current step."""

from pathlib import Path

import numpy as np

from qnngp_pl.backends.remote.budget import BudgetStatus
from qnngp_pl.backends.remote.job_store import JobStore
from qnngp_pl.backends.select import create_provider
from qnngp_pl.evaluation.thresholds import MIN_NETWORK_COUNT, MIN_NETWORK_COUNT_TO_AGREE
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.execution.completion import complete_run
from qnngp_pl.runs.execution.consent import ConfirmCallback, confirm_cost
from qnngp_pl.runs.execution.remote import count_completed_stages, estimate_remaining_seconds
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.results.run import Run
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.manifest import SWEEP_MANIFEST, find_manifest_name
from qnngp_pl.utils import files


def _get_final_budget_status(directory: RunDirectory, experiment: Experiment) -> BudgetStatus | None:
    """Return the budget status after all usage is reported, or None for an unpaid run.

    Raises:
        InputError: If a job is still open, since finalizing would discard its result.
    """
    if not experiment.config.device.capabilities.is_paid:
        return None
    job_directory, owner = directory.job_store_location
    budget_status = create_provider(experiment.config.device.model_dump(), job_directory).get_budget(wait=True)
    if JobStore(job_directory).has_open_job(owner):
        raise InputError(
            f"{directory.path} has a job whose result is not collected. Run its config to collect it, or give it up "
            "with `qnngp cancel DIR --abandon`"
        )
    return budget_status


def finalize_run(path: Path, confirm: ConfirmCallback) -> Run:
    """Measure the networks with the most completed stages at their current step, and exclude the others."""
    if find_manifest_name(path) == SWEEP_MANIFEST:
        raise InputError(f"{path} is a sweep; close the directory of each of its points")
    directory = RunDirectory(path)
    with files.lock_directory(path):
        experiment = directory.load_experiment()
        directory.check_jobs_present()
        budget_status = _get_final_budget_status(directory, experiment)
        completed_stages = count_completed_stages(directory, experiment)
        network_count = int(np.cumprod(completed_stages == completed_stages[0]).sum())
        if not completed_stages[0] or network_count < MIN_NETWORK_COUNT:
            raise InputError(
                f"{path} has trained too few networks to be closed: at least {MIN_NETWORK_COUNT} must have "
                "completed the same nonzero number of stages. Resume the run first"
            )
        step = min(int(completed_stages[0]), experiment.plan.steps)
        truncated = experiment.truncate_at(step, network_count)
        if budget_status is not None:
            required_seconds = estimate_remaining_seconds(
                truncated, completed_stages[: min(network_count, MIN_NETWORK_COUNT_TO_AGREE)], budget_status.cost_model
            )
            if required_seconds > budget_status.remaining_seconds:
                raise budget_status.create_exceeded_error("the last measurement", required_seconds)
        confirm_cost({directory: truncated}, directory.job_store_location.directory, str(path), confirm)
        directory.update_manifest(closed_at={"step": step, "networks": network_count})
        return complete_run(directory, truncated)
