"""The pairs of inputs at which kernels are evaluated, and the table that holds a kernel's values there.

A *table* has the shape (rows, outputs, columns + 1, outputs). Its last column pairs each row's input with itself, so
that a rectangular block comes with the variances that a prediction needs.
"""

from typing import NamedTuple, Self

import numpy as np

MAX_CHUNK_ENTRIES = 2**22
"""The maximum number of table entries per chunk, which bounds the size of temporary arrays."""


class InputPairs(NamedTuple):
    """All pairs of an input in ``rows`` and one in ``columns``, for a network with ``output_count`` outputs."""

    rows: range
    columns: range
    output_count: int

    @property
    def is_square(self) -> bool:
        """Whether the rows and the columns are the same inputs."""
        return self.rows == self.columns

    @property
    def table_shape(self) -> tuple[int, int, int, int]:
        """The shape of a table: (rows, outputs, columns + 1, outputs)."""
        return len(self.rows), self.output_count, len(self.columns) + 1, self.output_count

    @property
    def distinct_pair_count(self) -> int:
        """The number of pairs to evaluate, counting symmetric pairs once in a square table."""
        row_count = len(self.rows)
        return row_count * (row_count + 1) // 2 if self.is_square else row_count * (len(self.columns) + 1)

    def split_rows(self) -> list[slice]:
        """Return consecutive slices of the rows, each with about ``MAX_CHUNK_ENTRIES`` pairs."""
        chunk_row_count = max(1, MAX_CHUNK_ENTRIES // (len(self.columns) + 1))
        return [slice(start, start + chunk_row_count) for start in range(0, len(self.rows), chunk_row_count)]

    def select_rows(self, values: np.ndarray) -> np.ndarray:
        """Return the part of ``values``, of shape (..., inputs), that belongs to the rows."""
        return values[..., self.rows.start : self.rows.stop]

    def add_products(
        self, table: np.ndarray, left: np.ndarray, right: np.ndarray, output_indices: tuple[int, int]
    ) -> None:
        """Add ``Σ_k left[k, a] right[k, b]`` to ``table`` at ``output_indices``. Both factors are (terms, inputs)."""
        output_table = table[:, output_indices[0], :, output_indices[1]]
        right_columns = right[:, self.columns.start : self.columns.stop]
        for rows in self.split_rows():
            output_table[rows, :-1] += self.select_rows(left)[:, rows].T @ right_columns
        output_table[:, -1] += np.einsum("ka,ka->a", self.select_rows(left), self.select_rows(right))

    def get_matrix(self, table: np.ndarray) -> np.ndarray:
        """Return a view of ``table`` as a matrix of shape (row inputs times outputs, column inputs times outputs)."""
        return table[:, :, :-1].reshape(len(self.rows) * self.output_count, -1, copy=False)

    def get_diagonal(self, table: np.ndarray) -> np.ndarray:
        """Return the entry of ``table`` for each output at each row input with itself."""
        return np.diagonal(table[:, :, -1], axis1=1, axis2=2).ravel()


class KernelTables(NamedTuple):
    """The kernels of N·f, without its constants.

    Attributes:
        mean: The mean at the rows, of shape (rows, outputs).
        covariance: The table of the covariance.
        ntk: The table of the mean product of the gradients.
    """

    mean: np.ndarray
    covariance: np.ndarray
    ntk: np.ndarray

    @classmethod
    def allocate_zeros(cls, input_pairs: InputPairs) -> Self:
        """Allocate zero-filled tables for ``input_pairs``."""
        return cls(
            np.zeros(input_pairs.table_shape[:2]), np.zeros(input_pairs.table_shape), np.zeros(input_pairs.table_shape)
        )
