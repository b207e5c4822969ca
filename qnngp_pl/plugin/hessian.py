"""Exact second derivatives: the parameter shift of the first, with each shifted circuit differentiated in one pass."""

import numpy as np

from qnngp_pl.backends.base import Backend
from qnngp_pl.circuits import parameter_shift
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.utils.caching import cache_on_first_argument


class SparseHessian:
    """The derivatives of the Jacobian entries of ``measured_circuit`` by the ``trainable`` columns.

    Attributes:
        entries: For each second derivative, the index of the Jacobian entry that it differentiates.
        columns: For each second derivative, the column that it differentiates by.
    """

    def __init__(self, measured_circuit: MeasuredCircuit, trainable: np.ndarray) -> None:
        # In a narrow circuit, most colors measure the same observables. Those run as rows of one measured circuit.
        colors_by_observables: dict[tuple, list[int]] = {}
        for color, (_, _, observables) in enumerate(measured_circuit.shift_groups):
            key = (observables.words, observables.coefficients.tobytes(), observables.observable_indices.tobytes())
            colors_by_observables.setdefault(key, []).append(color)

        offsets = measured_circuit.shift_angles.reshape(
            len(measured_circuit.shift_groups), len(parameter_shift.SHIFT_TERMS), -1
        )
        self._shifted_circuits = []
        entries, columns = [np.zeros(0, int)], [np.zeros(0, int)]
        for colors in colors_by_observables.values():
            shifted = MeasuredCircuit(
                measured_circuit.circuit, measured_circuit.shift_groups[colors[0]].observables, trainable
            )
            self._shifted_circuits.append((shifted, offsets[colors]))
            entries += [
                measured_circuit.shift_groups[color].entry_indices[shifted.jacobian_entries.observable_indices]
                for color in colors
            ]
            columns += [shifted.jacobian_entries.columns] * len(colors)
        self.entries, self.columns = np.concatenate(entries), np.concatenate(columns)

    def compute_entries(self, backend: Backend, angles: np.ndarray) -> np.ndarray:
        """Return the second derivatives at ``angles``, in shape (rows, entries)."""
        blocks = [np.zeros((len(angles), 0))]
        for shifted, offsets in self._shifted_circuits:
            rows = angles[:, None, None] + offsets
            _, derivatives = backend.compute_derivatives(shifted, rows.reshape(-1, angles.shape[1]))
            by_side = np.moveaxis(derivatives.reshape(*rows.shape[:3], derivatives.shape[1]), 2, 0)
            blocks.append(parameter_shift.compute_derivative(list(by_side)).reshape(len(angles), -1))
        return np.hstack(blocks)


@cache_on_first_argument
def build_hessian(measured_circuit: MeasuredCircuit, trainable_mask: bytes) -> SparseHessian:
    """Return the Hessian by the columns in ``trainable_mask``, which is the bytes of a boolean array."""
    return SparseHessian(measured_circuit, np.flatnonzero(np.frombuffer(trainable_mask, bool)))
