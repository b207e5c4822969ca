"""Execution of shards on a Dask cluster. Only the client writes files, so workers need no shared disk."""

import pickle
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.exceptions import InputError, Stopped
from qnngp_pl.runs.execution.shard_runner import Schedule, ShardRunner
from qnngp_pl.runs.experiment import Experiment, create_backend
from qnngp_pl.runs.storage.shard import Shard

if TYPE_CHECKING:
    from distributed import Client, Future

MIN_SHARD_COUNT = 32
"""The minimum shard count, given enough networks, so that a small ensemble still occupies a whole cluster."""

TASKS_PER_THREAD = 2
"""The tasks submitted per cluster thread: one running and one queued."""

POLL_INTERVAL_SECONDS = 1.0
"""The interval between counts of the cluster's threads, which bounds the idle time of a new worker."""

EXPERIMENT_CACHE_SIZE = 2
"""The experiments cached per Dask process, so that two runs can share a cluster without recompiling."""


@lru_cache(maxsize=EXPERIMENT_CACHE_SIZE)
def _unpickle_experiment(pickled_experiment: bytes) -> Experiment:
    """Unpickle an experiment once per Dask process, so that its compiled circuit is reused."""
    return pickle.loads(pickled_experiment)


def _run_stage(pickled_experiment: bytes, shard: Shard) -> tuple[Shard, list[ShotRecord]]:
    """Run one stage of ``shard`` on a Dask worker, and return the updated shard and its raw shot records."""
    experiment = _unpickle_experiment(pickled_experiment)
    records: list[ShotRecord] = []
    runner = ShardRunner(experiment, create_backend(experiment.config, experiment.plan.chip))
    return runner.run_stage(shard, records.append), records


def _connect_to_scheduler(address: str) -> Client:
    """Return a client of the scheduler at ``address``, without replacing Dask's default client."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: install qnngp_pl with its dask extra") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Stopped(f"cannot reach the Dask scheduler at {address}: {error}") from None


def execute_on_cluster(
    address: str, experiment: Experiment, save_record: Callable[[ShotRecord], None], schedule: Schedule
) -> Generator[Shard]:
    """Run stages on a cluster. Dask repeats the stages of a worker that dies.

    Args:
        address: The address of the Dask scheduler.
        experiment: The experiment to run.
        save_record: The callback that receives each raw shot record.
        schedule: The source of shards, polled only when the cluster has a free task slot.

    Yields:
        Each shard after one stage, in the order in which the stages end.
    """
    with _connect_to_scheduler(address) as client:
        from distributed import KilledWorker, wait

        # A task's result, unlike scattered data, is recomputed if the worker that holds it dies.
        pickled_experiment = client.submit(bytes, pickle.dumps(experiment))

        def submit_stage(shard: Shard) -> Future:
            return client.submit(_run_stage, pickled_experiment, shard, pure=False)

        running: set[Future] = set()
        while True:
            # A cluster may have no workers yet, and may gain some at any time.
            free_slot_count = TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1) - len(running)
            running.update(map(submit_stage, islice(iter(schedule.take_next, None), max(free_slot_count, 0))))
            if not running:
                return
            with suppress(TimeoutError), client.as_current():
                wait(running, POLL_INTERVAL_SECONDS, return_when="FIRST_COMPLETED")

            for future in [future for future in running if future.done()]:
                running.remove(future)
                try:
                    shard, records = future.result()
                except KilledWorker as error:
                    raise Stopped(
                        f"Dask workers died repeatedly on one stage: {error}. Finished steps are saved"
                    ) from None
                for record in records:
                    save_record(record)
                yield shard
