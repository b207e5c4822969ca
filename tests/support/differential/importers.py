"""Random circuits through each importer, against Qiskit's Statevector and the source function.

``python -m tests.support.differential.importers``, from the repository root, runs 250 of each and prints the counts.
"""

import operator
import re
import warnings
from collections import Counter
from functools import partialmethod

import numpy as np
import pennylane as qml
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit.transpiler import CouplingMap

import qnngp_pl as qg

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv]
KINDS = ("qiskit", "transpiled", "openqasm", "pennylane")
TOLERANCE = 1e-8


class TextExpression(str):
    """An expression that builds its fully parenthesized text, because Qiskit's text omits parentheses."""

    def apply_operator(self, symbol, other):
        return TextExpression(f"({self} {symbol} {other})")

    __add__ = __radd__ = partialmethod(apply_operator, "+")
    __mul__ = __rmul__ = partialmethod(apply_operator, "*")
    __sub__ = partialmethod(apply_operator, "-")
    __truediv__ = partialmethod(apply_operator, "/")

    def __rsub__(self, other):
        return TextExpression(other) - self

    def __rtruediv__(self, other):
        return TextExpression(other) / self


TEXT_INPUTS = [TextExpression("x0"), TextExpression("x1")]


def build_directions(letters):
    """Return the array of observables that has letter k on qubit k."""
    return [[float(letter == axis) for axis in "XYZ"] for letter in letters]


def compute_statevector_output(circuit, values, letters):
    terms = [(letter, [qubit], len(letters) ** -0.5) for qubit, letter in enumerate(letters) if letter != "I"]
    state = Statevector(circuit.assign_parameters(values, strict=False))
    return state.expectation_value(SparsePauliOp.from_sparse_list(terms, circuit.num_qubits)).real


def generate_formula(generator, depth, only_arithmetic):
    """Generate a function of two numbers or Qiskit parameters that is finite where both are positive."""
    if depth == 0:
        index = generator.integers(2)
        return lambda x: x[index]
    inner, other = (generate_formula(generator, levels, only_arithmetic) for levels in (depth - 1, 0))
    constant = round(generator.uniform(0.5, 2), 2)
    combine = ARITHMETIC[generator.integers(4)]
    options = [
        lambda x: combine(constant, other(x) * other(x) + 1.0) + inner(x),
        lambda x: combine(inner(x), constant),
        lambda x: combine(inner(x), other(x) + constant),
        lambda x: inner(x) - constant * other(x),
        lambda x: constant ** np.sin(inner(x)),
        lambda x: (np.cos(inner(x)) + 2.0) ** constant,
        lambda x: np.arctan(inner(x)) - other(x),
    ]
    return options[generator.integers(4 if only_arithmetic else len(options))]


def ensure_nonconstant(formula):
    """Add a term in ``x[1]`` to ``formula``, because Qiskit cannot bind an expression whose parameters cancel."""
    return lambda x: formula(x) + 0.137 * x[1]


def generate_inputs(generator, exponents=(-12, 15)):
    """Return inputs, by default between 1e-12 and 1e18, and a function that brings them near 1 as a user would."""
    unit = 10.0 ** generator.integers(*exponents, 2)
    origin = unit * generator.choice([0, 1e4], 2)
    inputs = origin + unit * generator.uniform(0.2, 2, (3, 2))
    return inputs, lambda x: [(x[k] - float(origin[k])) * float(1 / unit[k]) for k in range(2)]


def format_qasm_expression(expression):
    return re.sub(r"\[(\d+)\]", r"\1", str(expression))


def format_qasm_definition(block, formal):
    calls = [
        f"{gate.name}({', '.join(map(format_qasm_expression, gate.params))}) "
        f"{', '.join('ab'[block.find_bit(q).index] for q in gate.qubits)};"
        for gate in block.decompose(["rzz", "rxx"]).data
    ]
    return (
        f"gate {block.name}({', '.join(map(format_qasm_expression, formal))}) a, "
        f"b {{ {' '.join(calls).replace('()', '')} }}"
    )


