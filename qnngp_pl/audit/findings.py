"""Significant differences between a chip and its calibration.

Every real chip differs a little, so each finding has a tolerance. The thresholds are conventions, fixed once for all
runs; docs/audit.md has them as a table.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from qnngp_pl.audit.chip_state import ChipState
from qnngp_pl.audit.estimate import Estimate, compute_std_interval

SIGNAL_TOLERANCE = 0.01
"""The tolerated relative error of the chip's signal. The kernel's is twice that, which the paired test tolerates."""
SIGNAL_LIMIT = 0.03
"""The largest relative signal error that agrees. Its interval must lie within this, and no qubit may be dead."""
MIN_SIGNAL = 0.7
"""The minimum relative signal. Below it the kernel is halved, and the planned shots and steps are insufficient."""

QUBIT_SIGNAL_TOLERANCE = 0.05
"""The tolerated relative error of one qubit's signal."""
DEAD_QUBIT_SIGNAL_THRESHOLD = 0.5
"""The relative signal below which a qubit counts as dead."""
MAX_DEAD_QUBIT_FRACTION = 0.1
"""The maximum fraction of dead qubits. Above it, the network is not the planned one."""

OFFSET_TOLERANCE = 0.02
"""The tolerated bias of the outputs, in prior standard deviations."""

ANGLE_TOLERANCE = 0.03
"""The tolerated coherent error of one angle, in radians."""
RMS_ANGLE_TOLERANCE = 0.01
"""The tolerated root mean square of all coherent errors, and of their drift between jobs, in radians."""

CORRELATION_TOLERANCE = 0.05
"""The tolerated fraction of the shot variance that distant qubits add or remove."""
MAX_CORRELATION = 0.75
"""The maximum fraction of the shot variance from distant qubits. At this value, 75% of the shots are wasted."""

MAX_JOB_SIGNAL_CHANGE = 0.05
"""The maximum signal difference from the median job. Beyond it, a job effectively runs a different network."""

UNEXPLAINED_PER_SHOT_VARIANCE = 0.1
"""The tolerated mean squared residual of the outputs, as a fraction of their shot variance."""
UNEXPLAINED_TOLERANCE = 0.05
"""The tolerated root mean square residual in prior standard deviations, if that allows more."""
MAX_UNEXPLAINED_ERROR = 0.2
"""The maximum residual, in prior standard deviations: about the distance to the nearest alternative models."""

MAX_LISTED_COUNT = 6
"""The maximum number of qubits, couplers or jobs that a message lists."""

type FindingEffect = Literal["learned", "unexplained", "spoils"]


class Finding(NamedTuple):
    """One way in which a chip differed from its calibration.

    Attributes:
        kind: a short name, as docs/audit.md lists them
        effect: "learned" if the theory is evaluated with it; "unexplained" if it is not, so that a discrepancy cannot
            be attributed to the theory; "spoils" if the run cannot test the theory at all
        parts: the qubits, as "5", the couplers, as "3-4", or the jobs that it is about
        text: the finding as a phrase

    Example:
        >>> qg.Finding("dead qubits", "learned", ["5"], "qubit 5 lost over half its signal").parts
        ['5']
    """

    kind: str
    effect: FindingEffect
    parts: list[str]
    text: str


def _select_names(names: Iterable[object], mask: np.ndarray) -> list[str]:
    """Return the ``names`` at which ``mask`` is true, as strings."""
    return [str(name) for name, is_selected in zip(names, mask, strict=True) if is_selected]


def _format_names(names: list[str], noun: str = "") -> str:
    """Format ``names`` as a truncated list, such as "qubits 3, 5 and 12 more"."""
    heading = f"{noun}{'s' * (len(names) > 1)} " if noun else ""
    suffix = f" and {len(names) - MAX_LISTED_COUNT} more" if len(names) > MAX_LISTED_COUNT else ""
    return heading + ", ".join(names[:MAX_LISTED_COUNT]) + suffix


def _find_qubit_faults(state: ChipState) -> Iterator[Finding]:
    """Yield the findings on dead and damped qubits."""
    is_dead_in_job = state.job_residuals.qubit_signal.simultaneous_interval.high < DEAD_QUBIT_SIGNAL_THRESHOLD
    is_dead = is_dead_in_job.any(axis=0) | (state.damping.simultaneous_interval.high < DEAD_QUBIT_SIGNAL_THRESHOLD)
    if dead_qubits := _select_names(state.physical_qubits, is_dead):
        onset_text = (
            f", first in {state.job_residuals.keys[is_dead_in_job.any(axis=1).argmax()]}"
            if is_dead_in_job.any()
            else ""
        )
        effect: FindingEffect = "spoils" if is_dead.mean() > MAX_DEAD_QUBIT_FRACTION else "learned"
        yield Finding(
            "dead qubits",
            effect,
            dead_qubits,
            f"{_format_names(dead_qubits, 'qubit')} lost over half the signal{onset_text}",
        )
    if damped_qubits := _select_names(
        state.physical_qubits, state.damping.is_significantly_different(1, QUBIT_SIGNAL_TOLERANCE) & ~is_dead
    ):
        text = f"the signal of {_format_names(damped_qubits, 'qubit')} was off by over {QUBIT_SIGNAL_TOLERANCE:.0%}"
        yield Finding("damping", "learned", damped_qubits, text)


