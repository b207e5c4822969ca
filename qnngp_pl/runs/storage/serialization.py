"""Serialization of an experiment to experiment.json and kernels.nc. Neither file contains executable code."""

import numpy as np
import xarray as xr

from qnngp_pl.circuits.ansatz import Ansatz, LinearEncoding
from qnngp_pl.circuits.circuit import Circuit
from qnngp_pl.circuits.graph_encoding import GraphEncoding
from qnngp_pl.circuits.outputs import Outputs
from qnngp_pl.circuits.weight_sharing import WeightSharing
from qnngp_pl.config.ansatz_loader import QASM_FILE_NAME, TableEncoding
from qnngp_pl.data.dataset import DataNotes, Dataset
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.report.schema import decode_diagnosis, encode_diagnosis
from qnngp_pl.runs.experiment import Experiment, build_loss, build_optimizer, build_shot_policy
from qnngp_pl.runs.storage.manifest import parse_stored_config
from qnngp_pl.theory.kernels.exact import Kernels
from qnngp_pl.theory.shot_noise import ShotVariances
from qnngp_pl.training.plan import TrainingPlan
from qnngp_pl.utils import files
from qnngp_pl.utils.files import Json

IDEAL_PREFIX = "ideal_"
"""The prefix of the kernels without the chip's noise."""


def _serialize_encoding(encoding: object) -> Json:
    if isinstance(encoding, LinearEncoding):
        return {"frequencies": encoding.frequencies.tolist(), "phases": encoding.phases.tolist()}
    if isinstance(encoding, TableEncoding):
        return {"inputs": encoding.inputs.tolist(), "angles": encoding.angles.tolist()}
    assert isinstance(encoding, GraphEncoding)
    return encoding.to_json()


def _serialize_ansatz(ansatz: Ansatz) -> Json:
    return {
        "features": ansatz.features,
        "normalization": ansatz.normalization,
        "initial": ansatz.initial,
        "initial_scale": ansatz.initial_scale,
        "weight_shape": np.asarray(ansatz.weight_shape).tolist(),
        "slots": np.asarray(ansatz.slots).tolist(),
        "outputs": ansatz.outputs.to_json(),
        "ties": ansatz.ties and ansatz.ties.to_json(),
        "circuit": ansatz.circuit.to_json(),
        "encoding": _serialize_encoding(ansatz.encoding),
    }


def _deserialize_outputs(stored: Json) -> Outputs:
    """Deserialize the outputs. Format 1 stores the X, Y and Z coefficients of one observable per qubit."""
    if "directions" in stored:
        return Outputs.from_qubit_observables(stored["directions"], len(stored["directions"]))
    return Outputs.from_json(stored["outputs"])


def _deserialize_encoding(stored: Json) -> GraphEncoding | LinearEncoding | TableEncoding:
    if "graph" in stored:
        return GraphEncoding.from_json(stored)
    if "phases" in stored:
        return LinearEncoding(np.array(stored["frequencies"], float), np.array(stored["phases"], float))
    return TableEncoding(np.array(stored["inputs"], float), np.array(stored["angles"], float))


def _deserialize_ansatz(stored: Json) -> Ansatz:
    return Ansatz(
        circuit=Circuit.from_json(stored["circuit"]),
        weight_shape=tuple(stored["weight_shape"]),
        slots=np.array(stored["slots"], np.int64),
        features=stored["features"],
        encoding=_deserialize_encoding(stored["encoding"]),
        outputs=_deserialize_outputs(stored),
        normalization=stored["normalization"],
        initial=stored["initial"],
        # Release 0.1.0 stored a scale even for distributions that ignore it.
        initial_scale=stored["initial_scale"] if stored["initial"] == "normal" else 1.0,
        ties=WeightSharing.from_json(stored["ties"]) if stored.get("ties") else None,
    )


def serialize_kernels(experiment: Experiment) -> xr.Dataset:
    """Return the kernels as arrays whose first axis holds the estimate, then any jackknife replicates."""
    arrays: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    for prefix, kernels in (("", experiment.plan.kernels), (IDEAL_PREFIX, experiment.ideal_kernels)):
        if kernels is None:
            continue
        estimates = (kernels, *kernels.replicates)
        axes = (prefix + "estimate", "input", "other")
        arrays[prefix + "mean"] = (axes[:2], np.array([estimate.mean for estimate in estimates]))
        arrays[prefix + "covariance"] = (axes, np.array([estimate.covariance for estimate in estimates]))
        arrays[prefix + "ntk"] = (axes, np.array([estimate.ntk for estimate in estimates]))
    return xr.Dataset(arrays)


