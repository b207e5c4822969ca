"""Copies and hashes of a tape's parameters.

A backward pass must not read arrays that the caller can still write to, and a cache must compare whole arrays.
"""

import copy
import secrets
from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from typing import override

import pennylane as qml
from pennylane.devices.preprocess import null_postprocessing
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Conditional, Controlled, Pow, Prod
from pennylane.ops.functions import bind_new_parameters
from pennylane.tape import QuantumScript
from pennylane.transforms.core import Transform
from scipy import sparse

from qnngp_pl.utils.arrays import Tensor, copy_tensor, get_framework, is_mutable, is_traced, to_numpy


def _copy_operation(op: Operator) -> Operator:
    if not any(map(is_mutable, op.data)):
        return op
    if isinstance(op, Adjoint | Conditional | Controlled | Pow):
        wrapper = copy.copy(op)
        wrapper.hyperparameters["base"] = _copy_operation(op.base)
        return wrapper
    if isinstance(op, Prod):
        return Prod(*map(_copy_operation, op.operands))
    if "data" not in vars(op):
        # The data belong to nested operators, which a shallow copy may share with the caller's operator.
        values, structure = qml.pytrees.flatten(op)
        return qml.pytrees.unflatten(list(map(copy_tensor, values)), structure)
    copied = copy.copy(op)
    copied.data = tuple(map(copy_tensor, op.data))
    return copied


def _copy_measurement(measurement: MeasurementProcess) -> MeasurementProcess:
    if measurement.obs is None or not any(map(is_mutable, measurement.obs.data)):
        return measurement
    copied = copy.copy(measurement)
    copied.obs = bind_new_parameters(measurement.obs, list(map(copy_tensor, measurement.obs.data)))
    return copied


def copy_parameters(tape: QuantumScript) -> QuantumScript:
    """Return ``tape`` with differentiable copies of its parameters."""
    with qml.QueuingManager.stop_recording():
        return tape.copy(
            operations=list(map(_copy_operation, tape.operations)),
            measurements=list(map(_copy_measurement, tape.measurements)),
            trainable_params=tape.trainable_params,
        )


@cache
def add_parameter_copying(gradient_transform: Transform) -> Transform:
    """Return ``gradient_transform`` with an expansion that copies the parameters during the forward pass."""

    def expand(tape: QuantumScript, *args: object, **options: object) -> tuple[Sequence[QuantumScript], Callable]:
        if gradient_transform.expand_transform is None:
            return [copy_parameters(tape)], null_postprocessing
        tapes, postprocess = gradient_transform.expand_transform(tape, *args, **options)
        return list(map(copy_parameters, tapes)), postprocess

    copying_transform = copy.copy(gradient_transform)
    copying_transform._expand_transform = expand
    return copying_transform


def compute_content_key(value: Tensor) -> Hashable:
    """Return a key that covers every element of the untraced ``value``.

    PennyLane hashes ``str(value)``, which rounds to 8 digits and omits most of an array of over 1,000 elements.
    """
    if sparse.issparse(value):
        entries = value.tocoo()
        return tuple(map(compute_content_key, (entries.data, *entries.coords)))
    array = to_numpy(value)
    return get_framework(value), array.shape, array.dtype.str, array.tobytes()


class ContentHashedTape(QuantumScript):
    """A tape whose hash, the key of PennyLane's execution cache, covers every element of its parameters."""

    @cached_property
    @override
    def hash(self) -> int:
        # Unlike get_parameters, this includes the coefficients of an Evolution's generator.
        values, _ = qml.pytrees.flatten([self.operations, self.measurements])
        if any(map(is_traced, values)):
            # A cached result belongs to the computation graph of an earlier call.
            return secrets.randbits(60)
        tensors = [value for value in values if isinstance(value, float) or hasattr(value, "shape")]
        return hash((super().hash, *map(compute_content_key, tensors)))
