"""Construction of an experiment from a config: dataset, circuit, layout, prediction and shot schedule."""

from dataclasses import replace

import numpy as np

from qnngp_pl import limits
from qnngp_pl.backends import select
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.noise import find_circuit_layout
from qnngp_pl.config import ansatz_loader
from qnngp_pl.config.loader import ConfigSource
from qnngp_pl.config.sections import Config
from qnngp_pl.data import loading
from qnngp_pl.data.dataset import Dataset
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.hardware.disjoint_layouts import Layout, find_disjoint_layouts
from qnngp_pl.runs.experiment import Experiment, build_loss, build_optimizer, create_backend, get_measured_steps
from qnngp_pl.runs.planning.cost_estimate import RunCostEstimator
from qnngp_pl.runs.planning.shot_budget import allocate_shot_budget
from qnngp_pl.runs.planning.stored_circuit import (
    find_stored_experiment,
    has_same_setup,
    restore_ansatz,
    restore_notation,
)
from qnngp_pl.runs.planning.tuning import describe_overfitting, tune_frequency
from qnngp_pl.theory.bounds.diagnosis import diagnose_process
from qnngp_pl.theory.kernels.exact import kernels
from qnngp_pl.theory.prediction import check_uniform_weights
from qnngp_pl.theory.shot_noise import ShotVariances
from qnngp_pl.training.plan import TrainingPlan, build_training_plan
from qnngp_pl.training.shot_policies import Shots
from qnngp_pl.training.trainer import check_plan_runnable

MAX_RECORD_VALUES_PER_STEP = 16
"""The maximum number of values recorded per step and network, including tracking."""

FLOAT_BYTES = 8.0

MAX_AUDITED_EXECUTIONS = 5_000_000
"""The maximum executions at which a simulated chip is audited: half an hour of QPU time, and 100 MB of bits."""


def check_result_size(config: Config, output_count: int, label_count: int, source: ConfigSource) -> None:
    """Reject an ensemble whose results exceed the memory or file size limits.

    Each network has ``output_count`` measured outputs, of which ``label_count`` are trained.
    """
    network_count = config.ensemble.networks
    sample_bytes = FLOAT_BYTES * network_count * output_count * len(get_measured_steps(config))
    record_bytes = FLOAT_BYTES * network_count * MAX_RECORD_VALUES_PER_STEP * config.training.steps
    training_output_bytes = FLOAT_BYTES * network_count * label_count * config.training.steps
    with source.add_error_location("ensemble.networks"):
        limits.check_memory(
            "the training outputs of all networks and steps", training_output_bytes, limits.MAX_STORED_ARRAY_BYTES
        )
        limits.check_memory("the samples of all networks", sample_bytes, limits.MAX_STORED_ARRAY_BYTES)
        limits.check_memory(
            "the samples and records of all networks", sample_bytes + record_bytes + training_output_bytes
        )


def _find_tile_layouts(config: Config, ansatz: Ansatz, chip: Chip | None) -> tuple[Layout, ...]:
    """Return the layouts of tiled networks, or () if tiling is disabled or only one network fits on ``chip``."""
    if chip is None or not config.device.side_by_side:
        return ()
    layouts = find_disjoint_layouts(chip, ansatz.qubits, tuple(ansatz.circuit.pairs))[: config.ensemble.networks]
    return tuple(layouts) if len(layouts) > 1 else ()


def _has_raw_shots(estimator: RunCostEstimator) -> bool:
    """Return whether every shot is sampled and stored: on a QPU, and on a simulated chip within the size limits."""
    config = estimator.config
    plan = estimator.plan
    if config.device.capabilities.is_paid or plan.chip is None or plan.shots.exact:
        return config.device.capabilities.is_paid
    measurement_executions = len(plan.inputs) * len(get_measured_steps(config)) * (estimator.sample_shots or 0)
    executions = config.ensemble.networks * (measurement_executions + plan.executions(plan.expected_schedule))
    if config.rehearsal.get_changed_keys() or estimator.layouts:
        limits.check_limit(
            "the executions of a rehearsal with faults or side by side", executions, limits.MAX_STORED_SHOTS
        )
        return True
    return executions <= MAX_AUDITED_EXECUTIONS


def _resolve_chip(config: Config, repeated_experiment: Experiment | None, chip_override: Chip | None) -> Chip | None:
    """Return the chip to plan for. A QPU always uses its current calibration.

    A simulation that repeats a stored run uses that run's calibration, and needs no account.
    """
    if repeated_experiment and not config.device.capabilities.is_paid:
        return repeated_experiment.plan.chip
    if not config.device.backend:
        return chip_override
    chip = chip_override or select.create_provider(config.device.model_dump()).fetch_chip()
    return replace(chip, is_twirled=True) if config.device.twirling and config.device.capabilities.is_paid else chip


def _precompute_shot_noise(plan: TrainingPlan, config: Config) -> TrainingPlan:
    """Return ``plan`` with the required single-shot variances computed, so that they can be stored."""
    has_shots = config.shots.policy != "exact"
    if plan.noise is None or not (has_shots or config.shots.measurement):
        return replace(plan, noise=None)
    jacobian = plan.noise.jacobian if has_shots and plan.steps else np.zeros((plan.n, plan.ansatz.outputs.output_count))
    return replace(plan, noise=ShotVariances(plan.noise.output, jacobian))


