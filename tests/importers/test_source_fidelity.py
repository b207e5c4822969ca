"""An imported circuit matches its source at the inputs on which it is evaluated."""

import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.transpiler import CouplingMap

import qnngp_pl as qg
from tests.support.differential.importers import build_directions, compute_statevector_output
from tests.support.runs import TINY_CONFIG, write_config

HEADER = 'OPENQASM 3;\ninclude "stdgates.inc";\n' + "".join(f"input float[64] {name};\n" for name in ("x0", "x1", "w"))


@pytest.mark.parametrize(
    "formula",
    [
        lambda t, x: t - 2 * x,
        lambda t, x: t + 3 / (x + 1),
        lambda t, x: t + 2 ** (3 * x),
        lambda t, x: t + (x + 1) ** 3,
    ],
)
def test_from_qiskit_preserves_operand_order(formula):
    circuit = QuantumCircuit(1)
    circuit.ry(formula(Parameter("t"), Parameter("x0")), 0)
    ansatz = qg.from_qiskit(circuit)
    assert qg.sample(ansatz, [0.4], [0.9])[0, 0] == pytest.approx(np.cos(formula(0.4, 0.9)))
    derivative = qml.grad(qg.qnode(ansatz, qml.device("qnngp.lightcone")))(np.array([0.4]), qml.numpy.array([0.9]))
    assert derivative[0] == pytest.approx(qml.grad(lambda x: qml.numpy.cos(formula(0.4, x)))(qml.numpy.array(0.9)))


@pytest.mark.parametrize(
    ("body", "angle"),
    [
        ("ry(x0 - x1/2) q[0];", 0.9 - 0.1),
        ("gate g(theta, phi) a { ry(theta) a; ry(2*phi) a; }\ng(x0, x1) q[0];", 0.9 + 0.4),
        ("gate g(z, unused, a) b { ry(z - a) b; }\ngate f(a, z) b { g(z, 7, a) b; }\nf(x1, x0) q[0];", 0.9 - 0.2),
    ],
)
def test_openqasm_angles_match_closed_form(body, angle):
    ansatz = qg.from_qiskit(f"{HEADER}qubit[1] q;\n{body}\nry(w) q[0];")
    assert qg.sample(ansatz, [0.4], [[0.9, 0.2]])[0, 0] == pytest.approx(np.cos(angle + 0.4))


def test_openqasm_raises_for_integer_division():
    with pytest.raises(qg.InputError, match="line 7: 1/2 divides integers"):
        qg.from_qiskit(f"{HEADER}qubit[1] q;\nry(1/2 * x0 + w) q[0];")


def test_exported_gate_with_twelve_parameters_matches_statevector():
    weights, x = ParameterVector("w", 12), Parameter("x0")
    block = QuantumCircuit(2)
    for index, weight in enumerate(weights):
        (block.ry if index % 4 < 2 else block.rx)(weight, index % 2)
    circuit = QuantumCircuit(2)
    circuit.rx(x, 0)
    circuit.append(block.to_gate(), [0, 1])
    values = np.linspace(0.1, 3, 12)
    expected = compute_statevector_output(circuit, dict(zip([x, *weights], [0.7, *values], strict=True)), "ZZ")
    assert qg.sample(qg.from_qiskit(qasm3.dumps(circuit)), values, [0.7])[0, 0] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("is_text", [False, True])
def test_transpiled_circuit_matches_statevector(is_text):
    weights, x = ParameterVector("w", 3), Parameter("x0")
    circuit = QuantumCircuit(3)
    circuit.rx(x, 0)
    for qubit in range(3):
        circuit.ry(weights[qubit], qubit)
        circuit.cx(qubit, (qubit + 1) % 3)
    expected = compute_statevector_output(circuit, dict(zip([x, *weights], [0.7, 0.3, 1.2, 2.0], strict=True)), "ZIZ")
    circuit.measure_all()
    options = {"basis_gates": ["rz", "sx", "cz"], "initial_layout": [5, 1, 3], "seed_transpiler": 0}
    transpiled = transpile(circuit, coupling_map=CouplingMap.from_line(7), **options)
    ansatz = qg.from_qiskit(qasm3.dumps(transpiled) if is_text else transpiled, observables=build_directions("ZIZ"))
    assert qg.sample(ansatz, [0.3, 1.2, 2.0], [0.7])[0, 0] == pytest.approx(expected)


