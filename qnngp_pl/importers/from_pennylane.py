"""Import of a PennyLane circuit as an ansatz. Each angle's role is inferred by running the function on probes."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
from numpy.typing import ArrayLike
from pennylane.tape import QuantumScript

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.graph_encoding import GraphEncoding, is_angle_different
from qnngp_pl.circuits.outputs import Outputs
from qnngp_pl.exceptions import InputError, tag_argument
from qnngp_pl.importers.assembly import assemble_circuit, assemble_weight_sharing
from qnngp_pl.importers.encoding import SourceEncoding
from qnngp_pl.importers.outputs import convert_measurements
from qnngp_pl.importers.signatures import FunctionAdapter, WeightShape, adapt_function
from qnngp_pl.importers.source_angles import SourceAngles, compute_probe_angles, generate_probe_inputs
from qnngp_pl.importers.tracing import ANCILLA_WIRE_PREFIX, CircuitTracer, build_import_error, record_tape
from qnngp_pl.importers.weight_roles import (
    ProbeResponses,
    WeightLinks,
    WeightRoles,
    infer_linear_roles,
    infer_unshared_roles,
)
from qnngp_pl.utils.validation import check_finite, check_integer

log = logging.getLogger("qnngp_pl")

NEARBY_INPUT_RATIO = 1.05
"""Ratio of the nearby input, at which the gates must be unchanged, to the first input."""

MAX_PROBE_ANGLE = 1e3
"""Weights are identified at an input whose angles are below this, if one exists, to limit rounding error."""


class _CircuitProber:
    """Evaluates the source's angles at a base input and at probe inputs, with zero and with random weights."""

    def __init__(self, tracer: CircuitTracer, shape: tuple[int, ...], generic_input: np.ndarray) -> None:
        self.tracer = tracer
        self._zero_weights = np.zeros(shape)
        weight_count = self._zero_weights.size
        jitter = np.random.default_rng(0).uniform(0, 0.1 / weight_count, weight_count)
        marker_weights = (np.linspace(1, 1.4, weight_count + 1)[1:] + jitter).reshape(shape)
        random_weights = np.random.default_rng(1).uniform(-7, 7, shape)
        # NaN marks each angle that is computed from x, even one that no other probe changes.
        self._inputs = [generic_input, *generate_probe_inputs(generic_input), np.full_like(generic_input, np.nan)]
        with np.errstate(all="ignore"):
            first_trace = tracer(self._zero_weights, generic_input)
            # Gates that differ near the first input raise now. At other inputs they raise only when used.
            if _is_in_domain(tracer.function, self._zero_weights, generic_input * NEARBY_INPUT_RATIO):
                tracer(self._zero_weights, generic_input * NEARBY_INPUT_RATIO, first_trace)
        self._unweighted_angles = np.array(
            [compute_probe_angles(tracer, first_trace, self._zero_weights, x) for x in self._inputs]
        )
        weighted = np.array([compute_probe_angles(tracer, first_trace, random_weights, x) for x in self._inputs])
        magnitudes = np.nan_to_num(np.abs(self._unweighted_angles).max(axis=1, initial=0), nan=np.inf, posinf=np.inf)
        if np.isinf(magnitudes).all():
            raise InputError(
                "the circuit has an angle that is not finite at any input that was tried: pass a valid x as example"
            )
        base_index = int(np.maximum(magnitudes, MAX_PROBE_ANGLE).argmin())
        has_small_angles = np.maximum(magnitudes, np.abs(weighted).max(axis=1, initial=0)) < MAX_PROBE_ANGLE
        self._small_angle_probes = list(dict.fromkeys([base_index, *np.flatnonzero(has_small_angles).tolist()]))
        self.example = self._inputs[base_index]
        self._base_angles = self._unweighted_angles[base_index]
        self.trace = first_trace._replace(angles=self._base_angles.tolist())

        displacements = weighted[base_index] - self._base_angles
        with np.errstate(invalid="ignore"):
            expected_angles = self._unweighted_angles + displacements
            is_different = is_angle_different(weighted, expected_angles, np.abs(self._base_angles))
        is_data_dependent = is_different.sum(axis=0) > 0
        self.responses = ProbeResponses(
            marker_weights,
            self._compute_displacement(base_index, marker_weights),
            random_weights,
            displacements,
            is_data_dependent,
            np.abs(self._base_angles),
        )

    def _compute_displacement(self, probe_index: int, weights: np.ndarray) -> np.ndarray:
        angles = self.tracer.compute_angles(
            weights.reshape(self._zero_weights.shape), self._inputs[probe_index], self.trace
        )
        return angles - self._unweighted_angles[probe_index]

    def find_data_parts(self, includes_preparations: bool) -> list[int]:
        """Return the indices of the parts whose angle is not identical at every probe."""
        is_failed = np.isnan(self._unweighted_angles).all(axis=1)
        is_varying = (self._unweighted_angles[~is_failed] != self._base_angles).any(axis=0)
        if includes_preparations:
            is_varying[[part for part in self.trace.preparation_parts if self.trace.parts[part].kind.axis]] = True
        return np.flatnonzero(is_varying).tolist()

    def is_reproduced_by(self, graph: GraphEncoding, data_parts: list[int]) -> bool:
        """Return whether ``graph`` gives the source's data angles at every valid probe within ``MAX_PROBE_ANGLE``."""
        inputs = np.array(self._inputs)
        # At larger inputs, the order in which a sum is rounded changes the angles.
        is_compared = np.isfinite(self._unweighted_angles).all(axis=1) & (np.abs(inputs).max(axis=1) <= MAX_PROBE_ANGLE)
        angles, is_valid = graph.evaluate_rows(inputs[is_compared])
        expected = self._unweighted_angles[is_compared][:, data_parts]
        return bool(is_valid.all() and not is_angle_different(angles[:, : len(data_parts)], expected).any())

    def infer_roles(self) -> WeightRoles:
        """Infer which weights rotate which parts. Raise ``InputError`` if an angle is nonlinear in the weights."""
        roles = infer_unshared_roles(self.trace, self.responses)
        if not roles.reason:
            return roles
        # A data-dependent factor may be zero at some inputs.
        probes = self._small_angle_probes if self.responses.is_data_dependent.any() else self._small_angle_probes[:1]
        roles = infer_linear_roles(
            [partial(self._compute_displacement, probe) for probe in probes],
            self.responses.marker_weights,
            roles.reason,
        )
        mismatched_parts = self.responses.find_mismatched_parts(roles)
        if len(mismatched_parts):
            raise build_import_error(self.trace.sources[mismatched_parts[0]], "its angle must be linear in the weights")
        return roles


