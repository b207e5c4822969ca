"""The noise that is constant over a run, fitted to the means of each circuit's Pauli words.

Those are Z on each qubit, and ZZ on each pair that shares a gate. Each word has a damping and an offset of its own.
With z(δ) the simulator's value under the calibration and the coherent error angles δ, the model of a measured mean is::

    damping · z(δ) + offset

It is fitted by the Gauss-Newton method, with each mean weighted by the inverse of its variance. Neighboring qubits
are correlated within a shot, so standard errors come from the variance of whole circuits' contributions.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qnngp_pl.audit.aggregation import CircuitMeans, ShotAggregator
from qnngp_pl.audit.estimate import Estimate
from qnngp_pl.circuits.circuit import PAULI_Z_INDEX, Circuit, Observables
from qnngp_pl.circuits.coloring import color_columns
from qnngp_pl.circuits.gates import DEPOLARIZING_NOISE, Gate, get_rotation_kind
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.noise import add_chip_noise, get_phase_error_axes
from qnngp_pl.hardware.chip import MISSING_ENTANGLER_PHASES, Chip, QubitPair, sort_pair
from qnngp_pl.simulation.simulator import get_simulator

PHASE_AXIS_NAMES = ("Z on the lower qubit", "Z on the higher qubit", "ZZ")
"""The three angles of a coupler, in the order of ``NoiseCorrections.phases``."""

PRIOR_STDS = {"damping": 0.5, "offset": 0.2, "angle": 0.5}
"""The priors' standard deviations. They are weak, and only keep unidentifiable parameters near the calibration."""

MIN_SHOT_VARIANCE = 0.05
"""The lower bound on a word's single-shot variance, which limits the weight of nearly deterministic outcomes."""

MAX_ANGLE_STEP = 0.6
"""The maximum change of an angle per iteration, in radians. Beyond it, the linearization is inaccurate."""

ANGLE_STEP_TOLERANCE = 0.02
"""The convergence threshold for every angle's step, in radians. The second-order error is then below 0.0004."""

MAX_ITERATION_COUNT = 10

SCREENING_SHOT_COUNT = 100_000
"""The number of shots used to test each entangler for absence, which they show by tens of standard errors."""

MISSING_ENTANGLER_ANGLE_THRESHOLD = np.pi / 4
"""The ZZ error above which an entangler counts as missing: half of the π/2 that cancels it."""

MIN_CHI_SQUARE_IMPROVEMENT = 25
"""The decrease in χ² above which the fit starts with an entangler missing: five standard errors."""


class FitStatistics(NamedTuple):
    """The fit statistics of one ``CircuitMeans``. The parameters are the dampings, offsets and angles, in order.

    Attributes:
        signal: z(δ), in shape (rows, words)
        scores: each circuit's log-likelihood gradient, in shape (rows, parameters)
        information: the inverse covariance that independent words would give the parameters
    """

    signal: np.ndarray
    scores: np.ndarray
    information: np.ndarray


def _insert_error_rotations(
    circuit: Circuit, physical_qubits: Sequence[int], couplers: list[QubitPair]
) -> tuple[Circuit, np.ndarray]:
    """Return ``circuit`` with three rotations after each two-qubit gate, and the angle index of each new column."""
    gates = []
    column_angle_indices: list[int] = []
    for gate in circuit.gates:
        gates.append(gate)
        if len(gate.qubits) < 2 or gate.kind == DEPOLARIZING_NOISE:
            continue
        coupler_index = couplers.index(sort_pair(*(physical_qubits[qubit] for qubit in gate.qubits)))
        for angle_index, axis in enumerate(
            get_phase_error_axes(gate, physical_qubits), len(PHASE_AXIS_NAMES) * coupler_index
        ):
            qubits = tuple(qubit for qubit, letter in zip(gate.qubits, axis, strict=True) if letter != "I")
            gates.append(
                Gate(get_rotation_kind(axis.replace("I", "")), qubits, circuit.column_count + len(column_angle_indices))
            )
            column_angle_indices.append(angle_index)
    column_count = circuit.column_count + len(column_angle_indices)
    return replace(circuit, gates=tuple(gates), column_count=column_count), np.array(column_angle_indices, np.int64)


