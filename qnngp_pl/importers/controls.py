"""Decompositions of controlled rotations and controlled constant gates that do not depend on the angle's value."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations, pairwise

import numpy as np
import pennylane as qml
from pennylane.operation import Operator
from scipy.linalg import hadamard, schur

from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE
from qnngp_pl.circuits.pennylane_export import build_pauli_rotation
from qnngp_pl.utils.arrays import Tensor

type WireLabels = Sequence[Hashable]

MAX_EXPANDED_CONTROLS = 2
"""Up to this many controls, a rotation is expanded in Z words. Their number doubles with each control."""


def build_controlled_x(controls: WireLabels, target: Hashable) -> Operator:
    """Return an X gate on ``target`` that applies if all ``controls`` are 1."""
    gate = {1: qml.CNOT, 2: qml.Toffoli}.get(len(controls), qml.MultiControlledX)
    return gate([*controls, target])


def decompose_controlled_rotation(angle: Tensor, axis: str, wires: WireLabels, controls: WireLabels) -> list[Operator]:
    """Decompose ``exp(-i angle P / 2)`` under ``controls``, where P is the Pauli word ``axis`` on ``wires``."""
    if len(controls) <= MAX_EXPANDED_CONTROLS:
        # The projector on the controls is the product of (1 - Z) / 2.
        subsets = [subset for size in range(len(controls) + 1) for subset in combinations(controls, size)]
        return [
            build_pauli_rotation(
                angle * ((-1) ** len(subset) / len(subsets)), "Z" * len(subset) + axis, [*subset, *wires]
            )
            for subset in subsets
        ]
    if not axis:
        *other_controls, last_control = controls
        return decompose_controlled_rotation(angle / 2, "", [], other_controls) + decompose_controlled_rotation(
            -angle / 2, "Z", [last_control], other_controls
        )
    # A Pauli that anticommutes with P reverses the second half rotation, so the halves add if the controls are 1.
    change_of_basis = [qml.Hadamard(wires[0])] if axis[0] == "X" else []
    reversal = [*change_of_basis, build_controlled_x(controls, wires[0]), *change_of_basis]
    return [
        build_pauli_rotation(angle / 2, axis, wires),
        *reversal,
        build_pauli_rotation(-angle / 2, axis, wires),
        *reversal,
    ]


def decompose_multiplexer(angles: np.ndarray) -> Iterator[tuple[float, int]]:
    """Yield the steps of a rotation by ``angles[b]``, where the controls hold the number b.

    A step is a rotation's angle, and the bit of b that controls the CNOT after it. A CNOT reverses every later rotation
    if its control is set. In Gray code order, one CNOT leads from each parity of the controls to the next.
    """
    parity_angles = hadamard(len(angles)) @ angles / len(angles)
    gray_codes = [number ^ (number >> 1) for number in range(len(angles))]
    for code, next_code in pairwise([*gray_codes, 0]):
        yield parity_angles[code], (code ^ next_code).bit_length() - 1


def decompose_controlled_matrix(matrix: np.ndarray, wires: WireLabels, controls: WireLabels) -> list[Operator]:
    """Decompose the unitary ``matrix`` on ``wires``, applied if all ``controls`` are 1.

    With ``matrix = V D V†``, only the diagonal D needs the controls, and it is a product of rotations about Z words.
    """
    diagonal, eigenvectors = schur(matrix, output="complex")
    dimension = len(matrix)
    word_angles = -2 * hadamard(dimension) @ np.angle(np.diag(diagonal)) / dimension
    rotations = []
    for word, angle in enumerate(word_angles.tolist()):
        if abs(angle) > MATRIX_ROUNDING_TOLERANCE:
            word_wires = [wire for bit, wire in enumerate(reversed(wires)) if word >> bit & 1]
            rotations += decompose_controlled_rotation(angle, "Z" * len(word_wires), word_wires, controls)
    if np.array_equal(eigenvectors, np.eye(dimension)):
        return rotations
    return [qml.QubitUnitary(eigenvectors.conj().T, wires), *rotations, qml.QubitUnitary(eigenvectors, wires)]
