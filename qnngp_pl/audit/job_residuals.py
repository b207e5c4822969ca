"""The residuals of each job under the fitted noise model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qnngp_pl.audit.aggregation import CircuitMeans, JobKey
from qnngp_pl.audit.estimate import Estimate
from qnngp_pl.audit.noise_fit import NoiseModelFit

UNMEASURED = (np.nan, np.inf)
"""The value and standard error of a quantity that a job does not measure."""


@dataclass(frozen=True)
class JobResiduals:
    """The residual statistics of each job, in execution order. Variances are relative to the prior variance.

    Attributes:
        keys: the jobs
        signal: the whole chip's signal relative to its calibration
        qubit_signal: each qubit's signal relative to its calibration, in shape (jobs, qubits)
        drift: the mean square by which the job's coherent angles differ from the fitted ones
        unexplained: the mean square by which its outputs differ from the fitted model's, beyond shot noise
        shot_variance: the variance that shots add to one of its outputs
    """

    keys: list[JobKey]
    signal: Estimate
    qubit_signal: Estimate
    drift: Estimate
    unexplained: Estimate
    shot_variance: np.ndarray


class _JobAccumulator:
    """Accumulates one job's sums, given each layout's ``noise_fits`` and the qubits' output ``coefficients``."""

    def __init__(self, noise_fits: Sequence[NoiseModelFit], coefficients: np.ndarray) -> None:
        self._noise_fits = noise_fits
        self._coefficients = coefficients
        self._products, self._squares = np.zeros((2, len(noise_fits), len(coefficients)))
        self._circuit_scores: list[np.ndarray] = []
        self._excess_variances: list[np.ndarray] = []
        self._shot_variances: list[np.ndarray] = []
        self._angle_sums: dict[int, tuple[np.ndarray, ...]] = {}

    def add_circuits(self, circuits: CircuitMeans) -> None:
        """Add the residuals of a batch of ``circuits`` to the sums."""
        noise_fit = self._noise_fits[circuits.layout_index]
        qubit_slice = slice(len(self._coefficients))
        measured = circuits.means[:, qubit_slice] - noise_fit.offset.value
        if circuits.is_shifted:
            signal = noise_fit.simulate_signal(circuits)
            measured -= noise_fit.readout_bias
        else:
            statistics = noise_fit.compute_statistics(circuits)
            signal = statistics.signal[:, qubit_slice]
            angle_slice = slice(noise_fit.first_angle_index, None)
            self._add_angles(
                circuits.layout_index,
                statistics.scores[:, angle_slice],
                statistics.information[angle_slice, angle_slice],
            )

        residuals = measured - noise_fit.damping.value * signal
        self._products[circuits.layout_index] += circuits.shot_count * np.sum(signal * measured, axis=0)
        self._squares[circuits.layout_index] += circuits.shot_count * np.sum(signal**2, axis=0)
        self._circuit_scores.append(circuits.shot_count * np.sum(signal * residuals, axis=1))
        if circuits.shot_variance:
            self._shot_variances.append(circuits.shot_variance.variances / circuits.shot_count)
            self._excess_variances.append(
                np.mean((residuals @ self._coefficients) ** 2, axis=1) - self._shot_variances[-1]
            )

    def _add_angles(self, layout_index: int, scores: np.ndarray, information: np.ndarray) -> None:
        """Add the sum of ``scores``, their outer products and ``information`` to the totals of ``layout_index``."""
        sums = (scores.sum(axis=0), scores.T @ scores, information)
        self._angle_sums[layout_index] = tuple(
            map(np.add, sums, self._angle_sums.get(layout_index, (0, 0, 0)), strict=True)
        )

    @property
    def signal(self) -> tuple[float, float]:
        """The relative signal and its standard error.

        A shot's variance is at most 1, which gives the error if there are too few circuits to estimate it.
        """
        sum_of_squares = self._squares.sum()
        if not sum_of_squares:
            return UNMEASURED
        variance = max(np.sum(np.concatenate(self._circuit_scores) ** 2), sum_of_squares)
        return self._products.sum() / sum_of_squares, np.sqrt(variance) / sum_of_squares

    @property
    def qubit_signal(self) -> tuple[np.ndarray, np.ndarray]:
        """Each qubit's signal relative to its calibration, and its standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self._products / self._squares).ravel(), self._squares.ravel() ** -0.5

    @property
    def drift(self) -> tuple[float, float]:
        """The mean squared drift of the angles, and its standard error.

        Angle errors of size σ add ``σ² tr(H²)`` to the squared total score, beyond the circuits' squared scores.
        """
        sums = self._angle_sums.values()
        sensitivity = sum(np.sum(information**2) for _, _, information in sums)
        if not sensitivity:
            return UNMEASURED
        excess = sum(total_score @ total_score - np.trace(score_products) for total_score, score_products, _ in sums)
        variance = 2 * sum(np.sum(score_products**2) for _, score_products, _ in sums)
        return excess / sensitivity, np.sqrt(variance) / sensitivity

    @property
    def shot_variance(self) -> float:
        """The mean variance that shots add to one output, or NaN if it was not measured."""
        return float(np.concatenate(self._shot_variances).mean()) if self._shot_variances else np.nan

    @property
    def unexplained(self) -> tuple[float, float]:
        """The mean squared residual in excess of shot noise, and its standard error.

        Squared normal noise of variance v has the variance 2v², which is the lower bound for that of the excesses.
        """
        if not self._excess_variances:
            return UNMEASURED
        excesses = np.concatenate(self._excess_variances)
        return excesses.mean(), np.sqrt(max(excesses.var(), 2 * self.shot_variance**2) / len(excesses))


def compute_job_residuals(
    batches: Sequence[CircuitMeans], noise_fits: Sequence[NoiseModelFit], coefficients: np.ndarray
) -> JobResiduals:
    """Compare each job with the layouts' ``noise_fits``. ``coefficients`` are in prior standard deviations."""
    accumulators: dict[JobKey, _JobAccumulator] = defaultdict(lambda: _JobAccumulator(noise_fits, coefficients))
    for batch in batches:
        accumulators[batch.job_key].add_circuits(batch)

    def stack_estimates(name: str) -> Estimate:
        return Estimate(
            *map(np.array, zip(*(getattr(accumulator, name) for accumulator in accumulators.values()), strict=True))
        )

    return JobResiduals(
        keys=list(accumulators),
        signal=stack_estimates("signal"),
        qubit_signal=stack_estimates("qubit_signal"),
        drift=stack_estimates("drift"),
        unexplained=stack_estimates("unexplained"),
        shot_variance=np.array([accumulator.shot_variance for accumulator in accumulators.values()]),
    )
