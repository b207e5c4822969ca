"""An imported circuit matches Qiskit, whether it is passed directly, transpiled, as OpenQASM, or both."""

import pickle
import time
from dataclasses import replace

import numpy as np
import pennylane as qml
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit, qasm3, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector
from qiskit.circuit.classical import expr
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.quantum_info import Operator, Pauli, PauliList, SparseObservable, SparsePauliOp, Statevector
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator

import qnngp_pl as qg
from qnngp_pl.config.ansatz_loader import TableEncoding
from qnngp_pl.importers.qiskit.importer import restore_encoding
from tests.support.runs import TINY_CONFIG, write_config

X = ParameterVector("x", 2)
W = ParameterVector("w", 4)
INPUT = [0.35, 0.8]
WEIGHTS = [0.4, 1.3, 2.1, 5.2]
VALUES = dict(zip([*X, *W], [*INPUT, *WEIGHTS], strict=True))
HEADER = 'OPENQASM 3;\ninclude "stdgates.inc";\ninput array[float, 2] x;\ninput array[float, 4] w;\nqubit[4] q;\n'
LAYERS = "for int i in [0:3] { ry(w[i]) q[i]; rx(x[i % 2]) q[i]; }\n"
STANDARD_GATES = [
    gate for gate in get_standard_gate_name_mapping().values() if isinstance(gate, Gate) and gate.num_qubits
]
FORMULAS = [
    lambda a, b: a**2,
    lambda a, b: a.arcsin(),
    lambda a, b: 2 - a / (b + 1),
    lambda a, b: 2 ** (a - 3 * b),
    lambda a, b: -((a - b) ** 2) * b.arccos(),
    lambda a, b: (a - b).abs() + b.log() - a.exp().arctan(),
    lambda a, b: (np.pi - a) * (np.pi - b),
]


def build_circuit(bit_count=0):
    circuit = QuantumCircuit(4, bit_count) if bit_count else QuantumCircuit(4)
    for qubit in range(4):
        circuit.ry(W[qubit], qubit)
        circuit.rx(X[qubit % 2], qubit)
    return circuit


def build_entangled_circuit(bit_count=0):
    circuit = build_circuit(bit_count)
    circuit.cx([0, 3, 1], [2, 1, 0])
    circuit.sx(range(4))
    return circuit


def route_circuit(circuit, layout=(4, 0, 2, 5), optimization_level=1):
    return transpile(
        circuit,
        basis_gates=["rz", "sx", "cz", "reset", "if_else", "switch_case", "for_loop"],
        coupling_map=CouplingMap.from_line(6),
        initial_layout=list(layout),
        optimization_level=optimization_level,
        seed_transpiler=0,
    )


def list_forms(circuit, **options):
    routed = route_circuit(circuit, **options)
    return [circuit, routed, qasm3.dumps(circuit), qasm3.dumps(routed)]


def compute_output(source, observables="Z"):
    return qg.sample(qg.from_qiskit(source, observables=observables), WEIGHTS, [INPUT])[0, 0]


def compute_expected(circuit, observable):
    unitary = circuit.remove_final_measurements(inplace=False).assign_parameters(VALUES)
    return Statevector(unitary).expectation_value(SparsePauliOp(observable)).real


def build_z_sum(qubits):
    return SparsePauliOp.from_sparse_list([("Z", [qubit], len(qubits) ** -0.5) for qubit in qubits], 4)


@settings(max_examples=12, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    calls=st.lists(
        st.tuples(st.sampled_from(STANDARD_GATES), st.permutations(range(4)), st.sampled_from(FORMULAS)),
        min_size=2,
        max_size=4,
    ),
    measured_qubits=st.lists(st.integers(0, 3), min_size=1, max_size=3, unique=True),
    letters=st.text("XYZ", min_size=3, max_size=3),
    layout=st.permutations(range(6)),
)
def test_import_matches_statevector_in_every_form(calls, measured_qubits, letters, layout):
    circuit = build_circuit(len(measured_qubits))
    for gate, qubits, formula in calls:
        angles = [formula(*X) + index for index in range(len(gate.params))]
        circuit.append(type(gate)(*angles) if angles else gate, qubits[: gate.num_qubits])
    circuit.measure(measured_qubits, range(len(measured_qubits)))
    observable = SparsePauliOp([letters[: len(measured_qubits)], "Z".ljust(len(measured_qubits), "I")], [0.7, -2])
    expected = compute_expected(circuit, observable.apply_layout(measured_qubits, 4))
    outputs = [compute_output(source, observable) for source in list_forms(circuit, layout=layout[:4])]
    assert outputs == pytest.approx([expected] * 4, abs=1e-7)


