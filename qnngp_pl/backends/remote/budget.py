"""Enforcement of the cap and the quota: whether jobs may be submitted, and the time limit of each."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from qnngp_pl.backends.remote.cost_model import CostEstimate, CostModel
from qnngp_pl.backends.remote.job_manager import JobManager
from qnngp_pl.backends.remote.service import RESUME_HINT, call_with_retries
from qnngp_pl.backends.remote.states import OPEN_STATES, AttemptState
from qnngp_pl.exceptions import Stopped

TIME_LIMIT_MARGIN = 1.1
"""The minimum ratio of a job's time limit to its prediction. A job that reaches its limit is charged for no result."""

OVERRUN_FACTOR = 4
"""The multiple of its prediction that a job may run for, budget permitting. Too tight a limit wastes the whole job."""

OVERRUN_SECONDS = 30
"""The seconds added to that multiple, which protect a short job from overheads that the prediction misses."""

ROUNDING_TOLERANCE_SECONDS = 1e-9
"""The tolerance that keeps floating-point error from changing a whole number of seconds when it is rounded."""


class BudgetExceededError(Stopped):
    """Work does not fit under the cap or the quota, and none of it was sent."""


class BudgetStatus(NamedTuple):
    """The cap, usage and quota in QPU seconds, and the cost model.

    Attributes:
        max_qpu_seconds: the cap on all jobs in the job store
        committed_seconds: the seconds that they have used, or may still use
        quota_seconds: the remainder of the instance's limit; infinite if it is unknown
        cost_model: the model fitted to the usage so far
    """

    max_qpu_seconds: float
    committed_seconds: float
    quota_seconds: float
    cost_model: CostModel

    @property
    def remaining_seconds(self) -> float:
        """The QPU seconds that are available under both the cap and the quota."""
        return min(self.max_qpu_seconds - self.committed_seconds, self.quota_seconds)

    def create_exceeded_error(self, work_description: str, required_seconds: float) -> BudgetExceededError:
        """Create the error for work whose ``required_seconds`` exceed ``remaining_seconds``."""
        if self.quota_seconds < required_seconds:
            return BudgetExceededError(
                f"the instance's quota has {self.quota_seconds:.0f} QPU seconds left, "
                f"and {work_description} needs {required_seconds:.0f}. {RESUME_HINT}"
            )
        return BudgetExceededError(
            f"{work_description} needs {required_seconds:.0f} QPU seconds, "
            f"and {self.committed_seconds:.0f} of the cap of {self.max_qpu_seconds:g} are spent or "
            f"reserved. Everything so far is saved. To go on, raise max_qpu_seconds to at least "
            f"{math.ceil(self.committed_seconds + required_seconds)}"
        )


def add_margin(estimated_seconds: float) -> int:
    """Return the minimum time limit, in whole seconds, of a job of ``estimated_seconds``."""
    return math.ceil(TIME_LIMIT_MARGIN * estimated_seconds - ROUNDING_TOLERANCE_SECONDS)


def fetch_budget_status(
    max_qpu_seconds: float, job_manager: JobManager[Any], wait: bool, pending_keys: Collection[str] = ()
) -> BudgetStatus:
    """Return the budget status from the service's latest usage and quota.

    Args:
        max_qpu_seconds: the cap on all jobs in the job store
        job_manager: the manager that updates the job store
        wait: whether to search for lost jobs and wait for late usage. Until then a job counts at its limit
        pending_keys: keys whose intended attempts will be reused, and must not count twice
    """
    job_store = job_manager.job_store
    counted_attempts = [
        attempt
        for attempt in job_store.attempts
        if attempt.key not in pending_keys or attempt.state != AttemptState.INTENDED
    ]
    if wait:
        for attempt in counted_attempts:
            if attempt.state in OPEN_STATES:
                job_manager.release_reservation(attempt)
    job_manager.update_usage(wait)
    quota_seconds = call_with_retries(job_manager.client.fetch_quota).to_seconds(job_store.seconds_per_unit)
    unbilled_seconds = sum(attempt.time_limit * attempt.usages.count(None) for attempt in counted_attempts)
    return BudgetStatus(
        max_qpu_seconds,
        sum(attempt.committed_seconds for attempt in counted_attempts),
        max(quota_seconds - unbilled_seconds, 0),
        job_store.cost_model,
    )


def allocate_time_limits(
    costs: dict[str, CostEstimate], max_qpu_seconds: float, max_job_seconds: float, job_manager: JobManager[Any]
) -> dict[str, int]:
    """Return each job's time limit in QPU seconds, such that the cap and the quota hold even if all reach it.

    Raises:
        BudgetExceededError: If the jobs do not fit.
    """
    for wait in (False, True):
        budget = fetch_budget_status(max_qpu_seconds, job_manager, wait, costs)
        predictions = {key: budget.cost_model.predict_seconds(cost) for key, cost in costs.items()}
        required_seconds = sum(map(add_margin, predictions.values()))
        if required_seconds <= budget.remaining_seconds:
            break
    else:
        raise budget.create_exceeded_error("the next job", required_seconds)
    limits = {}
    for key, predicted_seconds in predictions.items():
        allocated_seconds = budget.remaining_seconds * add_margin(predicted_seconds) / required_seconds
        max_overrun_seconds = OVERRUN_FACTOR * predicted_seconds + OVERRUN_SECONDS
        limits[key] = int(min(allocated_seconds + ROUNDING_TOLERANCE_SECONDS, max_overrun_seconds, max_job_seconds))
    return limits
