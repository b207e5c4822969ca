"""Figures of the ensemble against its predicted GP. Each public function's docstring is its caption."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from qnngp_pl.data.dataset import Dataset
from qnngp_pl.evaluation.marginal.effects import Resolution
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
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.statistics.intervals import ALPHA, Interval, compute_normal_critical_value
from qnngp_pl.utils.formatting import format_plot_label

MIN_CURVE_INPUTS = 15
"""The minimum input count for curves. With fewer, interpolation would suggest a shape that was not measured."""

MAX_OUTPUTS = 6
"""The maximum number of outputs whose bands are drawn."""

DENSE_INPUT_THRESHOLD = 60
"""The input count from which markers are drawn smaller."""

HISTOGRAM_BIN_COUNT = 25
HISTOGRAM_RANGE_STDS = 3.5
MAX_QUANTILES = 400

MIN_RELATIVE_STD = 1e-9
"""The minimum plotted standard deviation relative to the prior's, since a converged input has zero variance."""

COLOR_QUANTILES = (0.002, 0.998)
"""The quantiles that limit the color scale, so that a few inputs with large variance do not dominate it."""


def _compute_central_band(gp: Gaussian, output_indices: slice) -> Interval[np.ndarray]:
    half_width = compute_normal_critical_value(ALPHA) * gp.measured_deviation
    return Interval(
        gp.mean[output_indices], (gp.mean - half_width)[output_indices], (gp.mean + half_width)[output_indices]
    )


def _draw_curves(axis: Axes, x: np.ndarray, predicted: Interval, measured: Interval) -> None:
    order = np.argsort(x)
    axis.fill_between(x[order], predicted.low[order], predicted.high[order], color=BAND_COLOR, label="GP, 95% band")
    axis.plot(x[order], predicted.estimate[order], **build_line_style("-", BLUE), label="GP mean")
    axis.plot(x[order], measured.estimate[order], **build_line_style("--"), label="ensemble mean")
    axis.plot(x[order], measured.low[order], **build_line_style(":", linewidth=1), label="ensemble, 95% range")
    axis.plot(x[order], measured.high[order], **build_line_style(":", linewidth=1))


def _draw_bars(axis: Axes, x: np.ndarray, predicted: Interval, measured: Interval) -> None:
    width = 0.6 * (np.ptp(x) or 1) / max(len(x), MIN_CURVE_INPUTS - 1)
    axis.bar(x, predicted.high - predicted.low, width, predicted.low, color=BAND_COLOR, label="GP, 95% band")
    axis.hlines(predicted.estimate, x - width / 2, x + width / 2, color=BLUE, label="GP mean")
    scale = 1 if len(x) < DENSE_INPUT_THRESHOLD else 0.4
    style = build_marker_style("D", markersize=3 * scale, elinewidth=0.9 * scale)
    axis.errorbar(x, measured.estimate, compute_error_bars(measured), label="ensemble mean, 95% range", **style)
    axis.use_sticky_edges = False


def _draw_data(axis: Axes, x: np.ndarray, y: np.ndarray, dataset: Dataset) -> None:
    size = 4.5 if len(x) < 2 * DENSE_INPUT_THRESHOLD else 2.2
    style = build_marker_style("o", ORANGE, markeredgecolor=DARK, markeredgewidth=0.6, markersize=size, zorder=3)
    axis.plot(x[: dataset.train_count], y[: dataset.train_count], **style, label="training data")
    if len(dataset.rows) > dataset.train_count:
        axis.plot(
            x[dataset.train_count :],
            y[dataset.train_count :],
            **build_marker_style("x", "#666666", markersize=3),
            label="test data",
        )


def _draw_step(axis: Axes, run: RunResults, step: int, output: int) -> None:
    dataset = run.dataset
    output_indices = slice(output, None, dataset.output_count)
    has_one_feature = dataset.x.shape[1] == 1
    x = dataset.x[:, 0] if has_one_feature else stats.rankdata(run.fit.gaussian.mean[output_indices], "ordinal") - 1.0
    samples = run.samples_at[step][:, output_indices]
    measured = Interval(samples.mean(axis=0), *np.quantile(samples, [ALPHA / 2, 1 - ALPHA / 2], axis=0))
    draw = _draw_curves if has_one_feature and len(x) >= MIN_CURVE_INPUTS else _draw_bars
    draw(axis, x, _compute_central_band(run.fits[step].gaussian, output_indices), measured)
    if run.ideal is not None and step == run.plan.steps:
        ideal = _compute_central_band(run.ideal, output_indices)
        edges = np.concatenate([ideal.low, ideal.high])
        axis.plot(np.tile(x, 2), edges, **build_marker_style("_", ORANGE, markersize=9), label="ideal chip, 95% band")
    _draw_data(axis, x, dataset.y[output_indices], dataset)
    x_label = format_plot_label(dataset.schema.features[0]) if has_one_feature else "inputs, by final predicted mean"
    axis.set(title=f"Step {step}", xlabel=x_label)


def plot_bands(run: RunResults) -> Figure:
    """The predicted band and the ensemble at each measured step, in the data's units.

    Both include measurement noise. Of several outputs, the first six are shown at the last step.
    """
    dataset = run.dataset
    views = [(step, 0) for step in run.fits]
    if dataset.output_count > 1:
        views = [(run.plan.steps, output) for output in range(min(dataset.output_count, MAX_OUTPUTS))]
    column_count = 2 if len(views) == 4 else min(len(views), 3)
    if dataset.x.shape[1] > 1:
        column_count = 1
    row_count = math.ceil(len(views) / column_count)
    figure, axes = create_panels(
        row_count, column_count, 3.0 if row_count == 1 else 2.3, sharey=dataset.output_count == 1
    )
    for index, (axis, (step, output)) in enumerate(zip(axes, views, strict=False)):
        _draw_step(axis, run, step, output)
        if dataset.output_count > 1 or index % column_count == 0:
            axis.set_ylabel(format_plot_label(dataset.schema.label_names[output]))
    for axis in axes[len(views) :]:
        axis.remove()
    add_figure_legend(figure, axes[len(views) - 1])
    return figure


