"""Ready-made ansatz families.

All but ``ghz`` share one pattern, and differ in the pairs of qubits that they entangle. With L layers on m qubits::

    for each layer l but the last:
        RY(weights[l, k]) on every qubit k
        RX(frequencies[l, k] · x + phases[l, k]) on every qubit k
        CZ on the pairs of the next matching, starting over after the last matching
    RY(weights[L - 1, k]) on every qubit k

The output is ``f = Σ_k <Z_k> / √m``. The frequencies are normal and the phases uniform; both are drawn once, from the
seed, and are not trained. Inputs are expected in [0, π]. A single layer has the RY and RX gates, and no pairs.

With ``two_scale``, a third of the qubits are *slow*: they have only their last weight, and far lower frequencies. The
tangent kernel counts a term once for each of its weights and the covariance counts it once, so the slow qubits weigh
less in the first than in the second. Otherwise the two kernels are nearly proportional, and no run can tell them apart.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import rustworkx as rx

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.layers import EMPTY_AXIS, Encoded, Fixed, Layer, from_layers
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip, QubitPair, check_chip
from qnngp_pl.hardware.layout import find_branched_chain, select_best_qubits
from qnngp_pl.utils.rng import RandomStream, StreamPurpose
from qnngp_pl.utils.validation import check_finite, check_integer, check_positive

type QubitPairs = Sequence[QubitPair]
"""Pairs of qubits: the edges of a graph, or a *matching*, which is the pairs that one layer entangles."""

DEFAULT_FREQUENCY = 3
"""The frequencies' standard deviation for one feature. It conditions the kernel of 8 evenly spaced inputs well."""

MAX_GATES_PER_SLOT = 3
"""The maximum number of gates per qubit and layer: its weight, its encoding and an entangler."""

MIN_RING_QUBIT_COUNT = 4
"""The minimum qubit count of a brick-wall ring. With two qubits, the even and the odd edge would be the same."""

BLOCK_QUBIT_COUNT = 6
"""The qubits per block of a two-scale circuit. It exceeds a shallow light cone, so few cones mix both scales."""

SLOW_BLOCK_PERIOD = 3
"""One block in this many is slow. A slow qubit has more variance, so the two kinds then share the covariance."""

SLOW_FREQUENCY_RATIO = 0.4 / 3
"""The ratio of a slow block's frequencies to those of the other blocks."""

FREQUENCY_STREAM = 0
"""The child of a layer's random stream that gives its frequencies. Changing it changes every seeded circuit."""

PHASE_STREAM = 1
"""The child of a layer's random stream that gives its phases. Changing it changes every seeded circuit."""


def _check_size(qubit_count: int, layer_count: int, min_qubit_count: int = 1) -> tuple[int, int]:
    """Return ``qubit_count`` and ``layer_count`` as integers, after checking them against the size limits."""
    qubit_count, layer_count = (
        check_integer("qubits", qubit_count, min_qubit_count),
        check_integer("layers", layer_count),
    )
    limits.check_limit("qubits", qubit_count, limits.MAX_QUBITS)
    limits.check_limit("layers", layer_count, limits.MAX_LAYERS)
    limits.check_limit("gates", MAX_GATES_PER_SLOT * qubit_count * layer_count, limits.MAX_GATES)
    return qubit_count, layer_count


def _select_slow_qubits(qubit_count: int, matchings: Sequence[QubitPairs]) -> np.ndarray:
    """Return a mask of the slow qubits, which form every third block of six.

    Each block grows breadth-first along the pairs in ``matchings``, from the lowest unvisited qubit.
    """
    neighbors: list[list[int]] = [[] for _ in range(qubit_count)]
    for pairs in matchings:
        for first, second in pairs:
            neighbors[first].append(second)
            neighbors[second].append(first)
    ranks = np.full(qubit_count, -1)
    visited_count = 0
    for root in range(qubit_count):
        queue = deque([root])
        while queue:
            qubit = queue.popleft()
            if ranks[qubit] < 0:
                ranks[qubit] = visited_count
                visited_count += 1
                queue = queue + deque(neighbors[qubit]) if visited_count % BLOCK_QUBIT_COUNT else deque()
    return ranks // BLOCK_QUBIT_COUNT % SLOW_BLOCK_PERIOD == SLOW_BLOCK_PERIOD - 1


