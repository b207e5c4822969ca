"""Deep circuits: values and gradients against cotengra, published values, exact kernels, and every interface."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pennylane as qml

import qnngp_pl as qg
from benchmarks.deep_circuits import (
    CircuitWorkload,
    apply_kicked_ising,
    apply_qaoa,
    build_ansatz_workload,
    build_function_workload,
    build_weight_17_observable,
    generate_regular_graph,
)
from benchmarks.gradients import run_peer
from benchmarks.timing import format_duration, format_ratio, limit_cores, measure_command, measure_seconds
from benchmarks.verdicts import QUICKSTART_CONFIG
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.simulation.tensor_network.network import build_amplitude_network
from qnngp_pl.simulation.term_groups import group_terms

ROW_COUNT = 256

CASES = {
    "chain, 100 qubits, 8 layers": (partial(build_ansatz_workload, qg.brick_wall(100, 8)), ROW_COUNT),
    "chain, 10 layers": (partial(build_ansatz_workload, qg.brick_wall(100, 10)), 64),
    "chain, 12 layers": (partial(build_ansatz_workload, qg.brick_wall(100, 12)), 32),
    "grid, 10 x 10, 8 layers": (partial(build_ansatz_workload, qg.grid(10, 10, 8)), 64),
    "kicked Ising, 127 qubits, 6 steps": (partial(build_function_workload, partial(apply_kicked_ising, 6)), 64),
    "kicked Ising, 7 steps": (partial(build_function_workload, partial(apply_kicked_ising, 7)), 16),
    "QAOA, 100 nodes, p = 3": (
        partial(build_function_workload, partial(apply_qaoa, np.full((3, 2), 0.4), generate_regular_graph(100))),
        ROW_COUNT,
    ),
}
"""A function from a row count to a workload, and the row count for cotengra. More rows do not speed cotengra up."""

PUBLISHED_VALUES = {
    "Magnetisation after 5 steps": (lambda: apply_kicked_ising(5), 0.601103734681),
    "The weight-17 observable after 5 steps": (
        lambda: apply_kicked_ising(5, build_weight_17_observable()),
        0.000037800714,
    ),
    "⟨Z62⟩ after 8 steps": (lambda: apply_kicked_ising(8, qml.Z(62)), 0.647152434957),
}

HELD_OUT_CIRCUITS = {
    "heavy-hex, 156 qubits, 9 layers": {"family": "heavy_hex", "qubits": 156, "layers": 9},
    "ring, 60 qubits, 13 layers": {"family": "brick_wall", "qubits": 60, "layers": 13, "ring": True},
    "CNOT ladder, 40 qubits, 3 layers": {"family": "ladder", "qubits": 40, "layers": 3},
}
"""The ``ansatz`` config sections of circuits that were not used to tune any constant."""


def _compare_with_cotengra(
    name: str, build_workload: Callable[[int], CircuitWorkload], peer_row_count: int
) -> dict[str, str]:
    measured_circuit, angles = build_workload(ROW_COUNT)
    circuit_simulator = get_simulator(measured_circuit)
    first_call_seconds = measure_seconds(lambda: circuit_simulator.compute_derivatives(angles[:1]), 1, warm_up=False)
    case = {"angles": angles, "row_counts": [1, peer_row_count], "groups": []}
    for group in group_terms(measured_circuit):
        leaves = list(map(tuple, build_amplitude_network(group.shape, group.paulis, group.width)))
        case["groups"].append((leaves, group.columns, measured_circuit.observables.coefficients[group.terms]))

    row = {"Circuit": name, "Our first call": format_duration(first_call_seconds)}
    for row_count, repeat_count, (peer_seconds, (values, gradients)) in zip(
        (1, ROW_COUNT), (21, 3), run_peer("cotengra_peer", case), strict=True
    ):
        row_seconds = (
            measure_seconds(partial(circuit_simulator.compute_derivatives, angles[:row_count]), repeat_count)
            / row_count
        )
        actual_values, actual_entries = circuit_simulator.compute_derivatives(angles[: len(values)])
        np.testing.assert_allclose(actual_values[:, 0], values, atol=1e-10)
        np.testing.assert_allclose(actual_entries, gradients[:, measured_circuit.jacobian_entries.columns], atol=1e-10)
        row[f"Ours, {row_count}"] = format_duration(row_seconds)
        row[f"cotengra, {row_count}"] = f"{format_duration(peer_seconds)} ({format_ratio(peer_seconds / row_seconds)})"
    print(*row.values(), file=sys.stderr)
    return row


def measure():
    """Tabulate the time per row of values and gradients against cotengra, on one core."""
    with limit_cores(1):
        return pd.DataFrame([_compare_with_cotengra(name, *case) for name, case in CASES.items()])


def _time_call(function):
    """Call ``function`` once, and return its result and the formatted wall time."""
    results = []
    elapsed = measure_seconds(lambda: results.append(function()), 1, warm_up=False)
    return results[0], format_duration(elapsed)


def _time_command(*arguments):
    elapsed, gigabytes = measure_command(*arguments)
    return f"{format_duration(elapsed)}, {gigabytes:.2f} GB"


def _check_published_values():
    rows = []
    for name, (function, expected) in PUBLISHED_VALUES.items():
        value, time_text = _time_call(qml.QNode(function, qml.device("qnngp.lightcone")))
        np.testing.assert_allclose(value, expected, atol=1e-12)
        rows.append([f"Kicked Ising, through a QNode: {name}", f"{time_text}; {value:.12f}"])
    return rows


def _time_kernels():
    inputs = np.linspace(0, np.pi, 8)
    rows = []
    for name, ansatz in {
        "chain, 6": qg.brick_wall(100, 6),
        "chain, 10": qg.brick_wall(100, 10),
        "grid, 8": qg.grid(10, 10, 8),
    }.items():
        kernels, time_text = _time_call(partial(qg.kernels, ansatz, inputs))
        assert kernels.exact
        rows.append([f"Exact kernels, 100 qubits, 8 inputs: {name} layers", time_text])
    _, time_text = _time_call(partial(qg.kernels, qg.brick_wall(100, 6), inputs, draws=2048))
    rows.append(["The first of these from 2,048 draws", time_text])
    return rows


def _time_interfaces(name, section):
    options = dict(section)
    ansatz: qg.Ansatz = getattr(qg, options.pop("family"))(**options)
    node = qg.qnode(ansatz, qml.device("qnngp.lightcone"))
    gradient = partial(qml.grad(node), qml.numpy.array(ansatz.random_weights(seed=0)), [0.5])
    train = partial(qg.train, ansatz, ansatz.random_weights(30, seed=0), np.arange(4.0), np.zeros(4), steps=2)
    overrides = [
        f"ansatz={section}",
        "data.train=4",
        "data.test=4",
        "ensemble.networks=30",
        "training={steps: 2}",
        "shots={policy: exact}",
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        command = _time_command(
            "run",
            QUICKSTART_CONFIG,
            "--out",
            Path(temporary_directory, "run"),
            *(f"--set={override}" for override in overrides),
        )
    return {
        "Circuit": name,
        "QNode gradient, first": _time_call(gradient)[1],
        "Later": format_duration(measure_seconds(gradient)),
        "`qg.train`": _time_call(train)[1],
        "`qnngp run`": command,
    }


def measure_limits():
    """Tabulate first-call times of the deepest circuits, and times of ``HELD_OUT_CIRCUITS`` in each interface."""
    deep_chain = build_ansatz_workload(qg.brick_wall(100, 16), 1)
    with limit_cores(1):
        # Load the JIT-compiled functions before timing.
        qg.kernels(qg.brick_wall(20, 7), [0.0])
        qg.sample(qg.brick_wall(30, 13), qg.brick_wall(30, 13).random_weights(seed=0), [0.0])
        chain_row = [
            "Value and gradient of a chain of 16 layers",
            _time_call(partial(get_simulator(deep_chain.measured_circuit).compute_derivatives, deep_chain.angles))[1],
        ]
        plan_row = [
            "`qnngp plan` for the quickstart at 12 layers",
            _time_command("plan", QUICKSTART_CONFIG, "--set=ansatz.layers=12"),
        ]
        first_calls = pd.DataFrame(
            [chain_row, *_check_published_values(), *_time_kernels(), plan_row], columns=["Work", "First call"]
        )
        return first_calls, pd.DataFrame([_time_interfaces(*item) for item in HELD_OUT_CIRCUITS.items()])
