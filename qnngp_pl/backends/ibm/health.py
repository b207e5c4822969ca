"""Checks that the qubits and couplers of a layout are still operational."""

from collections.abc import Collection, Iterable

from qnngp_pl.backends.remote.job_store import describe_parts
from qnngp_pl.backends.remote.service import RESUME_HINT
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.noise import find_circuit_layout
from qnngp_pl.exceptions import Stopped
from qnngp_pl.hardware.chip import MAX_COUPLER_ERROR, Chip, sort_pair


def _find_used_parts(circuits: Iterable[Circuit], chip: Chip) -> set[tuple[int, ...]]:
    """Return the physical qubits, as (5,), and the couplers, as (3, 4), that the circuits use."""
    parts: set[tuple[int, ...]] = set()
    for circuit in circuits:
        physical_qubits = find_circuit_layout(circuit, chip)
        parts.update((qubit,) for qubit in physical_qubits)
        parts.update(sort_pair(physical_qubits[a], physical_qubits[b]) for a, b in circuit.pairs)
    return parts


def _format_part(part: tuple[int, ...]) -> str:
    return "-".join(map(str, part))


def _has_failed(part: tuple[int, ...], chip: Chip) -> bool:
    if len(part) == 1:
        return part[0] not in chip.working_qubits
    return not chip.couples(*part) or chip.coupler_error(*part) > MAX_COUPLER_ERROR


def find_failed_parts(circuits: Iterable[Circuit], planned_chip: Chip, current_chip: Chip) -> list[str]:
    """Return the used qubits, as "5", and couplers, as "3-4", that have failed since ``planned_chip``."""
    parts = sorted(_find_used_parts(circuits, planned_chip), key=lambda part: (len(part), part))
    return [
        _format_part(part) for part in parts if _has_failed(part, current_chip) and not _has_failed(part, planned_chip)
    ]


def check_operational(circuits: Iterable[Circuit], chip: Chip, non_operational_parts: set[str]) -> None:
    """Raise ``Stopped`` if a circuit uses one of ``non_operational_parts``. IBM would queue, then fail it."""
    used_parts = set(map(_format_part, _find_used_parts(circuits, chip)))
    if parts := sorted(used_parts & non_operational_parts):
        raise Stopped(
            f"{describe_parts(parts)} of the layout is not operational on {chip.name}, and nothing was sent. IBM fails "
            f"such a job, so accept_failed does not apply. {RESUME_HINT} once it is back, "
            "or use a new directory for a new "
            "layout"
        )


def check_failed_parts_accepted(
    failed_part_names: list[str], accepted_part_names: Collection[str], qpu_name: str
) -> None:
    """Raise ``Stopped`` if one of ``failed_part_names`` is not in ``accepted_part_names``."""
    if unaccepted_parts := [part for part in failed_part_names if part not in accepted_part_names]:
        raise Stopped(
            f"{describe_parts(unaccepted_parts)} of the layout is down in {qpu_name}'s latest calibration, and nothing "
            f"was sent. {RESUME_HINT} once it is back. To continue on this layout, set accept_failed to "
            f"[{', '.join(failed_part_names)}]: the audit then fits their errors, and the report lists them"
        )