def _deserialize_kernels(stored: xr.Dataset, prefix: str) -> Kernels:
    arrays = [stored[prefix + name].values for name in ("mean", "covariance", "ntk")]
    (mean, covariance, ntk), *replicates = zip(*arrays, strict=True)
    return Kernels(mean, covariance, ntk, tuple(Kernels(*replicate) for replicate in replicates))


def _deserialize_noise(output: list, jacobian: list) -> ShotVariances:
    """Deserialize the single-shot variances. Format 1 has no output axis."""
    return ShotVariances(np.array(output), np.reshape(jacobian, (len(jacobian), -1)))


def serialize_experiment(experiment: Experiment) -> Json:
    """Return ``experiment`` as JSON data, with a digest in place of the kernels."""
    plan = experiment.plan
    return {
        "config": experiment.config.model_dump(mode="json"),
        "dataset": experiment.dataset.to_json(),
        "data_notes": experiment.data_notes.to_json(),
        "ansatz": _serialize_ansatz(plan.ansatz),
        "source": experiment.sources.get(QASM_FILE_NAME),
        "function": experiment.function_reference,
        "source_normalization": experiment.source_normalization,
        "chip": plan.chip and plan.chip.to_json(),
        "kernels": files.compute_digest(plan.kernels.ntk),
        "noise": plan.noise and [plan.noise.output.tolist(), plan.noise.jacobian.tolist()],
        "schedule": None if plan.schedule is None else plan.schedule.tolist(),
        "eta0": plan.eta0,
        "budget": experiment.budget_per_network,
        "sample_shots": experiment.sample_shots,
        "placements": [list(placement) for placement in experiment.tile_layouts],
        "keeps_shots": experiment.has_raw_shots,
        "frequency": experiment.frequency,
        "diagnosis": encode_diagnosis(experiment.diagnosis),
    }


def deserialize_experiment(manifest: Json, kernels: xr.Dataset) -> Experiment:
    """Return the experiment stored in ``manifest`` and ``kernels``, in any supported format version."""
    config = parse_stored_config(manifest)
    # Format 1 has no schema, since its columns are those of the config, and hold plain numbers.
    plain_schema = {"features": config.data.features, "targets": config.data.targets}
    dataset = Dataset.from_json({"schema": plain_schema} | manifest["dataset"])
    budget = manifest["budget"]
    plan = TrainingPlan(
        ansatz=_deserialize_ansatz(manifest["ansatz"]),
        inputs=dataset.scale_inputs(dataset.x),
        labels=dataset.labels,
        chip=manifest["chip"] and Chip.from_json(manifest["chip"]),
        kernels=_deserialize_kernels(kernels, ""),
        noise=manifest["noise"] and _deserialize_noise(*manifest["noise"]),
        eta0=manifest["eta0"],
        steps=config.training.steps,
        loss=build_loss(config.training),
        optimizer=build_optimizer(config.training),
        shots=build_shot_policy(config, budget and budget * config.ensemble.networks),
        schedule=None if manifest["schedule"] is None else np.array(manifest["schedule"], float).reshape(-1, 2),
    )
    function = manifest.get("function", config.ansatz.function)
    if function and manifest["source"] is not None:
        # Formats 1 and 2 keep a copy of the function's file in the directory.
        function = f"circuit.py:{function.rpartition(':')[2]}"
    data_notes = manifest.get("data_notes", {"ranges": {}, "notes": []})
    return Experiment(
        config=config,
        dataset=dataset,
        data_notes=DataNotes(data_notes["ranges"], data_notes["notes"]),
        sources={QASM_FILE_NAME: manifest["source"]} if config.ansatz.file else {},
        plan=plan,
        ideal_kernels=_deserialize_kernels(kernels, IDEAL_PREFIX) if IDEAL_PREFIX + "mean" in kernels else None,
        budget_per_network=budget,
        sample_shots=manifest["sample_shots"],
        diagnosis=decode_diagnosis(manifest["diagnosis"]),
        tile_layouts=tuple(map(tuple, manifest.get("placements", ()))),
        has_raw_shots=manifest.get("keeps_shots", config.device.capabilities.is_paid),
        frequency=manifest.get("frequency"),
        function_reference=function,
        source_normalization=manifest.get("source_normalization"),
    )


def compute_experiment_hash(experiment: Experiment) -> float:
    """Return the hash that links shard and shot files to ``experiment``. Its definition is a stored format."""
    experiment = experiment.planned_experiment
    plan = experiment.plan
    settings = [
        experiment.config.seed,
        plan.eta0,
        experiment.sample_shots,
        experiment.measured_steps,
        experiment.config.device.name,
    ]
    schedule = np.zeros(0) if plan.schedule is None else plan.schedule
    return float(int(files.compute_digest(settings, plan.kernels.ntk, experiment.dataset.rows, schedule)[:12], 16))