def _build_layered_ansatz(
    qubit_count: int,
    layer_count: int,
    feature_count: int,
    seed: int,
    frequency: float | None,
    matchings: Sequence[QubitPairs],
    entangler: str = "CZ",
    layout: Sequence[int] = (),
    two_scale: bool = False,
    branch_qubits: Sequence[int] = (),
) -> Ansatz:
    """Build the ansatz of this module's docstring, with ``entangler`` on the pairs of each of ``matchings`` in turn.

    Qubits in ``branch_qubits`` have only their last weight.
    """
    feature_count = check_integer("features", feature_count)
    frequency_std = DEFAULT_FREQUENCY / feature_count if frequency is None else check_positive("frequency", frequency)
    stream = RandomStream(check_integer("seed", seed, minimum=0), (StreamPurpose.ENCODING,))
    axes = "Y" * qubit_count
    is_slow = _select_slow_qubits(qubit_count, matchings) if two_scale else np.zeros(qubit_count, bool)
    inner_axes = "".join(np.where(is_slow | np.isin(range(qubit_count), branch_qubits), EMPTY_AXIS, "Y"))

    def build_encoding(layer_index: int) -> list[Encoded]:
        generator = stream.derive_child(layer_index, FREQUENCY_STREAM).create_generator()
        frequencies = generator.normal(0, frequency_std, (qubit_count, feature_count))
        frequencies[is_slow] *= SLOW_FREQUENCY_RATIO
        phases = stream.derive_child(layer_index, PHASE_STREAM).create_generator().uniform(0, 2 * np.pi, qubit_count)
        return [Encoded("X", (qubit,), frequencies[qubit], phases[qubit]) for qubit in range(qubit_count)]

    if layer_count == 1:
        return from_layers([Layer(axes, build_encoding(0))], feature_count, layout=layout)
    inner_layers = []
    for layer_index in range(layer_count - 1):
        pairs = matchings[layer_index % len(matchings)] if matchings else []
        entanglers = [Fixed(entangler, pair) for pair in pairs]
        inner_layers.append(Layer(inner_axes, [*build_encoding(layer_index), *entanglers]))
    return from_layers([*inner_layers, Layer(axes)], feature_count, layout=layout)


def _split_into_matchings(qubit_count: int, edges: QubitPairs) -> list[QubitPairs]:
    """Split ``edges`` into as few matchings as an edge coloring finds, largest first."""
    graph = rx.PyGraph(multigraph=False)
    graph.add_nodes_from(range(qubit_count))
    for edge in edges:
        if len(edge) != 2 or edge[0] == edge[1] or not 0 <= min(edge) <= max(edge) < qubit_count:
            raise InputError(f"edge {tuple(edge)} must join two different qubits from 0 to {qubit_count - 1}")
        graph.add_edge(int(min(edge)), int(max(edge)), None)

    color_edges = rx.graph_bipartite_edge_color if rx.is_bipartite(graph) else rx.graph_misra_gries_edge_color
    pairs_by_color: dict[int, list[QubitPair]] = {}
    for edge_index, color in sorted(color_edges(graph).items()):
        pairs_by_color.setdefault(color, []).append(graph.get_edge_endpoints_by_index(edge_index))
    matchings: list[QubitPairs] = [sorted(pairs) for pairs in pairs_by_color.values()]
    return sorted(matchings, key=len, reverse=True)


def _select_subgraph_edges(nodes: Sequence[int], edges: Iterable[QubitPair]) -> list[QubitPair]:
    """Return the edges that join two of ``nodes``, with each node renumbered to its index in ``nodes``."""
    node_indices = {node: index for index, node in enumerate(nodes)}
    return [(node_indices[a], node_indices[b]) for a, b in edges if a in node_indices and b in node_indices]


