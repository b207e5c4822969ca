"""A predicted Gaussian with its sampling errors and tolerances, and operations on estimated covariances."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl import limits
from qnngp_pl.exceptions import InputError
from qnngp_pl.statistics import rounding
from qnngp_pl.utils.validation import Seed, check_finite, check_integer

EIGENVALUE_ROUNDING = 1e-14
"""Draws treat eigenvalues of the correlation matrix below this fraction of the largest as zero."""

DEFAULT_WIDTH_TOLERANCE = 0.2
"""The default finite-width error in prior standard deviations, about that of 32 qubits."""

type PerInput = float | np.ndarray
"""A scalar for all inputs, or an array of shape (inputs,)."""


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Gaussian:
    """The distribution of the networks' outputs at some inputs.

    A measured sample follows ``N(mean, covariance + diag(measurement_variance))``. Each attribute is also an argument,
    and only the first two are required. For a network with C outputs, output c at input a has the index ``a C + c``.

    Attributes:
        mean: Shape (inputs,).
        covariance: Shape (inputs, inputs), symmetric and positive semidefinite. It may be singular.
        prior_scale: The standard deviation before training, shape (inputs,), or given as one number for all. It sets
            the default ``allowance``.
        measurement_variance: The shot noise that each measured sample has on top of ``covariance``, shape (inputs,),
            or given as one number for all.
        mean_errors: For a sampled kernel, the jackknife deviations of the mean, shape (batches, inputs). For an exact
            kernel there are no batches. To get the standard error of a linear function of the mean, apply the function
            to each batch and take the root of the summed squares.
        covariance_errors: The jackknife deviations of the covariance, shape (batches, inputs, inputs).
        allowance: The error that finite width may add at each input, shape (inputs,), or given as one number for all.
            ``predict`` computes it from the circuit. By default it is 0.2 times ``prior_scale``.

    Example:
        >>> gaussian = qg.Gaussian(mean=[0, 1], covariance=[[1, 0.5], [0.5, 4]], measurement_variance=0.25)
        >>> gaussian.deviation.tolist()
        [1.0, 2.0]
        >>> gaussian.measured_covariance.tolist()
        [[1.25, 0.5], [0.5, 4.25]]
        >>> gaussian.sample(100, seed=0).shape
        (100, 2)
    """

    mean: np.ndarray
    covariance: np.ndarray
    prior_scale: np.ndarray
    measurement_variance: np.ndarray
    mean_errors: np.ndarray
    covariance_errors: np.ndarray
    allowance: np.ndarray
    _mean_precision: float = field(default=rounding.MEAN_ROUNDING, kw_only=True)

    def __init__(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        prior_scale: ArrayLike = 0.0,
        measurement_variance: ArrayLike = 0.0,
        mean_errors: ArrayLike = (),
        covariance_errors: ArrayLike = (),
        allowance: ArrayLike | None = None,
        *,
        _mean_precision: float = rounding.MEAN_ROUNDING,
    ) -> None:
        self._set_fields(
            mean=mean,
            covariance=covariance,
            prior_scale=prior_scale,
            measurement_variance=measurement_variance,
            mean_errors=mean_errors,
            covariance_errors=covariance_errors,
            _mean_precision=_mean_precision,
        )
        self.__post_init__()
        allowance = DEFAULT_WIDTH_TOLERANCE * self.prior_scale if allowance is None else allowance
        self._set_fields(
            allowance=_check_per_input("allowance", allowance, len(self.mean)),
            _units=rounding.compute_input_units(self.covariance, self.prior_scale),
            covariance=(self.covariance + self.covariance.T) / 2,
        )

    def __post_init__(self) -> None:
        """Convert the fields to arrays, and check their shapes."""
        is_float32 = str(getattr(self.mean, "dtype", "")).endswith("float32")
        mean = np.atleast_1d(check_finite("mean", self.mean))
        covariance = np.atleast_2d(check_finite("covariance", self.covariance))
        input_count = len(mean)
        limits.check_limit("inputs", input_count, limits.MAX_INPUTS)
        if mean.ndim != 1 or covariance.shape != (input_count, input_count) or input_count == 0:
            raise InputError(
                f"need a mean of shape (d,) and a covariance (d, d), got {mean.shape} and {covariance.shape}"
            )
        self._set_fields(
            mean=mean,
            covariance=covariance,
            mean_errors=_check_stacked_arrays("mean_errors", self.mean_errors, (input_count,)),
            covariance_errors=_check_stacked_arrays(
                "covariance_errors", self.covariance_errors, (input_count, input_count)
            ),
            prior_scale=_check_per_input("prior_scale", self.prior_scale, input_count),
            measurement_variance=_check_per_input("measurement_variance", self.measurement_variance, input_count),
            _mean_precision=rounding.FLOAT32_EPSILON if is_float32 else self._mean_precision,
        )

    def _set_fields(self, **values: object) -> None:
        """Assign ``values`` during initialization, where the frozen class rejects plain assignment."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    @cached_property
    def _units(self) -> np.ndarray:
        """The unit of each input's rounding error."""
        return rounding.compute_input_units(self.covariance, self.prior_scale)

    @property
    def obstacle(self) -> str:
        """The reason why no ensemble can agree with this Gaussian, or "" if there is none."""
        return ""

    def estimate_rounding(self, samples: np.ndarray | None = None) -> np.ndarray:
        """Return the error at each input that rounding explains: that of this Gaussian, and of any ``samples``."""
        error = np.sqrt(rounding.COVARIANCE_ROUNDING) * self._units + self._mean_precision * np.abs(self.mean)
        if samples is not None:
            error = error + rounding.estimate_quantization_step(samples, self.deviation.max())
        return np.asarray(error)

    @override
    def __repr__(self) -> str:
        return f"Gaussian(mean={np.round(self.mean, 4)}, deviation={np.round(self.deviation, 4)})"

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviation of the networks at each input, without shot noise."""
        return _compute_std(self.covariance)

    @property
    def measured_covariance(self) -> np.ndarray:
        """The covariance of measured samples: that of the networks plus the shot noise."""
        return self.covariance + np.diag(self.measurement_variance)

    @property
    def measured_deviation(self) -> np.ndarray:
        """The standard deviation of measured samples at each input, with shot noise."""
        return _compute_std(self.measured_covariance)

    def rescaled(self, offset: PerInput, unit: PerInput) -> Gaussian:
        """Return the distribution of ``offset + unit * f``, where f follows this Gaussian and ``unit`` is positive."""
        offset, unit = check_rescaling(offset, unit, len(self.mean))
        return replace(self, **self._rescale_fields(offset, unit), allowance=self.allowance * unit)

    def _rescale_fields(self, offset: np.ndarray, unit: np.ndarray) -> dict[str, Any]:
        """Return the moments and their errors for ``offset + unit * f``, by field name."""
        squared_unit = np.multiply.outer(unit, unit)
        return {
            "mean": offset + unit * self.mean,
            "covariance": self.covariance * squared_unit,
            "prior_scale": self.prior_scale * unit,
            "measurement_variance": self.measurement_variance * unit**2,
            "mean_errors": self.mean_errors * unit,
            "covariance_errors": self.covariance_errors * squared_unit,
        }

    def sample(self, count: int, seed: Seed = None) -> np.ndarray:
        """Draw samples of shape (count, inputs), with shot noise. ``seed`` may also be a NumPy generator."""
        count = check_integer("count", count, minimum=0)
        limits.check_memory(f"{count:,} draws", float(self.mean.nbytes) * count)
        covariance = self.measured_covariance
        units = np.maximum(self.measured_deviation, self._units)
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(units, units))
        eigenvalues[eigenvalues < EIGENVALUE_ROUNDING * eigenvalues[-1]] = 0
        draws = np.random.default_rng(seed).standard_normal((count, len(self.mean)))
        return self.mean + (draws * np.sqrt(eigenvalues)) @ eigenvectors.T * units


def project_semidefinite(covariance: np.ndarray) -> np.ndarray:
    """Return ``covariance`` with its negative eigenvalues, which come from sampling or rounding, set to zero."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T


