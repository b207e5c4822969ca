"""The outputs of an imported Qiskit or OpenQASM circuit: which qubits an observable means, and its Pauli words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import Observables, PauliWord
from qnngp_pl.circuits.gates import MATRIX_ROUNDING_TOLERANCE, PAULI_LETTERS
from qnngp_pl.circuits.outputs import AXES, Outputs
from qnngp_pl.exceptions import InputError

type QiskitObservable = str | Pauli | SparsePauliOp | SparseObservable | Operator | Mapping[str, float]
type ObservablesArgument = QiskitObservable | Sequence[QiskitObservable] | PauliList | ArrayLike

_OBSERVABLE_TYPES = (str, Pauli, SparsePauliOp, SparseObservable, Operator, Mapping)


class QubitLayout(NamedTuple):
    """The qubits of a circuit, by their indices at its end.

    Attributes:
        logical_qubits: The index of each qubit of the untranspiled circuit, or the qubits in use unless ``is_known``.
        measured_qubits: The qubits that end in a measurement, in the order of their classical bits.
        physical_qubit_count: The width of the circuit itself.
        is_known: False for OpenQASM on physical qubits, which keeps no layout.
        may_have_ancillas: Whether ``logical_qubits`` may include qubits that only routing used.
    """

    logical_qubits: list[int]
    measured_qubits: list[int]
    physical_qubit_count: int
    is_known: bool = True
    may_have_ancillas: bool = False


class ParsedObservables(NamedTuple):
    """``outputs`` on ``width`` qubits, numbered as in the user's observable, and N. An array has a row per qubit."""

    outputs: Outputs
    normalization: float
    width: int
    is_array: bool = False


def _convert_operator(observable: QiskitObservable) -> SparsePauliOp | SparseObservable:
    if isinstance(observable, str):
        return SparsePauliOp([label.strip() for label in observable.strip().removeprefix("+").split("+")])
    if isinstance(observable, Mapping):
        return SparsePauliOp.from_list(list(observable.items()))
    if isinstance(observable, SparseObservable):
        return observable.as_paulis()
    if isinstance(observable, Operator):
        limits.check_limit("the qubits of an observable's matrix", observable.num_qubits or 0, limits.MAX_MATRIX_WIRES)
        return SparsePauliOp.from_operator(observable, atol=MATRIX_ROUNDING_TOLERANCE, rtol=MATRIX_ROUNDING_TOLERANCE)
    return SparsePauliOp(observable)


def _parse_operator(observable: QiskitObservable) -> tuple[dict[PauliWord, float], int]:
    """Return the coefficient of each Pauli word of ``observable``, and its width."""
    coefficients: dict[PauliWord, complex] = defaultdict(complex)
    try:
        operator = _convert_operator(observable)
        for letters, qubits, coefficient in operator.to_sparse_list():
            coefficients[tuple(sorted(zip(qubits, map(PAULI_LETTERS.index, letters), strict=True)))] += complex(
                coefficient
            )
    except (QiskitError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"observables must be Pauli labels or operators, got {observable!r}: {error}") from None
    tolerance = MATRIX_ROUNDING_TOLERANCE * max(map(abs, coefficients.values()), default=0)
    if not all(np.isfinite(value) and abs(value.imag) <= tolerance for value in coefficients.values()):
        raise InputError(f"observables must be Hermitian, with finite coefficients, got {observable!r}")
    terms = {word: value.real for word, value in coefficients.items() if value.real}
    if not terms.keys() - {()}:
        raise InputError(f"observables must not be a multiple of the identity, got {observable!r}")
    return terms, operator.num_qubits


def _parse_observables(observables: Any, default_width: int) -> ParsedObservables:
    if isinstance(observables, str) and observables in tuple(AXES):
        return ParsedObservables(
            Outputs.from_qubit_observables(observables, default_width), default_width**0.5, default_width
        )
    is_list = not isinstance(observables, _OBSERVABLE_TYPES) and np.iterable(observables)
    items: list[Any] = [*observables] if is_list else [observables]
    if not items or not all(isinstance(item, _OBSERVABLE_TYPES) for item in items):
        width = len(items) if is_list and items else default_width
        return ParsedObservables(Outputs.from_qubit_observables(observables, width), width**0.5, width, is_array=True)
    sums, widths = zip(*map(_parse_operator, items), strict=True)
    if len(set(widths)) > 1:
        raise InputError(f"observables must all have the same number of qubits, got {list(widths)}")
    constants = [terms.pop((), 0.0) for terms in sums]
    pauli_sums = Observables.from_terms([sorted(terms.items()) for terms in sums])
    outputs = Outputs(pauli_sums, np.array(constants if len(sums) > 1 else constants[0]))
    return ParsedObservables(outputs.divide_by(outputs.max_term_norm), 1 / outputs.max_term_norm, widths[0])


