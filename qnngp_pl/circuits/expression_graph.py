"""Arithmetic on the features of an input, as plain data that is evaluated on many rows at once."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.arrays import Tensor
from qnngp_pl.utils.files import Json

ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
ARITHMETIC |= {"power": operator.pow, "remainder": operator.mod}

COMPARISONS = {"less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge}
COMPARISONS |= {"equal": operator.eq, "not_equal": operator.ne}

PORTABLE_FUNCTIONS = (
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh", "arcsinh", "arccosh"),
    *("arctanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "sqrt", "square", "hypot"),
    *("negative", "reciprocal", "sign", "floor", "ceil", "trunc", "minimum", "maximum", "deg2rad", "rad2deg"),
)
"""NumPy ufuncs that autograd, torch and JAX have under the same name."""

PREDICATES = (*COMPARISONS, "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite")
"""Operations whose result is 0.0 or 1.0."""

UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *(*ARITHMETIC, *PORTABLE_FUNCTIONS, *PREDICATES),
        *("absolute", "rint", "cbrt", "fmod", "floor_divide", "fmin", "fmax", "copysign", "heaviside"),
    )
}

SELECTIONS = ("where", "branch")
"""Both select by a condition. ``where`` is ``np.where``; ``branch`` is an ``if``, of which the source ran one arm."""

PORTABLE_OPERATIONS = frozenset((*ARITHMETIC, *COMPARISONS, *PORTABLE_FUNCTIONS, "absolute", "where"))
"""Operations that every framework differentiates. The arm that a ``branch`` skips could make its derivative NaN."""

MAX_BLOCK_ROW_COUNT = 8192
"""Maximum number of rows that are evaluated together, so that intermediate values fit the CPU cache."""
MAX_LIVE_VALUE_COUNT = 2**23
"""Maximum number of intermediate floats (64 MB) that one block of rows holds at a time."""


class Operation(NamedTuple):
    """A key of ``UFUNCS`` or one of ``SELECTIONS``, applied to the nodes with the indices ``operands``."""

    name: str
    operands: tuple[int, ...]


def _wrap_predicate(predicate: np.ufunc) -> Callable[..., np.ndarray]:
    return lambda *operands: predicate(*operands).astype(float)


NUMPY_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **UFUNCS,
    **{name: _wrap_predicate(UFUNCS[name]) for name in PREDICATES},
    **dict.fromkeys(SELECTIONS, np.where),
}


def _build_tensor_functions(x: Tensor) -> dict[str, Callable[..., Tensor]]:
    """Return the implementation of each operation in the framework of ``x``."""
    from pennylane import math

    def wrap_predicate(predicate: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *operands: math.cast_like(predicate(*operands), x)

    functions = {name: getattr(math, name) for name in UFUNCS} | ARITHMETIC | COMPARISONS | {"absolute": abs}
    functions |= {name: wrap_predicate(functions[name]) for name in PREDICATES}
    return functions | dict.fromkeys(SELECTIONS, lambda condition, *arms: math.where(condition != 0, *arms))


@dataclass(frozen=True)
class ExpressionGraph:
    """A function from inputs (..., features) to values (..., outputs).

    Nodes are numbered: first the features, then the constants, then the operations, each after its operands.
    """

    feature_count: int
    constants: tuple[float, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[int, ...]

    @property
    def _first_operation_index(self) -> int:
        return self.feature_count + len(self.constants)

    @cached_property
    def is_portable(self) -> bool:
        """Whether every framework can evaluate and differentiate the graph."""
        return PORTABLE_OPERATIONS.issuperset(name for name, _ in self.operations)

    @cached_property
    def is_affine(self) -> bool:
        """Whether the graph only adds features and scales them by constants."""
        constants = range(self.feature_count, self._first_operation_index)
        return all(
            name in ("add", "subtract", "negative", "deg2rad", "rad2deg")
            or (name in ("multiply", "divide") and operands[1] in constants)
            or (name == "multiply" and operands[0] in constants)
            for name, operands in self.operations
        )

    @cached_property
    def _dead_nodes(self) -> list[list[int]]:
        """For each operation, the intermediate nodes that it is the last to read."""
        last_reader = {node: index for index, (_, operands) in enumerate(self.operations) for node in operands}
        outputs = set(self.outputs)
        dead_nodes: list[list[int]] = [[] for _ in self.operations]
        for node, index in last_reader.items():
            if node >= self._first_operation_index and node not in outputs:
                dead_nodes[index].append(node)
        return dead_nodes

    @cached_property
    def _block_row_count(self) -> int:
        live_count = np.cumsum([1 - len(nodes) for nodes in self._dead_nodes]).max(initial=1)
        return int(np.clip(MAX_LIVE_VALUE_COUNT // live_count, 1, MAX_BLOCK_ROW_COUNT))

    def _compute_outputs(self, leaves: list[Tensor], functions: Mapping[str, Callable[..., Tensor]]) -> list[Tensor]:
        values = list(leaves)
        for (name, operands), dead_nodes in zip(self.operations, self._dead_nodes, strict=True):
            values.append(functions[name](*[values[node] for node in operands]))
            for node in dead_nodes:
                values[node] = None
        return [values[node] for node in self.outputs]

    def evaluate_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the outputs (rows, outputs) at ``rows`` (rows, features). Outside a function's domain they are NaN."""
        results = np.empty((len(self.outputs), len(rows)))
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), self._block_row_count):
                block = slice(start, start + self._block_row_count)
                leaves = [*np.ascontiguousarray(rows[block].T), *self.constants]
                for index, values in enumerate(self._compute_outputs(leaves, NUMPY_FUNCTIONS)):
                    results[index, block] = values
        return results.T

    def evaluate_tensor(self, x: Tensor) -> list[Tensor]:
        """Return each output, of shape ``x.shape[:-1]``, in the framework of ``x``."""
        from pennylane import math

        x = math.cast(x, "float64")
        constants = math.convert_like(np.array(self.constants, float), x)
        leaves = [x[..., feature] for feature in range(self.feature_count)]
        leaves += [constants[index] for index in range(len(self.constants))]
        with np.errstate(all="ignore"):
            outputs = self._compute_outputs(leaves, _build_tensor_functions(x))
        zeros = 0 * leaves[0]
        return [output + zeros for output in outputs]

    def to_json(self) -> Json:
        """Serialize the graph."""
        return {
            "feature_count": self.feature_count,
            # JSON has no literal for infinity or NaN.
            "constants": [value if np.isfinite(value) else str(value) for value in self.constants],
            "operations": [[name, *operands] for name, operands in self.operations],
            "outputs": list(self.outputs),
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Read a stored graph. Only the operations of this module are accepted, so no stored code runs."""
        operations = tuple(Operation(name, tuple(operands)) for name, *operands in stored["operations"])
        graph = cls(stored["feature_count"], tuple(map(float, stored["constants"])), operations, (*stored["outputs"],))
        for node, (name, operands) in enumerate(operations, graph._first_operation_index):
            if name not in NUMPY_FUNCTIONS:
                raise InputError(f"node {node} of the stored encoding has the unknown operation {name!r}")
            arity = 3 if name in SELECTIONS else UFUNCS[name].nin
            if len(operands) != arity or not all(0 <= operand < node for operand in operands):
                raise InputError(f"node {node} of the stored encoding needs {arity} earlier operands, got {operands}")
        if not all(0 <= node < graph._first_operation_index + len(operations) for node in graph.outputs):
            raise InputError(f"the outputs of the stored encoding must be indices of its nodes, got {graph.outputs}")
        return graph
