"""Coloring of angles, so that angles of one color can be shifted in the same circuit."""

import numpy as np
from scipy import sparse

NO_COLOR = -1
"""The color of a column that affects no term, and so needs no shift."""


def color_columns(dependencies: sparse.csr_array) -> np.ndarray:
    """Return a color for each column of a 0/1 matrix, such that no row holds a color twice.

    Greedy in smallest-last order (Matula and Beck), which is optimal on chains.

    Args:
        dependencies: The columns that each term depends on, of shape (terms, columns).

    Returns:
        Colors counted from 0, of shape (columns,). An empty column has ``NO_COLOR``.
    """
    conflicts = (dependencies.T @ dependencies).tocsr()
    offsets = conflicts.indptr.tolist()
    colors = np.full(dependencies.shape[1], NO_COLOR)
    for column in reversed(_compute_removal_order(conflicts)):
        neighbors = conflicts.indices[offsets[column] : offsets[column + 1]]
        used_colors = set(colors[neighbors].tolist())
        free_color = 0
        while free_color in used_colors:
            free_color += 1
        colors[column] = free_color
    return colors


def _compute_removal_order(conflicts: sparse.csr_array) -> list[int]:
    """Return the columns in the order of repeatedly removing one with the fewest remaining conflicts.

    A column conflicts with itself, so degree 0 marks those that are empty or already removed.
    """
    offsets = conflicts.indptr.tolist()
    degrees = np.diff(conflicts.indptr).tolist()
    # Dictionaries serve as ordered sets, which fixes how ties are broken.
    columns_by_degree: list[dict[int, None]] = [{} for _ in range(max(degrees, default=0) + 1)]
    for column, degree in enumerate(degrees):
        columns_by_degree[degree][column] = None

    order = []
    min_degree = 1
    for _ in range(len(degrees) - len(columns_by_degree[0])):
        # One removal lowers no degree by more than 1.
        min_degree = max(min_degree - 1, 1)
        while not columns_by_degree[min_degree]:
            min_degree += 1
        column, _ = columns_by_degree[min_degree].popitem()
        order.append(column)
        degrees[column] = 0
        for neighbor in conflicts.indices[offsets[column] : offsets[column + 1]].tolist():
            degree = degrees[neighbor]
            if degree:
                del columns_by_degree[degree][neighbor]
                columns_by_degree[degree - 1][neighbor] = None
                degrees[neighbor] = degree - 1
    return order
