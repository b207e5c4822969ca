"""The QPU cost of a run. Given a chip, it is computed from the same jobs that a paid backend would submit."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from qnngp_pl.backends.base import ExecutionSpec, ExecutionTask
from qnngp_pl.backends.remote.cost_model import JOB_OVERHEAD_SECONDS, CostEstimate, CostModel
from qnngp_pl.backends.remote.provider import Provider
from qnngp_pl.backends.select import create_provider
from qnngp_pl.backends.tiling import TiledTask
from qnngp_pl.config.sections import Config
from qnngp_pl.hardware.disjoint_layouts import Layout
from qnngp_pl.runs.experiment import Experiment, get_measured_steps
from qnngp_pl.training.gradients import StepShots, build_jacobian_specs
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.utils.rng import RandomStream

MAX_PARTITIONED_EXECUTIONS = 1e9
"""Above this many executions per step (days of QPU time), the job count is estimated by division."""

MIN_SECONDS_FOR_PILOT = 30
"""The minimum estimated QPU time at which a run starts with a pilot stage."""

PILOT_FRACTION = 0.1
"""The fraction of networks in the pilot.

Usage in whole seconds then resolves 1 ms per row, and the pilot is still affordable at 10 ms per row.
"""

PRIOR_COST_MODEL = CostModel()


@dataclass(frozen=True)
class RunCostEstimator:
    """A cost estimator for a run's training ``plan`` and its measurements with ``sample_shots`` per output.

    Circuits are split into the cheapest jobs under ``cost_model``, with networks tiled on any ``layouts``.
    """

    config: Config
    plan: TrainingPlan
    sample_shots: int | None
    layouts: tuple[Layout, ...] = ()
    cost_model: CostModel = PRIOR_COST_MODEL

    @classmethod
    def from_experiment(cls, experiment: Experiment, cost_model: CostModel = PRIOR_COST_MODEL) -> Self:
        """Return the estimator of ``experiment`` under ``cost_model``."""
        return cls(experiment.config, experiment.plan, experiment.sample_shots, experiment.tile_layouts, cost_model)

    @cached_property
    def provider(self) -> Provider[Any]:
        """The provider whose limits and prices apply."""
        return create_provider(self.config.device.model_dump())

    @property
    def execution_seconds(self) -> float:
        """The QPU time of one shot."""
        return self.provider.estimate_execution_seconds(self.plan.ansatz.measured_circuit.circuit, self.plan.chip)

    def _estimate_request(self, network_count: int, input_count: int, specs: list[ExecutionSpec]) -> CostEstimate:
        plan = self.plan
        row_count = math.ceil(network_count / max(len(self.layouts), 1)) * input_count
        executions = float(row_count * sum(spec.shots for spec in specs))
        if plan.chip is None or plan.schedule is None or not 0 < executions < MAX_PARTITIONED_EXECUTIONS:
            job_count = math.ceil(executions / self.provider.max_job_executions)
            return CostEstimate(
                row_count * len(specs),
                executions,
                job_count,
                JOB_OVERHEAD_SECONDS * job_count + executions * self.execution_seconds,
            )
        circuit = plan.ansatz.measured_circuit.circuit
        angles = np.broadcast_to(0.0, (network_count * input_count, circuit.column_count))
        task = ExecutionTask(circuit, angles, specs, RandomStream(0), rows_per_network=input_count)
        if self.layouts:
            task = TiledTask(task, self.layouts).wide_task
        return self.provider.estimate_cost([task], plan.chip, self.cost_model)

    @cached_property
    def _schedule(self) -> list[StepShots]:
        return [StepShots(*map(int, shots)) for shots in self.plan.expected_schedule]

    def _estimate_gradient(self, network_count: int, shots: StepShots) -> CostEstimate:
        return self._estimate_request(
            network_count, self.plan.examples, build_jacobian_specs(self.plan.ansatz.measured_circuit, shots)
        )

    def _estimate_measurement(self, network_count: int) -> CostEstimate:
        observables = self.plan.ansatz.measured_circuit.observables
        return self._estimate_request(
            network_count, len(self.plan.inputs), [ExecutionSpec(self.sample_shots or 0, observables)]
        )

    def estimate_stage(self, step: int, network_count: int) -> CostEstimate:
        """Return the cost of the measurement at ``step``, if any, and of the subsequent gradient."""
        costs = [self._estimate_measurement(network_count)] if step in get_measured_steps(self.config) else []
        if step < self.plan.steps:
            costs.append(self._estimate_gradient(network_count, self._schedule[step]))
        return CostEstimate.from_sum(costs)

    @cached_property
    def _cost_without_pilot(self) -> CostEstimate:
        network_count = self.config.ensemble.networks
        gradients = {shots: self._estimate_gradient(network_count, shots) for shots in set(self._schedule)}
        measurements = [self._estimate_measurement(network_count)] * len(get_measured_steps(self.config))
        return CostEstimate.from_sum([*(gradients[shots] for shots in self._schedule), *measurements])

    @property
    def pilot_network_count(self) -> int:
        """The number of networks whose first stage runs first to calibrate the cost model; 0 for a small run."""
        if self.plan.chip is None or self._cost_without_pilot.seconds < MIN_SECONDS_FOR_PILOT:
            return 0
        tile_count = max(len(self.layouts), 1)
        return min(
            math.ceil(PILOT_FRACTION * self.config.ensemble.networks / tile_count) * tile_count,
            self.config.ensemble.networks,
        )

    def estimate_total(self) -> CostEstimate:
        """Return the cost of all stages of the whole ensemble, with the first stage split for the pilot."""
        network_count = self.config.ensemble.networks
        pilot_count = self.pilot_network_count
        if not pilot_count:
            return self._cost_without_pilot
        negated_first_stage = CostEstimate._make(-amount for amount in self.estimate_stage(0, network_count))
        return CostEstimate.from_sum(
            [
                self._cost_without_pilot,
                negated_first_stage,
                self.estimate_stage(0, pilot_count),
                self.estimate_stage(0, network_count - pilot_count),
            ]
        )
