"""The backends that a config can name. Importing this module loads none of them, so configs are checked at once."""

from typing import NamedTuple


class BackendCapabilities(NamedTuple):
    """The features that a backend supports. Callers check these, and never its name or class.

    Attributes:
        has_exact_values: it gives values without shots
        has_exact_derivatives: ``Backend.compute_derivatives`` returns derivatives in one pass, without shifted circuits
        is_parallel: several threads may call it concurrently, with a speedup
        has_shot_approximation: above the threshold of a ``ShotApproximationRule``, it may rescale fewer shots
        is_paid: execution is billed. Such a backend takes a cap and a job directory, is called with few large
            requests, and has a ``provider``
    """

    has_exact_values: bool = False
    has_exact_derivatives: bool = False
    is_parallel: bool = False
    has_shot_approximation: bool = False
    is_paid: bool = False


class RegistryEntry(NamedTuple):
    """A backend's ``capabilities``, and its classes as "module:name". Only a paid backend has a ``provider_class``."""

    backend_class: str
    capabilities: BackendCapabilities
    provider_class: str | None = None


BACKEND_REGISTRY = {
    "lightcone": RegistryEntry(
        "qnngp_pl.backends.lightcone:LightConeBackend",
        BackendCapabilities(
            has_exact_values=True, has_exact_derivatives=True, is_parallel=True, has_shot_approximation=True
        ),
    ),
    "aer": RegistryEntry("qnngp_pl.backends.aer:AerBackend", BackendCapabilities(has_exact_values=True)),
    "ibm": RegistryEntry(
        "qnngp_pl.backends.ibm.backend:IBMBackend",
        BackendCapabilities(is_paid=True),
        "qnngp_pl.backends.ibm.provider:IBMProvider",
    ),
}

DEFAULT_PROVIDER_CLASS = "qnngp_pl.backends.ibm.provider:IBMProvider"
"""The provider of a simulator's calibration, and of the prices in its plan."""

SNAPSHOT_PREFIX = "fake_"
"""The name prefix of the calibration snapshots that are bundled with IBM's client."""
