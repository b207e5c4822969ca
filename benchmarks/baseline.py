"""Record the observable behavior in ``baseline.json``, so that ``git diff`` shows what a refactoring changed.

Run ``python -m benchmarks.baseline``. It records the public names, the command's help, the config schema, plans, and
the arrays, JSON keys and job keys of seeded runs. Runs on IBM go to the tests' fake server.
"""

import inspect
import json
import re
import tempfile
from annotationlib import Format
from pathlib import Path
from unittest import mock

import numpy as np
import typer.main

import qnngp_pl as qg
from qnngp_pl import cli
from qnngp_pl.config.sections import Config

ROOT = Path(__file__).parent.parent

SIGNIFICANT_DIGITS = 7
"""Floats are rounded to this many digits, so that another order of summation does not count as a change."""

BASE_CONFIG = {
    "ansatz": {"qubits": 32, "layers": 3},
    "data": {"file": str(ROOT / "configs/data/co2_1999.csv"), "target": "co2_ppm", "features": ["day"], "train": 3},
    "ensemble": {"networks": 40},
    "training": {"steps": 3},
    "shots": {"policy": "fixed", "residual": 64, "jacobian": 4, "measurement": 64},
}
NARROW = {"ansatz": {"qubits": 6, "layers": 2}, "ensemble": {"networks": 4}}
EXACT = {"shots": {"policy": "exact"}}
RUN_CONFIGS = {
    "fixed": {},
    "flow": EXACT | {"training": {"steps": 2, "flow": True, "track": True, "measure_at": [0]}},
    "theorem": {"shots": {"policy": "theorem", "budget": 1e6}},
    "tolerance": {"shots": {"policy": "tolerance"}},
    "regularised": EXACT | {"training": {"steps": 2, "loss": "regularised", "penalty": 0.5}},
    "classes": EXACT | {"data": {"file": str(ROOT / "configs/data/iris.csv"), "target": "species", "train": 9}},
    "rehearsal": {"device": {"backend": "fake_fez"}, "rehearsal": {"error_factor": 2}},
    "aer": NARROW | {"device": {"name": "aer"}},
    "ibm": NARROW | {"device": {"name": "ibm", "backend": "ibm_guadalupe", "max_qpu_seconds": 100}},
}


def round_floats(value: object) -> object:
    """Return the JSON value ``value`` with every float rounded to ``SIGNIFICANT_DIGITS``."""
    if isinstance(value, dict):
        return {key: round_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [round_floats(item) for item in value]
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}") + 0.0 if isinstance(value, float) else value


def summarize_array(array: object) -> str:
    """Return the shape of ``array`` and a weighted sum of its entries, which changes if any entry does."""
    values = np.nan_to_num(np.asarray(array, dtype=float), posinf=1.0, neginf=-1.0)
    checksum = values.ravel() @ np.sqrt(1.0 + np.arange(values.size))
    return f"{values.shape} {checksum:.{SIGNIFICANT_DIGITS}g}"


def list_keys(value: object, prefix: str = "") -> set[str]:
    """Return the dotted path of every key in the JSON value ``value``."""
    if isinstance(value, list):
        return {key for item in value for key in list_keys(item, prefix)}
    if not isinstance(value, dict):
        return set()
    return {path for key, item in value.items() for path in (prefix + key, *list_keys(item, f"{prefix}{key}."))}


def describe_member(member: object) -> str:
    """Return the parameters and defaults of a function, or "" for any other object."""
    if not (inspect.isroutine(member) and callable(member)):
        return ""
    parameters = inspect.signature(member, annotation_format=Format.FORWARDREF).parameters.values()
    text = ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
    return re.sub(r" at 0x\w+", "", text)