def _is_in_domain(function: Callable[..., Any], weights: np.ndarray, x: np.ndarray) -> bool:
    with suppress(ValueError, ArithmeticError):
        record_tape(function, weights, x)
        return True
    return False


def _build_encoding(prober: _CircuitProber, roles: WeightRoles, data_parts: list[int]) -> SourceEncoding:
    links = roles.links
    marker_weights = prober.responses.marker_weights
    is_varying = prober.responses.is_data_dependent[links.parts]
    marker_displacements = links.compute_displacements(
        roles.factors * ~is_varying, marker_weights, len(prober.trace.parts)
    )
    varying_links = WeightLinks.from_pairs(links.parts[is_varying], links.slots[is_varying])
    source = SourceAngles(
        prober.tracer, prober.example, prober.trace, data_parts, marker_weights, marker_displacements, varying_links
    )
    graph = source.record_graph()
    return SourceEncoding(source, graph if graph and prober.is_reproduced_by(graph, data_parts) else None)


def _record_first_tape(function: FunctionAdapter, candidates: list[np.ndarray]) -> tuple[QuantumScript, np.ndarray]:
    """Return the tape at the first of ``candidates`` that is in the domain of ``function``, and that input."""
    failures: list[Exception] = []
    for x in candidates:
        try:
            with np.errstate(all="ignore"):
                return record_tape(function, np.zeros(function.shape), x), x
        except InputError:
            raise
        except (IndexError, KeyError, ValueError, TypeError, ArithmeticError) as error:
            failures.append(error)
    order = ", which it got first" if function.is_input_first else ""
    with tag_argument("example"):
        raise InputError(
            f"the circuit failed on weights of shape {function.shape} and x of shape {candidates[0].shape}{order}: "
            f"{failures[0]}. If it takes only certain inputs, give one as example; if x is another argument, name it "
            f"in inputs"
        ) from failures[0]


def _list_candidate_inputs(
    function: FunctionAdapter, features: int | None, example: ArrayLike | None
) -> list[np.ndarray]:
    """Return the candidate inputs for the first trace: ``example`` if given, or else generated probes."""
    if example is not None:
        x = np.atleast_1d(check_finite("example", example))
        if x.ndim > 1 or features not in (None, len(x)):
            raise InputError(f"example must be one input, of shape ({features or 'features'},), got {x.shape}")
        return [x]
    if features is None and function.input_name is not None:
        raise InputError(f"give features, the length of {function.input_name}, or an example of it")
    generic_input = np.random.default_rng(2).uniform(
        0.1, 0.9, 1 if features is None else check_integer("features", features)
    )
    return [generic_input, *generate_probe_inputs(generic_input)]


