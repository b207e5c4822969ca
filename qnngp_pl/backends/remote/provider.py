"""The interface through which runs estimate, budget and cancel the work of a paid device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from qnngp_pl.backends.base import ExecutionTask
from qnngp_pl.backends.remote.budget import BudgetStatus, fetch_budget_status
from qnngp_pl.backends.remote.cost_model import DEFAULT_EXECUTION_SECONDS, CostEstimate, CostModel
from qnngp_pl.backends.remote.job_manager import JobManager
from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore
from qnngp_pl.backends.remote.service import JobClient, check_instance
from qnngp_pl.backends.remote.states import JobState
from qnngp_pl.circuits.circuit import Circuit, PickleFieldsMixin
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils import files


@dataclass(frozen=True, eq=False)
class Provider[ClientType: JobClient](PickleFieldsMixin, ABC):
    """The account, prices and jobs of one QPU. It connects on first use, and a pickled copy holds no credentials.

    Attributes:
        qpu_name: The name of the QPU, such as "ibm_fez".
        account: The name of a saved account, or None for the default.
        max_qpu_seconds: The hard cap on the QPU time of all the jobs in ``job_directory``.
        is_twirled: Whether the service is requested to twirl gates and measurements.
        job_directory: The directory of the job store. Estimates and calibrations do not need it.
    """

    qpu_name: str
    account: str | None = None
    max_qpu_seconds: float = math.inf
    is_twirled: bool = False
    job_directory: Path = Path()

    max_job_executions: ClassVar[float]
    """The maximum shot count of one job, summed over rows."""

    @property
    def shot_multiple(self) -> int:
        """The number that shot counts must be multiples of."""
        return 1

    @abstractmethod
    def create_client(self, qpu_name: str, preferred_instance: str) -> ClientType:
        """Log in. ``preferred_instance`` is the digest of the instance to use if the account names none, or ""."""

    @abstractmethod
    def estimate_cost(self, tasks: Sequence[ExecutionTask], chip: Chip, cost_model: CostModel) -> CostEstimate:
        """Estimate, without a connection, the jobs that would run ``tasks`` most cheaply under ``cost_model``."""

    def estimate_execution_seconds(self, circuit: Circuit, chip: Chip | None) -> float:
        """Estimate, without a connection, the QPU time of one shot."""
        return DEFAULT_EXECUTION_SECONDS

    @cached_property
    def _clients(self) -> dict[tuple[str, str], ClientType]:
        return {}

    def get_client(self, instance: str = "", qpu_name: str = "") -> ClientType:
        """Return the connection that prefers ``instance``, and log in if there is none yet."""
        qpu_name = qpu_name or self.qpu_name
        if (qpu_name, instance) not in self._clients:
            client = self.create_client(qpu_name, instance)
            self._clients[qpu_name, instance] = self._clients[qpu_name, client.instance] = client
        return self._clients[qpu_name, instance]

    def fetch_chip(self) -> Chip:
        """Fetch the QPU's latest calibration."""
        return self.get_client().fetch_chip()

    def create_job_manager(self, job_store: JobStore) -> JobManager[ClientType]:
        """Create a manager for ``job_store``, whose lock the caller holds."""
        return JobManager(self.get_client(job_store.latest_instance), job_store)

    def get_budget(self, wait: bool) -> BudgetStatus:
        """Return the budget status. With ``wait``, wait for usage that the service reports late."""
        with files.lock_directory(self.job_directory):
            return fetch_budget_status(
                self.max_qpu_seconds, self.create_job_manager(JobStore(self.job_directory)), wait
            )

    def get_charged_seconds(self, owner: str) -> float | None:
        """Return the QPU seconds of ``owner``'s jobs, or None if some are still unreported after a short wait."""
        with files.lock_directory(self.job_directory):
            job_store = JobStore(self.job_directory)
            if job_store.get_charged_seconds(owner) is None:
                self.create_job_manager(job_store).update_usage(wait=True)
            return job_store.get_charged_seconds(owner)

    def list_open_jobs(self, owner: str | None = None) -> list[JobAttempt]:
        """Return the attempts that the service may still be working on, of ``owner`` or of all. It takes no lock."""
        attempts = JobStore(self.job_directory).attempts
        return [attempt for attempt in attempts if attempt.is_unsettled and owner in (None, attempt.owner)]

    def fetch_job_states(self, attempt: JobAttempt) -> dict[str, JobState]:
        """Fetch the states of an attempt's job and of any other job with its tag, by job id."""
        client = self.get_client(attempt.instance, attempt.qpu_name)
        check_instance(client, attempt.instance)
        # An attempt whose submission got no response has no job id, and only its tag finds the job.
        job_ids = filter(None, [attempt.job_id, *client.find_jobs(attempt.tag)])
        return {job_id: client.fetch_state(job_id) for job_id in dict.fromkeys(job_ids)}

    def cancel_job(self, attempt: JobAttempt, job_id: str) -> bool:
        """Cancel one of an attempt's jobs, or return False if its state no longer allows that."""
        return self.get_client(attempt.instance, attempt.qpu_name).cancel_job(job_id)
