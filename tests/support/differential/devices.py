"""Each operation on the plugin's device against default.qubit: values, batches and gradients in every framework.

``python -m tests.support.differential.devices``, from the repository root, runs every case and prints the counts.
"""

import warnings
from collections import Counter
from copy import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError

import qnngp_pl as qg
from tests.support.differential.operations import CONSTANT_OPERATIONS, MODIFIERS, OPERATIONS, PARAMETRIZED_OPERATIONS

ANGLES = np.array([0, np.pi / 2, np.pi, 2 * np.pi, 0.731])
FINITE_DIFFERENCE_STEP = 1e-4
TOLERANCE = 1e-6
"""A central difference with FINITE_DIFFERENCE_STEP is accurate to about 1e-7 for these circuits."""

EAGER_MODIFIERS = {
    "eager pow 0.5": lambda op: (
        qml.exp(op.base, op.coeff / 2) if isinstance(op, qml.ops.Exp) else qml.pow(op, 0.5, lazy=False)
    )
}
FRAMEWORKS = ("autograd", "torch", "jax", "jit")
DEVICE_WIRES = [3, "b", 0, 1, "a", 6, 2, 5, "c", 4]


class Case(NamedTuple):
    operation: str
    modifier: str
    check: str

    def __str__(self):
        return "-".join(self)


CASES = [
    *map(Case._make, product(OPERATIONS, MODIFIERS, ["values"])),
    *map(Case._make, product(PARAMETRIZED_OPERATIONS, MODIFIERS, ["batch", *FRAMEWORKS])),
]


def build_circuit(case):
    """Return a quantum function that applies the operation after generic gates. State preparations start in |0>."""

    def function(angle):
        with qml.QueuingManager.stop_recording():
            base = OPERATIONS[case.operation](angle)
            op = (MODIFIERS | EAGER_MODIFIERS)[case.modifier](base)
        zero_state_wires = (
            base.wires if "Prep" in case.operation or isinstance(base, qml.operation.StatePrepBase) else []
        )
        zero_state_wires = [2] if case.operation == "TemporaryAND" else zero_state_wires
        wires = list(op.wires) or [0]
        for index, wire in enumerate(wires):
            if wire not in zero_state_wires and not (wire in (3, 4, 5, 6) and case.operation in CONSTANT_OPERATIONS):
                qml.Rot(0.3 + index, 1.1 + 0.4 * index, 0.5, wire)
        qml.apply(op)
        terms = [
            (0.7 * qml.X(wire) + 0.4 * qml.Y(wire) + 0.2 * index * qml.Z(wire)) for index, wire in enumerate(wires)
        ]
        expectation = qml.expval(qml.sum(*terms, qml.prod(*map(qml.X, wires))))
        return expectation if case.check in FRAMEWORKS else (expectation, qml.probs())

    return function


def build_value_and_gradient(framework, node):
    """Return a function from an angle to the value and derivative of ``node`` in ``framework``."""
    if framework == "autograd":
        return lambda angle: (node(qml.numpy.array(angle)), qml.grad(node)(qml.numpy.array(angle)))
    if framework == "torch":
        import torch

        def evaluate_with_torch(angle):
            tensor = torch.tensor(angle, requires_grad=True)
            value = torch.as_tensor(node(tensor))
            derivative = torch.autograd.grad(value, tensor, allow_unused=True)[0] if value.requires_grad else None
            return value.item(), 0.0 if derivative is None else derivative.item()

        return evaluate_with_torch
    import jax

    jax.config.update("jax_enable_x64", True)
    value_and_gradient = jax.value_and_grad(node)
    value_and_gradient = jax.jit(value_and_gradient) if framework == "jit" else value_and_gradient
    return lambda angle: value_and_gradient(jax.numpy.array(angle))


def try_reference(function, *arguments):
    """Return ``function(*arguments)``, or None if the reference raises."""
    try:
        return function(*arguments)
    except Exception:
        return None


def is_close(actual, expected, equal_nan=False):
    return expected is not None and all(
        np.shape(first) == np.shape(second) and np.allclose(first, second, 0, TOLERANCE, equal_nan)
        for first, second in zip(actual, expected, strict=True)
    )


def classify_result(compute_actual, references):
    """Classify one call as "agrees", "refused" or "no reference", or return a description of the failure.

    Each of ``references`` is a function that returns a result of default.qubit, or None.
    """
    try:
        actual = compute_actual()
    except DeviceError, qg.InputError:
        return "refused" if any(reference() is not None for reference in references) else "no reference"
    except Exception as error:
        if references[-1]() is None:
            return "no reference"
        return f"crashed with {type(error).__name__}: {str(error)[:100]}"
    expected = []
    for reference in references:
        expected.append(reference())
        if is_close(actual, expected[-1], equal_nan=reference is references[-1]):
            return "agrees"
    return "no reference" if all(value is None for value in expected) else f"gave {actual}, not {expected}"[:300]


def run_case(case, device="qnngp.lightcone", **options):
    """Yield the outcome at each angle. Values and batches run with and without device wires; gradients alternate."""
    function = build_circuit(case)
    pairs = [
        (
            qml.QNode(function, qml.device(device, wires=wires), **options),
            qml.QNode(function, qml.device("default.qubit", wires=wires)),
        )
        for wires in (None, DEVICE_WIRES)
    ]
    if case.check not in FRAMEWORKS:
        angles = [ANGLES] if case.check == "batch" else ANGLES[: 1 if case.operation in CONSTANT_OPERATIONS else None]
        for (compute_actual, compute_expected), angle in product(pairs, angles):
            yield classify_result(lambda: compute_actual(angle), [lambda: try_reference(compute_expected, angle)])  # noqa: B023
        return
    derivative_pairs = [[build_value_and_gradient(case.check, node) for node in pair] for pair in pairs]
    for index, angle in enumerate(ANGLES):
        pair_index = (len(case.operation) if case.check == "jit" else index) % 2
        reference_node, (compute_actual, compute_expected) = pairs[pair_index][1], derivative_pairs[pair_index]

        def compute_finite_difference(angle, reference_node=reference_node):
            return reference_node(angle), (
                reference_node(angle + FINITE_DIFFERENCE_STEP) - reference_node(angle - FINITE_DIFFERENCE_STEP)
            ) / (2 * FINITE_DIFFERENCE_STEP)

        # default.qubit's gradient is also a reference, because finite differences are invalid at a branch cut.
        references = [
            partial(try_reference, compute_finite_difference, angle),
            partial(try_reference, compute_expected, angle),
        ]
        if case.modifier == "pow 0.5":
            # The power of a trainable gate scales its angle, which default.qubit does only with lazy=False.
            eager = qml.QNode(build_circuit(replace(case, modifier="eager pow 0.5")), reference_node.device)
            references.insert(1, lambda: try_reference(compute_finite_difference, angle, eager))  # noqa: B023
        yield classify_result(lambda: compute_actual(angle), references)  # noqa: B023


def main(cases=CASES):
    warnings.simplefilter("ignore")
    counts = Counter()
    for case in cases:
        results = list(run_case(case))
        counts.update(result if result in ("agrees", "refused", "no reference") else "wrong" for result in results)
        if case.modifier == "plain" and case.check == "values" and "no reference" in results:
            print(case, "has no reference")
        if unexpected := [result for result in results if result not in ("agrees", "no reference")]:
            print(case, len(unexpected), max(unexpected, key=len), flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
