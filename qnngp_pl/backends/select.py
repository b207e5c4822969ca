"""Lookup of backends, providers and chips by name. Qiskit is imported only if one needs it."""

import math
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from qnngp_pl.backends.base import Backend
from qnngp_pl.backends.registry import BACKEND_REGISTRY, DEFAULT_PROVIDER_CLASS
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip

if TYPE_CHECKING:
    from qnngp_pl.backends.remote.provider import Provider


def chip(name: str | Chip, account: str | None = None) -> Chip:
    """Return a chip's calibration, which gives circuits their layout and simulators their noise. Reading one is free.

    Args:
        name: a snapshot bundled with IBM's client ("fake_fez"), or a QPU ("ibm_fez") for today's calibration
        account: the name of a saved IBM account, if not the default

    Example:
        >>> len(qg.chip("fake_fez").qubits)
        156
    """
    if isinstance(name, Chip):
        return name
    if not isinstance(name, str):
        raise InputError(f"backend must be a name such as 'fake_fez' or 'ibm_fez', or a Chip, got {name!r}")
    return resolve_name(DEFAULT_PROVIDER_CLASS)(name, account).fetch_chip()


def create_provider(device: Mapping[str, Any], job_directory: Path = Path()) -> Provider[Any]:
    """Create the provider for the ``device`` section of a config. A simulator gets the default provider."""
    provider_class = resolve_name(BACKEND_REGISTRY[device["name"]].provider_class or DEFAULT_PROVIDER_CLASS)
    qpu_name = device["backend"] or ""
    max_qpu_seconds = device["max_qpu_seconds"] or math.inf
    return provider_class(qpu_name, device["account"], max_qpu_seconds, device["twirling"], job_directory)


def create_backend(name: str, chip: Chip | None, seed: int | None, **paid_options: object) -> Backend:
    """Create the backend ``name`` of ``BACKEND_REGISTRY``. Only a paid backend receives ``paid_options``."""
    if name not in BACKEND_REGISTRY:
        raise InputError(f"there is no backend {name!r}; choose one of {', '.join(BACKEND_REGISTRY)}")
    registry_entry = BACKEND_REGISTRY[name]
    backend_class = resolve_name(registry_entry.backend_class)
    return backend_class(chip, seed, **(paid_options if registry_entry.capabilities.is_paid else {}))
