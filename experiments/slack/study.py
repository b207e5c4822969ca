"""The final loss and the verdict, from the theorem's shot counts down to one shot."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import Estimate, bootstrap_statistic
from qnngp_pl.report.figures.style import BLUE, add_figure_legend, build_line_style, build_marker_style, create_panels

TINY_OVERRIDES = {
    "sweep": {"shots.budget": [None, 1e6]},
    "ansatz.qubits": 16,
    "ensemble.networks": 8,
    "training.steps": 2,
}


class TrainingMetrics(NamedTuple):
    """The training metrics of one run.

    Attributes:
        variance_ratio: the median over networks of the maximum ratio of the gradient's variance to the bound
        executions: the mean number of training executions per network
        loss: the mean final loss, without measurement noise
        predicted_loss: the final loss of the infinite-width GP with the same shots
    """

    variance_ratio: float
    executions: float
    loss: Estimate
    predicted_loss: float


def _compute_metrics(run: qg.Run) -> TrainingMetrics:
    plan = run.experiment.plan
    dataset = run.experiment.dataset
    errors = (run.sample(dataset.x[: plan.n]) - dataset.y[: plan.n]) / dataset.y_unit
    max_variance_ratios = run.history["slack"].max(axis=0)
    execution_counts = run.history["executions"].sum(axis=0)
    losses = np.mean(errors**2, axis=1) / 2
    predicted_losses = plan.process.predict_losses(plan.steps, plan.schedule)
    return TrainingMetrics(
        variance_ratio=float(np.median(max_variance_ratios)),
        executions=float(execution_counts.mean()),
        loss=bootstrap_statistic(losses),
        predicted_loss=float(predicted_losses[-1]),
    )


def _describe_policy(run: qg.Run) -> str:
    shots = run.config.shots
    if shots.policy == "fixed":
        return f"fixed {shots.residual}, {shots.jacobian}"
    return "theorem" if shots.budget is None else "budget"


def _build_row(run: qg.Run, metrics: TrainingMetrics) -> dict[str, object]:
    return {
        "Data": run.config.data.target,
        "Shots": _describe_policy(run),
        "Executions per network": f"{metrics.executions:.1e}",
        "Slack": f"{metrics.variance_ratio:.1e}",
        "Final loss": str(metrics.loss),
        "Predicted": f"{metrics.predicted_loss:.3g}",
        "Verdict": run.verdict,
    }


def _draw_losses(axis: Axes, run_metrics: list[TrainingMetrics]) -> None:
    ordered = sorted(run_metrics, key=lambda metrics: metrics.variance_ratio)
    variance_ratios = [metrics.variance_ratio for metrics in ordered]
    losses, errors = np.transpose([metrics.loss for metrics in ordered])
    axis.plot(
        variance_ratios,
        [metrics.predicted_loss for metrics in ordered],
        **build_line_style("-", BLUE),
        label="shot-aware GP",
    )
    axis.errorbar(variance_ratios, losses, errors, **build_marker_style(), label="ensemble")
    axis.set(xscale="log", yscale="log", xlabel="slack", ylabel="final loss")


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame]:
    """Return the figure and the table of runs."""
    targets = list(dict.fromkeys(run.config.data.target for run in sweep.runs))
    figure, axes = create_panels(1, len(targets), 2.8)
    rows: list[dict[str, object]] = []
    for axis, target in zip(axes, targets, strict=True):
        runs = [run for run in sweep.runs if run.config.data.target == target]
        run_metrics = [_compute_metrics(run) for run in runs]
        rows += map(_build_row, runs, run_metrics, strict=True)
        _draw_losses(axis, run_metrics)
        axis.set_title(f"{target}, {runs[0].ansatz.qubits} qubits")
    add_figure_legend(figure, axes[0])
    return figure, pd.DataFrame(rows)
