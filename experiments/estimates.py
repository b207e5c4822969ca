"""Error bars and power laws, for all studies."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

import qnngp_pl as qg
from qnngp_pl.statistics.intervals import ALPHA, compute_normal_critical_value

RESAMPLE_COUNT = 100


class Estimate(NamedTuple):
    """A ``value`` with its standard ``error``."""

    value: float
    error: float

    def __str__(self) -> str:
        return format_with_error(self.value, self.error)

    def times(self, factor: float) -> Estimate:
        """Return the estimate multiplied by ``factor``."""
        return Estimate(self.value * factor, self.error * factor)

    @staticmethod
    def from_mean(values: np.ndarray) -> Estimate:
        """Return the mean of independent ``values`` with its standard error."""
        return Estimate(float(np.mean(values)), float(stats.sem(values)))

    @staticmethod
    def weighted(values: ArrayLike, errors: ArrayLike) -> Estimate:
        """Return the inverse-variance weighted mean of ``values``. Its error is inflated if they disagree."""
        (constant,) = fit_power_law(np.zeros((0, np.size(values))), values, errors)
        return constant


def bootstrap_statistic(rows: np.ndarray, statistic: Callable[[np.ndarray], float | np.floating] = np.mean) -> Estimate:
    """Return ``statistic`` of independent ``rows``, one per network, with its bootstrap standard error."""
    resamples = np.random.default_rng(0).integers(len(rows), size=(RESAMPLE_COUNT, len(rows)))
    return Estimate(float(statistic(rows)), float(np.std([statistic(rows[indices]) for indices in resamples])))


def fit_power_law(sizes: ArrayLike, values: ArrayLike, errors: ArrayLike) -> list[Estimate]:
    """Fit factor · Π size^exponent, and return the factor followed by the exponents.

    The errors are inflated if the reduced chi-square exceeds 1.
    """
    log_sizes = np.log(np.atleast_2d(sizes).astype(float))
    measured = np.array(values)

    def evaluate_law(_: object, factor: float, *exponents: float) -> np.ndarray:
        return np.asarray(factor * np.exp(np.array(exponents) @ log_sizes))

    initial_guess = [measured[0], *np.zeros(len(log_sizes))]
    parameters, covariance = optimize.curve_fit(
        evaluate_law, None, measured, initial_guess, np.array(errors), absolute_sigma=True, maxfev=20_000
    )
    residuals = (evaluate_law(None, *parameters) - measured) / np.array(errors)
    dof = max(len(measured) - len(parameters), 1)
    reduced_chi_square = np.sum(residuals**2) / dof
    standard_errors = np.sqrt(np.diag(covariance) * max(reduced_chi_square, 1))
    return list(map(Estimate, parameters, standard_errors, strict=True))


def format_with_error(value: float, error: float) -> str:
    """Format ``value`` ± ``error``, rounded to two significant digits of ``error``."""
    if not 0 < error < np.inf or error < 1e-9 * abs(value):
        return f"{value:.4g}"
    decimal_count = max(0, 1 - int(np.floor(np.log10(error))))
    if decimal_count < 7:
        return f"{value:.{decimal_count}f} ± {error:.{decimal_count}f}"
    return f"{value:.2e} ± {error:.0e}"


def find_largest_effect(effect: qg.Interval) -> str:
    """Format the entry of ``effect`` with the largest magnitude, with its standard error."""
    index = np.abs(effect.estimate).argmax()
    return format_with_error(
        effect.estimate[index], (effect.high - effect.low)[index] / (2 * compute_normal_critical_value(ALPHA))
    )


def get_standardized_samples(run: qg.Run, step: int | None = None) -> np.ndarray:
    """Return the samples of ``run`` at ``step`` (default: last), in units in which the prior variance is 1."""
    dataset = run.experiment.dataset
    return np.asarray(((run.samples if step is None else run.samples_at[step]) - dataset.y_offset) / dataset.y_unit)


def compute_trajectory_errors(run: qg.Run) -> np.ndarray:
    """Return each network's final outputs minus its infinite-width trajectory, with shape (networks, inputs)."""
    assert isinstance(run.fit, qg.TrainingFit)
    paired = run.fit.paired
    return paired.errors[:, paired.course.get_measurement_indices(run.experiment.plan.steps)]


def measure_width_error(run: qg.Run) -> Estimate:
    """Return the measured w: the RMS trajectory error over the test inputs. The outputs must be exact."""
    return bootstrap_statistic(
        compute_trajectory_errors(run)[:, run.experiment.plan.n :], lambda errors: np.sqrt(np.mean(errors**2))
    )
