"""Gradients through a plain QNode and qml.grad."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
import pennylane as qml

import qnngp_pl as qg
from benchmarks.timing import format_duration, format_ratio, limit_cores, measure_seconds


class GradientTimes(NamedTuple):
    """The wall times of the first gradient, which analyzes the circuit, and of a later one."""

    first_seconds: float
    later_seconds: float


class PeerTime(NamedTuple):
    """The name of another device, and its wall time for the same gradient."""

    name: str
    seconds: float


def apply_brick_wall(weights, x):
    """Apply a brick wall gate by gate, without the template, and measure the sum of Z."""
    layer_count, qubit_count = weights.shape
    for layer in range(layer_count):
        for qubit in range(qubit_count):
            qml.RY(weights[layer, qubit], qubit)
        for qubit in range(layer % 2, qubit_count - 1, 2):
            qml.IsingZZ(x[0], [qubit, qubit + 1])
    return qml.expval(qml.sum(*map(qml.Z, range(qubit_count))))


def _time_gradient(node: qml.QNode, shape: tuple[int, int], repeat_count: int = 5) -> GradientTimes:
    """Time the gradient at weights of ``shape`` (layers, qubits). If ``repeat_count`` is 0, both times are equal."""
    weights = qml.numpy.array(np.random.default_rng(0).uniform(0, 6, shape))

    def compute_gradient() -> None:
        qml.grad(node)(weights, np.array([0.7]))

    first_seconds = measure_seconds(compute_gradient, 1, warm_up=False)
    if not repeat_count:
        return GradientTimes(first_seconds, first_seconds)
    return GradientTimes(first_seconds, measure_seconds(compute_gradient, repeat_count, warm_up=False))


def _build_row(name: str, node: qml.QNode, shape: tuple[int, int], peer: PeerTime | None = None) -> list[str]:
    times = _time_gradient(node, shape)
    comparison = ""
    if peer:
        comparison = (
            f"{peer.name}: {format_duration(peer.seconds)} ({format_ratio(peer.seconds / times.later_seconds)})"
        )
    return [name, format_duration(times.first_seconds), format_duration(times.later_seconds), comparison]


def measure() -> pd.DataFrame:
    """Tabulate the first and later gradient times of each QNode, on one core."""
    lightcone = qml.device("qnngp.lightcone")
    with limit_cores(1):
        # Trigger JIT compilation and import Aer before timing.
        _time_gradient(qml.QNode(apply_brick_wall, lightcone), (2, 2))
        _time_gradient(qml.QNode(apply_brick_wall, qml.device("qnngp.aer"), shots=10), (2, 2))

        null_node = qml.QNode(apply_brick_wall, qml.device("null.qubit"), diff_method="parameter-shift")
        shift_time = PeerTime(
            "parameter shift on `null.qubit`", _time_gradient(null_node, (4, 156), repeat_count=0).first_seconds
        )
        qiskit_time = None
        if find_spec("pennylane_qiskit"):
            qiskit_node = qml.QNode(apply_brick_wall, qml.device("qiskit.aer", wires=12), shots=1000)
            qiskit_time = PeerTime("`qiskit.aer`", _time_gradient(qiskit_node, (3, 12), repeat_count=1).later_seconds)
        aer_node = qml.QNode(apply_brick_wall, qml.device("qnngp.aer"), shots=1000)
        table = [
            _build_row("by hand, 156 qubits, 4 layers", qml.QNode(apply_brick_wall, lightcone), (4, 156), shift_time),
            _build_row(
                "template, 156 qubits, 4 layers", qg.qnode(qg.brick_wall(156, 4), lightcone), (4, 156), shift_time
            ),
            _build_row("by hand, 1,000 qubits, 4 layers", qml.QNode(apply_brick_wall, lightcone), (4, 1000)),
            _build_row("template, 1,000 qubits, 4 layers", qg.qnode(qg.brick_wall(1000, 4), lightcone), (4, 1000)),
            _build_row("by hand on `qnngp.aer`, 12 qubits, 3 layers, 1,000 shots", aer_node, (3, 12), qiskit_time),
        ]
    return pd.DataFrame(table, columns=["Circuit", "First call", "Later calls", "Peer"])
