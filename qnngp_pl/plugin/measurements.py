"""Translation of PennyLane measurements into requests for expectation values or raw shots, with postprocessing.

Only the expectation values use the device derivative. The user's framework differentiates the postprocessing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    CountsMP,
    ExpectationMP,
    MeasurementProcess,
    ProbabilityMP,
    SampleMeasurement,
    SampleMP,
    VarianceMP,
)
from pennylane.operation import Operator
from pennylane.ops.qubit.observables import BasisStateProjector
from scipy.linalg import hadamard

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import PAULI_Z_INDEX
from qnngp_pl.circuits.gates import Gate
from qnngp_pl.importers.operator_terms import (
    ScaledTerm,
    StateVectorRequiredError,
    has_traced_data,
    split_scaled_terms,
    to_pauli_sum,
)
from qnngp_pl.importers.pennylane_gates import WireMap
from qnngp_pl.plugin.observables import (
    RotatedObservable,
    compute_shot_values,
    convert_constant_operations,
    diagonalize_observable,
    has_common_basis,
    list_z_words,
)
from qnngp_pl.utils.arrays import Tensor, get_framework, is_traced, to_numpy

PROBABILITY_ROUNDING = 1e-15
"""Probabilities up to this threshold are rounding error and are set to zero."""

OUTCOME_DECIMALS = 12
"""Eigenvalues that agree to this many decimals are one key of ``counts``."""


class MeasurementRequest(NamedTuple):
    """The data that one measurement needs from the device.

    Attributes:
        sums: The observables whose expectation values are needed.
        kind: "means" for those values; "probabilities" if they must all come from the same shots; "counts" for such
            values times the shots; "variance" for the only observable's variance; "bits" for raw shots in its basis.
    """

    sums: tuple[RotatedObservable, ...]
    kind: str = "means"


class MeasurementTranslation(NamedTuple):
    """A ``request``, and the function from its values or bits to PennyLane's result."""

    request: MeasurementRequest
    postprocess: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class MeasurementTranslator:
    """Translates the measurements of one tape.

    Attributes:
        wire_map: The qubit index of each wire.
        has_shots: Whether the tape is sampled.
        max_diagonalized_qubits: Maximum width of an entangling basis change. It is 1 on a chip, as couplers are sparse.
        uses_multinomial: Whether ``counts`` of few wires come from the multinomial distribution instead of raw shots.
    """

    wire_map: WireMap
    has_shots: bool
    max_diagonalized_qubits: int = limits.MAX_MATRIX_WIRES
    uses_multinomial: bool = False

    def __call__(self, measurement: MeasurementProcess) -> MeasurementTranslation:
        """Translate ``measurement``. Raise ``DeviceError`` if it is not supported."""
        observable = measurement.obs
        if measurement.mv is None:
            if self.has_shots and isinstance(measurement, SampleMP | CountsMP):
                return self._translate_samples(measurement)
            if self.has_shots and _is_too_wide_for_words(measurement):
                return self._translate_frequencies(measurement)
            if isinstance(measurement, ProbabilityMP):
                return self._translate_probabilities(measurement)
            if isinstance(measurement, ExpectationMP) and observable is not None:
                return self._translate_expectation(observable)
            if isinstance(measurement, VarianceMP) and observable is not None:
                return MeasurementTranslation(
                    MeasurementRequest((self._convert_observable(observable),), "variance"), _clip_variance
                )
            if self.has_shots and isinstance(measurement, SampleMeasurement) and observable is None:
                return self._translate_custom(measurement)
        raise DeviceError(
            f"Measurement {measurement} is not accepted: these devices give expval, var and probs, and with shots "
            "also sample and counts"
        )

    def _get_qubits(self, measurement: MeasurementProcess) -> list[int]:
        return [self.wire_map[wire] for wire in measurement.wires]

    def _convert_observable(self, observable: Operator) -> RotatedObservable:
        terms = to_pauli_sum(observable, self.wire_map)
        return (
            diagonalize_observable(terms, self.max_diagonalized_qubits) if self.has_shots else RotatedObservable(terms)
        )

    def _build_diagonalizing_gates(self, observable: Operator | None) -> tuple[Gate, ...]:
        if observable is None:
            return ()
        if has_traced_data(observable):
            raise StateVectorRequiredError(
                f"{observable.name} has trainable parameters", "Measure a constant observable"
            )
        if len(observable.wires) > limits.MAX_MATRIX_WIRES and len(observable.pauli_rep or ()) > 1:
            raise DeviceError(
                f"cannot sample a sum of non-commuting terms on {len(observable.wires)} wires; the limit is "
                f"{limits.MAX_MATRIX_WIRES}"
            )
        return convert_constant_operations(observable.diagonalizing_gates(), self.wire_map)

    def _translate_expectation(self, observable: Operator) -> MeasurementTranslation:
        """Translate an expval as default.qubit does: Pauli sums word by word, other operators in their eigenbasis."""
        terms = split_scaled_terms(observable)
        if self.has_shots:
            terms = [ScaledTerm(scale, summand) for scale, operator in terms for summand in _list_summands(operator)]
        sums = tuple(
            RotatedObservable(to_pauli_sum(operator, self.wire_map))
            if _is_pauli_sum(operator)
            else self._convert_observable(operator)
            for _, operator in terms
        )
        return MeasurementTranslation(
            MeasurementRequest(sums), partial(_compute_weighted_sum, [coefficient for coefficient, _ in terms])
        )

    def _translate_probabilities(self, measurement: ProbabilityMP) -> MeasurementTranslation:
        qubits = self._get_qubits(measurement)
        if len(qubits) > limits.MAX_PROBS_WIRES:
            raise StateVectorRequiredError(
                f"probs of {len(qubits)} wires is over the limit of {limits.MAX_PROBS_WIRES}",
                "Use shots, or fewer wires",
            )
        diagonalizing_gates = self._build_diagonalizing_gates(measurement.obs)
        sums = tuple(RotatedObservable(((word, 1.0),), diagonalizing_gates) for word in list_z_words(qubits))
        return MeasurementTranslation(MeasurementRequest(sums, "probabilities"), _compute_clipped_probabilities)

    def _build_bits_request(self, qubits: list[int], diagonalizing_gates: tuple[Gate, ...] = ()) -> MeasurementRequest:
        word = tuple((qubit, PAULI_Z_INDEX) for qubit in sorted(qubits))
        return MeasurementRequest((RotatedObservable(((word, 1.0),), diagonalizing_gates),), "bits")

    def _translate_samples(self, measurement: SampleMP | CountsMP) -> MeasurementTranslation:
        qubits = self._get_qubits(measurement)
        if getattr(measurement, "all_outcomes", False):
            limits.check_limit("wires of counts with all_outcomes", len(qubits), limits.MAX_OUTCOME_WIRES)
        decode_bits: Callable[[Tensor], Tensor]
        if measurement.obs is None:
            request, decode_bits = self._build_bits_request(qubits), partial(_select_bits, qubits)
        elif has_common_basis(terms := to_pauli_sum(measurement.obs, self.wire_map)):
            request, decode_bits = (
                MeasurementRequest((RotatedObservable(terms),), "bits"),
                partial(compute_shot_values, terms),
            )
        else:
            request = self._build_bits_request(qubits, self._build_diagonalizing_gates(measurement.obs))
            decode_bits = partial(_select_eigenvalues, np.real(measurement.eigvals()), qubits)

        if isinstance(measurement, CountsMP):
            if self.uses_multinomial and len(qubits) <= limits.MAX_PROBS_WIRES:
                return self._translate_to_multinomial(measurement, request.sums[0], decode_bits)
            return MeasurementTranslation(request, partial(_count_shots, measurement, qubits, decode_bits))

        def postprocess(bits: Tensor) -> Tensor:
            samples = decode_bits(bits)
            dtype = getattr(measurement, "_dtype", None)
            return samples if dtype is None else qml.math.cast(samples, dtype)

        return MeasurementTranslation(request, postprocess)

    def _translate_to_multinomial(
        self, measurement: CountsMP, measured: RotatedObservable, decode_bits: Callable[[Tensor], Tensor]
    ) -> MeasurementTranslation:
        """Request every parity of the wires in the basis of ``measured``, so that no raw shot is stored."""
        qubits = self._get_qubits(measurement)
        basis = {qubit: pauli for word, _ in measured.terms for qubit, pauli in word}
        words = [tuple((qubit, basis.get(qubit, PAULI_Z_INDEX)) for qubit, _ in word) for word in list_z_words(qubits)]
        outcomes = np.zeros((len(words), len(self.wire_map)), np.uint8)
        outcomes[:, qubits] = list(np.ndindex((2,) * len(qubits)))

        def postprocess(totals: Tensor) -> dict | list:
            if qml.math.ndim(totals) > 1:
                return list(map(postprocess, totals))
            counts = compute_probabilities(qml.math.to_numpy(totals)).round().astype(np.int64)
            return _format_counts(measurement, decode_bits(outcomes[counts > 0]), counts[counts > 0])

        return MeasurementTranslation(
            MeasurementRequest(
                tuple(RotatedObservable(((word, 1.0),), measured.diagonalizing_gates) for word in words), "counts"
            ),
            postprocess,
        )

    def _translate_frequencies(self, measurement: MeasurementProcess) -> MeasurementTranslation:
        """Translate probabilities or a projector on too many wires for Pauli words into frequencies of raw shots."""
        qubits = self._get_qubits(measurement)
        if isinstance(measurement, ProbabilityMP):
            limits.check_limit("wires of probs", len(qubits), limits.MAX_OUTCOME_WIRES)
            request = self._build_bits_request(qubits, self._build_diagonalizing_gates(measurement.obs))
            process_samples = qml.probs(wires=qubits).process_samples
            return MeasurementTranslation(
                request, lambda bits: process_samples(_select_bits(qubits, bits), qml.wires.Wires(qubits))
            )
        outcome = to_numpy(measurement.obs.data[0])

        def postprocess(bits: Tensor) -> Tensor:
            frequency = (bits[..., qubits] == outcome).all(axis=-1).mean(axis=-1)
            return frequency if isinstance(measurement, ExpectationMP) else frequency * (1 - frequency)

        return MeasurementTranslation(self._build_bits_request(qubits), postprocess)

    def _translate_custom(self, measurement: SampleMeasurement) -> MeasurementTranslation:
        wires = qml.wires.Wires(sorted(self.wire_map, key=self.wire_map.__getitem__))
        request = self._build_bits_request(list(self.wire_map.values()))
        return MeasurementTranslation(
            request, lambda bits: measurement.process_samples(qml.math.cast(bits, int), wires)
        )


