"""A general circuit, and the sums of Pauli words that are measured on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, override

import numpy as np
import rustworkx as rx

from qnngp_pl import limits
from qnngp_pl.circuits.gates import PAULI_LETTERS, Direction, Gate, GateKind, build_diagonalizing_kind
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.files import compute_digest

type PauliWord = tuple[tuple[int, int], ...]
"""A product of Paulis as (qubit, index in ``gates.PAULI_LETTERS``) pairs, sorted by qubit."""

PAULI_Z_INDEX = PAULI_LETTERS.index("Z")
"""The index of the Pauli Z in a ``PauliWord``."""

NO_GATE = -1
"""The sentinel for a gate index where there is no gate."""

_QUBIT_COUNT_BY_MATRIX_BYTES = {64: 1, 256: 2}
"""A complex entry takes 16 bytes, and a gate's matrix has 4 entries on one qubit and 16 on two."""


class PickleFieldsMixin:
    """Mixin for frozen dataclasses with cached properties: a pickle holds only the fields."""

    @override
    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


class GateLinks(NamedTuple):
    """Links for traversing a circuit backward, qubit by qubit. ``NO_GATE`` ends a traversal.

    Attributes:
        last_gates: For each qubit, the index of the last gate on it.
        previous_gates: For each gate, the index of the gate before it on each of its qubits.
    """

    last_gates: list[int]
    previous_gates: list[tuple[int, ...]]


