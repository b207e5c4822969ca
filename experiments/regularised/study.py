"""The data loss and the convergence certificate against the penalty."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import Estimate, bootstrap_statistic
from qnngp_pl.report.figures.style import BAND_COLOR, BLUE, ORANGE, add_figure_legend, build_line_style, create_panels

TINY_OVERRIDES = {"sweep": {"training.penalty": [1e-4, 0.5]}, "ensemble.networks": 4, "training.steps": 5}


def _get_certificate(run: qg.Run) -> qg.Certificate:
    assert run.certificate is not None
    return run.certificate


def _get_regime(certificate: qg.Certificate) -> str:
    """Return the regime of the inequality that holds at the penalty: "general", "lazy" or "none"."""
    if certificate.mu_general:
        return "general"
    return "lazy" if certificate.mu_lazy else "none"


def _estimate_data_loss(run: qg.Run, step: int = -1) -> Estimate:
    return bootstrap_statistic(run.history["data_loss"][step])


def _compute_constant_loss(run: qg.Run) -> float:
    """Return the data loss of a model that predicts the mean label at every input."""
    return float(run.experiment.dataset.labels.var())


def _build_row(run: qg.Run) -> dict[str, object]:
    certificate = _get_certificate(run)
    return {
        "Data": run.config.data.target,
        "λ": f"{run.config.training.penalty:g}",
        "Measured ε/π": f"{certificate.epsilon / np.pi:.3f}",
        "Certificate": _get_regime(certificate),
        "Least margin": f"{certificate.margin:.0f}" if certificate.margin else "",
        "Final data term": str(_estimate_data_loss(run)),
        "Weights at π": str(bootstrap_statistic(np.mean(run.weights == np.pi, axis=(1, 2)))),
    }


def _build_baseline_row(run: qg.Run) -> dict[str, object]:
    return {
        "Data": run.config.data.target,
        "Data term, untrained": str(_estimate_data_loss(run, step=0)),
        "Data term, best constant": f"{_compute_constant_loss(run):.4f}",
    }


def _draw_data_losses(axis: Axes, runs: list[qg.Run]) -> None:
    penalties = np.array([run.config.training.penalty for run in runs])
    is_certified = [_get_certificate(run).certified for run in runs]
    values, errors = np.transpose([_estimate_data_loss(run) for run in runs])
    axis.errorbar(penalties, values, errors, label="trained")
    axis.axhline(_estimate_data_loss(runs[0], step=0).value, **build_line_style("--", BLUE), label="untrained")
    axis.axhline(_compute_constant_loss(runs[0]), **build_line_style(":", ORANGE), label="best constant")
    axis.axvspan(penalties[is_certified].min(), penalties.max(), color=BAND_COLOR, zorder=0, label="certified runs")
    axis.set(xscale="log", xlabel="penalty λ", ylabel="data term", ylim=(0, None))


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of runs and the table of baselines."""
    targets = list(dict.fromkeys(run.config.data.target for run in sweep.runs))
    figure, axes = create_panels(1, len(targets), 2.7)
    baselines = []
    for axis, target in zip(axes, targets, strict=True):
        runs = [run for run in sweep.runs if run.config.data.target == target]
        _draw_data_losses(axis, runs)
        axis.set_title(f"{target}, {runs[0].ansatz.qubits} qubits")
        baselines.append(_build_baseline_row(runs[0]))
    add_figure_legend(figure, axes[0], 4)
    return figure, pd.DataFrame(map(_build_row, sweep.runs)), pd.DataFrame(baselines)
