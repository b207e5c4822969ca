"""Layouts for several copies of a narrow circuit on one chip, with an idle qubit between any two copies."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip, QubitPair
from qnngp_pl.hardware.layout import find_layout, find_longest_path

type Layout = tuple[int, ...]
"""The physical qubit of each qubit of one copy of a circuit."""


def _include_neighbors(chip: Chip, physical_qubits: Sequence[int]) -> set[int]:
    """Return ``physical_qubits`` together with every qubit that a coupler joins to one of them."""
    adjacent_couplers = [
        coupler for coupler in chip.couplers if coupler.first in physical_qubits or coupler.second in physical_qubits
    ]
    return {*physical_qubits, *(index for coupler in adjacent_couplers for index in (coupler.first, coupler.second))}


def _extend_layouts(
    chip: Chip, qubit_count: int, pairs: tuple[QubitPair, ...], initial_layouts: list[Layout]
) -> list[Layout]:
    """Extend ``initial_layouts`` greedily with the best layout on the unblocked qubits, until no more fits."""
    layouts = list(initial_layouts)
    with suppress(InputError):
        while True:
            blocked_qubits = _include_neighbors(chip, [index for layout in layouts for index in layout])
            calibrations = [
                qubit._replace(error=1.0) if index in blocked_qubits else qubit
                for index, qubit in enumerate(chip.qubits)
            ]
            layouts.append(find_layout(replace(chip, qubits=tuple(calibrations)), qubit_count, pairs))
    return layouts


def _split_longest_path(chip: Chip, qubit_count: int) -> list[Layout]:
    """Split the chip's longest path into chains of ``qubit_count`` qubits. A greedy choice would fragment the chip."""
    path = find_longest_path(chip)
    layouts = []
    blocked_qubits: set[int] = set()
    for start in range(len(path) - qubit_count + 1):
        physical_qubits = tuple(path[start : start + qubit_count])
        if blocked_qubits.isdisjoint(physical_qubits):
            layouts.append(physical_qubits)
            blocked_qubits |= _include_neighbors(chip, physical_qubits)
    return layouts


def find_disjoint_layouts(chip: Chip, qubit_count: int, pairs: tuple[QubitPair, ...]) -> list[Layout]:
    """Return as many layouts of a circuit as the search finds, no two of which share a qubit or a coupler.

    Args:
        chip: The chip to fill.
        qubit_count: The number of qubits in the circuit.
        pairs: The pairs of its qubits that share a gate.

    Raises:
        InputError: If not even one copy fits.
    """
    initial_candidates = [[find_layout(chip, qubit_count, pairs)]]
    if set(pairs) <= set(pairwise(range(qubit_count))):
        initial_candidates.append(_split_longest_path(chip, qubit_count))
    return max(
        (_extend_layouts(chip, qubit_count, pairs, initial_layouts) for initial_layouts in initial_candidates), key=len
    )