def _bound_smallest_shot_count(config: Config, ansatz: Ansatz, training_row_count: int) -> float | None:
    """Return an upper bound on the run's smallest shot count that needs no kernel, or None if it takes no shots."""
    shots, steps = config.shots, config.training.steps
    if shots.policy == "exact":
        return shots.measurement
    shot_counts = [shots.measurement, *((shots.residual, shots.jacobian) if steps else ())]
    if steps and isinstance(shots.budget, float):
        circuit_count = config.ensemble.networks * steps * training_row_count * ansatz.circuits_per_gradient
        shot_counts.append(int(shots.budget / max(circuit_count, 1)) + 1)
    return min(filter(None, shot_counts), default=np.inf)


def _check_theorem_applies(plan: TrainingPlan, config: Config) -> None:
    """Check the theorem policy's hypotheses, which need only the kernels, before the shot variances are computed."""
    if config.shots.policy != "theorem" or not plan.steps:
        return
    try:
        plan.bound.check_hypotheses()
    except InputError as error:
        raise InputError(f"{error}. To train without shots on a simulator, set shots.policy: exact") from None


def _resolve_frequency(config: Config, source: ConfigSource, chip: Chip | None, dataset: Dataset) -> float | None:
    """Return the tuned frequency if ``ansatz.frequency`` is "auto", otherwise None."""
    if config.ansatz.frequency != "auto":
        return None
    inputs = dataset.scale_inputs(dataset.x[: dataset.train_count])
    ansatz, _ = ansatz_loader.build_ansatz(config, source.directory, chip, inputs, dataset.output_count)
    return tune_frequency(config, ansatz, inputs, dataset.labels)


def build_experiment(
    config: Config, source: ConfigSource, sweep_point_count: int = 1, chip: Chip | None = None
) -> Experiment:
    """Build the experiment that ``config`` describes.

    ``sweep_point_count`` is the number of runs that share the QPU cap. ``chip`` overrides ``device.backend``.
    """
    loss = build_loss(config.training)
    with source.add_error_location("data"):
        dataset, data_notes = loading.load_dataset(config.data, source.directory, config.seed, loss)
    dataset = restore_notation(dataset, config, source)
    inputs = dataset.scale_inputs(dataset.x)
    check_result_size(config, len(dataset.y), len(dataset.labels), source)
    with source.add_error_location("training.loss"):
        if dataset.output_count > 1 and config.training.loss == "regularised":
            raise InputError(f"the {loss.name} loss takes one label per row, but the data has {dataset.output_count}")
    with source.add_error_location("ansatz"):
        stored_experiment = find_stored_experiment(config, source, dataset)
    repeated_experiment = stored_experiment if stored_experiment and has_same_setup(stored_experiment, config) else None
    with source.add_error_location("device.backend"):
        chip = _resolve_chip(config, repeated_experiment, chip)
    backend = create_backend(config, chip)
    with source.add_error_location("ansatz"):
        if stored_experiment:
            ansatz = restore_ansatz(stored_experiment, config, source, inputs)
            sources, frequency = stored_experiment.sources, stored_experiment.frequency
        else:
            frequency = _resolve_frequency(config, source, chip, dataset)
            ansatz, sources = ansatz_loader.build_ansatz(
                config, source.directory, chip, inputs, dataset.output_count, frequency or 1.0
            )
        # Another calibration would give another layout.
        tile_layouts = (
            repeated_experiment.tile_layouts if repeated_experiment else _find_tile_layouts(config, ansatz, chip)
        )
        if chip is not None:
            # The layout is stored in the circuit, so that a resumed run uses the same physical qubits.
            ansatz = ansatz.with_layout(tile_layouts[0] if tile_layouts else find_circuit_layout(ansatz.circuit, chip))
        backend.check_circuit(
            ansatz.measured_circuit.circuit, _bound_smallest_shot_count(config, ansatz, dataset.train_count)
        )
    with source.add_error_location("training.steps"):
        if config.training.steps:
            check_uniform_weights(ansatz)
    with source.add_error_location("ansatz", eta0="training.eta0"):
        exact_plan = build_training_plan(
            ansatz,
            inputs,
            dataset.labels,
            steps=config.training.steps,
            shots=Shots("exact"),
            eta0=config.training.eta0,
            loss=loss,
            optimizer=build_optimizer(config.training),
            chip=chip,
            compute_normalization=loss.compute_normalization,
        )
    with source.add_error_location("shots.budget" if config.shots.budget else "shots"):
        _check_theorem_applies(exact_plan, config)
        estimator = allocate_shot_budget(
            RunCostEstimator(config, _precompute_shot_noise(exact_plan, config), None, tile_layouts), sweep_point_count
        )
        plan = estimator.plan
        check_plan_runnable(plan, backend, config.ensemble.networks)
        has_raw_shots = _has_raw_shots(estimator)
    return Experiment(
        config=config,
        dataset=dataset,
        data_notes=data_notes._replace(notes=[*data_notes.notes, *describe_overfitting(plan)]),
        sources=sources,
        plan=plan,
        ideal_kernels=None if chip is None else kernels(plan.ansatz, inputs),
        budget_per_network=plan.shots.budget and plan.shots.budget / config.ensemble.networks,
        sample_shots=estimator.sample_shots,
        diagnosis=diagnose_process(plan.ansatz, plan.process),
        tile_layouts=tile_layouts,
        has_raw_shots=has_raw_shots,
        frequency=frequency,
        function_reference=ansatz_loader.resolve_function(config.ansatz.function, source.directory),
        source_normalization=ansatz.normalization,
    )
