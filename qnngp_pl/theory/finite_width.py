"""The error of the infinite-width theory at a circuit's real width, predicted without training any network.

Untrained networks are drawn, and the empirical tangent kernel of each replaces the mean kernel in the linear dynamics.
The resulting change of the outputs is the error to first order. Nothing is fitted.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.noise import apply_chip_noise
from qnngp_pl.circuits.parameter_sets import assemble_jacobian, assemble_outputs, build_parameter_sets
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.statistics.gaussian import project_semidefinite
from qnngp_pl.theory.linear_model import LinearizedModel, ObservationIndex, OutputMoments
from qnngp_pl.utils.progress import log_progress
from qnngp_pl.utils.rng import RandomStream, StreamPurpose

FINITE_WIDTH_STREAM = RandomStream(0, (StreamPurpose.KERNEL, 2**16 + 1))
"""The random stream of the untrained draws. No ensemble and no sampled kernel shares it."""

MAX_CHUNK_ANGLES = 1_000_000
"""The maximum number of angles per simulator call, which takes a few seconds for a deep circuit."""

TARGET_OUTPUT_COUNT = 16_000
MIN_DRAW_COUNT = 100
MAX_DRAW_COUNT = 1000
"""Errors are pooled over inputs, this many inputs need fewer networks. These give the pooled error to about 3%."""

MAX_RELATIVE_WIDTH_ERROR = 0.5
"""The largest error, relative to the GP's standard deviation, at which the GP describes the networks."""

MAX_GATE_QUBITS = 2
"""A weight or a term on this many qubits is local at any width."""

MAX_LAYERS_PER_WEIGHT = 2
"""With more layers than this for each weight on a qubit, the entangling gates form a chain and not a layer."""


class Width(NamedTuple):
    """The accuracy of the infinite-width approximation for one circuit and its data.

    ``error`` and ``gp_deviation`` are root mean squares over the test inputs after the last step, in prior standard
    deviations. Without test inputs, they are over the training inputs after the first step.

    Attributes:
        qubits: The circuit's width.
        error: w, the predicted distance of a network from the infinite-width trajectory with the same initial outputs.
        gp_deviation: The GP's standard deviation, without shot noise.
        limitation: Why more qubits cannot reduce the error; empty if they can.

    Example:
        >>> qg.Width(qubits=8, error=0.6, gp_deviation=0.4).needed
        72
    """

    qubits: int
    error: float
    gp_deviation: float
    limitation: str = ""

    @property
    def is_enough(self) -> bool:
        """Whether the error is at most half of the GP's standard deviation."""
        return self.error <= MAX_RELATIVE_WIDTH_ERROR * self.gp_deviation

    @property
    def allowed_share(self) -> float:
        """The fraction of ``error`` added to tolerances. It is capped, since a large error would pass every test."""
        return 1.0 if self.is_enough else MAX_RELATIVE_WIDTH_ERROR * self.gp_deviation / self.error

    @property
    def needed(self) -> int | None:
        """The smallest sufficient width if ``error`` scales as ``1 / √qubits``; None with a ``limitation``."""
        if self.limitation:
            return None
        if not self.error:
            return 1
        return math.ceil(round(self.qubits * (self.error / MAX_RELATIVE_WIDTH_ERROR / self.gp_deviation) ** 2, 6))

    def describe(self) -> str:
        """Return a description of ``error``, ``gp_deviation`` and the required width."""
        error_description = (
            f"finite width adds an error of {self.error:.2g} prior deviations, beside the GP's own spread of "
            f"{self.gp_deviation:.2g}"
        )
        if self.limitation and self.is_enough:
            return f"At {self.qubits:,} qubits, {error_description}."
        if self.limitation:
            return (
                f"The GP does not describe this circuit: {error_description}. More qubits or networks cannot help "
                f"while {self.limitation}."
            )
        if self.is_enough:
            return (
                f"At {self.qubits:,} qubits, {error_description}. This data needs about {self.needed:,} qubits or more."
            )
        return (
            f"{self.qubits:,} qubits are too narrow for the GP: {error_description}. A local circuit "
            f"needs about {self.needed:,} qubits or more for this data. More networks are no substitute."
        )


def has_global_cone(ansatz: Ansatz) -> bool:
    """Return whether a light cone spans every qubit, which no family that meets the hypotheses allows for long."""
    return ansatz.qubits > 1 and ansatz.cones.max_width == ansatz.qubits


def describe_width_limitation(ansatz: Ansatz) -> str:
    """Return a clause that says why more qubits cannot reduce the error of finite width, or "" if they can.

    The error falls because an output averages many terms that are nearly independent. One circuit does not say how its
    family grows, so a count is taken to grow with the width if it is above the square root of the width.
    """
    qubit_count = ansatz.qubits
    max_local_count = max(MAX_GATE_QUBITS, math.sqrt(qubit_count))
    observables = ansatz.outputs.observables

    measured_count = len(np.unique(observables.flat_arrays.qubits))
    if measured_count < math.sqrt(qubit_count):
        return f"the circuit measures only {measured_count} of {qubit_count:,} qubits"
    if (word_length := max(map(len, observables.words))) > max_local_count:
        return f"one term of the observable acts on {word_length:,} qubits"
    squared_coefficients = (observables.coefficients / np.abs(observables.coefficients).max()) ** 2
    effective_term_count = squared_coefficients.sum() ** 2 / np.sum(squared_coefficients**2)
    if effective_term_count < math.sqrt(qubit_count):
        return f"about {effective_term_count:.0f} of the observable's terms carry nearly all of its variance"
    if (sharing_count := _count_sharing_qubits(ansatz)) > max_local_count:
        return f"one weight is shared by {sharing_count:,} qubits"
    if has_global_cone(ansatz) and ansatz.layers > MAX_LAYERS_PER_WEIGHT * math.ceil(
        ansatz.trained_columns / qubit_count
    ):
        return f"a chain of gates makes a light cone that spans all {qubit_count:,} qubits"
    return ""