def run_qiskit_case(generator, kind):
    """Return the imported ansatz's outputs and Qiskit's, for a random circuit with nested gate definitions."""
    qubit_count = int(generator.integers(2, 5))
    # Qiskit's own binding rounds a product near 1e-15 to zero, so it is no reference for smaller inputs.
    inputs, scale_inputs = generate_inputs(generator) if kind == "openqasm" else generate_inputs(generator, (-6, 15))
    x, weights = ParameterVector("x", 2), ParameterVector("w", 2 * qubit_count)
    circuit = QuantumCircuit(qubit_count)
    definitions, lines = [], []
    # Qiskit's expressions drop tiny coefficients, so the reference for a text is given inputs that are already scaled.
    features, rows = (list(x), map(scale_inputs, inputs)) if kind == "openqasm" else (scale_inputs(x), inputs)
    for feature, feature_text in zip(features, scale_inputs(TEXT_INPUTS), strict=True):
        circuit.rx(feature, 0)
        lines.append(f"rx({feature_text}) q[0];")
    for layer in range(2):
        formal = ParameterVector(f"p{layer}", 3)
        block = QuantumCircuit(2, name=f"block{layer}")
        block.ry(formal[2], 0)
        getattr(block, generator.choice(["rzz", "crx", "cp", "rxx"]))(formal[0] - 2 * formal[1], 0, 1)
        block.rx(formal[1], 1)
        formulas = [ensure_nonconstant(generate_formula(generator, 2, kind == "openqasm")) for _ in range(3)]
        pair = generator.choice(qubit_count, 2, replace=False).tolist()
        circuit.compose(
            block.assign_parameters([formula(features) for formula in formulas]), pair, inplace=True, wrap=True
        )
        definitions.append(format_qasm_definition(block, formal))
        if kind == "openqasm":
            arguments = ", ".join(formula(scale_inputs(TEXT_INPUTS)) for formula in formulas)
            lines.append(f"{block.name}({arguments}) q[{pair[0]}], q[{pair[1]}];")
        for qubit in range(qubit_count):
            target = (qubit + 1 + layer * (qubit_count > 2)) % qubit_count
            circuit.cx(qubit, target)
            lines.append(f"cx q[{qubit}], q[{target}]; ry(w{layer * qubit_count + qubit}) q[{qubit}];")
            circuit.ry(weights[layer * qubit_count + qubit], qubit)
    letters = "".join(generator.choice(list("XYZ"), qubit_count))
    values = generator.uniform(0, 7, len(weights))
    expected = [
        compute_statevector_output(circuit, dict(zip([*x, *weights], [*row, *values], strict=True)), letters)
        for row in rows
    ]
    source = circuit
    if kind == "transpiled":
        source = transpile(
            circuit,
            basis_gates=["rz", "sx", "cz"],
            coupling_map=CouplingMap.from_line(7),
            initial_layout=generator.choice(7, qubit_count, replace=False).tolist(),
            optimization_level=int(generator.integers(2)),
            seed_transpiler=0,
        )
    if kind == "openqasm":
        declarations = [f"input float {format_qasm_expression(parameter)};" for parameter in [*x, *weights]]
        source = "\n".join(
            ['OPENQASM 3; include "stdgates.inc";', *declarations, *definitions, f"qubit[{qubit_count}] q;", *lines]
        )
    ansatz = qg.from_qiskit(source, observables=build_directions(letters))
    return qg.sample(ansatz, values, inputs)[0], expected


def run_pennylane_case(generator):
    inputs, scale_inputs = generate_inputs(generator)
    formulas = [generate_formula(generator, int(generator.integers(3)), False) for _ in range(4)]

    @qml.qnode(qml.device("default.qubit"))
    def original(weights, x):
        angles = [formula(scale_inputs(x)) for formula in formulas]
        qml.RX(angles[0], "a")
        qml.RY(x[0], "b")
        qml.CRY(angles[1], ["a", "b"])
        qml.Rot(weights[0], angles[2] - weights[1], angles[3], "b")
        qml.RY(weights[2], "a")
        return qml.expval(qml.X("b") - 0.5 * qml.Z("a"))

    values = generator.uniform(0, 7, 3)
    return qg.sample(qg.from_pennylane(original, 3, 2), values, inputs)[0], [original(values, row) for row in inputs]


def run_case(kind, seed):
    """Return "agrees", or a description of the InputError or of the mismatch."""
    generator = np.random.default_rng([KINDS.index(kind), seed])
    try:
        actual, expected = run_pennylane_case(generator) if kind == "pennylane" else run_qiskit_case(generator, kind)
    except qg.InputError as error:
        return f"refused: {error}"
    return "agrees" if np.allclose(actual, expected, 0, TOLERANCE) else f"wrong: {actual}, not {expected}"


def main(case_count=250):
    warnings.simplefilter("ignore")
    for kind in KINDS:
        outcomes = [run_case(kind, seed) for seed in range(case_count)]
        print(kind, dict(Counter(text.partition(":")[0] for text in outcomes)), flush=True)
        print(*[f"  {seed} {text[:200]}\n" for seed, text in enumerate(outcomes) if text != "agrees"][:5])


if __name__ == "__main__":
    main()
