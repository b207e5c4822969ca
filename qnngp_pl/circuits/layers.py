"""Construction of an ansatz from a list of layers."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.circuits.ansatz import Ansatz, LinearEncoding
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import Gate, build_fixed_kind, get_rotation_kind
from qnngp_pl.circuits.outputs import Outputs
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.validation import check_finite, check_integer

EMPTY_AXIS = "-"
"""In a layer's axes, a qubit without a trainable rotation."""


class Fixed(NamedTuple):
    """A gate without an angle, for a ``Layer``.

    Attributes:
        gate: A name (X, Y, Z, H, S, T, SX, CZ, CNOT, SWAP), or a unitary matrix of shape (2, 2) or (4, 4).
        qubits: The qubits that it acts on. The first is the control of a CNOT, and a matrix's most significant.

    Example:
        >>> layer = qg.Layer("YY", [qg.Fixed("CZ", (0, 1)), qg.Fixed(np.diag([1, 1j]), (0,))])
        >>> [gate.kind.name for gate in qg.from_layers([layer], features=1).circuit.gates]
        ['RY', 'RY', 'CZ', 'S']
    """

    gate: str | ArrayLike
    qubits: Sequence[int]


class Encoded(NamedTuple):
    """A rotation by the input x, for a ``Layer``: ``exp(-i (frequencies · x + phase) P / 2)``.

    Attributes:
        axis: The Pauli string P on one or two qubits, such as "X" or "ZZ".
        qubits: The qubit of each letter.
        frequencies: One number per feature.
        phase: The angle at x = 0.

    Example:
        >>> encoded = qg.Encoded("X", (0,), frequencies=[2.0, 1.0], phase=0.5)
        >>> ansatz = qg.from_layers([qg.Layer("Y", [encoded])], features=2)
        >>> ansatz.encoding(np.array([1.0, 3.0])).tolist()
        [5.5]
    """

    axis: str
    qubits: Sequence[int]
    frequencies: ArrayLike
    phase: float = 0.0


class Layer(NamedTuple):
    """One layer of an ansatz: a trainable rotation on each qubit, then gates that have no weights.

    Attributes:
        axes: A letter per qubit: X, Y or Z for the rotation ``exp(-i weight P / 2)`` about it, or "-" for none.
        gates: The gates that follow, in order.

    Example:
        >>> ansatz = qg.from_layers([qg.Layer("X-Y", [qg.Fixed("CZ", (0, 1))])], features=1)
        >>> ansatz.weight_shape, ansatz.parameters
        ((1, 3), 2)
    """

    axes: str
    gates: Sequence[Fixed | Encoded] = ()


def _build_gates(layers: Sequence[Layer], feature_count: int) -> tuple[list[Gate], list[int], list[Encoded]]:
    """Return all gates, each weight's flat index in (layers, qubits), and the rotations by the input.

    A row of angles holds the weights first, and then the data angles.
    """
    qubit_count = len(layers[0].axes)
    weight_count = sum(len(layer.axes) - layer.axes.count(EMPTY_AXIS) for layer in layers)
    # Gates of one name share one object, since a wide circuit has very many.
    get_named_kind = cache(build_fixed_kind)
    gates: list[Gate] = []
    slots: list[int] = []
    encoded: list[Encoded] = []
    for layer_index, layer in enumerate(layers):
        if len(layer.axes) != qubit_count:
            raise InputError(f"layer {layer_index} has {len(layer.axes)} axes, but the first layer has {qubit_count}")
        for qubit, axis in enumerate(layer.axes):
            if axis != EMPTY_AXIS:
                gates.append(Gate(get_rotation_kind(axis), (qubit,), column=len(slots)))
                slots.append(layer_index * qubit_count + qubit)
        for gate in layer.gates:
            qubits = tuple(map(int, gate.qubits))
            if isinstance(gate, Encoded):
                if np.shape(gate.frequencies) != (feature_count,):
                    raise InputError(f"layer {layer_index}: {gate} needs {feature_count} frequencies, one per feature")
                gates.append(Gate(get_rotation_kind(gate.axis), qubits, column=weight_count + len(encoded)))
                encoded.append(gate)
            else:
                kind = get_named_kind(gate.gate) if isinstance(gate.gate, str) else build_fixed_kind(gate.gate)
                gates.append(Gate(kind, qubits))
    return gates, slots, encoded


def from_layers(
    layers: Sequence[Layer],
    features: int,
    observables: str | ArrayLike = "Z",
    normalization: float | None = None,
    layout: Sequence[int] = (),
) -> Ansatz:
    """Build the ansatz ``f(w, x) = (1/N) Σ_k <O_k>`` from a description of each layer.

    Args:
        layers: The layers, earliest first, all on the same number of qubits.
        features: The length of an input x.
        observables: O_k, as a Pauli letter, a letter per qubit (I for none), or an array (qubits, 3) of X, Y and Z
            coefficients.
        normalization: N; by default the square root of the number of qubits.
        layout: The physical qubit of each qubit, to pin the circuit on a chip.

    Returns:
        An ansatz whose weights have shape (layers, qubits).

    Example:
        >>> encoding = [qg.Encoded("X", (qubit,), [1.0]) for qubit in range(2)]
        >>> first = qg.Layer("YY", [*encoding, qg.Fixed("CZ", (0, 1))])
        >>> ansatz = qg.from_layers([first, qg.Layer("YY")], features=1)
        >>> ansatz.weight_shape, round(ansatz.normalization, 3)
        ((2, 2), 1.414)
    """
    features = check_integer("features", features)
    if not layers or not layers[0].axes:
        raise InputError("an ansatz needs at least one layer and one qubit")
    qubit_count = len(layers[0].axes)
    gates, slots, encoded = _build_gates(layers, features)
    frequencies = check_finite("frequencies", [gate.frequencies for gate in encoded]).reshape(len(encoded), features)
    circuit = Circuit(qubit_count, tuple(gates), len(slots) + len(encoded), layout=tuple(map(int, layout)))
    phases = check_finite("phases", [gate.phase for gate in encoded])
    return Ansatz(
        circuit=circuit,
        weight_shape=(len(layers), qubit_count),
        slots=np.array(slots, dtype=np.int64),
        features=features,
        encoding=LinearEncoding(frequencies.T.copy(), phases),
        outputs=Outputs.from_qubit_observables(observables, qubit_count),
        normalization=float(np.sqrt(qubit_count)) if normalization is None else normalization,
    )