def _count_sharing_qubits(ansatz: Ansatz) -> int:
    """Return the largest number of qubits that one weight rotates."""
    if ansatz.ties is None:
        return 1
    qubits_by_column = {gate.column: gate.qubits for gate in ansatz.circuit.gates if gate.kind.axis}
    qubits_by_weight: list[set[int]] = [set() for _ in range(ansatz.parameters)]
    for column, weight in zip(ansatz.ties.columns.tolist(), ansatz.ties.weights.tolist(), strict=True):
        qubits_by_weight[weight].update(qubits_by_column.get(column, ()))
    return max(map(len, qubits_by_weight))


def compute_draw_count(input_count: int) -> int:
    """Return the number of untrained networks to draw for ``input_count`` inputs."""
    return int(np.clip(TARGET_OUTPUT_COUNT // input_count, MIN_DRAW_COUNT, MAX_DRAW_COUNT))


@dataclass(frozen=True, eq=False, repr=False)
class FiniteWidthPredictor:
    """The ``Predictor`` that corrects the infinite-width ``model`` to first order, from untrained networks.

    Attributes:
        model: The infinite-width model, with the observations of a trajectory.
        ansatz: The network.
        inputs: The model's inputs, of shape (inputs, features).
        chip: The chip whose noise the networks have, if any.
        width_observation_index: The observations that define the ``Width``. Their errors come from the same draws.
    """

    model: LinearizedModel
    ansatz: Ansatz
    inputs: np.ndarray
    chip: Chip | None
    width_observation_index: ObservationIndex

    @cached_property
    def errors(self) -> list[np.ndarray]:
        """The finite-width errors, of shape (draws, observations), at ``model`` and at ``width_observation_index``."""
        observation_index = ObservationIndex(
            *map(np.concatenate, zip(self.model.observation_index, self.width_observation_index, strict=True))
        )
        errors = [errors for _, errors in self._sample_errors(replace(self.model, observation_index=observation_index))]
        return np.hsplit(np.concatenate(errors), [len(self.model.observation_index.steps)])

    def predict_trajectory(self, initial_outputs: np.ndarray) -> np.ndarray:
        """Return the infinite-width trajectory plus the mean error, of shape (networks, observations)."""
        return self.model.predict_trajectory(initial_outputs) + self.errors[0].mean(axis=0)

    def predict_moments(self, time: float) -> OutputMoments:
        """Return the moments of networks under their empirical kernels. Only the correction has a sampling error."""
        model = self.model.replace_time(time)
        initial_outputs, errors = map(np.concatenate, zip(*self._sample_errors(model), strict=True))
        outputs = model.predict_trajectory(initial_outputs)
        mean, covariance = model.predict_moments(time)
        correction = np.cov((outputs + errors).T) - np.cov(outputs.T)
        return OutputMoments(mean + errors.mean(axis=0), project_semidefinite(covariance + correction))

    def _sample_errors(self, model: LinearizedModel) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield chunks of untrained networks' outputs and their errors at the observations of ``model``."""
        ansatz = self.ansatz
        measured_circuit = apply_chip_noise(ansatz.measured_circuit, self.chip)
        encoded_inputs = ansatz.encoded(self.inputs)
        label_count = len(model.labels)
        draw_count = compute_draw_count(len(self.inputs) * ansatz.outputs.output_count)
        values_per_network = len(self.inputs) * max(ansatz.numbers_per_row, label_count * ansatz.outputs.output_count)
        chunk_size = max(1, MAX_CHUNK_ANGLES // values_per_network)
        for chunk_start in log_progress(range(0, draw_count, chunk_size), "Predicting the error of finite width"):
            network_count = min(chunk_size, draw_count - chunk_start)
            weights = ansatz.filled(ansatz.draw_weights(FINITE_WIDTH_STREAM, chunk_start, network_count))
            values, jacobian_entries = get_simulator(measured_circuit).compute_derivatives(
                build_parameter_sets(ansatz, weights, encoded_inputs)
            )
            outputs = assemble_outputs(ansatz, values, network_count) / ansatz.normalization
            gradients = assemble_jacobian(ansatz, jacobian_entries, encoded_inputs)
            ntk = gradients @ gradients[:, :label_count].mT / ansatz.normalization**2
            empirical_model = model.replace_kernel(ntk / model.spectrum.tangent_scale)
            yield outputs, empirical_model.compute_displacements(outputs) - model.compute_displacements(outputs)
