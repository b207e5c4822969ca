"""Values, Jacobians and tangent kernels of given networks, for custom training loops."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import FLOAT_BYTES, Ansatz
from qnngp_pl.theory.prediction import build_shot_schedule
from qnngp_pl.training.ensemble import DeviceLike, get_device_backend, get_device_shots
from qnngp_pl.training.ensemble_executor import NO_SHOTS, EnsembleExecutor
from qnngp_pl.training.gradients import StepShots
from qnngp_pl.utils.columns import get_column_names, select_named_columns


class Derivatives(NamedTuple):
    """Networks' outputs with their derivatives: the result of ``jacobian``.

    The network axis is present only if ``weights`` had one, and the output axis only for a list of outputs.

    Attributes:
        values: f, in shape (networks, inputs, outputs)
        jacobian: its derivatives by each weight, in shape ``(networks, inputs, outputs, *weight_shape)``

    Example:
        >>> ansatz = qg.brick_wall(6, 2).with_outputs(3)
        >>> values, jacobian = qg.jacobian(ansatz, ansatz.random_weights(5, seed=0), [0.0, 1.0])
        >>> values.shape, jacobian.shape
        ((5, 2, 3), (5, 2, 3, 2, 6))
    """

    values: np.ndarray
    jacobian: np.ndarray


def jacobian(
    ansatz: Ansatz, weights: ArrayLike, X: ArrayLike, *, device: DeviceLike = None, shots: ArrayLike | None = None
) -> Derivatives:
    """Return the values and the Jacobians of one network or many, at all inputs at once.

    Args:
        ansatz: the network
        weights: of shape ``ansatz.weight_shape`` or ``(networks, *ansatz.weight_shape)``
        X: of shape (inputs, features), or (inputs,) for one feature
        device: a qnngp device; by default an unseeded ``qnngp.lightcone``
        shots: a count, or a pair of them: for the values, and for each shifted circuit. They use independent shots,
            so their product is unbiased. Without shots a simulator is exact

    Example:
        One step of gradient descent on the squared loss:

        >>> ansatz, X, Y = qg.brick_wall(50, 3), [0.0, 2.0], np.array([0.3, -0.2])
        >>> weights = ansatz.random_weights(seed=0)
        >>> values, jacobian = qg.jacobian(ansatz, weights, X)
        >>> moved = weights - np.tensordot(values - Y, jacobian, 1)
        >>> bool(np.sum((qg.sample(ansatz, moved, X) - Y) ** 2) < np.sum((values - Y) ** 2))
        True
    """
    backend = get_device_backend(device, ansatz)
    weights = ansatz.flatten_weights(weights)
    flat_weights = ansatz.filled(weights)
    inputs = ansatz.inputs(X)
    shots = get_device_shots(device) if shots is None else shots
    step_shots = NO_SHOTS if shots is None else StepShots(*map(int, build_shot_schedule(shots, 1)[0]))
    backend.check_circuit(ansatz.measured_circuit.circuit, None if step_shots.is_exact else min(step_shots))
    executor = EnsembleExecutor(ansatz, inputs, backend)
    shape = (len(flat_weights), executor.output_count, int(np.prod(ansatz.weight_shape)))
    limits.check_memory("the Jacobian", FLOAT_BYTES * np.prod(shape, dtype=float))
    values = np.empty(shape[:2])
    jacobians = np.zeros(shape)
    stream = backend.create_stream()

    def measure_chunk(chunk: slice) -> None:
        result = executor.compute_jacobians(flat_weights[chunk], step_shots, stream, chunk.start)
        values[chunk] = result.values / ansatz.normalization
        jacobians[chunk, :, ansatz.slots] = result.entries / ansatz.normalization

    executor.map_chunks(len(flat_weights), measure_chunk)
    value_shape = (
        *np.shape(weights)[: -len(ansatz.weight_shape)],
        len(inputs),
        *ansatz.output_shape,
    )
    return Derivatives(values.reshape(value_shape), jacobians.reshape(*value_shape, *ansatz.weight_shape))


def empirical_ntk(
    ansatz: Ansatz, weights: ArrayLike, X: ArrayLike, X2: ArrayLike | None = None, *, device: DeviceLike = None
) -> np.ndarray:
    """Return each network's exact tangent kernel ``∇f(x)·∇f(x')``, whose mean over weights is ``kernels(...).ntk``.

    Args:
        ansatz: the network
        weights: of shape ``ansatz.weight_shape`` or ``(networks, *ansatz.weight_shape)``
        X: the inputs of the rows
        X2: the inputs of the columns; by default ``X``
        device: a simulator, for the noise of its chip

    Returns:
        A matrix in the order of ``kernels``, after an axis of networks if the weights have one.

    Example:
        >>> ansatz = qg.brick_wall(1000, 2)
        >>> one_network = qg.empirical_ntk(ansatz, ansatz.random_weights(seed=0), [0.0, 1.0])
        >>> bool(np.abs(one_network - qg.kernels(ansatz, [0.0, 1.0]).ntk).max() < 0.05)
        True
    """
    backend = get_device_backend(device, ansatz)
    weights = ansatz.flatten_weights(weights)

    def compute_gradients(inputs: ArrayLike) -> np.ndarray:
        jacobians = jacobian(ansatz, weights, inputs, device=backend).jacobian
        return jacobians.reshape(
            *np.shape(weights)[: -len(ansatz.weight_shape)],
            -1,
            int(np.prod(ansatz.weight_shape)),
        )

    row_gradients = compute_gradients(X)
    column_gradients = row_gradients if X2 is None else compute_gradients(select_named_columns(X2, get_column_names(X)))
    limits.check_memory(
        "the kernels", FLOAT_BYTES * np.prod(row_gradients.shape[:-1], dtype=float) * column_gradients.shape[-2]
    )
    return row_gradients @ np.swapaxes(column_gradients, -1, -2)
