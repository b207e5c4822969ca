"""A run's networks as a model: their predictions for new rows, and their scores on the test rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.data.dataset import Dataset
from qnngp_pl.estimators.baseline import MAX_TUNING_ROWS, NetworkPrior, predict_baselines, predict_matched_gp
from qnngp_pl.estimators.classification import ProbabilityCalibration, decode_classes
from qnngp_pl.estimators.kernel_regression import TangentRegression, sample_row_indices
from qnngp_pl.estimators.spectral_filters import EarlyStopping
from qnngp_pl.evaluation.layouts import LayoutPlan, simulate_on_layouts
from qnngp_pl.exceptions import InputError
from qnngp_pl.statistics.duplicates import group_duplicates, select_unrepeated_rows
from qnngp_pl.statistics.intervals import ALPHA, compute_normal_critical_value
from qnngp_pl.training.ensemble import is_same_network
from qnngp_pl.utils.columns import is_constant
from qnngp_pl.utils.files import Json
from qnngp_pl.utils.progress import log_progress

MIN_ROW_COUNT = 3
"""The minimum number of training rows for label error bars, and of test rows for scores."""

MAX_BATCH_OUTPUT_COUNT = 200_000
"""The maximum number of outputs, over all networks and new rows, in one batch."""


class TrainedEnsemble(NamedTuple):
    """Trained networks: their ``layout_plans``, their ``network_indices`` and their filled ``weights``."""

    layout_plans: list[LayoutPlan]
    network_indices: np.ndarray
    weights: np.ndarray

    def simulate_in_batches(self, inputs: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Simulate the outputs at scaled ``inputs`` in batches, and apply ``reduce`` to each batch.

        ``reduce`` takes an array of shape (networks, outputs). Its results are concatenated along their last axis.
        """
        batch_size = max(1, min(MAX_BATCH_OUTPUT_COUNT // len(self.network_indices), 1000))
        starts = log_progress(range(0, len(inputs), batch_size), "Simulating the networks at the new rows")
        batches = (
            simulate_on_layouts(
                self.layout_plans, self.network_indices, self.weights, inputs[start : start + batch_size]
            )
            for start in starts
        )
        return np.concatenate(list(map(reduce, batches)), axis=-1)


def replace_encoding(layout_plans: list[LayoutPlan], imported: Ansatz) -> list[LayoutPlan]:
    """Return ``layout_plans`` with the encoding of the ``imported`` circuit, which must be the trained one."""
    reference_plan = layout_plans[0].plan
    trained = reference_plan.ansatz
    if imported.outputs.output_count == 1 < trained.outputs.output_count:
        imported = imported.with_outputs(trained.outputs.output_count)
    if not is_same_network(imported, trained, reference_plan.inputs):
        raise InputError("ansatz is not the circuit that this run used")
    ansatz = replace(trained, circuit=imported.circuit, encoding=imported.encoding, ties=imported.ties)
    return [
        LayoutPlan(replace(plan, ansatz=ansatz.with_layout(plan.ansatz.circuit.layout)), offset)
        for plan, offset in layout_plans
    ]


class LabelModel:
    """The predictive distribution of new labels, for the training ``layout_plan`` on ``dataset``."""

    def __init__(self, layout_plan: LayoutPlan, dataset: Dataset) -> None:
        """Store the plan and the dataset. The regression is fitted on first use."""
        self._plan = layout_plan.plan
        self._dataset = dataset
        self.is_applicable = bool(self._plan.steps and self._plan.has_gp and dataset.train_count >= MIN_ROW_COUNT)

    @cached_property
    def _unrepeated_rows(self) -> np.ndarray:
        return select_unrepeated_rows(self._plan.training_inputs, self._plan.labels)

    @cached_property
    def _regression(self) -> TangentRegression:
        plan, rows = self._plan, self._unrepeated_rows
        # Gradient descent on k copies of the rows equals that on one copy at k times the rate.
        early_stopping = EarlyStopping(plan.steps, plan.eta0 * plan.examples / len(rows), plan.is_continuous)
        inputs, labels = plan.training_inputs[rows], plan.labels.reshape(plan.examples, -1)[rows]
        return TangentRegression(
            plan.ansatz, inputs, labels, group_duplicates(inputs, labels), [early_stopping], plan.chip
        )

    def predict_matched_baseline(self, inputs: np.ndarray) -> np.ndarray:
        """Predict at scaled ``inputs`` with a classical GP that has the networks' prior, in the data's units."""
        plan, dataset = self._plan, self._dataset
        rows = sample_row_indices(len(dataset.x), MAX_TUNING_ROWS)
        output_indices = rows * dataset.output_count
        kernel = plan.kernels.ntk[np.ix_(output_indices, output_indices)] / plan.process.spectrum.tangent_scale
        prior = NetworkPrior(dataset.scale_inputs(dataset.x[rows]), kernel, 1 / (plan.eta0 * plan.steps))
        outputs = predict_matched_gp(prior, plan.training_inputs, plan.labels.reshape(plan.examples, -1), inputs)
        return dataset.unscale_outputs(outputs.ravel()).reshape(outputs.shape)

    def predict_std(self, inputs: np.ndarray) -> np.ndarray:
        """Return the standard deviation of a label about its prediction at scaled ``inputs``.

        The result has shape (inputs, outputs), and is in the data's units.
        """
        _, std = self._regression.predict(inputs, return_std=True)
        assert std is not None
        return std * self._dataset.y_unit

    def predict_probabilities(self, outputs: np.ndarray) -> np.ndarray:
        """Return the class probabilities for ``outputs``, of shape (inputs, outputs) and in the data's units."""
        labels = self._dataset.row_labels[self._unrepeated_rows[self._regression.validation_indices]]
        errors = self._regression.validation_result.errors.reshape(labels.shape) * self._dataset.y_unit
        return ProbabilityCalibration.from_outputs(labels - errors, labels).compute_probabilities(outputs)


def build_prediction_table(ensemble: TrainedEnsemble, dataset: Dataset, x: np.ndarray) -> pd.DataFrame:
    """Build the table of ``Run.predictions`` for the inputs ``x``, in the data's units."""
    schema = dataset.schema
    inputs = dataset.scale_inputs(x)
    layout_plan = ensemble.layout_plans[0]

    def compute_moments(outputs: np.ndarray) -> np.ndarray:
        unscaled = dataset.unscale_outputs(outputs)
        return np.array([unscaled.mean(axis=0), unscaled.std(axis=0, ddof=1)])

    mean, ensemble_std = ensemble.simulate_in_batches(inputs, compute_moments).reshape(2, len(x), -1)
    label_model = LabelModel(layout_plan, dataset)
    columns: list[tuple[str, object]] = list(schema.decode_features(x).items())
    if schema.classes:
        columns.append((f"predicted {schema.targets[0]}", dataset.get_class_names(mean)))
        if label_model.is_applicable:
            columns += zip(
                (f"probability of {name}" for name in schema.classes),
                label_model.predict_probabilities(mean).T,
                strict=True,
            )
    else:
        quantities = {"predicted {}": mean, "{} ensemble deviation": ensemble_std}
        if label_model.is_applicable:
            quantities["{} label deviation"] = label_model.predict_std(inputs)
        for output_index, name in enumerate(schema.targets):
            columns += [(heading.format(name), values[:, output_index]) for heading, values in quantities.items()]
    return pd.concat([pd.Series(values, name=name) for name, values in columns], axis=1)


def _compute_row_losses(dataset: Dataset, predictions: np.ndarray) -> np.ndarray:
    """Return each test row's loss for ``predictions`` (..., test rows, outputs), averaged over the other axes."""
    labels = dataset.row_labels[dataset.train_count :]
    if dataset.schema.classes:
        losses = decode_classes(predictions) != decode_classes(labels)
    else:
        losses = np.mean((predictions - labels) ** 2 / labels.var(axis=0), axis=-1)
    return losses.reshape(-1, len(labels)).mean(axis=0)


def compute_scores(
    dataset: Dataset, samples: np.ndarray, gp_mean: np.ndarray | None, label_model: LabelModel
) -> Json | None:
    """Compute the accuracy or R² on the test rows with standard errors, or return None if it is undefined.

    ``samples`` (networks, outputs) and ``gp_mean`` (outputs,) are in the data's units.
    """
    test_rows = slice(dataset.train_count, len(dataset.rows))
    training_labels, labels = np.split(dataset.row_labels, [dataset.train_count])
    if min(dataset.train_count, len(labels)) < MIN_ROW_COUNT or (
        not dataset.schema.classes and is_constant(labels).any()
    ):
        return None
    network_outputs = samples.reshape(len(samples), -1, dataset.output_count)[:, test_rows]
    predictions = {"ensemble mean": network_outputs.mean(axis=0), "one network": network_outputs}
    if gp_mean is not None:
        predictions["predicted GP"] = gp_mean.reshape(-1, dataset.output_count)[test_rows]
    predictions |= predict_baselines(
        dataset.x[: dataset.train_count], training_labels, dataset.x[test_rows], len(dataset.schema.classes)
    )
    if label_model.is_applicable:
        predictions["matched RBF kernel"] = label_model.predict_matched_baseline(
            dataset.scale_inputs(dataset.x[test_rows])
        )
    predictions["constant"] = np.broadcast_to(training_labels.mean(axis=0), labels.shape)

    models = {}
    for name, predicted in predictions.items():
        losses = _compute_row_losses(dataset, predicted)
        models[name] = {"score": 1 - losses.mean(), "error": losses.std(ddof=1) / np.sqrt(len(losses))}
    result: Json = {"metric": "accuracy" if dataset.schema.classes else "R²", "rows": len(labels), "models": models}
    if label_model.is_applicable and not dataset.schema.classes:
        half_width = compute_normal_critical_value(ALPHA) * label_model.predict_std(
            dataset.scale_inputs(dataset.x[test_rows])
        )
        result["label_coverage"] = np.mean(np.abs(labels - predictions["ensemble mean"]) <= half_width)
    return result
