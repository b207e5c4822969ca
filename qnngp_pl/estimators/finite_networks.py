"""Ridge regression with the weights of a circuit that is too narrow for its infinite-width limit."""

import numpy as np
from scipy import optimize

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.training.derivatives import jacobian
from qnngp_pl.training.ensemble import sample

MIN_WIDE_QUBITS = 32
MIN_WIDE_WEIGHTS = 64

MAX_TRAINED_STEPS = 300
"""The maximum number of steps for which an estimator trains finite networks, unless ``steps`` is given."""

LOSS_TOLERANCE = 1e-4
"""Training has converged when a step lowers the loss by less than this fraction."""


def is_narrow(ansatz: Ansatz) -> bool:
    """Return whether the circuit is too small for its infinite-width limit to represent it."""
    return ansatz.qubits < MIN_WIDE_QUBITS or ansatz.parameters < MIN_WIDE_WEIGHTS


def minimize_ridge_loss(
    ansatz: Ansatz, initial_weights: np.ndarray, inputs: np.ndarray, labels: np.ndarray, penalty: float
) -> tuple[np.ndarray, bool]:
    """Minimize ``‖f(w, X) - Y‖² + penalty ‖w - w_0‖²``, which kernel ridge regression does at infinite width.

    Returns:
        One network's weights, and whether they converged within ``MAX_TRAINED_STEPS``.
    """
    penalty_matrix = np.sqrt(penalty) * np.eye(initial_weights.size)

    def get_weights(displacement: np.ndarray) -> np.ndarray:
        return initial_weights + displacement.reshape(initial_weights.shape)

    def compute_residuals(displacement: np.ndarray) -> np.ndarray:
        outputs = sample(ansatz, get_weights(displacement), inputs)
        return np.concatenate([outputs.ravel() - labels.ravel(), penalty_matrix @ displacement])

    def compute_jacobian(displacement: np.ndarray) -> np.ndarray:
        _, derivatives = jacobian(ansatz, get_weights(displacement), inputs)
        return np.vstack([derivatives.reshape(labels.size, -1), penalty_matrix])

    result = optimize.least_squares(
        compute_residuals,
        np.zeros(initial_weights.size),
        compute_jacobian,
        ftol=LOSS_TOLERANCE,
        max_nfev=MAX_TRAINED_STEPS,
    )
    return get_weights(result.x), result.success
