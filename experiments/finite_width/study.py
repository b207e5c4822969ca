"""Finite-width corrections of a trained ensemble: its distance from the trajectory, its mean and its variance."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import (
    Estimate,
    compute_trajectory_errors,
    fit_power_law,
    get_standardized_samples,
    measure_width_error,
)
from qnngp_pl.report.figures.style import GRAY, add_figure_legend, build_line_style, create_panels

TINY_OVERRIDES = {"sweep": {"ansatz.qubits": [64, 80, 96]}, "ansatz.layers": 2, "ensemble.networks": 200}

MIN_FIT_WIDTH = 64
"""The smallest qubit count in the fits. Below it, the second order in 1/m is significant."""

CORRECTIONS = ("Mean", "Variance at training inputs", "Variance at test inputs")

MIN_Z_SCORE = 5
"""An exponent is fitted only if its coefficient is more than this many standard errors from zero."""


def _estimate_corrections(run: qg.Run) -> list[Estimate]:
    """Return ``CORRECTIONS``: the relative error of the mean along the predicted mean, and the excess variances.

    Each network's infinite-width trajectory is a control variate, which removes the noise of initialization.
    """
    plan = run.experiment.plan
    mean = plan.process.predict_noiseless_moments(plan.steps).mean
    errors = compute_trajectory_errors(run)
    outputs = get_standardized_samples(run)
    trajectory_outputs = outputs - errors
    excess = (outputs - outputs.mean(axis=0)) ** 2 - (trajectory_outputs - trajectory_outputs.mean(axis=0)) ** 2
    relative_mean_errors = errors @ mean / (mean @ mean)
    train_excess = excess[:, : plan.n].mean(axis=1)
    test_excess = excess[:, plan.n :].mean(axis=1)
    per_network = (relative_mean_errors, train_excess, test_excess)
    return list(map(Estimate.from_mean, per_network))


def _build_row(run: qg.Run) -> dict[str, object]:
    width = run.summary["width"]
    return {
        "Setting": run.config.title,
        "Qubits": run.ansatz.qubits,
        "Networks": run.experiment.network_count,
        "w, predicted": width["error"],
        "w, measured": measure_width_error(run),
        **dict(zip(CORRECTIONS, _estimate_corrections(run), strict=True)),
        "Verdict": run.verdict,
    }


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of power laws and the table of runs."""
    points = pd.DataFrame(map(_build_row, sweep.runs))
    figure, (left, *correction_axes) = create_panels(1, 3, 2.9)
    laws = []
    for setting, curve in points.groupby("Setting", sort=False):
        widths = curve["Qubits"].to_numpy()
        left.plot(widths, curve["w, predicted"], **build_line_style("-", GRAY))
        left.errorbar(widths, *np.transpose(curve["w, measured"].tolist()), label=setting, linestyle="")
        is_fitted = widths >= MIN_FIT_WIDTH
        for index, name in enumerate(CORRECTIONS):
            values, errors = np.transpose(curve[name].tolist())
            if index < len(correction_axes):
                correction_axes[index].errorbar(widths, widths * values, widths * errors)
            coefficient = Estimate.weighted((widths * values)[is_fitted], (widths * errors)[is_fitted])
            is_significant = abs(coefficient.value) > MIN_Z_SCORE * coefficient.error
            exponent = (
                fit_power_law(widths[is_fitted], values[is_fitted], errors[is_fitted])[1] if is_significant else "none"
            )
            laws.append([setting, name, str(exponent), str(coefficient)])
    left.set(yscale="log", title="w; line: predicted", ylabel="prior deviations")
    correction_axes[0].set(title="m × error of the mean")
    correction_axes[1].set(title="m × excess variance")
    for axis in (left, *correction_axes):
        axis.set(xscale="log", xlabel="qubits")
    add_figure_legend(figure, left, 2)
    points["w, predicted"] = points["w, predicted"].map("{:.3g}".format)
    return figure, pd.DataFrame(laws, columns=["Setting", "Quantity", "Exponent", "Coefficient of 1/m"]), points
