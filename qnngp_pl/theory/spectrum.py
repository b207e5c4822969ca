"""The eigensystem of a kernel on the training inputs, and the spectral filters that training applies to it."""

from dataclasses import dataclass

import numpy as np

from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.validation import check_positive

SINGULAR_EIGENVALUE = 1e-9
"""An eigenvalue of K below this counts as unlearnable: their mean is 1, and dividing by it would lose most digits."""

EIGENVALUE_ROUNDING = 1e-14
"""An eigenvalue below this fraction of the largest is the rounding error of a zero."""

SMALL_RATE_THRESHOLD = 0.5
"""The η0 λ below which ``1 - (1 - η0 λ)^t`` uses logarithms to avoid cancellation. It must be below 1."""


def compute_tangent_scale(kernel: np.ndarray) -> float:
    """Return the mean diagonal of ``kernel`` on the training inputs. For the tangent kernel, that is N_K."""
    return float(np.mean(np.diag(kernel)))


def check_trainable(scale: float) -> float:
    """Return ``scale`` (N_K), or raise an ``InputError`` if it is not positive."""
    if not scale > 0:
        raise InputError("the output does not depend on the weights at these inputs, so there is nothing to train")
    return scale


@dataclass(frozen=True)
class SpectralFilter:
    """The learned fraction along each eigenvector of a constant kernel, as a function of ``η0 λ`` and the time.

    Attributes:
        is_gradient_flow: Whether the optimizer is gradient flow, in continuous time, and not gradient descent.
    """

    is_gradient_flow: bool = False

    @property
    def max_rate(self) -> float:
        """The largest ``η0 λ`` that does not diverge."""
        return np.inf if self.is_gradient_flow else 2.0

    def compute_remaining_fraction(self, rates: np.ndarray, time: float | np.ndarray) -> np.ndarray:
        """Return the fraction of the residual that is left after ``time``, for each ``η0 λ`` in ``rates``."""
        return np.exp(-rates * time) if self.is_gradient_flow else (1 - rates) ** time

    def compute_learned_fraction(self, rates: np.ndarray, time: float | np.ndarray) -> np.ndarray:
        """Return g, the complement of the remaining fraction, without cancellation.

        A rate above ``max_rate`` is clipped to it, since a real network's outputs are bounded.
        """
        if self.is_gradient_flow:
            return -np.expm1(-rates * time)
        by_logarithm = -np.expm1(time * np.log1p(-np.minimum(rates, SMALL_RATE_THRESHOLD)))
        by_power = 1 - self.compute_remaining_fraction(np.minimum(rates, self.max_rate), time)
        return np.where(rates < SMALL_RATE_THRESHOLD, by_logarithm, by_power)

    def compute_factors(self, eigenvalues: np.ndarray, eta0: float, time: float | np.ndarray) -> np.ndarray:
        """Return ``g / λ`` for positive ``eigenvalues``. For gradient descent, that is ``η0 Σ_{s<t} (1 - η0 λ)^s``."""
        return self.compute_learned_fraction(eta0 * eigenvalues, time) / eigenvalues


class Spectrum:
    """The eigendecomposition of ``K = T / N_K``, the normalized kernel on the n training inputs.

    Args:
        ntk: T, of shape (n, n). With ``scale``, leading axes are a batch.
        ridge: The term that a penalty on weight displacement adds to every eigenvalue.
        scale: The divisor of T, if it is not the mean of its diagonal.

    Attributes:
        tangent_scale: N_K, the divisor of T.
        eigenvalues: The eigenvalues of K in ascending order, of shape (n,). Those within rounding error of 0 are 0.
        raw_eigenvalues: The eigenvalues as computed, for a filter that also acts on the null space.
        eigenvectors: The eigenvectors of K as columns, of shape (n, n).
        min_eigenvalue: λ_min, with the ridge.
        max_eigenvalue: λ_max, with the ridge.
    """

    def __init__(self, ntk: np.ndarray, ridge: float = 0.0, scale: float | None = None) -> None:
        self.ridge = ridge
        self.tangent_scale = scale or check_trainable(compute_tangent_scale(ntk))
        self.raw_eigenvalues, self.eigenvectors = np.linalg.eigh(ntk / self.tangent_scale)
        self.eigenvalues = np.where(
            self.raw_eigenvalues > EIGENVALUE_ROUNDING * self.raw_eigenvalues[..., -1:], self.raw_eigenvalues, 0
        )
        self.min_eigenvalue = float(self.eigenvalues.min()) + ridge
        self.max_eigenvalue = float(self.eigenvalues.max()) + ridge

    @property
    def is_singular(self) -> bool:
        """Whether some combination of the labels cannot be learned."""
        return self.min_eigenvalue < SINGULAR_EIGENVALUE

    @property
    def max_stable_rate(self) -> float:
        """The η0 above which gradient descent diverges."""
        return SpectralFilter().max_rate / self.max_eigenvalue

    @property
    def max_theorem_rate(self) -> float:
        """The η0 below which Theorem 5.6 applies (5.18)."""
        return 2 / (self.min_eigenvalue + self.max_eigenvalue)

    def resolve_learning_rate(self, eta0: float | str, is_gradient_flow: bool = False) -> float:
        """Validate ``eta0`` and return the learning rate η0.

        Args:
            eta0: A positive number, or "auto" for half the theorem's limit. Near the limit, many finite networks
                start unstable.
            is_gradient_flow: Whether training is gradient flow, which is stable at any rate.
        """
        automatic_rate = self.max_theorem_rate / 2
        if isinstance(eta0, str) and eta0 == "auto":
            return automatic_rate
        learning_rate = check_positive("eta0", eta0)
        if learning_rate >= SpectralFilter(is_gradient_flow).max_rate / self.max_eigenvalue:
            raise InputError(
                f"eta0 = {eta0:g} diverges: it must be below 2 / λ_max = {self.max_stable_rate:.4g}. "
                f"Use auto, which is {automatic_rate:.4g} here"
            )
        return learning_rate
