"""The bound that Theorems 5.6 and 5.12 put on the variance of the loss gradient, and the shots that satisfy it."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.light_cones import compute_cone_overlaps
from qnngp_pl.exceptions import InputError
from qnngp_pl.theory.bounds.hypotheses import ANGLE_RATIO
from qnngp_pl.theory.finite_width import has_global_cone
from qnngp_pl.theory.kernels.exact import Kernels
from qnngp_pl.theory.spectrum import Spectrum
from qnngp_pl.utils.validation import check_positive

THEOREMS = ("5.6", "5.12")
"""The theorems that bound the variance: 5.6 for convergence, and 5.12 for the trained GP."""

BOUND_DIVISOR = 864 * np.pi**2
"""The constant in the denominator of (5.19)."""

STRICTER_DIVISOR = 4
"""The constant in (5.46), which divides the bound by 4 N². It is the paper's, not a conversion of angles."""

ROUNDING_MARGIN = 1e-9
"""The relative margin below the bound, so that rounding cannot make the variance exceed it."""


class RequiredShots(NamedTuple):
    """The shots for one step's gradient. They are floats, since the counts overflow 64-bit integers.

    Attributes:
        residual: Shots for each output.
        jacobian: Shots for each shifted circuit.
    """

    residual: np.ndarray
    jacobian: np.ndarray


