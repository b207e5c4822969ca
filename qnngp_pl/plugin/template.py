"""The ansatz as a PennyLane template."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, cast, override

import pennylane as qml
from pennylane.decomposition import CompressedResourceOp
from pennylane.measurements import ExpectationMP
from pennylane.operation import Operator
from pennylane.resource import Resources, ResourcesOperation
from pennylane.wires import WiresLike

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.pennylane_export import build_operation
from qnngp_pl.circuits.weight_sharing import WeightSharing
from qnngp_pl.exceptions import InputError
from qnngp_pl.plugin.parameters import compute_content_key
from qnngp_pl.utils.arrays import Tensor, copy_tensor, is_traced

TEMPLATE_NAME = "layer"
"""``qml.add_noise`` and ``qml.noise.insert`` decompose an operation only if ``qml.templates`` has its name."""


def encode_inputs(ansatz: Ansatz, x: Tensor) -> Tensor:
    """Return the data angles (..., data angles) at inputs ``x`` (..., features), in the framework of ``x``."""
    if isinstance(x, qml.numpy.tensor) and not x.requires_grad:
        # Arithmetic with a NumPy array would set requires_grad, so every data gate would be shifted.
        x = x.numpy()
    # A backward pass may read the input of the encoding, or a view of it.
    return ansatz.encoding(copy_tensor(x))


def _stack_sequence(value: Tensor) -> Tensor:
    """Stack a list or tuple into one tensor of its entries' framework. Return any other ``value`` unchanged."""
    if isinstance(value, list | tuple):
        return qml.math.stack(value)
    return value


def _check_shape(name: str, value: Tensor, expected: tuple[int, ...]) -> None:
    """Raise ``InputError`` unless ``value`` has the ``expected`` shape, with an optional leading batch axis."""
    actual = tuple(qml.math.shape(value))
    if expected not in (actual, actual[1:]):
        sizes = ", ".join(map(str, expected))
        raise InputError(f"{name} must have shape {expected} or (batch, {sizes}), got {actual}")


def _select_entry(vector: Tensor, index: int) -> Tensor:
    """Return entry ``index`` of ``vector``, or of each vector in a batch."""
    return vector[:, index] if qml.math.ndim(vector) > 1 else vector[index]


def _compute_shared_angles(
    weight_sharing: WeightSharing, weights: list[Tensor], encoded_x: Tensor, first_factor: int
) -> list[Tensor]:
    """Compute ``WeightSharing.compute_angles`` in any framework, from one entry of ``weights`` per filled slot."""
    factors = weight_sharing.factors.tolist()
    for factor_column, link_index in enumerate(weight_sharing.varying.tolist(), first_factor):
        factors[link_index] = _select_entry(encoded_x, factor_column)
    angles: list[Tensor] = [0.0] * weight_sharing.trained_column_count
    for column, weight, factor in zip(
        weight_sharing.columns.tolist(), weight_sharing.weights.tolist(), factors, strict=True
    ):
        angles[column] = angles[column] + weights[weight] * factor
    return angles


class LayerQubit(ResourcesOperation):
    """The circuit ``U(weights, x)`` of an ansatz, as one PennyLane operation.

    Measuring ``ansatz.observable()`` after it gives the network's output, ``f = (1/N) Σ_k <O_k>``. It decomposes into
    standard gates, so it runs on any device.

    Args:
        weights: Shape ``ansatz.weight_shape``, with an optional leading batch axis.
        x: Shape (features,) or (batch, features). If both arguments are batches, they are paired row by row.
        ansatz: From a family, ``from_layers`` or an importer.
        wires: The wire of each qubit; by default 0, 1, ...
        id: The operation's ``id`` attribute.

    Example:
        >>> ansatz = qg.brick_wall(qubits=4, layers=2)
        >>> @qml.qnode(qml.device("default.qubit"))
        ... def model(weights, x):
        ...     qg.LayerQubit(weights, x, ansatz)
        ...     return qml.expval(ansatz.observable())
        >>> model(ansatz.random_weights(), [[0.1], [0.2], [0.3]]).shape
        (3,)
    """

    num_params = 2
    grad_method = None
    resource_keys = frozenset({"ansatz"})

    def __init__(
        self, weights: Tensor, x: Tensor, ansatz: Ansatz, wires: WiresLike | None = None, id: str | None = None
    ) -> None:
        wires = qml.wires.Wires(range(ansatz.qubits) if wires is None else wires)
        if len(wires) != ansatz.qubits:
            raise InputError(f"the ansatz needs {ansatz.qubits} wires, got {len(wires)}")
        weights = _stack_sequence(ansatz.flatten_weights(weights))
        x = _stack_sequence(x)
        _check_shape("weights", weights, ansatz.weight_shape)
        _check_shape("x", x, (ansatz.features,))
        self._hyperparameters = {"ansatz": ansatz}
        super().__init__(weights, x, wires=wires)
        # PennyLane deprecates its own ``id`` argument.
        self._id = id
        self._name = TEMPLATE_NAME

    @property
    def hash(self) -> int:
        """A hash of the ansatz, the wires and every element of the parameters. A traced one counts by identity."""
        parameter_keys = [id(value) if is_traced(value) else compute_content_key(value) for value in self.data]
        return hash((self.name, self.wires.labels, self.ansatz, *parameter_keys))

    @property
    def ansatz(self) -> Ansatz:
        """The ansatz whose circuit this is."""
        return self.hyperparameters["ansatz"]

    @property
    def ndim_params(self) -> tuple[int, int]:
        """The number of axes of ``weights`` and of ``x`` without a batch. PennyLane treats one more as a batch axis."""
        return len(self.ansatz.weight_shape), 1

    @property
    def resource_params(self) -> dict[str, Ansatz]:
        """The parameters that determine the gate counts, for PennyLane's graph-based decomposition."""
        return {"ansatz": self.ansatz}

    def resources(self) -> Resources:
        """Return one gate of type "LayerQubit", which ``qml.specs`` and ``qml.Tracker`` count instead of ``name``."""
        wire_count = len(self.wires)
        return Resources(wire_count, num_gates=1, gate_types={"LayerQubit": 1}, gate_sizes={wire_count: 1}, depth=1)

    @override
    def __repr__(self) -> str:
        return super().__repr__().replace(TEMPLATE_NAME, "LayerQubit", 1)

    def label(self, decimals: int | None = None, base_label: str | None = None, cache: dict | None = None) -> str:
        """Return the label for circuit drawings, which shows the number of layers and never the angles."""
        return base_label or f"LayerQubit(L={self.ansatz.layers})"

    @staticmethod
    def compute_decomposition(weights: Tensor, x: Tensor, wires: Sequence[Hashable], ansatz: Ansatz) -> list[Operator]:
        """Return the gates of ``ansatz`` as PennyLane operations, in order of application."""
        batch_shape = tuple(qml.math.shape(weights))[: -len(ansatz.weight_shape)]
        # The gates hold views of the weights, which a backward pass reads later.
        flat_weights = qml.math.reshape(copy_tensor(weights), (*batch_shape, -1))
        data_angles = encode_inputs(ansatz, x)
        data_column_count = ansatz.circuit.column_count - ansatz.trained_columns
        angles = [_select_entry(flat_weights, slot) for slot in ansatz.slots.tolist()]
        if ansatz.ties is not None:
            angles = _compute_shared_angles(ansatz.ties, angles, data_angles, data_column_count)
        angles += [_select_entry(data_angles, index) for index in range(data_column_count)]
        return [build_operation(gate, wires, angles) for gate in ansatz.circuit.gates]


