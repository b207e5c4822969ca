"""The execution loop: a schedule selects the next shard, and an executor runs its stage.

The schedules are in ``local`` (simulations) and ``remote`` (paid runs and their replay). The executors are
``execute_locally`` here and ``distributed.execute_on_cluster``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.backends.base import Backend
from qnngp_pl.backends.recording import RecordingBackend
from qnngp_pl.backends.remote.budget import BudgetExceededError
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage.shard import Shard
from qnngp_pl.training.ensemble_executor import EnsembleExecutor
from qnngp_pl.training.tracking import compute_tracking_record
from qnngp_pl.training.trainer import Trainer
from qnngp_pl.utils.rng import RandomStream, StreamPurpose


class ShardRunner:
    """Runs the stages of one experiment's shards. Results depend only on the seed, the network and the step."""

    def __init__(self, experiment: Experiment, backend: Backend) -> None:
        self._experiment = experiment
        self._stream = RandomStream(experiment.config.seed)
        self._recorder = RecordingBackend(backend, experiment.tile_layouts) if experiment.has_raw_shots else None
        self._measurement_executor = EnsembleExecutor(
            experiment.plan.ansatz, experiment.plan.inputs, self._recorder or backend
        )
        self._trainer = Trainer(experiment.plan, self._recorder or backend, self._stream)

    def run_stage(self, shard: Shard, save_record: Callable[[ShotRecord], None]) -> Shard:
        """Return ``shard`` after its next stage, passing each raw shot record to ``save_record`` as it is produced."""
        experiment = self._experiment
        step = shard.stage
        if step in experiment.measured_steps:
            stream = self._stream.derive_child(StreamPurpose.MEASUREMENT, step)
            samples = self._measurement_executor.compute_outputs(
                shard.weights, experiment.sample_shots, stream, shard.first_network
            )
            shard = replace(shard, samples=(*shard.samples, samples))
            if self._recorder:
                save_record(
                    ShotRecord.from_raw_shots(
                        step, "measurement", shard.first_network, shard.weights, self._recorder.pop_recorded_shots()
                    )
                )
        if shard.initial_weights is not None:
            tracking_record = compute_tracking_record(
                self._measurement_executor.exact_executor,
                experiment.plan.process,
                shard.initial_weights,
                shard.weights,
                step,
            )
            shard = replace(shard, tracking_records=(*shard.tracking_records, tracking_record))
        if step < experiment.plan.steps:
            weights = np.array(shard.weights, float)
            state = shard.optimizer_state or experiment.plan.optimizer.init_state(weights)
            weights, state, record = self._trainer.run_step(weights, state, step, shard.first_network)
            if self._recorder:
                outputs, *shifted = self._recorder.pop_recorded_shots()
                save_record(ShotRecord.from_raw_shots(step, "outputs", shard.first_network, shard.weights, [outputs]))
                save_record(ShotRecord.from_raw_shots(step, "shifted", shard.first_network, shard.weights, shifted))
            shard = replace(shard, weights=weights, optimizer_state=state, history=(*shard.history, record))
        return replace(shard, stage=step + 1)


class Schedule(ABC):
    """The policy that selects the next shard to run and stores its result."""

    @abstractmethod
    def take_next(self) -> Shard | None:
        """Return a shard that is ready for its next stage, or None if none is ready until a running stage ends."""

    @abstractmethod
    def save_result(self, shard: Shard) -> None:
        """Accept a shard that has just finished a stage."""

    def withdraw_stage(self) -> bool:
        """Withdraw a stage that exceeded the budget, if possible, and return whether to continue."""
        return False


type Executor = Callable[[Schedule], Generator[Shard]]
"""A generator function that takes shards from a schedule until it is exhausted, and yields each after one stage."""


def execute_locally(
    runner: ShardRunner, save_record: Callable[[ShotRecord], None], schedule: Schedule
) -> Generator[Shard]:
    """Run one stage at a time in this process."""
    while (shard := schedule.take_next()) is not None:
        yield runner.run_stage(shard, save_record)


def run_schedule(schedule: Schedule, executor: Executor, on_saved: Callable[[Shard], None] = lambda _: None) -> None:
    """Run every stage of ``schedule`` on ``executor``, and call ``on_saved`` with each result."""
    while True:
        try:
            with closing(executor(schedule)) as results:
                for shard in results:
                    schedule.save_result(shard)
                    on_saved(shard)
            return
        except BudgetExceededError:
            if not schedule.withdraw_stage():
                raise
