"""The layout of a circuit on a chip, and the noise that the chip's calibration implies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qnngp_pl.circuits.circuit import Circuit, PauliWord
from qnngp_pl.circuits.gates import (
    DEPOLARIZING_NOISE,
    Gate,
    GateKind,
    build_fixed_kind,
    build_pauli_matrix,
    find_commuting_paulis,
    get_pauli_mask,
)
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.hardware.chip import Chip, Qubit, sort_pair
from qnngp_pl.hardware.layout import find_layout
from qnngp_pl.utils.caching import cache_on_first_argument

ONE_QUBIT_RATE_PER_ERROR = 2
"""An average infidelity e in dimension d is a depolarizing probability of ``e d / (d - 1)``. Here d = 2."""

TWO_QUBIT_RATE_PER_ERROR = 4 / 3
"""The depolarizing probability per average infidelity, ``d / (d - 1)``, for two qubits (d = 4)."""

ONE_PULSE_GATES = ("X", "Y", "H", "SX")
"""The gates that are a single X or SX pulse between Z rotations, which are virtual and error-free."""

TWIRL_PULSE_COUNT = 2
"""The pulses that twirling puts on a qubit before each layer of entanglers, and before the measurement."""

_Z_MASK = get_pauli_mask("Z")


class _NativeGateCounts(NamedTuple):
    """The numbers of native gates that one gate compiles to.

    Attributes:
        pulse_count: The number of one-qubit pulses on each of its qubits.
        entangler_count: The number of native two-qubit gates.
    """

    pulse_count: int
    entangler_count: int


def find_circuit_layout(circuit: Circuit, chip: Chip) -> tuple[int, ...]:
    """Return the physical qubit of each of the circuit's qubits."""
    return find_layout(chip, circuit.qubit_count, tuple(circuit.pairs), circuit.layout)


@lru_cache(maxsize=4096)
def _count_native_gates(kind: GateKind) -> _NativeGateCounts:
    """Count the native gates in the usual compilation of ``kind`` to X and SX pulses, virtual Z rotations and CZ."""
    masks = find_commuting_paulis(kind)
    if len(masks) == 1:
        if masks[0] & _Z_MASK:
            return _NativeGateCounts(pulse_count=0, entangler_count=0)
        if kind.name in ONE_PULSE_GATES:
            return _NativeGateCounts(pulse_count=1, entangler_count=0)
        return _NativeGateCounts(pulse_count=2, entangler_count=0)
    if kind.name == "CZ":
        return _NativeGateCounts(pulse_count=0, entangler_count=1)
    if kind.name == "CNOT":
        return _NativeGateCounts(pulse_count=1, entangler_count=1)
    if kind.axis:
        return _NativeGateCounts(pulse_count=2, entangler_count=2)
    return _NativeGateCounts(pulse_count=4, entangler_count=3)


def _count_twirled_pulses(circuit: Circuit) -> tuple[dict[tuple[int, int], int], list[int]]:
    """Count a twirled circuit's pulses: by (gate index, qubit) before each entangler, and by qubit before readout.

    Twirling merges all one-qubit gates between two layers of entanglers. From its first entangler on, a qubit is
    twirled in every layer, also while it idles.
    """
    pulse_counts = {}
    last_layers: dict[int, int] = {}
    for index, gate in enumerate(circuit.gates):
        if gate.kind.is_noise or not (entangler_count := _count_native_gates(gate.kind).entangler_count):
            continue
        previous_layer = max(last_layers.get(qubit, 0) for qubit in gate.qubits)
        layer = previous_layer + entangler_count
        for qubit in gate.qubits:
            pulse_counts[index, qubit] = TWIRL_PULSE_COUNT * (layer - last_layers.get(qubit, previous_layer))
            last_layers[qubit] = layer
    layer_count = max(last_layers.values(), default=0)
    idle_layer_counts = [layer_count - last_layers.get(qubit, layer_count) for qubit in range(circuit.qubit_count)]
    return pulse_counts, [TWIRL_PULSE_COUNT * (count + 1) for count in idle_layer_counts]


def get_phase_error_axes(gate: Gate, physical_qubits: Sequence[int]) -> list[str]:
    """Return the two-letter Pauli axis of each of the three ``NoiseCorrections.phases`` of a two-qubit ``gate``.

    The native entangler's phase errors are about Z. Any other gate is that entangler in another basis, so its errors
    are about the Paulis that it commutes with. Such errors widen no light cone.
    """
    first, second = (
        next((letter for letter in "ZXY" if mask & get_pauli_mask(letter)), "Z")
        for mask in find_commuting_paulis(gate.kind)
    )
    one_qubit_axes = [f"{first}I", f"I{second}"]
    if physical_qubits[gate.qubits[0]] > physical_qubits[gate.qubits[1]]:
        one_qubit_axes.reverse()
    return [*one_qubit_axes, first + second]