def brick_wall(
    qubits: int,
    layers: int,
    features: int = 1,
    seed: int = 0,
    ring: bool = False,
    frequency: float | None = None,
    two_scale: bool = False,
) -> Ansatz:
    """Build a chain whose layers entangle the even and the odd bonds in turn.

    Each layer trains an RY on every qubit. Between two layers, every qubit gets an ``RX(frequencies · x + phase)``,
    and then the bonds get CZ. The frequencies and phases are random, but fixed by the seed. The output is
    ``f = Σ_k <Z_k> / √qubits``. With a single layer, the RX gates follow it and nothing is entangled.

    Args:
        qubits: The length of the chain.
        layers: The number of trainable layers.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        ring: Whether to join the last qubit to the first. It needs an even number of qubits, at least 4.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.
        two_scale: Whether a third of the qubits are slow, so that the tangent kernel differs from the covariance.

    Returns:
        An ansatz whose weights have shape (layers, qubits).

    Example:
        >>> ansatz = qg.brick_wall(qubits=4, layers=3, ring=True)
        >>> ansatz.weight_shape
        (3, 4)
        >>> [gate.qubits for gate in ansatz.circuit.gates if gate.kind.name == "CZ"]
        [(0, 1), (2, 3), (1, 2), (3, 0)]
    """
    qubits, layers = _check_size(qubits, layers)
    if ring and (qubits % 2 or qubits < MIN_RING_QUBIT_COUNT):
        raise InputError(
            f"a ring of bricks needs an even number of qubits, at least {MIN_RING_QUBIT_COUNT}, got {qubits}"
        )
    edges = _build_ring_edges(qubits) if ring else list(pairwise(range(qubits)))
    return _build_layered_ansatz(
        qubits, layers, features, seed, frequency, matchings=[edges[0::2], edges[1::2]], two_scale=two_scale
    )


def _build_ring_edges(qubit_count: int) -> list[QubitPair]:
    """Return the edges that join each qubit to the next, and the last to the first."""
    return [(qubit, (qubit + 1) % qubit_count) for qubit in range(qubit_count)]


def grid(
    rows: int,
    columns: int,
    layers: int,
    features: int = 1,
    seed: int = 0,
    frequency: float | None = None,
    two_scale: bool = False,
) -> Ansatz:
    """Build a square lattice, with the gates and the output of ``brick_wall``. Its qubits are numbered row by row.

    The layers entangle in turn the even bonds across, the even bonds down, the odd bonds across and the odd bonds
    down. A set that is empty is skipped.

    Args:
        rows: The height of the lattice.
        columns: The width of the lattice.
        layers: The number of trainable layers.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.
        two_scale: Whether a third of the qubits are slow, so that the tangent kernel differs from the covariance.

    Returns:
        An ansatz whose weights have shape (layers, rows × columns).

    Example:
        >>> ansatz = qg.grid(rows=2, columns=2, layers=3)
        >>> [gate.qubits for gate in ansatz.circuit.gates if gate.kind.name == "CZ"]
        [(0, 1), (2, 3), (0, 2), (1, 3)]
    """
    rows, columns = check_integer("rows", rows), check_integer("columns", columns)
    _, layers = _check_size(rows * columns, layers)
    qubit_count = rows * columns
    qubit_grid = np.arange(qubit_count).reshape(rows, columns)
    matchings = []
    for parity in (0, 1):
        for lines in (qubit_grid, qubit_grid.T):
            starts = lines[:, parity:-1:2].ravel().tolist()
            ends = lines[:, parity + 1 :: 2].ravel().tolist()
            if starts:
                matchings.append(sorted(zip(starts, ends, strict=True)))
    return _build_layered_ansatz(qubit_count, layers, features, seed, frequency, matchings, two_scale=two_scale)


