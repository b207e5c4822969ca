"""Small, dense circuits through a QNode, against PennyLane's built-in simulators."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pennylane as qml

from benchmarks.deep_circuits import apply_qaoa, generate_regular_graph
from benchmarks.timing import format_duration, format_ratio, limit_cores, measure_seconds

LIGHTCONE_DEVICE = "qnngp.lightcone"
PEER_DEVICES = ("default.qubit", "lightning.qubit")
LAYER_COUNT = 4
BATCH_SIZE = 32
SLOW_CALL_SECONDS = 1.0
"""The first-call time above which a call is repeated only once."""


def apply_dense_circuit(weights, x, embedding=qml.AngleEmbedding, measured_count=1):
    """Embed ``x``, apply entangling layers, and measure ΣZ on the first ``measured_count`` wires (None: all)."""
    wires = range(weights.shape[1])
    embedding(x, wires)
    qml.StronglyEntanglingLayers(weights, wires)
    return qml.expval(qml.Z(0) if measured_count == 1 else qml.sum(*map(qml.Z, wires[:measured_count])))


def apply_ring_circuit(weights):
    """Apply ``BasicEntanglerLayers`` and measure Z on wire 0."""
    qml.BasicEntanglerLayers(weights, range(weights.shape[1]))
    return qml.expval(qml.Z(0))


def _draw_angles(*shape, is_trainable=False):
    return qml.numpy.array(np.random.default_rng(0).uniform(0, 6, shape), requires_grad=is_trainable)


def _build_gradient(qubit_count, device, measured_count=1):
    node = qml.QNode(partial(apply_dense_circuit, measured_count=measured_count), qml.device(device, qubit_count))
    return partial(
        qml.grad(node), _draw_angles(LAYER_COUNT, qubit_count, 3, is_trainable=True), _draw_angles(qubit_count)
    )


def _build_amplitude_gradient(qubit_count, device):
    node = qml.QNode(
        partial(apply_dense_circuit, embedding=partial(qml.AmplitudeEmbedding, normalize=True)),
        qml.device(device, qubit_count),
    )
    x = _draw_angles(BATCH_SIZE, 2**qubit_count)
    return partial(
        qml.grad(lambda weights: qml.math.sum(node(weights, x))),
        _draw_angles(LAYER_COUNT, qubit_count, 3, is_trainable=True),
    )


def _build_hessian(qubit_count, device):
    node = qml.QNode(apply_dense_circuit, qml.device(device, qubit_count), max_diff=2)
    return partial(
        qml.jacobian(qml.grad(node)), _draw_angles(2, qubit_count, 3, is_trainable=True), _draw_angles(qubit_count)
    )


def _build_jitted_gradient(qubit_count, device):
    node = qml.QNode(apply_dense_circuit, qml.device(device, qubit_count))
    x = jax.numpy.array(_draw_angles(BATCH_SIZE, qubit_count))
    jitted_gradient = jax.jit(jax.grad(lambda weights: node(weights, x).sum()))
    return lambda: np.asarray(jitted_gradient(jax.numpy.array(_draw_angles(LAYER_COUNT, qubit_count, 3))))


def _build_ring_gradient(qubit_count, device):
    return partial(
        qml.grad(qml.QNode(apply_ring_circuit, qml.device(device, qubit_count))),
        _draw_angles(2, qubit_count, is_trainable=True),
    )


def _build_qaoa_gradient(qubit_count, device):
    edges = generate_regular_graph(qubit_count)
    node = qml.QNode(lambda angles: apply_qaoa(angles, edges), qml.device(device, qubit_count))
    return partial(qml.grad(node), _draw_angles(1, 2, is_trainable=True))


CASES = [
    *(
        ("Gradient, 4 dense layers", _build_gradient, qubit_count, PEER_DEVICES[qubit_count > 16 :])
        for qubit_count in (4, 8, 12, 16, 20)
    ),
    *(
        (
            "The same, of ΣZ",
            partial(_build_gradient, measured_count=None),
            qubit_count,
            PEER_DEVICES[qubit_count > 16 :],
        )
        for qubit_count in (4, 12, 16, 20)
    ),
    *(
        ("Gradient from 32 rows of amplitudes", _build_amplitude_gradient, qubit_count, PEER_DEVICES)
        for qubit_count in (4, 10)
    ),
    *(("Hessian, 2 dense layers", _build_hessian, qubit_count, PEER_DEVICES[:1]) for qubit_count in (4, 10)),
    *(("Jitted gradient of 32 rows", _build_jitted_gradient, qubit_count, PEER_DEVICES[:1]) for qubit_count in (4, 8)),
    ("Gradient of QAOA at p = 1", _build_qaoa_gradient, 16, PEER_DEVICES),
    ("Gradient of QAOA at p = 1", _build_qaoa_gradient, 100, ()),
    ("`BasicEntanglerLayers`, 2 layers", _build_ring_gradient, 30, ()),
]
"""Tuples of (name, builder of the timed function, qubit count, peer devices that are fast enough)."""


def _time_calls(function):
    """Return the output of ``function``, and the wall times of its first call and of a later one."""
    outputs = []
    first_seconds = measure_seconds(lambda: outputs.append(function()), 1, warm_up=False)
    return (
        outputs[0],
        first_seconds,
        measure_seconds(function, 1 if first_seconds > SLOW_CALL_SECONDS else 5, warm_up=False),
    )


def _build_row(name, build_function, qubit_count, peers):
    output, *lightcone_times = _time_calls(build_function(qubit_count, LIGHTCONE_DEVICE))
    row = {"Work": name, "Qubits": qubit_count}
    peer_times = []
    for peer in peers:
        peer_output, *times = _time_calls(build_function(qubit_count, peer))
        np.testing.assert_allclose(output, peer_output, atol=1e-8)
        peer_times.append(times)
    for column, lightcone_seconds, *peer_seconds in zip(
        ("First call", "Later calls"), lightcone_times, *peer_times, strict=True
    ):
        row[column] = format_duration(lightcone_seconds) + (
            f" ({format_ratio(min(peer_seconds) / lightcone_seconds)})" if peer_seconds else ""
        )
    return row


def measure():
    """Tabulate the first and later call times of ``CASES``, on one core."""
    jax.config.update("jax_enable_x64", True)
    with limit_cores(1):
        # Load the JIT-compiled functions and trigger lazy imports before timing.
        for build_function in (_build_gradient, _build_amplitude_gradient, _build_hessian, _build_jitted_gradient):
            for device in (LIGHTCONE_DEVICE, PEER_DEVICES[0]):
                build_function(3, device)()
        for warm_up in (
            _build_gradient(3, PEER_DEVICES[1]),
            _build_ring_gradient(26, LIGHTCONE_DEVICE),
            _build_qaoa_gradient(30, LIGHTCONE_DEVICE),
            _build_gradient(11, LIGHTCONE_DEVICE),
        ):
            warm_up()
        return pd.DataFrame([_build_row(*case) for case in CASES])