def _find_coupler_faults(state: ChipState) -> Iterator[Finding]:
    """Yield the findings on missing entanglers and coherent errors."""
    names = [f"{a}-{b}" for a, b in state.couplers]
    is_missing = state.is_entangler_missing
    if missing := _select_names(names, is_missing):
        yield Finding("missing entangler", "learned", missing, f"{_format_names(missing, 'coupler')} did not entangle")

    angles, standard_errors = (part[~is_missing].ravel() for part in state.angles)
    if not len(angles):
        return
    weights = standard_errors**-4 / np.sum(standard_errors**-4)
    unbiased_squares = angles**2 - standard_errors**2
    mean_square = Estimate(weights @ unbiased_squares, np.sqrt(2 / np.sum(standard_errors**-4)))
    faulty_couplers = _select_names(
        names, state.angles.is_significantly_different(0, ANGLE_TOLERANCE).any(axis=1) & ~is_missing
    )
    if faulty_couplers or mean_square.simultaneous_interval.low > RMS_ANGLE_TOLERANCE**2:
        coupler_text = (
            f", and over {ANGLE_TOLERANCE} on {_format_names(faulty_couplers, 'coupler')}" if faulty_couplers else ""
        )
        text = (
            f"coherent errors were typically {compute_std_interval(mean_square.interval).estimate:.3f} "
            f"radians{coupler_text}"
        )
        yield Finding("coherent errors", "learned", faulty_couplers, text)


def _find_global_faults(state: ChipState) -> Iterator[Finding]:
    """Yield the findings on the overall signal, output offsets and correlated readout."""
    signal = state.signal
    if signal.is_significantly_different(1, SIGNAL_TOLERANCE):
        effect: FindingEffect = "spoils" if signal.simultaneous_interval.high < MIN_SIGNAL else "learned"
        yield Finding("signal", effect, [], f"the chip gave {signal.value:.3f} of its calibrated signal")
    output_effect: FindingEffect = "learned" if state.is_linear else "unexplained"
    offsets = state.output_offsets
    if offsets.is_significantly_different(0, OFFSET_TOLERANCE).any():
        text = f"outputs were shifted by {max(offsets.value.ravel(), key=abs):.2g} prior deviations"
        yield Finding("offset", output_effect, [], text)
    correlation = state.correlation
    if correlation.is_significantly_different(0, CORRELATION_TOLERANCE):
        effect = "spoils" if correlation.simultaneous_interval.low > MAX_CORRELATION else output_effect
        text = f"distant qubits were correlated, and gave {correlation.value:.0%} of the variance of a shot"
        yield Finding("correlated readout", effect, [], text)


def _compute_median_signal(signal: Estimate) -> Estimate:
    """Return the median of the jobs' ``signal``, weighted by inverse variance."""
    measured_indices = np.flatnonzero(np.isfinite(signal.standard_error))
    if not len(measured_indices):
        return signal
    median = np.quantile(
        signal.value[measured_indices],
        0.5,
        weights=signal.standard_error[measured_indices] ** -2,
        method="inverted_cdf",
    )
    return Estimate(median, signal.standard_error[signal.value == median][0])


def _find_job_faults(state: ChipState) -> Iterator[Finding]:
    """Yield the findings on signal changes, drift and residuals of single jobs."""
    job_residuals = state.job_residuals
    median_signal = _compute_median_signal(job_residuals.signal)
    change = Estimate(
        job_residuals.signal.value - median_signal.value,
        np.hypot(job_residuals.signal.standard_error, median_signal.standard_error),
    )
    has_changed = change.is_significantly_different(0, SIGNAL_TOLERANCE)
    if changed_jobs := _select_names(job_residuals.keys, has_changed):
        effect: FindingEffect = (
            "spoils" if change.is_significantly_different(0, MAX_JOB_SIGNAL_CHANGE).any() else "unexplained"
        )
        max_change = max(change.value[has_changed], key=abs)
        text = f"the signal of {_format_names(changed_jobs)} differed from the others' by up to {max_change:+.1%}"
        yield Finding("changing signal", effect, changed_jobs, text)

    has_drifted = job_residuals.drift.simultaneous_interval.low > RMS_ANGLE_TOLERANCE**2
    if drifted_jobs := _select_names(job_residuals.keys, has_drifted):
        text = f"coherent errors drifted by up to {job_residuals.drift.value[has_drifted].max() ** 0.5:.3f} radians"
        yield Finding("drifting errors", "unexplained", drifted_jobs, f"{text}, in {_format_names(drifted_jobs)}")

    lower_bound = job_residuals.unexplained.simultaneous_interval.low
    exceeds_tolerance = lower_bound > np.fmax(
        UNEXPLAINED_TOLERANCE**2, UNEXPLAINED_PER_SHOT_VARIANCE * job_residuals.shot_variance
    )
    if outliers := _select_names(job_residuals.keys, exceeds_tolerance):
        effect = "spoils" if (lower_bound > MAX_UNEXPLAINED_ERROR**2).any() else "unexplained"
        rms = job_residuals.unexplained.value[exceeds_tolerance].max() ** 0.5
        text = (
            f"the outputs of {_format_names(outliers)} missed the learned noise's by up to {rms:.2g} prior deviations"
        )
        yield Finding("unexplained outputs", effect, outliers, text)


def collect_findings(state: ChipState) -> list[Finding]:
    """Return all findings of ``state``, with those whose effect is "spoils" first."""
    unsorted = [
        finding
        for find_faults in (_find_qubit_faults, _find_coupler_faults, _find_job_faults, _find_global_faults)
        for finding in find_faults(state)
    ]
    return sorted(unsorted, key=lambda finding: finding.effect != "spoils")


def describe_findings(findings: Iterable[Finding]) -> str:
    """Join the texts of ``findings`` into one clause."""
    return "; ".join(finding.text for finding in findings)
