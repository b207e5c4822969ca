"""An encoding that was recorded from an imported circuit, and needs none of its code."""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from qnngp_pl.circuits.expression_graph import ExpressionGraph
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.arrays import Tensor, get_framework, is_traced, to_numpy
from qnngp_pl.utils.files import Json, compute_digest

ANGLE_TOLERANCE = 1e-9
"""The absolute tolerance for comparing two angles."""

ANGLE_RELATIVE_TOLERANCE = 1e-14
"""The relative tolerance for comparing two angles: the rounding error of a few operations."""


def is_angle_different(first: np.ndarray, second: np.ndarray, size: np.ndarray | float = 0.0) -> np.ndarray:
    """Return where two arrays of angles differ beyond rounding at magnitude ``size``. NaN compares as equal."""
    size = np.maximum(size, np.maximum(np.abs(first), np.abs(second)))
    return np.asarray(np.abs(first - second) > ANGLE_TOLERANCE + ANGLE_RELATIVE_TOLERANCE * size)


def is_differentiable(x: Tensor) -> bool:
    """Return whether the encoding of ``x`` must stay in the framework of ``x``."""
    return is_traced(x) or bool(getattr(x, "requires_grad", False))


def extract_rows(x: Tensor) -> np.ndarray:
    """Return the values of ``x`` (..., features) as a NumPy array (rows, features), or no rows if it is abstract."""
    if not is_differentiable(x):
        values = to_numpy(x)
    else:
        from pennylane import math

        # A tensor under one of torch.func's transforms has no storage.
        is_wrapped = get_framework(x) == "torch" and sys.modules["torch"].func.debug_unwrap(x, recurse=False) is not x
        is_abstract = is_wrapped or math.is_abstract(x)
        values = np.zeros((0, x.shape[-1])) if is_abstract else math.unwrap([x])[0]
    return np.asarray(values, float).reshape(-1, np.shape(values)[-1])


@dataclass(frozen=True, eq=False)
class GraphEncoding:
    """Data angles that are a graph of NumPy operations on x.

    Attributes:
        angles: The graph of the data angles, followed by any input-dependent weight-sharing factors.
        guards: The graph of pairs of values that are equal at every input where the source applies the imported gates
            and uses its weights in the same way.
    """

    angles: ExpressionGraph
    guards: ExpressionGraph

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for equal graphs."""
        return compute_digest(self.to_json())

    def evaluate_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the angles (rows, angles), and whether each row is valid: they are finite, and its guards hold."""
        angles = self.angles.evaluate_rows(rows)
        guards = self.guards.evaluate_rows(rows)
        with np.errstate(invalid="ignore"):
            is_violated = is_angle_different(guards[:, 0::2], guards[:, 1::2]).any(axis=1)
        return angles, np.isfinite(angles).all(axis=1) & np.isfinite(guards).all(axis=1) & ~is_violated

    def evaluate_tensor(self, x: Tensor) -> Tensor:
        """Return the angles (..., angles) in the framework of ``x``, without checking the guards."""
        from pennylane import math

        angles = self.angles.evaluate_tensor(x)
        return math.stack(angles, axis=-1) if angles else x[..., :0]

    def __call__(self, x: Tensor) -> Tensor:
        """Return the angles (..., angles) at inputs ``x``. Raise ``InputError`` if an input is not valid."""
        rows = extract_rows(x)
        angles, is_valid = self.evaluate_rows(rows)
        if not is_valid.all():
            raise InputError(
                f"the imported circuit fails at x = {rows[is_valid.argmin()]}: an angle is not finite there, or the "
                "source raises an error or applies other gates"
            )
        if is_differentiable(x):
            return self.evaluate_tensor(x)
        return angles.reshape(*np.shape(x)[:-1], angles.shape[1])

    def to_json(self) -> Json:
        """Serialize both graphs."""
        return {"graph": self.angles.to_json(), "guards": self.guards.to_json()}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Deserialize the result of ``to_json``."""
        return cls(ExpressionGraph.from_json(stored["graph"]), ExpressionGraph.from_json(stored["guards"]))
