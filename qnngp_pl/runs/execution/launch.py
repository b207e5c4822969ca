"""The pipeline for a config's points: plan or resume, confirm the cost, store, execute and report."""

import logging
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from qnngp_pl.backends.remote.job_store import JobStore
from qnngp_pl.config import ansatz_loader
from qnngp_pl.config.loader import ConfigSource, SweepPoint
from qnngp_pl.config.sections import Config
from qnngp_pl.data import loading
from qnngp_pl.exceptions import InputError
from qnngp_pl.report.terminal import describe_ranges
from qnngp_pl.runs.execution.completion import complete_run
from qnngp_pl.runs.execution.consent import ConfirmCallback, confirm_cost
from qnngp_pl.runs.experiment import Experiment, build_loss
from qnngp_pl.runs.planning.builder import build_experiment, check_result_size
from qnngp_pl.runs.planning.stored_circuit import find_stored_experiment, restore_ansatz
from qnngp_pl.runs.results.run import Run
from qnngp_pl.runs.results.sweep import Sweep
from qnngp_pl.runs.storage import derived
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.input_copies import CONFIG_COPY
from qnngp_pl.runs.storage.manifest import (
    EXPERIMENT_MANIFEST,
    JOBS_DIRECTORY,
    SWEEP_MANIFEST,
    build_mismatch_error,
    check_same_config,
)
from qnngp_pl.runs.storage.output_paths import check_output_directory
from qnngp_pl.runs.storage.sweep_directory import assign_point_directories, write_sweep_manifest
from qnngp_pl.training.ensemble import is_same_network
from qnngp_pl.utils import files
from qnngp_pl.utils.progress import ProgressCallback

logger = logging.getLogger("qnngp_pl")


def _resume_experiment(directory: RunDirectory, config: Config, source: ConfigSource) -> Experiment:
    """Return the experiment stored in ``directory``, with the values of ``MUTABLE_KEYS`` taken from ``config``."""
    current_experiment = directory.load_experiment()
    directory.check_jobs_present()
    stored = current_experiment.planned_experiment
    plan = stored.plan
    if config.shots.budget == stored.total_budget:
        # The stored config.yaml has the resolved budget in place of the original value.
        shots = config.shots.model_copy(update={"budget": stored.config.shots.budget})
        config = config.model_copy(update={"shots": shots})
    check_same_config(directory.path, stored.config, config)
    if config.ensemble.networks > stored.network_count:
        if current_experiment.original:
            raise build_mismatch_error(
                directory.path, f"it was closed with {current_experiment.network_count} networks, and cannot have more"
            )
        check_result_size(config, len(plan.kernels.mean), plan.n, source)
    elif config.ensemble.networks < stored.network_count:
        job_directory, owner = directory.job_store_location
        if JobStore(job_directory).has_open_job(owner):
            raise build_mismatch_error(
                directory.path, f"it has an open job for its {stored.network_count} networks; collect that first"
            )
        completed_size = directory.get_completed_size(stored)
        sizes = directory.manifest["sizes"]
        if config.ensemble.networks < completed_size and config.ensemble.networks not in sizes:
            raise build_mismatch_error(
                directory.path,
                f"it has finished {completed_size} networks, and can only return to one of the sizes {sizes}",
            )
    with source.add_error_location("data"):
        dataset, _ = loading.load_dataset(
            config.data, source.directory, config.seed, build_loss(stored.config.training)
        )
    columns, stored_columns = (
        (compared.schema.features, compared.schema.categories, compared.schema.label_names, compared.train_count)
        for compared in (dataset, stored.dataset)
    )
    if columns != stored_columns or not np.array_equal(dataset.rows, stored.dataset.rows):
        raise build_mismatch_error(directory.path, "its data rows or columns differ from those that the config selects")
    if config.ansatz.file or config.ansatz.function:
        with source.add_error_location("ansatz"):
            source_experiment = find_stored_experiment(config, source, dataset)
            if source_experiment:
                imported_ansatz = restore_ansatz(source_experiment, config, source, plan.inputs)
            else:
                imported_ansatz = ansatz_loader.build_ansatz(
                    config, source.directory, None, plan.inputs, dataset.output_count
                ).ansatz
        if not is_same_network(imported_ansatz, plan.ansatz, plan.inputs):
            hint = f"{directory.path / CONFIG_COPY} resumes the stored one"
            raise build_mismatch_error(directory.path, f"its circuit is not this one; {hint}")
    return current_experiment.replace_config(config)


