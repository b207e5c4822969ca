"""Figures of the paired test, the alternative models and the measured kernel.

The docstring of each public function is its figure's caption in the report.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qnngp_pl.evaluation.paired_test import ObservationGroupFit
from qnngp_pl.evaluation.thresholds import EXCLUSION_DISTANCE
from qnngp_pl.report.figures.style import (
    BAND_COLOR,
    BLUE,
    DARK,
    GRAY,
    ORANGE,
    add_figure_legend,
    build_line_style,
    build_marker_style,
    compute_error_bars,
    create_panels,
)
from qnngp_pl.report.results import RunResults
from qnngp_pl.statistics.intervals import Interval

MAX_TICKS = 12
MAX_KERNEL_ENTRIES = 600
"""The maximum number of plotted kernel entries. More would overlap, so they are subsampled evenly."""


def _compute_std(variances: list) -> np.ndarray:
    return np.sqrt(np.maximum(np.array(variances, float), 0))


def _draw_observation_groups(axis: Axes, group_fits: list[ObservationGroupFit], intervals: np.ndarray) -> None:
    """Draw ``intervals``, of shape (groups, 3), with one marker style per kind of observation group."""
    is_measurement = np.array([group_fit.stage.is_measurement for group_fit in group_fits])
    series = (
        (~is_measurement, build_marker_style("o", ORANGE), "training outputs"),
        (is_measurement, build_marker_style("s"), "all inputs"),
    )
    for mask, style, label in series:
        if mask.any():
            interval = Interval(*intervals[mask].T)
            axis.errorbar(
                np.flatnonzero(mask),
                interval.estimate,
                compute_error_bars(interval),
                elinewidth=0.8,
                label=label,
                **style,
            )
    ticks = np.arange(len(group_fits))[:: -(-len(group_fits) // MAX_TICKS)]
    axis.set_xticks(ticks, [f"{group_fits[tick].stage.step:g}" for tick in ticks])
    axis.set(xlabel="step", ylim=(0, None), xlim=(-0.8, len(group_fits) - 0.2))


def plot_trajectory(run: RunResults) -> Figure:
    """Each network against the path predicted from its own start, with 95% intervals.

    Left: the part of the error that the start predicts, which a wrong kernel, rate or label would raise. Right: the
    rest, which shots and finite width should explain. A stage deviates if its interval lies wholly outside its band.
    """
    assert run.paired is not None
    group_fits = sorted(
        (group_fit for group_fit in run.paired.stages if group_fit.stage.step),
        key=lambda group_fit: group_fit.stage.step or 0,
    )
    positions = np.arange(len(group_fits))
    figure, (left, right) = create_panels(1, 2, 2.7)
    left.bar(
        positions,
        [group_fit.stage.systematic_tolerance for group_fit in group_fits],
        color=BAND_COLOR,
        label="tolerated",
    )
    _draw_observation_groups(
        left, group_fits, np.array([group_fit.estimate_systematic_error() for group_fit in group_fits])
    )
    left.set(title="Systematic error", ylabel="prior deviations")

    lower, upper = _compute_std([group_fit.stage.residual_variance_tolerance for group_fit in group_fits]).T
    right.bar(positions, upper - lower, bottom=lower, color=BAND_COLOR, label="tolerated")
    right.hlines(
        _compute_std([group_fit.stage.residual_variance for group_fit in group_fits]),
        positions - 0.4,
        positions + 0.4,
        BLUE,
        label="predicted",
    )
    width_errors = [group_fit.stage.width_error for group_fit in group_fits]
    right.hlines(width_errors, positions - 0.4, positions + 0.4, GRAY, linestyles=":", label="finite width alone")
    _draw_observation_groups(right, group_fits, np.array([group_fit.residual_std for group_fit in group_fits]))
    right.set(title="Scatter")
    add_figure_legend(figure, right, 5)
    return figure


def plot_alternative_models(run: RunResults) -> Figure:
    """By how many deviations the data prefer the paper's theory to each rival.

    A rival is excluded if it loses by 3 or more, and by more than finite width could explain. A negative number favours
    the rival.
    """
    assert run.paired is not None
    figure, (axis,) = create_panels(1, 1, 2.2)
    alternatives = run.paired.rivals
    positions = np.arange(len(alternatives))
    distances = [alternative.distance or 0 for alternative in alternatives]
    axis.barh(positions, distances, 0.6, color=[BLUE if alternative.excluded else GRAY for alternative in alternatives])
    axis.plot(
        [alternative.forecast for alternative in alternatives],
        positions,
        **build_marker_style("D", ORANGE),
        label="forecast",
    )
    axis.axvline(EXCLUSION_DISTANCE, **build_line_style(":", DARK), label=f"{EXCLUSION_DISTANCE:g} deviations")
    labels = [
        f"{alternative.name}: {alternative.distance:.0f}, {'' if alternative.excluded else 'not '}excluded"
        for alternative in alternatives
    ]
    axis.set_yticks(positions, labels)
    axis.set_xscale("symlog", linthresh=EXCLUSION_DISTANCE)
    axis.xaxis.set_major_formatter("{x:g}")
    axis.set(xlabel="deviations")
    axis.invert_yaxis()
    add_figure_legend(figure, axis)
    return figure


def plot_kernel(run: RunResults) -> Figure:
    """The measured tangent kernel between each input and each training input, against the prediction.

    It is measured from how the outputs moved. Intervals are at 95%, so one in twenty should miss the line, and finite
    width adds a small bias.
    """
    assert run.kernel is not None
    measured, predicted = run.kernel
    selected = slice(None, None, -(-predicted.size // MAX_KERNEL_ENTRIES))
    x = predicted.ravel()[selected]
    interval = Interval(*(part.ravel()[selected] for part in measured))
    figure, (left, right) = create_panels(1, 2, 2.7, sharex=True)
    style = build_marker_style(markersize=1.5, elinewidth=0.4, ecolor=GRAY)
    left.errorbar(x, interval.estimate, compute_error_bars(interval), **style)
    left.axline((0, 0), slope=1, **build_line_style("-", BLUE))
    right.errorbar(x, interval.estimate - x, compute_error_bars(interval), **style)
    right.axhline(0, **build_line_style("-", BLUE))
    left.set(xlabel="predicted kernel", ylabel="measured kernel")
    right.set(xlabel="predicted kernel", ylabel="measured minus predicted")
    return figure