def test_import_matches_statevector_for_every_standard_gate():
    circuit = build_circuit()
    generator = np.random.default_rng(0)
    for gate in STANDARD_GATES:
        angles = [generator.normal() * X[index % 2] for index in range(len(gate.params))]
        circuit.append(type(gate)(*angles) if angles else gate, generator.permutation(4)[: gate.num_qubits].tolist())
    expected = compute_expected(circuit, "XZIY")
    assert compute_output(circuit, "XZIY") == pytest.approx(expected)
    assert compute_output(qasm3.dumps(circuit), "XZIY") == pytest.approx(expected)


HAMILTONIAN = SparsePauliOp(["ZIII", "XXIY", "IIII", "ZIII"], [3, -0.5, 0.25, 1])


@pytest.mark.parametrize(
    ("observables", "reference"),
    [
        *((label, label) for label in ("ZIII", "ZZZZ", "-XIYZ", Pauli("IIXZ"), HAMILTONIAN)),
        ("ZIII + IIZZ", ["ZIII", "IIZZ"]),
        ({"ZIII": 2.0}, SparsePauliOp("ZIII", 2)),
        (Operator(HAMILTONIAN), HAMILTONIAN),
        (SparseObservable("1IIX"), SparsePauliOp(["IIIX", "ZIIX"], [0.5, -0.5])),
        ([[0, 0, 1], [0, 0, 0], [0, 0, 0], [1, 0, 0]], SparsePauliOp(["IIIZ", "XIII"], [0.5, 0.5])),
    ],
)
def test_observables_follow_qiskit_conventions(observables, reference):
    circuit = build_entangled_circuit()
    assert compute_output(circuit, observables) == pytest.approx(compute_expected(circuit, reference))


@pytest.mark.parametrize("observables", [["ZIII", HAMILTONIAN], PauliList(["IZII", "YYII"])])
def test_observables_list_gives_several_outputs(observables):
    circuit = build_entangled_circuit()
    expected = [compute_expected(circuit, observable) for observable in observables]
    assert compute_output(route_circuit(circuit), observables) == pytest.approx(expected)


def test_observables_accept_applied_layout():
    circuit = build_entangled_circuit()
    routed = route_circuit(circuit)
    assert compute_output(routed, HAMILTONIAN.apply_layout(routed.layout)) == pytest.approx(
        compute_expected(circuit, HAMILTONIAN)
    )


@pytest.mark.parametrize(
    ("observables", "message"),
    [("ZZ", "4 qubits, got 2"), ("ZQZZ", "Pauli labels"), ("iZIII", "Hermitian"), ("IIII", "identity")],
)
def test_observables_raise_for_invalid_labels(observables, message):
    with pytest.raises(qg.InputError, match=message):
        qg.from_qiskit(build_circuit(), observables=observables)


@pytest.mark.parametrize("measured_qubits", [[2], [3, 0], [0, 1, 2, 3]])
def test_default_output_sums_measured_qubits_in_every_form(measured_qubits):
    circuit = build_entangled_circuit(4)
    circuit.measure(measured_qubits, range(len(measured_qubits)))
    expected = compute_expected(circuit, build_z_sum(measured_qubits))
    assert [compute_output(source) for source in list_forms(circuit)] == pytest.approx([expected] * 4)


def test_import_raises_where_qubits_are_ambiguous():
    circuit = build_entangled_circuit(4)
    for observables in ("Z", "ZIII"):
        with pytest.raises(qg.InputError, match="keeps no layout"):
            qg.from_qiskit(qasm3.dumps(route_circuit(circuit)), observables=observables)
    circuit.measure(range(4), [1, 0, 2, 3])
    with pytest.raises(qg.InputError, match="the qubits or the bits"):
        qg.from_qiskit(circuit, observables="IIIZ")


