"""Evaluation of an imported circuit's data angles from its source: at one input, or at all inputs as a graph."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pennylane as qml

from qnngp_pl.circuits.graph_encoding import GraphEncoding, is_angle_different
from qnngp_pl.exceptions import InputError
from qnngp_pl.importers.graph_builder import GraphBuilder
from qnngp_pl.importers.math_substitution import substitute_math
from qnngp_pl.importers.source_state import has_reference_to
from qnngp_pl.importers.symbolic import Symbol, UfuncSymbol, convert_to_node, create_input
from qnngp_pl.importers.tracing import CircuitTrace, CircuitTracer, build_import_error
from qnngp_pl.importers.weight_roles import WeightLinks
from qnngp_pl.utils.arrays import Tensor

log = logging.getLogger("qnngp_pl")

PROBE_SCALES = (-1e18, -1e9, -1e3, -7.0, -1.0, 1e-12, 1e-6, 3.0, 7.0, 60.0, 1e3, 1e6, 1e10, 1e14, 1e18, 1e30)
"""Probes are a generic input times each of these."""


def generate_probe_inputs(generic_input: np.ndarray) -> list[np.ndarray]:
    """Return ``generic_input`` shifted and scaled to many magnitudes and both signs, and small integer inputs."""
    integer_inputs = [np.full_like(generic_input, value) for value in (0, 1, 2)]
    return [generic_input - 0.5, *(scale * generic_input for scale in PROBE_SCALES), *integer_inputs]


def compute_probe_angles(
    tracer: CircuitTracer, reference_trace: CircuitTrace, weights: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Return the angles at ``weights`` and ``x``, or NaNs if ``x`` is outside the function's domain."""
    try:
        with np.errstate(all="ignore"):
            return tracer.compute_angles(weights, x, reference_trace)
    except ValueError, ArithmeticError:
        return np.full(len(reference_trace.angles), np.nan)


