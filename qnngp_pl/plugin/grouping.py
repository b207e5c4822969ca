"""Greedy grouping of a tape's measurement requests into few circuits.

All expectation values that a tape needs form one vector, its *values*. Each group of commuting words contributes terms
to some of them, and each request reads a slice of them.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pennylane as qml

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import PAULI_Z_INDEX, Circuit, Observables, PauliWord
from qnngp_pl.circuits.gates import Gate
from qnngp_pl.circuits.light_cones import compute_cone_overlaps, get_word_cones
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.importers.operator_terms import PauliSum
from qnngp_pl.plugin.measurements import MeasurementRequest
from qnngp_pl.plugin.observables import (
    MeasurementBasis,
    RotatedObservable,
    compute_symmetric_product,
    find_basis_extension,
    get_words,
    has_common_basis,
)
from qnngp_pl.simulation.sampling.multinomial import has_few_outcomes
from qnngp_pl.utils.arrays import Tensor
from qnngp_pl.utils.caching import cache_on_first_argument

PAULI_DIRECTIONS: dict[int, tuple[float, ...]] = {1: (1, 0, 0), 2: (0, 0, 1), 3: (0, 1, 0)}
"""The unit vector (x, y, z) of each Pauli, by its index in ``gates.PAULI_LETTERS``."""


class MeasurementGroup(NamedTuple):
    """One circuit to run.

    Attributes:
        measured_circuit: The circuit, with one observable for each of ``targets``.
        targets: The indices of the tape's values that the observables are added to.
        has_raw_bits: Whether a measurement reads the group's raw shots.
        is_countable: Whether a user could count its outcomes, so that its shots must not be approximated.
    """

    measured_circuit: MeasuredCircuit
    targets: np.ndarray
    has_raw_bits: bool
    is_countable: bool


class ResultSelector(NamedTuple):
    """The location of one request's result among the tape's values or raw shots.

    Attributes:
        span: The slice of its values. For a variance: the mean square, the mean, then the mean of each term.
        bits_group: For raw shots, the index of the group that returns them.
        pairs: For a variance, two arrays of indices into ``span``, whose values' products are subtracted.
        has_shared_shots: For a variance, whether one set of shots measures every term.
    """

    span: slice
    bits_group: int | None = None
    pairs: tuple[np.ndarray, np.ndarray] | None = None
    has_shared_shots: bool = False

    def compute_mean_products(self, values: Tensor) -> Tensor:
        """Return ``Σ <c_j P_j> <c_k P_k>`` over ``pairs``, from the tape's ``values``."""
        assert self.pairs is not None
        means = values[..., self.span]
        return qml.math.sum(means[..., self.pairs[0]] * means[..., self.pairs[1]], axis=-1)

    def extract_result(self, values: Tensor) -> Tensor:
        """Return the request's result from the tape's ``values``."""
        if self.pairs is None:
            return values[..., self.span]
        return (values[..., self.span.start] - self.compute_mean_products(values))[..., None]


class ReadoutPlan(NamedTuple):
    """The measurement groups of a tape, the result selector of each request, and the constant term of each value."""

    groups: list[MeasurementGroup]
    selectors: list[ResultSelector]
    constants: np.ndarray


def _expand_variance(circuit: Circuit, terms: PauliSum) -> tuple[list[PauliSum], tuple[np.ndarray, np.ndarray]]:
    """Return the observables and the index pairs of the variance of ``terms``.

    ``Var = Σ c_j c_k (<{P_j, P_k}>/2 - <P_j><P_k>)``, where only pairs whose cones overlap contribute.
    """
    terms = tuple(term for term in terms if term[0])
    word_cones = get_word_cones(circuit, get_words(terms))
    first_indices, second_indices = compute_cone_overlaps(word_cones, circuit.qubit_count).nonzero()
    square: dict[PauliWord, float] = {}
    for j, k in zip(first_indices.tolist(), second_indices.tolist(), strict=True):
        word, sign = compute_symmetric_product(terms[j][0], terms[k][0])
        square[word] = square.get(word, 0.0) + sign * terms[j][1] * terms[k][1]
    totals = [tuple(term for term in square.items() if term[1]), terms]
    return [*totals, *((term,) for term in terms)], (first_indices + len(totals), second_indices + len(totals))


@dataclass
class _GroupBuilder:
    diagonalizing_gates: tuple[Gate, ...]
    basis: MeasurementBasis = field(default_factory=dict)
    terms_by_target: dict[int, list[tuple[PauliWord, float]]] = field(default_factory=dict)
    has_raw_bits: bool = False
    is_countable: bool = False