class NoiseModelFit:
    """The noise of ``circuit`` on one layout of ``chip``, fitted to the ``batches`` of ``aggregator``.

    Shifted circuits are left out of the fit: they hold few of the shots, and most of the work.

    Attributes:
        physical_qubits: the physical index of each measured qubit
        couplers: the couplers in use
        damping: each qubit's signal relative to its calibration
        offset: the additive bias of each qubit's mean
        angles: in shape (couplers, 3)
        is_entangler_missing: whether each coupler fits better as one that does not entangle
        readout_bias: the calibrated bias of each qubit's mean in a circuit that is never read out inverted
    """

    def __init__(
        self, circuit: Circuit, chip: Chip, aggregator: ShotAggregator, batches: Sequence[CircuitMeans]
    ) -> None:
        """Build the parameterized noise model and fit it."""
        qubits = aggregator.qubits
        layout = circuit.layout
        self.physical_qubits = np.array(layout)[qubits]
        self.couplers = [sort_pair(layout[a], layout[b]) for a, b in circuit.pairs]
        calibrated = add_chip_noise(circuit, chip)
        self.readout_bias = np.diff(calibrated.readout_errors)[qubits, 0]

        error_circuit, self._column_angle_indices = _insert_error_rotations(calibrated, layout, self.couplers)
        supports = [*qubits[:, None].tolist(), *qubits[aggregator.pairs].tolist()]
        observables = [[(tuple((qubit, PAULI_Z_INDEX) for qubit in support), 1.0)] for support in supports]
        self._word_count = len(observables)
        self._measured_circuit = MeasuredCircuit(
            error_circuit,
            Observables.from_terms(observables),
            np.arange(circuit.column_count, error_circuit.column_count),
        )
        self._single_qubit_measured_circuit = MeasuredCircuit(
            error_circuit, Observables.from_terms(observables[: len(qubits)])
        )
        self._index_derivatives(circuit.column_count)

        counts = [self._word_count, self._word_count, len(PHASE_AXIS_NAMES) * len(self.couplers)]
        self._split_indices = np.cumsum(counts)[:-1]
        self._parameters = np.repeat([1.0, 0.0, 0.0], counts)
        prior_precision = np.repeat([*PRIOR_STDS.values()], counts) ** -2.0
        unshifted = [batch for batch in batches if not batch.is_shifted]
        is_initially_missing = self._detect_missing_entanglers(unshifted)
        standard_errors = self._fit_parameters(unshifted, prior_precision, is_initially_missing)
        damping, offset, angles = map(
            Estimate,
            np.split(self._parameters, self._split_indices),
            np.split(standard_errors, self._split_indices),
            strict=True,
        )
        self.damping = Estimate(*(part[: len(qubits)] for part in damping))
        self.offset = Estimate(*(part[: len(qubits)] for part in offset))
        self.angles = Estimate(*(part.reshape(-1, len(PHASE_AXIS_NAMES)) for part in angles))
        self.is_entangler_missing = is_initially_missing & (
            np.abs(self.angles.value[:, -1]) > MISSING_ENTANGLER_ANGLE_THRESHOLD
        )

    def _index_derivatives(self, first_column: int) -> None:
        """Build the matrix that sums derivatives by word and angle, since a coupler's gates share its angles."""
        words, columns = self._measured_circuit.jacobian_entries
        pairs = np.column_stack([words, self._column_angle_indices[columns - first_column]])
        unique_pairs, indices = np.unique(pairs, axis=0, return_inverse=True)
        entry_indices = np.arange(len(pairs))
        self._summation_matrix = sparse.csr_array(
            (np.ones(len(pairs)), (indices.ravel(), entry_indices)), (len(unique_pairs), len(pairs))
        )
        self._derivative_angle_indices = unique_pairs[:, 1]
        self._derivative_offsets = np.searchsorted(unique_pairs[:, 0], np.arange(self._word_count + 1))

    @property
    def first_angle_index(self) -> int:
        """The index of the first angle in the parameter vector."""
        return int(self._split_indices[-1])

    def _build_angles(self, batch: CircuitMeans) -> np.ndarray:
        """Return the gate angles of the circuits in ``batch``, with the current estimates of the error angles."""
        return batch.build_angles(self._parameters[self.first_angle_index + self._column_angle_indices])

    def simulate_signal(self, circuits: CircuitMeans) -> np.ndarray:
        """Return ``FitStatistics.signal`` of ``circuits`` for the single-qubit words only."""
        return get_simulator(self._single_qubit_measured_circuit).compute_values(self._build_angles(circuits))

    def compute_statistics(self, circuits: CircuitMeans) -> FitStatistics:
        """Return the statistics of unshifted ``circuits`` at the current parameters."""
        damping, offset, _ = np.split(self._parameters, self._split_indices)
        signal, jacobian_entries = get_simulator(self._measured_circuit).compute_derivatives(
            self._build_angles(circuits)
        )
        derivatives = self._summation_matrix @ jacobian_entries.T
        predicted = damping * signal + offset
        weights = circuits.shot_count / np.maximum(1 - predicted**2, MIN_SHOT_VARIANCE)
        weighted_residuals = weights * (circuits.means - predicted)

        parameter_count = len(self._parameters)
        scores = np.zeros((parameter_count, len(signal)))
        information = np.zeros((parameter_count, parameter_count))
        for word, (start, stop) in enumerate(pairwise(self._derivative_offsets)):
            angle_derivatives = damping[word] * derivatives[start:stop]
            design = np.vstack([signal[:, word], np.ones(len(signal)), angle_derivatives])
            indices = np.r_[
                word, len(damping) + word, self.first_angle_index + self._derivative_angle_indices[start:stop]
            ]
            scores[indices] += design * weighted_residuals[:, word]
            information[np.ix_(indices, indices)] += (design * weights[:, word]) @ design.T
        return FitStatistics(signal, scores.T, information)

    def _compute_explained_chi_square(self, batches: Sequence[CircuitMeans], is_missing: np.ndarray) -> np.ndarray:
        """Return the χ² that each word's signal explains at its best damping, without the missing entanglers."""
        angles = np.outer(is_missing, MISSING_ENTANGLER_PHASES).ravel()[self._column_angle_indices]
        products, squares = np.zeros((2, self._word_count))
        for batch in batches:
            signal = get_simulator(self._measured_circuit).compute_values(batch.build_angles(angles))
            products += batch.shot_count * np.sum(signal * batch.means, axis=0)
            squares += batch.shot_count * np.sum(signal**2, axis=0)
        return products.clip(0) ** 2 / np.maximum(squares, np.finfo(float).tiny)

    def _detect_missing_entanglers(self, batches: Sequence[CircuitMeans]) -> np.ndarray:
        """Return whether each coupler fits significantly better as missing, an optimum that the fit cannot reach.

        Couplers that affect no common word are tested together. Of those that share one, only the best is selected.
        """
        is_missing = np.zeros(len(self.couplers), bool)
        cumulative_shots = np.cumsum([batch.shot_count * len(batch.means) for batch in batches])
        screened = batches[: int(np.searchsorted(cumulative_shots, SCREENING_SHOT_COUNT)) + 1]
        incidence = np.zeros((self._word_count, len(self.couplers)), np.int32)
        incidence[
            np.repeat(range(self._word_count), np.diff(self._derivative_offsets)),
            self._derivative_angle_indices // len(PHASE_AXIS_NAMES),
        ] = 1
        colors = color_columns(sparse.csr_array(incidence))

        baseline = self._compute_explained_chi_square(screened, is_missing)
        improvements = np.zeros(len(self.couplers))
        for color_index in set(colors.tolist()):
            is_tested = colors == color_index
            improvements[is_tested] = (self._compute_explained_chi_square(screened, is_tested) - baseline) @ incidence[
                :, is_tested
            ]
        for coupler_index in np.argsort(-improvements):
            is_isolated = not (incidence[:, coupler_index] @ incidence[:, is_missing]).any()
            is_missing[coupler_index] = is_isolated and improvements[coupler_index] > MIN_CHI_SQUARE_IMPROVEMENT
        return is_missing

    def _fit_parameters(
        self, batches: Sequence[CircuitMeans], prior_precision: np.ndarray, is_missing: np.ndarray
    ) -> np.ndarray:
        """Fit the parameters in place by the Gauss-Newton method, and return their standard errors."""
        self._parameters[self.first_angle_index :] = np.outer(is_missing, MISSING_ENTANGLER_PHASES).ravel()
        prior_mean = self._parameters.copy()
        for _ in range(MAX_ITERATION_COUNT):
            total_score = prior_precision * (prior_mean - self._parameters)
            information = np.diag(prior_precision)
            score_products = np.diag(prior_precision)
            for statistics in map(self.compute_statistics, batches):
                total_score += statistics.scores.sum(axis=0)
                information += statistics.information
                score_products += statistics.scores.T @ statistics.scores

            covariance = np.linalg.inv(information)
            # A few circuits can underestimate the variance, so independent words give a lower bound.
            standard_errors = np.sqrt(
                np.maximum(np.sum(covariance @ score_products * covariance, axis=1), np.diag(covariance))
            )
            step = covariance @ total_score
            angle_step = step[self.first_angle_index :]
            angle_step[:] = angle_step.clip(-MAX_ANGLE_STEP, MAX_ANGLE_STEP)
            self._parameters += step
            if (np.abs(step) < np.maximum(ANGLE_STEP_TOLERANCE, standard_errors / 2))[self.first_angle_index :].all():
                break
        return standard_errors
