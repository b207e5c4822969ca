"""Detection of summary rows and outliers in the numeric columns of a table."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qnngp_pl.data.numbers import CellTable
from qnngp_pl.utils.columns import CONSTANT_TOLERANCE
from qnngp_pl.utils.text_files import LocatedInputError

MIN_SUMMED_ROWS = 3
"""With fewer terms, ordinary data are sums too often: 1 + 2 = 3."""

MAX_RELATIVE_TOLERANCE = 0.01
"""The maximum tolerance at any rounding: relative to the magnitude for a sum, and to the column's range for a mean."""

EDGE_ROW_COUNT = 3
"""The number of rows at each end of a table that are checked for sums and means."""

MIN_RELATIVE_RANGE = 100
"""A column's range in units of its last digit, below which ordinary values match a sum or a mean too often."""

MAX_DECIMALS = 12

OUTLIER_DISTANCE_RATIO = 10
"""An outlier is over this many times as far from the median as every value of the nearer majority."""

MIN_INLIER_COUNT = 4
"""The minimum number of inliers needed to detect an outlier."""

MAX_LISTED_OUTLIERS = 3


def _estimate_resolution(column: np.ndarray) -> float:
    """Return the coarsest resolution, as a power of ten, that represents at least half of ``column`` exactly."""
    for decimals in range(MAX_DECIMALS):
        if 2 * np.sum(np.round(column, decimals) == column) >= np.sum(~np.isnan(column)):
            return 10.0**-decimals
    return 10.0**-MAX_DECIMALS


def _is_summary(row: np.ndarray, terms: np.ndarray, has_row_labels: bool) -> bool:
    """Return whether ``row`` holds the sum or the mean of ``terms`` in every column that varies."""
    counts = np.maximum(np.sum(~np.isnan(terms), axis=0), 1)
    sums = np.nansum(terms, axis=0)
    means = sums / counts
    values = np.vstack([terms, row])
    ranges = np.fmax.reduce(values) - np.fmin.reduce(values)
    is_varying = ranges > CONSTANT_TOLERANCE * np.abs(means)
    has_terms = np.sum(np.abs(terms) > 0, axis=0) >= MIN_SUMMED_ROWS
    resolutions = np.array([_estimate_resolution(column) for column in values.T])
    # Each term may have been rounded after the total was taken.
    sum_tolerances = np.minimum(resolutions * (0.5 + np.sqrt(counts)), MAX_RELATIVE_TOLERANCE * np.abs(sums))
    is_sum = np.abs(row - sums) <= sum_tolerances
    is_mean = np.abs(row - means) <= np.minimum(resolutions, MAX_RELATIVE_TOLERANCE * ranges)
    if not ((has_terms & (is_sum | is_mean)) | ~is_varying | np.isnan(row)).all():
        return False

    has_extra_digits = ~np.isclose(np.round(row / resolutions), row / resolutions, rtol=0)
    is_precise = is_varying & (is_sum | is_mean) & (has_extra_digits | (ranges >= MIN_RELATIVE_RANGE * resolutions))
    is_largest_sum = is_varying & is_sum & (np.abs(row) > np.fmax.reduce(np.abs(terms)))
    # Beside categories, one of which may be "Total", a single column's sum suffices.
    return bool(np.sum(is_precise | is_largest_sum) > 1 or (has_row_labels and np.any(is_precise & is_largest_sum)))


def check_no_summary_rows(cells: CellTable, values: np.ndarray, has_row_labels: bool = False) -> None:
    """Reject one of the first or last rows if it sums or averages the rows below or above it, whatever its label.

    ``has_row_labels`` says that the table has categorical columns besides ``cells``.
    """
    if not values.size:
        return
    for offset in range(min(EDGE_ROW_COUNT, len(values) - MIN_SUMMED_ROWS)):
        last_index = len(values) - 1 - offset
        for side, index, terms in (("above", last_index, values[:last_index]), ("below", offset, values[offset + 1 :])):
            if _is_summary(values[index], terms, has_row_labels):
                raise LocatedInputError(
                    f"{cells.path}, line {cells.lines[index]}: this row holds the sums or means of the rows {side} "
                    "it, so it is a summary and not a sample; remove it"
                )


def _find_outlier_rows(column: np.ndarray) -> np.ndarray:
    """Return the rows beyond the first large gap in the distances from the median, the farthest first."""
    distances = np.abs(column - np.median(column))
    order = np.argsort(distances, kind="stable")
    sorted_distances = distances[order]
    ranks = np.arange(max(len(column) // 2 + 1, MIN_INLIER_COUNT), len(column))
    gaps = ranks[
        (sorted_distances[ranks] > OUTLIER_DISTANCE_RATIO * sorted_distances[ranks - 1])
        & (sorted_distances[ranks - 1] > 0)
    ]
    return order[gaps[0] :][::-1] if len(gaps) else order[:0]


def describe_outliers(cells: CellTable, values: np.ndarray) -> Iterator[str]:
    """Yield a note for each column with outliers, which may be sentinels for missing values."""
    for name, column in zip(cells.names, values.T, strict=True):
        present_rows = np.flatnonzero(~np.isnan(column))
        outlier_rows = present_rows[_find_outlier_rows(column[present_rows])] if len(present_rows) else present_rows
        if len(outlier_rows):
            inliers = column[np.setdiff1d(present_rows, outlier_rows)]
            listing = ", ".join(
                f"{column[row]:.10g} in line {cells.lines[row]}" for row in sorted(outlier_rows[:MAX_LISTED_OUTLIERS])
            )
            suffix = (
                f" and {len(outlier_rows) - MAX_LISTED_OUTLIERS} more"
                if len(outlier_rows) > MAX_LISTED_OUTLIERS
                else ""
            )
            yield (
                f"{Path(cells.path).name}, column {name!r}: {listing}{suffix} is far outside the rest, which runs from "
                f"{inliers.min():.6g} to {inliers.max():.6g}. If that marks a missing value, remove the row."
            )