class _ReadoutPlanner:
    """Assigns requests to groups one at a time. With shots, each group has one basis and uses the full shot count."""

    def __init__(self, circuit: Circuit, has_shots: bool, shares_shots: bool) -> None:
        self._circuit = circuit
        self._has_shots = has_shots
        self._shares_shots = shares_shots
        self._first_open_group = 0
        self._groups: list[_GroupBuilder] = []
        self._selectors: list[ResultSelector] = []
        self._constants: list[float] = []

    def _assign_group(self, diagonalizing_gates: tuple[Gate, ...], words: list[PauliWord]) -> int:
        """Return the index of the first group that can measure all ``words``, creating a group if none can."""
        for index in range(self._first_open_group, len(self._groups)):
            group = self._groups[index]
            extension = find_basis_extension(group.basis, words) if self._has_shots else {}
            if group.diagonalizing_gates == diagonalizing_gates and extension is not None:
                group.basis.update(extension)
                return index
        self._groups.append(_GroupBuilder(diagonalizing_gates))
        return self._assign_group(diagonalizing_gates, words)

    def _add_value(self, observable: RotatedObservable, group_index: int | None, is_countable: bool) -> None:
        target = len(self._constants)
        self._constants.append(sum(coefficient for word, coefficient in observable.terms if not word))
        for word, coefficient in observable.terms:
            if word:
                group = self._groups[
                    self._assign_group(observable.diagonalizing_gates, [word]) if group_index is None else group_index
                ]
                measured_word = tuple((qubit, PAULI_Z_INDEX) for qubit, _ in word) if self._has_shots else word
                group.terms_by_target.setdefault(target, []).append((measured_word, coefficient))
                group.is_countable |= is_countable

    def _assign_common_group(self, observables: tuple[RotatedObservable, ...]) -> int | None:
        """Return the index of a group that measures all ``observables`` together, or None if there is none."""
        terms = tuple(term for observable in observables for term in observable.terms)
        if self._has_shots and any(get_words(terms)) and has_common_basis(terms):
            return self._assign_group(observables[0].diagonalizing_gates, get_words(terms))
        return None

    def add_request(self, request: MeasurementRequest) -> None:
        start = len(self._constants)
        if not self._shares_shots:
            self._first_open_group = len(self._groups)
        selector = ResultSelector(slice(0))
        if request.kind == "bits":
            index = self._assign_group(request.sums[0].diagonalizing_gates, get_words(request.sums[0].terms))
            self._groups[index].has_raw_bits = True
            selector = selector._replace(bits_group=index)
        elif request.kind == "variance":
            selector = self._add_variance(request.sums[0])
        elif request.kind in ("probabilities", "counts"):
            common_group = self._assign_common_group(request.sums)
            for observable in request.sums:
                self._add_value(observable, common_group, is_countable=True)
        else:
            for observable in request.sums:
                is_countable = self._has_shots and has_few_outcomes(get_words(observable.terms), limits.MAX_PROBS_WIRES)
                self._add_value(observable, self._assign_common_group((observable,)), is_countable)
        self._selectors.append(selector._replace(span=slice(start, len(self._constants))))

    def _add_variance(self, observable: RotatedObservable) -> ResultSelector:
        common_group = self._assign_common_group((observable,))
        sums, pairs = _expand_variance(
            self._append_diagonalizing_gates(observable.diagonalizing_gates), observable.terms
        )
        for terms in sums:
            self._add_value(RotatedObservable(terms, observable.diagonalizing_gates), common_group, is_countable=True)
        return ResultSelector(slice(0), pairs=pairs, has_shared_shots=common_group is not None)

    def _append_diagonalizing_gates(self, diagonalizing_gates: tuple[Gate, ...]) -> Circuit:
        return (
            replace(self._circuit, gates=self._circuit.gates + diagonalizing_gates)
            if diagonalizing_gates
            else self._circuit
        )

    def build_plan(self) -> ReadoutPlan:
        groups = []
        for group in self._groups:
            directions = {qubit: PAULI_DIRECTIONS[pauli] for qubit, pauli in group.basis.items()}
            circuit = self._append_diagonalizing_gates(group.diagonalizing_gates).append_diagonalizing_gates(directions)
            measured_circuit = MeasuredCircuit(circuit, Observables.from_terms(list(group.terms_by_target.values())))
            targets = np.array(list(group.terms_by_target), int)
            groups.append(MeasurementGroup(measured_circuit, targets, group.has_raw_bits, group.is_countable))
        return ReadoutPlan(groups, self._selectors, np.array(self._constants, float))


@cache_on_first_argument
def plan_readout(
    circuit: Circuit, requests: tuple[MeasurementRequest, ...], has_shots: bool, shares_shots: bool = True
) -> ReadoutPlan:
    """Plan the circuits that measure ``requests``. Unless ``shares_shots``, no two requests share a circuit."""
    planner = _ReadoutPlanner(circuit, has_shots, shares_shots)
    for request in requests:
        planner.add_request(request)
    return planner.build_plan()
