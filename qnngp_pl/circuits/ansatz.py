"""A quantum neural network. Without weight sharing, it has layer-qubit form (Girardi and De Palma, Definition 2.4).

A *slot* is an index in the array of weights. It is *filled* if a rotation reads it; an empty slot's value is ignored.
The *data angles* are those of the rotations that depend on the input.
"""

import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, override

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from qnngp_pl import limits
from qnngp_pl.circuits.circuit import NO_GATE, Circuit, PickleFieldsMixin
from qnngp_pl.circuits.cone_sizes import Cones
from qnngp_pl.circuits.gates import Gate
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.outputs import AXES, Outputs
from qnngp_pl.circuits.weight_sharing import WeightSharing
from qnngp_pl.exceptions import InputError
from qnngp_pl.optimization.weight_distributions import WeightDistribution, build_weight_distribution
from qnngp_pl.utils.arrays import Tensor
from qnngp_pl.utils.files import compute_digest
from qnngp_pl.utils.rng import RandomStream, StreamPurpose
from qnngp_pl.utils.validation import (
    Seed,
    check_finite,
    check_integer,
    check_positive,
    reduce_large_angles,
    resolve_seed,
)

if TYPE_CHECKING:
    from pennylane.operation import Operator

REPR_DIGEST_LENGTH = 12
"""The number of hexadecimal digits of the digest in an ansatz's ``repr``. 48 bits make collisions negligible."""

FLOAT_BYTES = 8.0
"""The size of one angle in memory. It is a float, so that a product with NumPy integers cannot overflow."""


@dataclass(frozen=True, eq=False)
class LinearEncoding:
    """An encoding whose data angles are ``x @ frequencies + phases``.

    Attributes:
        frequencies: Shape (features, data angles).
        phases: The angles at x = 0, of shape (data angles,).
    """

    frequencies: np.ndarray
    phases: np.ndarray

    def __call__(self, x: Tensor) -> Tensor:
        """Return the angles (..., data angles) at inputs (..., features), in the framework of ``x``."""
        if isinstance(x, np.ndarray):
            # Not a matrix product, whose rounding depends on how many inputs it is given.
            angles = self.phases
            for feature, frequencies in enumerate(self.frequencies):
                angles = angles + x[..., [feature]] * frequencies
            return angles
        from pennylane import math

        x = math.cast(x, "float64")
        return math.dot(x, math.convert_like(self.frequencies, x)) + math.convert_like(self.phases, x)


