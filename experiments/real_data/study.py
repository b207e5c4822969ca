"""The estimators against tuned RBF models by cross-validation, and trained networks beside their prediction."""

from collections.abc import Iterator
from copy import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.base import BaseEstimator, is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import qnngp_pl as qg
from experiments.estimates import Estimate, format_with_error
from qnngp_pl.report.figures.style import (
    BAND_COLOR,
    BLUE,
    DARK,
    ORANGE,
    add_figure_legend,
    build_line_style,
    build_marker_style,
    create_panels,
)
from qnngp_pl.statistics.intervals import ALPHA, compute_normal_critical_value

TINY_OVERRIDES = {
    "ansatz.qubits": 12,
    "ensemble.networks": 4,
    "sweep": [{"data": {"file": "../data/engel.csv", "target": "food", "train": 6, "test": 4}, "training.steps": 2}],
}

DATA_DIRECTORY = Path(__file__).parent.parent / "data"
QUANTUM_MODELS = ("ensemble mean", "one network", "predicted GP")
FOLD_COUNT = 5
SHUFFLE_SEEDS = (0, 1)
"""The seeds of two cross-validations. The second is a replication of the first."""


class LearningTask(NamedTuple):
    """A named dataset for regression or classification."""

    name: str
    X: np.ndarray
    y: np.ndarray
    is_classification: bool


class Losses(NamedTuple):
    """Per held-out row: the loss of each model, and whether the QNN's 95% interval covers the label."""

    qnn: np.ndarray
    rbf: np.ndarray
    is_covered: np.ndarray


def _load_tasks() -> Iterator[LearningTask]:
    for name in ("diabetes", "penguins", "engel", "co2"):
        table = pd.read_csv(DATA_DIRECTORY / f"{name}.csv")
        if "date" in table:
            table["date"] = pd.to_datetime(table["date"]).map(pd.Timestamp.toordinal)
        yield LearningTask(name, table.to_numpy(float)[:, :-1], table.to_numpy(float)[:, -1], False)
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield LearningTask(name.replace("_", " "), *getattr(datasets, f"load_{name}")(return_X_y=True), True)


def _build_tuned_rbf(task: LearningTask) -> BaseEstimator:
    """Return scikit-learn's SVC or kernel ridge, with a grid search over both hyperparameters."""
    feature_count = task.X.shape[1]
    gammas = 4.0 ** np.arange(-4, 7 if feature_count == 1 else 2) / feature_count
    folds = KFold(FOLD_COUNT, shuffle=True, random_state=0)
    if task.is_classification:
        search = GridSearchCV(SVC(), {"gamma": gammas, "C": [1, 10, 100, 1000]}, cv=folds)
        return make_pipeline(StandardScaler(), search)
    grid = {"gamma": gammas, "alpha": 10.0 ** np.arange(-5, 2)}
    search = GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=folds, scoring="neg_mean_squared_error")
    return TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler())


def _cross_validate(task: LearningTask, qnn_model: BaseEstimator, folds: KFold) -> Losses:
    losses = Losses(*np.zeros((3, len(task.y))))
    for train_indices, test_indices in folds.split(task.X):
        for model, row_losses in ((qnn_model, losses.qnn), (_build_tuned_rbf(task), losses.rbf)):
            errors = (
                model.fit(task.X[train_indices], task.y[train_indices]).predict(task.X[test_indices])
                - task.y[test_indices]
            )
            row_losses[test_indices] = errors != 0 if task.is_classification else errors**2 / task.y.var()
        if not is_classifier(qnn_model):
            mean, std = qnn_model.predict(task.X[test_indices], return_std=True)
            losses.is_covered[test_indices] = (
                np.abs(mean - task.y[test_indices]) <= compute_normal_critical_value(ALPHA) * std
            )
    return losses


def _build_estimator_row(task: LearningTask, shuffle_seed: int, losses: Losses) -> dict[str, object]:
    rbf_score = Estimate.from_mean(1 - losses.rbf)
    score_difference = Estimate.from_mean(losses.rbf - losses.qnn)
    return {
        "Data": f"{task.name}, {len(task.y):,} rows",
        "Shuffle": shuffle_seed,
        "Score": "accuracy" if task.is_classification else "R²",
        "Ours": str(Estimate.from_mean(1 - losses.qnn)),
        "Tuned RBF": str(rbf_score),
        "Ours minus RBF": str(score_difference),
        "In the RBF's errors": f"{score_difference.value / rbf_score.error:+.1f}",
        "Labels in the 95% interval": "" if task.is_classification else f"{losses.is_covered.mean():.1%}",
    }


