"""The simulated twin of a stored run, with the same circuit, initial weights, step size and shots."""

from dataclasses import replace
from pathlib import Path

from qnngp_pl.config.ansatz_loader import relativize_function, resolve_function
from qnngp_pl.config.sections import DeviceConfig, RehearsalConfig
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip, NoiseCorrections
from qnngp_pl.runs.execution.completion import complete_run
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.results.run import Run
from qnngp_pl.runs.storage import serialization
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.manifest import EXPERIMENT_MANIFEST, SWEEP_MANIFEST, build_mismatch_error, find_manifest_name
from qnngp_pl.runs.storage.output_paths import check_output_directory
from qnngp_pl.utils import files

NOISE_OPTIONS = ("learned", "calibration", "none")


def _select_twin_chip(run: Run, noise: str) -> Chip | None:
    chip = run.experiment.plan.chip
    if chip is not None and noise == "none":
        return replace(chip, departures=NoiseCorrections(error_factor=0.0))
    return run.audit.chip if noise == "learned" and run.audit else chip


def _build_twin_experiment(run: Run, noise: str, output_directory: Path) -> Experiment:
    config = run.config
    sections = {
        "device": DeviceConfig(**config.device.model_dump(include={"backend", "side_by_side", "twirling"})),
        "ensemble": config.ensemble.model_copy(update={"networks": len(run.weights)}),
        "rehearsal": RehearsalConfig(),
        "scheduler": None,
        "title": f"{config.title or run.path.name}: simulated twin (noise: {noise})",
    }
    plan = run.experiment.plan.on(_select_twin_chip(run, noise))
    function = relativize_function(resolve_function(run.experiment.function_reference, run.path), output_directory)
    return replace(
        run.experiment, config=config.model_copy(update=sections), plan=plan, function_reference=function, original=None
    )


def simulate_twin(path: Path, output_directory: Path, noise: str) -> Run:
    """Simulate the finished networks of the run in ``path`` into ``output_directory``, resuming if it exists."""
    if noise not in NOISE_OPTIONS:
        raise InputError(f"noise must be one of {', '.join(NOISE_OPTIONS)}, got {noise!r}")
    if find_manifest_name(path) == SWEEP_MANIFEST:
        raise InputError(f"{path} is a sweep; pass the directory of one of its points")
    experiment = _build_twin_experiment(Run(path), noise, output_directory)
    check_output_directory(output_directory, EXPERIMENT_MANIFEST)
    directory = RunDirectory(output_directory)
    with files.lock_directory(output_directory):
        if not directory.exists:
            directory.create(experiment, is_sweep_point=False)
        stored = directory.load_experiment()
        if (serialization.compute_experiment_hash(stored), stored.config) != (
            serialization.compute_experiment_hash(experiment),
            experiment.config,
        ):
            raise build_mismatch_error(output_directory, "it is not this twin")
        return complete_run(directory, stored)
