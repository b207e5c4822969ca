"""Reduction of raw bits to the audit's statistics: each circuit's qubit means and output shot variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, override

import numpy as np

from qnngp_pl.audit.records import ShotKind, ShotRecord
from qnngp_pl.backends.base import unpack_bits
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.circuit import PAULI_Z_INDEX
from qnngp_pl.circuits.light_cones import compute_cone_overlaps, get_word_cones
from qnngp_pl.circuits.parameter_sets import broadcast_parameter_sets

MAX_BATCH_CIRCUIT_COUNT = 2048
"""The maximum number of circuits per batch, which keeps their derivatives near 20 MB."""

MIN_VARIANCE_SHOT_COUNT = 4
"""The minimum shot count for a variance: two shots with direct readout and two with inverted readout."""

MAX_BATCH_BIT_COUNT = 2**24
"""The maximum number of bits unpacked per batch."""


class JobKey(NamedTuple):
    """A job's ``step`` and ``id``. A simulator has no ids, so there each ``kind`` of shots counts as a job."""

    step: int
    id: str
    kind: ShotKind | None

    @override
    def __str__(self) -> str:
        return f"job {self.id} of step {self.step}" if self.id else f"the {self.kind} job of step {self.step}"


class ShotVariance(NamedTuple):
    """The single-shot variance of the network's output in a batch of circuits.

    Attributes:
        variances: the variance of each circuit, averaged over the outputs, in shape (rows,)
        nonlocal_covariance: the part of their mean from qubits whose light cones are disjoint; 0 for local noise
        dof: the degrees of freedom of each variance
    """

    variances: np.ndarray
    nonlocal_covariance: float
    dof: int


@dataclass(frozen=True)
class CircuitMeans:
    """The measured means of a batch of circuits with the same job, layout and shot count.

    Attributes:
        job_key: the job that ran them
        layout_index: the index of their layout
        shot_count: the number of shots per circuit
        is_shifted: whether they are shifted circuits. Those keep the readout's bias, and measure no output
        means: the mean of Z on each measured qubit, and then unless they are shifted that of ZZ on each of
            ``ShotAggregator.pairs``; shape (rows, words)
        shot_variance: None for shifted circuits, and for too few shots
        ansatz: the network
        angle_tables: the tables of weights, encoded inputs and shifts, each with the row that every circuit takes from
            it
    """

    job_key: JobKey
    layout_index: int
    shot_count: int
    is_shifted: bool
    means: np.ndarray
    shot_variance: ShotVariance | None
    ansatz: Ansatz
    angle_tables: tuple[tuple[np.ndarray, np.ndarray], ...]

    def build_angles(self, error_angles: np.ndarray) -> np.ndarray:
        """Return each circuit's row of gate angles, followed by ``error_angles``."""
        weights, encoded, shifts = (table[row_indices] for table, row_indices in self.angle_tables)
        repeated_errors = np.broadcast_to(error_angles, (len(weights), len(error_angles)))
        return np.hstack([broadcast_parameter_sets(self.ansatz, weights, encoded) + shifts, repeated_errors])


