"""Executions needed for a given error, and the shot-aware GP against ensembles trained with sampled shots."""

from bisect import bisect_left

import numpy as np
import pandas as pd
import pennylane as qml

import qnngp_pl as qg
from benchmarks.timing import format_ratio
from experiments.estimates import bootstrap_statistic, format_with_error
from qnngp_pl.backends.base import ExecutionTask
from qnngp_pl.backends.lightcone import LightConeBackend
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.circuits.parameter_sets import build_parameter_sets
from qnngp_pl.theory.prediction import build_shot_schedule
from qnngp_pl.training.gradients import StepShots, measure_jacobian
from qnngp_pl.training.plan import build_training_plan
from qnngp_pl.training.shot_allocation import BudgetScope, build_added_variance_function
from qnngp_pl.utils.rng import RandomStream

X = np.linspace(0, np.pi, 6)
Y = 0.28 * np.array([-0.4, 0.8, 1.4, -0.3, -1.5, 0])
X_TEST = np.linspace(0.3, 2.8, 5)
"""The test inputs of the regression problem (``X``, ``Y``) that this module's benchmarks share."""

SHOT_COUNTS = np.unique(np.geomspace(2, 1e6, 700).astype(int)).tolist()
"""The candidate shot counts of the fixed policy, about 2% apart."""

JACOBIAN_SHOT_COUNTS = SHOT_COUNTS[:300:3]
"""The candidate shot counts per shifted circuit. Each needs a separate search, so the grid is coarser."""

MIN_BUDGET_PER_STEP = 600
"""The lower bound of the budget search, in executions per network and step: just above the minimum shots' cost."""


def _create_seeded_device():
    return qml.device("qnngp.lightcone", seed=0)


def _compute_colored_gradients(
    ansatz: Ansatz, weights: np.ndarray, x: np.ndarray, backend: LightConeBackend, shots: StepShots
) -> np.ndarray:
    """Return the gradients at input ``x`` from colored shifts, with shape (networks, parameters)."""
    measured_circuit = ansatz.measured_circuit
    angles = build_parameter_sets(ansatz, ansatz.filled(weights), ansatz.encoded(x))
    task = ExecutionTask(measured_circuit.circuit, angles, [], RandomStream(0))
    return measure_jacobian(backend, measured_circuit, task, shots).entries / ansatz.normalization


def _compute_plain_gradients(
    ansatz: Ansatz, weights: np.ndarray, x: np.ndarray, backend: LightConeBackend, shots: int
) -> np.ndarray:
    """Return the gradients at input ``x`` by shifting one weight at a time and measuring the whole observable."""
    shifts = np.pi / 2 * np.eye(ansatz.parameters).reshape(-1, *ansatz.weight_shape)

    def sample_shifted(sign):
        shifted_weights = (weights[:, None] + sign * shifts).reshape(-1, *ansatz.weight_shape)
        return qg.sample(ansatz, shifted_weights, x, device=backend, shots=shots)

    return (sample_shifted(+1) - sample_shifted(-1)).reshape(len(weights), -1) / 2


def measure_executions() -> pd.DataFrame:
    """Tabulate the executions that the plain parameter shift needs to match the error of colored shifts."""
    ansatz = qg.brick_wall(156, 3)
    weights = ansatz.random_weights(10, seed=0)
    x = np.ones((1, 1))
    shots = 100
    backend = LightConeBackend(seed=0)
    exact = _compute_colored_gradients(ansatz, weights, x, backend, StepShots())
    colored = _compute_colored_gradients(ansatz, weights, x, backend, StepShots(shots, shots))
    plain = _compute_plain_gradients(ansatz, weights, x, backend, shots)
    methods = [
        ("One weight at a time, whole observable", 2 * ansatz.parameters, np.mean((plain - exact) ** 2)),
        ("Coloured shifts, light-cone sums", ansatz.circuits_per_gradient, np.mean((colored - exact) ** 2)),
    ]
    # The squared error falls as 1 / shots, so the executions for equal error are in proportion to circuits · error.
    min_cost = min(circuit_count * error for _, circuit_count, error in methods)
    table = [
        [name, circuit_count, f"{error:.2e}", format_ratio(circuit_count * error / min_cost)]
        for name, circuit_count, error in methods
    ]
    columns = ["Gradient", "Circuits", f"Mean squared error at {shots} shots", "Executions for equal error"]
    return pd.DataFrame(table, columns=columns)


def _find_first_match(options, predicate):
    """Return the first option that satisfies the monotonic ``predicate``, or the last if none does."""
    return options[bisect_left(options, True, hi=len(options) - 1, key=predicate)]