def _build_network_row(run: qg.Run) -> dict[str, object]:
    scores = run.summary["scores"]
    dataset = run.experiment.dataset
    gp = run.fit.gaussian
    is_in_band = (np.abs(dataset.y - gp.mean) <= compute_normal_critical_value(ALPHA) * gp.deviation)[
        run.experiment.plan.n :
    ]
    is_regression = "label_coverage" in scores
    models = {name: scores["models"][name] for name in QUANTUM_MODELS if name in scores["models"]}
    classical_models = {name: model for name, model in scores["models"].items() if name not in QUANTUM_MODELS}
    best_name, best_model = max(classical_models.items(), key=lambda item: item[1]["score"])
    return {
        "Target": f"{run.config.data.target}, {scores['metric']}",
        "Frequency": f"{run.summary['frequency']}, auto" if run.summary["frequency"] else run.config.ansatz.frequency,
        "Steps": run.experiment.plan.steps,
        **{
            name[0].upper() + name[1:]: format_with_error(model["score"], model["error"])
            for name, model in models.items()
        },
        "Best classical model": f"{format_with_error(best_model['score'], best_model['error'])}, {best_name}",
        "Labels in their interval": f"{scores['label_coverage']:.0%}" if is_regression else "",
        "In the ensemble's band": f"{is_in_band.mean():.0%}" if is_regression else "",
        "Warned of overfitting": "yes" if any("overfit" in finding for finding in run.summary["findings"]) else "no",
    }


def _draw_figure(table: pd.DataFrame, model: qg.QNNRegressor, co2: LearningTask) -> Figure:
    figure, (left, right) = create_panels(1, 2, 2.9)
    names = [name.partition(",")[0] for name in table["Data"]]
    left.axvspan(-1, 1, color=BAND_COLOR)
    left.plot(table["In the RBF's errors"].astype(float), names, **build_marker_style("o", BLUE))
    left.invert_yaxis()
    left.set(xlabel="our lead, in the RBF's standard errors")

    is_training_row = np.random.default_rng(0).random(len(co2.y)) < 0.5
    days = np.linspace(co2.X.max() - 1100, co2.X.max() + 200, 400)
    mean, std = model.fit(co2.X[is_training_row], co2.y[is_training_row]).predict(days[:, None], return_std=True)
    years, row_years = (
        (ordinals - pd.Timestamp("2000").toordinal()) / 365.2425 + 2000 for ordinals in (days, co2.X[:, 0])
    )
    half_width = compute_normal_critical_value(ALPHA) * std
    right.fill_between(years, mean - half_width, mean + half_width, color=BAND_COLOR, label="95% interval of a label")
    right.plot(years, mean, **build_line_style("-", BLUE), label="prediction")
    for mask, color, label in ((is_training_row, ORANGE, "training rows"), (~is_training_row, DARK, "test rows")):
        right.plot(row_years[mask], co2.y[mask], **build_marker_style("o", color, markersize=1.5), label=label)
    right.set(xlim=years[[0, -1]], ylim=(355, 382), xlabel="year", ylabel="CO2, ppm", xticks=range(1999, 2003))
    add_figure_legend(figure, right)
    return figure


def analyze_sweep(sweep: qg.Sweep) -> tuple[Figure, pd.DataFrame, pd.DataFrame]:
    """Return the figure, the table of estimators and the table of trained networks."""
    is_tiny = len(sweep.runs) == 1
    options = {"qubits": 8} if is_tiny else {}
    tasks = list(_load_tasks())
    compared_tasks = [replace(tasks[0], X=tasks[0].X[:30], y=tasks[0].y[:30])] if is_tiny else tasks
    rows = []
    for task in compared_tasks:
        qnn_model = (qg.QNNClassifier if task.is_classification else qg.QNNRegressor)(**options)
        for shuffle_seed in SHUFFLE_SEEDS[:1] if is_tiny else SHUFFLE_SEEDS:
            folds = KFold(2 if is_tiny else FOLD_COUNT, shuffle=True, random_state=shuffle_seed)
            rows.append(_build_estimator_row(task, shuffle_seed, _cross_validate(task, qnn_model, folds)))
    table = pd.DataFrame(rows)
    co2 = next(task for task in tasks if task.name == "co2")
    return (
        _draw_figure(table, qg.QNNRegressor(**options), co2),
        table,
        pd.DataFrame(map(_build_network_row, sweep.runs)),
    )