def _is_too_wide_for_words(measurement: MeasurementProcess) -> bool:
    is_projector = isinstance(measurement, ExpectationMP | VarianceMP) and isinstance(
        measurement.obs, BasisStateProjector
    )
    return (is_projector or isinstance(measurement, ProbabilityMP)) and len(measurement.wires) > limits.MAX_PROBS_WIRES


def _is_pauli_sum(op: Operator) -> bool:
    return op.pauli_rep is not None and op.arithmetic_depth > 0


def _list_summands(op: Operator) -> list[Operator]:
    """Return the terms of ``op`` if it is a sum without a Pauli representation, or else ``[op]``."""
    simplified = op if op.pauli_rep is not None else op.simplify()
    return list(simplified.operands) if op.pauli_rep is None and isinstance(simplified, qml.ops.Sum) else [op]


def _compute_weighted_sum(coefficients: list[Tensor], values: Tensor) -> Tensor:
    traced_coefficient = next(filter(is_traced, coefficients), None)
    if traced_coefficient is None:
        return values[..., 0][()] if len(coefficients) == 1 else qml.math.sum(values, axis=-1)
    if get_framework(values) == "numpy":
        values = qml.math.convert_like(values, traced_coefficient)
    return sum(values[..., index] * qml.math.real(coefficient) for index, coefficient in enumerate(coefficients))


