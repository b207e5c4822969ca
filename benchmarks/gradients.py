"""Values, gradients and training against TensorCircuit-NG with JAX and qulacs, both given precomputed light cones."""

import pickle
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import pandas as pd

import qnngp_pl as qg
from benchmarks.timing import format_duration, format_ratio, limit_cores, measure_seconds
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.light_cones import ConeShape
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.simulation.simulator import get_simulator

BENCHMARKS_DIRECTORY = Path(__file__).parent
PEER_PACKAGES = ["tensorcircuit-ng", "jax", "qulacs", "cotengra", "cotengrust", "kahypar"]


def ensure_peer_environment() -> Path:
    """Create the peer virtual environment if it is missing, and return the path of its interpreter."""
    venv_directory = BENCHMARKS_DIRECTORY / ".peers"
    marker_file = venv_directory / "-".join(PEER_PACKAGES)
    if not marker_file.exists():
        venv.create(venv_directory, with_pip=True)
        subprocess.run([venv_directory / "bin/python", "-m", "pip", "install", "-q", *PEER_PACKAGES], check=True)
        marker_file.touch()
    return venv_directory / "bin/python"


def run_peer(script: str, case: dict):
    """Run the benchmark ``script`` on ``case`` in the peer virtual environment, and return its unpickled output."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        case_file = Path(temporary_directory, "case")
        output_file = Path(temporary_directory, "out")
        case_file.write_bytes(pickle.dumps(case))
        command = [ensure_peer_environment(), BENCHMARKS_DIRECTORY / f"{script}.py", case_file, output_file]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return pickle.loads(output_file.read_bytes())


def build_mixed_gate_ansatz(qubit_count: int, layer_count: int) -> Ansatz:
    """Return a ring ansatz with three rotation axes, ZZ data gates and random two-qubit unitaries."""
    generator = np.random.default_rng(0)

    def build_gates(layer: int) -> list:
        pairs = [(qubit, (qubit + 1) % qubit_count) for qubit in range(layer % 2, qubit_count, 2)]
        if layer % 2:
            return [qg.Encoded("ZZ", pair, generator.normal(size=2)) for pair in pairs]
        unitary = np.linalg.qr(generator.normal(size=(4, 4)) + 1j * generator.normal(size=(4, 4)))[0]
        return [qg.Fixed(unitary, pair) for pair in pairs]

    layers = []
    for layer in range(layer_count):
        axis = "YZXY"[layer % 4]
        is_last = layer == layer_count - 1
        layers.append(qg.Layer(axis * qubit_count, [] if is_last else build_gates(layer)))
    return qg.from_layers(layers, 2)


def _export_gates(shape: ConeShape) -> list[tuple]:
    """Return a light cone's gates in execution order, in the format documented in peers.py."""
    gates: list[tuple] = []
    rotation_count = 0
    for kind, qubits in reversed(shape):
        if kind.axis:
            gates.append((kind.axis, None, list(qubits), rotation_count))
            rotation_count += 1
        else:
            gates.append((kind.axis, kind.matrix, list(qubits), None))
    return gates


def _export_shapes(ansatz: Ansatz) -> list[tuple]:
    """Return the light cones grouped by shape, in the format documented in peers.py."""
    measured_circuit = ansatz.measured_circuit

    def get_rotation_columns(term: int) -> list[int]:
        gates = [measured_circuit.circuit.gates[index] for index in reversed(measured_circuit.cones[term].gates)]
        return [gate.column for gate in gates if gate.kind.axis]

    terms_by_shape: dict[ConeShape, list[int]] = {}
    for term, cone in enumerate(measured_circuit.cones):
        terms_by_shape.setdefault(cone.shape, []).append(term)
    shapes = []
    for shape, terms in terms_by_shape.items():
        width = len(measured_circuit.cones[terms[0]].qubits)
        columns = np.array([get_rotation_columns(term) for term in terms])
        coefficients = measured_circuit.observables.coefficients[terms] / ansatz.normalization
        shapes.append((width, _export_gates(shape), columns, coefficients))
    return shapes


def _run_peers(ansatz: Ansatz, angles: np.ndarray, **options) -> dict[str, tuple]:
    """Return each peer's seconds per row and outputs, keyed by name. ``options`` are extra keys of the case."""
    case = {"shapes": _export_shapes(ansatz), "angles": angles, "parameters": ansatz.parameters} | options
    return run_peer("peers", case)


