"""A second paid device, defined in this file and one registry entry, is priced, capped and cancelled by runs."""

import numpy as np
import pytest

import qnngp_pl as qg
from qnngp_pl.backends.base import count_total_executions
from qnngp_pl.backends.lightcone import LightConeBackend
from qnngp_pl.backends.registry import BACKEND_REGISTRY, BackendCapabilities, RegistryEntry
from qnngp_pl.backends.remote import timeouts
from qnngp_pl.backends.remote.budget import allocate_time_limits
from qnngp_pl.backends.remote.cost_model import CostEstimate
from qnngp_pl.backends.remote.job_store import JobAttempt, JobStore, RawResult
from qnngp_pl.backends.remote.provider import Provider
from qnngp_pl.backends.remote.service import InstanceQuota, JobUsage
from qnngp_pl.backends.remote.states import JobState, JobStatus
from tests.support.runs import TINY_CONFIG, run_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_report")]

SECONDS_PER_JOB = 7.0
CONFIG = TINY_CONFIG | {"device": {"name": "memory", "backend": "memory_qpu", "max_qpu_seconds": 100}}


class MemoryClient:
    instance = "memory"
    plan_name = "in-memory"
    is_free = True

    def __init__(self):
        self.statuses = {}
        self.new_job_status = JobStatus.DONE

    def submit(self, tag, limit):
        self.statuses[tag] = self.new_job_status
        return tag

    def fetch_chip(self):
        return qg.chip("fake_guadalupe")

    def fetch_quota(self):
        return InstanceQuota(500.0, None)

    def find_jobs(self, tag):
        return [tag]

    def fetch_state(self, job_id):
        return JobState(self.statuses[job_id])

    def fetch_usage(self, job_id):
        return JobUsage(SECONDS_PER_JOB, None)

    def download_result(self, job_id):
        return RawResult("{}", "memory")

    def cancel_job(self, job_id):
        self.statuses[job_id] = JobStatus.CANCELLED
        return True


class MemoryProvider(Provider):
    max_job_executions = 1e6
    client = None

    def create_client(self, qpu_name, preferred_instance):
        return self.client

    def estimate_cost(self, tasks, chip, cost_model):
        return CostEstimate(sum(len(task.angles) for task in tasks), count_total_executions(tasks), 1, SECONDS_PER_JOB)


class MemoryBackend(LightConeBackend):
    """Bills one job for each call, and takes the shots from the simulator."""

    capabilities = BackendCapabilities(is_paid=True)

    def __init__(self, chip, seed, *, max_qpu_seconds, record, **options):
        super().__init__(chip, seed)
        self.provider = MemoryProvider("memory_qpu", None, max_qpu_seconds, False, record)

    def run_tasks(self, tasks):
        job_store = JobStore(self.provider.job_directory)
        manager = self.provider.create_job_manager(job_store)
        key = str(len(job_store.attempts))
        cost = self.provider.estimate_cost(tasks, self.chip, job_store.cost_model)
        limit = allocate_time_limits({key: cost}, self.provider.max_qpu_seconds, 60, manager)[key]
        attempt = JobAttempt(
            key, 0, "memory_qpu", "memory", cost.execution_count, cost.seconds, limit, row_count=cost.row_count
        )
        manager.submit_job(attempt, manager.client.submit)
        if not manager.refresh_status(attempt).is_final:
            raise qg.Stopped("the job is queued")
        manager.fetch_result(attempt, lambda raw_result: ([np.zeros(1)], []))
        return super().run_tasks(tasks)


@pytest.fixture
def client(monkeypatch):
    registry_entry = RegistryEntry(
        f"{__name__}:MemoryBackend", MemoryBackend.capabilities, f"{__name__}:MemoryProvider"
    )
    monkeypatch.setitem(BACKEND_REGISTRY, "memory", registry_entry)
    monkeypatch.setattr(MemoryProvider, "client", MemoryClient())
    monkeypatch.setattr(timeouts, "RATE_LIMIT_WINDOW", 0)
    return MemoryProvider.client


def test_run_uses_prices_and_usage_of_registered_provider(client, tmp_path):
    with pytest.raises(qg.InputError, match="3 jobs on memory_qpu: 21 QPU seconds on the in-memory plan"):
        qg.run(CONFIG, tmp_path / "unconfirmed")
    with pytest.raises(qg.InputError, match="over the cap of 20"):
        qg.run(CONFIG, tmp_path / "capped", {"device.max_qpu_seconds": 20}, yes=True)
    assert not client.statuses

    run = qg.run(CONFIG, tmp_path / "run", yes=True)
    assert len(client.statuses) == 3
    assert run.summary["qpu_seconds"] == 3 * SECONDS_PER_JOB


def test_cancel_reaches_open_job_of_registered_provider(client, tmp_path, capsys):
    client.new_job_status = JobStatus.QUEUED
    with pytest.raises(qg.Stopped, match="queued"):
        qg.run(CONFIG, tmp_path, yes=True)
    assert "on memory_qpu: queued" in run_command(capsys, "status", tmp_path)[1]
    assert run_command(capsys, "cancel", tmp_path)[0] == 0
    assert list(client.statuses.values()) == [JobStatus.CANCELLED]
