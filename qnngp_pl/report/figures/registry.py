"""The registry of a run's figures. The docstring of each plotting function is its figure's caption."""

from collections.abc import Callable

from matplotlib.figure import Figure

from qnngp_pl.report.figures import chip, fit, scores, training, trajectory
from qnngp_pl.report.figures.style import apply_style
from qnngp_pl.report.results import RunResults


def _has_fits(run: RunResults) -> object:
    return run.fits


FIGURES: dict[str, tuple[Callable[[RunResults], Figure], Callable[[RunResults], object]]] = {
    "bands": (fit.plot_bands, _has_fits),
    "scores": (scores.plot_scores, lambda run: run.summary["scores"]),
    "course": (trajectory.plot_trajectory, lambda run: run.paired),
    "rivals": (trajectory.plot_alternative_models, lambda run: run.paired),
    "kernel": (trajectory.plot_kernel, lambda run: run.kernel),
    "effects": (fit.plot_effects, _has_fits),
    "marginals": (fit.plot_marginals, _has_fits),
    "covariance": (fit.plot_covariance, _has_fits),
    "loss": (training.plot_loss, lambda run: run.history),
    "shots": (training.plot_shots, lambda run: run.history and not run.plan.shots.exact),
    "tracking": (training.plot_tracking, lambda run: run.history and run.tracked),
    "layout": (chip.plot_layout, lambda run: run.plan.chip),
    "chip_map": (chip.plot_chip_map, lambda run: run.audit),
    "chip_jobs": (chip.plot_chip_jobs, lambda run: run.audit),
}
"""Each figure's plotting function and the predicate that selects the runs it applies to, by figure name."""


def build_run_figures(run: RunResults) -> dict[str, Figure]:
    """Return the figures that apply to ``run`` by name, each with its caption as its label."""
    figures = {}
    with apply_style():
        for name, (draw, is_applicable) in FIGURES.items():
            if is_applicable(run):
                figures[name] = draw(run)
                figures[name].set_label(" ".join(str(draw.__doc__).split()))
    return figures
