"""Deep circuits as PennyLane quantum functions, and their conversion to simulator inputs."""

from typing import NamedTuple

import numpy as np
import pennylane as qml
import rustworkx as rx

import qnngp_pl as qg
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.importers.decomposition import decompose_operations
from qnngp_pl.plugin.batch import CompiledTape, select_trainable_columns

KICK_ANGLE = 7 * np.pi / 32
"""The angle at which the kicked Ising model's reference values are given."""

WEIGHT_17_QUBITS = {"X": (37, 41, 52, 56, 57, 58, 62, 79), "Y": (75,), "Z": (38, 40, 42, 63, 72, 80, 90, 91)}
"""The observable of Kim et al., Nature 618, 500 (2023), Figure 3c."""


class CircuitWorkload(NamedTuple):
    """A measured circuit to differentiate, and its ``angles`` of shape (rows, columns)."""

    measured_circuit: MeasuredCircuit
    angles: np.ndarray


def build_ansatz_workload(ansatz: Ansatz, row_count: int) -> CircuitWorkload:
    """Return the workload of ``ansatz`` at one input, with one row per random weight vector."""
    weights = ansatz.filled(ansatz.random_weights(row_count, seed=0))
    return CircuitWorkload(
        ansatz.measured_circuit, build_parameter_sets(ansatz, weights, ansatz.encoded(np.ones((1, ansatz.features))))
    )


def build_function_workload(function, row_count: int) -> CircuitWorkload:
    """Return the workload of a quantum function that takes no arguments.

    Angles other than ±π/2 are trainable: the X rotations of the kicked Ising model, and all rotations of QAOA. They are
    perturbed randomly in every row except the first.
    """
    tape = qml.tape.make_qscript(function)()
    call = CompiledTape(
        tape.copy(operations=decompose_operations(tape.operations)), qml.device("qnngp.lightcone").backend, ()
    )
    base_angles = (
        np.array([parameter.value for parameter in call.parameters])[call.element_indices] * call.structure.factors
    )
    is_trained = ~np.isclose(np.abs(base_angles[0]), np.pi / 2)
    perturbations = np.random.default_rng(0).uniform(-1, 1, (row_count, base_angles.shape[1]))
    perturbations[0] = 0
    return CircuitWorkload(
        select_trainable_columns(call.readout_plan.groups[0].measured_circuit, is_trained),
        base_angles + perturbations * is_trained,
    )


def apply_kicked_ising(step_count: int, observable=None, kick_angle=KICK_ANGLE):
    """Apply the kicked Ising circuit on Eagle's 127 qubits, and measure ``observable`` (default: magnetization)."""
    couplers = sorted({tuple(sorted(coupler[:2])) for coupler in qg.chip("fake_sherbrooke").couplers})
    for _ in range(step_count):
        for qubit in range(127):
            qml.RX(kick_angle, qubit)
        for coupler in couplers:
            qml.IsingZZ(-np.pi / 2, coupler)
    if observable is None:
        observable = qml.dot([1 / 127] * 127, list(map(qml.Z, range(127))))
    return qml.expval(observable)


def build_weight_17_observable():
    """Return the Pauli word of ``WEIGHT_17_QUBITS`` as an operator."""
    return qml.pauli.PauliWord(
        {qubit: letter for letter, qubits in WEIGHT_17_QUBITS.items() for qubit in qubits}
    ).operation()


def generate_regular_graph(node_count: int, seed: int = 0) -> list[tuple[int, int]]:
    """Return the edges of a 3-regular graph: a cycle plus a random perfect matching."""
    generator = np.random.default_rng(seed)
    while True:
        graph = rx.generators.cycle_graph(node_count, multigraph=False)
        graph.add_edges_from_no_data(list(map(tuple, generator.permutation(node_count).reshape(-1, 2).tolist())))
        if graph.num_edges() == 3 * node_count // 2:
            return list(graph.edge_list())


def apply_qaoa(angles, edges):
    """Apply MaxCut QAOA with ``angles`` of shape (rounds, 2), and measure the sum of ZZ over ``edges``."""
    nodes = sorted({node for edge in edges for node in edge})
    for node in nodes:
        qml.Hadamard(node)
    for cost, mixer in angles:
        for edge in edges:
            qml.IsingZZ(cost, edge)
        for node in nodes:
            qml.RX(mixer, node)
    return qml.expval(qml.sum(*(qml.Z(a) @ qml.Z(b) for a, b in edges)))
