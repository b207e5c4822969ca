"""Duplicated training rows, and how they differ from independent observations that happen to be equal.

Validation must leave out a row's duplicates with it, or it rewards interpolating the noise. It must not leave out all
equal rows of a category, or the category's 1s are predicted from its 0s.
"""

import math

import numpy as np
from scipy import sparse, spatial

from qnngp_pl.statistics.scaling import Scaling

MAX_DUPLICATE_DISTANCE = 0.03
"""The largest root mean square difference between near duplicates, in standard deviations of the columns."""

MIN_GAP_RATIO = 8
"""A row's near duplicates are at least this many times closer to it than any other row."""

MAX_SEARCH_DIMENSIONS = 6
"""More columns are projected at random onto this many, since a k-d tree takes quadratic time in many dimensions."""

MAX_NEAR_DUPLICATES = 32
QUERY_CHUNK_ROWS = 20_000

MAX_DISCRETE_LABELS = 10
"""This many distinct labels always count as discrete. More do if each occurs in two distinct rows on average."""

MIN_CONFLICT_FRACTION = 0.1
"""If this fraction of the repeated inputs has several discrete labels, equal rows are independent observations."""

MAX_CONTINGENCY_CELLS = 32
MIN_ROWS_PER_CELL = 5
"""A contingency table has few distinct inputs (cells), with at least this many rows each on average."""

RETAINED_ROWS_PER_CELL = 50
"""A contingency table keeps this many rows per cell, even if all its counts have a common factor."""


def _assign_row_ids(rows: np.ndarray) -> np.ndarray:
    """Return an index for each row that equal rows share, counting in the order of first occurrence."""
    _, first_indices, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_indices))[inverse.ravel()]


def get_first_rows(groups: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each group."""
    return np.unique(groups, return_index=True)[1]


def _group_near_duplicates(rows: np.ndarray) -> np.ndarray:
    """Return a group index for each row. A group's rows are equal, or far closer to each other than to the rest."""
    row_ids = _assign_row_ids(rows)
    distinct_rows = rows[get_first_rows(row_ids)]
    points = Scaling.from_columns(distinct_rows).transform(distinct_rows) / math.sqrt(rows.shape[1])
    if rows.shape[1] > MAX_SEARCH_DIMENSIONS:
        projection = np.random.default_rng(0).normal(size=(rows.shape[1], MAX_SEARCH_DIMENSIONS))
        points = points @ (projection / np.linalg.norm(projection, axis=1, keepdims=True))
    tree = spatial.KDTree(points)
    nearest_distances = tree.query(points, 2, distance_upper_bound=MAX_DUPLICATE_DISTANCE)[0][:, 1]
    candidates = np.flatnonzero(np.isfinite(nearest_distances))
    representatives = np.arange(len(points))
    for start in range(0, len(candidates), QUERY_CHUNK_ROWS):
        chunk = candidates[start : start + QUERY_CHUNK_ROWS]
        distances, neighbors = tree.query(
            points[chunk], MAX_NEAR_DUPLICATES + 1, distance_upper_bound=MIN_GAP_RATIO * MAX_DUPLICATE_DISTANCE
        )
        neighbor_distances, next_distances = distances[:, :-1], distances[:, 1:]
        is_near = neighbor_distances <= MAX_DUPLICATE_DISTANCE
        precedes_gap = is_near & (next_distances >= MIN_GAP_RATIO * neighbor_distances)
        group_radii = np.max(neighbor_distances, axis=1, where=precedes_gap, initial=0, keepdims=True)
        is_duplicate = neighbor_distances <= group_radii
        representatives[chunk] = np.min(neighbors[:, :-1], axis=1, where=is_duplicate, initial=len(points))
    return _assign_row_ids(representatives)[row_ids]


def _has_discrete_labels(labels: np.ndarray, distinct_row_count: int) -> bool:
    """Return whether ``labels`` has few distinct values, in absolute terms or for ``distinct_row_count`` rows."""
    return len(np.unique(labels, axis=0)) <= max(MAX_DISCRETE_LABELS, distinct_row_count / 2)


def _has_label_conflicts(inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether repeated inputs often differ in their discrete labels, which duplication cannot cause."""
    first_rows = get_first_rows(groups)
    cells = _assign_row_ids(inputs[first_rows])
    conflict_count = np.sum(np.bincount(cells) > 1)
    repeated_count = np.sum(np.bincount(cells[groups]) > 1)
    is_frequent = conflict_count > MIN_CONFLICT_FRACTION * repeated_count
    return bool(is_frequent and _has_discrete_labels(labels[first_rows], len(first_rows)))


def _is_contingency_table(inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether the rows are counts over a few categories."""
    cells = np.unique(inputs, axis=0)
    if len(cells) > max(MAX_CONTINGENCY_CELLS, inputs.shape[1] + 1) or len(inputs) < MIN_ROWS_PER_CELL * len(cells):
        return False
    if groups.max() + 1 > len(cells):
        return _has_label_conflicts(inputs, labels, groups)
    return all(len(np.unique(column)) <= max(3, len(cells) / 2) for column in cells.T)


def group_duplicates(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a group index for each row, shared by the rows that validation must leave out together."""
    labels = labels.reshape(len(inputs), -1)
    groups = _group_near_duplicates(np.hstack([inputs, labels]))
    are_independent = _has_label_conflicts(inputs, labels, groups) or _is_contingency_table(inputs, labels, groups)
    return np.arange(len(inputs)) if are_independent else groups


def _select_reduced_groups(groups: np.ndarray, min_row_count: int) -> np.ndarray:
    """Return row indices that divide the group sizes by their common factor, down to ``min_row_count`` rows."""
    sizes = np.bincount(groups)
    reduced_sizes = sizes // np.gcd.reduce(sizes)
    retained_sizes = np.minimum(sizes, reduced_sizes * math.ceil(min_row_count / reduced_sizes.sum()))
    order = np.argsort(groups, kind="stable")
    ranks = np.arange(len(groups)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order[ranks < retained_sizes[groups[order]]]


def select_unrepeated_rows(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the row indices of one copy of a table that is repeated as a whole, exactly or with rounding."""
    labels = labels.reshape(len(inputs), -1)
    rows = np.hstack([inputs, labels])
    row_ids = _assign_row_ids(rows)
    if _is_contingency_table(inputs, labels, row_ids):
        return _select_reduced_groups(row_ids, RETAINED_ROWS_PER_CELL * len(np.unique(inputs, axis=0)))
    if row_ids.max() == 0:
        return np.arange(len(rows))
    selected = _select_reduced_groups(row_ids, 1)
    return selected[_select_reduced_groups(_group_near_duplicates(rows[selected]), 1)]


def build_group_averager(groups: np.ndarray) -> sparse.csr_array:
    """Build the matrix of shape (groups, rows) that averages the rows of each group."""
    return sparse.csr_array((1 / np.bincount(groups)[groups], (groups, np.arange(len(groups)))))
