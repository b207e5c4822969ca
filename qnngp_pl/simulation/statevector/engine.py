"""The engine that keeps one whole state vector per row, for circuits that are narrow and deep."""

from collections.abc import Sequence
from typing import override

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.gates import Gate
from qnngp_pl.circuits.light_cones import LightCone, compute_light_cone
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.simulation.cost_constants import (
    CONE_AMPLITUDE_FRACTION,
    MAX_GRAPHS_PER_QUBIT,
    STATE_COMPILE_SECONDS_PER_GATE,
    STATE_ROW_SECONDS,
    STATE_UPDATE_SECONDS,
)
from qnngp_pl.simulation.engine import Engine, EngineCandidate, compute_term_coefficients
from qnngp_pl.simulation.jit.decorators import jit_cached, jit_fastmath
from qnngp_pl.simulation.jit.parallel import run_in_parallel
from qnngp_pl.simulation.jit.simd import compute_parity_sign
from qnngp_pl.simulation.statevector.gates import (
    GATE_SCRATCH_SIZE,
    StateVectorProgram,
    apply_instructions,
    compute_half_angle_trig,
)
from qnngp_pl.simulation.statevector.instructions import (
    OP_ADD_QUBIT,
    OP_ROTATE,
    OPCODE,
    PARAMETER,
    STATE_SIZE,
    X_MASK,
    Z_MASK,
    compute_pauli_masks,
)
from qnngp_pl.simulation.term_groups import TermGroup


@jit_cached
def _add_pauli(source: np.ndarray, target: np.ndarray, x: int, z: int, factor: complex) -> None:
    """Add ``factor * X^x Z^z |source>`` to ``target``."""
    for index in range(len(source)):
        target[np.uint64(index ^ x)] += factor * compute_parity_sign(index & z) * source[index]


@jit_fastmath
def _compute_overlap(left: np.ndarray, right: np.ndarray, size: int, x: int, z: int) -> complex:
    """Return ``<left| X^x Z^z |right>`` over the first ``size`` amplitudes.

    Below the lowest qubit of the word, amplitudes come in runs that share their sign and their partners' run.
    """
    run_length = (x | z) & -(x | z) or size
    real = 0.0
    imaginary = 0.0
    for start in range(0, size, run_length):
        sign = compute_parity_sign(start & z)
        first = np.uint64(start)
        partner = np.uint64(start ^ x)
        for offset in range(np.uint64(run_length)):
            left_amplitude = left[partner + offset]
            right_amplitude = right[first + offset]
            real += sign * (left_amplitude.real * right_amplitude.real + left_amplitude.imag * right_amplitude.imag)
            imaginary += sign * (
                left_amplitude.real * right_amplitude.imag - left_amplitude.imag * right_amplitude.real
            )
    return complex(real, imaginary)


@jit_cached
def _run_adjoint_pass(
    state: np.ndarray,
    image: np.ndarray,
    codes: np.ndarray,
    inverse_matrices: np.ndarray,
    inverse_trig: np.ndarray,
    entries: np.ndarray,
    derivatives: np.ndarray,
) -> None:
    """Run the adjoint method: invert each step on ``state`` and on its ``image`` under the observable.

    The derivative for a rotation about P is ``Im <image| P |state>``. It is added to ``derivatives[entries[step]]``,
    unless that entry is -1. Both vectors are overwritten.
    """
    scratch = np.empty(GATE_SCRATCH_SIZE)
    for step in range(len(codes) - 1, -1, -1):
        if entries[step] >= 0:
            x = codes[step, X_MASK]
            z = codes[step, Z_MASK]
            # P is X^x Z^z times i for each Y, and an axis has at most two.
            y_mask = x & z
            if y_mask == 0:
                phase = 1 + 0j
            elif compute_parity_sign(y_mask) < 0:
                phase = 1j
            else:
                phase = -1 + 0j
            derivatives[entries[step]] += (phase * _compute_overlap(image, state, codes[step, STATE_SIZE], x, z)).imag
        if codes[step, OPCODE] != OP_ADD_QUBIT:
            apply_instructions(state.view(np.float64), codes, step, step + 1, inverse_matrices, inverse_trig, scratch)
            apply_instructions(image.view(np.float64), codes, step, step + 1, inverse_matrices, inverse_trig, scratch)


def _list_cone_gates(measured_circuit: MeasuredCircuit, cone: LightCone) -> list[Gate]:
    """Return the gates of ``cone``, earliest first, on positions in ``cone.qubits``."""
    columns = [measured_circuit.circuit.gates[index].column for index in cone.gates]
    latest_first = [Gate(kind, qubits, column) for (kind, qubits), column in zip(cone.shape, columns, strict=True)]
    return latest_first[::-1]


