"""The results of an evaluation. Each receives its verdict from ``decide_verdict``, and nothing changes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import override

import numpy as np
from scipy import optimize

from qnngp_pl.evaluation.marginal import normality_tests, summaries
from qnngp_pl.evaluation.marginal.effect_estimator import EffectEstimator
from qnngp_pl.evaluation.marginal.effects import Effect
from qnngp_pl.evaluation.measured_kernel import MeasuredKernel
from qnngp_pl.evaluation.paired_test import Paired
from qnngp_pl.evaluation.thresholds import MIN_P_VALUE
from qnngp_pl.evaluation.verdict import Decision, Verdict, decide_verdict, find_discrepancies
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import ALPHA, Interval
from qnngp_pl.utils.validation import check_positive

P_VALUE_PRECISION = 0.02
"""The relative precision of the verdict's p-value."""


class Fit:
    """The test of samples against a Gaussian: the result of ``fit``.

    Each effect is an ``Interval`` at 95% whose fields have shape (inputs,), unless it says otherwise. Below, σ is the
    predicted standard deviation at an input, and A is the Gaussian's ``allowance`` for finite width.

    Attributes:
        samples: The outputs that were tested, shape (networks, inputs).
        gaussian: The prediction that they were tested against.
        verdict: "deviates" if some effect significantly exceeds its tolerance. "agrees" if none is, the means and
            variances are significantly within their limits, and nothing else looks too large. Otherwise "inconclusive".
        reason: The explanation of the verdict.
        untested: The inputs at which shot noise dominates. They can deviate, but do not count towards agreement.

    Example:
        >>> gaussian = qg.Gaussian([0, 0], np.eye(2))
        >>> result = qg.fit(gaussian.sample(2000, seed=0) + [0, 1], gaussian)
        >>> result.verdict
        'deviates'
        >>> round(float(result.mean.estimate[1]), 1)
        1.0
    """

    def __init__(self, samples: np.ndarray, gaussian: Gaussian, decision: Decision | None = None) -> None:
        """Estimate the effects. Without a ``decision``, the marginal test decides the verdict."""
        self.samples = samples
        self.gaussian = gaussian
        self.estimator = EffectEstimator(samples, gaussian)
        self.untested: list[int] = np.flatnonzero(~self.estimator.resolution.is_tested).tolist()
        self.verdict, self.reason = decision or decide_verdict({0: self.estimator})

    @override
    def __repr__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def judged_effects(self) -> list[Effect]:
        """Return every effect, starting with the mean and the variance, with simultaneous 95% intervals."""
        return list(self.estimator.effects)

    def deviations(self, alpha: float) -> list[str]:
        """Describe each effect that significantly exceeds its tolerance, at the family-wise error rate ``alpha``."""
        return find_discrepancies({0: self.estimator}, None, alpha)

    @cached_property
    def mean(self) -> Interval[np.ndarray]:
        """The measured minus the predicted mean, over ``max(σ, A)``."""
        return self.estimator.estimate_mean(ALPHA).scaled_interval

    @cached_property
    def variance(self) -> Interval[np.ndarray]:
        """The measured minus the predicted variance, over ``max(σ², A²)``."""
        return self.estimator.estimate_variance(ALPHA).scaled_interval

    @cached_property
    def kurtosis(self) -> Interval[np.ndarray]:
        """The excess kurtosis of the networks, corrected for shot noise."""
        return self.estimator.estimate_kurtosis(ALPHA).scaled_interval

    @cached_property
    def p_values(self) -> dict[str, float]:
        """``p_value`` under "all", and its parts: "mean", "scale", "covariance" and "joint normality".

        A Gaussian of rank 1 has no "covariance" part. Samples off a singular one have only the part "support".
        """
        return normality_tests.compute_p_values(self.samples, self.gaussian)

    @property
    def p_value(self) -> float:
        """The p-value of the exact Gaussian. No finite network is that, so it may be tiny beside "agrees"."""
        return self.p_values["all"]

    @cached_property
    def marginal_normality(self) -> np.ndarray:
        """A p-value of normality for each input alone, not corrected for their number."""
        return normality_tests.compute_normality_p_values(self.samples)

    @cached_property
    def skewness(self) -> Interval[np.ndarray]:
        """The skewness of the networks, corrected for shot noise."""
        return self.estimator.estimate_skewness(ALPHA).scaled_interval

    @cached_property
    def correlation(self) -> Interval[np.ndarray]:
        """The measured minus the predicted correlation, shape (inputs, inputs)."""
        return self.estimator.estimate_correlation(ALPHA).scaled_interval

    @cached_property
    def wasserstein(self) -> summaries.WassersteinDistance:
        """The Wasserstein-1 distance at each input, and the floor that true draws would show."""
        return summaries.estimate_wasserstein_distance(self.samples, self.gaussian)

    @cached_property
    def adjustment(self) -> summaries.GaussianAdjustment:
        """The offset, scale and extra noise that best explain the samples."""
        return summaries.fit_adjustment(self.samples, self.gaussian)

    def coverage(self, level: float = 0.95) -> Interval[float]:
        """Return the fraction of all samples inside the Gaussian's central band of probability ``level``."""
        return summaries.estimate_coverage(self.samples, self.gaussian, check_positive("level", level, 1))


