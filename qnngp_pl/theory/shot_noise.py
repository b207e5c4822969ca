"""The variance of single shots, averaged over the initial weights.

Training moves the weights too little to change it.
"""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits import parameter_shift
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.circuit import Observables
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.noise import apply_chip_noise
from qnngp_pl.circuits.parameter_sets import assemble_jacobian, broadcast_parameter_sets, build_parameter_sets
from qnngp_pl.exceptions import InputError, LimitError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.simulation.sampling.moments import compute_power_sums, estimate_moments
from qnngp_pl.simulation.sampling.sampler import get_sampler
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.utils.progress import log_progress
from qnngp_pl.utils.rng import RandomStream, StreamPurpose

OUTPUT_DRAW_COUNT = 1024
"""The number of weight draws for the output variance. With ``OUTPUT_SHOTS`` each, its error is about 1%."""

OUTPUT_SHOTS = 32
"""Shots per weight draw. Few suffice, since the variance is averaged over the draws."""

JACOBIAN_ENTRY_COUNT = 20_000
"""The Jacobian entries to average at each input. A wide network has many, so it needs fewer sets of weights."""

MIN_JACOBIAN_DRAW_COUNT = 2
"""The minimum number of weight draws for the Jacobian variance, at any width."""

JACOBIAN_SHOTS = 8
"""Shots per shifted circuit. Few suffice, since the variance is averaged over the entries."""

COLORS_PER_DRAW = 8
"""The target number of shift colors per weight draw. A deep circuit has hundreds, and sampling it is slow."""

MAX_SHOT_CORRELATION = 0.1
"""The largest tolerated correlation between the shots of two outputs, which the GP assumes to be zero."""

MIN_SQUARED_ENTRY = 1e-300
"""Added to each squared entry, so that a Jacobian of zeros gets a plain mean instead of 0 / 0."""

WEIGHT_STREAM = RandomStream(0, (StreamPurpose.KERNEL, 2**16))
"""The source of the weights. Its coordinate lies beyond the batches of sampled kernels, so they share no draws."""

OUTPUT_STREAM = WEIGHT_STREAM.derive_child(0, 0)
"""The source of the shots for outputs."""

JACOBIAN_STREAM = WEIGHT_STREAM.derive_child(0, 1)
"""The source of the shots for shifted circuits, with a child per color and shift term."""


class ShotVariances(NamedTuple):
    """The variances of a ``ShotNoiseEstimator`` as arrays, which a run can store.

    Attributes:
        output: The single-shot variance v_r of each output at each input.
        jacobian: The variance v_J of a Jacobian entry at one shot per shifted circuit, of shape (labels, outputs).
    """

    output: np.ndarray
    jacobian: np.ndarray