class StateVectorEngine(Engine):
    """The engine for terms that are all read from one state vector. It handles any depth, but no noise.

    Args:
        measured_circuit: The measured circuit that the terms belong to.
        cone: A cone that holds the cone of every term.
        terms: Indices into the measured circuit's words.
    """

    def __init__(self, measured_circuit: MeasuredCircuit, cone: LightCone, terms: Sequence[int]) -> None:
        self._program = StateVectorProgram(_list_cone_gates(measured_circuit, cone), len(cone.qubits))
        instructions = self._program.instructions
        qubit_masks = {cone.qubits[position]: 1 << bit for bit, position in enumerate(instructions.final_qubits)}
        # Each term is the operator ``factor * X^x Z^z``. Its factor includes i for each Y, since ``Y = iXZ``.
        self._terms_by_observable: dict[int, list[tuple[int, int, complex]]] = {}
        for term in terms:
            word = measured_circuit.observables.words[term]
            x, z = compute_pauli_masks([pauli for _, pauli in word], [qubit_masks[qubit] for qubit, _ in word])
            y_count = (x & z).bit_count()
            factor = complex(compute_term_coefficients(measured_circuit)[term] * 1j**y_count)
            observable_index = int(measured_circuit.observables.observable_indices[term])
            self._terms_by_observable.setdefault(observable_index, []).append((x, z, factor))
        step_columns = np.where(instructions.codes[:, OPCODE] == OP_ROTATE, instructions.codes[:, PARAMETER], -1)
        self._step_entries = {
            observable_index: measured_circuit.find_entry_indices(np.array(observable_index), step_columns)
            for observable_index in self._terms_by_observable
        }
        self._inverse_matrices = np.ascontiguousarray(instructions.matrices.conj().transpose(0, 2, 1))

    @override
    def accumulate_results(self, angles: np.ndarray, values: np.ndarray, derivatives: np.ndarray) -> None:
        """Accumulate the terms' contributions, running the rows in parallel."""

        def add_rows(start: int, stop: int) -> None:
            for row in range(start, stop):
                self._accumulate_row(angles[row], values[row], derivatives[row])

        run_in_parallel(len(angles), self._program.update_count, add_rows)

    def _accumulate_row(self, angles: np.ndarray, values: np.ndarray, derivatives: np.ndarray) -> None:
        state = self._program.compute_state(angles)
        codes = self._program.instructions.codes
        for observable_index, terms in self._terms_by_observable.items():
            image = np.zeros_like(state)
            for x, z, factor in terms:
                _add_pauli(state, image, x, z, factor)
            values[observable_index] += _compute_overlap(image, state, len(state), 0, 0).real
            if len(derivatives):
                inverse_trig = compute_half_angle_trig(-angles)
                entries = self._step_entries[observable_index]
                _run_adjoint_pass(
                    state.copy(), image, codes, self._inverse_matrices, inverse_trig, entries, derivatives
                )


class StateVectorCandidate(EngineCandidate):
    """The candidate that evaluates all terms with one ``StateVectorEngine``."""

    def __init__(self, measured_circuit: MeasuredCircuit) -> None:
        self._measured_circuit = measured_circuit
        self._qubit_count = (
            np.inf
            if measured_circuit.circuit.noise_rates
            else len({qubit for cone in measured_circuit.cones for qubit in cone.qubits})
        )
        self._engine: StateVectorEngine | None = None

    @property
    def max_graph_count(self) -> float:
        """The maximum number of Pauli graphs that are preferred to this engine without comparing estimates."""
        return MAX_GRAPHS_PER_QUBIT * self._qubit_count if self._qubit_count <= limits.MAX_STATE_QUBITS else np.inf

    @override
    def estimate_setup_seconds(self) -> float:
        return 0.0 if self._engine else STATE_COMPILE_SECONDS_PER_GATE * len(self._measured_circuit.circuit.gates)

    @override
    def estimate_pass_seconds(self, row_count: int) -> float:
        if self._qubit_count > limits.MAX_STATE_QUBITS:
            return np.inf
        observables = self._measured_circuit.observables
        # Each differentiated observable takes a separate backward pass.
        pass_count = max(1, observables.observable_count if len(self._measured_circuit.trainable_columns) else 1)
        update_count = 2**self._qubit_count * (
            pass_count * len(self._measured_circuit.circuit.gates) + len(observables.words)
        )
        overhead_seconds = STATE_ROW_SECONDS * (observables.observable_count + len(observables.words) / 4)
        return row_count * (STATE_UPDATE_SECONDS * update_count + overhead_seconds)

    @override
    def compile_engine(self) -> Engine:
        if self._engine is None:
            words = self._measured_circuit.observables.words
            self._engine = StateVectorEngine(
                self._measured_circuit, compute_light_cone(self._measured_circuit.circuit, words), range(len(words))
            )
        return self._engine


class ConeStateVectorEngine(Engine, EngineCandidate):
    """A ``StateVectorEngine`` for each term of a group, for cones that are narrow and deep within a wide circuit."""

    def __init__(self, measured_circuit: MeasuredCircuit, group: TermGroup) -> None:
        self._measured_circuit = measured_circuit
        self._group = group
        self._engines: list[StateVectorEngine] = []

    @override
    def estimate_setup_seconds(self) -> float:
        return 0.0 if self._engines else STATE_COMPILE_SECONDS_PER_GATE * self._group.columns.size

    @override
    def estimate_pass_seconds(self, row_count: int) -> float:
        group = self._group
        if group.width > limits.MAX_STATE_QUBITS or group.is_noisy:
            return np.inf
        update_seconds = CONE_AMPLITUDE_FRACTION * STATE_UPDATE_SECONDS * 2**group.width * (len(group.shape) + 1)
        return row_count * len(group.terms) * (update_seconds + 2 * STATE_ROW_SECONDS)

    @override
    def compile_engine(self) -> Engine:
        measured_circuit = self._measured_circuit
        self._engines = self._engines or [
            StateVectorEngine(measured_circuit, measured_circuit.cones[term], [term]) for term in self._group.terms
        ]
        return self

    @override
    def accumulate_results(self, angles: np.ndarray, values: np.ndarray, derivatives: np.ndarray) -> None:
        for engine in self._engines:
            engine.accumulate_results(angles, values, derivatives)
