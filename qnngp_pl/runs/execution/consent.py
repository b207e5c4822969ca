"""Checks before any paid job: the cost must fit the cap and the quota, and the user must confirm it."""

import math
from collections.abc import Callable
from pathlib import Path

from qnngp_pl.backends.registry import SNAPSHOT_PREFIX
from qnngp_pl.backends.remote.cost_model import CostEstimate
from qnngp_pl.backends.remote.job_store import JobStore
from qnngp_pl.backends.select import create_provider
from qnngp_pl.exceptions import InputError, QnngpError
from qnngp_pl.runs.execution.remote import count_completed_stages, estimate_remaining_cost, estimate_remaining_seconds
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage.directory import RunDirectory

type ConfirmCallback = Callable[[str], bool]
"""A callback that receives the cost message and returns whether to submit the jobs."""


def _is_new_work(directory: RunDirectory, experiment: Experiment) -> bool:
    return not directory.exists or experiment.network_count > directory.manifest["config"]["ensemble"]["networks"]


def _check_cap_and_quota(job_store: JobStore, required_seconds: float, cap: float, quota: float, location: str) -> None:
    """Raise ``InputError`` if ``required_seconds`` exceeds the remaining ``cap`` or ``quota``."""
    if job_store.committed_seconds + required_seconds > cap:
        raise InputError(
            f"{location}: the plan needs {job_store.committed_seconds + required_seconds:.0f} QPU seconds with "
            "its margin, "
            f"over the cap of {cap:g}. Raise max_qpu_seconds, or reduce ensemble.networks, training.steps or the shots"
        )
    if required_seconds > quota:
        raise InputError(
            f"{location}: the plan needs {required_seconds:.0f} QPU seconds, "
            f"and the instance's quota has {quota:.0f} left. Nothing was sent. "
            f"Wait for more quota, or set max_qpu_seconds to {quota:.0f}, with fewer networks"
        )


def confirm_cost(
    experiments: dict[RunDirectory, Experiment], job_directory: Path, location: str, confirm: ConfirmCallback
) -> None:
    """Reject new ``experiments`` that exceed the cap or the quota, then pass the cost message to ``confirm``.

    ``job_directory`` is the directory of the job store, and ``location`` is the prefix of error messages.
    """
    paid_experiments = {
        directory: experiment
        for directory, experiment in experiments.items()
        if experiment.config.device.capabilities.is_paid
    }
    if not paid_experiments:
        return
    job_store = JobStore(job_directory)
    cost = CostEstimate.from_sum(
        [
            estimate_remaining_cost(directory, experiment, job_store.cost_model)
            for directory, experiment in paid_experiments.items()
        ]
    )
    if not cost.job_count:
        return
    devices = [experiment.config.device for experiment in paid_experiments.values()]
    backend_names = sorted({str(device.backend) for device in devices})
    if backend_names[0].startswith(SNAPSHOT_PREFIX):
        raise InputError(
            f"{location}: {backend_names[0]} is a snapshot, not a QPU. To rehearse, set device.name to lightcone"
        )
    cap = devices[0].max_qpu_seconds or 0
    seconds = job_store.cost_model.predict_seconds(cost)
    has_new_work = any(_is_new_work(*item) for item in paid_experiments.items())
    try:
        client = create_provider(devices[0].model_dump()).get_client(job_store.latest_instance, backend_names[0])
        plan_name, is_free = client.plan_name, client.is_free
        quota = client.fetch_quota().to_seconds(job_store.seconds_per_unit)
    except QnngpError:
        # Stored results can be replayed without the service, and a job that must be sent reports the failure itself.
        if has_new_work:
            raise
        plan_name, is_free, quota = "unknown", False, math.inf
    if has_new_work:
        required_seconds = [
            estimate_remaining_seconds(experiment, count_completed_stages(directory, experiment), job_store.cost_model)
            for directory, experiment in paid_experiments.items()
        ]
        _check_cap_and_quota(job_store, sum(required_seconds), cap, quota, location)
    price = seconds / 60 * devices[0].price_per_minute
    charge = "at no charge" if is_free else f"about ${price:,.0f}"
    quota_text = f", and the instance's quota has {quota:.0f} left" if quota < math.inf else ""
    question = (
        f"About {cost.job_count} jobs on {', '.join(backend_names)}: {seconds:.0f} QPU seconds "
        f"on the {plan_name} plan, {charge}. "
        f"{job_store.reported_seconds:.0f} of the cap of {cap:g} are spent{quota_text}."
    )
    if not confirm(question):
        raise InputError(f"{question} Nothing was sent: confirm with --yes, or yes=True in Python")
