"""Construction of an expression graph from all control-flow paths of a function."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from qnngp_pl.circuits.expression_graph import NUMPY_FUNCTIONS, SELECTIONS, ExpressionGraph, Operation

MAX_NODES = 10**6

MAX_PATHS = 16
"""Maximum number of control-flow paths. Each costs a few runs of the source."""


class UnrecordableError(Exception):
    """The source uses its input in a way that a graph cannot express."""


class GraphBuilder:
    """Collects nodes, of which the first ``feature_count`` are the features. Equal expressions share one node.

    Attributes:
        failure: Why the recording is unusable. It is kept here, because the source may catch the exception.
        is_closed: Whether the recording has ended.
    """

    def __init__(self, feature_count: int, max_nodes: float = MAX_NODES) -> None:
        self._max_nodes = max_nodes
        self.feature_count = feature_count
        self.failure = ""
        self.is_closed = False
        self._nodes: list[Operation | float | None] = [None] * feature_count
        self._node_indices: dict[Operation | str, int] = {}
        self._decisions: dict[int, bool] = {}
        self._path_count = 1
        self._example = np.zeros(feature_count)

    def abort_recording(self, reason: str) -> NoReturn:
        """Mark the recording as unusable, and raise ``UnrecordableError``."""
        self.failure = self.failure or reason
        raise UnrecordableError(reason)

    def _intern_node(self, key: Operation | str, node: Operation | float) -> int:
        index = self._node_indices.setdefault(key, len(self._nodes))
        if index == len(self._nodes):
            if index >= self._max_nodes:
                self.abort_recording(f"it takes more than {self._max_nodes:,} operations")
            self._nodes.append(node)
        return index

    def add_constant(self, value: float) -> int:
        """Return the node of ``value``."""
        return self._intern_node(float(value).hex(), float(value))

    def get_constant(self, node: int) -> float | None:
        """Return the value of ``node``, or None if it depends on the input."""
        value = self._nodes[node]
        return value if isinstance(value, float) else None

    def add_operation(self, name: str, *operands: int) -> int:
        """Return the node of the operation ``name`` on the nodes ``operands``."""
        constants = [self.get_constant(node) for node in operands]
        if None not in constants:
            return self.add_constant(NUMPY_FUNCTIONS[name](*constants))
        if name == "multiply" and 1.0 in constants:
            return operands[1 - constants.index(1.0)]
        if name in SELECTIONS and (constants[0] is not None or operands[1] == operands[2]):
            return operands[1 if constants[0] else 2]
        operation = Operation(name, operands)
        return self._intern_node(operation, operation)

    def decide_condition(self, condition: int) -> bool:
        """Return the truth value of the node ``condition`` on the current path. A new condition forks the path."""
        if (constant := self.get_constant(condition)) is not None:
            return bool(constant)
        if condition not in self._decisions:
            self._path_count += 1
            if self._path_count > MAX_PATHS:
                self.abort_recording(f"it has more than {MAX_PATHS} control-flow paths")
            self._decisions[condition] = True
        return self._decisions[condition]

    def merge_paths(self, run_path: Callable[[], list[int]]) -> list[int]:
        """Call ``run_path`` once for each control-flow path, and return nodes that select among its results."""

        def explore_paths(decisions: dict[int, bool]) -> list[int]:
            self._decisions = dict(decisions)
            nodes = run_path()
            if self.failure:
                raise UnrecordableError(self.failure)
            path = list(self._decisions.items())
            for depth in reversed(range(len(decisions), len(path))):
                condition, _ = path[depth]
                alternatives = explore_paths(dict(path[:depth]) | {condition: False})
                nodes = [
                    self.add_operation("branch", condition, *arms) for arms in zip(nodes, alternatives, strict=True)
                ]
            return nodes

        with np.errstate(all="ignore"):
            return explore_paths({})

    def close(self, example: np.ndarray) -> None:
        """End the recording. Any node that the source has kept takes its value at the input ``example``."""
        self.is_closed = True
        self._example = example

    def evaluate_node(self, node: int) -> float:
        """Return the value of ``node`` after ``close``."""
        return float(self.build_graph([node]).evaluate_rows(self._example[None])[0, 0])

    def build_graph(self, outputs: Sequence[int]) -> ExpressionGraph:
        """Return the graph of ``outputs``, without the nodes that they do not read."""
        used = set(outputs)
        constants: dict[int, float] = {}
        operations: dict[int, Operation] = {}
        for index in reversed(range(len(self._nodes))):
            node = self._nodes[index]
            if index in used and isinstance(node, Operation):
                used.update(node.operands)
                operations[index] = node
            elif index in used and isinstance(node, float):
                constants[index] = node
        order = [*range(self.feature_count), *constants, *reversed(operations)]
        renumber = {old: new for new, old in enumerate(order)}.__getitem__
        return ExpressionGraph(
            self.feature_count,
            tuple(constants.values()),
            tuple(Operation(name, tuple(map(renumber, operands))) for name, operands in reversed(operations.values())),
            tuple(map(renumber, outputs)),
        )