class TrainingFit(Fit):
    """A ``Fit`` whose verdict covers the whole training trajectory: the result of ``fit`` with a ``start``.

    Its effects are those of the marginal test at the last step.

    Attributes:
        marginal: the verdict and reason of that test alone
        start: the marginal test before training, since pairing cannot detect a wrong prior
        paired: the paired test, with its ``stages`` and ``rivals``

    Example:
        >>> result = qg.load("runs/example").fit
        >>> result.verdict, result.start.verdict, len(result.paired.rivals)
        ('inconclusive', 'inconclusive', 5)
    """

    def __init__(self, marginals: Mapping[float, Fit], paired: Paired, decision: Decision) -> None:
        """Combine the ``marginals`` of each step with the ``paired`` test, under the verdict ``decision``."""
        last_fit = marginals[max(marginals)]
        super().__init__(last_fit.samples, last_fit.gaussian, decision)
        self.marginal = Decision(last_fit.verdict, last_fit.reason)
        self.start = marginals[0]
        self.paired = paired
        self._estimators = {step: fit.estimator for step, fit in marginals.items()}

    @override
    def deviations(self, alpha: float) -> list[str]:
        """Describe each discrepancy. The paired test takes half of ``alpha``, and the marginal tests split the rest."""
        return find_discrepancies(self._estimators, self.paired, alpha)


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The result of ``evaluate_ensemble``.

    Attributes:
        verdict: the verdict on the ensemble
        reason: the explanation of the verdict
        fits: the marginal test of each observed step. The last carries ``verdict``. Empty if no GP predicts the loss
        paired: the paired test, if the networks were trained and their initial outputs are known
        kernel: the tangent kernel as measured, if the training outputs determine it
    """

    verdict: Verdict
    reason: str
    fits: Mapping[float, Fit] = field(default_factory=dict)
    paired: Paired | None = None
    kernel: MeasuredKernel | None = None

    @property
    def fit(self) -> Fit:
        """The fit of the last observed step."""
        return self.fits[max(self.fits)]

    @cached_property
    def p_value(self) -> float | None:
        """The lowest significance level at which an effect exceeds its tolerance. Only "deviates" has one below 0.05.

        It is None if nothing was tested, or if a significant discrepancy may be the chip's and not the theory's.
        """
        if not self.fits:
            return None
        is_significant = bool(self.fit.deviations(ALPHA))
        if is_significant and self.verdict != "deviates":
            return None

        def compute_sign(log_alpha: float) -> int:
            return 1 if self.fit.deviations(float(np.exp(log_alpha))) else -1

        lower, upper = np.log([MIN_P_VALUE, ALPHA] if is_significant else [ALPHA, 1.0])
        if compute_sign(lower) == compute_sign(upper):
            return MIN_P_VALUE if is_significant else 1.0
        return float(np.exp(optimize.bisect(compute_sign, lower, upper, xtol=P_VALUE_PRECISION)))
