"""A batch as a function of torch, for ``backward``, forward mode and the transforms of ``torch.func``."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from qnngp_pl.plugin.batch import DerivativeMasks, TapeBatch, flatten_parameters, unflatten_parameters
from qnngp_pl.utils.arrays import Tensor

type Context = Any
"""torch's record of one call, on which any attribute may be set."""


@dataclass(frozen=True)
class _BatchEvaluation:
    """The values of ``batch``, or the entries of its derivative by ``derivative_masks``.

    All orders of one forward pass share ``derivatives``, since shots cost money and ``backward`` may run again.
    """

    batch: TapeBatch
    device: torch.device
    derivative_masks: DerivativeMasks = ()
    derivatives: dict[bytes, np.ndarray] = field(default_factory=dict)

    def create_tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def compute_derivative(self, flat_parameters: np.ndarray) -> np.ndarray:
        key = b"".join(array.tobytes() for array in (flat_parameters, *self.derivative_masks))
        if key not in self.derivatives:
            self.derivatives[key] = self.batch.compute_derivative(flat_parameters, self.derivative_masks)
        return self.derivatives[key]


def _compute_sparse_derivative(
    context: Context, parameters: Sequence[Tensor], parameter_mask: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    evaluation = replace(context.evaluation, derivative_masks=(*context.evaluation.derivative_masks, parameter_mask))
    rows, columns = map(
        evaluation.create_tensor, evaluation.batch.compute_sparsity_pattern(evaluation.derivative_masks)
    )
    (entries,) = _BatchFunction.apply(evaluation, *parameters)
    return rows, columns, entries


def _scatter_add(indices: Tensor, terms: Tensor, size: int) -> Tensor:
    return torch.zeros(size, dtype=terms.dtype, device=terms.device).index_add(0, indices, terms)


class _BatchFunction(torch.autograd.Function):
    """The batch's values, followed by each array of raw shots; or the entries of a derivative."""

    @staticmethod
    def forward(evaluation: _BatchEvaluation, *parameters: Tensor) -> tuple[Tensor, ...]:
        flat_parameters = flatten_parameters([parameter.detach().cpu().double().numpy() for parameter in parameters])
        if evaluation.derivative_masks:
            return (evaluation.create_tensor(evaluation.compute_derivative(flat_parameters).copy()),)
        values, bits = evaluation.batch.compute_values(flat_parameters)
        return evaluation.create_tensor(values), *(evaluation.create_tensor(shots).long() for shots in bits)

    @staticmethod
    def setup_context(context: Context, inputs: tuple, outputs: tuple) -> None:
        context.evaluation, *parameters = inputs
        context.size = outputs[0].shape[-1]
        context.save_for_backward(*parameters)
        context.save_for_forward(*parameters)
        context.mark_non_differentiable(*outputs[1:])
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Context, cotangent: Tensor, *_: None) -> tuple[Tensor | None, ...]:
        parameters = context.saved_tensors  # torch.utils.checkpoint allows only one access
        gradients: list[Tensor | None] = [None] * len(parameters)
        if cotangent is not None:
            needs_gradient = np.array(context.needs_input_grad[1:], bool)
            rows, columns, entries = _compute_sparse_derivative(context, parameters, needs_gradient)
            flat_gradient = _scatter_add(
                columns, entries * cotangent[rows], sum(parameter.numel() for parameter in parameters)
            )
            requested_indices = np.flatnonzero(needs_gradient).tolist()
            shapes = [tuple(parameter.shape) for parameter in parameters]
            for index, gradient in zip(
                requested_indices, unflatten_parameters(flat_gradient, shapes, requested_indices), strict=True
            ):
                gradients[index] = gradient.to(parameters[index].device, parameters[index].dtype)
        return None, *gradients

    @staticmethod
    def jvp(context: Context, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        parameters = context.saved_tensors
        has_tangent = np.array([tangent is not None for tangent in tangents])
        rows, columns, entries = _compute_sparse_derivative(context, parameters, has_tangent)
        flat_tangents = [
            torch.zeros(parameter.numel()) if tangent is None else tangent.reshape(-1)
            for parameter, tangent in zip(parameters, tangents, strict=True)
        ]
        direction = torch.cat([flat_tangent.to(entries.device, entries.dtype) for flat_tangent in flat_tangents])
        return (_scatter_add(rows, entries * direction[columns], context.size),)

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple:
        """Call ``apply`` on each of the ``info.batch_size`` slices of the mapped ``axes``, and stack the results."""
        results = [
            _BatchFunction.apply(
                *(
                    value.select(axis, index) if isinstance(axis, int) else value
                    for value, axis in zip(arguments, axes, strict=True)
                )
            )
            for index in range(info.batch_size)
        ]
        outputs = tuple(map(torch.stack, zip(*results, strict=True)))
        return outputs, (0,) * len(outputs)


def execute_batch(batch: TapeBatch) -> tuple[Tensor, list[Tensor]]:
    """Return the differentiable values and the raw shots of ``batch``."""
    device = next(value.device for value in batch.parameters if torch.is_tensor(value))
    # The backward pass reads these, so they must not share memory with the caller's tensors.
    parameters = [
        value.clone() if torch.is_tensor(value) else torch.tensor(np.asarray(value, float))
        for value in batch.parameters
    ]
    values, *bits = _BatchFunction.apply(_BatchEvaluation(batch, device), *parameters)
    return values, [shots if torch.func.debug_unwrap(shots) is not shots else shots.cpu().numpy() for shots in bits]
