"""The light-cone simulator as a backend, ideal or with a chip's noise."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np

from qnngp_pl import limits
from qnngp_pl.backends.base import (
    CHUNK_BYTES,
    Backend,
    ExecutionResult,
    ExecutionSpec,
    ExecutionTask,
    RawShots,
    ShotApproximationRule,
    iterate_row_chunks,
)
from qnngp_pl.backends.registry import BACKEND_REGISTRY
from qnngp_pl.circuits.circuit import Circuit, Observables
from qnngp_pl.circuits.measured_circuit import MeasuredCircuit
from qnngp_pl.circuits.noise import add_chip_noise, apply_chip_noise
from qnngp_pl.simulation.sampling.moments import ShotMoments, compute_power_sums, estimate_moments
from qnngp_pl.simulation.sampling.multinomial import get_outcome_table
from qnngp_pl.simulation.sampling.normal_approximation import get_normal_approximation
from qnngp_pl.simulation.sampling.sampler import get_sampler, is_sampling_feasible
from qnngp_pl.simulation.simulator import get_simulator
from qnngp_pl.utils.caching import cache_on_first_argument
from qnngp_pl.utils.rng import generate_row_uniforms

OUTCOME_TABLE_SHOT_RANGE = (4096, 1_000_000)
"""The range of shot counts in which the outcome table becomes faster than sampling. Both are exact."""

MIN_EFFECTIVE_BERNOULLI_TRIALS = 3000
"""An approximation samples the equivalent of this many fair Bernoulli trials, which keeps its skewness near 0.02."""

MAX_APPROXIMATION_SHOTS = 2**20
"""The maximum number of sampled shots in an approximation, reached for an almost deterministic output."""

MAX_LATTICE_SHOTS = 2**48
"""The maximum shot count at which floating point resolves the lattice of possible means."""


@cache_on_first_argument
def _get_measured_circuit(observables: Observables, circuit: Circuit, split_terms: bool = False) -> MeasuredCircuit:
    return MeasuredCircuit(circuit, observables.split_terms() if split_terms else observables)


def _sample_moments(
    circuit: Circuit, observables: Observables, angles: np.ndarray, keys: np.ndarray, shots: int, flip: bool
) -> ShotMoments:
    """Return the moments of ``shots`` sampled joint shots of each row."""
    shot_bytes = circuit.qubit_count + 8
    chunk_shot_count = min(shots, max(2, CHUNK_BYTES // shot_bytes))
    chunk_row_count = max(1, CHUNK_BYTES // (shot_bytes * chunk_shot_count))
    totals = np.zeros((len(angles), observables.observable_count, 2))
    for start in range(0, len(angles), chunk_row_count):
        rows = slice(start, start + chunk_row_count)
        for first_shot in range(0, shots, chunk_shot_count):
            shot_count = min(chunk_shot_count, shots - first_shot)
            totals[rows] += compute_power_sums(
                get_sampler(circuit).sample_bits(angles[rows], keys[rows], shot_count, flip, first_shot), observables
            )
    return estimate_moments(totals, shots)


def _count_approximation_shots(
    circuit: Circuit, observables: Observables, angles: np.ndarray, shots: np.ndarray
) -> np.ndarray:
    """Return each row's shot count, a power of two, that gives every observable ``MIN_EFFECTIVE_BERNOULLI_TRIALS``.

    An observable with few terms, or nearly deterministic ones, needs more shots to be distributed like the mean of
    many.
    """
    term_values = get_simulator(_get_measured_circuit(observables, circuit, split_terms=True)).compute_values(angles)
    term_offsets = observables.flat_arrays.term_offsets[:-1]
    max_squared_coefficients = np.maximum.reduceat(observables.coefficients**2, term_offsets)
    trial_counts = (
        np.add.reduceat(observables.coefficients**2 - term_values**2, term_offsets, axis=1) / max_squared_coefficients
    )
    # Ignore a variance that is rounding error, or that comes from outcomes too rare to occur in the requested shots.
    can_vary = (trial_counts > 1e-12 * len(observables.words)) & (trial_counts * shots[:, None] > 1e-6)
    required_shots = MIN_EFFECTIVE_BERNOULLI_TRIALS / np.where(can_vary, trial_counts, np.inf).min(axis=1)
    return np.minimum(2 ** np.ceil(np.log2(np.maximum(required_shots, 1))), MAX_APPROXIMATION_SHOTS)


def _round_to_lattice(mean: np.ndarray, observables: Observables, shots: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Round each mean stochastically, and so without bias, to a value that ``shots`` shots can produce."""
    magnitudes = np.abs(observables.coefficients)
    if np.ptp(magnitudes) > 0 or shots.max() > MAX_LATTICE_SHOTS:
        return mean
    max_values = magnitudes[0] * np.bincount(observables.observable_indices, minlength=observables.observable_count)
    spacing = 2 * magnitudes[0] / shots[:, None]
    return max_values - spacing * np.floor(
        (max_values - mean) / spacing + generate_row_uniforms(keys, observables.observable_count)
    )


