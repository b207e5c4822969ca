"""Selection of Aer's simulation method, noise model and qubit order for a circuit."""

import numpy as np
from qiskit_aer.noise import NoiseModel
from qiskit_aer.noise.device import basic_device_gate_errors, basic_device_readout_errors
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from qnngp_pl.backends.qiskit_circuits import (
    ParameterizedCircuit,
    build_ideal_circuit,
    build_native_circuit,
    build_target,
)
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.noise import find_circuit_layout
from qnngp_pl.exceptions import LimitError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils.caching import cache_on_first_argument

MAX_STATE_VECTOR_QUBITS = 26
"""The widest state vector, which takes 1 GiB."""

SMALL_STATE_VECTOR_QUBITS = 12
"""A state vector this small is always preferred to a matrix product state.

Each bit of bond dimension quadruples the size of the latter, as two more qubits do for the former.
"""

MAX_BOND_BITS = 9
"""log2 of the largest bond dimension. The time of a gate grows as the cube of that dimension."""

MAX_NOISY_QUBITS = 20
"""The widest noisy circuit. Without a density matrix, Aer simulates a state vector for each shot."""

MAX_DENSITY_MATRIX_QUBITS = 10
"""The widest density matrix, as large as a state vector of 20 qubits. Exact noisy values need one."""

RANK_FOUR_GATES = ("SWAP", "unitary")
"""The two-qubit gates that can multiply a bond's dimension by four. Any other at most doubles it."""


type AerSimulation = tuple[ParameterizedCircuit, dict[str, str | NoiseModel]]
"""A circuit in Qiskit, and the keyword arguments of ``AerSimulator`` to run it with."""


@cache_on_first_argument
def prepare_simulation(circuit: Circuit, chip: Chip | None) -> AerSimulation:
    """Return the Qiskit circuit and Aer options for ``circuit``, with the noise of ``chip`` unless that is None.

    Raises:
        LimitError: If it is too large for each of Aer's methods.
    """
    if chip is None:
        return _prepare_ideal_simulation(circuit)
    return _prepare_noisy_simulation(circuit, chip)


def _prepare_ideal_simulation(circuit: Circuit) -> AerSimulation:
    """Select a state vector or a matrix product state. Aer's automatic choice fails above 63 qubits."""
    mps_positions = _select_mps_order(circuit)
    bond_bits = _bound_bond_bits(circuit, mps_positions)
    break_even_qubits = SMALL_STATE_VECTOR_QUBITS + 2 * bond_bits
    if circuit.qubit_count <= min(break_even_qubits, MAX_STATE_VECTOR_QUBITS):
        return build_ideal_circuit(circuit, range(circuit.qubit_count)), {"method": "statevector"}
    if bond_bits > MAX_BOND_BITS:
        raise LimitError(
            f"Aer would need a bond dimension of up to 2^{bond_bits} for these {circuit.qubit_count} qubits, "
            "and the limit "
            f"is 2^{MAX_BOND_BITS}. Use the lightcone device"
        )
    options = {"method": "matrix_product_state", "mps_sample_measure_algorithm": "mps_probabilities"}
    return build_ideal_circuit(circuit, mps_positions.tolist()), options


def _select_mps_order(circuit: Circuit) -> np.ndarray:
    """Return each qubit's position in a matrix product state: its index, unless reordering gives smaller bonds."""
    first, second = np.array(circuit.pairs, np.int32).reshape(-1, 2).T
    graph = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(circuit.qubit_count, circuit.qubit_count))
    original_order = np.arange(circuit.qubit_count)
    reordered = np.argsort(reverse_cuthill_mckee(graph))
    return min(original_order, reordered, key=lambda mps_positions: _bound_bond_bits(circuit, mps_positions))


def _bound_bond_bits(circuit: Circuit, mps_positions: np.ndarray) -> int:
    """Return an upper bound on log2 of the bond dimension, with qubit k at position ``mps_positions[k]``.

    The bond after a position is bounded by the gates that cross it, and by the qubits on its shorter side.
    """
    crossing_bits = np.zeros(circuit.qubit_count, int)
    for kind, qubits, _ in circuit.gates:
        if len(qubits) == 2:
            left, right = sorted(mps_positions[list(qubits)])
            crossing_bits[left:right] += 2 if kind.name in RANK_FOUR_GATES else 1
    qubits_on_left = np.arange(1, circuit.qubit_count + 1)
    shorter_side = np.minimum(qubits_on_left, circuit.qubit_count - qubits_on_left)
    return int(np.minimum(crossing_bits, shorter_side).max())


def _prepare_noisy_simulation(circuit: Circuit, chip: Chip) -> AerSimulation:
    """Return the circuit in native gates, with Aer's noise model of the qubits of its layout."""
    if circuit.qubit_count > MAX_NOISY_QUBITS:
        raise LimitError(
            f"Aer's noise model manages {MAX_NOISY_QUBITS} qubits, not {circuit.qubit_count}. The lightcone "
            f"device simulates {chip.name} at full width"
        )
    qiskit_target = build_target(chip, find_circuit_layout(circuit, chip))
    noise_model = NoiseModel(basis_gates=["rz", "sx", "x", chip.gate])
    for qubits, error in basic_device_readout_errors(target=qiskit_target):
        noise_model.add_readout_error(error, qubits)
    for name, qubits, error in basic_device_gate_errors(target=qiskit_target):
        noise_model.add_quantum_error(error, name, qubits)
    method = "density_matrix" if circuit.qubit_count <= MAX_DENSITY_MATRIX_QUBITS else "statevector"
    return build_native_circuit(circuit, chip, spans_chip=False), {"method": method, "noise_model": noise_model}
