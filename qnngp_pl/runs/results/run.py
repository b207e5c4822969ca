"""The finished networks of a run, opened from its directory."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import override

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.records import SHOT_KINDS, ShotKind
from qnngp_pl.backends.remote.job_store import JobStore
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.evaluation.ensemble import evaluate_ensemble
from qnngp_pl.evaluation.layouts import LayoutPlan, build_layout_plans, recompute_variance_ratios
from qnngp_pl.evaluation.measured_kernel import MeasuredKernel
from qnngp_pl.evaluation.model_comparison import Rival
from qnngp_pl.evaluation.results import EvaluationResult, Fit
from qnngp_pl.exceptions import InputError
from qnngp_pl.report.figures.registry import build_run_figures
from qnngp_pl.report.html import ReportPage
from qnngp_pl.report.results import RunResults
from qnngp_pl.report.schema import RunSummary
from qnngp_pl.report.tables import build_run_tables
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.results.comparison import Damping, compare_runs, measure_damping
from qnngp_pl.runs.results.datasets import build_result_dataset, build_shot_dataset
from qnngp_pl.runs.results.evaluation import prepare_evaluation
from qnngp_pl.runs.results.loading import UNFINISHED_RUN_HINT, UnfinishedRunError, load_available_results
from qnngp_pl.runs.results.predictions import TrainedEnsemble, build_prediction_table, replace_encoding
from qnngp_pl.runs.results.summary import build_run_summary
from qnngp_pl.runs.storage import derived
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.input_copies import render_resolved_config
from qnngp_pl.runs.storage.shard import HISTORY_AXIS, TRACKED_AXIS, select_history
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.theory.bounds.initial import BoundCheck, check_initial_bounds
from qnngp_pl.theory.bounds.training import TrainingBounds
from qnngp_pl.training.certificates import Certificate
from qnngp_pl.training.records import TRAINING_OUTPUTS, StepRecord


class Run:
    """A run's finished networks, with their verdict. Get one from ``run`` or ``load``.

    Samples and predictions are in the data's units. Inputs are the training rows, the test rows, then any grid.
    With several outputs, arrays of samples have a last axis of them, and a Gaussian has them input by input.

    Attributes:
        path: the directory
        config: the run's configuration
        ansatz: the network, with the run's N
        experiment: everything that was fixed before the first shot

    Example:
        >>> run = qg.load("runs/example")
        >>> run.verdict
        'inconclusive'
        >>> run.predict([100.0, 200.0]).mean.shape, run.sample([100.0, 200.0]).shape
        ((2,), (4, 2))
    """

    def __init__(self, path: Path, experiment: Experiment | None = None) -> None:
        """Open the run directory ``path``. By default, ``experiment`` is loaded from it."""
        self.path = path
        self._directory = RunDirectory(path)
        self.experiment = experiment or self._directory.load_experiment()
        self.config = self.experiment.config
        self._available_results = load_available_results(self._directory, self.experiment)
        self._arrays = self._available_results.arrays
        self._plan = self._available_results.plan
        self._dataset = self._available_results.dataset
        self.ansatz = self._plan.ansatz
        self._shot_files = self._directory.open_shot_files(self.experiment)

    @override
    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {self.verdict})"

    @cached_property
    def audit(self) -> Audit | None:
        """The audit of the chip from the raw shots; None for a run that stored none."""
        return self.experiment.audit_shots(self._shot_files.iter_records()) if self._shot_files.file_names else None

    @cached_property
    def _layout_plans(self) -> list[LayoutPlan]:
        """The training on each layout, under the noise with which it is evaluated."""
        if not self._plan.has_gp:
            return [LayoutPlan(self._plan)]
        return build_layout_plans(self._plan, self.experiment.layouts, self.audit)

    @cached_property
    def _evaluation(self) -> EvaluationResult:
        if not self._plan.has_gp:
            return EvaluationResult("inconclusive", f"No GP predicts the {self._plan.loss.name} loss.")
        plan, observations = prepare_evaluation(self._available_results, self._layout_plans)
        return evaluate_ensemble(plan, observations, self.audit)

    @cached_property
    def history(self) -> StepRecord:
        """Each step's record in shape (steps, networks), in the network's units."""
        history = select_history(self._arrays.drop_vars(TRAINING_OUTPUTS, errors="ignore"), HISTORY_AXIS)
        if history and self.audit:
            records = self._shot_files.iter_records("outputs", set(range(self._plan.steps)))
            network_indices = self._available_results.network_indices
            return history | recompute_variance_ratios(
                self._plan, self._layout_plans, network_indices, history, records
            )
        return history

    def bits(self, kind: ShotKind = "measurement", steps: Iterable[int] | None = None) -> xr.Dataset:
        """Return raw shots, with the weights at which they were measured. docs/audit.md lists the arrays.

        Args:
            kind: "measurement" for the evaluated outputs, "outputs" for each step's residuals, or "shifted"
            steps: the steps to open; by default all

        Returns:
            A data set whose ``bits`` have the axes (step, network, input, shift, shot, qubit).
        """
        if kind not in SHOT_KINDS:
            raise InputError(f"kind must be one of {', '.join(SHOT_KINDS)}, got {kind!r}")
        records = list(self._shot_files.iter_records(kind, None if steps is None else set(steps)))
        if not records:
            raise InputError(
                f"{self.path} holds no {kind} bits for these steps. Only runs with shots on a chip store them"
            )
        return build_shot_dataset(self.experiment, records)

    def compare(self, other: Run) -> pd.DataFrame:
        """Return the distance between the same networks in this run and in ``other``, with a row per measured step.

        Distances are root mean squares in prior standard deviations. ``shots alone`` is the distance that shot noise
        explains.
        """
        return compare_runs(self._available_results, other._available_results)

    @property
    def training_outputs(self) -> np.ndarray | None:
        """The training outputs that each step measured, in shape (steps, networks, n); None if they were not stored."""
        if TRAINING_OUTPUTS not in self._arrays:
            return None
        return self._dataset.reshape_by_output(self._dataset.unscale_outputs(self._arrays[TRAINING_OUTPUTS].values))

    @property
    def tracked(self) -> StepRecord:
        """With ``training.track``, the exact measurements in shape (steps + 1, networks)."""
        return select_history(self._arrays, TRACKED_AXIS)

    @cached_property
    def weights(self) -> np.ndarray:
        """The final weights in shape (networks, *weight_shape*). Empty slots are 0."""
        if self._available_results.is_interim:
            raise UnfinishedRunError(f"{self.path} has no final weights yet. {UNFINISHED_RUN_HINT}")
        network_indices = self._available_results.network_indices
        weights = np.zeros((len(network_indices), int(np.prod(self.ansatz.weight_shape))))
        for shard in self._directory.iter_finished_shard_arrays(self.experiment):
            # Another process may have finished more networks since this run was opened.
            loaded = shard.isel(network=np.isin(shard["network"], network_indices))
            row_indices = np.searchsorted(network_indices, loaded["network"].values)
            weights[row_indices[:, None], self.ansatz.slots] = loaded["weights"].values
        return weights.reshape(-1, *self.ansatz.weight_shape)

    @property
    def samples_at(self) -> dict[int, np.ndarray]:
        """The measured outputs, in shape (networks, inputs), by step."""
        return {
            step: self._dataset.reshape_by_output(samples)
            for step, samples in self._available_results.samples_by_step.items()
        }

    @property
    def samples(self) -> np.ndarray:
        """The measured outputs after the last step, in shape (networks, inputs)."""
        return self.samples_at[self._plan.steps]

    @property
    def fits(self) -> dict[int, Fit]:
        """The marginal fit at each measured step, and ``fit`` at the last; none for a loss that no GP predicts."""
        return {int(step): fit for step, fit in self._evaluation.fits.items()}

    @property
    def fit(self) -> Fit:
        """The verdict on the whole run, with the effects of its last step. After training, it is a ``TrainingFit``."""
        if not self.fits:
            raise InputError(
                f"no GP predicts the {self._plan.loss.name} loss, so this run has no fit; see its certificate"
            )
        return self._evaluation.fit

    @property
    def verdict(self) -> str:
        """One of "agrees", "deviates" and "inconclusive"."""
        return self._evaluation.verdict

    @property
    def rivals(self) -> list[Rival]:
        """The alternative models of this training, each with its distance from the paper's in standard deviations."""
        return self._evaluation.paired.rivals if self._evaluation.paired else []

    @property
    def kernel(self) -> MeasuredKernel | None:
        """The tangent kernel, estimated from the outputs' displacement; None if this run does not determine it."""
        return self._evaluation.kernel

    @cached_property
    def ideal(self) -> Gaussian | None:
        """For a run on a chip: the prediction without its errors, at the same learning rate and shots."""
        if self._available_results.ideal_kernels is None or not self._plan.has_gp:
            return None
        process = self._plan.with_kernels(replace(self._available_results.ideal_kernels, replicates=())).process
        if not process.is_gradient_flow and process.eta0 >= process.spectrum.max_stable_rate:
            return None
        (final,) = process.predict_gaussians(
            [self._plan.steps], self._plan.schedule, self._available_results.observations.sample_shots
        )
        return self._dataset.unscale_gaussian(final)

    @cached_property
    def damping(self) -> Damping | None:
        """For a run on a chip: the factor on the ideal outputs, as fitted to the samples and as calibrated."""
        if self.experiment.ideal_kernels is None or not self._plan.has_gp or self._available_results.is_interim:
            return None
        return measure_damping(self._available_results, self.weights)

    @cached_property
    def certificate(self) -> Certificate | None:
        """For the regularised loss: whether its inequality held."""
        return self._plan.compute_certificate(self.history)

    @cached_property
    def bounds(self) -> list[BoundCheck]:
        """The paper's bounds beside this run's measurements."""
        if not self.fits:
            return []
        untrained = self._available_results.observations.samples.get(0)
        checks = list(check_initial_bounds(self.ansatz, self._plan.process, untrained))
        if self.tracked and not self.ansatz.outside_theorem:
            checks += TrainingBounds(
                self.ansatz, self._plan.process, self.tracked, self.config.shots.delta
            ).check_bounds()
        return checks

    @cached_property
    def _job_store(self) -> JobStore | None:
        return (
            JobStore(self._directory.job_store_location.directory) if self.config.device.capabilities.is_paid else None
        )

    @cached_property
    def summary(self) -> RunSummary:
        """The content of summary.json."""
        return build_run_summary(
            directory=self._directory,
            results=self._available_results,
            layout_plan=self._layout_plans[0],
            evaluation=self._evaluation,
            history=self.history,
            audit=self.audit,
            damping=self.damping,
            job_store=self._job_store,
        )

    @cached_property
    def results(self) -> xr.Dataset:
        """Samples, predictions, inputs and the history as one labelled data set."""
        return build_result_dataset(self._available_results, self.history, self.fits)

    def _get_prediction_plans(self, imported: Ansatz | None) -> list[LayoutPlan]:
        """Return ``_layout_plans``, with the encoding of the ``imported`` circuit if one is given."""
        return self._layout_plans if imported is None else replace_encoding(self._layout_plans, imported)

    def _check_new_inputs(self, X_new: ArrayLike) -> np.ndarray:
        return self.ansatz.inputs(self._dataset.schema.encode_inputs(X_new), "X_new")

    def _build_ensemble(self, imported: Ansatz | None) -> TrainedEnsemble:
        return TrainedEnsemble(
            self._get_prediction_plans(imported),
            self._available_results.network_indices,
            self.ansatz.filled(self.weights),
        )

    def predict(self, X_new: ArrayLike, ansatz: Ansatz | None = None) -> Gaussian:
        """Return the trained GP at new inputs. Its ``deviation`` is the ensemble's standard deviation, not a label's.

        Args:
            X_new: shape (inputs, features), in the data's units. Named columns are matched by name
            ansatz: the imported circuit, needed only if its encoding could not be recorded
        """
        layout_plan = self._get_prediction_plans(ansatz)[0]
        gaussian = layout_plan.plan.predict(self._dataset.scale_inputs(self._check_new_inputs(X_new)))
        return self._dataset.unscale_gaussian(gaussian, layout_plan.tile_offsets(len(gaussian.mean)))

    def sample(self, X_new: ArrayLike, ansatz: Ansatz | None = None) -> np.ndarray:
        """Return each trained network's output at new inputs, in shape (networks, inputs).

        The arguments are those of ``predict``. The simulation is exact, under the noise model of the run's evaluation.
        """
        outputs = self._build_ensemble(ansatz).simulate_in_batches(
            self._dataset.scale_inputs(self._check_new_inputs(X_new)), self._dataset.unscale_outputs
        )
        return self._dataset.reshape_by_output(outputs)

    def predictions(self, X_new: ArrayLike, ansatz: Ansatz | None = None) -> pd.DataFrame:
        """Return the table of ``qnngp predict`` (see docs/learning.md). The arguments are those of ``predict``."""
        return build_prediction_table(self._build_ensemble(ansatz), self._dataset, self._check_new_inputs(X_new))

    @cached_property
    def report_data(self) -> RunResults:
        """The data from which the report is built."""
        return RunResults(
            config=self.config,
            dataset=self._dataset,
            plan=self._layout_plans[0].plan,
            diagnosis=self.experiment.diagnosis,
            samples_at=self._available_results.samples_by_step,
            fits=self.fits,
            paired=self._evaluation.paired,
            kernel=self.kernel,
            ideal=self.ideal,
            damping=self.damping.fitted if self.damping else None,
            audit=self.audit,
            layouts=self.experiment.layouts,
            jobs=self._job_store.build_table(self._directory.job_store_location.owner)
            if self._job_store
            else pd.DataFrame(),
            history=self.history,
            tracked=self.tracked,
            bounds=self.bounds,
            summary=dict(self.summary),
        )

    def figures(self) -> dict[str, Figure]:
        """Return the report's figures, by name."""
        return build_run_figures(self.report_data)

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the report's tables, by name."""
        return build_run_tables(self.report_data)

    def write_report(self, export: bool = False) -> None:
        """Write the summary, the report and results.nc; with ``export``, each figure and table too."""
        manifest = self._directory.manifest
        libraries = manifest.get("libraries") or [dict([manifest["written_by"].split()])]
        page = ReportPage(
            self.config,
            dict(self.summary),
            self.figures(),
            self.tables(),
            render_resolved_config(self.experiment.planned_experiment),
            libraries,
        )
        derived.write_derived_files(self.path, page, self.results, export)
