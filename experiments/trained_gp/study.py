"""The trained ensemble against the GP, at many inputs and several training steps."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import Estimate, bootstrap_statistic, get_standardized_samples
from qnngp_pl.report.figures.style import (
    BAND_COLOR,
    BLUE,
    add_figure_legend,
    build_line_style,
    build_marker_style,
    create_panels,
)
from qnngp_pl.statistics.intervals import ALPHA, compute_normal_critical_value

TINY_OVERRIDES = {
    "sweep": [
        {
            "ansatz": {"qubits": 16, "layers": 3},
            "data": {"file": "../data/diabetes.csv", "features": ["bmi"], "target": "progression", "train": 3},
        }
    ],
    "ensemble.networks": 30,
    "training.steps": 8,
}

GP_SAMPLE_COUNT = 20_000
"""The number of GP samples, large enough that their sampling error is small relative to the ensemble's."""


def _describe_circuit(run: qg.Run) -> str:
    return f"{run.config.ansatz.family.replace('_', ' ')}, {run.ansatz.qubits} qubits"


def _compute_max_distances(run: qg.Run, step: int, samples: np.ndarray) -> np.ndarray:
    """Return each sample's maximum distance from the predicted mean over all inputs, in prior stds."""
    distances = np.abs(samples - run.fits[step].gaussian.mean)
    return np.asarray(distances.max(axis=1) / run.experiment.dataset.y_unit)


def _estimate_coverage(fit: qg.Fit, inputs: slice) -> Estimate:
    """Return the fraction of the outputs at ``inputs`` that lie inside the GP's 95% band."""
    gp = fit.gaussian
    is_inside = np.abs(fit.samples - gp.mean) <= compute_normal_critical_value(ALPHA) * gp.deviation
    return Estimate.from_mean(is_inside[:, inputs].mean(axis=1))


def _build_step_row(run: qg.Run, step: int) -> dict[str, object]:
    fit = run.fits[step]
    train_count = run.experiment.plan.n
    return {
        "Setting": _describe_circuit(run),
        "Step": step,
        "In the band, training inputs": str(_estimate_coverage(fit, slice(train_count))),
        "In the band, other inputs": str(_estimate_coverage(fit, slice(train_count, None))),
        "Networks' excursion": str(bootstrap_statistic(_compute_max_distances(run, step, fit.samples))),
        "GP's excursion": str(
            bootstrap_statistic(_compute_max_distances(run, step, fit.gaussian.sample(GP_SAMPLE_COUNT, 0)))
        ),
    }


def _build_verdict_row(run: qg.Run) -> dict[str, object]:
    assert isinstance(run.fit, qg.TrainingFit)
    final_group = run.fit.paired.stages[-1]
    return {
        "Setting": _describe_circuit(run),
        "Verdict": run.verdict,
        "Movement": f"{final_group.stage.displacement:.2f}",
        "Systematic error, at most": f"{final_group.estimate_systematic_error().high:.2g}",
        "Scatter": f"{final_group.residual_std.estimate:.3f}",
        "Predicted from width": f"{final_group.stage.width_error:.3f}",
        "Rivals not excluded": ", ".join(rival.name for rival in run.rivals if not rival.excluded) or "none",
    }


def _draw_band(axis: Axes, run: qg.Run) -> None:
    """Draw the final band, with inputs sorted by their feature or, with several features, by predicted mean."""
    gp = run.fit.gaussian
    features = run.config.data.features
    if len(features) == 1:
        positions = run.experiment.dataset.x[:, 0]
        label = features[0]
    else:
        positions = gp.mean.argsort().argsort()
        label = "inputs, by predicted mean"
    order = np.argsort(positions)
    half_width = compute_normal_critical_value(ALPHA) * gp.deviation
    lower, upper = np.quantile(run.samples, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
    x = positions[order]
    axis.fill_between(
        x, (gp.mean - half_width)[order], (gp.mean + half_width)[order], color=BAND_COLOR, label="GP, 95% band"
    )
    axis.plot(x, gp.mean[order], **build_line_style("-", BLUE), label="GP mean")
    axis.plot(x, run.samples.mean(axis=0)[order], **build_line_style("--"), label="ensemble mean")
    axis.plot(x, lower[order], **build_marker_style(markersize=1.2), label="ensemble, 95% range")
    axis.plot(x, upper[order], **build_marker_style(markersize=1.2))
    axis.set(
        title=f"{_describe_circuit(run)}, step {run.experiment.plan.steps}", xlabel=label, ylabel=run.config.data.target
    )


def _draw_stds(axis: Axes, run: qg.Run) -> None:
    """Draw the RMS standard deviation per step, at the training inputs and at the other inputs."""
    train_count = run.experiment.plan.n
    steps = list(run.fits)
    measured = np.array([get_standardized_samples(run, step).var(axis=0, ddof=1) for step in steps])
    predicted = np.array([fit.gaussian.deviation**2 for fit in run.fits.values()]) / run.experiment.dataset.y_unit**2
    for inputs, marker, label in (
        (slice(train_count), "o", "training inputs"),
        (slice(train_count, None), "^", "other inputs"),
    ):
        axis.plot(np.sqrt(predicted[:, inputs].mean(axis=1)), **build_line_style("-", BLUE))
        axis.plot(np.sqrt(measured[:, inputs].mean(axis=1)), **build_marker_style(marker), label=label)
    axis.set_xticks(range(len(steps)), map(str, steps))
    axis.set(title="Lines: the GP", xlabel="measured step", ylabel="spread (prior deviations)", yscale="log")
    axis.legend(loc="lower left")


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of verdicts and the table of steps."""
    figure, axes = create_panels(len(sweep.runs), 2, 2.5, width_ratios=[3, 2])
    for run, (left, right) in zip(sweep.runs, axes.reshape(-1, 2), strict=True):
        _draw_band(left, run)
        _draw_stds(right, run)
    add_figure_legend(figure, axes[0], 4)
    verdicts = [_build_verdict_row(run) for run in sweep.runs]
    steps = [_build_step_row(run, step) for run in sweep.runs for step in run.fits]
    return figure, pd.DataFrame(verdicts), pd.DataFrame(steps)