def from_pennylane(
    qfunc: Callable[..., Any],
    weight_shape: WeightShape,
    features: int | None = None,
    observables: str | ArrayLike | None = None,
    wires: Sequence[Hashable] | None = None,
    *,
    inputs: str | None = None,
    example: ArrayLike | None = None,
) -> Ansatz:
    """Import a PennyLane circuit as an ansatz, so that kernels, prediction, training and runs apply to it.

    Trained angles must be linear in the weights. Unless each weight rotates one qubit, once, the circuit is
    ``outside_theorem``. Data angles may be any function of x: the arithmetic of ``qfunc`` is recorded once, or else
    ``qfunc`` itself is run at each new input.

    Args:
        qfunc: a quantum function or a QNode, of its weights and of at most one input x
        weight_shape: the shape of the weights. For several arrays, a mapping from their names to their shapes: they
            are passed as arguments of those names, or else as one dictionary. The ansatz takes such a dictionary, or
            one flat vector
        features: the length of x. A circuit without an input ignores one of this length, or of length 1
        observables: a Pauli letter, a letter per qubit, or an array (qubits, 3) of X, Y and Z parts. Their sum over
            ``sqrt(qubits)`` is the output. By default it is the ``expval`` and ``probs`` that ``qfunc`` returns, or
            else Z
        wires: the wire of each qubit; by default the circuit's wires, sorted if they are all integers
        inputs: the name of the argument that takes x. By default it is the second, unless the names show otherwise,
            as in ``(x, params)``
        example: a valid x, for a circuit that takes only some

    Example:
        >>> def circuit(bits, weights):
        ...     qml.BasisState(bits, range(3))
        ...     qml.AngleEmbedding(weights, range(3), rotation="Y")
        ...     return qml.expval(qml.Z(0) @ qml.Z(1)), qml.expval(qml.Z(2))
        >>> ansatz = qg.from_pennylane(circuit, weight_shape=3, example=[0, 1, 1])
        >>> qg.sample(ansatz, np.zeros(3), [1, 0, 0]).round(6).tolist()
        [[[-1.0, 1.0]]]
    """
    if isinstance(qfunc, qml.QNode) and len(qfunc.compile_pipeline):
        raise InputError("the QNode has transforms, which an import would drop: apply them to its function instead")
    has_input = features is not None or example is not None
    function = adapt_function(qfunc.func if isinstance(qfunc, qml.QNode) else qfunc, weight_shape, inputs, has_input)
    tape, generic_input = _record_first_tape(function, _list_candidate_inputs(function, features, example))
    if not tape.operations:
        raise InputError(
            "the circuit applies no gates. If it calls a QNode, as in `qnode(w, x) + w[1]`, import that QNode itself, "
            "and apply any classical arithmetic to the outputs of the ansatz"
        )
    if function.is_order_guessed and function.shape == generic_input.shape:
        log.warning(
            "The circuit's weights and input have the same shape, and their names do not tell them apart. %r is taken "
            "as the input; say so, or name the other, with inputs=.",
            function.input_name,
        )
    ancillas = [wire for wire in tape.wires if str(wire).startswith(ANCILLA_WIRE_PREFIX)]
    if wires is None:
        user_wires = [wire for wire in tape.wires if wire not in ancillas]
        wires = sorted(user_wires) if all(isinstance(wire, int | np.integer) for wire in user_wires) else user_wires
    wire_map = {wire: qubit for qubit, wire in enumerate([*wires, *ancillas])}
    prober = _CircuitProber(CircuitTracer(function, wire_map), function.shape, generic_input)
    roles = prober.infer_roles()
    data_parts = prober.find_data_parts(includes_preparations=example is not None)

    if tape.measurements and observables is None:
        outputs = convert_measurements(tape.measurements, wire_map)
        normalization = 1 / outputs.max_term_norm
        outputs = outputs.divide_by(outputs.max_term_norm)
    else:
        outputs = Outputs.from_qubit_observables("Z" if observables is None else observables, len(wires))
        normalization = float(np.sqrt(len(wires)))
    return Ansatz(
        circuit=assemble_circuit(prober.trace.parts, prober.trace.angles, roles, data_parts, len(wire_map)),
        weight_shape=function.shape,
        slots=np.unique(roles.links.slots).astype(np.int64),
        features=len(generic_input),
        encoding=_build_encoding(prober, roles, data_parts),
        outputs=outputs,
        normalization=normalization,
        ties=assemble_weight_sharing(roles, prober.responses.is_data_dependent[roles.links.parts]),
        named_shapes=tuple(function.named_shapes.items()),
    )
