"""Acceptance rates of the correct theory and of wrong theories, on trained ensembles.

The seed determines the encoding, the networks and their shots. Each wrong theory is evaluated on the same networks as
the correct one. The goals were fixed beforehand, and the thresholds were chosen on other seeds.
"""

from collections import defaultdict
from collections.abc import Callable
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.records import ShotRecord
from qnngp_pl.config import loader
from qnngp_pl.evaluation.ensemble import evaluate_ensemble
from qnngp_pl.evaluation.layouts import build_layout_plans
from qnngp_pl.evaluation.model_comparison import COVARIANCE_MODEL_NAME, RBF_MODEL_NAME, AlternativeModels
from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.evaluation.plan import EvaluationPlan
from qnngp_pl.evaluation.power_analysis import analyze_power
from qnngp_pl.evaluation.results import EvaluationResult, TrainingFit
from qnngp_pl.runs.execution.shard_runner import ShardRunner
from qnngp_pl.runs.experiment import Experiment, create_backend
from qnngp_pl.runs.planning.builder import build_experiment
from qnngp_pl.runs.results.evaluation import prepare_evaluation
from qnngp_pl.runs.results.loading import AvailableResults
from qnngp_pl.runs.storage.shard import create_shard
from qnngp_pl.theory.linear_model import LinearizedModel
from qnngp_pl.theory.training_trajectory import TrajectoryModel

ROOT = Path(__file__).parent.parent
QUICKSTART_CONFIG = ROOT / "configs/quickstart.yaml"
SEEDS = range(1000, 1100)

MIN_AGREEMENT_RATE = 0.9
MAX_ERROR_RATE = 0.05
MIN_COVARIANCE_DISTANCE = 10

DIABETES_DATA = {
    "file": str(ROOT / "experiments/data/diabetes.csv"),
    "features": ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"],
    "target": "progression",
}
EXACT_SHOTS = {"policy": "exact"}
DESIGNS = {
    "quickstart": {},
    "many features": {
        "data": DIABETES_DATA | {"train": 8, "test": 8},
        "training": {"steps": 5},
        "ensemble.networks": 200,
        "shots": EXACT_SHOTS,
    },
    "dense inputs": {
        "ansatz.qubits": 512,
        "data.train": 16,
        "data.test": 12,
        "training": {"steps": 5},
        "ensemble.networks": 200,
        "shots": EXACT_SHOTS,
    },
    "few shots": {
        "ansatz": {"qubits": 120, "layers": 3, "two_scale": True},
        "device.backend": "fake_fez",
        "data.train": 4,
        "data.test": 3,
        "training": {"steps": 3, "measure_at": [0]},
        "ensemble.networks": 300,
        "shots": {"policy": "fixed", "residual": 160, "jacobian": 4, "measurement": 200},
    },
}
"""Overrides of the quickstart config. The last has chip noise, measured initial outputs and two scales."""


def plan_experiment(overrides: dict, config: Path = QUICKSTART_CONFIG) -> Experiment:
    """Return the experiment of the file ``config`` with ``overrides`` applied."""
    source, (point,) = loader.read_config(config, overrides)
    return build_experiment(point.config, source)


def run_in_memory(experiment: Experiment, on_record: Callable[[ShotRecord], None] = lambda record: None) -> xr.Dataset:
    """Train ``experiment`` without a run directory and return its arrays. ``on_record`` receives the raw shots."""
    runner = ShardRunner(experiment, create_backend(experiment.config, experiment.plan.chip))
    shard = create_shard(experiment, range(experiment.network_count))
    for _ in range(experiment.plan.steps + 1):
        shard = runner.run_stage(shard, on_record)
    return shard.to_arrays()


def train_design(overrides: dict) -> tuple[Experiment, xr.Dataset]:
    """Return the quickstart experiment with ``overrides`` applied, and its arrays after training."""
    experiment = plan_experiment(overrides)
    return experiment, run_in_memory(experiment)


def prepare_inputs(
    experiment: Experiment, arrays: xr.Dataset, audit: Audit | None = None
) -> tuple[EvaluationPlan, Observations]:
    """Return the plan and the observations that a run with these ``arrays`` would evaluate."""
    layout_plans = build_layout_plans(experiment.plan, experiment.layouts, audit)
    return prepare_evaluation(AvailableResults(experiment, arrays), layout_plans)


def evaluate_arrays(experiment: Experiment, arrays: xr.Dataset, audit: Audit | None = None) -> EvaluationResult:
    """Return the evaluation of the trained ``arrays`` against the theory of ``experiment``."""
    return evaluate_ensemble(*prepare_inputs(experiment, arrays, audit), audit)


def evaluate_with_plan_changes(experiment: Experiment, arrays: xr.Dataset, **changes) -> EvaluationResult:
    """Return the evaluation of ``arrays`` after replacing the training plan's fields in ``changes``."""
    return evaluate_arrays(replace(experiment, plan=replace(experiment.plan, **changes)), arrays)


def build_rival_predictor(trajectory: TrajectoryModel, name: str) -> LinearizedModel:
    """Return the predictor of the alternative model ``name`` for the observations of ``trajectory``."""
    predictor = AlternativeModels(trajectory, np.arange(len(trajectory.gain))).predictors[name]
    return replace(predictor, observation_index=trajectory.observation_index)


