"""State preparations as rotations, with the same gates for every state, so that an input can set their angles."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pennylane as qml
from pennylane.operation import Operator

from qnngp_pl.importers.controls import decompose_multiplexer
from qnngp_pl.importers.symbolic import SymbolicArray
from qnngp_pl.utils.arrays import is_traced, to_numpy


def _build_multiplexer(gate: type[Operator], angles: np.ndarray, wires: Sequence[Hashable]) -> Iterator[Operator]:
    """Yield gates that rotate the last of ``wires`` by ``angles[b]``, where the other wires encode the integer b."""
    *controls, target = wires
    for angle, bit in decompose_multiplexer(angles):
        yield gate(angle, target)
        if controls:
            yield qml.CNOT([controls[-1 - bit], target])


def _decompose_amplitudes(state: np.ndarray, wires: Sequence[Hashable]) -> Iterator[Operator]:
    """Yield gates that prepare ``state``: an RY multiplexer per wire, then an RZ multiplexer per wire if complex."""
    is_complex = np.abs(np.imag(state)).max() > 0
    amplitudes = np.abs(state) if is_complex else np.real(state)
    for wire_count in range(1, len(wires) + 1):
        branches = amplitudes.reshape(2 ** (wire_count - 1), 2, -1)
        halves = branches[:, :, 0] if wire_count == len(wires) else np.linalg.norm(branches, axis=2)
        yield from _build_multiplexer(qml.RY, 2 * np.arctan2(halves[:, 1], halves[:, 0]), wires[:wire_count])
    if not is_complex:
        return
    for wire_count in range(1, len(wires) + 1):
        halves = np.angle(state).reshape(2 ** (wire_count - 1), 2, -1).mean(axis=2)
        yield from _build_multiplexer(qml.RZ, halves[:, 1] - halves[:, 0], wires[:wire_count])


def decompose_state_preparation(op: Operator, used_wires: set[Hashable]) -> list[Operator] | None:
    """Return the rotations of a state preparation, or None for another ``op`` or a StatePrep on ``used_wires``."""
    if not isinstance(op, qml.BasisState | qml.StatePrep):
        return None
    state = op.data[0]
    with qml.QueuingManager.stop_recording():
        if isinstance(op, qml.BasisState):
            return [qml.RX(np.pi * state[index], wire) for index, wire in enumerate(op.wires)]
        if op.is_sparse or op.batch_size or is_traced(state) or not used_wires.isdisjoint(op.wires):
            return None
        return list(
            _decompose_amplitudes(state if isinstance(state, SymbolicArray) else to_numpy(state), op.wires.labels)
        )
