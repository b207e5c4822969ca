"""Qiskit Aer as a backend, which runs one parameterized circuit on many rows of angles."""

from collections.abc import Sequence
from typing import override

import numpy as np
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import SamplerV2

from qnngp_pl.backends.aer_methods import MAX_DENSITY_MATRIX_QUBITS, AerSimulation, prepare_simulation
from qnngp_pl.backends.base import (
    Backend,
    ExecutionResult,
    ExecutionSpec,
    ExecutionTask,
    RawShots,
    count_total_executions,
)
from qnngp_pl.backends.qiskit_circuits import REGISTER_NAME, Pub
from qnngp_pl.backends.registry import BACKEND_REGISTRY
from qnngp_pl.backends.sampler_rows import RowGroup, SamplerRows, select_row_shots
from qnngp_pl.circuits.circuit import Circuit, PauliWord
from qnngp_pl.circuits.gates import PAULI_LETTERS
from qnngp_pl.circuits.noise import add_chip_noise, compute_readout_damping
from qnngp_pl.exceptions import LimitError
from qnngp_pl.simulation.sampling.moments import ShotMoments

MAX_NOISY_ROW_SHOTS = 2048
"""Under noise, Aer's consecutive rows share their shots' seeds from 2,113 shots on."""

MAX_IDEAL_ROW_SHOTS = 1_000_000
"""Without noise Aer simulates a row once for all its shots, so rows can be long."""

DROPPED_SEED_BITS = np.uint64(2)
"""The number of bits dropped from a 64-bit key to make a seed. Aer's seeds are signed, and it increments them."""


