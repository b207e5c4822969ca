"""Inference of which weights rotate which gates of a traced circuit, and by what factors."""

from collections.abc import Callable, Iterable, Sequence
from math import isqrt
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from qnngp_pl.circuits.coloring import color_columns
from qnngp_pl.circuits.graph_encoding import ANGLE_TOLERANCE, is_angle_different
from qnngp_pl.importers.tracing import CircuitTrace, format_operation
from qnngp_pl.utils.arrays import Tensor

type DisplacementFunction = Callable[[np.ndarray], Sequence[Tensor] | np.ndarray]
"""Maps flat weights to their displacement of each part's angle, at one input."""

type WeightUse = tuple[int, int, bool, bool, bool]
"""A part and a weight's slot; whether the gate has several qubits, the factor depends on x, and it is not just ±1."""


class WeightLinks(NamedTuple):
    """Link j states that the weight at flat index ``slots[j]`` rotates part ``parts[j]``. ``parts`` is sorted.

    Weights with the same entry in ``colors`` share no part, so one trace determines all their factors.
    """

    parts: np.ndarray
    slots: np.ndarray
    colors: np.ndarray

    @classmethod
    def from_pairs(cls, parts: np.ndarray, slots: np.ndarray) -> Self:
        """Create the links between ``parts`` and ``slots``, and color their weights."""
        if not len(parts):
            return cls(parts, slots, slots)
        return cls(
            parts, slots, color_columns(sparse.csr_array((np.ones(len(parts), np.int32), (parts, slots))))[slots]
        )

    def compute_factors(self, compute_displacement: DisplacementFunction, weight_count: int) -> list[Tensor]:
        """Return each link's factor, in the framework of the input, for a circuit of ``weight_count`` weights."""
        displacements_by_color = {}
        for color in set(self.colors.tolist()):
            weights = np.zeros(weight_count)
            weights[self.slots[self.colors == color]] = 1
            displacements_by_color[color] = compute_displacement(weights)
        return [
            displacements_by_color[color][part]
            for color, part in zip(self.colors.tolist(), self.parts.tolist(), strict=True)
        ]

    def compute_displacements(
        self, factors: Sequence[float] | np.ndarray, weights: np.ndarray, part_count: int
    ) -> np.ndarray:
        """Return the displacement by ``weights`` of the angle of each of ``part_count`` parts."""
        return np.bincount(self.parts, np.multiply(factors, weights.ravel()[self.slots]), part_count).astype(float)


class WeightRoles(NamedTuple):
    """All ``links`` of a circuit with their ``factors``, and why it is outside the layer-qubit form, if it is."""

    links: WeightLinks
    factors: np.ndarray
    reason: str = ""


class ProbeResponses(NamedTuple):
    """The displacement of each part's angle by two sets of weights.

    Attributes:
        marker_weights: Strictly increasing weights, so that a displacement identifies its weight.
        marker_displacements: The displacements by ``marker_weights``.
        random_weights: Generic weights.
        random_displacements: The displacements by ``random_weights``.
        is_data_dependent: Whether each part's displacement depends on the input.
        angle_magnitudes: The magnitude of each part's angle at zero weights, which determines its rounding error.
    """

    marker_weights: np.ndarray
    marker_displacements: np.ndarray
    random_weights: np.ndarray
    random_displacements: np.ndarray
    is_data_dependent: np.ndarray
    angle_magnitudes: np.ndarray

    def find_mismatched_parts(self, roles: WeightRoles) -> np.ndarray:
        """Return the indices of the parts whose displacements differ from those that ``roles`` predicts."""
        predicted = [
            roles.links.compute_displacements(roles.factors, weights, len(self.angle_magnitudes))
            for weights in (self.marker_weights, self.random_weights)
        ]
        return np.flatnonzero(
            is_angle_different(
                np.array([self.marker_displacements, self.random_displacements]),
                np.array(predicted),
                self.angle_magnitudes,
            ).any(axis=0)
        )


