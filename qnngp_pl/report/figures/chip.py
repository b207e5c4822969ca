"""Figures of the chip: the circuit's layout and the audit's results.

The docstring of each public function is its figure's caption in the report.
"""

from collections.abc import Sequence

import numpy as np
import rustworkx as rx
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from qnngp_pl.audit import findings
from qnngp_pl.audit.estimate import compute_std_interval
from qnngp_pl.hardware.chip import Chip, QubitPair, sort_pair
from qnngp_pl.report.figures.style import (
    BAND_COLOR,
    BLUE,
    DARK,
    GRAY,
    ORANGE,
    add_figure_legend,
    build_line_style,
    build_marker_style,
    compute_error_bars,
    create_panels,
)
from qnngp_pl.report.results import RunResults
from qnngp_pl.statistics.intervals import Interval
from qnngp_pl.utils.formatting import format_plot_label

SPRING_ITERATIONS = 2000
"""The iterations of the spring layout for a chip without coordinates. A lattice needs many to converge."""

SIGNAL_RANGE = 0.2
"""The half-width of the color scale of the signal, relative to the calibration."""

ANGLE_RANGE = 0.15
"""The upper limit in radians of the color scale of coherent errors."""

MAX_LABELED_JOBS = 24
"""The maximum job count for named ticks. More names would overlap, so indices are shown instead."""


def _list_couplers(chip: Chip) -> list[QubitPair]:
    return sorted({sort_pair(coupler.first, coupler.second) for coupler in chip.couplers})


def _compute_qubit_positions(chip: Chip) -> np.ndarray:
    """Return the qubits' plot positions in shape (qubits, 2): the chip's coordinates, or else a spring layout."""
    if len(chip.positions) == len(chip.qubits):
        # The y axis of chip coordinates points down.
        return np.array(chip.positions) * [1, -1]
    graph = rx.PyGraph()
    graph.add_nodes_from(range(len(chip.qubits)))
    graph.add_edges_from_no_data(_list_couplers(chip))
    positions = rx.spring_layout(graph, seed=0, num_iter=SPRING_ITERATIONS)
    return np.array(list(positions.values()))


def _draw_lines(axis: Axes, pairs: Sequence[QubitPair], positions: np.ndarray, **style: object) -> LineCollection:
    lines = LineCollection([positions[list(pair)] for pair in pairs], **style)  # type: ignore[arg-type]
    axis.add_collection(lines)
    return lines


def plot_layout(run: RunResults) -> Figure:
    """The qubits and couplers that the circuit used, and those that the calibration marks as not working."""
    chip = run.plan.chip
    assert chip is not None
    positions = _compute_qubit_positions(chip)
    broken_couplers = [pair for pair in _list_couplers(chip) if pair not in chip.working_couplers]
    broken_qubits = sorted(set(range(len(chip.qubits))) - set(chip.working_qubits))
    couplers_in_use = [
        (physical_qubits[a], physical_qubits[b])
        for physical_qubits in run.layouts
        for a, b in run.plan.ansatz.circuit.pairs
    ]

    figure, (axis,) = create_panels(1, 1, height=4.2)
    _draw_lines(axis, list(chip.working_couplers), positions, label="coupler", color=GRAY, linewidth=0.6)
    _draw_lines(
        axis, broken_couplers, positions, label="coupler not working", color=ORANGE, linestyle=":", linewidth=1.4
    )
    _draw_lines(axis, couplers_in_use, positions, label="coupler in use", color=DARK, linewidth=2.2)
    axis.plot(*positions.T, **build_marker_style("o", GRAY, markerfacecolor="white", markersize=5), label="qubit")
    axis.plot(*positions[broken_qubits].T, **build_marker_style("X", ORANGE, markersize=7), label="qubit not working")
    axis.plot(
        *positions[np.ravel(run.layouts)].T, **build_marker_style("o", BLUE, markersize=5.5), label="qubit in use"
    )
    date = chip.calibrated[: len("YYYY-MM-DD")]
    axis.set(aspect="equal", title=f"{chip.name}, calibrated on {date}")
    axis.set_axis_off()
    add_figure_legend(figure, axis)
    return figure


