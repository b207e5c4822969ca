"""Estimates of a chip's noise from a run's shots."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qnngp_pl.audit.aggregation import CircuitMeans, ShotAggregator
from qnngp_pl.audit.estimate import Estimate
from qnngp_pl.audit.job_residuals import UNMEASURED, JobResiduals, compute_job_residuals
from qnngp_pl.audit.noise_fit import NoiseModelFit
from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.hardware.chip import Chip, QubitPair
from qnngp_pl.hardware.disjoint_layouts import Layout


@dataclass(frozen=True)
class ChipState:
    """A chip's estimated noise, concatenated over all layouts. Outputs are in the network's units.

    Attributes:
        physical_qubits: the physical index of each measured qubit
        couplers: the couplers in use
        damping: each qubit's signal relative to its calibration
        angles: each coupler's coherent errors, in shape (couplers, 3)
        is_entangler_missing: whether each coupler fits better as one that does not entangle
        output_offsets: the additive bias of the outputs, in shape (layouts, outputs)
        is_linear: whether the outputs are sums of single qubits. If not, their offsets and shots are those of a proxy
        shot_variance: the single-shot variance of the output, or NaN if no output had four shots
        correlation: the fraction of that variance that comes from qubits whose light cones are disjoint
        job_residuals: the residuals of each job under the fitted noise
    """

    physical_qubits: np.ndarray
    couplers: list[QubitPair]
    damping: Estimate
    angles: Estimate
    is_entangler_missing: np.ndarray
    output_offsets: Estimate
    is_linear: bool
    shot_variance: float
    correlation: Estimate
    job_residuals: JobResiduals

    @property
    def signal(self) -> Estimate:
        """The signal averaged over all qubits and jobs, relative to the calibration."""
        weights = self.job_residuals.signal.standard_error**-2.0
        with np.errstate(divide="ignore", invalid="ignore"):
            return Estimate(np.nansum(weights * self.job_residuals.signal.value) / weights.sum(), weights.sum() ** -0.5)


def _compute_shot_statistics(batches: Sequence[CircuitMeans]) -> tuple[float, Estimate]:
    """Return ``ChipState.shot_variance`` and ``ChipState.correlation``, pooled over ``batches``."""
    shot_variances = [batch.shot_variance for batch in batches if batch.shot_variance]
    dofs = np.array([len(shot_variance.variances) * shot_variance.dof for shot_variance in shot_variances])
    variances = [shot_variance.variances.mean() for shot_variance in shot_variances]
    if not dofs @ variances:
        return np.nan, Estimate(*map(np.array, UNMEASURED))
    nonlocal_fraction = (
        dofs @ [shot_variance.nonlocal_covariance for shot_variance in shot_variances] / (dofs @ variances)
    )
    return dofs @ variances / dofs.sum(), Estimate(nonlocal_fraction, np.sqrt(2 / dofs.sum()))


def estimate_chip_state(
    ansatz: Ansatz, inputs: np.ndarray, chip: Chip, layouts: Sequence[Layout], records: Iterable[ShotRecord]
) -> ChipState:
    """Fit the noise of each layout to ``records``, and compute the residuals of each job.

    The ansatz has unit prior variance, as in a run, and the records are in the run's order.
    """
    aggregator = ShotAggregator(ansatz, inputs, len(layouts))
    batches = [batch for record in records for batch in aggregator.aggregate_record(record)]
    noise_fits = []
    for layout_index, layout in enumerate(layouts):
        circuit = replace(ansatz.measured_circuit.circuit, layout=layout)
        noise_fits.append(
            NoiseModelFit(circuit, chip, aggregator, [batch for batch in batches if batch.layout_index == layout_index])
        )

    offsets, offset_errors = np.transpose([noise_fit.offset for noise_fit in noise_fits], (1, 0, 2))
    shot_variance, correlation = _compute_shot_statistics(batches)
    return ChipState(
        physical_qubits=np.concatenate([noise_fit.physical_qubits for noise_fit in noise_fits]),
        couplers=[coupler for noise_fit in noise_fits for coupler in noise_fit.couplers],
        damping=Estimate.from_parts([noise_fit.damping for noise_fit in noise_fits]),
        angles=Estimate.from_parts([noise_fit.angles for noise_fit in noise_fits]),
        is_entangler_missing=np.concatenate([noise_fit.is_entangler_missing for noise_fit in noise_fits]),
        output_offsets=Estimate(
            offsets @ aggregator.coefficients, np.sqrt(offset_errors**2 @ aggregator.coefficients**2)
        ),
        is_linear=aggregator.is_linear,
        shot_variance=shot_variance,
        correlation=correlation,
        job_residuals=compute_job_residuals(batches, noise_fits, aggregator.coefficients),
    )