def build_wrong_theories(experiment: Experiment, arrays: xr.Dataset) -> dict[str, EvaluationResult]:
    """Return the evaluation under each wrong theory, keyed by name.

    The last two keep the correct marginal test, so only the paired test can reject them.
    """
    plan = experiment.plan
    noiseless_plan, observations = prepare_inputs(experiment, arrays)
    assert noiseless_plan.trajectory is not None
    noiseless_plan.trajectory.noise_draws.training[:] = 0
    rbf_plan, _ = prepare_inputs(experiment, arrays)
    assert rbf_plan.trajectory is not None
    object.__setattr__(rbf_plan.trajectory, "predictor", build_rival_predictor(rbf_plan.trajectory, RBF_MODEL_NAME))
    return {
        "the rate times 0.8": evaluate_with_plan_changes(experiment, arrays, eta0=0.8 * plan.eta0),
        "the rate times 1.25": evaluate_with_plan_changes(experiment, arrays, eta0=1.25 * plan.eta0),
        "the labels times 0.8": evaluate_with_plan_changes(experiment, arrays, labels=0.8 * plan.labels),
        "no shot noise": evaluate_ensemble(noiseless_plan, observations),
        "the best RBF kernel": evaluate_ensemble(rbf_plan, observations),
    }


def run_trial(design, seed):
    """Train ``design`` with ``seed``, and return its metrics keyed by name."""
    experiment, arrays = train_design(DESIGNS[design] | {"seed": seed})
    evaluation = evaluate_arrays(experiment, arrays)
    fit = evaluation.fit
    assert isinstance(fit, TrainingFit) and evaluation.kernel is not None and evaluation.paired is not None
    measured, predicted = evaluation.kernel
    result = {
        "can agree": analyze_power(evaluation.paired.course, experiment.network_count).can_agree,
        "verdict": fit.verdict,
        "reason": fit.reason,
        "kernel coverage": np.mean((measured.low <= predicted) & (predicted <= measured.high)),
        "covariance": next(rival.distance for rival in fit.paired.rivals if rival.name == COVARIANCE_MODEL_NAME),
        "forecast errors": [abs(rival.forecast / rival.distance - 1) for rival in fit.paired.rivals if rival.excluded],
    }
    if design == "quickstart":
        theories = build_wrong_theories(experiment, arrays)
        theories["8 qubits"] = evaluate_arrays(*train_design({"seed": seed, "ansatz.qubits": 8}))
        result["wrong"] = {name: theory.verdict for name, theory in theories.items()}
    return result


def _compute_verdict_rate(verdicts, verdict):
    return float(np.mean([actual == verdict for actual in verdicts]))


def _build_design_row(design: str, trials: list[dict]) -> dict[str, object]:
    agreement_rate = _compute_verdict_rate([trial["verdict"] for trial in trials if trial["can agree"]], "agrees")
    deviation_rate = _compute_verdict_rate([trial["verdict"] for trial in trials], "deviates")
    can_agree_rate = np.mean([trial["can agree"] for trial in trials])
    kernel_coverage = np.mean([trial["kernel coverage"] for trial in trials])
    forecast_errors = np.concatenate([trial["forecast errors"] for trial in trials])
    distances = [trial["covariance"] for trial in trials]
    is_decisive = design != "few shots" or min(distances) >= MIN_COVARIANCE_DISTANCE
    return {
        "Design": design,
        "`plan` says it can agree": f"{can_agree_rate:.0%}",
        "Agrees there": f"{agreement_rate:.0%}",
        "Deviates": f"{deviation_rate:.0%}",
        "Covariance loses by": f"{min(distances):.0f} to {max(distances):.0f}",
        "Forecasts within 30%": f"{np.mean(forecast_errors <= 0.3):.0%}",
        "Kernel intervals cover": f"{kernel_coverage:.0%}",
        "Goal met": agreement_rate >= MIN_AGREEMENT_RATE and deviation_rate <= MAX_ERROR_RATE and is_decisive,
    }


def _build_wrong_theory_row(name: str, verdicts: list[str]) -> dict[str, object]:
    agreement_rate = _compute_verdict_rate(verdicts, "agrees")
    deviation_rate = _compute_verdict_rate(verdicts, "deviates")
    return {
        "On the quickstart": name,
        "Agrees": f"{agreement_rate:.0%}",
        "Deviates": f"{deviation_rate:.0%}",
        "Goal met": agreement_rate <= MAX_ERROR_RATE,
    }


def build_tables(trials_by_design):
    """Tabulate the correct theory on each design and the wrong theories on the quickstart, against the goals."""
    design_rows = [_build_design_row(design, trials) for design, trials in trials_by_design.items()]
    verdicts_by_theory = defaultdict(list)
    for trial in trials_by_design["quickstart"]:
        for name, verdict in trial["wrong"].items():
            verdicts_by_theory[name].append(verdict)
    wrong_theory_rows = [_build_wrong_theory_row(name, verdicts) for name, verdicts in verdicts_by_theory.items()]
    return pd.DataFrame(design_rows), pd.DataFrame(wrong_theory_rows)


def measure():
    """Run every design with every seed, and return the tables."""
    return build_tables({design: [run_trial(design, seed) for seed in SEEDS] for design in DESIGNS})
