"""The raw shots of a run, with the weights at which they were measured."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from qnngp_pl.backends.base import RawShots

type ShotKind = Literal["measurement", "outputs", "shifted"]
"""All inputs for the verdict; the training inputs for a step's residual; or their shifted circuits."""

SHOT_KINDS: tuple[ShotKind, ...] = ("measurement", "outputs", "shifted")
"""The kinds, in the order in which a step runs them."""


class ShotRecord(NamedTuple):
    """The shots of one kind for a range of consecutive networks at one step.

    Attributes:
        step: the number of completed training steps
        kind: the purpose of the shots
        first_network: the index of the first network
        weights: the filled slots, in shape (networks, P)
        packed_bits: as in ``RawShots``, in shape (networks, inputs, shifts, shots, bytes). Shifted circuits are ordered
            by color, first +π/2 and then -π/2. The other kinds have one shift, of zero
        job_ids: the id of each circuit's job, or "" on a simulator, in shape (networks, inputs, shifts)
    """

    step: int
    kind: ShotKind
    first_network: int
    weights: np.ndarray
    packed_bits: np.ndarray
    job_ids: np.ndarray

    @classmethod
    def from_raw_shots(
        cls, step: int, kind: ShotKind, first_network: int, weights: np.ndarray, shots_by_shift: Sequence[RawShots]
    ) -> Self:
        """Build a record from a backend's ``shots_by_shift``, which have a row for each network and input."""
        packed_bits, job_ids = (np.stack(arrays, axis=1) for arrays in zip(*shots_by_shift, strict=True))
        shape = (len(weights), -1, len(shots_by_shift))
        return cls(
            step,
            kind,
            first_network,
            weights,
            packed_bits.reshape(*shape, *packed_bits.shape[2:]),
            job_ids.reshape(shape),
        )

    @property
    def network_indices(self) -> np.ndarray:
        """The index of each network in the ensemble."""
        return self.first_network + np.arange(len(self.weights))

    def truncate_networks(self, network_count: int) -> Self:
        """Return the record restricted to the networks whose index is below ``network_count``."""
        selected = slice(network_count - self.first_network)
        return self._replace(
            weights=self.weights[selected], packed_bits=self.packed_bits[selected], job_ids=self.job_ids[selected]
        )
