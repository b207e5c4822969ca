"""Descriptions of effects, for the reason of a verdict."""

import numpy as np

from qnngp_pl.evaluation.marginal.effects import Effect, Resolution
from qnngp_pl.statistics.intervals import Interval

EFFECT_TEMPLATES = {
    "mean": "the mean at input {0} is off by {size:+.2f} deviations",
    "variance": "the variance at input {0} is off by {size:+.0%}",
    "correlation": "the correlation of inputs {0} and {1} is off by {size:+.2f}",
    "axis_mean": "the mean along principal axis {0} is off",
    "axis_variance": "the variance along principal axis {0} is off",
    "skewness": "the outputs at input {0} have a skewness of {size:+.2f}",
    "kurtosis": "the outputs at input {0} have an excess kurtosis of {size:+.2f}",
    "joint_kurtosis": "the outputs have a joint excess kurtosis of {size:+.2f}",
}
"""A template for each kind of effect. The numbered fields are the indices at which it is largest."""

NARROW_INPUT_TEMPLATE = "the {quantity} at input {index}, where the GP is narrow, is off by {error:.2g}"
"""The template for an input whose standard deviation is within the width tolerance, in the outputs' units."""


def describe_largest_effect(effect: Effect, is_flagged: np.ndarray, resolution: Resolution) -> str:
    """Describe the largest entry of ``effect`` among those where ``is_flagged`` is true."""
    sizes = np.where(is_flagged, effect.scaled_interval.estimate, 0)
    max_index = np.unravel_index(np.abs(sizes).argmax(), sizes.shape)
    size = sizes[max_index]
    if effect.name in ("mean", "variance") and resolution.std[max_index] <= resolution.width_tolerance[max_index]:
        unit = resolution.scale[max_index]
        if effect.name == "mean":
            return NARROW_INPUT_TEMPLATE.format(quantity="mean", index=max_index[0], error=size * unit)
        return NARROW_INPUT_TEMPLATE.format(quantity="spread", index=max_index[0], error=np.sqrt(abs(size)) * unit)
    return EFFECT_TEMPLATES[effect.name].format(*max_index, size=size)


def describe_precision(
    mean: Interval[np.ndarray], variance: Interval[np.ndarray], resolution: Resolution, prior_scale: np.ndarray
) -> str:
    """Describe the largest errors that the scaled intervals ``mean`` and ``variance`` allow.

    At least one input must be resolved. The others are reported in prior standard deviations, if all have a prior.
    """
    mean_error = _compute_max_magnitude(mean)
    variance_error = _compute_max_magnitude(variance)
    is_resolved = resolution.is_resolved
    text = (
        f"{mean_error[is_resolved].max():.2f} deviations in the mean and "
        f"{variance_error[is_resolved].max():.0%} in the variance"
    )
    is_narrow = resolution.is_tested & ~is_resolved
    if is_narrow.any() and prior_scale[is_narrow].all():
        # At a narrow input, sizes are in units of the width tolerance.
        unit = resolution.width_tolerance[is_narrow] / prior_scale[is_narrow]
        narrow_mean = np.max(unit * mean_error[is_narrow])
        narrow_std = np.max(unit * np.sqrt(variance_error[is_narrow]))
        text += (
            f"; where the GP is too narrow for a finite network to follow ({is_narrow.sum()} of {len(is_narrow)} "
            f"inputs), to within {narrow_mean:#.2g} prior deviations in the mean and {narrow_std:#.2g} in the spread"
        )
    return text


def describe_untested_inputs(resolution: Resolution) -> str:
    """Return a sentence, with a leading space, on the inputs at which shot noise dominates; "" if there are none."""
    is_untested = ~resolution.is_tested
    if not is_untested.any():
        return ""
    return f" Shot noise dominates at {is_untested.sum()} of {len(is_untested)} inputs, which are untested."


def _compute_max_magnitude(interval: Interval[np.ndarray]) -> np.ndarray:
    """Return the largest absolute value in each interval."""
    return np.maximum(np.abs(interval.low), np.abs(interval.high))
