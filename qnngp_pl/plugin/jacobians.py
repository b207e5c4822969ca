"""Jacobians of tapes in the format of PennyLane's ``Device.compute_derivatives``."""

from collections.abc import Callable

import autograd
import autograd.numpy as anp
import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.tape import QuantumScript
from pennylane.typing import Result

from qnngp_pl.utils.arrays import Tensor


def compute_jacobian(tape: QuantumScript, execute: Callable[[QuantumScript], Result]) -> Result:
    """Differentiate ``execute(tape)`` by ``tape.trainable_params``.

    The result is nested like that of ``execute``, with a tuple over the parameters in place of each array. A single
    parameter has no tuple.
    """
    results = []

    def compute_flat_result(parameters: list[Tensor]) -> Tensor:
        results.append(execute(tape.bind_new_parameters(parameters, tape.trainable_params)))
        leaves, _ = qml.pytrees.flatten(results[0])
        return anp.concatenate([anp.ravel(leaf) for leaf in leaves])

    parameters = [1.0 * np.array(value) for value in qml.math.unwrap(tape.get_parameters())]
    compute_vjp, flat_result = autograd.make_vjp(compute_flat_result)(parameters)
    if np.iscomplexobj(flat_result):
        raise DeviceError(f"compute_derivatives needs real results, got complex ones from {tape.measurements}")
    gradients = (compute_vjp(np.eye(1, flat_result.size, index)[0]) for index in range(flat_result.size))

    leaves, nesting = qml.pytrees.flatten(results[0])
    jacobians = []
    for shape in map(anp.shape, leaves):
        rows = [next(gradients) for _ in np.ndindex(shape)]
        by_parameter = tuple(np.reshape(column, shape + np.shape(column[0])) for column in zip(*rows, strict=True))
        jacobians.append(by_parameter[0] if len(by_parameter) == 1 else by_parameter)
    return qml.pytrees.unflatten(jacobians, nesting)
