"""Circuits that violate the theorems' hypotheses, compared with circuits that satisfy them."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

import qnngp_pl as qg
from experiments.estimates import bootstrap_statistic, find_largest_effect
from qnngp_pl.report.figures.style import BLUE, GRAY, add_figure_legend, build_line_style, create_panels

TINY_OVERRIDES = {"ensemble.networks": 40}

MAX_Z_SCORE = 4
"""The half-width of a histogram in predicted standard deviations. It excludes 1 in 15,000 Gaussian samples."""

BIN_COUNT = 31
"""The number of histogram bins. It is odd, so that one bin is centered on the predicted mean."""


def _describe_circuit(run: qg.Run) -> str:
    return f"{run.config.ansatz.family.replace('_', ' ')}, {run.ansatz.qubits} qubits"


def _compute_z_scores(fit: qg.Fit) -> np.ndarray:
    """Return the z-scores of the outputs at the input with the largest predicted standard deviation."""
    gp = fit.gaussian
    input_index = gp.deviation.argmax()
    return np.asarray((fit.samples[:, input_index] - gp.mean[input_index]) / gp.deviation[input_index])


def _draw_histogram(axis: Axes, run: qg.Run) -> None:
    grid = np.linspace(-MAX_Z_SCORE, MAX_Z_SCORE)
    axis.hist(
        _compute_z_scores(run.fit),
        BIN_COUNT,
        range=(-MAX_Z_SCORE, MAX_Z_SCORE),
        density=True,
        color=GRAY,
        label="networks",
    )
    axis.plot(grid, stats.norm.pdf(grid), **build_line_style("-", BLUE), label="GP")
    title = f"{_describe_circuit(run)}\nstep {run.experiment.plan.steps}: {run.verdict}"
    axis.set(title=title, xlabel="predicted deviations", yticks=[])


def _build_row(run: qg.Run) -> dict[str, object]:
    row: dict[str, object] = {
        "Data": run.config.data.target,
        "Circuit": _describe_circuit(run),
        "Untrained": run.fits[0].verdict,
        "Trained": "",
        "Largest mean effect": find_largest_effect(run.fit.mean),
        "Largest variance effect": find_largest_effect(run.fit.variance),
        "Excess kurtosis": str(bootstrap_statistic(_compute_z_scores(run.fit), stats.kurtosis)),
        "Scatter": "",
        "Predicted from width": "",
    }
    if isinstance(run.fit, qg.TrainingFit):
        final_group = run.fit.paired.stages[-1]
        row["Trained"] = run.verdict
        row["Scatter"] = f"{final_group.residual_std.estimate:.3f}"
        row["Predicted from width"] = f"{final_group.stage.width_error:.3f}"
    return row


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame]:
    """Return the histograms and the table of runs."""
    targets = list(dict.fromkeys(run.config.data.target for run in sweep.runs))
    circuit_count = len(sweep.runs) // len(targets)
    figure, axes = create_panels(len(targets), circuit_count, 2.1)
    for axis, run in zip(axes, sweep.runs, strict=True):
        _draw_histogram(axis, run)
    for axis, target in zip(axes[::circuit_count], targets, strict=True):
        axis.set_ylabel(target)
    add_figure_legend(figure, axes[0])
    return figure, pd.DataFrame(map(_build_row, sweep.runs))