def coupling_graph(
    edges: QubitPairs,
    layers: int,
    features: int = 1,
    seed: int = 0,
    frequency: float | None = None,
    two_scale: bool = False,
) -> Ansatz:
    """Build an ansatz on any graph of qubits, with the gates and the output of ``brick_wall``.

    An edge coloring splits the edges into sets of disjoint pairs. The layers entangle these in turn, largest first,
    so a shallow circuit may leave some edges unused.

    Args:
        edges: Pairs of qubits. The qubits run from 0 to the largest that is named.
        layers: The number of trainable layers.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.
        two_scale: Whether a third of the qubits are slow, so that the tangent kernel differs from the covariance.

    Returns:
        An ansatz whose weights have shape (layers, qubits).

    Example:
        The three edges of a star share a qubit, so it takes four layers to use them all:

        >>> star = [(0, 1), (0, 2), (0, 3)]
        >>> [len(qg.coupling_graph(star, layers).circuit.pairs) for layers in (2, 3, 4)]
        [1, 2, 3]
    """
    if not len(edges):
        raise InputError("a coupling graph needs at least one edge")
    nodes = check_finite("edges", list(edges))
    if np.any(nodes % 1):
        raise InputError(f"edges must hold qubit indices, got {nodes[nodes % 1 != 0][0]}")
    qubit_count = int(nodes.max()) + 1
    qubit_count, layers = _check_size(qubit_count, layers)
    return _build_layered_ansatz(
        qubit_count, layers, features, seed, frequency, _split_into_matchings(qubit_count, edges), two_scale=two_scale
    )


def heavy_hex(
    qubits: int, layers: int, features: int = 1, seed: int = 0, frequency: float | None = None, two_scale: bool = False
) -> Ansatz:
    """Build the ``coupling_graph`` of a round patch of an ideal heavy-hex lattice, of any size.

    Args:
        qubits: The size of the patch, at least 2. They are numbered outwards from its center.
        layers: The number of trainable layers.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.
        two_scale: Whether a third of the qubits are slow, so that the tangent kernel differs from the covariance.

    Returns:
        An ansatz whose weights have shape (layers, qubits).

    Example:
        >>> ansatz = qg.heavy_hex(qubits=50, layers=3)
        >>> ansatz.weight_shape, ansatz.cones.max_width
        ((3, 50), 4)
    """
    qubits, layers = _check_size(qubits, layers, min_qubit_count=2)
    # The lattice is built around a square of side × side qubits, which are numbered first. Its side must be odd, and
    # this is the smallest odd number above √qubits + 1.
    side = int(np.sqrt(qubits) / 2) * 2 + 3
    lattice = rx.generators.heavy_hex_graph(side)
    center = side**2 // 2
    nodes_by_distance = []
    for shell in rx.bfs_layers(lattice, [center]):
        nodes_by_distance += sorted(shell)
    edges = _select_subgraph_edges(nodes_by_distance[:qubits], lattice.edge_list())
    return coupling_graph(edges, layers, features, seed, frequency, two_scale)


def hardware_native(
    chip: Chip,
    layers: int,
    qubits: int | None = None,
    features: int = 1,
    seed: int = 0,
    frequency: float | None = None,
    two_scale: bool = False,
) -> Ansatz:
    """Build a ``coupling_graph`` on the best qubits of ``chip`` and the working couplers between them.

    Args:
        chip: The calibration to choose by, from ``qnngp_pl.chip``.
        layers: The number of trainable layers.
        qubits: The number of qubits to use; by default all that work.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.
        two_scale: Whether a third of the qubits are slow, so that the tangent kernel differs from the covariance.

    Returns:
        An ansatz whose weights have shape (layers, qubits). Its ``circuit.layout`` gives each qubit's physical index.

    Example:
        On a chain of three qubits, the first of which cannot be read:

        >>> from qnngp_pl.hardware.chip import Coupler, Qubit
        >>> good, bad = Qubit(0.0003, 0.01, 0.02), Qubit(0.0003, 0.5, 0.5)
        >>> chip = qg.Chip("toy", (bad, good, good), (Coupler(0, 1, 0.004), Coupler(1, 2, 0.004)))
        >>> ansatz = qg.hardware_native(chip, layers=3)
        >>> ansatz.weight_shape, ansatz.circuit.layout
        ((3, 2), (1, 2))
    """
    layout = select_best_qubits(check_chip(chip), qubits)
    _, layers = _check_size(len(layout), layers)
    matchings = _split_into_matchings(len(layout), _select_subgraph_edges(layout, chip.working_couplers))
    return _build_layered_ansatz(
        len(layout), layers, features, seed, frequency, matchings, layout=layout, two_scale=two_scale
    )


