"""A run's stored results as the arguments of ``evaluate_ensemble``."""

from dataclasses import replace

import numpy as np

from qnngp_pl.evaluation.layouts import LayoutPlan, align_layouts, simulate_on_layouts
from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.evaluation.plan import EvaluationPlan
from qnngp_pl.runs.results.loading import AvailableResults

MAX_BATCH_WEIGHTS = 2_000_000
"""The maximum number of initial weights that are in memory at once."""


def prepare_evaluation(
    results: AvailableResults, layout_plans: list[LayoutPlan]
) -> tuple[EvaluationPlan, Observations]:
    """Return the predictions and observations of a run that has a GP, on its first layout and in the data's units."""
    observations = results.observations
    if observations.initial_outputs is None and observations.last_step > 0:
        observations = replace(observations, initial_outputs=_simulate_initial_outputs(results, layout_plans))
    observations = align_layouts(observations, layout_plans, results.network_indices)
    observations = observations.map_outputs(lambda outputs, _: results.dataset.unscale_outputs(outputs))

    # The width is assessed at the test inputs, so an unfinished run takes it from the complete plan.
    planned_experiment = results.experiment.planned_experiment
    planned_trajectory = (
        planned_experiment.build_trajectory_model()
        if len(results.plan.inputs) < len(planned_experiment.plan.inputs)
        else None
    )
    width = planned_trajectory.width if planned_trajectory else None

    reference = layout_plans[0]
    offset = results.dataset.unscale_outputs(reference.tile_offsets(observations.input_count))
    unit = np.resize(results.dataset.y_unit, observations.input_count)
    return EvaluationPlan.from_training(reference.plan, observations, offset, unit, width), observations


def _simulate_initial_outputs(results: AvailableResults, layout_plans: list[LayoutPlan]) -> np.ndarray:
    """Return each network's exact outputs before training on its own layout, in shape (networks, inputs)."""
    network_count = results.network_indices.max() + 1
    batch_size = max(1, MAX_BATCH_WEIGHTS // results.plan.ansatz.parameters)
    outputs = []
    for first_network in range(0, network_count, batch_size):
        batch = range(first_network, min(first_network + batch_size, network_count))
        weights = results.experiment.draw_initial_weights(batch)
        outputs.append(simulate_on_layouts(layout_plans, np.array(batch), weights, results.plan.inputs))
    return np.concatenate(outputs)[results.network_indices]
