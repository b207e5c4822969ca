"""Runs on simulated chips against the noisy and the ideal GP, and a check for crosstalk."""

from collections.abc import Sequence
from copy import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import qnngp_pl as qg
from experiments.estimates import Estimate, bootstrap_statistic, get_standardized_samples
from qnngp_pl.backends.base import ExecutionResult, ExecutionTask
from qnngp_pl.backends.lightcone import LightConeBackend
from qnngp_pl.report.figures.style import BAND_COLOR, BLUE, ORANGE, build_marker_style, create_panels
from qnngp_pl.statistics.intervals import ALPHA, compute_normal_critical_value

TINY_OVERRIDES = {
    "sweep": {"device.backend": ["fake_fez"], "shots.budget": [1e5]},
    "ansatz.qubits": 12,
    "ensemble.networks": 8,
    "training.steps": 2,
}

LEAK_FRACTION = 0.02
"""The fraction of a shift that leaks into another qubit. It is small, to test the sensitivity of the check."""

LEAK_QUBIT_COUNT = 8
"""The number of qubits that a shift leaks into. Within its light cone, colored and single shifts have equal errors."""

CROSSTALK_SHOT_COUNT = 20_000
"""The shots per circuit of the check, which bring a derivative's error below the leak's effect."""

CROSSTALK_DERIVATIVE_COUNT = 40
"""The number of derivatives that the check compares: about a tenth of the weights."""


class LeakyBackend(LightConeBackend):
    """A simulator with synthetic crosstalk: ``LEAK_FRACTION`` of each shift is added to the next qubits' weights."""

    def __init__(self, ansatz: qg.Ansatz, chip: qg.Chip | None) -> None:
        super().__init__(chip, seed=0)
        self._ansatz = ansatz

    def run_tasks(self, tasks: Sequence[ExecutionTask]) -> list[list[ExecutionResult]]:
        return [[self._run_with_leak(task, index) for index in range(len(task.specs))] for task in tasks]

    def _run_with_leak(self, task: ExecutionTask, index: int) -> ExecutionResult:
        spec = task.specs[index]
        weight_columns = slice(self._ansatz.parameters)
        shifts = spec.apply_shift(np.zeros_like(task.angles))[0, weight_columns].reshape(self._ansatz.weight_shape)
        neighbor_shifts = [np.roll(shifts, distance, axis=1) for distance in range(1, LEAK_QUBIT_COUNT + 1)]
        angles = task.angles.copy()
        angles[:, weight_columns] += LEAK_FRACTION * np.sum(neighbor_shifts, axis=0).ravel()
        leaky_task = replace(task, angles=angles, specs=[spec], stream=task.stream.derive_child(index))
        return super().run_tasks([leaky_task])[0][0]


def _get_chip_name(run: qg.Run) -> str:
    return str(run.config.device.backend).removeprefix("fake_").title()


def _get_fitted_damping(run: qg.Run) -> Estimate:
    assert run.damping is not None
    interval = run.damping.fitted
    return Estimate(interval.estimate, (interval.high - interval.low) / (2 * compute_normal_critical_value(ALPHA)))


def _get_calibrated_damping(run: qg.Run) -> float:
    assert run.damping is not None
    return run.damping.calibration


def _compute_kernel_distortion(run: qg.Run) -> float:
    """Return the relative Frobenius distance of the noisy NTK from the nearest multiple of the ideal NTK."""
    assert run.experiment.ideal_kernels is not None
    ideal = run.experiment.ideal_kernels.ntk
    noisy = run.experiment.plan.kernels.ntk
    factor = np.sum(noisy * ideal) / np.sum(ideal**2)
    return float(np.linalg.norm(noisy - factor * ideal) / np.linalg.norm(noisy))


