"""The sizes of light cones that the paper's theorems are stated in."""

from typing import NamedTuple

import numpy as np


class Cones(NamedTuple):
    """The sizes of an ansatz's light cones (section 2.3 of the paper). Get them from ``Ansatz.cones``.

    An *output* here is one term of the network's observables, such as a qubit's ``<O_k>``.

    Attributes:
        future: ``|M_i|``, the number of outputs that weight i can affect. Shape (P,).
        past: ``|N_k|``, the number of weights that can affect output k. Shape (outputs,).
        widths: The number of qubits in the cone of output k. Shape (outputs,).

    Example:
        The cones of a chain do not grow with its width:

        >>> for qubits in (10, 100):
        ...     cones = qg.brick_wall(qubits, layers=3).cones
        ...     print(cones.max_future, cones.max_past, cones.max_width)
        4 7 4
        4 7 4
    """

    future: np.ndarray
    past: np.ndarray
    widths: np.ndarray

    @property
    def max_future(self) -> int:
        """``|M|``, the maximum number of outputs that one weight can affect."""
        return int(self.future.max())

    @property
    def max_past(self) -> int:
        """``|N|``, the maximum number of weights that can affect one output."""
        return int(self.past.max())

    @property
    def max_width(self) -> int:
        """The maximum number of qubits in one output's cone."""
        return int(self.widths.max())

    def sigma(self, r: int) -> float:
        """Return the paper's ``Σ_r = Σ_i |M_i|^r``, a sum over the weights."""
        return float(np.sum(self.future.astype(float) ** r))
