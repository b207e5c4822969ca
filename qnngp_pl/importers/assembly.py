"""Assembly of an imported ansatz's circuit and weight sharing from its gates and the role of each angle."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import NO_COLUMN, Gate, build_fixed_kind
from qnngp_pl.circuits.weight_sharing import WeightSharing
from qnngp_pl.importers.pennylane_gates import GatePart, build_constant_rotation, merge_zz_rotations
from qnngp_pl.importers.weight_roles import WeightRoles


def assemble_circuit(
    parts: Sequence[GatePart],
    constant_angles: Sequence[float],
    roles: WeightRoles,
    data_parts: list[int],
    qubit_count: int,
) -> Circuit:
    """Return the circuit of ``parts``. A rotation that is not in ``data_parts`` has its entry of ``constant_angles``.

    The trainable columns come first, in slot order without weight sharing and in gate order with it.
    """
    links = roles.links
    if roles.reason:
        trained_column = {part: column for column, part in enumerate(np.unique(links.parts).tolist())}
        reversed_parts = set()
    else:
        trained_column = dict(zip(links.parts[links.slots.argsort()].tolist(), range(len(links.parts)), strict=True))
        reversed_parts = set(links.parts[roles.factors < 0].tolist())
    data_column = {index: column for column, index in enumerate(data_parts, len(trained_column))}
    build_constant_gate = cache(build_constant_rotation)
    gates = []
    for index, (kind, qubits, _) in enumerate(parts):
        if not kind.axis or index in data_column:
            gates.append(Gate(kind, qubits, data_column.get(index, NO_COLUMN)))
        elif constant_angles[index] != 0:
            gates.append(Gate(build_constant_gate(kind, constant_angles[index]), qubits))
        if index in reversed_parts:
            # A Pauli that anticommutes with the axis reverses the rotation.
            reflection = Gate(build_fixed_kind("X" if kind.axis == "Z" else "Z"), qubits)
            gates += [reflection, Gate(kind, qubits, trained_column[index]), reflection]
        elif index in trained_column:
            gates.append(Gate(kind, qubits, trained_column[index]))
    one_qubit_columns = frozenset(() if roles.reason else trained_column.values())
    return Circuit(qubit_count, merge_zz_rotations(gates, one_qubit_columns), len(trained_column) + len(data_parts))


def assemble_weight_sharing(roles: WeightRoles, is_varying: np.ndarray) -> WeightSharing | None:
    """Return the ``WeightSharing`` of ``roles``, or None. ``is_varying`` marks the data-dependent links."""
    if not roles.reason:
        return None
    links = roles.links
    columns, weights = (np.unique(indices, return_inverse=True)[1] for indices in (links.parts, links.slots))
    return WeightSharing(columns, weights, roles.factors, np.flatnonzero(is_varying), roles.reason)
