"""Conversion of PennyLane observables to sums of Pauli words, with traced coefficients kept separate."""

from functools import reduce
from itertools import product
from math import prod
from operator import add, matmul
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops.qubit.observables import BasisStateProjector
from pennylane.pauli import PauliSentence

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import PauliWord
from qnngp_pl.circuits.gates import PAULI_LETTERS
from qnngp_pl.importers.pennylane_gates import WireMap
from qnngp_pl.utils.arrays import Tensor, is_traced, to_numpy

_PAULI_DECOMPOSE_GAIN = 1e5
"""PennyLane drops entries below 1e-8 at any scale, so a matrix is first scaled to this maximum magnitude."""

type PauliSum = tuple[tuple[PauliWord, float], ...]
"""Words with their coefficients. The empty word, if present, holds the constant."""

HERMITIAN_TOLERANCE = 1e-8
"""Largest imaginary part that is accepted as rounding error in a coefficient of magnitude 1."""


class StateVectorRequiredError(DeviceError):
    """Raised for an operation or measurement that light cones do not support, though a state vector may."""

    def __init__(self, reason: str, hint: str) -> None:
        super().__init__(
            f"{reason}. Only qnngp.lightcone takes that, without shots or noise and on up to {limits.MAX_STATE_QUBITS} "
            f"wires. {hint}"
        )


class ScaledTerm(NamedTuple):
    """A constant ``operator`` times a ``coefficient`` that may be traced."""

    coefficient: Tensor
    operator: Operator


def has_traced_data(op: Operator) -> bool:
    """Return whether an autodiff framework is tracing any parameter of ``op``."""
    return any(map(is_traced, op.data))


def remove_trainability(op: Operator) -> Operator:
    """Return ``op`` with NumPy arrays in place of PennyLane's tensors, for which ``Exp.matrix`` is incorrect."""
    values, structure = qml.pytrees.flatten(op)
    if not any(isinstance(value, qml.numpy.tensor) for value in values):
        return op
    arrays = [value.numpy() if isinstance(value, qml.numpy.tensor) else value for value in values]
    with qml.QueuingManager.stop_recording():
        return qml.pytrees.unflatten(arrays, structure)


def split_scaled_terms(op: Operator) -> list[ScaledTerm]:
    """Split ``op`` into a sum of constant operators, each with a coefficient that may be traced.

    PennyLane's ``terms`` simplifies: it drops zero coefficients and can detach them from torch's graph.
    """
    if not has_traced_data(op):
        return [ScaledTerm(1.0, op)]
    if isinstance(op, qml.ops.Sum):
        return [term for operand in op.operands for term in split_scaled_terms(operand)]
    if isinstance(op, qml.ops.SProd) and not qml.math.ndim(op.scalar):
        return [ScaledTerm(op.scalar * coefficient, operator) for coefficient, operator in split_scaled_terms(op.base)]
    if isinstance(op, qml.ops.Prod):
        return [
            ScaledTerm(
                prod(factor.coefficient for factor in factors), qml.prod(*(factor.operator for factor in factors))
            )
            for factors in product(*map(split_scaled_terms, op.operands))
        ]
    raise StateVectorRequiredError(
        f"{op.name} has trainable or traced entries", "Write it as Pauli words with coefficients"
    )


def to_pauli_sentence(op: Operator) -> PauliSentence:
    """Convert the constant operator ``op`` to a sum of Pauli words."""
    if op.pauli_rep is not None:
        return op.pauli_rep
    if isinstance(op, qml.ops.Sum):
        return reduce(add, map(to_pauli_sentence, op.operands))
    if isinstance(op, qml.ops.Prod):
        return reduce(matmul, map(to_pauli_sentence, op.operands))
    if isinstance(op, qml.ops.SProd):
        return to_pauli_sentence(op.base) * complex(op.scalar)
    if isinstance(op, BasisStateProjector):
        return _expand_projector(op)
    return _expand_matrix(op)


def _expand_projector(op: BasisStateProjector) -> PauliSentence:
    if len(op.wires) > limits.MAX_PROBS_WIRES:
        raise StateVectorRequiredError(
            f"a Projector on {len(op.wires)} wires is over the limit of {limits.MAX_PROBS_WIRES}",
            "With shots, measure it alone or use counts",
        )
    factors = (
        qml.I([wire]) / 2 + (0.5 - int(bit)) * qml.Z([wire]) for wire, bit in zip(op.wires, op.data[0], strict=True)
    )
    return reduce(matmul, (factor.pauli_rep for factor in factors))


def _expand_matrix(op: Operator) -> PauliSentence:
    if len(op.wires) > limits.MAX_MATRIX_WIRES:
        raise StateVectorRequiredError(
            f"{op.name} is given by its matrix on {len(op.wires)} wires, over the limit of {limits.MAX_MATRIX_WIRES}",
            "Write it as a sum of local terms",
        )
    is_sparse_only = op.has_sparse_matrix and not op.has_matrix
    matrix = op.sparse_matrix().toarray() if is_sparse_only else to_numpy(qml.matrix(remove_trainability(op)))
    scale = float(np.abs(matrix).max()) / _PAULI_DECOMPOSE_GAIN
    if not scale:
        return PauliSentence()
    return qml.pauli_decompose(matrix / scale, wire_order=op.wires, pauli=True, check_hermitian=False) * scale


def to_pauli_sum(op: Operator, wire_map: WireMap) -> PauliSum:
    """Convert the constant Hermitian operator ``op`` to Pauli words on the qubits of ``wire_map``."""
    if has_traced_data(op):
        raise StateVectorRequiredError(
            f"{op.name} has trainable parameters", "Elsewhere, only the coefficients of an expval may be trained"
        )
    terms = []
    for paulis, value in to_pauli_sentence(op).items():
        coefficient = complex(value)
        if abs(coefficient.imag) > HERMITIAN_TOLERANCE * max(1, abs(coefficient)):
            raise DeviceError(f"the observable is not Hermitian: its term {paulis} has the coefficient {coefficient}")
        if coefficient.real:
            word = sorted([(wire_map[wire], PAULI_LETTERS.index(letter)) for wire, letter in paulis.items()])
            terms.append((tuple(word), coefficient.real))
    return tuple(terms)
