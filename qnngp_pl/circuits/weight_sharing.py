"""Weights that do not each rotate one qubit once, which puts a circuit outside the paper's theorems."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from qnngp_pl.utils.files import Json


@dataclass(frozen=True, eq=False, repr=False)
class WeightSharing:
    """A linear map from weights to angles. *Tie* j adds ``factors[j]`` times weight ``weights[j]`` to ``columns[j]``.

    Attributes:
        columns: The column of each tie, in ascending order. Every trained column has at least one.
        weights: The index of each tie's weight among the filled slots.
        factors: Each tie's factor, unless that depends on the input.
        varying: The ties whose factor depends on the input. The encoding gives those factors after the data angles.
        reason: The first violation of the layer-qubit form, as a clause for messages.
    """

    columns: np.ndarray
    weights: np.ndarray
    factors: np.ndarray
    varying: np.ndarray
    reason: str

    @property
    def trained_column_count(self) -> int:
        """The number of columns that depend on the weights."""
        return int(self.columns[-1]) + 1

    @property
    def incidence(self) -> sparse.csr_array:
        """The 0/1 matrix of the ties, of shape (trained columns, weights)."""
        return sparse.csr_array((np.ones(len(self.columns), np.int64), (self.columns, self.weights)))

    def compute_factors(self, encoded_inputs: np.ndarray) -> np.ndarray:
        """Return all factors in shape (..., ties), reading the input-dependent ones from ``encoded_inputs``."""
        factors = np.tile(self.factors, (*encoded_inputs.shape[:-1], 1))
        factors[..., self.varying] = encoded_inputs[..., encoded_inputs.shape[-1] - len(self.varying) :]
        return factors

    def compute_angles(self, weights: np.ndarray, encoded_inputs: np.ndarray) -> np.ndarray:
        """Return the trained angles, for ``weights`` (..., P) and ``encoded_inputs`` whose leading axes broadcast."""
        first_ties = np.searchsorted(self.columns, np.arange(self.trained_column_count))
        return np.add.reduceat(weights[..., self.weights] * self.compute_factors(encoded_inputs), first_ties, axis=-1)

    def to_json(self) -> Json:
        """Serialize the fields as lists."""
        return {
            "columns": self.columns.tolist(),
            "weights": self.weights.tolist(),
            "factors": self.factors.tolist(),
            "varying": self.varying.tolist(),
            "reason": self.reason,
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Deserialize the result of ``to_json``."""
        return cls(
            columns=np.array(stored["columns"], np.int64),
            weights=np.array(stored["weights"], np.int64),
            factors=np.array(stored["factors"], float),
            varying=np.array(stored["varying"], np.int64),
            reason=stored["reason"],
        )