class Barrier(NamedTuple):
    """A barrier on ``qubits``, directly before the gate at ``gate_index``."""

    gate_index: int
    qubits: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(PickleFieldsMixin):
    """Gates on qubits that start in ``|0>``. The angles are passed separately, as one row per execution.

    Attributes:
        qubit_count: The number of qubits.
        gates: The gates, earliest first.
        column_count: The length of a row of angles. No two rotations read the same column.
        noise_rates: The depolarizing probability of each noise gate.
        readout_errors: ``P(1|0)`` and ``P(0|1)`` for each qubit, or empty for perfect readout.
        layout: The physical qubits that the circuit was built for, if any.
        barriers: The barriers that a chip's compiler must not move gates across.
        is_verbatim: Whether a chip must run every gate, even those that cancel. It is not serialized.
    """

    qubit_count: int
    gates: tuple[Gate, ...]
    column_count: int
    noise_rates: tuple[float, ...] = ()
    readout_errors: tuple[tuple[float, float], ...] = ()
    layout: tuple[int, ...] = ()
    barriers: tuple[Barrier, ...] = ()
    is_verbatim: bool = False

    def __post_init__(self) -> None:
        """Check the size limits, and that each gate has the right number of distinct qubits within range."""
        limits.check_limit("qubits", self.qubit_count, limits.MAX_QUBITS)
        limits.check_limit("gates", len(self.gates), limits.MAX_GATES)
        for kind, qubits, _ in self.gates:
            # Noise has neither an axis nor a matrix, and takes as many qubits as it is given.
            expected_count = len(kind.axis) or _QUBIT_COUNT_BY_MATRIX_BYTES.get(len(kind.matrix_bytes), len(qubits))
            has_expected_count = len(set(qubits)) == len(qubits) == expected_count
            if not has_expected_count or min(qubits) < 0 or max(qubits) >= self.qubit_count:
                raise InputError(
                    f"{kind.name} needs {expected_count} different qubits from 0 to {self.qubit_count - 1}, "
                    f"got {qubits}"
                )

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of qubits that share a gate."""
        return sorted({(min(gate.qubits), max(gate.qubits)) for gate in self.gates if len(gate.qubits) == 2})

    @property
    def piece_sizes(self) -> list[int]:
        """The qubit count of each connected component of the circuit, largest first."""
        graph = rx.PyGraph()
        graph.add_nodes_from(range(self.qubit_count))
        graph.add_edges_from_no_data(self.pairs)
        return sorted(map(len, rx.connected_components(graph)), reverse=True)

    @cached_property
    def gate_links(self) -> GateLinks:
        """The links from each qubit to its last gate, and from each gate to its predecessors."""
        last_gates = [NO_GATE] * self.qubit_count
        previous_gates = []
        for index, gate in enumerate(self.gates):
            previous_gates.append(tuple([last_gates[qubit] for qubit in gate.qubits]))
            for qubit in gate.qubits:
                last_gates[qubit] = index
        return GateLinks(last_gates, previous_gates)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of ``to_json()``. Stored jobs are keyed by it, so it must not change between releases."""
        return compute_digest(self.to_json())

    def append_diagonalizing_gates(self, directions: dict[int, Direction]) -> Self:
        """Return a copy with gates appended so that Z on each qubit in ``directions`` measures its direction."""
        diagonalizing_gates = []
        for qubit, direction in sorted(directions.items()):
            if direction != (0, 0, 1):
                diagonalizing_gates.append(Gate(build_diagonalizing_kind(direction), (qubit,)))
        if not diagonalizing_gates:
            return self
        return replace(self, gates=(*self.gates, *diagonalizing_gates))

    def to_json(self) -> dict[str, Any]:
        """Serialize the circuit. Each gate kind is written once, with its matrix as real and imaginary parts."""
        distinct_kinds = dict.fromkeys(gate.kind for gate in self.gates)
        kind_indices = {kind: index for index, kind in enumerate(distinct_kinds)}
        stored: dict[str, Any] = {
            "qubits": self.qubit_count,
            "columns": self.column_count,
            "layout": list(self.layout),
            "kinds": [[kind.name, kind.axis, np.frombuffer(kind.matrix_bytes).tolist()] for kind in distinct_kinds],
            "gates": [[kind_indices[kind], column, *qubits] for kind, qubits, column in self.gates],
        }
        # A noiseless circuit has neither key: even an empty one would change its fingerprint.
        if self.noise_rates:
            stored["rates"] = list(self.noise_rates)
        if self.readout_errors:
            stored["readout"] = [list(errors) for errors in self.readout_errors]
        if self.barriers:
            stored["barriers"] = [[barrier.gate_index, *barrier.qubits] for barrier in self.barriers]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Deserialize the result of ``to_json``."""
        kinds = [
            GateKind(name, axis, np.array(matrix_entries, float).tobytes())
            for name, axis, matrix_entries in stored["kinds"]
        ]
        gates = tuple(Gate(kinds[kind], tuple(qubits), column) for kind, column, *qubits in stored["gates"])
        return cls(
            qubit_count=stored["qubits"],
            gates=gates,
            column_count=stored["columns"],
            noise_rates=tuple(stored.get("rates", ())),
            readout_errors=tuple((error_0, error_1) for error_0, error_1 in stored.get("readout", ())),
            layout=tuple(stored["layout"]),
            barriers=tuple(Barrier(gate_index, tuple(qubits)) for gate_index, *qubits in stored.get("barriers", ())),
        )


class FlatObservables(NamedTuple):
    """The qubits that each observable reads, as flat arrays for compiled kernels.

    Attributes:
        term_offsets: Observable i has the terms from ``term_offsets[i]`` up to ``term_offsets[i + 1]``.
        qubit_offsets: Term j has the range of ``qubits`` from ``qubit_offsets[j]`` up to ``qubit_offsets[j + 1]``.
        qubits: The qubits of all terms, one term after another.
    """

    term_offsets: np.ndarray
    qubit_offsets: np.ndarray
    qubits: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Observables(PickleFieldsMixin):
    """Sums of Pauli words. Term j adds ``coefficients[j] * words[j]`` to observable ``observable_indices[j]``.

    Attributes:
        words: The word of each term.
        coefficients: The coefficient of each term.
        observable_indices: The observable that each term belongs to, in ascending order.
        observable_count: The number of observables.
    """

    words: tuple[PauliWord, ...]
    coefficients: np.ndarray
    observable_indices: np.ndarray
    observable_count: int

    @classmethod
    def from_terms(cls, terms_by_observable: Sequence[Iterable[tuple[PauliWord, float]]]) -> Self:
        """Build observables from the (word, coefficient) pairs of each one."""
        words = []
        coefficients = []
        observable_indices = []
        for observable_index, terms in enumerate(terms_by_observable):
            for word, coefficient in terms:
                words.append(word)
                coefficients.append(coefficient)
                observable_indices.append(observable_index)
        return cls(
            tuple(words),
            np.array(coefficients, float),
            np.array(observable_indices, np.int64),
            len(terms_by_observable),
        )

    def select_terms(
        self, term_indices: np.ndarray, observable_indices: np.ndarray, observable_count: int
    ) -> Observables:
        """Return ``observable_count`` observables, with term ``term_indices[j]`` in ``observable_indices[j]``."""
        words = tuple(self.words[term] for term in term_indices.tolist())
        return Observables(words, self.coefficients[term_indices], observable_indices, observable_count)

    def split_terms(self) -> Observables:
        """Return one observable per term."""
        return Observables(self.words, self.coefficients, np.arange(len(self.words)), len(self.words))

    @cached_property
    def flat_arrays(self) -> FlatObservables:
        """The terms of each observable and the qubits of each term, as flat arrays."""
        return FlatObservables(
            term_offsets=np.searchsorted(self.observable_indices, np.arange(self.observable_count + 1)),
            qubit_offsets=np.cumsum([0, *map(len, self.words)], dtype=np.int64),
            qubits=np.array([qubit for word in self.words for qubit, _ in word], dtype=np.int64),
        )
