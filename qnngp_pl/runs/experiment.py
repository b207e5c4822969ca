"""The parameters of a run that are fixed before its first shot."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.chip_state import estimate_chip_state
from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.backends import select
from qnngp_pl.backends.base import Backend
from qnngp_pl.backends.fault_injection import FaultInjectionBackend, InjectedFaults
from qnngp_pl.config.sections import Config, TrainingConfig
from qnngp_pl.data.dataset import DataNotes, Dataset
from qnngp_pl.evaluation.plan import build_trajectory_model
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.hardware.disjoint_layouts import Layout
from qnngp_pl.optimization.losses import SQUARED_LOSS, SquaredLoss, UnitIntervalLoss
from qnngp_pl.optimization.optimizers import GRADIENT_DESCENT, GradientFlow, Optimizer, ProjectedGradientDescent
from qnngp_pl.theory.bounds.diagnosis import Diagnosis
from qnngp_pl.theory.kernels.exact import Kernels
from qnngp_pl.theory.training_trajectory import TrajectoryModel
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.training.shot_policies import Shots

PAID_OPTIONS = {"max_qpu_seconds", "mode", "dynamical_decoupling", "twirling", "account", "accept_failed"}
"""The keys of the ``device`` config section that are passed to a paid backend."""


class JobStoreLocation(NamedTuple):
    """The ``directory`` of a job store, and the run's name as the ``owner`` of its jobs.

    The points of a sweep share one directory.
    """

    directory: Path = Path()
    owner: str = ""


def build_loss(training: TrainingConfig) -> SquaredLoss:
    """Return the loss selected by ``training.loss``."""
    return UnitIntervalLoss() if training.loss == "regularised" else SQUARED_LOSS


def build_optimizer(training: TrainingConfig) -> Optimizer:
    """Return the optimizer selected by ``training.penalty`` and ``training.flow``."""
    if training.penalty is not None:
        return ProjectedGradientDescent(training.penalty, training.step_size or 1 / (1 + training.penalty))
    return GradientFlow() if training.flow else GRADIENT_DESCENT


def build_shot_policy(config: Config, budget: float | None) -> Shots:
    """Return the shot policy of ``config``, with ``budget`` given in executions."""
    return Shots(budget=budget, **config.shots.model_dump(exclude={"budget", "measurement"}))


def get_measured_steps(config: Config) -> list[int]:
    """Return the sorted steps at which the outputs at all inputs are measured."""
    return sorted({*config.training.measure_at, config.training.steps})


def create_backend(
    config: Config,
    chip: Chip | None,
    job_store_location: JobStoreLocation | None = None,
    before_submit: Callable[[], None] = lambda: None,
) -> Backend:
    """Create the backend of ``config``. Without ``job_store_location``, a paid backend supports only validation."""
    if chip is not None and config.rehearsal.get_changed_keys():
        return FaultInjectionBackend(chip, config.seed, InjectedFaults(**config.rehearsal.model_dump()))
    job_directory, owner = job_store_location or JobStoreLocation()
    options = config.device.model_dump(include=PAID_OPTIONS) | {"before_sending": before_submit}
    return select.create_backend(config.device.name, chip, config.seed, record=job_directory, owner=owner, **options)


@dataclass(frozen=True, eq=False)
class Experiment:
    """A training plan, with its dataset and the measurements that evaluate it.

    Shot counts are per network, so they remain valid when the ensemble is resized.

    Attributes:
        config: The user's config.
        dataset: The selected rows and their scaling.
        data_notes: The column ranges and warnings of the data file.
        sources: The text of an OpenQASM file, by its name in the run directory. Python code is never stored.
        plan: The training plan. Its inputs are the training rows, then the test rows, then any grid.
        ideal_kernels: The noiseless kernels if the plan has a chip, otherwise None.
        budget_per_network: The maximum executions per network, or None if unlimited.
        sample_shots: The shots per measured output, or None for exact outputs.
        diagnosis: The check of the theory's hypotheses.
        tile_layouts: The layouts of networks tiled in one circuit, the plan's first; empty without tiling.
        has_raw_shots: Whether every shot is sampled, stored and audited.
        frequency: The tuned frequency, if ``ansatz.frequency`` is "auto".
        function_reference: An imported function as module:name or path:name; relative to the run once stored.
        source_normalization: The ansatz's N before the run normalized it; None in formats 1 and 2.
        original: The planned experiment, if the run was finalized early.
    """

    config: Config
    dataset: Dataset
    data_notes: DataNotes
    sources: dict[str, str]
    plan: TrainingPlan
    ideal_kernels: Kernels | None
    budget_per_network: float | None
    sample_shots: int | None
    diagnosis: Diagnosis
    tile_layouts: tuple[Layout, ...] = ()
    has_raw_shots: bool = False
    frequency: float | None = None
    function_reference: str | None = None
    source_normalization: float | None = None
    original: Experiment | None = None

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """The physical qubits of each layout. Network j runs on index ``j % len(layouts)``."""
        return self.tile_layouts or (self.plan.ansatz.circuit.layout,)

    @property
    def measured_steps(self) -> list[int]:
        """The steps at which the outputs at all inputs are measured."""
        return get_measured_steps(self.config)

    @property
    def network_count(self) -> int:
        """The requested ensemble size."""
        return self.config.ensemble.networks

    @property
    def total_budget(self) -> float | None:
        """The execution budget that gives the same shot counts at the current ensemble size."""
        return self.budget_per_network and float(np.ceil(self.budget_per_network * self.network_count - 1e-6))

    @property
    def has_measured_initial_outputs(self) -> bool:
        """Whether the paired test uses measured initial outputs.

        A chip may differ from its noise model, so they are used whenever step 0 is measured on a chip.
        """
        return self.plan.chip is not None and 0 in self.measured_steps

    def build_trajectory_model(self) -> TrajectoryModel | None:
        """Return the model of this training's trajectory, or None if the theory predicts none."""
        initial_shots = self.sample_shots if self.has_measured_initial_outputs else None
        return build_trajectory_model(self.plan, self.measured_steps, self.sample_shots, initial_shots)

    def draw_initial_weights(self, network_indices: range) -> np.ndarray:
        """Return the initial weights of ``network_indices``, in shape (networks, filled slots)."""
        ansatz = self.plan.ansatz
        weights = ansatz.random_weights(len(network_indices), self.config.seed, network_indices.start)
        return ansatz.filled(weights) + self.plan.weight_offset

    def audit_shots(self, records: Iterable[ShotRecord]) -> Audit:
        """Return the audit of the chip from some of this experiment's ``records``."""
        plan = self.planned_experiment.plan
        assert plan.chip is not None
        return Audit(plan.chip, estimate_chip_state(plan.ansatz, plan.inputs, plan.chip, self.layouts, records))

    @property
    def planned_experiment(self) -> Experiment:
        """The experiment before any truncation, as stored in the run directory."""
        return self.original or self

    def truncate_at(self, step: int, network_count: int) -> Experiment:
        """Return a copy that has its final measurement at ``step`` and at most ``network_count`` networks."""
        planned = self.planned_experiment
        changes = {
            "steps": step,
            "measure_at": [measured_step for measured_step in planned.measured_steps if measured_step < step],
        }
        sections = {
            "training": planned.config.training.model_copy(update=changes),
            "ensemble": planned.config.ensemble.model_copy(
                update={"networks": min(network_count, planned.network_count)}
            ),
        }
        schedule = None if planned.plan.schedule is None else planned.plan.schedule[:step]
        plan = replace(planned.plan, steps=step, schedule=schedule)
        return replace(planned, config=planned.config.model_copy(update=sections), plan=plan, original=planned)

    def replace_config(self, config: Config) -> Experiment:
        """Return a copy with ``config``, which may differ from the planned config only in ``MUTABLE_KEYS``."""
        updated = replace(self.planned_experiment, config=config)
        return updated.truncate_at(self.plan.steps, self.network_count) if self.original else updated