def plot_chip_map(run: RunResults) -> Figure:
    """The chip as the run's own shots show it.

    Left: each qubit's signal as a fraction of what its calibration gives. Right: each coupler's largest coherent error,
    of those that this circuit can show. Crosses mark dead qubits and missing entanglers.
    """
    audit = run.audit
    assert audit is not None
    positions = _compute_qubit_positions(audit.chip)
    figure, axes = create_panels(1, 2, height=3.9)
    left, right = axes
    for axis in axes:
        _draw_lines(axis, _list_couplers(audit.chip), positions, color=GRAY, linewidth=0.5, zorder=0)
        axis.set_aspect("equal")
        axis.set_axis_off()
        axis.autoscale()

    signal_scale = Normalize(1 - SIGNAL_RANGE, 1 + SIGNAL_RANGE)
    style = {"s": 42, "cmap": "PuOr", "edgecolors": DARK, "linewidths": 0.4}
    qubits = left.scatter(*positions[audit.qubits].T, c=audit.damping.estimate, norm=signal_scale, **style)
    figure.colorbar(qubits, location="bottom", extend="both", shrink=0.8, label="signal, against the calibration")
    is_resolved = audit.state.angles.standard_error < findings.ANGLE_TOLERANCE
    largest_angles = np.ma.array(np.abs(audit.angles.estimate), mask=~is_resolved).max(axis=1)
    angle_scale = Normalize(0, ANGLE_RANGE)
    couplers = _draw_lines(
        right, audit.couplers, positions, array=largest_angles, norm=angle_scale, cmap="viridis_r", linewidth=4
    )
    figure.colorbar(couplers, location="bottom", extend="max", shrink=0.8, label="largest coherent error (radians)")

    for axis, kind, color in ((left, "dead qubits", "white"), (right, "missing entangler", ORANGE)):
        parts = [part for finding in audit.findings if finding.kind == kind for part in finding.parts]
        for part in parts:
            center = positions[list(map(int, part.split("-")))].mean(axis=0)
            axis.plot(*center, **build_marker_style("x", color, markersize=4 if axis is left else 9))
    return figure


def plot_chip_jobs(run: RunResults) -> Figure:
    """Each job in turn, with 95% intervals.

    From the top: the signal against the calibration's, of the chip and of its weakest qubit; the change of the coherent
    errors; and the outputs' distance from the learned noise's, beyond their shots. Bands are the tolerances. A job of
    shifted circuits shows only a signal.
    """
    assert run.audit is not None
    jobs = run.audit.state.job_residuals
    job_indices = np.arange(len(jobs.keys))
    figure, axes = create_panels(4, 1, height=1.45, sharex=True)
    weakest_indices = (
        job_indices,
        np.nan_to_num(jobs.qubit_signal.simultaneous_interval.high, nan=np.inf).argmin(axis=1),
    )
    panel_data = {
        "signal": (jobs.signal.interval, 1 - findings.SIGNAL_TOLERANCE, 1 + findings.SIGNAL_TOLERANCE),
        "weakest qubit": (
            Interval(*(part[weakest_indices] for part in jobs.qubit_signal.interval)),
            findings.DEAD_QUBIT_SIGNAL_THRESHOLD,
            1.0,
        ),
        "drift (radians)": (compute_std_interval(jobs.drift.interval), 0.0, findings.RMS_ANGLE_TOLERANCE),
        "unexplained\n(prior deviations)": (
            compute_std_interval(jobs.unexplained.interval),
            0.0,
            findings.UNEXPLAINED_TOLERANCE,
        ),
    }
    for axis, (label, (interval, lower, upper)) in zip(axes, panel_data.items(), strict=True):
        axis.axhspan(lower, upper, color=BAND_COLOR, zorder=0)
        axis.errorbar(
            job_indices, interval.estimate, compute_error_bars(interval), **build_marker_style(), elinewidth=0.7
        )
        axis.set_ylabel(label)
    axes[0].axhline(1, **build_line_style(":", BLUE))

    axes[-1].set_xlabel("job, in the order of the run")
    if len(job_indices) <= MAX_LABELED_JOBS:
        names = [format_plot_label(f"step {key.step}: {key.id or key.kind}") for key in jobs.keys]
        axes[-1].set_xticks(job_indices, names, rotation=30, ha="right")
    return figure
