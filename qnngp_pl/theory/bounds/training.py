"""The paper's bounds on networks in training, with the constants of its proofs, compared with a tracked run.

Symbols are the paper's, in its angles: M and C stand for its cone sizes ``|M|`` and ``|N|``, N is the normalization,
and Lm the number of slots. The probabilistic bounds hold from some width on, so a narrow network may violate them.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.theory.bounds.hypotheses import ANGLE_RATIO, evaluate_hypotheses
from qnngp_pl.theory.bounds.initial import BoundCheck
from qnngp_pl.theory.bounds.variance import BOUND_DIVISOR
from qnngp_pl.theory.gaussian_process import GaussianProcess

CONCENTRATION_CONSTANT = 1 / 256
"""The c of (4.222)."""

MIN_BOUND = 1e-12
"""The lower limit of a bound. Smaller bounds and measured values are rounding error."""


class TrainingBounds:
    """The bounds that apply to one tracked training.

    Args:
        ansatz: The network.
        gp: The network's GP.
        tracking_records: The records of ``training.tracking``, each of shape (steps + 1, networks).
        delta: δ, the fraction of the networks for which a bound may fail.
    """

    def __init__(
        self, ansatz: Ansatz, gp: GaussianProcess, tracking_records: Mapping[str, np.ndarray], delta: float
    ) -> None:
        self._ansatz = ansatz
        self._gp = gp
        self._tracking_records = tracking_records
        self._delta = delta
        self._weight_displacement = tracking_records["movement"] / ANGLE_RATIO
        self._times = np.arange(len(self._weight_displacement))
        max_future, max_past, normalization = ansatz.cones.max_future, ansatz.cones.max_past, ansatz.normalization
        self._tangent_scale = ANGLE_RATIO**2 * gp.spectrum.tangent_scale
        self._hessian_bound = ansatz.layers * ansatz.qubits * max_future**2 * max_past / normalization
        self._kernel_lipschitz_constant = (
            16 * ansatz.cones.sigma(1) * max_future**2 * max_past / (self._tangent_scale * normalization**2)
        )

    def check_bounds(self) -> Iterator[BoundCheck]:
        """Yield a check of each bound, at the step where it is tightest."""
        yield self._check_concentration()
        if len(self._times) < 2:
            return
        yield self._check_deterministic_bound(
            "Theorem 4.33", "|f - f_lin|", "linear_gap", self._hessian_bound * self._weight_displacement**2
        )
        yield self._check_deterministic_bound(
            "Lemma 4.32",
            "change of the kernel",
            "kernel_drift",
            self._kernel_lipschitz_constant * self._weight_displacement,
        )
        if not self._gp.spectrum.is_singular:
            yield from (
                self._check_gradient_flow_bounds()
                if self._gp.is_gradient_flow
                else self._check_gradient_descent_bounds()
            )

    def _check_concentration(self) -> BoundCheck:
        """Check Theorem 4.13, ``P(error ≥ ε) ≤ exp(-c ε² / hypothesis)``, with δ divided among all input pairs."""
        hypotheses = evaluate_hypotheses(self._ansatz, self._ansatz.normalization, self._gp.spectrum.tangent_scale)
        hypothesis = hypotheses["4.13"]
        pair_count = len(self._gp.normalized_ntk) ** 2
        bound = float(np.sqrt(hypothesis / CONCENTRATION_CONSTANT * np.log(pair_count / self._delta)))
        error = float(np.quantile(self._tracking_records["kernel_error"][0], 1 - self._delta))
        return BoundCheck("Theorem 4.13", "kernel error at the start", error, bound, "c = 1/256")

    def _check_deterministic_bound(self, claim: str, quantity: str, record_name: str, bounds: np.ndarray) -> BoundCheck:
        """Check ``bounds`` that every network must meet at every step, given its weight displacement."""
        values = self._tracking_records[record_name][1:].ravel()
        return _select_tightest_check(BoundCheck(claim, quantity, 0, 0), values, bounds[1:].ravel())

    def _check_probabilistic_bound(
        self, claim: str, quantity: str, values: np.ndarray, bounds: float | np.ndarray, constants: str
    ) -> BoundCheck:
        """Check per-step ``bounds`` that all but a fraction δ of the networks must meet at every step."""
        bounds = np.broadcast_to(bounds, len(values))[1:]
        ratios = values[1:] / np.maximum(bounds, MIN_BOUND)[:, None]
        quantile_rank = int(np.ceil((1 - self._delta) * values.shape[1])) - 1
        quantile_index = np.argsort(ratios.max(axis=0))[quantile_rank]
        return _select_tightest_check(BoundCheck(claim, quantity, 0, 0, constants), values[1:, quantile_index], bounds)

    @property
    def _r0(self) -> float:
        """R0 of (4.73) at δ/2, which bounds the initial residuals by ``R0 √(n log 2n)``."""
        training_variances = np.diag(self._gp.kernels.covariance)[: self._gp.label_count]
        max_std = np.sqrt(training_variances.max())
        max_label = np.abs(self._gp.labels - self._gp.kernels.mean[: self._gp.label_count]).max()
        output_term = max_std * np.sqrt(2 * (1 + np.log2(4 / self._delta)))
        return float(output_term + max_label / np.sqrt(np.log(2)))

    @property
    def _max_weight_displacement(self) -> float:
        """ρ of (4.240), the maximum weight displacement under exact gradients."""
        label_count = self._gp.label_count
        displacement_per_residual = self._ansatz.cones.max_future / (self._tangent_scale * self._ansatz.normalization)
        residual_factor = 6 * self._r0 * label_count * np.sqrt(np.log(2 * label_count))
        return float(residual_factor * displacement_per_residual / self._gp.spectrum.min_eigenvalue)

    def _check_gradient_descent_bounds(self) -> Iterator[BoundCheck]:
        """Check Theorem 5.6, with R1 and R2 from (5.130)."""
        ansatz = self._ansatz
        log_2n = np.log(2 * self._gp.label_count)
        rate = self._gp.eta0 * self._gp.spectrum.min_eigenvalue
        loss_bounds = self._r0**2 / 2 * log_2n * (1 - rate / 3) ** (2 * self._times)
        yield self._check_probabilistic_bound(
            "(5.20)", "loss", self._tracking_records["true_loss"], loss_bounds, f"R0 = {self._r0:.3g}"
        )

        r1 = 3 * self._r0 * np.pi * np.sqrt(1 / BOUND_DIVISOR / 6)
        shot_displacement = (
            r1 * rate * np.sqrt(log_2n) * ansatz.normalization / (ansatz.cones.max_future * ansatz.parameters)
        )
        constants = f"R1 = {r1:.3g}, R2 = 6 R0"
        yield self._check_probabilistic_bound(
            "(5.21)",
            "movement of a weight",
            self._weight_displacement,
            shot_displacement + self._max_weight_displacement,
            constants,
        )
        gap_bound = 2 * self._hessian_bound * (shot_displacement**2 + self._max_weight_displacement**2)
        yield self._check_probabilistic_bound(
            "(5.22)", "|f - f_lin|", self._tracking_records["linear_gap"], gap_bound, constants
        )

    def _check_gradient_flow_bounds(self) -> Iterator[BoundCheck]:
        """Check Theorems 4.17, 4.20 and 4.23, and Corollary 4.19."""
        tracking_records = self._tracking_records
        remaining_fractions = np.exp(-self._gp.eta0 * self._gp.spectrum.min_eigenvalue * self._times / 3)
        loss_bounds = self._r0**2 / 2 * np.log(2 * self._gp.label_count) * remaining_fractions**2
        yield self._check_probabilistic_bound(
            "(4.55)", "loss", tracking_records["true_loss"], loss_bounds, f"R0 = {self._r0:.3g}"
        )
        yield self._check_probabilistic_bound(
            "(4.54)",
            "movement of a weight",
            self._weight_displacement,
            self._max_weight_displacement * (1 - remaining_fractions),
            "R1 = 6 R0",
        )
        kernel_drift_bound = self._kernel_lipschitz_constant * self._max_weight_displacement
        yield self._check_probabilistic_bound(
            "Corollary 4.19", "change of the kernel", tracking_records["kernel_drift"], kernel_drift_bound, "R2 = 96 R0"
        )
        gap_bound = self._hessian_bound * self._max_weight_displacement**2
        yield self._check_probabilistic_bound(
            "Theorem 4.20", "|f - f_lin|", tracking_records["linear_gap"], gap_bound, "R1 = 6 R0"
        )
        if "trajectory_gap" in tracking_records:
            bound = gap_bound + self._compute_weight_difference_term()
            quantity = "distance to the linear model's trajectory"
            yield self._check_probabilistic_bound(
                "Theorem 4.23", quantity, tracking_records["trajectory_gap"], bound, "C = 3 R0 R2"
            )

    def _compute_weight_difference_term(self) -> float:
        """Return the second term of (4.273), with the distance between the two models' weights from (4.270)."""
        ansatz = self._ansatz
        max_future, max_past, normalization = ansatz.cones.max_future, ansatz.cones.max_past, ansatz.normalization
        slot_count = ansatz.layers * ansatz.qubits
        label_count, r0 = self._gp.label_count, self._r0
        min_eigenvalue = self._gp.spectrum.min_eigenvalue
        min_ntk_eigenvalue = min_eigenvalue * self._tangent_scale
        log_2n = np.log(2 * label_count)
        gradient_coefficient = 12 * r0 * (6 * r0) * label_count**2 * log_2n
        gradient_term = gradient_coefficient * max_future**3 * max_past / (min_ntk_eigenvalue * normalization) ** 2
        early_coefficient = 6 * (3 * r0 * 96 * r0) * label_count**3 * log_2n
        early_numerator = early_coefficient * slot_count * max_future**5 * max_past * max(np.log(normalization), 0)
        early_time_term = early_numerator / (min_ntk_eigenvalue**3 * normalization**4)
        late_time_term = 12 * r0 * np.sqrt(log_2n) * max_future / (min_eigenvalue * normalization**2)
        return float(2 * slot_count * max_future / normalization * (gradient_term + early_time_term + late_time_term))


def _select_tightest_check(check: BoundCheck, values: np.ndarray, bounds: np.ndarray) -> BoundCheck:
    """Return ``check`` with the value that comes closest to its bound, or exceeds it most."""
    bounds = np.maximum(bounds, MIN_BOUND)
    index = np.argmax(values / bounds)
    return check._replace(measured=float(values[index]), bound=float(bounds[index]))
