"""Joint sampling against Aer's matrix product states, and the light-cone noise model against Aer's."""

import time

import numpy as np
import pandas as pd
import pennylane as qml
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError, depolarizing_error

import qnngp_pl as qg
from benchmarks.timing import format_duration, format_ratio, limit_cores, measure_seconds
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.gates import DEPOLARIZING_NOISE
from qnngp_pl.circuits.noise import add_chip_noise
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.simulation.sampling.sampler import get_sampler
from qnngp_pl.utils.rng import RandomStream

SHOT_COUNT = 4000
"""The number of shots over which a sampler's time is averaged."""

NOISY_AER_SHOT_COUNT = 100
"""The shot count for Aer with noise. It is lower because Aer then simulates the circuit once per shot."""

MAX_BIT_VARIANCE = 0.25
"""The variance of a Bernoulli(1/2) variable, which bounds the error of any qubit's mean."""


def _convert_to_aer(circuit: Circuit, angles: np.ndarray) -> tuple[QuantumCircuit, NoiseModel | None]:
    """Return ``circuit`` for Aer in logical qubit order, with identical Pauli and readout errors."""
    qiskit_circuit = QuantumCircuit(circuit.qubit_count)
    for kind, qubits, column in circuit.gates:
        if kind == DEPOLARIZING_NOISE:
            qiskit_circuit.append(depolarizing_error(circuit.noise_rates[column], len(qubits)), qubits)
        elif kind.axis:
            getattr(qiskit_circuit, kind.name.lower())(angles[column], *qubits)
        else:
            getattr(qiskit_circuit, kind.name.lower())(*qubits)
    qiskit_circuit.measure_all()
    if not circuit.readout_errors:
        return qiskit_circuit, None
    noise_model = NoiseModel()
    for qubit, (error_given_zero, error_given_one) in enumerate(circuit.readout_errors):
        noise_model.add_readout_error(
            ReadoutError([[1 - error_given_zero, error_given_zero], [error_given_one, 1 - error_given_one]]), [qubit]
        )
    return qiskit_circuit, noise_model


def _run_on_aer(circuit: Circuit, angles: np.ndarray, shots: int, algorithm: str) -> tuple[float, np.ndarray]:
    """Return Aer's seconds per shot, and its bits with shape (shots, qubits)."""
    qiskit_circuit, noise_model = _convert_to_aer(circuit, angles)
    aer = AerSimulator(
        method="matrix_product_state",
        mps_sample_measure_algorithm=algorithm,
        noise_model=noise_model,
        max_parallel_threads=1,
    )
    start_time = time.perf_counter()
    result = aer.run(qiskit_circuit, shots=shots, memory=True, seed_simulator=1).result()
    elapsed = time.perf_counter() - start_time
    bits = np.array([list(map(int, shot[::-1])) for shot in result.get_memory()])
    return elapsed / shots, bits


def _build_row(name: str, ansatz: Ansatz, chip: qg.Chip | None = None, shots: int = SHOT_COUNT) -> list[str]:
    """Time the sampler against Aer's faster algorithm, and assert that each qubit's mean agrees."""
    circuit = ansatz.measured_circuit.circuit
    aer_shots = shots
    if chip is not None:
        circuit = add_chip_noise(circuit, chip)
        aer_shots = NOISY_AER_SHOT_COUNT
    angles = build_parameter_sets(ansatz, ansatz.filled(ansatz.random_weights(seed=0)), ansatz.encoded(np.ones((1, 1))))
    keys = RandomStream(0).generate_row_keys(0, 1)

    def sample_bits() -> np.ndarray:
        return get_sampler(circuit).sample_bits(angles, keys, shots, flip_readout=False)[0]

    shot_seconds = measure_seconds(sample_bits) / shots
    probabilities_seconds, aer_bits = _run_on_aer(circuit, angles[0], aer_shots, "mps_probabilities")
    apply_measure_seconds, _ = _run_on_aer(circuit, angles[0], aer_shots, "mps_apply_measure")
    aer_seconds = min(probabilities_seconds, apply_measure_seconds)

    mean_differences = aer_bits.mean(axis=0) - sample_bits().mean(axis=0)
    standard_error = np.sqrt(MAX_BIT_VARIANCE / aer_shots + MAX_BIT_VARIANCE / shots)
    assert np.abs(mean_differences / standard_error).max() < 4.5
    return [
        name,
        format_duration(shot_seconds),
        f"{format_duration(aer_seconds)} ({format_ratio(aer_seconds / shot_seconds)})",
    ]


def measure() -> pd.DataFrame:
    """Tabulate the time per shot against Aer, on one core."""
    fez = qg.chip("fake_fez")
    with limit_cores(1):
        table = [
            _build_row("chain, 100 qubits, 3 layers", qg.brick_wall(100, 3)),
            _build_row("chain, 100 qubits, 6 layers", qg.brick_wall(100, 6)),
            *(
                _build_row(f"chain, {layers} layers, 1,000 shots", qg.brick_wall(100, layers), shots=1000)
                for layers in (10, 12, 14)
            ),
            _build_row("Fez's graph, 120 qubits, 4 layers", qg.hardware_native(fez, 4, 120)),
            _build_row("chain with Fez's noise, 80 qubits, 3 layers", qg.brick_wall(80, 3), fez),
            _build_row("Fez's graph and noise, 120 qubits, 3 layers", qg.hardware_native(fez, 3, 120), fez),
        ]
    return pd.DataFrame(table, columns=["Circuit", "Ours, per shot", "Aer MPS"])


def _compute_rms(values: np.ndarray) -> float:
    return np.sqrt(np.mean(values**2))


def measure_noise_distance() -> pd.DataFrame:
    """Tabulate the distance of noisy and ideal outputs from Aer's, in prior standard deviations."""
    ansatz = qg.brick_wall(8, 4)
    inputs = [0.4, 2.0]
    weights = ansatz.random_weights(50, seed=1)
    prior_std = np.sqrt(qg.kernels(ansatz, inputs).prior_variance)
    ideal = qg.sample(ansatz, weights, inputs)
    table = []
    for chip in ("fake_fez", "fake_torino", "fake_marrakesh"):
        lightcone = qg.sample(ansatz, weights, inputs, device=qml.device("qnngp.lightcone", backend=chip))
        aer = qg.sample(ansatz, weights, inputs, device=qml.device("qnngp.aer", backend=chip))
        lightcone_errors = (lightcone - aer) / prior_std
        ideal_errors = (ideal - aer) / prior_std
        table.append(
            [
                chip,
                f"{np.abs(lightcone_errors).max():.3f}",
                f"{_compute_rms(lightcone_errors):.3f}",
                f"{_compute_rms(ideal_errors):.3f}",
            ]
        )
    columns = ["Calibration", "Ours from Aer, largest", "Ours from Aer, RMS", "Ideal from Aer, RMS"]
    return pd.DataFrame(table, columns=columns)
