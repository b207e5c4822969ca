"""All rules that turn estimated effects into a verdict. Within each rule, the first case that applies decides."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from qnngp_pl import limits
from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.findings import describe_findings
from qnngp_pl.evaluation.marginal import messages
from qnngp_pl.evaluation.marginal.effect_estimator import EffectEstimator
from qnngp_pl.evaluation.marginal.effects import Effect, Resolution
from qnngp_pl.evaluation.paired_test import Paired
from qnngp_pl.evaluation.power_analysis import compute_required_network_count
from qnngp_pl.evaluation.thresholds import KURTOSIS_LIMIT, MIN_NETWORK_COUNT_TO_AGREE, PAIRED_ALPHA_FRACTION
from qnngp_pl.statistics.intervals import ALPHA

MISSING_AUDIT_MESSAGE = (
    "its raw bits are not in the run's `bits` directory. Running its config again recovers them, at no cost"
)

type Verdict = Literal["agrees", "deviates", "inconclusive"]
"""The outcome of testing samples against a Gaussian. ``Fit`` explains each value."""


class Decision(NamedTuple):
    """A verdict with its reason.

    Attributes:
        verdict: The verdict.
        reason: Its explanation, in full sentences for the user.
    """

    verdict: Verdict
    reason: str


def decide_verdict(
    estimators: Mapping[float, EffectEstimator],
    paired: Paired | None = None,
    audit: Audit | None = None,
    is_from_qpu: bool = False,
) -> Decision:
    """Decide the verdict on an ensemble.

    Args:
        estimators: the marginal test of each step. With ``paired``, step 0 is that of the initial outputs
        paired: the paired test. Without it, the marginal test of the last step decides
        audit: the audit of the chip
        is_from_qpu: whether real hardware measured the outputs
    """
    if paired is None:
        verdict, reason = _apply_marginal_rule(estimators[max(estimators)])
        reason += messages.describe_untested_inputs(estimators[max(estimators)].resolution)
    else:
        verdict, reason = _apply_training_rule(estimators, paired)

    if findings := _describe_blocking_findings(verdict, audit, is_from_qpu):
        return Decision(
            "inconclusive",
            f"The chip keeps this run from testing the theory: {findings}. "
            f"With that left aside, the verdict would be {verdict}: {reason}",
        )
    return Decision(verdict, reason)


def _apply_training_rule(estimators: Mapping[float, EffectEstimator], paired: Paired) -> Decision:
    """Decide from the paired test and all marginal tests."""
    network_count = len(paired.errors)
    width = paired.course.width
    width_limitation = "" if width.is_enough else width.describe()

    if discrepancies := find_discrepancies(estimators, paired, ALPHA):
        explanation = f"Beyond tolerance and sampling error, {'; '.join(discrepancies)}."
        return Decision("deviates", f"{width_limitation or 'The networks do not follow the theory.'} {explanation}")

    if width_limitation:
        return Decision("inconclusive", width_limitation)

    doubts = paired.doubts()
    if network_count < MIN_NETWORK_COUNT_TO_AGREE or doubts:
        required_count = max(compute_required_network_count(paired.course), 2 * network_count)
        uncertainty = f" They leave room for {'; and for '.join(doubts)}." if doubts else ""
        hint = f"About {required_count:,} should settle it."
        if required_count >= limits.MAX_NETWORKS:
            hint = "Shot noise dominates the measurements: give them more shots."
        return Decision("inconclusive", f"{network_count} networks are too few to decide.{uncertainty} {hint}")

    initial = decide_verdict({0: estimators[0]})
    if initial.verdict != "agrees":
        return Decision("inconclusive", f"Training follows the theory, but its start is open. {initial.reason}")

    return Decision("agrees", f"{network_count} networks follow the theory. {paired.describe_agreement()}")


def _apply_marginal_rule(estimator: EffectEstimator) -> Decision:
    """Decide from the marginal test of one step."""
    network_count = len(estimator.samples)
    resolution = estimator.resolution
    effects = estimator.effects
    obstacle = estimator.gaussian.obstacle

    if phrases := _describe_discrepancies(effects, resolution):
        return Decision("deviates", f"Beyond tolerance and sampling error, {'; '.join(phrases)}. {obstacle}".strip())

    if obstacle:
        return Decision("inconclusive", obstacle)

    if network_count < MIN_NETWORK_COUNT_TO_AGREE:
        reason = f"No deviation was found, but {network_count} networks are too few to rule one out."
        return Decision("inconclusive", reason)

    if resolution.least_noisy_index is None:
        reason = "Shot noise dominates wherever the GP has a spread to test. Measure with more shots."
        if not (resolution.std > resolution.width_tolerance).any():
            reason = "The GP has no spread left to test at these inputs. Add inputs far from the training inputs."
        return Decision("inconclusive", reason)

    mean, variance = estimator.estimate_mean(ALPHA), estimator.estimate_variance(ALPHA)
    precision = messages.describe_precision(
        mean.scaled_interval, variance.scaled_interval, resolution, estimator.gaussian.prior_scale
    )
    is_within_limits = mean.is_within(resolution.mean_limits) & variance.is_within(resolution.variance_limits)
    if not is_within_limits[resolution.is_tested].all():
        reason = f"No deviation is certain, but {network_count} networks leave room for {precision}."
        return Decision("inconclusive", reason)

    # Means and variances have limits for agreement. The other effects must at least not look too large.
    without_limits = [effect for effect in effects if effect.name not in ("mean", "variance")]
    suspects = [effect for effect in without_limits if effect.is_suspect.any()]
    if suspects:
        phrases = [messages.describe_largest_effect(effect, effect.is_suspect, resolution) for effect in suspects]
        return Decision("inconclusive", f"More networks are needed to settle whether {'; '.join(phrases)}.")

    if estimator.estimate_kurtosis(ALPHA).scaled_interval.low[resolution.least_noisy_index] < KURTOSIS_LIMIT:
        reason = "Means and variances fit, but more networks or shots are needed to test the shape."
        return Decision("inconclusive", reason)

    reason = (
        f"At 95% confidence per input, {network_count} networks match the prediction to within {precision}. "
        "No difference in correlation or shape was found."
    )
    return Decision("agrees", reason)


def _describe_blocking_findings(verdict: Verdict, audit: Audit | None, is_from_qpu: bool) -> str:
    """Return why the chip forces "inconclusive" in place of ``verdict``, or "" if it does not."""
    if audit is None:
        return MISSING_AUDIT_MESSAGE if verdict == "deviates" and is_from_qpu else ""
    if verdict == "deviates":
        return describe_findings(audit.with_effect("spoils", "unexplained"))
    return describe_findings(audit.with_effect("spoils"))


def find_discrepancies(estimators: Mapping[float, EffectEstimator], paired: Paired | None, alpha: float) -> list[str]:
    """Describe each effect that significantly exceeds its tolerance, at the family-wise error rate ``alpha``.

    The other arguments are those of ``decide_verdict``.
    """
    if paired is None:
        estimator = estimators[max(estimators)]
        return _describe_discrepancies(estimator.estimate_all_effects(alpha), estimator.resolution)
    phrases = paired.deviations(alpha * PAIRED_ALPHA_FRACTION)
    step_alpha = alpha * (1 - PAIRED_ALPHA_FRACTION) / len(estimators)
    for step, estimator in estimators.items():
        if step_phrases := _describe_discrepancies(estimator.estimate_all_effects(step_alpha), estimator.resolution):
            step_name = f"after step {step:g}" if step else "before training"
            phrases.append(f"{step_name}, {step_phrases[0]}")
    return phrases


def _describe_discrepancies(effects: list[Effect], resolution: Resolution) -> list[str]:
    """Return a phrase for each of ``effects`` that significantly exceeds its tolerance."""
    return [
        messages.describe_largest_effect(effect, effect.is_significant, resolution)
        for effect in effects
        if effect.is_significant.any()
    ]
