"""Loading of a run's available results: its finished networks, or else the training outputs measured so far."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.evaluation.thresholds import MIN_NETWORK_COUNT
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.shard import HISTORY_AXIS, TRACKED_AXIS
from qnngp_pl.theory.shot_noise import ShotVariances
from qnngp_pl.training.records import TRAINING_OUTPUTS

UNFINISHED_RUN_HINT = "Run it again to go on, or end it where it stands with `qnngp close`"

WEIGHT_VARIABLES = ["weights", "initial_weights"]


class UnfinishedRunError(InputError):
    """The requested result needs a step that the run has not completed."""


class AvailableResults:
    """The measured results of an ``experiment``, read from its networks' stored ``arrays``.

    If ``is_interim``, training is unfinished. Then only the training inputs are observed, up to the last step that ran.

    Attributes:
        network_indices: the index of each network in the ensemble
        arrays: the records of the observed steps, without weights
        observations: the measured outputs, in the network's units
        plan: the training up to the last observed step, at the observed inputs
        dataset: the observed rows
        ideal_kernels: on a chip, the kernels at the observed inputs without its noise
    """

    def __init__(self, experiment: Experiment, arrays: xr.Dataset, is_interim: bool = False) -> None:
        """Read the observations from ``arrays``, and restrict an interim run to them."""
        self.experiment = experiment
        self.is_interim = is_interim
        self.network_indices: np.ndarray = arrays["network"].values
        self.arrays = arrays
        self.plan = experiment.plan
        self.dataset = experiment.dataset
        self.ideal_kernels = experiment.ideal_kernels
        self.observations = self._read_interim_observations() if is_interim else self._read_final_observations()
        if is_interim:
            self._restrict_to_observations()

    def _read_final_observations(self) -> Observations:
        experiment = self.experiment
        samples: dict[float, np.ndarray] = dict(
            zip(experiment.measured_steps, self.arrays["samples"].values, strict=True)
        )
        has_initial_outputs = experiment.has_measured_initial_outputs or experiment.sample_shots is None
        return Observations(
            samples=samples,
            sample_shots=experiment.sample_shots,
            initial_outputs=samples.get(0) if has_initial_outputs else None,
            initial_shots=experiment.sample_shots if experiment.has_measured_initial_outputs else None,
            training_outputs=self.arrays[TRAINING_OUTPUTS].values if TRAINING_OUTPUTS in self.arrays else None,
            is_from_qpu=experiment.config.device.capabilities.is_paid,
        )

    def _read_interim_observations(self) -> Observations:
        """Take the training outputs of the last step that ran as the samples."""
        training_outputs = self.arrays[TRAINING_OUTPUTS].values
        last_step = len(training_outputs) - 1
        schedule = self.experiment.plan.schedule
        return Observations(
            samples={last_step: training_outputs[last_step]},
            sample_shots=None if schedule is None else int(schedule[last_step, 0]),
            training_outputs=training_outputs[:last_step],
            is_from_qpu=self.experiment.config.device.capabilities.is_paid,
        )

    def _restrict_to_observations(self) -> None:
        """Drop the steps and inputs that have no observation from ``arrays``, ``plan``, ``dataset`` and the kernels."""
        plan = self.plan
        last_step = int(self.observations.last_step)
        self.arrays = self.arrays.drop_dims(["time", TRACKED_AXIS], errors="ignore").isel(
            {HISTORY_AXIS: slice(last_step)}
        )
        self.plan = replace(
            plan,
            steps=last_step,
            schedule=None if plan.schedule is None else plan.schedule[:last_step],
            inputs=plan.training_inputs,
            kernels=plan.kernels.first(plan.n),
            noise=plan.noise and ShotVariances(plan.noise.output[: plan.n], plan.noise.jacobian),
        )
        self.dataset = replace(self.dataset, rows=self.dataset.rows[: plan.examples], grid_count=0)
        self.ideal_kernels = self.ideal_kernels and self.ideal_kernels.first(plan.n)

    @cached_property
    def samples_by_step(self) -> dict[int, np.ndarray]:
        """The samples in the data's units, in shape (networks, inputs times outputs)."""
        return {int(step): self.dataset.unscale_outputs(samples) for step, samples in self.observations.samples.items()}


def _concatenate_shards(shards: list[xr.Dataset]) -> xr.Dataset:
    """Concatenate ``shards`` by network, keeping the variables that all have. Earlier releases stored fewer."""
    common_names = [
        name for name in shards[0].data_vars if name != "stage" and all(name in shard_arrays for shard_arrays in shards)
    ]
    return xr.concat([shard[common_names] for shard in shards], "network")


def load_available_results(directory: RunDirectory, experiment: Experiment) -> AvailableResults:
    """Load the finished networks if there are enough, and otherwise those at the most advanced stage."""
    shards = [shard.drop_vars(WEIGHT_VARIABLES, errors="ignore") for shard in directory.iter_shard_arrays(experiment)]
    finished = [shard for shard in shards if shard["stage"] > experiment.plan.steps]
    finished_count = sum(shard.sizes["network"] for shard in finished)
    if finished_count >= MIN_NETWORK_COUNT:
        return AvailableResults(experiment, _concatenate_shards(finished))
    leading_shards = [shard for shard in shards if shard["stage"] == shards[0]["stage"] and TRAINING_OUTPUTS in shard]
    has_trained = bool(leading_shards) and leading_shards[0].sizes[HISTORY_AXIS] > 1
    if has_trained and sum(shard.sizes["network"] for shard in leading_shards) >= MIN_NETWORK_COUNT:
        return AvailableResults(experiment, _concatenate_shards(leading_shards), is_interim=True)
    raise UnfinishedRunError(
        f"{directory.path} is unfinished: {finished_count} of {experiment.network_count} networks are done. "
        f"{UNFINISHED_RUN_HINT}"
    )