def describe_public_names() -> dict[str, object]:
    """Return the signature of each public function, and the members that this package gives each public class."""
    descriptions = {}
    for name in qg.__all__:
        value = getattr(qg, name)
        if not inspect.isclass(value):
            descriptions[name] = describe_member(value)
            continue
        bases = [base for base in value.__mro__ if base.__module__.startswith("qnngp_pl")]
        members = {member for base in bases for member in (*vars(base), *base.__annotations__)}
        public_members = sorted(member for member in members if not member.startswith("_"))
        descriptions[name] = {member: describe_member(getattr(value, member, None)) for member in public_members}
    return descriptions


def describe_commands() -> dict[str, object]:
    """Return the help text and the options of each command."""
    commands = typer.main.get_command(cli.app).commands
    return {
        name: [command.help, *(" ".join(parameter.opts) for parameter in command.params)]
        for name, command in commands.items()
    }


def describe_run(config: dict, run_directory: Path) -> dict[str, object]:
    """Run ``config`` into ``run_directory``, and return its plan, summary, arrays, stored keys and job keys."""
    plan = qg.plan(config)
    run = qg.run(config, run_directory, yes=True)
    manifest = json.loads((run_directory / "experiment.json").read_text())
    job_entries = [json.loads(path.read_text()) for path in run_directory.glob("jobs/*.json")]
    results = run.results
    return {
        "plan": json.loads(json.dumps(plan).replace(str(ROOT), "")),
        "summary": run.summary,
        "weights": summarize_array(run.weights),
        "results": {name: summarize_array(results[name]) for name in results},
        "manifest keys": " ".join(sorted(list_keys(manifest))),
        "job entry keys": " ".join(sorted(list_keys(job_entries))),
        "job keys": sorted(entry["key"] for entry in job_entries),
    }


def describe_python_interface() -> dict[str, object]:
    """Return seeded results of training, prediction, the fit and an estimator."""
    ansatz = qg.brick_wall(32, 3)
    X, Y, X_test = np.array([0.2, 1.4, 2.9]), np.array([0.3, -0.2, 0.1]), np.array([0.7, 2.0])
    weights = ansatz.random_weights(60, seed=0)
    trained = qg.train(ansatz, weights, X, Y, steps=4)
    prediction = trained.predict(X_test)
    initial_outputs = qg.sample(ansatz, weights, np.concatenate([X, X_test]))
    fit = qg.fit(qg.sample(ansatz, trained.weights, X_test), prediction, start=initial_outputs)
    flow = qg.predict(ansatz, X, Y, X_test, steps=2.5, flow=True, ridge=0.1)
    posterior = qg.posterior(ansatz, X, Y, X_test)
    features = np.random.default_rng(0).uniform(size=(40, 2))
    regressor = qg.QNNRegressor().fit(features, np.sin(3 * features).sum(axis=1))
    arrays = {
        "weights": trained.weights,
        "prediction": np.vstack([prediction.mean, prediction.covariance]),
        "flow": np.vstack([flow.mean, flow.covariance]),
        "posterior": np.vstack([posterior.mean, posterior.covariance]),
        "regressor": regressor.predict(features[:5] + 0.05, return_std=True),
        "p_value": fit.p_value,
    }
    return {name: summarize_array(array) for name, array in arrays.items()} | {"verdict": fit.verdict}


def record_baseline() -> dict[str, object]:
    """Return everything that ``baseline.json`` holds."""
    from tests.support import isolation
    from tests.support.ibm.fake_server import run_fake_server

    isolation.isolate_process()
    schema = Config.model_json_schema()
    with tempfile.TemporaryDirectory() as directory, run_fake_server(), mock.patch.object(qg.Run, "write_report"):
        runs = {name: describe_run(BASE_CONFIG | keys, Path(directory, name)) for name, keys in RUN_CONFIGS.items()}
    return {
        "public names": describe_public_names(),
        "commands": describe_commands(),
        "schema keys": sorted(key for key in list_keys(schema["$defs"]) if key.count(".") == 2),
        "python": describe_python_interface(),
        "runs": runs,
    }


if __name__ == "__main__":
    text = json.dumps(round_floats(record_baseline()), indent=1, sort_keys=True, ensure_ascii=False)
    Path(__file__).with_suffix(".json").write_text(text + "\n")