def _build_phase_error_gate(gate: Gate, physical_qubits: Sequence[int], angles: Sequence[float]) -> Gate:
    """Return the three phase-error rotations by ``angles`` that follow ``gate``, as one fixed gate."""
    matrix = np.eye(4, dtype=complex)
    for axis, angle in zip(get_phase_error_axes(gate, physical_qubits), angles, strict=True):
        pauli_term = 1j * np.sin(angle / 2) * build_pauli_matrix(axis) @ matrix
        matrix = np.cos(angle / 2) * matrix - pauli_term
    return Gate(build_fixed_kind(matrix), gate.qubits)


def _compute_idle_noise_rate(qubit: Qubit, seconds: float) -> float:
    """Return the depolarizing probability with the same fidelity as idling ``qubit`` for ``seconds``."""
    longitudinal_decay = np.exp(-seconds / (qubit.t1 or np.inf))
    transverse_decay = np.exp(-seconds / (qubit.t2 or np.inf))
    return float(1 - (longitudinal_decay + 2 * transverse_decay) / 3)


def _compute_readout_errors(chip: Chip, physical_qubit: int) -> tuple[float, float]:
    """Return ``P(1|0)`` and ``P(0|1)`` of ``physical_qubit``. A damping below 1 moves both toward 1/2."""
    qubit = chip.qubits[physical_qubit]
    damping = chip.departures.damping.get(physical_qubit, 1.0)
    error_0, error_1 = (
        damping * min(chip.departures.error_factor * error, 1) + (1 - damping) / 2
        for error in (qubit.misread_0, qubit.misread_1)
    )
    return error_0, error_1


@cache_on_first_argument
def add_chip_noise(circuit: Circuit, chip: Chip) -> Circuit:
    """Return ``circuit`` with the readout errors of ``chip``, and the noise of its native gates after each gate."""
    physical_qubits = find_circuit_layout(circuit, chip)
    gates: list[Gate] = []
    rates = list(circuit.noise_rates)

    def add_depolarizing_noise(qubits: tuple[int, ...], rate: float, repeat_count: int) -> None:
        """Add one noise gate that is equivalent to ``repeat_count`` gates of ``rate``."""
        if repeat_count and rate:
            survival_probability = (1 - min(rate, 1)) ** repeat_count
            gates.append(Gate(DEPOLARIZING_NOISE, qubits, column=len(rates)))
            rates.append(1 - survival_probability)

    corrections = chip.departures

    def add_pulse_noise(qubit: int, pulse_count: int) -> None:
        qubit_error = corrections.error_factor * chip.qubits[physical_qubits[qubit]].error
        add_depolarizing_noise((qubit,), ONE_QUBIT_RATE_PER_ERROR * qubit_error, pulse_count)

    twirled_pulse_counts, final_pulse_counts = _count_twirled_pulses(circuit) if chip.is_twirled else ({}, [])
    for index, gate in enumerate(circuit.gates):
        if chip.is_twirled:
            for qubit in gate.qubits:
                add_pulse_noise(qubit, twirled_pulse_counts.get((index, qubit), 0))
        gates.append(gate)
        if gate.kind.is_noise:
            continue
        native_counts = _count_native_gates(gate.kind)
        if not chip.is_twirled:
            for qubit in gate.qubits:
                add_pulse_noise(qubit, native_counts.pulse_count)
        if native_counts.entangler_count:
            coupler = sort_pair(*(physical_qubits[qubit] for qubit in gate.qubits))
            coupler_error = corrections.error_factor * chip.coupler_error(*coupler)
            add_depolarizing_noise(gate.qubits, TWO_QUBIT_RATE_PER_ERROR * coupler_error, native_counts.entangler_count)
            if coupler in corrections.phases:
                gates.append(_build_phase_error_gate(gate, physical_qubits, corrections.phases[coupler]))
            if corrections.idle:
                for qubit in gate.qubits:
                    idle_rate = _compute_idle_noise_rate(chip.qubits[physical_qubits[qubit]], corrections.idle)
                    add_depolarizing_noise((qubit,), idle_rate, repeat_count=1)
    for qubit, pulse_count in enumerate(final_pulse_counts):
        add_pulse_noise(qubit, pulse_count)

    readout_errors = tuple(_compute_readout_errors(chip, physical_qubit) for physical_qubit in physical_qubits)
    return replace(circuit, gates=tuple(gates), noise_rates=tuple(rates), readout_errors=readout_errors)


@cache_on_first_argument
def apply_chip_noise(measured_circuit: MeasuredCircuit, chip: Chip | None) -> MeasuredCircuit:
    """Return ``measured_circuit`` with the noise of ``chip``, if any. Noise leaves the Jacobian's structure intact."""
    if chip is None:
        return measured_circuit
    return replace(measured_circuit, circuit=add_chip_noise(measured_circuit.circuit, chip))


def compute_readout_damping(readout_errors: Sequence[tuple[float, float]], words: Sequence[PauliWord]) -> np.ndarray:
    """Return the factor by which ``readout_errors``, symmetrized by readout flips, multiply each of ``words``.

    That is the product of ``1 - P(1|0) - P(0|1)`` over the word's qubits.
    """
    contrast = 1 - np.sum(readout_errors, axis=1)
    return np.array([np.prod([contrast[qubit] for qubit, _ in word]) for word in words])
