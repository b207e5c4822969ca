"""A linear model of QPU time, fitted to the usage that the provider reports.

The prior is IBM's estimate, from its guide "Workload usage". It has a term per job and one per execution. Nothing is
published on what a row of angles costs, and a study sends a hundred thousand of them, so we fit that too.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize

JOB_OVERHEAD_SECONDS = 2.0
"""The QPU time that IBM estimates for a job before its first execution."""

DEFAULT_EXECUTION_SECONDS = 350e-6
"""The QPU time that IBM estimates for one shot of a short circuit, with the delay before the next."""

PRIOR_RATES = np.array([JOB_OVERHEAD_SECONDS, 0.0, 1.0])
"""IBM's estimate, as the first three fields of a ``CostModel``."""

PRIOR_STDS = np.array([1.0, 0.004, 0.5])
"""The standard deviations of the prior. Public reports give 0.27 to 0.57 ms a shot, and suggest up to 3 ms a row."""

USAGE_ROUNDING_STD = 0.3
"""The standard deviation that rounding to whole seconds adds to a reported usage."""

USAGE_RELATIVE_STD = 0.02
"""The relative standard deviation of the usage of identical jobs."""


class CostEstimate(NamedTuple):
    """The estimated size and QPU time of some jobs.

    Attributes:
        row_count: The number of rows of angles that are sent.
        execution_count: Rows times shots.
        job_count: The number of jobs.
        seconds: The estimated QPU time.
    """

    row_count: int = 0
    execution_count: float = 0
    job_count: int = 0
    seconds: float = 0.0

    @classmethod
    def from_sum(cls, costs: Sequence[CostEstimate]) -> Self:
        """Return the sum of ``costs``, field by field."""
        values_by_field = zip(*costs, strict=True)
        return cls(*map(sum, values_by_field))


def _get_cost_features(cost: CostEstimate) -> np.ndarray:
    """Return the quantities that the rates of a ``CostModel`` multiply."""
    return np.array([cost.job_count, cost.row_count, cost.seconds - JOB_OVERHEAD_SECONDS * cost.job_count])


class CostModel(NamedTuple):
    """QPU seconds as a linear function of the work. The default is IBM's estimate.

    Attributes:
        seconds_per_job: seconds for each job
        seconds_per_row: seconds for each row of angles
        execution_factor: the time of the shots, as a multiple of IBM's estimate
        seconds_per_row_std: the standard error of ``seconds_per_row``
        sample_count: the number of jobs that it was fitted to
    """

    seconds_per_job: float = JOB_OVERHEAD_SECONDS
    seconds_per_row: float = 0.0
    execution_factor: float = 1.0
    seconds_per_row_std: float = float(PRIOR_STDS[1])
    sample_count: int = 0

    def predict_seconds(self, cost: CostEstimate) -> float:
        """Predict the QPU seconds of ``cost``."""
        return float(_get_cost_features(cost) @ self[:3])

    def predict_conservative_seconds(self, cost: CostEstimate) -> float:
        """Predict the QPU seconds with ``seconds_per_row`` one standard error higher, to compare partitions."""
        return self.predict_seconds(cost) + self.seconds_per_row_std * cost.row_count

    def to_json(self) -> dict[str, float]:
        """Return the value of ``tariff`` in a run's summary."""
        return {
            "per_job": self.seconds_per_job,
            "per_row": self.seconds_per_row,
            "execution_factor": self.execution_factor,
            "per_row_error": self.seconds_per_row_std,
            "bills": self.sample_count,
        }

    @classmethod
    def from_usage_samples(cls, usage_samples: Sequence[tuple[CostEstimate, float]]) -> Self:
        """Fit nonnegative rates to each job's estimated cost and charged seconds, with the prior ``PRIOR_RATES``."""
        if not usage_samples:
            return cls()
        features = np.array([_get_cost_features(cost) for cost, _ in usage_samples])
        charged_seconds = np.array([seconds for _, seconds in usage_samples])
        usage_stds = np.hypot(USAGE_ROUNDING_STD, USAGE_RELATIVE_STD * charged_seconds)
        design_matrix = np.vstack([features / usage_stds[:, None], np.diag(1 / PRIOR_STDS)])
        rates, _ = optimize.nnls(
            design_matrix, np.concatenate([charged_seconds / usage_stds, PRIOR_RATES / PRIOR_STDS])
        )
        # However far the samples are from the prior, their predicted total must be at least the charged total.
        rates *= max(1.0, charged_seconds.sum() / np.sum(features @ rates))
        row_rate_std = np.sqrt(np.linalg.inv(design_matrix.T @ design_matrix)[1, 1])
        return cls(float(rates[0]), float(rates[1]), float(rates[2]), float(row_rate_std), len(usage_samples))
