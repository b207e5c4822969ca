"""The tangent kernel, the weights and the linearized model against width."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import bootstrap_statistic, fit_power_law
from qnngp_pl.report.figures.style import add_figure_legend, create_panels

TINY_OVERRIDES = {
    "sweep": {"ansatz.qubits": [8, 16, 32], "training.flow": [False, True]},
    "ensemble.networks": 10,
    "training.steps": 2,
}
QUANTITIES = {
    "kernel_error": ("kernel against its mean, at the start", 0),
    "kernel_drift": ("kernel against its start", -1),
    "movement": ("largest change of a weight", -1),
    "linear_gap": ("distance to the linearised model", -1),
    "trajectory_gap": ("distance to its trajectory", -1),
    "path_gap": ("distance to the infinite-width path", -1),
}
FITTED_RUN_COUNT = 4


def _build_bound_rows(run: qg.Run) -> list[list[object]]:
    method = "flow" if run.config.training.flow else "descent"
    return [
        [
            method,
            check.claim,
            check.quantity.replace("|", r"\|"),
            f"{check.measured:.3g}",
            f"{check.bound:.3g}",
            check.constants,
        ]
        for check in run.bounds
    ]


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of exponents and the table of bounds."""
    figure, axes = create_panels(1, 2, 3.6, sharey=True)
    exponents: dict[str, list[str]] = {"Quantity": [label for label, _ in QUANTITIES.values()]}
    bounds = []
    for axis, is_flow in zip(axes, (False, True), strict=True):
        runs = [run for run in sweep.runs if run.config.training.flow == is_flow]
        widths = [run.ansatz.qubits for run in runs]
        title = "Heavy hex, gradient flow" if is_flow else "Chain, gradient descent"
        exponents[title] = []
        for name, (label, step) in QUANTITIES.items():
            values, errors = np.transpose([bootstrap_statistic(run.tracked[name][step]) for run in runs])
            axis.errorbar(widths, values, errors, label=label)
            _, exponent = fit_power_law(
                widths[-FITTED_RUN_COUNT:], values[-FITTED_RUN_COUNT:], errors[-FITTED_RUN_COUNT:]
            )
            exponents[title].append(str(exponent))
        axis.set(xscale="log", yscale="log", xlabel="qubits", title=title)
        bounds += _build_bound_rows(runs[-1])
    axes[0].set_ylabel("mean over networks")
    add_figure_legend(figure, axes[0], 2)
    columns = ["Training", "Claim", "Quantity", "Measured", "Bound", "The paper's constants"]
    return figure, pd.DataFrame(exponents), pd.DataFrame(bounds, columns=columns)
