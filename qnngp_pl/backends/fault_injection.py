"""The light-cone simulator with injected faults that the chip's calibration does not show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from qnngp_pl.backends.base import ExecutionResult, ExecutionTask, RawShots
from qnngp_pl.backends.lightcone import LightConeBackend, sample_bit_chunks
from qnngp_pl.backends.registry import BackendCapabilities
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.noise import add_chip_noise, find_circuit_layout
from qnngp_pl.hardware.chip import MISSING_ENTANGLER_PHASES, Chip, NoiseCorrections, sort_pair
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.rng import RandomStream, StreamPurpose

BURST_QUBIT_FRACTION = 0.2
"""The fraction of qubits that read one common random bit in a shot with correlated readout."""


@dataclass(frozen=True)
class InjectedFaults:
    """The faults added to the calibration. The fields are the keys of a config's ``rehearsal`` section."""

    error_factor: float = 1.0
    angles: float = 0.0
    drift: float = 0.0
    idle: float = 0.0
    correlated_readout: float = 0.0
    dead_qubits: int = 0
    dead_from: int = 0
    missing_entanglers: int = 0
    weak_step: int | None = None
    weak_signal: float = 0.9


class FaultInjectionBackend(LightConeBackend):
    """Samples the raw shots of a run under ``faults``. A task's stream identifies its job within the run."""

    capabilities = BackendCapabilities(is_parallel=True)
    """Like a QPU, it supports only sampling."""

    def __init__(self, chip: Chip, seed: int, faults: InjectedFaults) -> None:
        """Initialize the backend. ``seed`` also determines where ``faults`` occur."""
        super().__init__(chip, seed)
        self.chip: Chip = chip
        self._faults = faults
        self._stream = RandomStream(seed, (StreamPurpose.FAULTS,))

    @cache_on_first_argument
    def get_faulty_chip(self, circuit: Circuit, purpose: int, step: int) -> Chip:
        """Return the chip during the job for ``purpose`` at ``step``, with faults only on the layout of ``circuit``."""
        faults = self._faults
        physical_qubits = find_circuit_layout(circuit, self.chip)
        couplers = [sort_pair(physical_qubits[a], physical_qubits[b]) for a, b in circuit.pairs]
        persistent_rng = self._stream.create_generator()

        phases = persistent_rng.normal(0, faults.angles, (len(couplers), len(MISSING_ENTANGLER_PHASES)))
        phases += self._stream.derive_child(purpose, step).create_generator().normal(0, faults.drift, phases.shape)
        phases[persistent_rng.permutation(len(couplers))[: faults.missing_entanglers]] += MISSING_ENTANGLER_PHASES

        damping = dict.fromkeys(physical_qubits, faults.weak_signal if step == faults.weak_step else 1.0)
        if step >= faults.dead_from:
            damping |= dict.fromkeys(persistent_rng.permutation(physical_qubits)[: faults.dead_qubits].tolist(), 0.0)

        coherent_errors = {
            coupler: tuple(angles) for coupler, angles in zip(couplers, phases, strict=True) if angles.any()
        }
        return replace(
            self.chip, departures=NoiseCorrections(damping, coherent_errors, faults.error_factor, faults.idle)
        )

    def _inject_readout_faults(
        self, bits: np.ndarray, physical_qubits: Sequence[int], generator: np.random.Generator
    ) -> None:
        """Add to ``bits``, of shape (shots, qubits), the faults that no Pauli error describes."""
        if self._faults.idle:
            t1_times = np.array([self.chip.qubits[physical_qubit].t1 or np.inf for physical_qubit in physical_qubits])
            decay_probabilities = -np.expm1(-self._faults.idle / t1_times)
            bits[generator.random(bits.shape, np.float32) < decay_probabilities] = 0
        burst_shots = np.flatnonzero(generator.random(len(bits)) < self._faults.correlated_readout)
        common_bits = generator.integers(2, size=(len(burst_shots), 1))
        bits[burst_shots] = np.where(
            generator.random((len(burst_shots), len(physical_qubits))) < BURST_QUBIT_FRACTION,
            common_bits,
            bits[burst_shots],
        )

    @override
    def _run_spec(self, task: ExecutionTask, index: int, spec: object) -> ExecutionResult:
        chip = self.get_faulty_chip(task.circuit, *task.stream.coordinates)
        bits = np.concatenate(list(sample_bit_chunks(add_chip_noise(task.circuit, chip), task, index)))
        if self._faults.idle or self._faults.correlated_readout:
            physical_qubits = find_circuit_layout(task.circuit, self.chip)
            bits_by_network = bits.reshape(len(bits) // task.rows_per_network, -1, len(physical_qubits))
            for network_index, network_bits in enumerate(
                bits_by_network, task.first_row_index // task.rows_per_network
            ):
                self._inject_readout_faults(
                    network_bits,
                    physical_qubits,
                    task.stream.derive_child(index, StreamPurpose.FAULTS, network_index).create_generator(),
                )
        return RawShots.from_chunks([bits])
