"""Conversion of PennyLane's Pauli channels to internal noise gates."""

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator

from qnngp_pl.circuits.gates import DEPHASING_NOISE, DEPOLARIZING_NOISE, build_diagonalizing_kind, build_fixed_kind
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.pennylane_gates import GatePart, WireMap
from qnngp_pl.utils.arrays import is_traced, to_numpy

CHANNELS = (qml.DepolarizingChannel, qml.BitFlip, qml.PhaseFlip, qml.PauliError, qml.PhaseDamping)

FLIP_DIRECTIONS = {"X": (1, 0, 0), "Y": (0, 1, 0)}

MAX_DEPOLARIZING_PROBABILITY = 3 / 4
"""The total probability of X, Y or Z at which the qubit becomes maximally mixed."""


def _get_probability(op: Operator) -> float:
    value = op.data[-1]
    if is_traced(value) or np.ndim(to_numpy(value)):
        raise DeviceError(
            f"the probability of {op.name} must be one constant number, and cannot be differentiated; got {value!r}"
        )
    probability = to_numpy(value).item()
    if isinstance(probability, complex) or not 0 <= probability <= 1:
        raise InputError(f"the probability of {op.name} must be in [0, 1], got {probability}")
    return float(probability)


def _build_pauli_error(letters: dict[int, str], probability: float) -> list[GatePart]:
    """Return gates that apply the Pauli word ``letters`` with ``probability``, as dephasing in a rotated basis."""
    if not letters:
        return []
    *other_qubits, target = letters
    basis_change = [
        GatePart(build_diagonalizing_kind(FLIP_DIRECTIONS[letter]), (qubit,))
        for qubit, letter in letters.items()
        if letter != "Z"
    ]
    basis_change += [GatePart(build_fixed_kind("CNOT"), (qubit, target)) for qubit in other_qubits]
    inverse_basis_change = [
        GatePart(build_fixed_kind(kind.matrix.conj().T), qubits) for kind, qubits, _ in reversed(basis_change)
    ]
    # Dephasing flips with probability at most 1/2. A larger p is a Z gate and a flip with probability 1 - p.
    deterministic_flip = [GatePart(build_fixed_kind("Z"), (target,))] if probability > 1 / 2 else []
    return [
        *basis_change,
        *deterministic_flip,
        GatePart(DEPHASING_NOISE, (target,), 2 * min(probability, 1 - probability)),
        *inverse_basis_change,
    ]


def convert_channel(op: Operator, wire_map: WireMap) -> list[GatePart]:
    """Convert ``op``, one of ``CHANNELS``, to internal gates. The ``factor`` of a noise gate is its rate."""
    qubits = [wire_map[wire] for wire in op.wires.labels]
    probability = _get_probability(op)
    if type(op) is qml.DepolarizingChannel:
        if probability > MAX_DEPOLARIZING_PROBABILITY:
            raise DeviceError(f"DepolarizingChannel takes a probability of at most 3/4 here, got {probability:g}")
        return [GatePart(DEPOLARIZING_NOISE, tuple(qubits), probability / MAX_DEPOLARIZING_PROBABILITY)]
    if type(op) is qml.PhaseDamping:
        return [GatePart(DEPHASING_NOISE, tuple(qubits), 1 - np.sqrt(1 - probability))]
    flip_letter = "X" if type(op) is qml.BitFlip else "Z"
    word = op.hyperparameters["operators"] if type(op) is qml.PauliError else flip_letter
    return _build_pauli_error(
        {qubit: letter for qubit, letter in zip(qubits, word, strict=True) if letter != "I"}, probability
    )