def _match_policies(ansatz: Ansatz, steps: int, tolerance: float, network_count: int) -> dict:
    """Return each policy's cheapest setting whose predicted added variance is within ``tolerance``."""
    inputs = ansatz.inputs(np.concatenate([X, X_TEST]))
    plan = build_training_plan(ansatz, inputs, Y, steps=steps, shots=qg.Shots("exact"))
    compute_added_variances = build_added_variance_function(plan.process, steps)

    def is_schedule_sufficient(schedule):
        return np.sum(compute_added_variances(schedule) / schedule) <= tolerance

    def is_shot_count_sufficient(counts):
        return is_schedule_sufficient(build_shot_schedule(counts, steps))

    def is_budget_sufficient(budget):
        return is_schedule_sufficient(plan.with_shots(qg.Shots(budget=budget), BudgetScope(network_count)).schedule)

    pairs = []
    for jacobian in JACOBIAN_SHOT_COUNTS:
        pair = _find_first_match([StepShots(residual, jacobian) for residual in SHOT_COUNTS], is_shot_count_sufficient)
        if pair.residual < SHOT_COUNTS[-1]:
            pairs.append(pair)
    best_pair = min(pairs, key=lambda pair: pair.residual + ansatz.circuits_per_gradient * pair.jacobian)
    budgets = np.geomspace(network_count * steps * MIN_BUDGET_PER_STEP, 1e18, 2000)
    return {
        "`tolerance`": qg.Shots("tolerance", tolerance=tolerance),
        "`fixed`, one count": _find_first_match(SHOT_COUNTS, is_shot_count_sufficient),
        "`fixed`, the best pair of counts": best_pair,
        "`theorem`, with a budget": qg.Shots(budget=_find_first_match(budgets, is_budget_sufficient)),
    }


def measure_policies() -> pd.DataFrame:
    """Tabulate the executions that each shot policy needs to add at most a target fraction of the GP's variance."""
    ansatz = qg.brick_wall(256, 3)
    steps = 20
    network_count = 200
    weights = ansatz.random_weights(network_count, seed=0)
    exact_outputs = qg.sample(ansatz, qg.train(ansatz, weights, X, Y, steps=steps).weights, X_TEST)
    gp_variance = np.trace(qg.predict(ansatz, X, Y, X_TEST, steps=steps).covariance)
    table = []
    for tolerance in (0.1, 0.01):
        execution_counts = {}
        for name, shots in _match_policies(ansatz, steps, tolerance, network_count).items():
            test_inputs = X_TEST if name == "`tolerance`" else None
            device = _create_seeded_device()
            trained = qg.train(ansatz, weights, X, Y, steps=steps, shots=shots, X_test=test_inputs, device=device)
            outputs = qg.sample(ansatz, trained.weights, X_TEST)
            added_variance = np.sum((outputs - exact_outputs) ** 2, axis=1) / gp_variance
            execution_counts[name] = trained.executions / network_count
            relative_cost = format_ratio(execution_counts[name] / execution_counts["`tolerance`"])
            table.append(
                [
                    tolerance,
                    name,
                    f"{execution_counts[name]:,.0f}",
                    relative_cost,
                    format_with_error(*bootstrap_statistic(added_variance)),
                ]
            )
    columns = ["Target", "Policy", "Executions per network", "Against `tolerance`", "Added variance, measured"]
    return pd.DataFrame(table, columns=columns)


def _format_range(values: np.ndarray) -> str:
    return f"{values.min():#.3g} to {values.max():#.3g}".rstrip(".")


def measure_ensemble_std() -> pd.DataFrame:
    """Tabulate the std of ensembles trained with shots, divided by that of the GP with and without shot noise."""
    inputs = np.concatenate([X, X_TEST])
    steps = 10
    table = []
    for qubit_count, shots in ((150, (128, 16)), (150, (32, 4)), (600, (32, 4))):
        ansatz = qg.brick_wall(qubit_count, 3)
        weights = ansatz.random_weights(4000, seed=0)
        trained = qg.train(ansatz, weights, X, Y, steps=steps, shots=shots, device=_create_seeded_device())
        measured_std = qg.sample(ansatz, trained.weights, inputs).std(axis=0, ddof=1)
        shot_aware_std = trained.predict(inputs).deviation
        noiseless_std = qg.predict(ansatz, X, Y, inputs, steps=steps).deviation
        table.append(
            [
                qubit_count,
                *shots,
                _format_range(measured_std / shot_aware_std),
                _format_range(measured_std / noiseless_std),
            ]
        )
    columns = [
        "Qubits",
        "Shots per output",
        "Per shifted circuit",
        "Spread over the shot-aware GP's",
        "Over the noiseless GP's",
    ]
    return pd.DataFrame(table, columns=columns)