def _get_index_axis_label(run: RunResults) -> str:
    return "input" if run.dataset.output_count == 1 else "output, input by input"


def _draw_effect(axis: Axes, interval: Interval, tolerance: np.ndarray, training_count: int) -> None:
    input_indices = np.arange(len(tolerance))
    edges = np.arange(len(input_indices) + 1) - 0.5
    axis.stairs(tolerance, edges, baseline=-tolerance, fill=True, color=BAND_COLOR, label="tolerated")
    series = (
        (input_indices[:training_count], build_marker_style("o", ORANGE), "training inputs"),
        (input_indices[training_count:], build_marker_style("s"), "test inputs"),
    )
    for indices, style, label in series:
        bars = compute_error_bars(interval)[:, indices]
        axis.errorbar(indices, interval.estimate[indices], bars, **style, markersize=2.5, elinewidth=0.6, label=label)
    axis.use_sticky_edges = False
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def plot_effects(run: RunResults) -> Figure:
    """The marginal test at the last step.

    Each band is what that input tolerates, and the intervals hold together with 95% confidence. An input deviates only
    if its interval lies wholly outside its band; a long interval means that this test alone says little there.
    """
    figure, axes = create_panels(1, 2)
    labels = ("mean error (deviations)", "relative excess of variance")
    resolution = Resolution(run.fit.gaussian)
    tolerances = (resolution.mean_tolerance, resolution.variance_tolerance)
    for axis, effect, tolerance, label in zip(axes, run.fit.judged_effects(), tolerances, labels, strict=False):
        _draw_effect(axis, effect.scaled_interval, tolerance / effect.unit, run.plan.n)
        axis.set(xlabel=_get_index_axis_label(run), ylabel=label)
    add_figure_legend(figure, axes[0])
    return figure


def _draw_histogram(axis: Axes, samples: np.ndarray, mean: float, std: float) -> None:
    half_width = HISTOGRAM_RANGE_STDS * std
    grid = np.linspace(min(samples.min(), mean - half_width), max(samples.max(), mean + half_width), 200)
    limits = (grid[0] - MIN_RELATIVE_STD, grid[-1] + MIN_RELATIVE_STD)
    axis.hist(samples, HISTOGRAM_BIN_COUNT, range=limits, density=True, color=GRAY, label="networks")
    axis.plot(grid, stats.norm.pdf(grid, mean, std), **build_line_style("-", BLUE), label="GP")
    has_long_labels = np.ptp(grid) < 1e-3 * abs(mean)
    axis.xaxis.set_major_locator(MaxNLocator(2 if has_long_labels else 4))


def _draw_quantiles(axis: Axes, z_scores: np.ndarray) -> None:
    quantiles = stats.norm.ppf((np.arange(len(z_scores)) + 0.5) / len(z_scores))
    plotted_indices = np.unique(np.linspace(0, len(z_scores) - 1, MAX_QUANTILES).astype(int))
    axis.axline((0, 0), slope=1, **build_line_style("-", BLUE))
    axis.plot(quantiles[plotted_indices], np.sort(z_scores)[plotted_indices], **build_marker_style(markersize=1.5))
    axis.set(xlabel="normal quantile")


def plot_marginals(run: RunResults) -> Figure:
    """Histograms and QQ plots of the last step, at the inputs with the largest, median and least predicted spread.

    Where the spread is small, finite width widens the networks beyond the GP.
    """
    gp = run.fit.gaussian
    stds = np.maximum(gp.measured_deviation, MIN_RELATIVE_STD * gp.prior_scale.max())
    selected_indices = list(dict.fromkeys(np.argsort(stds)[[-1, len(stds) // 2, 0]].tolist()))
    figure, axes = create_panels(2, len(selected_indices), 2.0)
    for index, top, bottom in zip(
        selected_indices, axes[: len(selected_indices)], axes[len(selected_indices) :], strict=True
    ):
        samples = run.samples[:, index]
        _draw_histogram(top, samples, gp.mean[index], stds[index])
        input_index, output = divmod(index, run.dataset.output_count)
        top.set(
            title=f"Input {input_index}", xlabel=format_plot_label(run.dataset.schema.label_names[output]), yticks=[]
        )
        _draw_quantiles(bottom, (samples - gp.mean[index]) / stds[index])
    axes[len(selected_indices)].set_ylabel("standardised output")
    add_figure_legend(figure, axes[0])
    return figure


def plot_covariance(run: RunResults) -> Figure:
    """Covariances of the measured outputs at the last step.

    Inputs have the numbers of the tables, with the training inputs first.
    """
    predicted = run.fit.gaussian.measured_covariance
    measured = np.atleast_2d(np.cov(run.samples.T))
    matrices = {"Predicted": predicted, "Measured": measured, "Measured minus predicted": measured - predicted}
    low, high = np.quantile(list(matrices.values()), COLOR_QUANTILES)
    figure, axes = create_panels(1, 3, 2.5, sharey=True)
    for axis, (title, matrix) in zip(axes, matrices.items(), strict=True):
        image = axis.imshow(matrix, cmap="cividis", vmin=low, vmax=high, interpolation="none")
        axis.set(title=title, xlabel=_get_index_axis_label(run))
        axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axis.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.colorbar(image, ax=axes, shrink=0.8, extend="both", label="covariance")
    return figure
