"""Helpers for the arrays of every PennyLane interface: NumPy, autograd, torch and JAX."""

import sys
from typing import Any

import numpy as np

type Tensor = Any
"""A number or an array of any framework, which may be carrying a derivative."""


def get_framework(value: Tensor) -> str:
    """Return the name of the package that defines the type of ``value``, such as "torch" or "jax"."""
    for package, base_class in (("torch", "Tensor"), ("jax", "Array")):
        if package in sys.modules and isinstance(value, getattr(sys.modules[package], base_class)):
            return package
    return type(value).__module__.partition(".")[0]


def is_traced(value: Tensor) -> bool:
    """Return whether a framework traces ``value`` to differentiate, compile or vectorize it.

    A traced value must never be converted to a constant, which would silently set its derivative to zero.
    """
    if isinstance(value, float | int):
        return False
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    package = get_framework(value)
    if package == "torch":
        return _is_traced_by_torch(value)
    if package == "jax":
        return isinstance(value, sys.modules["jax"].core.Tracer)
    return package == "autograd"


def _is_traced_by_torch(value: Tensor) -> bool:
    torch = sys.modules["torch"]
    if value.requires_grad or torch.func.debug_unwrap(value, recurse=False) is not value:
        return True
    return torch.autograd.forward_ad.unpack_dual(value).tangent is not None


def to_numpy(value: Tensor) -> np.ndarray:
    """Convert ``value``, which must not be traced, to a NumPy array."""
    if get_framework(value) == "torch":
        return np.asarray(value.resolve_conj().cpu().numpy())
    return np.asarray(value)


def is_mutable(value: Tensor) -> bool:
    """Return whether the memory behind ``value`` may be written in place later."""
    return isinstance(value, np.ndarray) or get_framework(value) in ("torch", "autograd")


def copy_tensor(value: Tensor) -> Tensor:
    """Return a copy of ``value`` that shares no memory with it and keeps its derivative."""
    if not is_mutable(value):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.clone() if get_framework(value) == "torch" else 1 * value
