"""The paper's bounds on untrained networks, compared with an ensemble's measured values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.theory.gaussian_process import GaussianProcess

CUMULANT_ORDER = 4
"""The first informative cumulant: odd ones vanish by symmetry wherever the last gate is a trained rotation."""


class BoundCheck(NamedTuple):
    """One of the paper's bounds, with the measured value that it bounds.

    Attributes:
        claim: The theorem, lemma or equation.
        quantity: What is bounded, in words.
        measured: The value of the quantity in the ensemble.
        bound: The largest value that the claim allows.
        constants: The paper's constants in the bound. None is fitted to the measurement.
    """

    claim: str
    quantity: str
    measured: float
    bound: float
    constants: str = ""

    @property
    def holds(self) -> bool:
        """Whether the measurement is within the bound, up to rounding."""
        return self.measured <= self.bound * (1 + 1e-9)


def check_initial_bounds(ansatz: Ansatz, gp: GaussianProcess, samples: np.ndarray | None) -> Iterator[BoundCheck]:
    """Yield a check of each bound on untrained networks.

    Args:
        ansatz: The network.
        gp: The network's GP.
        samples: Outputs before training, of shape (networks, inputs), or None to leave out the bounds that need them.
    """
    if ansatz.outside_theorem:
        return
    if samples is not None:
        yield from _check_cumulant_bounds(ansatz, samples)
    if ansatz.initial == "uniform":
        yield from _check_gradient_bounds(ansatz, gp)


def _check_cumulant_bounds(ansatz: Ansatz, samples: np.ndarray) -> Iterator[BoundCheck]:
    """Check Theorem 3.11: ``|κ_r| ≤ 2^(r-1) r^(r-2) m D^(r-1) A^r``, for m terms up to A, each related to D."""
    coefficients = ansatz.measured_circuit.observables.coefficients
    term_count = len(coefficients)
    max_term = np.abs(coefficients).max() / ansatz.normalization
    max_related_count = float(ansatz.related_terms().sum(axis=1).max())
    order = CUMULANT_ORDER
    cumulants = stats.kstat(samples, order, axis=0)
    order_factor = 2 ** (order - 1) * order ** (order - 2)
    bound = order_factor * term_count * max_related_count ** (order - 1) * max_term**order
    yield BoundCheck("Theorem 3.11", f"largest |cumulant {order}| of f", float(np.abs(cumulants).max()), bound)


def _check_gradient_bounds(ansatz: Ansatz, gp: GaussianProcess) -> Iterator[BoundCheck]:
    """Check Lemma 4.41, which in PennyLane's angles reads ``Var f ≤ E‖∇f‖² ≤ |N| Var f``."""
    variances = np.diag(gp.kernels.covariance)
    has_variance = variances > 0
    ratios = np.diag(gp.kernels.ntk)[has_variance] / variances[has_variance]
    yield BoundCheck("Lemma 4.41", "largest Var f / E‖∇f‖²", float(1 / ratios.min()), 1.0)
    yield BoundCheck("Lemma 4.41", "largest E‖∇f‖² / Var f", float(ratios.max()), ansatz.cones.max_past)