class ShotNoiseEstimator:
    """The variance of a measured output (v_r) and of a measured Jacobian entry (v_J), each computed on first use.

    Args:
        ansatz: The network.
        inputs: The training inputs followed by any others, of shape (inputs, features).
        prior_variances: The prior variance of each output at each of ``inputs``.
        training_input_count: The number of training inputs.
        chip: A chip whose calibrated noise acts on the circuit.
    """

    def __init__(
        self,
        ansatz: Ansatz,
        inputs: np.ndarray,
        prior_variances: np.ndarray,
        training_input_count: int,
        chip: Chip | None,
    ) -> None:
        self._ansatz = ansatz
        self._prior_variances = prior_variances
        self._training_input_count = training_input_count
        self._measured_circuit = apply_chip_noise(ansatz.measured_circuit, chip)
        self._encoded_inputs = ansatz.encoded(inputs)

    @cached_property
    def output(self) -> np.ndarray:
        """The single-shot variance v_r of each output at each input."""
        self._ansatz.require_one_basis()
        observables = self._measured_circuit.observables
        squared_normalization = self._ansatz.normalization**2
        if self._ansatz.centred:
            # Terms are uncorrelated and each word reads ±1. The total variance minus the prior variance is shot noise.
            total_variances = (
                np.bincount(observables.observable_indices, observables.coefficients**2) / squared_normalization
            )
            return np.tile(total_variances, len(self._encoded_inputs)) - self._prior_variances
        weights = self._draw_weights(OUTPUT_DRAW_COUNT)
        if observables.observable_count > 1:
            self._check_uncorrelated_outputs(weights)
        variances = []
        for encoded_input in self._encoded_inputs:
            angles = build_parameter_sets(self._ansatz, weights, encoded_input[None])
            variances.append(self._estimate_shot_variance(angles, observables, OUTPUT_SHOTS, OUTPUT_STREAM))
        return np.mean(variances, axis=1).ravel() / squared_normalization

    def _check_uncorrelated_outputs(self, weights: np.ndarray) -> None:
        """Raise an ``InputError`` if the shots of two outputs correlate by more than ``MAX_SHOT_CORRELATION``.

        It uses ``Cov(a, b) = (Var(a + b) - Var a - Var b) / 2``.
        """
        observables = self._measured_circuit.observables
        terms = [
            np.flatnonzero(observables.observable_indices == output) for output in range(observables.observable_count)
        ]
        pairs = list(combinations(range(observables.observable_count), 2))
        term_groups = [
            *terms,
            *(np.append(terms[first_output], terms[second_output]) for first_output, second_output in pairs),
        ]
        targets = np.repeat(range(len(term_groups)), list(map(len, term_groups)))
        paired_observables = observables.select_terms(np.concatenate(term_groups), targets, len(term_groups))
        angles = broadcast_parameter_sets(
            self._ansatz, weights, self._encoded_inputs[np.arange(len(weights)) % len(self._encoded_inputs)]
        )
        variances = self._estimate_shot_variance(angles, paired_observables, OUTPUT_SHOTS, OUTPUT_STREAM).mean(axis=0)
        for (first_output, second_output), sum_variance in zip(
            pairs, variances[observables.observable_count :], strict=True
        ):
            covariance = (sum_variance - variances[first_output] - variances[second_output]) / 2
            if abs(covariance) > MAX_SHOT_CORRELATION * np.sqrt(variances[first_output] * variances[second_output]):
                raise InputError(
                    f"the shots of outputs {first_output} and {second_output} are correlated, which the predicted GP "
                    "does not model. Use exact values, or drop an output: the probabilities of one wire are redundant"
                )

    @cached_property
    def jacobian(self) -> np.ndarray:
        """The variance v_J of a Jacobian entry at one shot per shifted circuit, of shape (labels, outputs).

        It is a mean over the entries of one output's gradient, weighted by the squared derivatives of the output that
        their noise perturbs. So it is nearly zero between outputs that share few weights.
        """
        ansatz = self._ansatz
        ansatz.require_one_basis()
        draw_count = int(np.clip(JACOBIAN_ENTRY_COUNT // ansatz.parameters, MIN_JACOBIAN_DRAW_COUNT, OUTPUT_DRAW_COUNT))
        encoded_inputs = self._encoded_inputs[: self._training_input_count]
        angles = build_parameter_sets(ansatz, self._draw_weights(draw_count), encoded_inputs)
        _, jacobian_entries = get_simulator(self._measured_circuit).compute_derivatives(angles)

        shifts = ansatz.measured_circuit.shift_groups
        stride = 1 if ansatz.outside_theorem else int(np.clip(len(shifts) // COLORS_PER_DRAW, 1, draw_count))
        draw_indices = np.arange(len(angles)) // self._training_input_count
        variances = np.zeros_like(jacobian_entries)
        for color, shift in enumerate(log_progress(shifts, "Predicting the noise of shots")):
            is_selected = (draw_indices + color) % stride == 0
            jacobian_entries[np.ix_(~is_selected, shift.entry_indices)] = 0
            for term_index, shift_term in enumerate(parameter_shift.SHIFT_TERMS):
                shifted_angles = angles[is_selected]
                shifted_angles[:, shift.columns] += shift_term.shift
                stream = JACOBIAN_STREAM.derive_child(color, term_index)
                shifted_variance = self._estimate_shot_variance(
                    shifted_angles, shift.observables, JACOBIAN_SHOTS, stream
                )
                variances[np.ix_(is_selected, shift.entry_indices)] += shift_term.coefficient**2 * shifted_variance

        shape = (draw_count, len(encoded_inputs), ansatz.outputs.output_count, -1)
        squared_entries = (
            assemble_jacobian(ansatz, jacobian_entries, encoded_inputs).reshape(shape) ** 2 + MIN_SQUARED_ENTRY
        )
        weight_variances = assemble_jacobian(ansatz, variances, encoded_inputs, power=2).reshape(shape)
        weighted_sums = (weight_variances @ squared_entries.swapaxes(2, 3)).sum(axis=0)
        means = weighted_sums / squared_entries.sum(axis=(0, 3))[:, None]
        return means.reshape(-1, ansatz.outputs.output_count) / ansatz.normalization**2

    def _draw_weights(self, count: int) -> np.ndarray:
        """Return the filled weight slots of ``count`` random networks, of shape (count, P)."""
        return self._ansatz.filled(self._ansatz.draw_weights(WEIGHT_STREAM, 0, count))

    def _estimate_shot_variance(
        self, angles: np.ndarray, observables: Observables, shots: int, stream: RandomStream
    ) -> np.ndarray:
        """Estimate the single-shot variance of each observable, of shape (rows of angles, observables).

        It uses sampled shots. If the circuit is too wide to sample, the terms are taken as independent.
        """
        circuit = self._measured_circuit.circuit
        try:
            bits = get_sampler(circuit).sample_bits(angles, stream.generate_row_keys(0, len(angles)), shots)
        except LimitError:
            term_values = get_simulator(MeasuredCircuit(circuit, observables.split_terms())).compute_values(angles)
            term_variances = observables.coefficients**2 - term_values**2
            return np.add.reduceat(term_variances, observables.flat_arrays.term_offsets[:-1], axis=1)
        return estimate_moments(compute_power_sums(bits, observables), shots).variance * shots
