"""The verdict on a chip, from the noise estimated from a run's shots."""

from dataclasses import replace
from typing import override

import pandas as pd

from qnngp_pl.audit.chip_state import ChipState
from qnngp_pl.audit.estimate import compute_std_interval
from qnngp_pl.audit.findings import (
    DEAD_QUBIT_SIGNAL_THRESHOLD,
    SIGNAL_LIMIT,
    Finding,
    collect_findings,
    describe_findings,
)
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.statistics.intervals import Interval


class Audit:
    """The comparison of a run's raw shots with the chip's calibration; see ``Run.audit``. Intervals are at 95%.

    Attributes:
        verdict: "agrees" if the chip behaved as its calibration says, "deviates" if not, or "inconclusive"
        reason: the same in words, with the qubits and jobs that did not
        findings: each difference that significantly exceeds its tolerance
        qubits: the physical index of each measured qubit
        damping: each qubit's signal, relative to its calibration
        couplers: the couplers in use, with the lower qubit first
        angles: their coherent errors in radians, in shape (couplers, 3): Z on the lower qubit, Z on the higher, and ZZ
        correlation: the fraction of a shot's variance that comes from qubits whose light cones are disjoint
        chip: the calibration with that damping and those angles, for ``chip=`` or a device's ``backend=``
        state: the same estimates with their standard errors

    Example:
        >>> faulty = {"device.backend": "fake_fez", "rehearsal.dead_qubits": 1, "training": {"steps": 0}}
        >>> audit = qg.run("aer.yaml", "runs/example_chip", faulty | {"device.name": "lightcone"}).audit
        >>> audit.verdict, audit.findings[0].kind, int(np.sum(audit.damping.high < 0.5))
        ('deviates', 'dead qubits', 1)
    """

    def __init__(self, calibration: Chip, state: ChipState) -> None:
        """Collect the findings of ``state``, and apply its estimates to ``calibration``."""
        self.state = state
        self.findings: list[Finding] = collect_findings(state)
        self.qubits = state.physical_qubits
        self.damping: Interval = state.damping.interval
        self.couplers = state.couplers
        self.angles: Interval = state.angles.interval
        self.correlation: Interval = state.correlation.interval
        corrections = calibration.departures
        damping = {
            physical_qubit: factor * corrections.damping.get(physical_qubit, 1)
            for physical_qubit, factor in zip(state.physical_qubits.tolist(), state.damping.value.tolist(), strict=True)
        }
        phases = {
            pair: tuple((angles + corrections.phases.get(pair, 0)).tolist())
            for pair, angles in zip(state.couplers, state.angles.value, strict=True)
        }
        self.chip = replace(calibration, departures=replace(corrections, damping=damping, phases=phases))
        self.verdict, self.reason = self._decide_verdict()

    @override
    def __repr__(self) -> str:
        return f"Audit({self.chip.name!r}, {self.verdict})"

    def _decide_verdict(self) -> tuple[str, str]:
        """Return the chip's verdict and its reason."""
        if self.findings:
            return "deviates", f"It did not behave as its calibration says: {describe_findings(self.findings)}."
        signal = self.state.signal.interval
        signal_text = (
            f"Its signal was {signal.estimate:.3f} ({signal.low:.3f} to {signal.high:.3f}) of the calibration's"
        )
        is_within_limit = signal.low >= 1 - SIGNAL_LIMIT and signal.high <= 1 + SIGNAL_LIMIT
        if not is_within_limit or (self.state.damping.simultaneous_interval.low < DEAD_QUBIT_SIGNAL_THRESHOLD).any():
            return "inconclusive", f"{signal_text}, but the shots are too few to vouch for it and for every qubit."
        return "agrees", f"{signal_text}, and no qubit, coupler or job was surely beyond its tolerance."

    def with_effect(self, *effects: str) -> list[Finding]:
        """Return the findings whose ``effect`` is in ``effects``."""
        return [finding for finding in self.findings if finding.effect in effects]

    @property
    def jobs(self) -> pd.DataFrame:
        """A table with a row per job: its signal relative to the calibration, and its residuals.

        ``drift`` is in radians and ``unexplained`` in prior standard deviations. Both are NaN for shifted circuits.
        """
        job_residuals = self.state.job_residuals
        columns: dict[str, object] = {
            "job": [key.id or key.kind for key in job_residuals.keys],
            "step": [key.step for key in job_residuals.keys],
        }
        intervals = {
            "signal": job_residuals.signal.interval,
            "drift": compute_std_interval(job_residuals.drift.interval),
            "unexplained": compute_std_interval(job_residuals.unexplained.interval),
        }
        for name, interval in intervals.items():
            columns |= interval.columns(name)
        return pd.DataFrame(columns)