def compute_probabilities(word_values: Tensor) -> Tensor:
    """Convert the expectation values of ``list_z_words`` to outcome probabilities, in shape (..., outcomes)."""
    outcome_count = qml.math.shape(word_values)[-1]
    return qml.math.dot(word_values, qml.math.convert_like(hadamard(outcome_count) / outcome_count, word_values))


def _compute_clipped_probabilities(word_values: Tensor) -> Tensor:
    return _zero_small_values(compute_probabilities(word_values), PROBABILITY_ROUNDING)


def _clip_variance(variance: Tensor) -> Tensor:
    return _zero_small_values(variance, 0.0)[..., 0][()]


def _zero_small_values(values: Tensor, threshold: float) -> Tensor:
    """Set ``values`` up to ``threshold`` to zero. Traced values are unchanged, to preserve their derivative."""
    return values if is_traced(values) else qml.math.where(values > threshold, values, qml.math.abs(0 * values))


def _select_bits(qubits: list[int], bits: Tensor) -> Tensor:
    return qml.math.cast(bits[..., qubits], int)


def _select_eigenvalues(eigenvalues: np.ndarray, qubits: list[int], bits: Tensor) -> Tensor:
    bit_weights = 1 << np.arange(len(qubits))[::-1]
    return qml.math.convert_like(eigenvalues, bits)[bits[..., qubits] @ bit_weights]


def _count_shots(
    measurement: CountsMP, qubits: list[int], decode_bits: Callable[[Tensor], Tensor], bits: Tensor
) -> dict | list:
    """Count the outcomes of ``qubits`` in ``bits``, of shape (..., shots, all qubits), and apply ``decode_bits``."""
    bits = np.asarray(bits, np.uint8)
    if bits.ndim > 2:
        return [_count_shots(measurement, qubits, decode_bits, row) for row in bits]
    packed = np.ascontiguousarray(np.packbits(bits[:, qubits], axis=1))
    distinct, counts = np.unique(packed.view(f"V{packed.shape[1]}"), return_counts=True)
    outcomes = np.zeros((len(counts), bits.shape[1]), np.uint8)
    outcomes[:, qubits] = np.unpackbits(distinct.view(np.uint8).reshape(len(counts), -1), axis=1, count=len(qubits))
    return _format_counts(measurement, decode_bits(outcomes), counts)


def _format_counts(measurement: CountsMP, outcomes: np.ndarray, counts: np.ndarray) -> dict:
    """Build PennyLane's dictionary from bit strings or eigenvalues, which may repeat, and their ``counts``."""
    if measurement.obs is None:
        width = len(measurement.wires)
        keys = ["".join(map(str, bits)) for bits in outcomes.tolist()]
        all_keys = [format(outcome, f"0{width}b") for outcome in range(2**width)] if measurement.all_outcomes else []
    else:
        keys = outcomes.round(OUTCOME_DECIMALS).tolist()
        all_keys = np.real(measurement.eigvals()).round(OUTCOME_DECIMALS).tolist() if measurement.all_outcomes else []
    totals = dict.fromkeys(all_keys, 0)
    for key, count in sorted(zip(keys, counts.tolist(), strict=True)):
        totals[key] = totals.get(key, 0) + count
    return totals
