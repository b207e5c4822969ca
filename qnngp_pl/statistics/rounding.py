"""Estimates of rounding error, relative to a separate unit for each input."""

import numpy as np

from qnngp_pl.exceptions import InputError

COVARIANCE_ROUNDING = 1e-6
"""The largest error of a correlation that is attributed to rounding. It covers single precision."""

FLOAT32_EPSILON = float(np.finfo(np.float32).eps)

CANCELLATION_THRESHOLD = 1e-14
"""A covariance below this fraction of the largest variance may be the residue of a subtraction in double precision."""

CONSTANT_INPUT_UNIT = 1e-4
"""The unit of an input without variance, relative to the largest standard deviation or to its prior one."""

DEFECT_MARGIN = 4
"""The error of a covariance may be this many times its asymmetry or its most negative eigenvalue."""

MEAN_ROUNDING = 1e-12
"""The relative rounding error of a mean in double precision, accumulated over many operations."""

MIN_UNIT = 1e-57
"""Keeps units positive for a Gaussian that is all zeros."""

MAX_RELATIVE_STEP = 0.02
"""The coarsest grid, relative to the largest standard deviation, that counts as rounding and not as discrete values."""

DECIMAL_COUNT = 12
"""The number of decimal grids to test. Finer grids are indistinguishable from the spacing of floats."""


def compute_input_units(covariance: np.ndarray, prior_std: np.ndarray) -> np.ndarray:
    """Return a unit per input in which ``covariance`` is accurate to ``COVARIANCE_ROUNDING``.

    That is the input's standard deviation, unless rounding errors of larger terms hide it. A trained covariance, for
    example, is a small difference of terms of the prior's size.

    Raises:
        InputError: If ``covariance`` is asymmetric or indefinite by more than rounding.
    """
    max_entry = max(np.abs(covariance).max(), prior_std.max() ** 2)
    min_units = CONSTANT_INPUT_UNIT * np.where(_find_constant_inputs(covariance), np.sqrt(max_entry), prior_std)
    units = np.maximum(np.sqrt(np.diag(covariance).clip(0)), min_units.clip(MIN_UNIT))
    correlation = covariance / np.outer(units, units)
    # Errors of single entries add up in an eigenvalue, by at most the largest row sum.
    tolerance = max(COVARIANCE_ROUNDING, FLOAT32_EPSILON * np.abs(correlation).clip(max=1).sum(axis=1).max())
    if _compute_defect(correlation) <= tolerance:
        return units
    defect = _compute_defect(covariance)
    if defect > tolerance * max_entry:
        raise InputError(
            f"covariance must be symmetric and positive semidefinite, but its asymmetry or negative eigenvalue is "
            f"{defect:.3g}, where rounding explains {tolerance * max_entry:.3g}"
        )
    defect = max(defect, np.finfo(float).eps * max_entry)
    return np.maximum(units, np.sqrt(DEFECT_MARGIN * defect / COVARIANCE_ROUNDING))


def _find_constant_inputs(covariance: np.ndarray) -> np.ndarray:
    """Return a mask of the inputs whose variance is zero, or whose whole row is the residue of a subtraction.

    An input that is merely small has either no covariance with the large ones, or one far above such a residue.
    """
    variances = np.diag(covariance)
    is_tiny = np.abs(covariance) <= CANCELLATION_THRESHOLD * variances.max()
    has_residue = covariance[:, ~np.diag(is_tiny)].any(axis=1)
    return np.asarray((variances <= 0) | (is_tiny.all(axis=1) & has_residue))


def _compute_defect(matrix: np.ndarray) -> float:
    """Return the larger of the asymmetry of ``matrix`` and the size of its most negative eigenvalue."""
    asymmetry = np.abs(matrix - matrix.T).max()
    min_eigenvalue = np.linalg.eigvalsh((matrix + matrix.T) / 2)[0]
    return float(max(asymmetry, -min_eigenvalue))


def estimate_quantization_step(values: np.ndarray, largest_std: float) -> np.ndarray:
    """Return, for each column, the spacing of the decimal or float32 grid that all ``values`` lie on, or else zero."""
    max_step = MAX_RELATIVE_STEP * largest_std
    with np.errstate(over="ignore"):
        is_float32 = np.array_equal(values, values.astype(np.float32))
    steps = is_float32 * FLOAT32_EPSILON * np.abs(values).max(axis=0)
    epsilon = FLOAT32_EPSILON if is_float32 else 4 * np.finfo(float).eps
    if max_step > 0:
        for step in 10.0 ** (np.floor(np.log10(max_step)) - np.arange(DECIMAL_COUNT)):
            if _is_on_grid(values[0], step, epsilon) and _is_on_grid(values, step, epsilon):
                steps = np.maximum(steps, step)
                break
    return np.asarray(np.minimum(steps, max_step))


def _is_on_grid(values: np.ndarray, step: float, epsilon: float) -> bool:
    """Return whether all ``values`` are multiples of ``step``, to within their relative precision ``epsilon``."""
    multiples = values / step
    return bool(np.all(np.abs(multiples - multiples.round()) <= epsilon * np.abs(multiples)))
