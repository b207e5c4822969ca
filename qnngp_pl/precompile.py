"""Fill numba's disk cache, so that the first real job does not wait: ``python -m qnngp_pl.precompile``."""

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.families import brick_wall
from qnngp_pl.training.derivatives import jacobian
from qnngp_pl.training.ensemble import sample


def _run_workload(ansatz: Ansatz, shots: int) -> None:
    """Compute one exact Jacobian of ``ansatz``, and sample its output with ``shots`` shots."""
    weights = ansatz.random_weights(2, seed=0)
    inputs = np.array([0.5, 1.0])
    jacobian(ansatz, weights, inputs)
    sample(ansatz, weights, inputs, shots=shots)


def compile_simulator() -> None:
    """Run one small workload for each simulation engine and each sampler, which compiles their functions."""
    _run_workload(brick_wall(40, 3), shots=8)  # Pauli propagation; trajectories
    _run_workload(brick_wall(4, 12), shots=200)  # state vector
    _run_workload(brick_wall(40, 8), shots=200)  # tensor network; low-rank sampler
    _run_workload(brick_wall(30, 16), shots=200)  # annealed contraction order; matrix product state


if __name__ == "__main__":
    compile_simulator()