def _prepare_experiments(
    source: ConfigSource, points: list[SweepPoint], run_directories: list[Path]
) -> dict[RunDirectory, Experiment]:
    """Return each point's experiment by run directory, resuming stored ones and building the others."""
    experiments = {}
    for directory, point in zip(map(RunDirectory, run_directories), points, strict=True):
        if directory.exists:
            experiments[directory] = _resume_experiment(directory, point.config, source)
        else:
            check_output_directory(directory.path, EXPERIMENT_MANIFEST)
            experiment = build_experiment(point.config, source, len(points))
            function = ansatz_loader.relativize_function(experiment.function_reference, directory.path)
            experiments[directory] = replace(experiment, function_reference=function)
    return experiments


def _log_data_notes(experiments: list[Experiment]) -> None:
    """Log the column ranges and data warnings, so that they precede the cost confirmation."""
    all_data_notes = [experiment.data_notes for experiment in experiments]
    for ranges in dict.fromkeys(
        describe_ranges(data_notes.ranges) for data_notes in all_data_notes if data_notes.ranges
    ):
        logger.info("Data: %s.", ranges)
    for note in dict.fromkeys(note for data_notes in all_data_notes for note in data_notes.notes):
        logger.warning(note)


def launch_points(
    source: ConfigSource,
    points: list[SweepPoint],
    output_directory: Path,
    confirm: ConfirmCallback,
    progress: ProgressCallback | None,
) -> Run | Sweep:
    """Run all ``points`` in ``output_directory``. Nothing is written until every point is validated."""
    is_sweep = bool(points[0].values)
    check_output_directory(output_directory, SWEEP_MANIFEST if is_sweep else EXPERIMENT_MANIFEST)
    with ExitStack() as locks:
        is_existing_directory = output_directory.exists()
        if is_existing_directory:
            locks.enter_context(files.lock_directory(output_directory))
        experiments = _prepare_experiments(
            source, points, assign_point_directories(output_directory, points) if is_sweep else [output_directory]
        )
        _log_data_notes(list(experiments.values()))
        first_directory = next(iter(experiments))
        jobs_directory = (
            first_directory.job_store_location.directory
            if first_directory.exists and not is_sweep
            else output_directory / JOBS_DIRECTORY
        )
        confirm_cost(experiments, jobs_directory, source.format_location("device"), confirm)
        if not is_existing_directory:
            locks.enter_context(files.lock_directory(output_directory))
            if files.list_visible_files(output_directory, "*"):
                raise InputError(f"another process has written to {output_directory} meanwhile; run the command again")
        if is_sweep:
            derived.remove_derived_files(output_directory)
            write_sweep_manifest(output_directory, points, [directory.path for directory in experiments])
        # All points are stored before the first one runs, so that a cap raised later changes no point's shots.
        for directory, experiment in experiments.items():
            if not directory.exists:
                directory.create(experiment, is_sweep)
        runs = []
        for index, (directory, experiment) in enumerate(experiments.items()):
            later_points = list(experiments.items())[index + 1 :]
            name = directory.path.name if is_sweep else "Training"
            with files.lock_directory(directory.path) if is_sweep else nullcontext():
                runs.append(complete_run(directory, experiment, name, progress, later_points))
        if is_sweep:
            sweep = Sweep(output_directory, runs)
            sweep.write_report()
            return sweep
        return runs[0]