def hardware_chain(
    chip: Chip,
    qubits: int,
    layers: int,
    features: int = 1,
    seed: int = 0,
    frequency: float | None = None,
    two_scale: bool = False,
) -> Ansatz:
    """Build a ``brick_wall`` on the best chain of ``chip``, with branches if no working chain is long enough.

    From three layers on it is one connected circuit. A qubit where it branches has only its last weight, so that a
    gradient takes about as many circuits as on a plain chain.

    Args:
        chip: The calibration to choose by, from ``qnngp_pl.chip``.
        qubits: The number of qubits.
        layers: The number of trainable layers.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.
        two_scale: Whether a third of the qubits are slow, so that the tangent kernel differs from the covariance.

    Returns:
        An ansatz whose weights have shape (layers, qubits). Its ``circuit.layout`` gives each qubit's physical index.

    Example:
        >>> qg.hardware_chain(qg.chip("fake_marrakesh"), qubits=120, layers=3).circuit.piece_sizes
        [120]
    """
    qubits, layers = _check_size(qubits, layers, min_qubit_count=2)
    layout, matchings, branch_qubits = find_branched_chain(check_chip(chip), qubits)
    return _build_layered_ansatz(
        qubits,
        layers,
        features,
        seed,
        frequency,
        matchings,
        layout=layout,
        two_scale=two_scale,
        branch_qubits=branch_qubits,
    )


def ladder(qubits: int, layers: int, features: int = 1, seed: int = 0, frequency: float | None = None) -> Ansatz:
    """Build a control circuit whose light cones are global, so that the paper's hypotheses fail.

    It has the rotations and the output of ``brick_wall``. Instead of the CZs, CNOTs run one after another around a
    ring. They do not commute, so one round carries a weight's effect across the whole width.

    Args:
        qubits: The length of the ring, at least 2.
        layers: The number of trainable layers.
        features: The length of an input x, whose entries are expected in [0, π].
        seed: Sets the encoding's frequencies and phases.
        frequency: The standard deviation of the encoding's normal frequencies; by default 3 / features.

    Returns:
        An ansatz whose ``weight_shape`` is (layers, qubits). Its ``layers`` can be larger, since that counts the layers
        of disjoint pairs that would hold the CNOTs.

    Example:
        >>> [qg.ladder(qubits, layers=2).cones.max_width for qubits in (4, 8, 16)]
        [4, 8, 16]
    """
    qubits, layers = _check_size(qubits, layers, min_qubit_count=2)
    return _build_layered_ansatz(
        qubits, layers, features, seed, frequency, matchings=[_build_ring_edges(qubits)], entangler="CNOT"
    )


def ghz(qubits: int, features: int = 1) -> Ansatz:
    """Build the counterexample of the paper's Appendix A: f is ±1 at any width, so it never becomes Gaussian.

    The circuit prepares a GHZ state, gives each qubit an RZ by a weight of 0 or π, and undoes the preparation. That
    leaves the parity of the weights in the first qubit, and CNOTs copy it to the rest. With k from 1 to m, the output
    is ``f = Σ_k (√k - √(k - 1)) <Z_k> / √m``. It has the mean and variance of a standard normal.

    Args:
        qubits: The width m.
        features: The length of an input x, which the circuit ignores.

    Returns:
        An ansatz with binary weights of shape (2, qubits). The first row of slots is empty.

    Example:
        >>> ansatz = qg.ghz(qubits=4)
        >>> network = qg.qnode(ansatz, qml.device("default.qubit"))
        >>> sorted(set(network(ansatz.random_weights(20, seed=0), [0.0]).round(6).tolist()))
        [-1.0, 1.0]
    """
    qubits, _ = _check_size(qubits, layer_count=2)
    cnot_chain = [Fixed("CNOT", edge) for edge in pairwise(range(qubits))]
    preparation = [Fixed("H", (0,)), *cnot_chain]
    inverse_preparation = preparation[::-1]
    layers = [Layer(EMPTY_AXIS * qubits, preparation), Layer("Z" * qubits, inverse_preparation + cnot_chain)]
    coefficients = np.diff(np.sqrt(np.arange(qubits + 1)))
    z_direction = [0, 0, 1]
    return from_layers(layers, features, observables=np.outer(coefficients, z_direction)).with_initial("binary")
