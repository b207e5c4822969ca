"""The convergence certificate of the regularized loss: its per-step record and its Polyak-Łojasiewicz check."""

from typing import NamedTuple

import numpy as np

from qnngp_pl.optimization.optimizers import WEIGHT_BOUNDS
from qnngp_pl.training.records import StepRecord


class Certificate(NamedTuple):
    """Whether the Polyak-Łojasiewicz inequality ``‖∇Loss‖² ≥ 2μ (Loss - Loss*)`` held along a regularized run.

    Attributes:
        epsilon: the largest entry of the data term's gradient
        mu_general: μ for ε = 1, or None outside its range
        mu_lazy: μ for the measured ε, or None outside its range
        margin: the minimum ratio of the inequality's left side to its right side, for ``mu_lazy``
        certified: whether that ratio was at least 1
        reason: a sentence that explains the outcome

    Example:
        >>> qg.Certificate(0.1, None, None, None, False, "No certificate.").certified
        False
    """

    epsilon: float
    mu_general: float | None
    mu_lazy: float | None
    margin: float | None
    certified: bool
    reason: str


def build_certificate_record(
    penalty: float, weights: np.ndarray, data_loss: np.ndarray, data_gradient: np.ndarray
) -> StepRecord:
    """Return the record of a step that starts at ``weights``, for the loss with ``penalty``."""
    lower, upper = WEIGHT_BOUNDS
    return {
        "loss": data_loss + penalty / 2 * np.sum(weights**2, axis=1),
        "data_loss": data_loss,
        "gradient_square": np.sum((data_gradient + penalty * weights) ** 2, axis=1),
        "data_gradient": np.abs(data_gradient).max(axis=1),
        "outside_box": ((weights < lower) | (weights > upper)).sum(axis=1).astype(float),
    }


def _compute_mu(penalty: float, weight_count: int, epsilon: float) -> float | None:
    """Return the Polyak-Łojasiewicz constant, or None unless λ > ε/π. ε bounds the data term's gradient."""
    if not penalty > epsilon / np.pi:
        return None
    return (penalty * np.pi - epsilon) ** 2 / (2 * (1 + penalty * weight_count * WEIGHT_BOUNDS[1] ** 2))


def compute_certificate(penalty: float, history: StepRecord, weight_count: int) -> Certificate:
    """Check the inequality along ``history``, for networks of ``weight_count`` weights.

    Loss* is replaced by its lower bound ``λ d π² / 2``, which only makes the inequality harder to meet.
    """
    epsilon = float(history["data_gradient"].max())
    mu_general = _compute_mu(penalty, weight_count, 1.0)
    mu_lazy = _compute_mu(penalty, weight_count, epsilon)
    if history["outside_box"].any():
        return Certificate(epsilon, None, None, None, False, "No certificate: weights left the box [π, 3π].")
    if mu_lazy is None:
        reason = f"No certificate: λ = {penalty:.3g} is below both 1/π and the measured ε/π = {epsilon / np.pi:.3g}."
        return Certificate(epsilon, None, None, None, False, reason)
    gap = np.maximum(history["loss"] - penalty * weight_count * WEIGHT_BOUNDS[0] ** 2 / 2, 1e-300)
    margin = float(np.min(history["gradient_square"] / (2 * mu_lazy * gap)))
    outcome = "held" if margin >= 1 else "failed"
    form = "lazy" if mu_general is None else "general"
    reason = (
        f"The Polyak-Łojasiewicz inequality {outcome} along the path, in its {form} range. There every partial "
        "derivative is positive, so descent ends at the corner φ = π and learns nothing."
    )
    return Certificate(epsilon, mu_general, mu_lazy, margin, margin >= 1, reason)
