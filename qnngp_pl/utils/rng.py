"""Random streams addressed by coordinates, so that no result depends on chunking, threads or resuming."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np


class MixRound(NamedTuple):
    """One round of SplitMix64's output function: ``word = (word ^ (word >> shift)) * factor``, modulo 2⁶⁴.

    Attributes:
        shift: The right shift in bits.
        factor: An odd multiplier, so that the round is invertible.
    """

    shift: int
    factor: int


SPLITMIX_STEP = 0x9E3779B97F4A7C15
"""The step of SplitMix64's counter: 2⁶⁴ over the golden ratio. It is odd, so the counter visits every 64-bit word."""

SPLITMIX_ROUNDS = (
    MixRound(shift=30, factor=0xBF58476D1CE4E5B9),
    MixRound(shift=27, factor=0x94D049BB133111EB),
    MixRound(shift=31, factor=1),
)
"""The standard rounds of SplitMix64. The last only shifts."""


class StreamPurpose(IntEnum):
    """The purpose of a stream, used as one of its coordinates. Changing a value changes every seeded result.

    Attributes:
        WEIGHTS: The networks' initial weights.
        ENCODING: The frequencies of a family's encoding gates.
        KERNEL: The networks from which the theory estimates a kernel or the shot noise.
        GRADIENT: The shots of a training step.
        PILOT: The separate shots from which a training step chooses its shot counts.
        MEASUREMENT: The shots of the outputs that a run tests.
        DEVICE: The shots of a call that takes its stream from the device.
        SPLIT: The division of a data file into training and test rows.
        FAULTS: The faults that a rehearsal injects.
    """

    WEIGHTS = 0
    ENCODING = 1
    KERNEL = 2
    GRADIENT = 3
    PILOT = 4
    MEASUREMENT = 5
    DEVICE = 6
    SPLIT = 7
    FAULTS = 8


def mix_bits(words: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's output function, a bijection of ``uint64`` that decorrelates consecutive counters."""
    for shift, factor in SPLITMIX_ROUNDS:
        words = words ^ (words >> np.uint64(shift))
        words = words * np.uint64(factor)
    return words


@dataclass(frozen=True)
class RandomStream:
    """The address of a sequence of random numbers. It has no state: the same address always gives the same numbers.

    Attributes:
        seed: The user's seed.
        coordinates: Which of that seed's independent streams this is, such as a purpose and a step.
    """

    seed: int
    coordinates: tuple[int, ...] = ()

    def derive_child(self, *coordinates: int) -> RandomStream:
        """Return the independent stream whose coordinates are this one's followed by ``coordinates``."""
        return RandomStream(self.seed, (*self.coordinates, *map(int, coordinates)))

    def _create_seed_sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=self.coordinates)

    def create_generator(self) -> np.random.Generator:
        """Return a new generator at the start of the stream."""
        return np.random.default_rng(self._create_seed_sequence())

    def generate_row_keys(self, first_row: int, row_count: int) -> np.ndarray:
        """Return ``uint64`` keys for ``row_count`` rows from ``first_row`` on. A key does not depend on the batch."""
        origin = self._create_seed_sequence().generate_state(1, np.uint64)
        rows = np.arange(first_row, first_row + row_count, dtype=np.uint64)
        return mix_bits(origin + rows * np.uint64(SPLITMIX_STEP))


def generate_row_uniforms(keys: np.ndarray, count: int) -> np.ndarray:
    """Return ``count`` uniform numbers in (0, 1) per row key, independent of those that the row's shots use."""
    words = mix_bits(mix_bits(~keys)[:, None] + np.arange(count, dtype=np.uint64) * np.uint64(SPLITMIX_STEP))
    return ((words >> np.uint64(12)) + 0.5) * 2.0**-52