def _compute_ideal_verdict(run: qg.Run) -> str:
    """Return the verdict at the test inputs for a GP without chip noise, with the same step size and shots."""
    experiment = run.experiment
    plan = experiment.plan
    assert experiment.ideal_kernels is not None
    ideal_gp = qg.predict(
        run.ansatz,
        plan.inputs[: plan.n],
        plan.labels,
        plan.inputs[plan.n :],
        steps=plan.steps,
        eta0=plan.with_kernels(experiment.ideal_kernels).eta0,
        shots=plan.schedule,
        sample_shots=experiment.sample_shots,
    )
    test_outputs = get_standardized_samples(run)[:, plan.n :]
    initial_outputs = get_standardized_samples(run, step=0)
    return qg.fit(test_outputs, ideal_gp, initial_outputs, experiment.sample_shots).verdict


def _build_run_row(run: qg.Run) -> dict[str, object]:
    return {
        "Data": run.config.data.target,
        "Chip": _get_chip_name(run),
        "Qubits": run.ansatz.qubits,
        "Budget": f"{run.config.shots.budget:.0e}",
        "Against the noisy GP": run.verdict,
        "Against the ideal GP": _compute_ideal_verdict(run),
        "Fitted damping": str(_get_fitted_damping(run)),
        "Calibration": f"{_get_calibrated_damping(run):.3f}",
        "Change of shape": f"{_compute_kernel_distortion(run):.2%}",
    }


def _draw_dampings(axis: Axes, runs: list[qg.Run]) -> None:
    positions = np.arange(len(runs))
    values, errors = np.transpose([_get_fitted_damping(run) for run in runs])
    axis.errorbar(
        values,
        positions,
        xerr=compute_normal_critical_value(ALPHA) * errors,
        **build_marker_style(),
        label="fitted, 95% interval",
    )
    axis.plot(
        list(map(_get_calibrated_damping, runs)),
        positions,
        **build_marker_style("|", BLUE, markersize=10),
        label="calibration",
    )
    names = [f"{run.config.data.target}, {_get_chip_name(run)}, {run.config.shots.budget:.0e}" for run in runs]
    axis.set_yticks(positions, names)
    axis.invert_yaxis()
    axis.set(xlabel="damping of the output", title="Noise")
    axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))


def _check_crosstalk(axis: Axes, run: qg.Run) -> pd.DataFrame:
    """Draw and tabulate the check of the run's first network, without and with a leak."""
    chip = run.experiment.plan.chip
    devices = {
        "calibrated noise": LightConeBackend(chip, seed=0),
        "with a made-up leak": LeakyBackend(run.ansatz, chip),
    }
    rows = []
    for (name, device), style in zip(
        devices.items(), (build_marker_style("o"), build_marker_style("^", ORANGE)), strict=True
    ):
        check = qg.crosstalk(
            run.ansatz,
            run.weights[0],
            [1.0],
            device=device,
            shots=CROSSTALK_SHOT_COUNT,
            count=CROSSTALK_DERIVATIVE_COUNT,
        )
        z_scores = (check.coloured - check.single) / check.error
        axis.plot(z_scores, **style, label=name)
        root_mean_square = bootstrap_statistic(z_scores, lambda resampled: np.sqrt(np.mean(resampled**2)))
        rows.append([name, str(root_mean_square), f"{check.p_value:.2g}"])
    axis.axhspan(
        -compute_normal_critical_value(ALPHA), compute_normal_critical_value(ALPHA), color=BAND_COLOR, zorder=0
    )
    axis.set(xlabel="weight", ylabel="standard errors", title="Coloured minus single shift")
    axis.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))
    return pd.DataFrame(rows, columns=["Crosstalk check", "RMS difference (standard errors)", "p-value"])


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of runs and the table of crosstalk checks."""
    figure, (left, right) = create_panels(1, 2, 3.2)
    _draw_dampings(left, sweep.runs)
    crosstalk = _check_crosstalk(right, sweep.runs[0])
    return figure, pd.DataFrame(map(_build_run_row, sweep.runs)), crosstalk