def test_unmeasured_physical_qubits_accept_symmetric_observables():
    circuit = build_circuit()
    circuit.cx([0, 1, 2], [1, 2, 3])
    program = qasm3.dumps(route_circuit(circuit, layout=[4, 3, 2, 1]))
    assert compute_output(program) == pytest.approx(compute_expected(circuit, build_z_sum(range(4))))
    assert compute_output(program, "ZZZZ") == pytest.approx(compute_expected(circuit, "ZZZZ"))


def test_weight_order_survives_export():
    names = [Parameter("a"), *ParameterVector("b", 1), Parameter("t"), Parameter("t1")]
    circuit = build_entangled_circuit()
    renamed = circuit.assign_parameters(dict(zip(W, names, strict=True)))
    for source in (renamed, qasm3.dumps(renamed)):
        for inputs in (X, ["x"]):
            output = qg.sample(qg.from_qiskit(source, inputs, observables="XYZZ"), WEIGHTS, [INPUT])[0, 0]
            assert output == pytest.approx(compute_expected(circuit, "XYZZ"))


def test_leading_reset_and_initialize_match_statevector():
    circuit = QuantumCircuit(4)
    circuit.reset(range(4))
    circuit.initialize(np.array([1, 2j, -1, 3]) / 15**0.5, [2, 0])
    circuit.initialize("+1", [1, 3])
    circuit.compose(build_entangled_circuit(), inplace=True)
    assert qg.from_qiskit(circuit).qubits == 4
    assert compute_output(circuit, HAMILTONIAN) == pytest.approx(compute_expected(circuit, HAMILTONIAN))


def add_if_else(circuit):
    with circuit.if_test((circuit.clbits[0], 1)) as else_branch:
        circuit.ry(X[0], 2)
        circuit.h(0)
    with else_branch:
        circuit.cx(2, 3)


def add_nested_register_condition(circuit):
    with circuit.if_test((circuit.cregs[0], 2)):
        circuit.x(2)
    with circuit.if_test((circuit.clbits[0], 0)), circuit.if_test((circuit.clbits[1], 1)):
        circuit.rx(2.0, 3)


def add_expression_condition(circuit):
    with circuit.if_test(expr.logic_or(expr.logic_not(circuit.clbits[0]), expr.greater(circuit.cregs[0], 2))):
        circuit.ry(2.0, 2)


def add_switch(circuit):
    with circuit.switch(circuit.cregs[0]) as case:
        with case(0, 3):
            circuit.x(2)
        with case(case.DEFAULT):
            circuit.h(3)


