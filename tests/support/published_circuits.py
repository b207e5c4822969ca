"""Circuits from PennyLane's demos, the Lazy Training paper and qml-benchmarks, written from their descriptions.

Each keeps the arguments, the order and the measurements of its original, at a small size.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pennylane as qml


class PublishedCircuit(NamedTuple):
    """A published circuit. ``call(qnode, weights, x)`` maps the ansatz's ``weights`` to the original signature."""

    function: Callable
    options: dict
    call: Callable
    draw_input: Callable = lambda rng: np.zeros(1)
    is_outside: bool = False


def call_with_weights_first(qnode, weights, x):
    return qnode(weights, x)


def call_with_input_first(qnode, weights, x):
    return qnode(x, weights)


def create_uniform_sampler(size):
    return lambda rng: rng.uniform(-2, 2, size)


def apply_classifier_layer(weights):
    wire_count = len(weights)
    for wire in range(wire_count):
        qml.Rot(*weights[wire], wires=wire)
    for wire in range(wire_count if wire_count > 2 else 1):
        qml.CNOT([wire, (wire + 1) % wire_count])


def apply_parity_classifier(weights, x):
    qml.BasisState(x, wires=range(4))
    for layer in weights:
        apply_classifier_layer(layer)
    return qml.expval(qml.Z(0))


def apply_iris_classifier(weights, x):
    qml.RY(x[0], wires=0)
    for first in (1, 3):
        for angle in (x[first], x[first + 1]):
            qml.CNOT([0, 1])
            qml.RY(angle, wires=1)
        qml.X(0)
    for layer in weights:
        apply_classifier_layer(layer)
    return qml.expval(qml.Z(0))


def apply_reuploading(params, x, y):
    for layer in params:
        qml.Rot(*x, wires=0)
        qml.Rot(*layer, wires=0)
    return qml.expval(qml.Hermitian(y, wires=[0]))


def apply_torch_layer_circuit(inputs, weights):
    qml.AngleEmbedding(inputs, wires=range(2))
    qml.BasicEntanglerLayers(weights, wires=range(2))
    return [qml.expval(qml.Z(wire)) for wire in range(2)]


def apply_optax_circuit(data, weights):
    for wire in range(5):
        qml.RY(data[wire], wires=wire)
    for wire in range(5):
        qml.RX(weights[wire, 0], wires=wire)
        qml.RY(weights[wire, 1], wires=wire)
        qml.RX(weights[wire, 2], wires=wire)
        qml.CNOT([wire, (wire + 1) % 5])
    return qml.expval(qml.sum(*(qml.Z(wire) for wire in range(5))))


def apply_local_cost_circuit(rotations):
    for wire in range(6):
        qml.RX(rotations[0][wire], wires=wire)
        qml.RY(rotations[1][wire], wires=wire)
    for wire in range(5):
        qml.CNOT([wire, wire + 1])
    return [qml.probs(wires=wire) for wire in range(6)]


SQUARE_EDGES = [(0, 1), (0, 3), (1, 2), (2, 3)]


def apply_qaoa(gammas, betas, return_samples=False):
    for wire in range(4):
        qml.Hadamard(wire)
    for gamma, beta in zip(gammas, betas, strict=True):
        for edge in SQUARE_EDGES:
            qml.CNOT(edge)
            qml.RZ(gamma, wires=edge[1])
            qml.CNOT(edge)
        for wire in range(4):
            qml.RX(2 * beta, wires=wire)
    return qml.sample() if return_samples else qml.expval(qml.sum(*(qml.Z(a) @ qml.Z(b) for a, b in SQUARE_EDGES)))


HYDROGEN_COEFFICIENTS = {
    **{"IIII": -0.099, "ZIII": 0.171, "IZII": 0.171, "IIZI": -0.223, "IIIZ": -0.223},
    **{"ZZII": 0.169, "ZIZI": 0.121, "ZIIZ": 0.166, "IZZI": 0.166, "IZIZ": 0.121, "IIZZ": 0.174},
    **{"YXXY": 0.045, "YYXX": -0.045, "XXYY": -0.045, "XYYX": 0.045},
}


def apply_vqe(param, wires=range(4)):
    qml.BasisState(np.array([1, 1, 0, 0]), wires=wires)
    qml.DoubleExcitation(param, wires=[0, 1, 2, 3])
    words = [qml.pauli.string_to_pauli_word(word, {wire: wire for wire in wires}) for word in HYDROGEN_COEFFICIENTS]
    return qml.expval(qml.dot(list(HYDROGEN_COEFFICIENTS.values()), words))


def apply_qcnn(weights, last_layer_weights, features):
    wires = list(range(6))
    qml.AmplitudeEmbedding(features, wires=wires, pad_with=0.5)
    qml.Barrier(wires, only_visual=True)
    for depth, kernel in enumerate(weights.T):
        for pair_offset in (0, 1):
            for first, second in zip(wires[pair_offset::2], wires[pair_offset + 1 :: 2], strict=False):
                if depth == pair_offset == 0:
                    qml.U3(*kernel[:3], wires=first)
                    qml.U3(*kernel[3:6], wires=second)
                for gate, angle in zip((qml.IsingXX, qml.IsingYY, qml.IsingZZ), kernel[6:9], strict=True):
                    gate(angle, wires=[first, second])
                qml.U3(*kernel[9:12], wires=first)
                qml.U3(*kernel[12:15], wires=second)
        for target_wire, measured_wire in zip(wires[::2], wires[1::2], strict=False):
            qml.cond(qml.measure(measured_wire), qml.U3)(*kernel[15:], wires=target_wire)
        wires = wires[::2]
    qml.ArbitraryUnitary(last_layer_weights, wires)
    return qml.probs(wires=0)


