"""Frequency tuning and overfitting detection from the training rows alone."""

from collections.abc import Sequence

import numpy as np

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.config.sections import Config
from qnngp_pl.estimators.frequency_search import FrequencyTrial, select_frequency, select_search_rows
from qnngp_pl.estimators.spectral_filters import (
    RIDGE_FILTERS,
    EarlyStopping,
    LeaveOneOutValidator,
    Regularizer,
    list_stopping_times,
)
from qnngp_pl.statistics.duplicates import group_duplicates, select_unrepeated_rows
from qnngp_pl.theory.spectrum import SINGULAR_EIGENVALUE
from qnngp_pl.training.plan import TrainingPlan

MIN_CHECKED_ROW_COUNT = 20
"""The minimum number of training rows for the overfitting check. With fewer, leave-one-out errors are too noisy."""

OVERFITTING_ERROR_RATIO = 1.25
"""The ratio of the final to the minimum leave-one-out mean squared error at which overfitting is reported."""


def _build_spectral_filters(config: Config, repeat_count: float) -> Sequence[Regularizer]:
    """Return the training's spectral filter for rows repeated ``repeat_count`` times, or all ridges without a GP."""
    training = config.training
    if not training.steps or training.loss != "squared":
        return RIDGE_FILTERS
    learning_rate = None if training.eta0 == "auto" else repeat_count * float(training.eta0)
    return [EarlyStopping(training.steps, learning_rate, training.flow)]


def tune_frequency(config: Config, ansatz: Ansatz, inputs: np.ndarray, labels: np.ndarray) -> float:
    """Return the best frequency for the config's step count, among those that its rate and shot policy allow.

    ``ansatz`` has a frequency of 1, and ``inputs`` and the flat ``labels`` are in the network's units.
    """
    labels = labels.reshape(len(inputs), -1)
    unrepeated_rows = select_unrepeated_rows(inputs, labels)
    repeat_count = len(inputs) / len(unrepeated_rows)
    inputs, labels = inputs[unrepeated_rows], labels[unrepeated_rows]
    groups = group_duplicates(inputs, labels)
    row_indices = select_search_rows(ansatz, len(inputs))
    training = config.training

    def compute_error(frequency: float) -> float:
        trial = FrequencyTrial.from_ansatz(
            ansatz, frequency * inputs[row_indices], labels[row_indices], groups[row_indices]
        )
        eigenvalues = trial.eigensystem.eigenvalues
        lacks_bound = config.shots.policy == "theorem" and training.steps and eigenvalues[0] < 2 * SINGULAR_EIGENVALUE
        has_fixed_rate = training.eta0 != "auto" and not training.flow
        diverges = has_fixed_rate and float(training.eta0) * repeat_count * (eigenvalues[0] + eigenvalues[-1]) >= 2
        return (
            np.inf
            if lacks_bound or diverges
            else trial.eigensystem.compute_min_cost(_build_spectral_filters(config, repeat_count))
        )

    return select_frequency(inputs[row_indices], compute_error)


def describe_overfitting(plan: TrainingPlan) -> list[str]:
    """Return a list with one warning if fewer steps give a clearly lower leave-one-out error, otherwise []."""
    if plan.examples < MIN_CHECKED_ROW_COUNT or not plan.steps or not plan.has_gp:
        return []
    residuals = plan.labels - plan.kernels.mean[: plan.n]
    groups = group_duplicates(plan.training_inputs, plan.labels)
    validator = LeaveOneOutValidator.from_spectrum(plan.process.spectrum, residuals[:, None], groups)
    step_counts = list_stopping_times(plan.steps)
    spectral_filters = [EarlyStopping(step_count, plan.eta0, plan.is_continuous) for step_count in step_counts]
    errors = [result.mean_squared_error for result in validator.cross_validate(spectral_filters)]
    best_index = int(np.argmin(errors))
    if errors[-1] < OVERFITTING_ERROR_RATIO * errors[best_index]:
        return []
    return [
        f"The networks overfit: on training rows that are left out, {plan.steps:,} steps give "
        f"{np.sqrt(errors[-1] / errors[best_index]):.2g} times the error of {step_counts[best_index]:,}. "
        "That is no fault of the theory."
    ]
