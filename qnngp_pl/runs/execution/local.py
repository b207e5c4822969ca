"""The schedule of a simulation: each shard runs all its stages, independently of the others."""

import math
import time
from collections import deque
from itertools import pairwise
from typing import override

from qnngp_pl.runs.execution.shard_runner import Schedule
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.shard import MAX_SHARD_WEIGHTS, Shard, create_shard

MAX_SAVE_TIME_FRACTION = 0.2
"""The maximum fraction of a simulation's time spent on checkpoints of unfinished shards."""


class SimulationSchedule(Schedule):
    """A schedule of the unfinished shards in network order.

    Networks that are not stored yet form new shards, at least ``min_shard_count`` if there are enough networks.
    """

    def __init__(self, directory: RunDirectory, experiment: Experiment, min_shard_count: int) -> None:
        self._directory = directory
        self._experiment = experiment
        self._started: deque[Shard] = deque()
        self._next_save_time = 0.0

        self._stored_stages: dict[range, int] = {}
        for arrays in directory.iter_shard_arrays(experiment):
            first_network = int(arrays["network"][0])
            self._stored_stages[range(first_network, first_network + arrays.sizes["network"])] = int(arrays["stage"])
        unfinished = [
            network_indices for network_indices, stage in self._stored_stages.items() if stage <= experiment.plan.steps
        ]
        unfinished += self._split_unstored_networks(min_shard_count)
        self._waiting = deque(sorted(unfinished, key=lambda network_indices: network_indices.start))

    def _split_unstored_networks(self, min_shard_count: int) -> list[range]:
        network_count = self._experiment.network_count
        max_size = MAX_SHARD_WEIGHTS // self._experiment.plan.ansatz.parameters
        shard_size = max(1, min(max_size, math.ceil(network_count / min_shard_count)))
        boundaries = {
            0,
            network_count,
            *(boundary for stored in self._stored_stages for boundary in (stored.start, stored.stop)),
        }
        return [
            range(first_network, min(first_network + shard_size, stop))
            for start, stop in pairwise(sorted(boundaries))
            if not any(start in stored for stored in self._stored_stages)
            for first_network in range(start, stop, shard_size)
        ]

    @override
    def take_next(self) -> Shard | None:
        if self._started:
            return self._started.popleft()
        if not self._waiting:
            return None
        network_indices = self._waiting.popleft()
        if network_indices not in self._stored_stages:
            self._directory.save_shard(create_shard(self._experiment, network_indices), self._experiment)
        return self._directory.load_shard(network_indices, self._experiment)

    @override
    def save_result(self, shard: Shard) -> None:
        is_finished = shard.stage > self._experiment.plan.steps
        if is_finished or time.monotonic() >= self._next_save_time:
            start_time = time.monotonic()
            self._directory.save_shard(shard, self._experiment)
            self._next_save_time = start_time + (time.monotonic() - start_time) / MAX_SAVE_TIME_FRACTION
        if not is_finished:
            self._started.append(shard)
