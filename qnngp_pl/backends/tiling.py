"""Tiling of several narrow networks in one wide circuit, so that one shot serves them all.

With K layouts, network j always runs on layout ``j % K``. A *tile* is the K networks that share a circuit. Where a
request begins or ends within a tile, the other layouts run with angles of zero, and their bits are dropped.
"""

from dataclasses import replace

import numpy as np

from qnngp_pl.backends.base import ExecutionTask, RawShots, iterate_row_chunks, unpack_bits
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import Gate
from qnngp_pl.hardware.disjoint_layouts import Layout
from qnngp_pl.utils.caching import cache_on_first_argument


@cache_on_first_argument
def tile_circuit(circuit: Circuit, layouts: tuple[Layout, ...]) -> Circuit:
    """Return a circuit with a copy of the noiseless ``circuit`` on each layout, on consecutive qubits and columns."""
    gates = []
    for copy_index in range(len(layouts)):
        for kind, qubits, column in circuit.gates:
            offset_qubits = tuple(qubit + copy_index * circuit.qubit_count for qubit in qubits)
            gates.append(Gate(kind, offset_qubits, column + copy_index * circuit.column_count if kind.axis else column))
    return replace(
        circuit,
        qubit_count=len(layouts) * circuit.qubit_count,
        gates=tuple(gates),
        column_count=len(layouts) * circuit.column_count,
        layout=tuple(physical_qubit for layout in layouts for physical_qubit in layout),
        barriers=(),
    )


class TiledTask:
    """A ``task`` of whole networks, distributed over ``layouts``.

    Attributes:
        wide_task: the same work, with a row for each tile at each input
    """

    def __init__(self, task: ExecutionTask, layouts: tuple[Layout, ...]) -> None:
        """Pad the angles of ``task`` to whole tiles, and build ``wide_task``."""
        self._task = task
        self._copy_count = len(layouts)
        column_count = task.circuit.column_count
        network_count = len(task.angles) // task.rows_per_network
        first_tile, leading_count = divmod(task.first_row_index // task.rows_per_network, self._copy_count)
        trailing_count = -(leading_count + network_count) % self._copy_count
        self._selected_rows = slice(
            leading_count * task.rows_per_network, (leading_count + network_count) * task.rows_per_network
        )

        padded = np.pad(
            task.angles, ((leading_count * task.rows_per_network, trailing_count * task.rows_per_network), (0, 0))
        )
        by_tile = padded.reshape(-1, self._copy_count, task.rows_per_network, column_count).swapaxes(1, 2)
        first_columns = column_count * np.arange(self._copy_count)[:, None]
        wide_specs = [
            spec._replace(shifted_columns=(first_columns + spec.shifted_columns).ravel()) for spec in task.specs
        ]
        self.wide_task = task._replace(
            circuit=tile_circuit(task.circuit, layouts),
            angles=by_tile.reshape(-1, self._copy_count * column_count),
            specs=wide_specs,
            first_row_index=first_tile * task.rows_per_network,
        )

    def _order_by_network(self, array: np.ndarray) -> np.ndarray:
        """Reorder ``array`` from shape (wide rows, copies, ...) to (task rows, ...)."""
        by_tile = array.reshape(-1, self._task.rows_per_network, *array.shape[1:])
        return by_tile.swapaxes(1, 2).reshape(-1, *array.shape[2:])[self._selected_rows]

    def separate_shots(self, wide_shots: RawShots) -> RawShots:
        """Return the shots of the original task, given the ``wide_shots`` of ``wide_task``."""
        row_count, shots, _ = wide_shots.packed_bits.shape
        wide_qubit_count = self.wide_task.circuit.qubit_count
        chunk_shape = (-1, shots, self._copy_count, self._task.circuit.qubit_count)
        by_copy = RawShots.from_chunks(
            unpack_bits(wide_shots.packed_bits[row_slice], wide_qubit_count).reshape(chunk_shape)
            for row_slice in iterate_row_chunks(row_count, shots, wide_qubit_count)
        )
        job_ids = wide_shots.job_ids[:, None].repeat(self._copy_count, axis=1)
        return RawShots(self._order_by_network(by_copy.packed_bits.swapaxes(1, 2)), self._order_by_network(job_ids))