def _count_gates(ansatz: Ansatz) -> dict[CompressedResourceOp, int]:
    """Count the gates of each type in the decomposition of ``ansatz``."""
    zero_angles = [0.0] * ansatz.circuit.column_count
    wires = range(ansatz.qubits)
    with qml.QueuingManager.stop_recording():
        examples = {gate.kind: build_operation(gate, wires, zero_angles) for gate in ansatz.circuit.gates}
    resources = {kind: qml.resource_rep(type(example), **example.resource_params) for kind, example in examples.items()}
    return dict(Counter(resources[gate.kind] for gate in ansatz.circuit.gates))


@qml.register_resources(_count_gates)
def _decompose_template(weights: Tensor, x: Tensor, wires: Sequence[Hashable], ansatz: Ansatz) -> None:
    """Queue the gates of ``ansatz`` by creating them. This is the rule for PennyLane's graph-based decomposition."""
    LayerQubit.compute_decomposition(weights, x, wires, ansatz)


qml.add_decomps(LayerQubit, _decompose_template)


class _NetworkFunction:
    """The quantum function of ``qnode``. Unlike a closure, it can be pickled."""

    __name__ = "network"

    def __init__(self, ansatz: Ansatz, wires: WiresLike | None) -> None:
        self._ansatz = ansatz
        self._wires = wires
        self._observable = ansatz.observable(wires)

    def __call__(self, weights: Tensor, x: Tensor) -> ExpectationMP | list[ExpectationMP]:
        LayerQubit(weights, x, self._ansatz, self._wires)
        if isinstance(self._observable, list):
            return [qml.expval(observable) for observable in self._observable]
        return qml.expval(self._observable)


class _PicklableQNode(qml.QNode):
    """A QNode that can be pickled after a gradient. PennyLane's keeps its last tape, with autograd's closures."""

    def __copy__(self) -> qml.QNode:
        copied = super().__copy__()
        copied.__class__ = type(self)
        return copied

    @override
    def __getstate__(self) -> dict[str, Any]:
        return cast(dict[str, Any], super().__getstate__()) | {"_tape": None, "_qfunc_output": None}


def qnode(ansatz: Ansatz, device: qml.devices.Device, wires: WiresLike | None = None, **options: Any) -> qml.QNode:
    """Create a QNode of the network ``f(weights, x) = (1/N) Σ_k <O_k>``.

    Args:
        ansatz: From a family, ``from_layers`` or an importer.
        device: Any PennyLane device. For a wide circuit, use ``qml.device("qnngp.lightcone")``.
        wires: The wire of each qubit. By default the device's first wires, or 0, 1, ... if it names none.
        **options: Passed to ``qml.QNode``, such as ``shots`` or ``diff_method``.

    Returns:
        A QNode that takes ``weights`` and ``x`` as ``LayerQubit`` does. It gives one number, or shape (batch,) if
        either argument has a batch axis. For a list of outputs, it gives a list of those.

    Example:
        >>> ansatz = qg.brick_wall(qubits=4, layers=2)
        >>> network = qg.qnode(ansatz, qml.device("default.qubit"))
        >>> weights = qml.numpy.array(ansatz.random_weights(seed=0), requires_grad=True)
        >>> network(weights, [[0.1], [0.2], [0.3]]).shape
        (3,)
        >>> qml.grad(network)(weights, [0.1]).shape
        (2, 4)
    """
    if wires is None and device.wires is not None:
        wires = device.wires[: ansatz.qubits]
    return _PicklableQNode(_NetworkFunction(ansatz, wires), device, **options)