def add_conditional_measurement_and_resets(circuit):
    with circuit.if_test((circuit.clbits[0], 1)):
        circuit.measure(2, 1)
        circuit.reset(3)
    with circuit.if_test((circuit.clbits[1], 1)):
        circuit.h(3)
    circuit.reset(0)
    with circuit.for_loop(range(1, 3)) as index:
        circuit.rx(index * X[1], 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "add_control_flow",
    [
        add_if_else,
        add_nested_register_condition,
        add_expression_condition,
        add_switch,
        add_conditional_measurement_and_resets,
    ],
)
def test_dynamic_circuit_matches_aer(add_control_flow):
    shots = 4000
    labels = ["IZII", "ZIII", "IIIZ", "IIIX", "YZIZ"]
    circuit = build_entangled_circuit(2)
    circuit.measure([0, 1], [0, 1])
    add_control_flow(circuit)
    reference = circuit.assign_parameters(VALUES)
    for label in labels:
        reference.save_expectation_value(Pauli(label), range(4), label=label)
    data = AerSimulator(max_parallel_threads=1).run(reference, shots=shots, seed_simulator=0).result().data()
    for source in (circuit, route_circuit(circuit), qasm3.dumps(circuit)):
        assert compute_output(source, labels) == pytest.approx([data[label] for label in labels], abs=4 / shots**0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "equivalent"),
    [
        ("const int n = 5; for int i in [0:n/2] cx q[i], q[i + 1];", "cx q[0], q[1]; cx q[1], q[2]; cx q[2], q[3];"),
        ("for int i in [3:-2:1] { for uint j in {0, 2} cx q[i], q[j]; }", "cx q[3], q[{0, 2}]; cx q[1], q[{0, 2}];"),
        ("const float c = 1.5; float a = c * x[0]; a -= sqrt(4); rx(a) q[-1];", "rx(1.5 * 0.35 - 2) q[3];"),
        ("let r = q[2:3] ++ q[0:0]; h r[1:]; cx q[0:1], q[2:3];", "h q[3]; h q[0]; cx q[0], q[2]; cx q[1], q[3];"),
        ("int i = 0; while (true) { i += 1; if (i == 2) continue; if (i > 3) break; h q[i]; }", "h q[1]; h q[3];"),
        (
            "def f(float a, qubit[2] r) -> float { rx(a) r[1]; return -a; } rz(f(1, q[0:1])) q[0];",
            "rx(1) q[1]; rz(-1) q[0];",
        ),
        ("array[float, 2, 2] a = {{1, 2}, {3, 4}}; a[1, 0] = 5; rx(a[1][0] + a[0, 1]) q[0];", "rx(7) q[0];"),
        ("const angle a = 3 * pi; crx(a) q[0], q[1];", "crx(pi) q[0], q[1];"),
        ("if (false) h q[0]; // ; {\n/* ; */ else s q[0];", "s q[0];"),
        ("ctrl @ gphase(x[0]) q[1]; negctrl @ ry(x[1]) q[0], q[2];", "p(0.35) q[1]; negctrl @ ry(0.8) q[0], q[2];"),
        ("ctrl(3) @ inv @ U(x[0], 1, 2) q[3], q[0], q[1], q[2];", "ctrl(3) @ U(-0.35, -2, -1) q[3], q[0], q[1], q[2];"),
        (
            "gate g(t) a { h a; rz(t) a; } ctrl @ pow(-2) @ g(x[0]) q[0], q[1];",
            "crz(-0.35) q[0], q[1]; ch q[0], q[1];" * 2,
        ),
        ("pow(0.5) @ x q[0]; pow(0.5) @ swap q[0], q[1];", "sx q[0]; pow(0.5) @ swap q[0], q[1];"),
        (
            "ctrl @ u2(x[0], 1) q[0], q[1]; ctrl @ cswap q[0], q[1], q[2], q[3];",
            "cu(pi/2, 0.35, 1, 0) q[0], q[1]; ctrl @ cswap q[0], q[1], q[2], q[3];",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*annotated:DeprecationWarning")
def test_openqasm_matches_unrolled_program(body, equivalent):
    unrolled = qasm3.loads(f'include "stdgates.inc"; qubit[4] q; {equivalent}')
    labels = ["XYZX", "ZXYZ", "YZXY"]
    expected = [compute_expected(build_circuit().compose(unrolled), label) for label in labels]
    assert compute_output(HEADER + LAYERS + body, labels) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("h q[0]\nh q[1];", "line 8: not valid OpenQASM 3"),
        ("h q[0];\n\nh q[4];", "line 9: index 4 is out of range"),
        ("if (x[0] > 0) h q[0];", "line 7: .*must not depend on an input"),
        ("bit c = measure q[0]; while (c) { h q[0]; }", "depends on a measurement"),
        ("const int n = 1; n = 2;", "n cannot be assigned"),
        ("extern f(float) -> float;", "ExternDeclaration is not supported"),
        ("rx(w[0] * w[1]) q[0];", r"RX on qubits \[0\].*linear in the weights"),
        ("rx(1.0 / 0) q[0];", "not a finite real number"),
        ("gate g a { g a; } g q[0];", "recursive"),
    ],
)
def test_openqasm_reports_cause_of_error(body, message):
    with pytest.raises(qg.InputError, match=message):
        qg.from_qiskit(HEADER + LAYERS + body)


def build_nested_gates():
    circuit = QuantumCircuit(1, name="g0")
    circuit.h(0)
    for level in range(1, 22):
        gate = Gate(circuit.name, 1, [])
        gate.definition = circuit
        circuit = QuantumCircuit(1, name=f"g{level}")
        circuit.append(gate, [0], copy=False)
        circuit.append(gate, [0], copy=False)
    return circuit


NESTED_GATES = "gate g0 a { h a; }" + "".join(f"gate g{k + 1} a {{ g{k} a; g{k} a; }}" for k in range(21))