def relabel_outputs(outputs: Outputs, new_qubits: Sequence[int] | Mapping[int, int]) -> Outputs:
    """Return ``outputs`` with each qubit k replaced by ``new_qubits[k]``."""
    sums: list[list[tuple[PauliWord, float]]] = [[] for _ in range(outputs.output_count)]
    terms = zip(
        outputs.observables.observable_indices.tolist(),
        outputs.observables.words,
        outputs.observables.coefficients.tolist(),
        strict=True,
    )
    for target, word, coefficient in terms:
        sums[target].append((tuple(sorted((new_qubits[qubit], pauli) for qubit, pauli in word)), coefficient))
    return Outputs(Observables.from_terms([sorted(terms, key=_get_word_qubits) for terms in sums]), outputs.constants)


def _get_word_qubits(term: tuple[PauliWord, float]) -> list[int]:
    return [qubit for qubit, _ in term[0]]


def _is_equivalent(outputs: Outputs, qubits: Sequence[int], other_qubits: Sequence[int]) -> bool:
    """Return whether ``outputs`` is the same operator on ``qubits`` as on ``other_qubits``."""
    first, second = (sorted(relabel_outputs(outputs, order).to_json()["terms"]) for order in (qubits, other_qubits))
    return first == second


def _select_physical_qubits(parsed: ParsedObservables, layout: QubitLayout) -> list[int]:
    """Return the physical qubits of ``parsed``. Raise ``InputError`` if they depend on the unknown final layout."""
    used_qubits = layout.logical_qubits
    if parsed.width > len(used_qubits) and parsed.width >= layout.physical_qubit_count:
        return list(range(parsed.width))
    # A transposition and a cycle generate every permutation.
    transposition = [*used_qubits[1::-1], *used_qubits[2:]]
    cycle = [*used_qubits[1:], *used_qubits[:1]]
    is_symmetric = parsed.width == len(used_qubits) and all(
        _is_equivalent(parsed.outputs, used_qubits, permutation) for permutation in (transposition, cycle)
    )
    if is_symmetric and not layout.may_have_ancillas:
        return used_qubits
    raise InputError(
        f"the program uses physical qubits and keeps no layout, so it does not say which {parsed.width} qubits "
        "observables means. Measure them, qubit k into bit k, before transpiling; or pass the transpiled circuit itself"
    )


def _select_qubits(parsed: ParsedObservables, layout: QubitLayout) -> list[int]:
    """Return the qubit of the circuit that each qubit of an observable means."""
    is_logical = layout.is_known and parsed.width == len(layout.logical_qubits)
    if parsed.width == len(layout.measured_qubits) and not (is_logical and parsed.is_array):
        if is_logical and not _is_equivalent(parsed.outputs, layout.measured_qubits, layout.logical_qubits):
            raise InputError(
                "the circuit does not measure qubit k into bit k, so observables could mean the qubits or the bits. "
                "Measure in order, or call remove_final_measurements() to mean the qubits"
            )
        return layout.measured_qubits
    if is_logical:
        return layout.logical_qubits
    if not layout.is_known:
        return _select_physical_qubits(parsed, layout)
    if parsed.width == layout.physical_qubit_count:
        return list(range(parsed.width))
    widths = sorted({len(layout.measured_qubits), len(layout.logical_qubits), layout.physical_qubit_count} - {0})
    raise InputError(f"observables must act on {' or '.join(map(str, widths))} qubits, got {parsed.width}")


def resolve_outputs(observables: ObservablesArgument, layout: QubitLayout) -> tuple[Outputs, float]:
    """Return the outputs on the circuit's own qubits, and N."""
    parsed = _parse_observables(observables, len(layout.measured_qubits or layout.logical_qubits))
    return relabel_outputs(parsed.outputs, _select_qubits(parsed, layout)), parsed.normalization
