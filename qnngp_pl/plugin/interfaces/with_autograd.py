"""A tape batch as an autograd primitive, which also handles NumPy parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from autograd.extend import defvjp, defvjp_argnums, primitive
from autograd.tracer import isbox

from qnngp_pl.plugin.batch import DerivativeMasks, TapeBatch, flatten_parameters, unflatten_parameters
from qnngp_pl.utils.arrays import Tensor


@dataclass
class _ForwardPass:
    """The state of one forward pass of ``batch``.

    Attributes:
        flat_parameters: A copy of the parameters for the backward pass, since the caller may overwrite its arrays.
        bits: The raw shots, stored here since a primitive has only one output.
    """

    batch: TapeBatch
    flat_parameters: np.ndarray = field(init=False)
    bits: list[np.ndarray] = field(init=False)


@primitive
def _evaluate_batch(*parameters: Tensor, state: _ForwardPass, derivative_masks: DerivativeMasks) -> np.ndarray:
    """Compute the values, or the entries of the derivative by ``derivative_masks`` if it is not empty."""
    if derivative_masks:
        return state.batch.compute_derivative(state.flat_parameters, derivative_masks)
    state.flat_parameters = flatten_parameters(parameters)
    values, state.bits = state.batch.compute_values(state.flat_parameters)
    return values


@primitive
def _scatter_add(terms: Tensor, indices: np.ndarray, size: int) -> np.ndarray:
    return np.bincount(indices, np.asarray(terms), size).astype(float)


def _build_vjp(
    requested_indices: Sequence[int], values: Tensor, parameters: Sequence[Tensor], options: dict[str, Any]
) -> Callable[[Tensor], list[np.ndarray]]:
    """Return the VJP by the parameters at ``requested_indices``. The derivative is measured once, on first use."""
    state = options["state"]
    batch = state.batch
    derivative_masks = (*options["derivative_masks"], np.isin(np.arange(len(parameters)), requested_indices))
    shapes = [getattr(parameter, "shape", ()) for parameter in parameters]

    @cache
    def compute_sparse_derivative() -> tuple[np.ndarray, np.ndarray, Tensor]:
        rows, columns = batch.compute_sparsity_pattern(derivative_masks)
        return rows, columns, _evaluate_batch(*parameters, state=state, derivative_masks=derivative_masks)

    def compute_vjp(cotangent: Tensor) -> list[np.ndarray]:
        rows, columns, entries = compute_sparse_derivative()
        flat_gradient = _scatter_add(entries * cotangent[rows], columns, batch.element_count)
        return list(unflatten_parameters(flat_gradient, shapes, requested_indices))

    return compute_vjp


defvjp_argnums(_evaluate_batch, _build_vjp)
defvjp(_scatter_add, lambda total, terms, indices, size: lambda cotangent: cotangent[indices])


def execute_batch(batch: TapeBatch) -> tuple[Tensor, list[Tensor]]:
    """Return the differentiable values and the raw shots of ``batch``."""
    if any(map(isbox, batch.parameters)):
        batch.check_differentiable()
    state = _ForwardPass(batch)
    return _evaluate_batch(*batch.parameters, state=state, derivative_masks=()), state.bits
