"""The paired test: each network against the trajectory predicted from its initial outputs."""

from typing import NamedTuple

import numpy as np

from qnngp_pl.evaluation import thresholds
from qnngp_pl.evaluation.marginal.effects import Bounds, Effect
from qnngp_pl.evaluation.model_comparison import AlternativeModels, Rival, describe_unexcluded_models
from qnngp_pl.evaluation.observation_groups import ObservationGroup, build_observation_groups
from qnngp_pl.evaluation.regression import ErrorRegression, MeanSquare, NormEstimate
from qnngp_pl.statistics.intervals import ALPHA, Interval, compute_normal_critical_value
from qnngp_pl.theory.training_trajectory import TrajectoryModel


class ObservationGroupFit(NamedTuple):
    """The measured errors in one observation group, ``stage``, in prior standard deviations."""

    stage: ObservationGroup
    systematic_norm: NormEstimate
    residual_mean_square: MeanSquare

    def estimate_systematic_error(self, alpha: float = ALPHA) -> Interval[float]:
        """Estimate the root mean square of the part of the error that the initial outputs predict."""
        return self.systematic_norm.compute_interval(alpha)

    def estimate_residual_variance(self, alpha: float = ALPHA) -> Interval[np.ndarray]:
        """Estimate the residual variance, excluding the shot noise of the observations."""
        interval = self.residual_mean_square.compute_interval(alpha).minus(self.stage.measurement_noise_std**2)
        return interval.widened(np.array(compute_normal_critical_value(alpha) * self.stage.variance_standard_error))

    @property
    def residual_std(self) -> Interval[float]:
        """The square root of the residual variance."""
        return Interval(*np.sqrt(np.maximum(self.estimate_residual_variance(), 0)).tolist())

    @property
    def width_error(self) -> Interval[float]:
        """The measured finite-width error: the residual standard deviation, excluding the shot noise of training."""
        return Interval(
            *np.sqrt(np.maximum(self.estimate_residual_variance().minus(self.stage.training_noise_std**2), 0)).tolist()
        )

    def estimate_residual_variance_effect(self, alpha: float) -> Effect:
        """Return the measured minus the predicted residual variance, with its tolerance."""
        group = self.stage
        lower, upper = group.residual_variance_tolerance
        bounds = Bounds(lower - group.residual_variance, upper - group.residual_variance)
        return Effect("scatter", self.estimate_residual_variance(alpha).minus(group.residual_variance), bounds)

    def describe_systematic_error(self) -> str:
        """Return a phrase that compares the systematic error with its tolerance."""
        return (
            f"the networks are systematically {self.estimate_systematic_error().estimate:.2g} prior deviations "
            "off their predicted "
            f"paths {self.stage.name}, where {self.stage.systematic_tolerance:.2g} is tolerated"
        )

    def describe_residual_variance(self) -> str:
        """Return a phrase that compares the residual standard deviation with its prediction."""
        return (
            f"the networks scatter by {self.residual_std.estimate:.2g} prior deviations about their "
            f"predicted paths {self.stage.name}, "
            f"where shots and finite width should give {self.stage.residual_variance**0.5:.2g}"
        )