@dataclass(frozen=True, eq=False)
class SourceAngles:
    """Runs the user's circuit with zero weights for its data angles, and with marker weights to check their roles.

    Attributes:
        tracer: Runs the source.
        example: An input in the source's domain.
        reference_trace: The trace at ``example``. Only the angles of ``data_parts`` may differ from it.
        data_parts: The indices of the parts whose angles depend on the data.
        marker_weights: Distinct generic weights.
        marker_displacements: What ``marker_weights`` must add to each part's angle, excluding ``varying_links``.
        varying_links: The links with data-dependent factors. Their columns follow those of the data angles.
    """

    tracer: CircuitTracer
    example: np.ndarray
    reference_trace: CircuitTrace
    data_parts: list[int]
    marker_weights: np.ndarray
    marker_displacements: np.ndarray
    varying_links: WeightLinks

    @property
    def column_count(self) -> int:
        """The number of data angles and factors."""
        return len(self.data_parts) + len(self.varying_links.parts)

    def _read_angles(self, compute_angles: Callable[[np.ndarray], Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return every part's angle without weights, and the encoding's columns, at one input."""
        unweighted = compute_angles(np.zeros_like(self.marker_weights))

        def compute_displacement(flat_weights: np.ndarray) -> list[Tensor]:
            weighted = compute_angles(flat_weights.reshape(self.marker_weights.shape))
            return [after - before for after, before in zip(weighted, unweighted, strict=True)]

        data_angles = [unweighted[part] for part in self.data_parts]
        return unweighted, data_angles + self.varying_links.compute_factors(
            compute_displacement, self.marker_weights.size
        )

    def _trace_angles(self, x: Tensor, weights: np.ndarray) -> list[Tensor]:
        return self.tracer(weights, x, self.reference_trace).angles

    def compute_tensor(self, x: Tensor) -> Tensor:
        """Return the columns at inputs (..., features) in the framework of ``x``, unchecked."""
        if qml.math.ndim(x) > 1:
            return qml.math.stack([self.compute_tensor(row) for row in x])
        _, columns = self._read_angles(partial(self._trace_angles, x))
        # The added zero makes each number a tensor of x's framework.
        return qml.math.stack([column + 0 * x[0] for column in columns]) if columns else x[:0]

    def compute_row(self, x: np.ndarray) -> np.ndarray:
        """Return the columns at one input. Raise ``InputError`` if the source is not the imported circuit there."""
        try:
            unweighted, columns = self._read_angles(
                lambda weights: self.tracer.compute_angles(weights, x, self.reference_trace)
            )
            weighted = self.tracer.compute_angles(self.marker_weights, x, self.reference_trace)
        except InputError:
            raise
        except (ValueError, ArithmeticError) as error:
            raise InputError(
                f"the circuit fails at x = {x}: {error}. If a run or an estimator scaled that input, set scale to false"
            ) from None
        has_changed = is_angle_different(unweighted, np.array(self.reference_trace.angles, float)) | ~np.isfinite(
            unweighted
        )
        has_changed[self.data_parts] = False
        data_displacements = self.varying_links.compute_displacements(
            columns[len(self.data_parts) :], self.marker_weights, len(unweighted)
        )
        is_mismatched = is_angle_different(
            weighted, unweighted + self.marker_displacements + data_displacements, np.abs(unweighted)
        )
        faults = {
            "its angle was constant on every probe": has_changed,
            "a weight is multiplied by the data": is_mismatched,
        }
        for reason, is_faulty in faults.items():
            if is_faulty.any():
                source = self.reference_trace.sources[is_faulty.argmax()]
                raise build_import_error(source, f"at x = {x}, {reason}. Compute that angle as a feature")
        return np.array(columns, float)

    def _record_path(self, builder: GraphBuilder, symbol_type: type[Symbol]) -> list[int]:
        """Return the columns' nodes on one control-flow path, and then pairs for the checks of ``compute_row``."""
        x = create_input(builder, symbol_type)
        try:
            unweighted, columns = self._read_angles(partial(self._trace_angles, x))
            weighted = self._trace_angles(x, self.marker_weights)
        except ValueError, ArithmeticError, AssertionError, InputError:
            # The source rejects the inputs that take this path.
            return [builder.add_constant(np.nan)] * (self.column_count + 4 * len(self.reference_trace.parts))
        expected = [
            angle + shift if shift else angle
            for angle, shift in zip(unweighted, self.marker_displacements, strict=True)
        ]
        factors = columns[len(self.data_parts) :]
        for part, slot, factor in zip(self.varying_links.parts, self.varying_links.slots, factors, strict=True):
            expected[part] = expected[part] + factor * self.marker_weights.flat[slot]
        imported = list(self.reference_trace.angles)
        for part in self.data_parts:
            imported[part] = unweighted[part]

        nodes = [convert_to_node(builder, column) for column in columns]
        for pair in (*zip(weighted, expected, strict=True), *zip(unweighted, imported, strict=True)):
            nodes += _simplify_guard(builder, *(convert_to_node(builder, angle) for angle in pair))
        return nodes

    def _build_graph(self, builder: GraphBuilder, symbol_type: type[Symbol]) -> GraphEncoding:
        nodes = builder.merge_paths(partial(self._record_path, builder, symbol_type))
        if set(nodes) == {builder.add_constant(np.nan)}:
            builder.abort_recording("every control-flow path raises an error")
        columns, guards = nodes[: self.column_count], nodes[self.column_count :]
        pairs = dict.fromkeys(zip(guards[0::2], guards[1::2], strict=True))
        zero = builder.add_constant(0.0)
        guards = [node for pair in pairs if pair != (zero, zero) for node in pair]
        return GraphEncoding(builder.build_graph(columns), builder.build_graph(guards))

    def record_graph(self) -> GraphEncoding | None:
        """Return the source's arithmetic as a graph, or None if it cannot be recorded."""
        for symbol_type, substitutes_math in ((UfuncSymbol, False), (Symbol, False), (UfuncSymbol, True)):
            builder = GraphBuilder(len(self.example))
            try:
                function = substitute_math(self.tracer.function) if substitutes_math else self.tracer.function
                source = replace(self, tracer=replace(self.tracer, function=function))
                graph = source._build_graph(builder, symbol_type)
            except Exception as error:  # the user's code may do anything with an argument that it does not expect
                log.debug("Recording the circuit failed: %s", builder.failure or type(error).__name__)
                graph = None
            builder.close(self.example)
            if has_reference_to(self.tracer.function, Symbol):
                log.debug("The circuit stores its input, so its angles may depend on earlier calls")
                return None
            if graph is not None:
                return graph
        return None


def _simplify_guard(builder: GraphBuilder, first: int, second: int) -> list[int]:
    """Return the two nodes of a guard, or two zeros if it holds at every input."""
    constants = builder.get_constant(first), builder.get_constant(second)
    is_constant = None not in constants and np.isfinite(np.array(constants)).all()
    if first == second or (is_constant and not is_angle_different(*np.array(constants))):
        return [builder.add_constant(0.0)] * 2
    return [first, second]
