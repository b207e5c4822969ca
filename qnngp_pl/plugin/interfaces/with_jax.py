"""A batch as a function of JAX, under ``grad``, ``jit`` and ``vmap``."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qnngp_pl.plugin.batch import DerivativeMasks, TapeBatch
from qnngp_pl.utils.arrays import Tensor, is_traced

type Tree = Any
"""Arrays, or their shapes, nested in tuples and lists."""


def _concatenate_flat(arrays: Sequence[Tensor]) -> Tensor:
    return jnp.concatenate([jnp.ravel(array) for array in arrays])


def _call_on_host(function: Callable[[np.ndarray], Tree], shapes: Tree, flat_parameters: Tensor) -> Tree:
    """Call ``function`` on ``flat_parameters`` in NumPy, as a callback if JAX is compiling or vectorizing."""

    def call_and_cast(vector: Tensor) -> Tree:
        arrays = function(np.asarray(vector, float))
        return jax.tree.map(lambda array, shape: np.asarray(array, shape.dtype), arrays, shapes)

    if is_traced(flat_parameters):
        return jax.pure_callback(call_and_cast, shapes, flat_parameters, vmap_method="sequential")
    return jax.tree.map(jnp.asarray, call_and_cast(flat_parameters))


def _build_function(batch: TapeBatch, derivative_masks: DerivativeMasks, size: int) -> Callable[..., Tree]:
    """Return a function from the parameters to ``size`` values and the raw shots, or to a derivative's entries."""
    float_dtype = jnp.zeros(()).dtype
    shapes = (
        jax.ShapeDtypeStruct((size,), float_dtype),
        [jax.ShapeDtypeStruct(shape, float_dtype) for shape in batch.bit_shapes],
    )

    @jax.custom_jvp
    def evaluate(*parameters: Tensor) -> Tree:
        host_function = (
            (lambda flat_parameters: (batch.compute_derivative(flat_parameters, derivative_masks), []))
            if derivative_masks
            else batch.compute_values
        )
        return _call_on_host(host_function, shapes, _concatenate_flat(parameters))

    def compute_jvp(parameters: Sequence[Tensor], tangents: Sequence[Tensor]) -> Tree:
        tangent_mask = np.array([not isinstance(tangent, jax.custom_derivatives.SymbolicZero) for tangent in tangents])
        rows, columns = batch.compute_sparsity_pattern((*derivative_masks, tangent_mask))
        entries, _ = _build_function(batch, (*derivative_masks, tangent_mask), len(rows))(*parameters)
        direction = _concatenate_flat(
            [
                tangent if has_tangent else jnp.zeros(tangent.shape, float_dtype)
                for tangent, has_tangent in zip(tangents, tangent_mask, strict=True)
            ]
        )
        return evaluate(*parameters), (jnp.zeros(size, float_dtype).at[rows].add(entries * direction[columns]), [])

    evaluate.defjvp(compute_jvp, symbolic_zeros=True)
    return evaluate


def execute_batch(batch: TapeBatch) -> tuple[Tensor, list[Tensor]]:
    """Return the differentiable values and the raw shots of ``batch``."""
    float_dtype = jnp.zeros(()).dtype
    values, bits = _build_function(batch, (), batch.value_count)(
        *(jnp.array(value, float_dtype) for value in batch.parameters)
    )
    return values, [shots.astype(int) for shots in bits]