def apply_lazy_ring(x, theta):
    for wire in range(4):
        qml.RY(x[wire], wires=wire)
    for layer in theta:
        for wire in range(4):
            qml.RX(layer[wire], wires=wire)
        for wire in range(4):
            qml.CZ([wire, (wire + 1) % 4])
    return [qml.expval(qml.Z(wire)) for wire in range(4)]


def apply_iqp(params, x):
    qml.IQPEmbedding(x, wires=range(3), n_repeats=2)
    qml.StronglyEntanglingLayers(params["weights"], wires=range(3), imprimitive=qml.CZ)
    return qml.expval(qml.Z(0) @ qml.Z(1))


def apply_tree_tensor(params, x):
    qml.AmplitudeEmbedding(x, wires=range(4), normalize=True, pad_with=0.25)
    angles = iter(params["weights"])
    for stride in (1, 2):
        for wire in range(0, 4, stride):
            qml.RY(next(angles), wires=wire)
        for wire in range(0, 4, 2 * stride):
            qml.CNOT([wire + stride, wire])
    qml.RY(next(angles), wires=0)
    return qml.expval(qml.Z(0))


def apply_dressed_circuit(params, x):
    for wire in range(3):
        qml.Hadamard(wire)
        qml.RY(x[wire], wires=wire)
    for layer in params["circuit_weights"]:
        for wire in range(3):
            qml.RY(layer[wire], wires=wire)
        for wire in range(3):
            qml.CNOT([wire, (wire + 1) % 3])
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


def apply_weighted_reuploading(params, x):
    for depth, (omegas, thetas) in enumerate(zip(params["omegas"], params["thetas"], strict=True)):
        for wire in range(2):
            qml.Rot(*(x[3 * wire : 3 * wire + 3] * omegas[wire] + thetas[wire]), wires=wire)
        if depth < 2:
            qml.CZ([0, 1])
    return [qml.expval(qml.Z(wire)) for wire in range(2)]


def build_dictionary_call(**shapes):
    def call(qnode, weights, x):
        weight_blocks = weights.reshape(len(shapes), -1)
        return qnode(
            {name: block.reshape(shape) for (name, shape), block in zip(shapes.items(), weight_blocks, strict=True)}, x
        )

    return {"weight_shape": shapes}, call


def build_benchmark_model(function, features, is_outside=False, **shapes):
    options, call = build_dictionary_call(**shapes)
    return PublishedCircuit(
        function, options | {"features": features}, call, create_uniform_sampler(features), is_outside
    )


def draw_unit_vector(rng):
    vector = rng.uniform(0, 1, 64)
    return vector / np.linalg.norm(vector)


PUBLISHED_CIRCUITS = {
    "variational classifier, parity": PublishedCircuit(
        apply_parity_classifier,
        {"weight_shape": (2, 4, 3), "example": [0, 1, 1, 0]},
        call_with_weights_first,
        lambda rng: rng.integers(2, size=4),
    ),
    "variational classifier, Iris": PublishedCircuit(
        apply_iris_classifier,
        {"weight_shape": (6, 2, 3), "features": 5},
        call_with_weights_first,
        create_uniform_sampler(5),
    ),
    "re-uploading": PublishedCircuit(
        partial(apply_reuploading, y=np.diag([0, 1])),
        {"weight_shape": (3, 3), "features": 3},
        call_with_weights_first,
        create_uniform_sampler(3),
    ),
    "TorchLayer": PublishedCircuit(
        apply_torch_layer_circuit,
        {"weight_shape": (6, 2), "features": 2},
        call_with_input_first,
        create_uniform_sampler(2),
    ),
    "Optax": PublishedCircuit(
        apply_optax_circuit, {"weight_shape": (5, 3), "features": 5}, call_with_input_first, create_uniform_sampler(5)
    ),
    "local costs": PublishedCircuit(
        apply_local_cost_circuit, {"weight_shape": (2, 6)}, lambda qnode, weights, x: qnode(weights)
    ),
    "QAOA": PublishedCircuit(
        apply_qaoa,
        {"weight_shape": {"gammas": 2, "betas": 2}},
        lambda qnode, w, x: qnode(w[:2], w[2:]),
        is_outside=True,
    ),
    "VQE": PublishedCircuit(
        apply_vqe, {"weight_shape": {"param": ()}}, lambda qnode, w, x: qnode(w[0]), is_outside=True
    ),
    "QCNN": PublishedCircuit(
        apply_qcnn,
        {"weight_shape": {"weights": (18, 2), "last_layer_weights": 15}, "features": 64},
        lambda qnode, w, x: qnode(w[:36].reshape(18, 2), w[36:], x),
        draw_unit_vector,
        is_outside=True,
    ),
    "Lazy Training ring": PublishedCircuit(
        apply_lazy_ring, {"weight_shape": (2, 4), "features": 4}, call_with_input_first, create_uniform_sampler(4)
    ),
    "IQP": build_benchmark_model(apply_iqp, 3, weights=(2, 3, 3)),
    "tree tensor": build_benchmark_model(apply_tree_tensor, 10, weights=7),
    "dressed": build_benchmark_model(apply_dressed_circuit, 3, circuit_weights=(2, 3)),
    "weighted re-uploading": build_benchmark_model(
        apply_weighted_reuploading, 6, True, omegas=(3, 2, 3), thetas=(3, 2, 3)
    ),
}