class ShotAggregator:
    """Aggregates the shot records of ``ansatz`` at ``inputs``, on ``layout_count`` layouts, into ``CircuitMeans``.

    Attributes:
        qubits: the qubits that the outputs read
        is_linear: whether the outputs are sums of single qubits. If not, the sum of those qubits is a proxy
        coefficients: the weight of each qubit's Z in each output, in shape (qubits, outputs)
        pairs: the indices in ``qubits`` of each pair that shares a gate, in shape (pairs, 2). Their parities show
            errors that change no single qubit's mean
    """

    def __init__(self, ansatz: Ansatz, inputs: np.ndarray, layout_count: int) -> None:
        """Precompute the measured qubits, their pairs and their output coefficients."""
        measured_circuit = ansatz.measured_circuit
        observables = measured_circuit.observables
        self.qubits, qubit_indices = np.unique(observables.flat_arrays.qubits, return_inverse=True)
        self.is_linear = len(qubit_indices) == len(observables.words)
        self.coefficients = np.full((len(self.qubits), 1), len(self.qubits) ** -0.5)
        if self.is_linear:
            self.coefficients = np.zeros((len(self.qubits), observables.observable_count))
            self.coefficients[qubit_indices, observables.observable_indices] = (
                observables.coefficients / ansatz.normalization
            )
        pairs = np.array(ansatz.circuit.pairs, np.int64).reshape(-1, 2)
        self.pairs = np.searchsorted(self.qubits, pairs[np.isin(pairs, self.qubits).all(axis=1)])
        self._ansatz = ansatz
        self._layout_count = layout_count
        self._encoded_inputs = ansatz.encoded(inputs)
        cones = get_word_cones(measured_circuit.circuit, [((qubit, PAULI_Z_INDEX),) for qubit in self.qubits.tolist()])
        is_disjoint = compute_cone_overlaps(cones, ansatz.qubits).toarray() == 0
        self._nonlocal_weights = self.coefficients @ self.coefficients.T * is_disjoint / self.coefficients.shape[1]
        self._shifts = measured_circuit.shift_angles

    def _estimate_shot_variance(self, bits: np.ndarray) -> ShotVariance:
        """Estimate the shot variance from the measured qubits' ``bits``, of shape (rows, shots, qubits).

        Every second shot was read out inverted. The readout's bias separates the two groups but cancels in their
        mean, so each group is centered separately.
        """
        row_count, shot_count, qubit_count = bits.shape
        paired_bits = bits[:, : shot_count - shot_count % 2]
        signs = 1 - 2 * paired_bits.astype(np.float32).reshape(row_count, -1, 2, qubit_count)
        signs -= signs.mean(axis=1, keepdims=True)
        dof = 2 * (shot_count // 2 - 1)
        shot_signs = signs.reshape(-1, qubit_count)
        squares = np.mean((shot_signs @ self.coefficients.astype(np.float32)) ** 2, axis=1)
        variances = squares.reshape(row_count, -1).sum(axis=1, dtype=float) / dof
        return ShotVariance(
            variances, float(np.sum(shot_signs.T @ shot_signs * self._nonlocal_weights)) / (row_count * dof), dof
        )

    def _aggregate_circuits(
        self, record: ShotRecord, job_key: JobKey, layout_index: int, indices: np.ndarray
    ) -> CircuitMeans:
        """Aggregate the circuits of ``record`` at ``indices``, whose rows index networks, inputs and shifts."""
        is_shifted = record.kind == "shifted"
        bits = unpack_bits(record.packed_bits[tuple(indices)], self._ansatz.qubits).take(self.qubits, axis=2)
        shot_count = bits.shape[1]
        one_counts = [bits.sum(axis=1, dtype=np.int32)]
        if not is_shifted:
            first_bits, second_bits = (bits.take(qubit_indices, axis=2) for qubit_indices in self.pairs.T)
            one_counts.append((first_bits ^ second_bits).sum(axis=1, dtype=np.int32))
        shifts = self._shifts if is_shifted else np.zeros((1, self._ansatz.circuit.column_count))
        return CircuitMeans(
            job_key=job_key,
            layout_index=layout_index,
            shot_count=shot_count,
            is_shifted=is_shifted,
            means=1 - 2 * np.hstack(one_counts) / shot_count,
            shot_variance=None
            if is_shifted or shot_count < MIN_VARIANCE_SHOT_COUNT
            else self._estimate_shot_variance(bits),
            ansatz=self._ansatz,
            angle_tables=tuple(zip((record.weights, self._encoded_inputs, shifts), indices, strict=True)),
        )

    def aggregate_record(self, record: ShotRecord) -> Iterator[CircuitMeans]:
        """Yield the means of all circuits of ``record``, in batches by job and layout."""
        batch_size = int(
            np.clip(
                MAX_BATCH_BIT_COUNT // (record.packed_bits.shape[3] * self._ansatz.qubits), 1, MAX_BATCH_CIRCUIT_COUNT
            )
        )
        layout_indices = (record.network_indices % self._layout_count)[:, None, None]
        for job_id in dict.fromkeys(record.job_ids.ravel().tolist()):
            job_key = JobKey(record.step, job_id, None if job_id else record.kind)
            for layout_index in range(self._layout_count):
                indices = np.argwhere((record.job_ids == job_id) & (layout_indices == layout_index))
                for start in range(0, len(indices), batch_size):
                    yield self._aggregate_circuits(record, job_key, layout_index, indices[start : start + batch_size].T)