class VarianceBound:
    """The upper bound that a theorem puts on the variance of each entry g_i of the loss gradient.

    At step t (5.19)::

        B_t = η0² λ_min⁴ N_K² N² δ Loss_t / (864 π² n² |M|² P³ (t + 1)²)

    Theorem 5.12 requires ``B_t / 4N²``, with the N of unit prior variance (5.46). These formulas are in the paper's
    angles, but every variance that this class takes or gives is in PennyLane's.

    With residuals r and Jacobian J measured independently, with variances v_r and v_J::

        Var g_i = Σ_a (r_a² v_J + v_r J_ai² + v_r v_J) / n²

    The shots here use worst cases of v_r, v_J and J that hold for any weights, so the guarantee does not depend on an
    estimate. With C outputs, n counts the labels, and since the outputs share their shots, v_r and v_J count C times.
    There is no guarantee for tied weights.

    Args:
        ansatz: The network.
        kernels: The kernels at the training inputs.
        eta0: The learning rate η0.
        delta: δ, the probability with which the theorem may fail.
        theorem: One of ``THEOREMS``.

    Attributes:
        spectrum: The spectrum of the tangent kernel.
        eta0: The learning rate η0.
        label_count: The number n of labels.
        is_applicable: Whether the weights are uniform and untied, no light cone is global, λ_min is positive and η0 is
            within the theorem's limit.
        max_output: The largest magnitude that f can have, apart from any constant.
        max_derivative: The largest magnitude that a Jacobian entry can have.
        output_variance: The largest v_r for one shot.
        derivative_variance: The largest v_J for one shot per shifted circuit.
    """

    def __init__(self, ansatz: Ansatz, kernels: Kernels, eta0: float, delta: float = 0.1, theorem: str = "5.6") -> None:
        if str(theorem) not in THEOREMS:
            raise InputError(f"theorem must be one of {', '.join(THEOREMS)}, got {theorem!r}")
        self.spectrum = Spectrum(kernels.ntk)
        self.eta0 = eta0
        self.label_count = len(kernels.mean)
        is_circuit_supported = (
            ansatz.initial == "uniform" and not has_global_cone(ansatz) and not ansatz.outside_theorem
        )
        self._outside_theorem = ansatz.outside_theorem
        self.is_applicable = (
            is_circuit_supported and not self.spectrum.is_singular and eta0 < self.spectrum.max_theorem_rate
        )

        self._initial_bound_per_loss = self._evaluate_equation_5_19(ansatz, check_positive("delta", delta, 1))
        if str(theorem) == "5.12":
            self._initial_bound_per_loss /= STRICTER_DIVISOR * ansatz.normalization**2 * kernels.prior_variance

        measured_circuit = ansatz.measured_circuit
        output_count = measured_circuit.observables.observable_count
        term_magnitudes = np.abs(measured_circuit.observables.coefficients) / ansatz.normalization
        magnitudes_by_output = sparse.csr_array(
            (term_magnitudes, (measured_circuit.observables.observable_indices, np.arange(len(term_magnitudes))))
        )
        self.max_output = float(magnitudes_by_output.sum(axis=1).max())
        self.max_derivative = (
            np.inf if ansatz.outside_theorem else float((magnitudes_by_output @ measured_circuit.dependencies).max())
        )
        overlap_sums = (
            magnitudes_by_output @ compute_cone_overlaps(measured_circuit.cones, ansatz.qubits) @ magnitudes_by_output.T
        )
        self.output_variance = output_count * float(overlap_sums.diagonal().max())
        # An entry is half the difference of two independent circuits.
        self.derivative_variance = output_count * self.max_derivative**2 / 2

    def _evaluate_equation_5_19(self, ansatz: Ansatz, delta: float) -> float:
        """Return ``B_0 / Loss_0`` of Theorem 5.6, in PennyLane's angles."""
        paper_tangent_scale = ANGLE_RATIO**2 * self.spectrum.tangent_scale
        numerator = (
            self.eta0 * self.spectrum.min_eigenvalue**2 * paper_tangent_scale * ansatz.normalization
        ) ** 2 * delta
        denominator = BOUND_DIVISOR * self.label_count**2 * ansatz.cones.max_future**2 * float(ansatz.parameters) ** 3
        return numerator / denominator / ANGLE_RATIO**2

    def check_hypotheses(self) -> None:
        """Raise an ``InputError`` if the weights are tied, λ_min is zero or η0 is beyond the theorem's limit."""
        if self._outside_theorem:
            raise InputError(
                f"the theorem bounds nothing here, because {self._outside_theorem}. Use another shot policy"
            )
        if self.spectrum.is_singular:
            raise InputError(
                f"the theorem's bound is zero here, because λ_min = {self.spectrum.min_eigenvalue:.2g}: "
                "training inputs repeat or lie too close together. "
                "Remove the repeats, raise the encoding's frequency, or use another shot policy"
            )
        if self.eta0 >= self.spectrum.max_theorem_rate:
            raise InputError(
                f"the theorem needs eta0 below {self.spectrum.max_theorem_rate:.4g} (5.18), got {self.eta0:g}; use auto"
            )

    def compute_bound(self, step: int | np.ndarray, loss: float | np.ndarray) -> np.ndarray:
        """Return the variance bound B_t at ``step``, counted from 0, and ``loss``. Arrays broadcast."""
        return np.divide(self._initial_bound_per_loss * loss, (step + 1.0) ** 2)

    def compute_max_variance(
        self, loss: np.ndarray, residual_shots: np.ndarray, jacobian_shots: np.ndarray
    ) -> np.ndarray:
        """Return the maximum of ``Var g_i`` with these shots, where ``Σ_a r_a² = 2 n Loss``. Arrays broadcast."""
        residual_variance = self.output_variance / residual_shots
        jacobian_variance = self.derivative_variance / jacobian_shots
        return (
            2 * loss * jacobian_variance + residual_variance * (self.max_derivative**2 + jacobian_variance)
        ) / self.label_count

    def compute_required_shots(
        self, step: int | np.ndarray, loss: float | np.ndarray, variance_ratio: float = 1.0
    ) -> RequiredShots:
        """Return the shots that limit ``compute_max_variance`` to ``variance_ratio * B_t``, half for each term."""
        variance_budget = variance_ratio * self.compute_bound(step, loss) * self.label_count / 2 * (1 - ROUNDING_MARGIN)
        jacobian_shots = np.ceil(2 * loss * self.derivative_variance / variance_budget)
        jacobian_variance = self.derivative_variance / jacobian_shots
        residual_shots = np.ceil(self.output_variance * (self.max_derivative**2 + jacobian_variance) / variance_budget)
        return RequiredShots(residual_shots, jacobian_shots)

    @property
    def remark_factor(self) -> float:
        """The factor by which Remark 5.8 raises the Jacobian shots, as it sums all outputs rather than a cone's."""
        return (self.max_output / self.max_derivative) ** 2
