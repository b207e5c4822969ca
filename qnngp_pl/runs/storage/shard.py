"""A range of networks that is trained together and stored as one file in a run's ``networks`` directory."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import xarray as xr

from qnngp_pl.optimization.optimizers import OptimizerState
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.training.records import StepRecord, stack_records

HISTORY_AXIS = "step"
TRACKED_AXIS = "tracked_step"
OPTIMIZER_PREFIX = "optimizer_"

MAX_SHARD_WEIGHTS = 2_000_000
"""The maximum number of weights in a simulated shard, which limits its file to about 16 MB."""


def select_history(arrays: xr.Dataset, axis: str) -> StepRecord:
    """Return the variables of ``arrays`` that have the dimension ``axis``, by name."""
    return {str(name): array.values for name, array in arrays.items() if axis in array.dims}


def _split_into_records(arrays: xr.Dataset, axis: str) -> tuple[StepRecord, ...]:
    history = select_history(arrays, axis)
    return tuple({name: values[step] for name, values in history.items()} for step in range(arrays.sizes.get(axis, 0)))


@dataclass(frozen=True)
class Shard:
    """The state of consecutive networks at the same stage.

    Stage t measures and tracks step t, and then trains unless t is the last step.

    Attributes:
        first_network: The index of the first network.
        stage: The number of completed stages.
        weights: The filled slots, in shape (networks, P).
        initial_weights: The weights before training if ``training.track`` is set, otherwise None.
        samples: An array of shape (networks, inputs) per completed measurement, in the network's units.
        history: The record of each completed step.
        tracking_records: The exact tracked quantities of each completed stage.
        optimizer_state: The optimizer's state at ``weights``; empty before the first step, or if it is stateless.
    """

    first_network: int
    stage: int
    weights: np.ndarray
    initial_weights: np.ndarray | None = None
    samples: tuple[np.ndarray, ...] = ()
    history: tuple[StepRecord, ...] = ()
    tracking_records: tuple[StepRecord, ...] = ()
    optimizer_state: OptimizerState = field(default_factory=dict)

    def to_arrays(self) -> xr.Dataset:
        """Return the shard as the dataset that its file stores."""
        arrays = {"stage": ((), self.stage), "weights": (("network", "slot"), self.weights)}
        if self.initial_weights is not None:
            arrays["initial_weights"] = (("network", "slot"), self.initial_weights)
        for name, values in self.optimizer_state.items():
            arrays[OPTIMIZER_PREFIX + name] = (("network", "slot")[: values.ndim], values)
        if self.samples:
            arrays["samples"] = (("time", "network", "input"), np.array(self.samples))
        for axis, records in ((HISTORY_AXIS, self.history), (TRACKED_AXIS, self.tracking_records)):
            for name, values in stack_records(records).items():
                arrays[name] = ((axis, "network", "training_input")[: values.ndim], values)
        return xr.Dataset(arrays, {"network": np.arange(self.first_network, self.first_network + len(self.weights))})

    @classmethod
    def from_arrays(cls, arrays: xr.Dataset) -> Self:
        """Return the shard that ``to_arrays`` converted to ``arrays``."""
        return cls(
            first_network=int(arrays["network"][0]),
            stage=int(arrays["stage"]),
            weights=arrays["weights"].values,
            initial_weights=arrays["initial_weights"].values if "initial_weights" in arrays else None,
            samples=tuple(arrays["samples"].values) if "samples" in arrays else (),
            history=_split_into_records(arrays, HISTORY_AXIS),
            tracking_records=_split_into_records(arrays, TRACKED_AXIS),
            optimizer_state={
                name.removeprefix(OPTIMIZER_PREFIX): arrays[name].values
                for name in map(str, arrays)
                if name.startswith(OPTIMIZER_PREFIX)
            },
        )


def create_shard(experiment: Experiment, network_indices: range) -> Shard:
    """Return a shard of ``network_indices`` at stage 0, with their initial weights."""
    weights = experiment.draw_initial_weights(network_indices)
    return Shard(network_indices.start, 0, weights, weights if experiment.config.training.track else None)