class AerBackend(Backend):
    """Qiskit Aer, which simulates the whole circuit: ideally, or under its own noise model of ``chip``."""

    name = "aer"
    capabilities = BACKEND_REGISTRY[name].capabilities
    max_executions = 1e10

    @override
    def check_circuit(self, circuit: Circuit, shots: float | None) -> None:
        """Raise ``LimitError`` if ``circuit`` is too large for Aer to sample, or to evaluate exactly."""
        prepare_simulation(circuit, self.chip)
        if self.chip is not None and not shots and circuit.qubit_count > MAX_DENSITY_MATRIX_QUBITS:
            raise LimitError(
                f"Aer gives exact noisy values for {MAX_DENSITY_MATRIX_QUBITS} qubits, "
                f"not {circuit.qubit_count}: set shots"
            )

    @override
    def run_tasks(self, tasks: Sequence[ExecutionTask]) -> list[list[ExecutionResult]]:
        """Return the result of each spec of each task. All are validated before any is simulated."""
        for task in tasks:
            for spec in task.specs:
                self.check_circuit(task.circuit, spec.shots)
        execution_count = count_total_executions(tasks)
        if execution_count > self.max_executions:
            raise LimitError(
                f"{execution_count:.1e} executions are over Aer's limit of {self.max_executions:.0e}; use the "
                "lightcone device"
            )
        return [self._run_task(task) for task in tasks]

    def _run_task(self, task: ExecutionTask) -> list[ExecutionResult]:
        """Return the result of each spec. Specs with equal shot counts are sampled together."""
        indices_by_shots: dict[int | None, list[int]] = {}
        for index, spec in enumerate(task.specs):
            indices_by_shots.setdefault(spec.shots, []).append(index)

        results_by_index: dict[int, ExecutionResult] = {}
        for shots, indices in indices_by_shots.items():
            if shots is None:
                for index in indices:
                    results_by_index[index] = self._compute_exact_moments(task, task.specs[index])
            else:
                results_by_index.update(zip(indices, self._sample_by_network(task, indices), strict=True))
        return [results_by_index[index] for index in range(len(task.specs))]

    def _sample_by_network(self, task: ExecutionTask, indices: list[int]) -> list[ExecutionResult]:
        """Return the results of the specs at ``indices``, from one Aer job per network.

        Each job has its own hashed seed, because Aer restarts its random stream in every job.
        """
        specs = [task.specs[index] for index in indices]
        stream = task.stream.derive_child(indices[0])
        network_rows = task.rows_per_network or len(task.angles)
        results_by_network = []
        for start in range(0, len(task.angles), network_rows):
            key = stream.generate_row_keys(task.first_row_index + start, 1)[0]
            network_task = task._replace(angles=task.angles[start : start + network_rows], specs=specs)
            results_by_network.append(self._sample_job(network_task, seed=int(key >> DROPPED_SEED_BITS)))
        return [_concatenate_results(parts) for parts in zip(*results_by_network, strict=True)]

    def _sample_job(self, task: ExecutionTask, seed: int) -> list[ExecutionResult]:
        """Return the result of each spec from a single Aer job."""
        circuit, options = prepare_simulation(task.circuit, self.chip)
        is_noisy = self.chip is not None
        max_shots = MAX_NOISY_ROW_SHOTS if is_noisy else MAX_IDEAL_ROW_SHOTS
        shots = select_row_shots([task], has_flips=is_noisy, max_shots=max_shots)
        rows = SamplerRows(task, shots, has_flips=is_noisy)
        packed_bits = rows.allocate_bits()

        groups = rows.get_groups(0, rows.row_count)
        pubs: list[Pub]
        if len(circuit.columns):
            pubs = [circuit.build_pub(rows.get_angles(group.row_indices), group.is_flipped) for group in groups]
        else:
            # Aer runs a circuit without parameters once, however many rows it is given.
            groups = [
                RowGroup(group.is_flipped, np.array([row_index])) for group in groups for row_index in group.row_indices
            ]
            pubs = [(circuit.get_measured_circuit(group.is_flipped), None) for group in groups]

        sampler = SamplerV2(seed=seed, options={"backend_options": options})
        results = sampler.run(pubs, shots=shots).result()
        for group, result in zip(groups, results, strict=True):
            packed_bits[group.row_indices] = result.data[REGISTER_NAME].array
        return rows.assemble_results(packed_bits)

    def _compute_exact_moments(self, task: ExecutionTask, spec: ExecutionSpec) -> ShotMoments:
        """Return the exact expectation values, shape (rows, observables), with zero variance."""
        observables = spec.observables
        assert observables is not None
        expectations = np.zeros((len(task.angles), observables.observable_count))
        if observables.words:
            simulation = prepare_simulation(task.circuit, self.chip)
            word_values = _compute_word_expectations(simulation, spec.apply_shift(task.angles), observables.words)
            if self.chip is not None:
                word_values = word_values * compute_readout_damping(
                    add_chip_noise(task.circuit, self.chip).readout_errors, observables.words
                )
            terms = word_values * observables.coefficients
            np.add.at(expectations.T, observables.observable_indices, terms.T)
        return ShotMoments(expectations, np.zeros_like(expectations))


def _concatenate_results(parts: Sequence[ExecutionResult]) -> ExecutionResult:
    """Concatenate one spec's results for consecutive rows."""
    if isinstance(parts[0], ShotMoments | RawShots):
        return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


def _compute_word_expectations(simulation: AerSimulation, angles: np.ndarray, words: Sequence[PauliWord]) -> np.ndarray:
    """Return each Pauli word's expectation value before readout, shape (rows, words).

    A circuit without parameters gives one row.
    """
    circuit, options = simulation
    body = circuit.body.copy()
    for word in dict.fromkeys(words):
        # Qiskit spells a Pauli string from its last qubit to its first.
        pauli = Pauli("".join(PAULI_LETTERS[letter] for _, letter in reversed(word)))
        qubit_indices = [circuit.qubit_indices[qubit] for qubit, _ in word]
        body.save_expectation_value(pauli, qubit_indices, label=str(word))

    parameter_binds = None
    if len(circuit.columns):
        values_by_parameter = circuit.get_parameter_values(angles).T.tolist()
        parameter_binds = [dict(zip(body.parameters, values_by_parameter, strict=True))]

    # With truncation, Aer 0.17 saves the wrong qubit's value when it drops qubits that no saved word needs.
    simulator = AerSimulator(**options, enable_truncation=False)
    result = simulator.run(body, shots=1, parameter_binds=parameter_binds).result()
    saved_rows = (row.data.to_dict() for row in result.results)
    return np.array([[saved[str(word)] for word in words] for saved in saved_rows])
