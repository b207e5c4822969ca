"""A circuit with its observables and its trainable columns, and the sparsity structure of its Jacobian."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from qnngp_pl.circuits import parameter_shift
from qnngp_pl.circuits.circuit import Circuit, Observables, PickleFieldsMixin
from qnngp_pl.circuits.coloring import color_columns
from qnngp_pl.circuits.gates import NO_COLUMN
from qnngp_pl.circuits.light_cones import LightCone, build_incidence_matrix, get_word_cones

NO_ENTRY = -1
"""The sentinel for an entry index where the Jacobian is structurally zero."""


class JacobianEntries(NamedTuple):
    """The coordinates of the entries of a sparse Jacobian, sorted by observable and then by column.

    Attributes:
        observable_indices: The observable that each entry differentiates.
        columns: The column of angles that it differentiates by.
    """

    observable_indices: np.ndarray
    columns: np.ndarray


class ShiftGroup(NamedTuple):
    """One pair of parameter-shifted circuits, which gives many entries of the Jacobian at once.

    Attributes:
        columns: The columns that are shifted together. No term depends on two of them.
        entry_indices: The indices of the entries that the pair gives.
        observables: The observables to measure, one for each of those entries.
    """

    columns: np.ndarray
    entry_indices: np.ndarray
    observables: Observables


@dataclass(frozen=True, eq=False, repr=False)
class MeasuredCircuit(PickleFieldsMixin):
    """A function from a row of angles to the expectation values of observables, with its Jacobian's structure.

    The Jacobian is sparse: its *entries* are the (observable, trainable column) pairs within a light cone.

    Attributes:
        circuit: The gates.
        observables: The observables that are measured.
        trainable_columns: The columns of angles to differentiate by.
    """

    circuit: Circuit
    observables: Observables
    trainable_columns: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @cached_property
    def cones(self) -> list[LightCone]:
        """The light cone of each term."""
        return get_word_cones(self.circuit, self.observables.words)

    @cached_property
    def dependencies(self) -> sparse.csr_array:
        """The 0/1 matrix of the trainable columns in each term's cone, of shape (terms, columns)."""
        trainable_columns = set(self.trainable_columns.tolist())
        gate_columns = [NO_COLUMN] * len(self.circuit.gates)
        for index, gate in enumerate(self.circuit.gates):
            # The column of a noise gate is an index into the noise rates, so only rotations count.
            if gate.kind.axis and gate.column in trainable_columns:
                gate_columns[index] = gate.column
        cone_columns = []
        for cone in self.cones:
            cone_columns.append([gate_columns[index] for index in cone.gates if gate_columns[index] != NO_COLUMN])
        return build_incidence_matrix(cone_columns, self.circuit.column_count)

    def _compute_flat_indices(self, observable_indices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the index of each (observable, column) pair in the flattened dense Jacobian."""
        return observable_indices * self.circuit.column_count + columns

    @cached_property
    def _entry_flat_indices(self) -> np.ndarray:
        """The index of each entry in the flattened dense Jacobian, in ascending order."""
        terms, columns = self.dependencies.nonzero()
        return np.unique(self._compute_flat_indices(self.observables.observable_indices[terms], columns))

    @cached_property
    def jacobian_entries(self) -> JacobianEntries:
        """The observable and the column of each Jacobian entry."""
        observable_indices, columns = np.divmod(self._entry_flat_indices, max(self.circuit.column_count, 1))
        return JacobianEntries(observable_indices, columns)

    def find_entry_indices(self, observable_indices: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the entry index of each (observable, column) pair, or ``NO_ENTRY``. The arrays broadcast."""
        flat_indices = self._compute_flat_indices(observable_indices, columns)
        candidates = np.searchsorted(self._entry_flat_indices, flat_indices)
        # A pair beyond the last entry has a candidate one past the end.
        candidate_flat_indices = np.append(self._entry_flat_indices, NO_ENTRY)[candidates]
        is_entry = (columns >= 0) & (candidate_flat_indices == flat_indices)
        return np.where(is_entry, candidates, NO_ENTRY)

    @cached_property
    def shift_groups(self) -> list[ShiftGroup]:
        """One group per color. An entry sums only the terms that its column can affect, since the others add noise."""
        # These four arrays have an element for each term and each column that it depends on.
        terms, columns = self.dependencies.nonzero()
        entry_indices = self.find_entry_indices(self.observables.observable_indices[terms], columns)
        colors = color_columns(self.dependencies)[columns]
        if not len(terms):
            return []

        order = np.lexsort((entry_indices, colors))
        color_starts = np.flatnonzero(np.diff(colors[order])) + 1
        shift_groups = []
        for group in np.split(order, color_starts):
            group_entries, observable_indices = np.unique(entry_indices[group], return_inverse=True)
            observables = self.observables.select_terms(terms[group], observable_indices, len(group_entries))
            shift_groups.append(ShiftGroup(np.unique(columns[group]), group_entries, observables))
        return shift_groups

    @property
    def shift_angles(self) -> np.ndarray:
        """The offsets that each shifted circuit adds to a row of angles, by color, in shape (2 × colors, columns)."""
        angles = np.zeros((len(self.shift_groups), len(parameter_shift.SHIFT_TERMS), self.circuit.column_count))
        for group_angles, group in zip(angles, self.shift_groups, strict=True):
            group_angles[:, group.columns] = [[shift_term.shift] for shift_term in parameter_shift.SHIFT_TERMS]
        return angles.reshape(-1, self.circuit.column_count)