@pytest.mark.parametrize(
    "body",
    [
        NESTED_GATES + "g21 q[0];",
        NESTED_GATES + "g20 q[0]; g20 q[1];",
        NESTED_GATES + "pow(1000) @ g12 q[0];",
        "qubit[10_000_000] r;",
        "const int n = 10 ** 7; qubit[n] r;",
        "qubit[60000] r; qubit[60000] s;",
        "bit[0xFFFFFFFF] c;",
        "input array[float, 100000, 100000] v;",
        "for int i in [0:10 ** 30] { }",
        "for int i in [0:3000] for int j in [0:i] h q[0];",
        "qubit[90000] r; for int i in [0:30] h r;",
        None,
    ],
)
def test_limits_raise_before_unrolling(body):
    source = build_nested_gates() if body is None else HEADER + body
    start = time.process_time()
    with pytest.raises(qg.LimitError):
        qg.from_qiskit(source)
    assert time.process_time() - start < 1


@pytest.mark.parametrize("is_text", [False, True])
def test_nonlinear_ansatz_survives_pickling_and_differentiates(is_text):
    circuit = build_circuit()
    circuit.rx(X[0].arcsin() + W[0] * X[1] ** 2, 0)
    ansatz = qg.from_qiskit(qasm3.dumps(circuit) if is_text else circuit, observables="IIIZ")
    restored = pickle.loads(pickle.dumps(ansatz))
    assert restored == ansatz

    def compute_closed_form(x):
        return np.cos(WEIGHTS[0]) * qml.numpy.cos(x[0] + qml.numpy.arcsin(x[0]) + WEIGHTS[0] * x[1] ** 2)

    x = qml.numpy.array(INPUT)
    assert qg.sample(restored, WEIGHTS, [INPUT])[0, 0] == pytest.approx(compute_closed_form(x))
    gradient = qml.grad(qg.qnode(restored, qml.device("qnngp.lightcone")))(np.array(WEIGHTS), x)
    np.testing.assert_allclose(gradient, qml.grad(compute_closed_form)(x))


def test_wide_import_and_encoding_are_fast():
    x, weights = ParameterVector("x", 200), ParameterVector("w", 200)
    circuit = QuantumCircuit(200)
    for qubit in range(200):
        circuit.rx(x[qubit].arcsin(), qubit)
        circuit.ry(weights[qubit], qubit)
    rows = np.random.default_rng(0).uniform(-1, 1, (4096, 200))
    for source in (circuit, qasm3.dumps(circuit)):
        start = time.process_time()
        angles = qg.from_qiskit(source).encoded(rows)
        assert time.process_time() - start < 2
        np.testing.assert_allclose(angles, np.arcsin(rows))


def test_restore_encoding_keeps_stored_outputs():
    program = HEADER + "ry(w[0]) q[0]; ry(w[1] + x[0] * x[1]) q[1]; ry(w[2] + w[3]) q[2]; bit c = measure q[0];"
    ansatz = qg.from_qiskit(program, observables=[[0, 0, 1], [0, 0, 1], [0, 0, 0], [0, 0, 0]])
    inputs = np.array([[0.1, 0.2]])
    stored = replace(ansatz, encoding=TableEncoding(inputs, ansatz.encoded(inputs)))
    restored = restore_encoding(stored, inputs, program, None)
    assert qg.sample(restored, WEIGHTS, [INPUT])[0, 0] == pytest.approx((np.cos(0.4) + np.cos(1.3 + 0.35 * 0.8)) / 2)


def test_config_observables_are_pauli_labels(tmp_path, no_report):
    program = "input float x0; input float w; qubit[2] q; U(w + x0 ** 2, 0, 0) q[1]; U(1, 0, 0) q[0];"
    (tmp_path / "c.qasm").write_text(program)
    config = TINY_CONFIG | {"ansatz": {"file": "c.qasm", "observables": "ZI"}, "training": {"steps": 0}}
    ansatz = qg.load(qg.run(write_config(tmp_path, config), tmp_path / "run").path).ansatz.with_normalization(1)
    assert qg.sample(ansatz, [0.4], [1.234])[0, 0] == pytest.approx(np.cos(0.4 + 1.234**2))


def test_openqasm_loop_with_variable_bound_raises_before_unrolling():
    with pytest.raises(qg.LimitError, match="loop iterations: 100,000,001"):
        qg.from_qiskit(HEADER + LAYERS + "int n = 100000000; for int i in [0:n] h q[0];")


def test_openqasm_long_loop_with_break_matches_unrolled_program():
    loop = "for int i in [0:1000000000] { if (i == 3) { break; } rx(0.2) q[0]; }"
    assert compute_output(HEADER + LAYERS + loop) == pytest.approx(compute_output(HEADER + LAYERS + "rx(0.6) q[0];"))