@dataclass(frozen=True, eq=False, repr=False)
class Ansatz(PickleFieldsMixin):
    """The network ``f(w, x) = (1/N) Σ_k <O_k>``: a circuit, and a sum of local observables O_k.

    It may have a list of such sums.

    Build one with a family such as ``brick_wall``, with ``from_layers`` or with an importer. It is immutable and holds
    no weights. Angles are PennyLane's: a rotation about the Pauli G is ``exp(-i angle G / 2)``.

    Attributes:
        circuit: The gates. A row of its angles holds the trained ones first, and then the data angles.
        weight_shape: The shape of one network's weights: (layers, qubits), unless the circuit was imported.
        slots: The flat index in that array of each weight that the circuit reads. Shape (P,).
        features: The length of an input x.
        encoding: The function from inputs (..., features) to their angles (..., data angles).
        outputs: The sums ``Σ_k O_k``.
        normalization: N.
        initial: The distribution of initial weights: "uniform" on [0, 2π), "normal" around 0, or "binary" on {0, π}.
        initial_scale: The standard deviation of normal weights.
        ties: The map from weights to trained angles, or None if each angle is one weight on one qubit.
        named_shapes: For an import with named arrays of weights, their names and shapes, in the flat vector's order.

    Example:
        >>> ansatz = qg.brick_wall(qubits=16, layers=3)
        >>> ansatz.weight_shape, ansatz.parameters, ansatz.normalization
        ((3, 16), 48, 4.0)
        >>> ansatz.random_weights(networks=5).shape
        (5, 3, 16)
        >>> ansatz.circuits_per_gradient
        14
    """

    circuit: Circuit
    weight_shape: tuple[int, ...]
    slots: np.ndarray
    features: int
    encoding: Callable[[Tensor], Tensor]
    outputs: Outputs
    normalization: float
    initial: str = "uniform"
    initial_scale: float = 1.0
    ties: WeightSharing | None = None
    named_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def __post_init__(self) -> None:
        """Validate the fields, and make the arrays that copies share read-only."""
        check_positive("normalization", self.normalization)
        check_positive("initial_scale", self.initial_scale)
        build_weight_distribution(self.initial, self.initial_scale)
        if not len(self.slots):
            raise InputError("the ansatz has no weights: give at least one slot a rotation")
        self.slots.flags.writeable = False
        self.outputs.observables.coefficients.flags.writeable = False

    @override
    def __repr__(self) -> str:
        # PennyLane hashes an operation by the text of its arguments, so different ansätze must print differently.
        sizes = f"qubits={self.qubits}, weight_shape={self.weight_shape}, features={self.features}"
        short_digest = compute_digest(self._identity_digest, self.normalization)[:REPR_DIGEST_LENGTH]
        return f"Ansatz({sizes}, id={short_digest})"

    @override
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ansatz):
            return False
        return self._identity_digest == other._identity_digest and bool(self.normalization == other.normalization)

    @override
    def __hash__(self) -> int:
        return hash((self._identity_digest, self.normalization))

    @cached_property
    def _identity_digest(self) -> str:
        """A digest of the network apart from N. An encoding without a fingerprint makes it unique."""
        settings: list[object] = [self.circuit.fingerprint, self.weight_shape, self.initial, self.initial_scale]
        settings += [self.outputs.to_json(), self.ties and self.ties.to_json()]
        if isinstance(self.encoding, LinearEncoding):
            return compute_digest(settings, self.slots, self.encoding.frequencies, self.encoding.phases)
        return compute_digest(settings, self.slots, getattr(self.encoding, "fingerprint", None) or uuid.uuid4().hex)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Return ``self``: an ansatz is immutable, and a copy would lose the cached analysis."""
        return self

    @property
    def qubits(self) -> int:
        """The number of qubits, which the paper calls m."""
        return self.circuit.qubit_count

    @property
    def parameters(self) -> int:
        """``P = |Θ|``, the number of filled slots."""
        return len(self.slots)

    @property
    def weight_distribution(self) -> WeightDistribution:
        """The distribution that ``initial`` and ``initial_scale`` name."""
        return build_weight_distribution(self.initial, self.initial_scale)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of f at one input: () for a single output, and (outputs,) for a list of them."""
        return self.outputs.constants.shape

    @property
    def outside_theorem(self) -> str:
        """The reason why the weights are not in the layer-qubit form that the theorems need, or "" if they are."""
        return "" if self.ties is None else self.ties.reason

    @property
    def trained_columns(self) -> int:
        """The number of angles that depend on the weights. Without weight sharing, it is P."""
        return self.parameters if self.ties is None else self.ties.trained_column_count

    @property
    def numbers_per_row(self) -> int:
        """The number of angles of one network at one input, or the size of its Jacobian there if that is larger."""
        return max(self.circuit.column_count, self.outputs.output_count * self.parameters)

    def _is_trainable_rotation(self, gate: Gate) -> bool:
        """Return whether ``gate`` is a rotation by a weight, rather than fixed or a rotation by a data angle."""
        return bool(gate.kind.axis) and gate.column < self.trained_columns

    @cached_property
    def layers(self) -> int:
        """L, the number of layers that hold the circuit, with empty slots as padding.

        In a layer of Definition 2.4, a qubit has at most one weight, and then gates with at most one other qubit.
        """
        # For each qubit: its current layer, whether that has a gate on it yet, and the qubit it is paired with there.
        layer_indices = [0] * self.qubits
        has_gate = [False] * self.qubits
        partners: list[int | None] = [None] * self.qubits

        def get_first_unpaired_layer(qubit: int) -> int:
            return layer_indices[qubit] if partners[qubit] is None else layer_indices[qubit] + 1

        for gate in self.circuit.gates:
            if len(gate.qubits) > 1:
                first, second = gate.qubits
                is_already_paired = partners[first] == second and partners[second] == first
                if not is_already_paired:
                    layer_indices[first] = layer_indices[second] = max(
                        get_first_unpaired_layer(first), get_first_unpaired_layer(second)
                    )
                partners[first] = second
                partners[second] = first
            elif self._is_trainable_rotation(gate):
                (qubit,) = gate.qubits
                if has_gate[qubit]:
                    layer_indices[qubit] += 1
                partners[qubit] = None
            for qubit in gate.qubits:
                has_gate[qubit] = True
        return max(layer_indices) + 1

    @cached_property
    def measured_circuit(self) -> MeasuredCircuit:
        """``N f`` without its constants, differentiated by the trained angles.

        If the outputs have a common basis, diagonalizing gates at the end rotate it onto Z.
        """
        trainable_columns = np.arange(self.trained_columns)
        basis = self.outputs.basis
        if basis is None:
            return MeasuredCircuit(self.circuit, self.outputs.observables, trainable_columns)
        return MeasuredCircuit(
            self.circuit.append_diagonalizing_gates(basis.directions), basis.observables, trainable_columns
        )

    def require_one_basis(self) -> None:
        """Raise ``InputError`` unless all terms can be measured in one basis, as sampling with shots requires."""
        if self.outputs.basis is None:
            raise InputError(
                "the observables need some qubit along two axes, so no single shot measures them all. Use exact "
                "values, or qnode(), which measures each commuting group of terms separately"
            )

    @property
    def _weight_dependencies(self) -> sparse.csr_array:
        """The 0/1 matrix of the weights in each term's cone, of shape (terms, P)."""
        column_dependencies = self.measured_circuit.dependencies[:, : self.trained_columns]
        return (
            column_dependencies
            if self.ties is None
            else (column_dependencies @ self.ties.incidence > 0).astype(np.int64)
        )

    def related_terms(self) -> sparse.csr_array:
        """Return the boolean matrix of the terms whose cones share a weight, of shape (terms, terms)."""
        dependencies = self._weight_dependencies
        return dependencies @ dependencies.T > 0

    @cached_property
    def cones(self) -> Cones:
        """The sizes of the light cones."""
        dependencies = self._weight_dependencies
        return Cones(
            future=dependencies.sum(axis=0),
            past=dependencies.sum(axis=1),
            widths=np.array([len(cone.qubits) for cone in self.measured_circuit.cones]),
        )

    @property
    def circuits_per_gradient(self) -> int:
        """The number of circuits for the gradient at one input: two per set of weights that are shifted together."""
        return 2 * len(self.measured_circuit.shift_groups)

    @cached_property
    def centred(self) -> bool:
        """Whether each qubit ends in a rotation by a uniform weight, about an axis orthogonal to its observable.

        Then, if no term is in two outputs, all have mean zero (Assumption 2.24) and are uncorrelated.
        """
        basis = self.outputs.basis
        if basis is None or self.ties is not None or len(set(basis.observables.words)) < len(basis.observables.words):
            return False
        for qubit, direction in basis.directions.items():
            last_index = self.circuit.gate_links.last_gates[qubit]
            if last_index == NO_GATE:
                return False
            last_gate = self.circuit.gates[last_index]
            if not self._is_trainable_rotation(last_gate):
                return False
            if direction[AXES.index(last_gate.kind.axis)] != 0:
                return False
        return self.initial == "uniform"

    def with_normalization(self, normalization: float) -> Ansatz:
        """Return a copy with N set to ``normalization``. It shares the light-cone analysis of this ansatz."""
        rescaled = replace(self, normalization=check_positive("normalization", normalization))
        # This fills the copy's cached property, which a frozen dataclass cannot assign.
        object.__setattr__(rescaled, "measured_circuit", self.measured_circuit)
        return rescaled

    def with_outputs(self, count: int) -> Self:
        """Return a copy with ``count`` outputs, each the sum over one block of consecutive qubits.

        N is divided by the square root of ``count``, so each has about the variance that the single output had.

        Example:
            >>> ansatz = qg.brick_wall(qubits=4, layers=2).with_outputs(2).with_normalization(1)
            >>> ansatz.observable()
            [Z(0) + Z(1), Z(2) + Z(3)]
        """
        outputs = self.outputs.split_into_blocks(check_integer("count", count))
        return replace(self, outputs=outputs, normalization=self.normalization / count**0.5)

    def with_layout(self, layout: Sequence[int]) -> Self:
        """Return a copy that is pinned to the physical qubits in ``layout``."""
        if tuple(layout) == self.circuit.layout:
            return self
        return replace(self, circuit=replace(self.circuit, layout=tuple(layout)))

    def with_initial(self, initial: str, scale: float = 1.0) -> Self:
        """Return a copy with another distribution of initial weights.

        Args:
            initial: "uniform", "normal" or "binary".
            scale: The standard deviation of normal weights.
        """
        return replace(self, initial=initial, initial_scale=scale)

    def random_weights(self, networks: int | None = None, seed: Seed = None, first: int = 0) -> np.ndarray:
        """Draw initial weights. For one ``seed``, a larger ensemble begins with the smaller one.

        Args:
            networks: The number of networks to draw.
            seed: An integer or a NumPy generator that selects the ensemble. By default, each call draws a new one.
            first: The index in that ensemble of the first network to draw.

        Returns:
            An array of shape ``(networks, *weight_shape)``, or of ``weight_shape`` if ``networks`` is left out.

        Example:
            >>> ansatz = qg.brick_wall(qubits=4, layers=2)
            >>> np.array_equal(ansatz.random_weights(5, seed=0)[3], ansatz.random_weights(first=3, seed=0))
            True
        """
        network_count = 1 if networks is None else check_integer("networks", networks)
        stream = RandomStream(resolve_seed(seed), (StreamPurpose.WEIGHTS,))
        weights = self.draw_weights(stream, check_integer("first", first, minimum=0), network_count)
        return weights[0] if networks is None else weights

    def draw_weights(self, stream: RandomStream, first: int, count: int) -> np.ndarray:
        """Draw initial weights ``(count, *weight_shape)``. Network i uses child ``first + i`` of ``stream``."""
        limits.check_memory(f"the weights of {count:,} networks", FLOAT_BYTES * count * np.prod(self.weight_shape))
        weights = np.empty((count, *self.weight_shape))
        distribution = self.weight_distribution
        for network in range(count):
            generator = stream.derive_child(first + network).create_generator()
            weights[network] = distribution.draw(generator, self.weight_shape)
        return weights

    def inputs(self, X: ArrayLike, name: str = "X") -> np.ndarray:
        """Return ``X`` as a validated array of shape (inputs, features). Error messages call it ``name``.

        A flat array is a list of inputs if there is one feature, and otherwise a single input.
        """
        array = check_finite(name, X)
        if array.ndim == 1 and self.features in (1, len(array)):
            array = array.reshape(-1, self.features)
        if array.ndim != 2 or array.shape[1] != self.features or not len(array):
            raise InputError(f"{name} must have shape (inputs, {self.features}), got {array.shape}")
        return array

    def flatten_weights(self, weights: Tensor) -> Tensor:
        """Join a dictionary of named arrays into one flat vector per network. Return other weights unchanged."""
        # Under autograd a dictionary is no Mapping, and a pandas Series has keys too.
        if not hasattr(weights, "keys") or hasattr(weights, "shape"):
            return weights
        shapes = dict(self.named_shapes)
        if not shapes or set(weights.keys()) != set(shapes):
            expected = f"have the keys {list(shapes)}" if shapes else f"be one array of shape {self.weight_shape}"
            raise InputError(f"weights must {expected}, got a dictionary with the keys {list(weights)}")
        from pennylane import math

        arrays = []
        batch_shape: tuple[int, ...] | None = None
        for name, shape in shapes.items():
            array = math.stack(weights[name]) if isinstance(weights[name], list | tuple) else weights[name]
            actual_shape = tuple(math.shape(array))
            if batch_shape is None:
                batch_shape = actual_shape[:1] if len(actual_shape) > len(shape) else ()
            if actual_shape != (*batch_shape, *shape):
                raise InputError(f"weights[{name!r}] must have shape {(*batch_shape, *shape)}, got {actual_shape}")
            arrays.append(math.reshape(array, (*batch_shape, -1)))
        return math.concatenate(arrays, axis=-1)

    def filled(self, weights: ArrayLike) -> np.ndarray:
        """Return the filled slots of ``weights`` as a new, validated array of shape (networks, P)."""
        array = check_finite("weights", self.flatten_weights(weights))
        if self.weight_shape not in (array.shape, array.shape[1:]) or not array.size:
            expected = ", ".join(map(str, self.weight_shape))
            raise InputError(f"weights must have shape ({expected}) or (networks, {expected}), got {array.shape}")
        limits.check_limit("the size of a weight", max(array.max(), -array.min()), limits.MAX_WEIGHT_MAGNITUDE)
        all_slots = array.reshape(-1, int(np.prod(self.weight_shape)))
        return all_slots.take(self.slots, axis=1)

    def encoded(self, X: np.ndarray) -> np.ndarray:
        """Return one row per validated input in ``X``: the data angles, then any input-dependent sharing factors."""
        data_column_count = self.circuit.column_count - self.trained_columns
        with np.errstate(all="ignore"):
            values = check_finite("the data angles", self.encoding(X)).reshape(len(X), -1)
        if values.shape[1] == data_column_count:
            return reduce_large_angles(values)
        return np.hstack([reduce_large_angles(values[:, :data_column_count]), values[:, data_column_count:]])

    def observable(self, wires: Iterable[Hashable] | None = None) -> Operator | list[Operator]:
        """Return ``(1/N) Σ_k O_k`` as a PennyLane operator, or a list of them for a list of outputs.

        Args:
            wires: The wire of each qubit; by default 0, 1, ...

        Example:
            >>> qg.brick_wall(qubits=2, layers=2).with_normalization(2).observable(["a", "b"])
            0.5 * Z('a') + 0.5 * Z('b')
        """
        from qnngp_pl.circuits.pennylane_export import build_output_operators

        wire_labels = tuple(range(self.qubits) if wires is None else wires)
        if len(wire_labels) != self.qubits:
            raise InputError(f"the ansatz needs {self.qubits} wires, got {len(wire_labels)}")
        output_operators = build_output_operators(self.outputs, self.normalization, wire_labels)
        return list(output_operators) if self.output_shape else output_operators[0]