class Paired:
    """The paired test of the networks' errors ``d = f_t - f_0 - A_t (Y - f_0(X))`` over training.

    Args:
        course: the predicted trajectories
        start: the outputs before training, in shape (networks, inputs), in the network's units
        outputs: the observations of ``course``, in shape (networks, observations)
        judged_inputs: the indices of the measured inputs; by default all

    Attributes:
        course: the predicted trajectories
        errors: d, in the shape of ``outputs``
        stages: the fit of each observation group, ending with the last measurement

    Example:
        >>> paired = qg.load("runs/example").fit.paired
        >>> paired.stages[-1].stage.name
        'after step 1'
    """

    def __init__(
        self, course: TrajectoryModel, start: np.ndarray, outputs: np.ndarray, judged_inputs: np.ndarray | None = None
    ) -> None:
        """Regress the errors on the initial residuals, and compare the alternative models."""
        self.course = course
        initial_outputs = course.denoise_initial_outputs(start)
        residuals = course.process.labels - initial_outputs[:, : course.process.label_count]
        self.errors = outputs - course.predictor.predict_trajectory(initial_outputs)
        regression = ErrorRegression(residuals)
        self.stages = [
            ObservationGroupFit(
                group, *regression.decompose_errors(self.errors[:, group.observation_indices] / course.prior_std)
            )
            for group in build_observation_groups(course, judged_inputs)
        ]
        tested_indices = np.unique(np.concatenate([fit.stage.observation_indices for fit in self.stages]))
        self._model_comparisons = AlternativeModels(course, tested_indices).compare_models(self.errors, residuals)

    @property
    def rivals(self) -> list[Rival]:
        """The alternative models, each with its observed distance."""
        return [comparison.alternative for comparison in self._model_comparisons]

    def deviations(self, alpha: float) -> list[str]:
        """Describe each kind of significant discrepancy from the theory, at the family-wise error rate ``alpha``."""
        subtest_alpha = alpha / thresholds.PAIRED_SUBTEST_COUNT
        group_alpha = subtest_alpha / len(self.stages)
        phrases = []
        biased_fits = [
            fit
            for fit in self.stages
            if fit.estimate_systematic_error(group_alpha).low > fit.stage.systematic_tolerance
        ]
        if biased_fits:
            worst_fit = max(
                biased_fits, key=lambda fit: fit.estimate_systematic_error().low / fit.stage.systematic_tolerance
            )
            phrases.append(worst_fit.describe_systematic_error())
        variance_mismatches = [
            fit for fit in self.stages if fit.estimate_residual_variance_effect(group_alpha).is_significant
        ]
        if variance_mismatches:
            phrases.append(variance_mismatches[-1].describe_residual_variance())
        preferred = [
            comparison.alternative
            for comparison in self._model_comparisons
            if comparison.is_alternative_preferred(subtest_alpha / len(self._model_comparisons))
        ]
        if preferred:
            best = min(preferred, key=lambda alternative: alternative.distance or 0)
            phrases.append(f"the data prefer {best.name} by {-(best.distance or 0):.0f} deviations")
        return phrases

    def doubts(self) -> list[str]:
        """Describe each estimate that is too imprecise for the verdict "agrees"."""
        last_fit = self.stages[-1]
        pooled_fits = [fit for fit in self.stages if fit.stage.step is None]
        phrases = [
            f"a systematic error of up to {fit.estimate_systematic_error().high:.2g} prior deviations "
            f"{fit.stage.name}, where "
            f"{fit.stage.systematic_limit:.2g} must be ruled out"
            for fit in (*pooled_fits, last_fit)
            if fit.estimate_systematic_error().high > fit.stage.systematic_limit
        ]
        lower, upper = last_fit.stage.residual_variance_limits
        variance = last_fit.estimate_residual_variance()
        if (
            variance.low < lower
            or variance.high > upper
            or last_fit.estimate_residual_variance_effect(ALPHA).is_suspect
        ):
            phrases.append(
                f"a scatter between {last_fit.residual_std.low:.2g} and "
                f"{last_fit.residual_std.high:.2g} prior deviations {last_fit.stage.name}, "
                f"where {last_fit.stage.residual_variance**0.5:.2g} is predicted"
            )
        return phrases

    def describe_agreement(self) -> str:
        """Return sentences on the displacement, the errors and the alternative models that are not excluded."""
        last_fit = self.stages[-1]
        text = (
            f"Training moved the outputs by {last_fit.stage.displacement:.2g} prior deviations, and the theory "
            "predicts that from each network's start with a systematic error below "
            f"{last_fit.estimate_systematic_error().high:.2g}. The scatter about it "
            f"is {last_fit.residual_std.estimate:.2g}, for a predicted {last_fit.stage.residual_variance**0.5:.2g}."
        )
        return f"{text} {describe_unexcluded_models([model.name for model in self.rivals if not model.excluded])}"
