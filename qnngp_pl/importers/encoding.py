"""The encoding of an imported circuit: a recorded graph where there is one, and otherwise the source itself."""

import pickle
import threading
import uuid
from collections.abc import Callable
from typing import Any, override

import cloudpickle
import numpy as np
from cachetools import LRUCache

from qnngp_pl.circuits.ansatz import LinearEncoding
from qnngp_pl.circuits.graph_encoding import GraphEncoding, extract_rows, is_angle_different, is_differentiable
from qnngp_pl.importers.source_angles import SourceAngles, generate_probe_inputs
from qnngp_pl.importers.source_state import compute_state_digest
from qnngp_pl.utils.arrays import Tensor

FINITE_DIFFERENCE_STEP = 2.0**100
"""Step for the derivative of an affine encoding, so large that the rounding of the intercept has no effect."""

MAX_CACHED_VALUES = 2**24
"""Capacity of the row cache in features and angles. Running the source takes far longer than simulating a row."""


class SourceEncoding:
    """An encoding whose data angles are an arbitrary function of x.

    The source may read variables that change after the import, and is then recorded again. It also runs at each row
    that the graph rejects, so that its own error is reported.

    Args:
        source: Runs the user's circuit.
        graph: The recording of ``source``, or None to run ``source`` at every new row.
        fingerprint: Identifies the encoding. The default is the fingerprint of ``graph``, or else a unique string.
    """

    def __init__(self, source: SourceAngles, graph: GraphEncoding | None, fingerprint: str = "") -> None:
        self.source = source
        self.graph = graph
        self.fingerprint = fingerprint or (graph.fingerprint if graph else uuid.uuid4().hex)
        self._state_digest = compute_state_digest(source.tracer.function)
        self._row_cache: LRUCache[bytes, np.ndarray] = LRUCache(MAX_CACHED_VALUES, getsizeof=np.size)
        self._lock = threading.RLock()

    @override
    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        with self._lock:
            self._refresh_source_state()
        if self.graph is not None:
            return GraphEncoding, (self.graph.angles, self.graph.guards)
        # The standard pickler rejects lambdas and nested functions.
        return _load_encoding, (cloudpickle.dumps(self.source), self.fingerprint)

    def __call__(self, x: Tensor) -> Tensor:
        """Return the data angles (..., columns) at inputs ``x`` (..., features), in the framework of ``x``."""
        with self._lock:
            angles, graph = self._encode_rows(extract_rows(x))
        if not is_differentiable(x):
            return angles.reshape(*np.shape(x)[:-1], self.source.column_count)
        if graph is not None and graph.angles.is_portable:
            return graph.evaluate_tensor(x)
        return self.source.compute_tensor(x)

    def _run_source(self, row: np.ndarray) -> np.ndarray:
        key = row.tobytes()
        if key not in self._row_cache:
            # The row is stored too, so that it counts towards the size of the cache.
            self._row_cache[key] = np.concatenate([row, self.source.compute_row(row)])
        return self._row_cache[key][len(row) :]

    def _refresh_source_state(self) -> None:
        """Clear the row cache and record the graph again if a variable that the source reads has changed."""
        if compute_state_digest(self.source.tracer.function) == self._state_digest:
            return
        self._row_cache.clear()
        if self.graph is not None:
            self.graph = self.source.record_graph()
        self._state_digest = compute_state_digest(self.source.tracer.function)

    def _encode_rows(self, rows: np.ndarray) -> tuple[np.ndarray, GraphEncoding | None]:
        """Return the angles at ``rows``, and the graph if it gave all of them."""
        self._refresh_source_state()
        if self.graph is None:
            angles, is_valid = np.empty((len(rows), self.source.column_count)), np.zeros(len(rows), bool)
        else:
            angles, is_valid = self.graph.evaluate_rows(rows)
        if is_valid.all():
            return angles, self.graph
        for index in np.flatnonzero(~is_valid):
            angles[index] = self._run_source(rows[index])
        # State that the source modifies itself, such as a call counter, must not invalidate the cache.
        self._state_digest = compute_state_digest(self.source.tracer.function)
        return angles, None

    def detach_source(self, inputs: np.ndarray | None = None) -> LinearEncoding | GraphEncoding | None:
        """Return an equivalent encoding without user code, checked at ``inputs``, or None if there is none."""
        inputs = self.source.example[None] if inputs is None else inputs
        with self._lock:
            angles, graph = self._encode_rows(inputs)
        if graph is None or not (graph.angles.is_affine and graph.guards.is_affine):
            return graph
        feature_count = inputs.shape[1]
        (phases,) = graph.angles.evaluate_rows(np.zeros((1, feature_count)))
        shifted_angles = graph.angles.evaluate_rows(FINITE_DIFFERENCE_STEP * np.eye(feature_count))
        frequencies = (shifted_angles - phases) / FINITE_DIFFERENCE_STEP
        linear_encoding = LinearEncoding(np.ascontiguousarray(frequencies), phases.copy())
        _, is_valid = graph.evaluate_rows(np.array(generate_probe_inputs(np.linspace(0.2, 0.9, feature_count))))
        return linear_encoding if is_valid.all() and _is_finite_and_equal(linear_encoding(inputs), angles) else graph


def _is_finite_and_equal(angles: np.ndarray, expected: np.ndarray) -> bool:
    return bool(
        np.isfinite(angles).all() and np.isfinite(expected).all() and not is_angle_different(angles, expected).any()
    )


def _load_encoding(pickled_source: bytes, fingerprint: str) -> SourceEncoding:
    return SourceEncoding(pickle.loads(pickled_source), None, fingerprint)