def _build_row(
    name: str, row_count: int, row_seconds: float, outputs: list[np.ndarray], peer_results: dict
) -> list[str]:
    """Assert that each peer's outputs match ``outputs`` on the rows it computed, and return the table row."""
    cells = []
    for peer in ("TensorCircuit", "qulacs"):
        if peer not in peer_results:
            cells.append("")
            continue
        peer_seconds, peer_outputs = peer_results[peer]
        for actual, expected in zip(outputs, peer_outputs, strict=True):
            np.testing.assert_allclose(actual[: len(expected)], expected, atol=1e-8)
        cells.append(f"{format_duration(peer_seconds)} ({format_ratio(peer_seconds / row_seconds)})")
    print(name, format_duration(row_seconds), *cells, file=sys.stderr)
    return [name, f"{row_count:,}", format_duration(row_seconds), *cells]


def _time_gradient(name: str, ansatz: Ansatz, row_count: int, batch_size: int) -> list[str]:
    """Time the values and gradients of ``row_count`` rows. JAX processes ``batch_size`` rows per call."""
    weights = np.random.default_rng(0).uniform(0, 7, (row_count, ansatz.parameters))
    angles = build_parameter_sets(ansatz, weights, ansatz.encoded(np.array([[0.3, 1.1]])))
    circuit_simulator = get_simulator(ansatz.measured_circuit)
    values, entries = circuit_simulator.compute_derivatives(angles)
    gradients = np.zeros((row_count, ansatz.parameters))
    gradients[:, ansatz.measured_circuit.jacobian_entries.columns] = entries
    outputs = [values[:, 0] / ansatz.normalization, gradients / ansatz.normalization]
    row_seconds = measure_seconds(lambda: circuit_simulator.compute_derivatives(angles), 9) / row_count
    return _build_row(name, row_count, row_seconds, outputs, _run_peers(ansatz, angles, batch=batch_size))


def _time_training(name: str, ansatz: Ansatz) -> list[str]:
    """Time exact gradient descent. A row is one network at one input in one step."""
    generator = np.random.default_rng(0)
    X = generator.uniform(0, np.pi, (4, 2))
    Y = generator.normal(0, 0.3, 4)
    weights = ansatz.random_weights(64, seed=0)
    steps = 10
    row_count = len(weights) * len(X) * steps

    def train_networks():
        return qg.train(ansatz, weights, X, Y, steps=steps)

    row_seconds = measure_seconds(train_networks) / row_count
    learning_rate = qg.shot_budget(ansatz, X, step=0, loss=1).learning_rate
    angles = build_parameter_sets(ansatz, ansatz.filled(weights), ansatz.encoded(X))
    peer_results = _run_peers(ansatz, angles, batch=16, training=(Y, learning_rate, steps))
    return _build_row(name, row_count, row_seconds, [ansatz.filled(train_networks().weights)], peer_results)


def measure() -> pd.DataFrame:
    """Tabulate the time per row of gradients and training against the peers, on one core."""
    from tests.support.systems import build_reference_chain

    ensure_peer_environment()
    cases = [  # name, ansatz, rows, rows per batch of JAX
        ("reference chain, 100 qubits, 3 layers", build_reference_chain(100, 3), 256, 16),
        ("reference chain, 100 qubits, 4 layers", build_reference_chain(100, 4), 256, 16),
        ("the same", build_reference_chain(100, 4), 1, 1),
        ("chain, 8 qubits, 2 layers", qg.brick_wall(8, 2, 2), 1_000_000, 1000),
        ("chain, 100 qubits, 6 layers", qg.brick_wall(100, 6, 2), 16, 1),
        ("chain, 10,000 qubits, 3 layers", qg.brick_wall(10_000, 3, 2), 16, 1),
        ("ring with other gates, 64 qubits, 4 layers", build_mixed_gate_ansatz(64, 4), 128, 16),
        ("grid, 144 qubits, 4 layers", qg.grid(12, 12, 4, 2), 64, 4),
        ("heavy-hex, 156 qubits, 4 layers", qg.heavy_hex(156, 4, 2), 64, 16),
    ]
    with limit_cores(1):
        table = [_time_gradient(*case) for case in cases]
        for layer_count in (3, 4):
            table.append(
                _time_training(
                    f"`qg.train`, reference chain, {layer_count} layers", build_reference_chain(100, layer_count)
                )
            )
    return pd.DataFrame(table, columns=["Circuit", "Rows", "Ours, per row", "TensorCircuit-NG + JAX", "qulacs"])
