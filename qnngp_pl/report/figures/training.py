"""Figures of the training itself.

The docstring of each public function is its figure's caption in the report. The arrays in a run's ``history`` and
``tracked`` have shape (steps, networks).
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from qnngp_pl.report.figures.style import (
    BAND_COLOR,
    BLUE,
    DARK,
    add_figure_legend,
    build_line_style,
    build_marker_style,
    create_panels,
)
from qnngp_pl.report.results import RunResults
from qnngp_pl.training.plan import TrainingPlan

TRACKED_TITLES = {
    "kernel_drift": "drift of the tangent kernel",
    "movement": "largest change of a weight",
    "linear_gap": "distance to the linearised model",
    "path_gap": "distance to the infinite-width path",
}
"""The title of each panel of the tracking figure, by the record that it shows."""

LOW_QUANTILE = 0.1
"""The quantile over networks at the lower edge of a band. Legends and captions hard-code it as 10%."""

HIGH_QUANTILE = 0.9
"""The quantile over networks at the upper edge of a band. Legends and captions hard-code it as 90%."""

MARKERS_PER_CURVE = 40
"""A long curve is subsampled to between this many markers and twice as many, so that they do not overlap."""


def _label_step_axes(axis: Axes, quantity: str) -> None:
    """Configure ``axis`` for ``quantity`` on a logarithmic scale against integer steps."""
    axis.set(xlabel="step", ylabel=quantity, yscale="log")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def _predict_loss(plan: TrainingPlan) -> np.ndarray:
    """Return the expected measured loss before each step, in shape (steps,).

    The loss is half a mean square, so shots add half the mean variance of a measured training output to the true one.
    """
    true_loss = plan.process.predict_losses(plan.steps, plan.schedule)[:-1]
    if plan.schedule is None or plan.noise is None:
        return true_loss
    variance_per_shot = plan.noise.output[: plan.n].mean()
    residual_shots = plan.schedule[:, 0]
    return true_loss + variance_per_shot / residual_shots / 2


def plot_loss(run: RunResults) -> Figure:
    """The measured loss before each step, in units of the labels' variance.

    Shot noise is in both it and its prediction.
    """
    losses = run.history["loss"]
    steps = np.arange(len(losses))
    figure, (axis,) = create_panels(1, 1)
    low, high = np.quantile(losses, [LOW_QUANTILE, HIGH_QUANTILE], axis=1)
    axis.fill_between(steps, low, high, color=BAND_COLOR, label="networks, 10% to 90%")
    if run.plan.has_gp:
        axis.plot(steps, _predict_loss(run.plan), **build_line_style("-", BLUE), label="predicted mean")
    steps_per_marker = max(1, len(steps) // MARKERS_PER_CURVE)
    axis.plot(steps, losses.mean(axis=1), **build_marker_style(markevery=steps_per_marker), label="ensemble mean")
    _label_step_axes(axis, "loss")
    add_figure_legend(figure, axis)
    return figure


def _compute_median(run: RunResults, name: str) -> np.ndarray:
    """Return the median over networks of ``run.history[name]`` at each step."""
    return np.median(run.history[name], axis=1)


def _mask_nonpositive(values: np.ndarray) -> np.ndarray:
    """Return ``values`` with NaN for nonpositive entries, which a logarithmic axis cannot show."""
    return np.where(values > 0, values, np.nan)


def _draw_shot_counts(axis: Axes, run: RunResults, steps: np.ndarray, has_bound: bool) -> None:
    """Draw the shot counts used as markers, and those that the theorem's bound requires as lines."""
    with np.errstate(all="ignore"):
        required_shots = run.plan.bound.compute_required_shots(steps, _compute_median(run, "loss"))
    residual_shots = _mask_nonpositive(_compute_median(run, "residual_shots"))
    axis.plot(steps, residual_shots, **build_marker_style("o", DARK), label="per output")
    if has_bound:
        axis.plot(steps, required_shots.residual, **build_line_style("-", DARK), label="per output, slack 1")
    jacobian_shots = _mask_nonpositive(_compute_median(run, "jacobian_shots"))
    axis.plot(steps, jacobian_shots, **build_marker_style("^", BLUE), label="per shifted circuit")
    if has_bound:
        axis.plot(steps, required_shots.jacobian, **build_line_style("--", BLUE), label="per shifted circuit, slack 1")
    _label_step_axes(axis, "shots")


def _draw_gradient_variance(axis: Axes, run: RunResults, steps: np.ndarray, has_bound: bool) -> None:
    """Draw the maximum gradient variance as markers, and the theorem's bound on it as a line."""
    axis.plot(steps, _mask_nonpositive(_compute_median(run, "variance")), **build_marker_style(), label="measured")
    if has_bound:
        label = f"bound of Theorem {run.config.shots.theorem}"
        axis.plot(steps, _compute_median(run, "bound"), **build_line_style("-", BLUE), label=label)
    _label_step_axes(axis, "variance of the gradient")


def plot_shots(run: RunResults) -> Figure:
    """Shots taken and those that slack 1 asks for; each gradient's largest variance and the bound.

    Medians over networks.
    """
    steps = np.arange(len(run.history["loss"]))
    # The bound is proportional to a power of the kernel's smallest eigenvalue, so a singular kernel has none.
    has_bound = not run.plan.bound.spectrum.is_singular
    figure, (left, right) = create_panels(1, 2, height=2.8)
    _draw_shot_counts(left, run, steps, has_bound)
    _draw_gradient_variance(right, run, steps, has_bound)
    for axis in (left, right):
        axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22), ncols=2, columnspacing=0.8)
    return figure


def plot_tracking(run: RunResults) -> Figure:
    """How far training is from lazy, as the median and the 10% to 90% range over networks.

    Outputs are in prior deviations.
    """
    figure, axes = create_panels(2, 2, height=1.8, sharex=True)
    for axis, (name, title) in zip(axes, TRACKED_TITLES.items(), strict=True):
        low, median, high = np.quantile(run.tracked[name], [LOW_QUANTILE, 0.5, HIGH_QUANTILE], axis=1)
        axis.fill_between(np.arange(len(median)), low, high, color=BAND_COLOR)
        axis.plot(median, **build_line_style())
        axis.set_title(title)
    bottom_row = axes[2:]
    for axis in bottom_row:
        axis.set_xlabel("step")
    return figure
