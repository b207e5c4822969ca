"""The training on each layout of a chip, under the noise that the audit fitted. Networks cycle through the layouts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.backends.lightcone import LightConeBackend
from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.theory.shot_noise import ShotVariances
from qnngp_pl.training.ensemble_executor import EnsembleExecutor
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.training.records import StepRecord
from qnngp_pl.training.trainer import compute_variance_ratio

MAX_SHOT_VARIANCE_RELATIVE_ERROR = 0.05
"""The measured shot variance replaces the model's if its relative standard error is below this."""


class LayoutPlan(NamedTuple):
    """The training plan on one layout of a chip.

    The chip adds ``output_offsets`` to the outputs, so they are subtracted from the labels of ``plan``.
    """

    plan: TrainingPlan
    output_offsets: np.ndarray = np.zeros(1)

    def tile_offsets(self, output_count: int) -> np.ndarray:
        """Return ``output_offsets`` repeated to the length ``output_count``."""
        return np.resize(self.output_offsets, output_count)

    def simulate_outputs(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Simulate the exact outputs at ``inputs`` for the filled ``weights``, in shape (networks, outputs)."""
        executor = EnsembleExecutor(self.plan.ansatz, inputs, LightConeBackend(self.plan.chip))
        return executor.compute_outputs(weights) + self.tile_offsets(executor.output_count)


def _rescale_shot_variance(plans: list[TrainingPlan], audit: Audit) -> list[TrainingPlan]:
    """Return ``plans`` with the output shot variance scaled to the measured one, which includes correlated readout."""
    noises = [plan.noise for plan in plans if plan.noise]
    if not noises or not audit.state.correlation.standard_error < MAX_SHOT_VARIANCE_RELATIVE_ERROR:
        return plans
    factor = audit.state.shot_variance / np.mean([noise.output for noise in noises])
    return [
        replace(plan, noise=ShotVariances(factor * noise.output, noise.jacobian))
        for plan, noise in zip(plans, noises, strict=True)
    ]


def build_layout_plans(plan: TrainingPlan, layouts: Sequence[Sequence[int]], audit: Audit | None) -> list[LayoutPlan]:
    """Return ``plan`` on each layout: under the fitted noise, or the calibration if the audit has no findings."""
    if audit is None or not audit.findings:
        return [LayoutPlan(plan), *(LayoutPlan(plan.on(plan.chip, layout)) for layout in layouts[1:])]
    plans = [plan.on(audit.chip, layout) for layout in layouts]
    if not audit.state.is_linear:
        return list(map(LayoutPlan, plans))
    return [
        LayoutPlan(replace(layout_plan, labels=layout_plan.labels - np.tile(offsets, layout_plan.examples)), offsets)
        for layout_plan, offsets in zip(
            _rescale_shot_variance(plans, audit), audit.state.output_offsets.value, strict=True
        )
    ]


def simulate_on_layouts(
    layout_plans: list[LayoutPlan], network_indices: np.ndarray, weights: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Simulate the outputs of the networks ``network_indices``, with filled ``weights``, each on its own layout."""
    outputs = np.empty((len(network_indices), len(inputs) * layout_plans[0].plan.ansatz.outputs.output_count))
    for layout_index in np.unique(network_indices % len(layout_plans)):
        is_on_layout = network_indices % len(layout_plans) == layout_index
        outputs[is_on_layout] = layout_plans[layout_index].simulate_outputs(weights[is_on_layout], inputs)
    return outputs


def align_layouts(
    observations: Observations, layout_plans: list[LayoutPlan], network_indices: np.ndarray
) -> Observations:
    """Return ``observations``, in the network's units, as if every network had run on the first layout.

    Each layout has its own GP. A network keeps its error: its predicted trajectory on its own layout is replaced by
    that on the first, from the same standardized initial outputs.
    """
    reference_process = layout_plans[0].plan.process
    reference_prior = reference_process.kernels
    reference_offset = layout_plans[0].tile_offsets(observations.input_count)

    def align_outputs(outputs: np.ndarray, step: float) -> np.ndarray:
        aligned = outputs.copy()
        for index, layout_plan in enumerate(layout_plans[1:], 1):
            initial_outputs = observations.initial_outputs
            assert initial_outputs is not None
            is_on_layout = network_indices % len(layout_plans) == index
            process = layout_plan.plan.process
            offset = layout_plan.tile_offsets(observations.input_count)
            layout_initial = initial_outputs[is_on_layout] - offset
            scale = np.sqrt(reference_prior.prior_variance / process.kernels.prior_variance)
            reference_initial = reference_prior.mean + scale * (layout_initial - process.kernels.mean)
            reference_outputs = reference_process.model.replace_time(step).predict_trajectory(reference_initial)
            change = reference_outputs - process.model.replace_time(step).predict_trajectory(layout_initial)
            aligned[is_on_layout] += (change + reference_offset - offset)[:, : outputs.shape[1]]
        return aligned

    return observations.map_outputs(align_outputs)


def recompute_variance_ratios(
    plan: TrainingPlan,
    layout_plans: list[LayoutPlan],
    network_indices: np.ndarray,
    recorded_history: StepRecord,
    records: Iterable[ShotRecord],
) -> StepRecord:
    """Recompute the history's bounds and variance ratios at the exact loss under the evaluation's noise model.

    A QPU can only record them at the measured loss, which shot noise inflates. ``records`` are of the kind "outputs",
    and a step or network that has none keeps its values from ``recorded_history``.
    """
    assert plan.schedule is not None
    history = {name: recorded_history[name].copy() for name in ("bound", "slack", "promised_slack")}
    for record in records:
        _, columns, record_rows = np.intersect1d(network_indices, record.network_indices, return_indices=True)
        outputs = simulate_on_layouts(
            layout_plans, network_indices[columns], record.weights[record_rows], plan.training_inputs
        )
        loss = plan.loss.compute_mean(outputs, plan.labels)
        bound = plan.bound.compute_bound(record.step, loss)
        worst_variance = plan.bound.compute_max_variance(loss, *plan.schedule[record.step])
        history["bound"][record.step, columns] = bound
        history["slack"][record.step, columns] = compute_variance_ratio(
            recorded_history["variance"][record.step, columns], bound
        )
        history["promised_slack"][record.step, columns] = compute_variance_ratio(worst_variance, bound)
    return history