ENCODINGS = {
    "(x[0] - 1.7e9) / 3600 * np.pi": 1.7e9 + np.array([100.0, 1000, 2500]),
    "x[0] / 1e13": np.array([1e13, 2e13, 3.5e13]),
    "0.3 + x[0] * 1e12": np.array([1e-12, 2e-12, 3.5e-12]),
    "(x[0] - 1e18) / 1000": 1e18 + np.array([128.0, 1024, 2560]),
    "np.minimum(np.asarray(x)[0], 2e4) / 1e4": np.array([1e3, 1e4, 3e4]),
    "x": np.array([0.1, 1, 2]),
}


@pytest.mark.parametrize("formula", ENCODINGS)
def test_encoding_matches_source_at_any_scale_in_import_and_run(formula, tmp_path, no_report):
    inputs = ENCODINGS[formula]
    source = f"import numpy as np, pennylane as qml\ndef f(w, x):\n    qml.RX({formula}, 0)\n    qml.RY(w[0], 0)\n"
    exec(source, namespace := {})
    cosines = np.cos([eval(formula, {"np": np, "x": np.array([x])}) for x in inputs]).ravel()
    np.testing.assert_allclose(qg.sample(qg.from_pennylane(namespace["f"], 1, 1), [0.0], inputs)[0], cosines, atol=1e-9)
    (tmp_path / "c.py").write_text(source)
    (tmp_path / "d.csv").write_text("x,y\n" + "".join(f"{x!r},{y}\n" for y, x in enumerate(inputs.tolist())))
    data = {"file": "d.csv", "features": "x", "target": "y", "train": 3, "scale": False}
    overrides = {"data": data, "training": {"steps": 0}, "shots": {"policy": "exact"}}
    config = write_config(tmp_path, TINY_CONFIG | overrides | {"ansatz": {"function": "c.py:f", "weight_shape": 1}})
    run = qg.load(qg.run(config, tmp_path / "run").path)
    outputs = (run.samples - 1) / np.std([0, 1, 2]) * run.ansatz.normalization
    np.testing.assert_allclose(outputs, np.cos(run.weights) * cosines, atol=1e-8)


def test_run_stores_circuit_file_and_imported_sibling_module(tmp_path, no_report):
    runs = []
    for gate in ("RX", "RZ"):
        (directory := tmp_path / gate).mkdir()
        (directory / "blocks.py").write_text(f"import pennylane as qml\nencode = qml.{gate}\nturn = qml.RY\n")
        (directory / "c.py").write_text("from blocks import *\ndef f(w, x):\n    encode(x[0], 0)\n    turn(w[0], 0)\n")
        config = TINY_CONFIG | {"ansatz": {"function": "c.py:f", "weight_shape": 1}}
        runs.append(qg.run(write_config(directory, config), directory / "run"))
        assert runs[-1].ansatz.circuit.gates[0].kind.name == gate
    assert np.array_equal(qg.run(runs[0].path / "config.yaml", tmp_path / "again").weights, runs[0].weights)


def test_openqasm_preserves_tiny_coefficient_of_large_input():
    program = 'OPENQASM 3; include "stdgates.inc"; input float x0; input float w; qubit q; ry(w) q; ry({}) q;'
    ansatz = qg.from_qiskit(program.format("x0 * 1e-14 * 0.05 + x0 * 1e-14"))
    assert qg.sample(ansatz, [0.2], [1e14])[0, 0] == pytest.approx(np.cos(1.25))
