"""The finite-width error against the number of examples and against the weight displacement."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import fit_power_law, measure_width_error
from qnngp_pl.report.figures.style import add_figure_legend, create_panels, set_log_x_axis

TINY_OVERRIDES = {
    "sweep": {"ansatz.frequency": [0.3, 2], "data.train": [2, 4, 6]},
    "ansatz.qubits": 16,
    "ensemble.networks": 8,
    "training.steps": 2,
}


def _compute_weight_displacement(run: qg.Run) -> float:
    """Return the RMS of ``√N_K ‖w_t - w_0‖`` at infinite width, which depends only on the kernel."""
    plan = run.experiment.plan
    process = plan.process
    filter_matrix = process.model.compute_filter_matrix(plan.steps)
    kernel = process.normalized_ntk[: plan.n, : plan.n]
    return float(np.sqrt(np.trace(filter_matrix @ kernel @ filter_matrix @ process.initial_residual_products)))


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the power laws per frequency and the joint power law."""
    rows = []
    for run in sweep.runs:
        scaled_error = measure_width_error(run).times(np.sqrt(run.ansatz.qubits))
        gp_std = run.summary["width"]["gp_deviation"]
        rows.append(
            (
                run.config.ansatz.frequency,
                run.experiment.plan.n,
                _compute_weight_displacement(run),
                gp_std,
                *scaled_error,
            )
        )
    points = pd.DataFrame(rows, columns=["frequency", "n", "displacement", "gp_std", "w", "error"])

    figure, (left, right) = create_panels(1, 2, 2.8, sharey=True)
    regimes = []
    for frequency, curve in points.groupby("frequency"):
        left.errorbar(curve.n, curve.w, curve.error, label=f"frequency {frequency:g}")
        right.errorbar(curve.displacement * curve.gp_std, curve.w, curve.error, linestyle="")
        _, exponent = fit_power_law(curve.n, curve.w, curve.error)
        ratios = curve.w / (curve.displacement * curve.gp_std)
        regimes.append([frequency, str(exponent), f"{ratios.min():.2f} to {ratios.max():.2f}"])
    set_log_x_axis(left, points.n)
    left.set(yscale="log", xlabel="examples", ylabel="w √m")
    right.set(xscale="log", xlabel="travel × σ")
    add_figure_legend(figure, left, 4)

    _, *exponents = fit_power_law([points.displacement, points.gp_std, points.n], points.w, points.error)
    joint = {"w as a joint power of": ["travel", "σ", "examples"], "Exponent": list(map(str, exponents))}
    columns = ["Frequency", "Exponent of w in the examples", "w √m over travel × σ"]
    return figure, pd.DataFrame(regimes, columns=columns), pd.DataFrame(joint)
