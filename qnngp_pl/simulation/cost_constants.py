"""Timing constants, measured by profiling, that select the fastest engine and sampler.

Times are seconds on one core. A wrong constant costs speed, not accuracy. It can, however, select another sampler or
engine, and so change the shots or the last digits of a seeded run.
"""

# Engine selection and threads

PASSES_PER_GRADIENT = 3
"""Time of a gradient, in forward passes."""

GROUPING_SECONDS_PER_GATE = 4e-6
"""Time to group and estimate one gate of a cone. A state vector that takes less than the total is selected directly."""

MIN_STEPS_PER_THREAD = 300_000
"""Inner-loop steps below which starting a thread costs more than it gains."""

# State vectors

STATE_COMPILE_SECONDS_PER_GATE = 8e-6
"""Time to encode one gate for a state-vector engine."""

STATE_UPDATE_SECONDS = 1e-9
"""Time to apply one gate to one amplitude."""

STATE_ROW_SECONDS = 5e-6
"""Python call overhead for each observable and term of a row."""

CONE_AMPLITUDE_FRACTION = 0.3
"""A cone's state grows qubit by qubit, so its gates act on about this fraction of the amplitudes."""

MAX_GRAPHS_PER_QUBIT = 8
"""More distinct Pauli graphs than this per qubit take longer to compile than their words take from one state."""

# Pauli propagation

PAULI_BOUND_SECONDS_PER_GATE = 1.5e-5
"""Time of ``compute_edge_bound`` per gate of a light cone."""
PAULI_COMPILE_SECONDS_PER_GATE = 4e-5
"""Time of ``compile_graph`` per gate of a light cone."""
PAULI_COMPILE_SECONDS_PER_EDGE = 2.5e-7
"""Additional time of ``compile_graph`` per edge of the edge bound."""

PAULI_EDGE_SECONDS = 3.5e-9
"""Time to evaluate one edge for 16 rows, while the nodes fit in the CPU cache."""

MAX_CACHED_EDGES = 100_000
"""Edge count above which the nodes exceed the CPU cache, and each edge takes about twice as long."""

MAX_SMALL_GRAPH_EDGES = 12_000
"""A graph whose edge bound is below this runs faster than a contraction, in any number of rows."""

UNPRUNED_EDGE_FRACTION = 0.7
"""About the fraction of a graph's edge bound that remains after pruning."""

STEPS_PER_EDGE = 3
"""Inner-loop steps that an edge takes: one product forwards and two backwards."""

EDGES_PER_LINK = 1
"""Moving one gate's factors into a single lane, and its derivative out, takes about as long as this many edges."""

EDGES_PER_ANGLE = 8
"""The cosine and sine of one angle take about as long as this many edges."""

PATH_SECONDS = 4e-7
"""Time to enumerate one Pauli path."""
PATH_COEFFICIENT_SECONDS = 3e-8
"""Time to compute one Pauli path's coefficient at one input."""
PATH_PRODUCT_SECONDS = 1e-10
"""Time to add one Pauli path's term to both kernels at one pair of inputs."""

# Tensor networks. The cost of a contraction is in units of one product of two numbers.

TENSOR_COMPILE_SECONDS_PER_GATE = 3e-5
"""Time to compile a contraction, per gate of its light cone."""
TENSOR_CALL_SECONDS = 2e-5
"""Fixed overhead of one call of a compiled contraction."""

TENSOR_SEARCH_SECONDS_PER_GATE = 2.5e-5
"""Time per gate to build a light cone's tensor network and its greedy contraction tree."""

TENSOR_FACTOR_SECONDS = 1e-8
"""Time to gather one gate's factors for one item, and to scatter its derivative."""

TREE_ROTATION_SECONDS = 4e-8
"""Time to evaluate one rotation of a contraction tree."""

CONTRACTION_COST_PER_ENTRY = 12.0
"""Cost of writing and rereading one tensor entry, relative to one product within a large matrix product."""

CONTRACTION_COST_PER_STEP = 60.0
"""Fixed overhead of one contraction of two tensors."""

CONTRACTION_UNIT_SECONDS = 1.6e-10
"""Time of one unit of contraction cost, for the forward pass of one item."""

LANE_SECONDS_PER_PRODUCT = 1.5e-9
"""Time of one product, for a block of 16 items."""
LANE_SECONDS_PER_ENTRY = 4e-9
"""Time per tensor entry, for a block of 16 items."""

# Samplers. Costs are in units of one amplitude update in one lane.

SCALAR_UPDATE_COST = 8
"""Cost of updating one amplitude of a single state vector, which does not use SIMD lanes."""

STEPS_PER_UPDATE = 4
"""Inner-loop steps in one amplitude update, for choosing the number of threads."""

FULL_STATE_ROW_COST = 1e5
"""Python overhead of sampling one row's shots from its full state vector."""

LOW_RANK_ROW_COST = 200_000
"""Python and allocation overhead of the low-rank sampler, per row."""

LOW_RANK_BASIS_COST = 12
"""Cost of orthogonalizing the low-rank basis, per amplitude and per product of coordinates in a shot."""

LOW_RANK_MEASUREMENT_COST = 20
"""Cost of one low-rank measurement apart from its products: a random number, a square root and a stored bit."""

MPS_PRODUCT_COST = 1.2
"""Cost of one complex product in the MPS sampler."""
MPS_FACTORIZATION_COST = 12
"""Cost of one complex product within a QR factorization."""
MPS_SITE_COST = 600_000
"""Python overhead of the MPS sampler per site."""