def describe_weight_sharing(
    uses: Iterable[WeightUse], format_part: Callable[[int], str], format_weight: Callable[[int], str]
) -> str:
    """Return why ``uses`` are outside the layer-qubit form, or "" if each weight rotates one qubit once."""
    first_parts: dict[int, int] = {}
    for part, slot, is_entangling, is_data_dependent, is_scaled in uses:
        if is_entangling:
            return f"{format_part(part)} is a trainable two-qubit gate"
        if is_data_dependent:
            return f"{format_part(part)} multiplies a weight by the data"
        if is_scaled:
            return f"{format_part(part)} has an angle that is not one weight, unscaled"
        if first_parts.setdefault(slot, part) != part:
            return f"{format_part(part)} shares {format_weight(slot)} with {format_part(first_parts[slot])}"
    return ""


def infer_unshared_roles(trace: CircuitTrace, responses: ProbeResponses) -> WeightRoles:
    """Infer the roles, assuming that each trainable angle is ± one weight. Otherwise only ``reason`` is valid."""
    marker_weights = responses.marker_weights.ravel()
    max_displacement = np.maximum(np.abs(responses.marker_displacements), np.abs(responses.random_displacements))
    parts = np.flatnonzero(responses.is_data_dependent | (max_displacement > ANGLE_TOLERANCE))
    midpoints = (marker_weights[1:] + marker_weights[:-1]) / 2
    slots = np.searchsorted(midpoints, np.abs(responses.marker_displacements[parts]))
    roles = WeightRoles(
        WeightLinks(parts, slots, np.zeros_like(parts)), np.where(responses.marker_displacements[parts] > 0, 1.0, -1.0)
    )

    mismatched_parts = set(responses.find_mismatched_parts(roles).tolist())
    uses = (
        (part, slot, len(trace.sources[part].wires) > 1, responses.is_data_dependent[part], part in mismatched_parts)
        for part, slot in zip(parts.tolist(), slots.tolist(), strict=True)
    )

    def format_weight(slot: int) -> str:
        return f"weights[{', '.join(map(str, np.unravel_index(slot, responses.marker_weights.shape)))}]"

    return roles._replace(
        reason=describe_weight_sharing(uses, lambda part: format_operation(trace.sources[part]), format_weight)
    )


def _find_candidate_links(
    displacement_functions: Sequence[DisplacementFunction], marker_weights: np.ndarray
) -> WeightLinks:
    """Return a superset of the true links, by arranging the weights in a square and probing each row and column."""
    side_length = isqrt(len(marker_weights) - 1) + 1

    def probe_groups(groups: np.ndarray) -> sparse.csr_array:
        """Return whether each slot's group displaces each part, in shape (parts, slots)."""
        by_group = [
            np.abs(
                [
                    compute_displacement(marker_weights * (groups == group))
                    for compute_displacement in displacement_functions
                ]
            ).max(axis=0)
            > ANGLE_TOLERANCE
            for group in range(groups.max() + 1)
        ]
        return sparse.csr_array(np.transpose(by_group))[:, groups]

    rows, columns = np.divmod(np.arange(len(marker_weights)), side_length)
    return WeightLinks.from_pairs(*(probe_groups(rows) * probe_groups(columns)).sorted_indices().nonzero())


def infer_linear_roles(
    displacement_functions: Sequence[DisplacementFunction], marker_weights: np.ndarray, reason: str
) -> WeightRoles:
    """Infer the roles of shared, scaled or summed weights. Factors are those of ``displacement_functions[0]``."""
    candidates = _find_candidate_links(displacement_functions, marker_weights.ravel())
    factors = np.array(
        [
            candidates.compute_factors(compute_displacement, marker_weights.size)
            for compute_displacement in displacement_functions
        ],
        float,
    )
    is_nonzero = np.abs(factors).max(axis=0, initial=0) > ANGLE_TOLERANCE
    return WeightRoles(
        WeightLinks.from_pairs(candidates.parts[is_nonzero], candidates.slots[is_nonzero]),
        factors[0, is_nonzero],
        reason,
    )