def compute_jackknife_errors(replicates: list[np.ndarray]) -> np.ndarray:
    """Return the jackknife deviations, whose sum of squares is the variance of the full estimate.

    Args:
        replicates: The estimate with each batch of its data left out in turn.

    Returns:
        One deviation per replicate, along the first axis.
    """
    stacked = np.asarray(replicates)
    return (stacked - stacked.mean(axis=0)) * np.sqrt(1 - 1 / len(stacked))


def check_rescaling(offset: PerInput, unit: PerInput, input_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the arguments of ``Gaussian.rescaled`` as arrays of shape (input_count,)."""
    offsets = check_finite("offset", offset)
    if offsets.shape not in ((), (input_count,)):
        raise InputError(f"offset must be one number or {input_count}; got shape {offsets.shape}")
    return np.broadcast_to(offsets, input_count), _check_per_input("unit", unit, input_count)


def _check_per_input(name: str, argument: ArrayLike, input_count: int) -> np.ndarray:
    """Validate a non-negative scalar or vector ``argument``, and broadcast it to shape (input_count,)."""
    values = check_finite(name, argument)
    if values.shape not in ((), (input_count,)) or (values < 0).any():
        raise InputError(f"{name} must be one number or {input_count}, none negative; got shape {values.shape}")
    return np.broadcast_to(values, input_count)


def _compute_std(covariance: np.ndarray) -> np.ndarray:
    """Return the square root of the diagonal of ``covariance``, clipping negative rounding errors to zero."""
    return np.sqrt(np.maximum(np.diag(covariance), 0))


def _check_stacked_arrays(name: str, argument: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Validate ``argument`` and return it with shape (batches, *shape). For one input, it may be a flat list."""
    values = check_finite(name, argument)
    if values.size and shape[0] > 1 and values.shape[1:] != shape:
        raise InputError(f"{name} must have shape (batches, {', '.join(map(str, shape))}), got {values.shape}")
    return values.reshape(-1, *shape)