def _approximate_moments(
    circuit: Circuit, spec: ExecutionSpec, angles: np.ndarray, keys: np.ndarray, rule: ShotApproximationRule
) -> ShotMoments:
    """Return ``exact + sqrt(k / S) (mean of k sampled shots - exact)``, with the mean and covariance of S shots."""
    observables = spec.observables
    assert observables is not None
    shots = np.broadcast_to(np.array(spec.shots, float), len(angles))
    if spec.shift:
        # Only the difference of two shifts is used. The sampled count decreases gradually, to avoid a discontinuity.
        required_shots = 2 ** np.ceil(np.log2(rule.max_sampled_shots**2 / shots))
    else:
        required_shots = _count_approximation_shots(circuit, observables, angles, shots)
    sampled_shots = np.minimum(np.maximum(required_shots, rule.min_sampled_shots), shots)
    mean = get_simulator(_get_measured_circuit(observables, circuit)).compute_values(angles)
    variance = np.empty_like(mean)
    for shot_count in np.unique(sampled_shots):
        rows = sampled_shots == shot_count
        sampled_moments = _sample_moments(circuit, observables, angles[rows], keys[rows], int(shot_count), flip=True)
        sampled_fraction = shot_count / shots[rows, None]
        mean[rows] += np.sqrt(sampled_fraction) * (sampled_moments.mean - mean[rows])
        variance[rows] = sampled_moments.variance * sampled_fraction
    return ShotMoments(mean if spec.shift else _round_to_lattice(mean, observables, shots, keys), variance)


def sample_bit_chunks(circuit: Circuit, task: ExecutionTask, spec_index: int) -> Iterator[np.ndarray]:
    """Yield sampled shots of spec ``spec_index`` on the noisy ``circuit``, in chunks of shape (rows, shots, qubits)."""
    spec = task.specs[spec_index]
    keys = task.stream.derive_child(spec_index).generate_row_keys(task.first_row_index, len(task.angles))
    for rows in iterate_row_chunks(len(keys), spec.shots, circuit.qubit_count):
        yield get_sampler(circuit).sample_bits(
            spec.apply_shift(task.angles[rows]), keys[rows], spec.shots, spec.has_readout_flips
        )


class LightConeBackend(Backend):
    """The built-in simulator. Each term is computed from its light cone, so the cost is linear in the width."""

    name = "lightcone"
    capabilities = BACKEND_REGISTRY[name].capabilities

    def _apply_chip_noise(self, circuit: Circuit) -> Circuit:
        return circuit if self.chip is None else add_chip_noise(circuit, self.chip)

    @override
    def check_circuit(self, circuit: Circuit, shots: float | None) -> None:
        noisy_circuit = self._apply_chip_noise(circuit)
        if shots and shots <= limits.NORMAL_APPROXIMATION_SHOTS:
            get_sampler(noisy_circuit)

    @override
    def compute_derivatives(
        self, measured_circuit: MeasuredCircuit, angles: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return exact values and Jacobian entries, computed in one pass without parameter shifts."""
        return get_simulator(apply_chip_noise(measured_circuit, self.chip)).compute_derivatives(angles)

    @override
    def run_tasks(self, tasks: Sequence[ExecutionTask]) -> list[list[ExecutionResult]]:
        return [[self._run_spec(task, index, spec) for index, spec in enumerate(task.specs)] for task in tasks]

    def _run_spec(self, task: ExecutionTask, spec_index: int, spec: ExecutionSpec) -> ExecutionResult:
        circuit = self._apply_chip_noise(task.circuit)
        if spec.is_raw:
            return RawShots.from_chunks(sample_bit_chunks(circuit, task, spec_index))
        angles = spec.apply_shift(task.angles)
        observables = spec.observables
        if observables is not None and (spec.shots is None or not observables.words):
            values = get_simulator(_get_measured_circuit(observables, circuit)).compute_values(angles)
            return ShotMoments(values, np.zeros_like(values))
        keys = task.stream.derive_child(spec_index).generate_row_keys(task.first_row_index, len(angles))
        if observables is None:
            return get_sampler(circuit).sample_bits(angles, keys, spec.shots)
        shots = np.broadcast_to(np.array(spec.shots, float), len(angles))
        if task.approximation_rule.is_approximated(spec) and is_sampling_feasible(circuit):
            return _approximate_moments(circuit, spec, angles, keys, task.approximation_rule)
        prefers_table = np.ndim(spec.shots) > 0 or spec.shots > np.clip(
            task.approximation_rule.max_sampled_shots, *OUTCOME_TABLE_SHOT_RANGE
        )
        if prefers_table or not is_sampling_feasible(circuit):
            if table := get_outcome_table(observables, circuit, task.approximation_rule.max_table_parities):
                return table.sample_moments(angles, keys, shots)
            if (
                task.approximation_rule.is_normal_allowed
                and shots.min() > limits.NORMAL_APPROXIMATION_SHOTS
                and not is_sampling_feasible(circuit)
            ):
                return get_normal_approximation(observables, circuit).sample_moments(angles, keys, shots)
        return _sample_moments(circuit, observables, angles, keys, int(spec.shots), spec.has_readout_flips)
