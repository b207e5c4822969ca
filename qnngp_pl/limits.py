"""Size limits above which a workload is rejected. docs/limits.md explains each."""

from qnngp_pl.exceptions import LimitError

MAX_QUBITS = 100_000
MAX_LAYERS = 1_000
MAX_GATES = 2_000_000
MAX_NETWORKS = 1_000_000
MAX_STEPS = 100_000

MAX_INPUTS = 2_000
"""Maximum number of jointly tested inputs times their outputs. Their covariance is a dense matrix."""

MAX_KERNEL_BYTES = 2**30
"""Maximum size of one kernel matrix, about 11,500 inputs square. A computation holds several such arrays."""

MAX_CLASSES = 100

MAX_CONE_QUBITS = 512
"""Maximum qubit count of one light cone. Global cones make the analysis quadratic in the width."""

MAX_STATE_QUBITS = 24
"""Maximum qubit count of a state vector."""

MAX_LIVE_QUBITS = 18
"""Maximum number of simultaneously live qubits in trajectory sampling, which holds 16 state vectors."""

NORMAL_APPROXIMATION_SHOTS = 256
"""Above this many shots, a mean that is too wide for joint shots is drawn from its exact mean and covariance."""
MAX_PAULI_EDGES = 10_000_000
"""Maximum edge bound of one Pauli graph. Compiling a graph of this size takes up to 1 GB."""

MAX_CONTRACTION_BYTES = 1.25 * 2**30
"""Maximum total size of the tensors of one light cone's contraction."""
MAX_CONTRACTION_GATES = 1_500
"""Maximum gate count of a contracted light cone. The search for a contraction order is quadratic in it."""
MAX_PROBS_WIRES = 10
"""Maximum wire count for joint probabilities from light cones. k wires take 2^k Pauli words."""

MAX_OUTCOME_WIRES = 20
"""Maximum wire count of a shot-based measurement that lists every outcome."""

MAX_MATRIX_WIRES = 6
"""Maximum wire count of an observable that is given by its matrix. k wires take 4^k Pauli words."""

MAX_WEIGHT_MAGNITUDE = 1e9
"""The magnitude of a weight in radians, above which a shift by π/2 is rounded by over 1e-7."""

MAX_ARRAY_BYTES = 4 * 2**30
"""Maximum size of one array in memory."""

MAX_STORED_ARRAY_BYTES = 2**31 - 4
"""Maximum size of one array in a NetCDF 3 file, which stores the size as a signed 32-bit integer."""

MAX_CONFIG_BYTES = 2**20
MAX_CONFIG_DEPTH = 12

MAX_CONFIG_NODES = 200_000
"""Maximum number of values in a config, with its aliases expanded."""

MAX_DATA_BYTES = 64 * 2**20

MAX_WORKBOOK_BYTES = 256 * 2**20
"""Maximum uncompressed size of an .xlsx file."""

MAX_QASM_BYTES = 4 * 2**20

MAX_CONDITION_BITS = 10
"""Maximum number of measured bits in one condition of a Qiskit or OpenQASM circuit. k bits take 2^k CNOT gates."""

MAX_STORED_SHOTS = 100_000_000
"""Maximum total shot count of a simulation that draws and stores every shot. It equals ten hours of QPU time."""
MAX_SWEEP_POINTS = 1_000

MAX_TARGET_LOSS = 1e-4
"""Maximum target loss. Networks that stopped at a larger loss would lag behind the predicted GP."""


def check_limit(description: str, size: float, limit: float) -> None:
    """Raise a ``LimitError`` that starts with ``description`` if ``size`` exceeds ``limit``."""
    if size > limit:
        raise LimitError(f"{description}: {size:,.0f} is over the limit of {limit:,.0f}")


def check_memory(description: str, size: float, limit: float = MAX_ARRAY_BYTES) -> None:
    """Raise a ``LimitError`` if an array of ``size`` bytes would exceed ``limit``. Call it before allocating."""
    if size > limit:
        raise LimitError(f"{description} would take {size / 2**30:,.1f} GiB; the limit is {limit / 2**30:.0f} GiB")
