"""Encoding of classes as regression labels, and decoding of outputs as classes and probabilities."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from qnngp_pl.utils.columns import encode_one_hot

SLOPE_BOUNDS = (0.01, 100.0)
POWER_BOUNDS = (0.0, 10.0)
"""The bounds of a ``ProbabilityCalibration``. A positive slope keeps the classes in the order of their scores."""

MIN_SCORE = 0.01
"""The lower bound to which scores are clipped before their logarithm is taken."""


def encode_classes(class_indices: np.ndarray, class_count: int, column_count: int | None = None) -> np.ndarray:
    """Return the one-hot labels of ``class_indices``, in shape (rows, columns).

    Two classes get only the column of the second, unless ``column_count`` is 2.
    """
    one_hot = encode_one_hot(class_indices, class_count)
    return one_hot[:, 1:] if class_count == 2 and column_count != 2 else one_hot


def compute_class_scores(outputs: np.ndarray) -> np.ndarray:
    """Return a score per class, from ``outputs`` of shape (..., columns) in the units of ``encode_classes``."""
    return np.concatenate([1 - outputs, outputs], axis=-1) if outputs.shape[-1] == 1 else outputs


def decode_classes(outputs: np.ndarray) -> np.ndarray:
    """Return the index of the class with the highest score, for ``outputs`` of shape (..., columns)."""
    return compute_class_scores(outputs).argmax(axis=-1)


class ProbabilityCalibration(NamedTuple):
    """Probabilities in proportion to ``score^power · exp(slope · score)``.

    Where classes overlap, the scores of least squares are probabilities already, and the power is near 1. Where they
    separate, the scores are underconfident, and the slope sharpens them.
    """

    slope: float
    power: float

    def compute_log_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the log probability of each class, in shape (rows, classes)."""
        scores = compute_class_scores(outputs)
        return special.log_softmax(self.slope * scores + self.power * np.log(scores.clip(MIN_SCORE)), axis=-1)

    def compute_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probability of each class, in shape (rows, classes)."""
        return np.exp(self.compute_log_probabilities(outputs))

    @staticmethod
    def from_outputs(leave_one_out_outputs: np.ndarray, labels: np.ndarray) -> ProbabilityCalibration:
        """Fit the calibration that maximizes the likelihood of ``labels`` given ``leave_one_out_outputs``.

        By Laplace's rule, one row in n + 2 counts as mislabeled. Otherwise separable classes would get probability 1.
        """
        one_hot = compute_class_scores(labels)
        error_rate = 1 / (len(one_hot) + 2)
        smoothed_labels = one_hot * (1 - error_rate) + (1 - one_hot) * error_rate / (one_hot.shape[1] - 1)

        def compute_loss(parameters: np.ndarray) -> float:
            return -float(
                np.mean(
                    smoothed_labels
                    * ProbabilityCalibration(*parameters).compute_log_probabilities(leave_one_out_outputs)
                )
            )

        return ProbabilityCalibration(
            *optimize.minimize(compute_loss, [1.0, 1.0], bounds=[SLOPE_BOUNDS, POWER_BOUNDS]).x.tolist()
        )
