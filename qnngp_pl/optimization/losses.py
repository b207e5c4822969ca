"""Losses, as functions of the outputs and labels alone. A penalty on the weights belongs to an optimizer."""

from abc import ABC, abstractmethod
from typing import override

import numpy as np


class Loss(ABC):
    """A loss for ``train``. Subclass it, and define ``compute_loss`` and ``compute_gradient``.

    Both take ``outputs`` of shape ``(networks, inputs, *output_shape)`` and ``labels`` of shape
    ``(inputs, *output_shape)``. Training minimizes the mean of each network's terms.

    Example:
        >>> class AbsoluteError(qg.Loss):
        ...     def compute_loss(self, outputs, labels):
        ...         return np.abs(outputs - labels)
        ...     def compute_gradient(self, outputs, labels):
        ...         return np.sign(outputs - labels)
        >>> AbsoluteError().compute_mean(np.array([[1.0, 4.0]]), np.array([2.0, 2.0])).tolist()
        [1.5]
    """

    @property
    def name(self) -> str:
        """The name in messages; by default that of the class."""
        return type(self).__name__

    @abstractmethod
    def compute_loss(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the terms of the loss: one per output, or one per input in shape (networks, inputs)."""

    @abstractmethod
    def compute_gradient(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the derivative of the sum of the terms by each output, in the shape of ``outputs``."""

    def compute_mean(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the mean of each network's terms, in shape (networks,)."""
        terms = self.compute_loss(outputs, labels)
        return np.mean(terms, axis=tuple(range(1, terms.ndim)))


class SquaredLoss(Loss):
    """The paper's loss ``‖F - Y‖² / 2n``, and the units in which a run trains on it."""

    name = "squared"

    @override
    def compute_loss(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (outputs - labels) ** 2 / 2

    @override
    def compute_gradient(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return outputs - labels

    def compute_label_scale(self, labels: np.ndarray) -> tuple[float, float]:
        """Return the offset and the unit for which an output f means ``offset + unit · f`` in the data's units."""
        return float(labels.mean()), float(labels.std())

    def compute_normalization(self, qubit_count: int, output_std: float) -> float:
        """Return the N of a run whose outputs have the prior standard deviation ``output_std`` at N = 1."""
        return output_std


class UnitIntervalLoss(SquaredLoss):
    """The data term of the loss of Du et al., as corrected in their erratum (PRX Quantum 3, 030901).

    The whole loss is::

        Loss = (1/n) Σ (ŷ - y)² + (λ/2) ‖φ‖²        ŷ = (1 + Σ <O_k> / m) / 2        0 ≤ y ≤ 1

    With N = 2m and 1/2 subtracted from the labels, it is twice the paper's loss.
    ``ProjectedGradientDescent`` adds the penalty.
    """

    name = "regularised"

    @override
    def compute_loss(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return 2 * super().compute_loss(outputs, labels)

    @override
    def compute_gradient(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return 2 * super().compute_gradient(outputs, labels)

    @override
    def compute_label_scale(self, labels: np.ndarray) -> tuple[float, float]:
        return float((labels.min() + labels.max()) / 2), float(np.ptp(labels))

    @override
    def compute_normalization(self, qubit_count: int, output_std: float) -> float:
        return 2.0 * qubit_count


SQUARED_LOSS = SquaredLoss()
