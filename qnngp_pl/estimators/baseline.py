"""The classical models, all from scikit-learn, that a report compares with the networks."""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import LogisticRegression, RidgeCV

from qnngp_pl.estimators.classification import decode_classes, encode_classes
from qnngp_pl.estimators.kernel_regression import sample_row_indices
from qnngp_pl.estimators.spectral_filters import RIDGE_GRID
from qnngp_pl.statistics.duplicates import get_first_rows, group_duplicates, select_unrepeated_rows
from qnngp_pl.statistics.scaling import Scaling

MAX_TUNING_ROWS = 300
"""Marginal likelihoods are maximized on at most this many rows, since each evaluation takes cubic time."""

MAX_DEFAULT_GP_ROWS = 30
"""scikit-learn's default GP has no noise term. That suits a few rows, where the noise cannot be estimated."""

RELATIVE_LENGTHS = np.geomspace(0.005, 20, 25)
"""The RBF length scales that are compared, in units of the inputs' root mean square distance from their mean."""

INITIAL_NOISE_LEVELS = (1e-4, 0.1, 0.5)


class NetworkPrior(NamedTuple):
    """The networks' prior, before any label is observed.

    Attributes:
        inputs: A subset of the inputs, in network units.
        kernel: The tangent kernel of one output on ``inputs``, with a mean diagonal of 1 on the training inputs.
        ridge: The ridge that is equivalent to the training.
    """

    inputs: np.ndarray
    kernel: np.ndarray
    ridge: float


def _list_length_scales(inputs: np.ndarray) -> np.ndarray:
    """Return ``RELATIVE_LENGTHS`` times the root of the total variance of ``inputs``."""
    return RELATIVE_LENGTHS * (np.sqrt(inputs.var(axis=0).sum()) or 1.0)


def _predict_tuned_gp(inputs: np.ndarray, labels: np.ndarray, test_inputs: np.ndarray) -> np.ndarray:
    """Predict with an RBF kernel and white noise of maximal marginal likelihood, starting from the best of a grid."""
    scaling = Scaling.from_features(inputs)
    inputs, test_inputs = scaling.transform(inputs), scaling.transform(test_inputs)
    distinct_rows = get_first_rows(group_duplicates(inputs, labels))
    rows = distinct_rows[sample_row_indices(len(distinct_rows), MAX_TUNING_ROWS)]

    def fit_gp(length_scale: float, noise_level: float, optimizer: str | None = None) -> GaussianProcessRegressor:
        kernel = ConstantKernel(1, (1e-3, 1e4)) * RBF(length_scale) + WhiteKernel(noise_level, (1e-7, 10))
        return GaussianProcessRegressor(kernel, optimizer=optimizer).fit(inputs[rows], labels[rows])

    grid = [(length, noise) for length in _list_length_scales(inputs)[::2] for noise in INITIAL_NOISE_LEVELS]
    initial_hyperparameters = max(
        grid, key=lambda hyperparameters: fit_gp(*hyperparameters).log_marginal_likelihood_value_
    )
    kernel = fit_gp(*initial_hyperparameters, optimizer="fmin_l_bfgs_b").kernel_
    regressor = GaussianProcessRegressor(kernel, optimizer=None).fit(inputs[distinct_rows], labels[distinct_rows])
    return np.asarray(regressor.predict(test_inputs))


def _predict_default_gp(inputs: np.ndarray, labels: np.ndarray, test_inputs: np.ndarray) -> np.ndarray:
    """Predict with scikit-learn's defaults. They assume no noise, so each input gets the mean of its labels."""
    distinct_inputs, group_indices = np.unique(inputs, axis=0, return_inverse=True)
    mean_labels = [labels[group_indices.ravel() == group].mean(axis=0) for group in range(len(distinct_inputs))]
    return np.asarray(GaussianProcessRegressor().fit(distinct_inputs, mean_labels).predict(test_inputs))


def predict_matched_gp(
    prior: NetworkPrior, inputs: np.ndarray, labels: np.ndarray, test_inputs: np.ndarray
) -> np.ndarray:
    """Predict with the networks' ridge, and the RBF kernel plus a constant that is nearest to their own kernel.

    Inputs and labels are in the network's units, and the result has shape (test inputs, labels).
    """
    squared_distances = cdist(prior.inputs, prior.inputs, "sqeuclidean").ravel()

    def fit_amplitudes(log_length: float) -> tuple[np.ndarray, float]:
        rbf = np.exp(-squared_distances / (2 * np.exp(2 * log_length)))
        return optimize.nnls(np.column_stack([rbf, np.ones_like(rbf)]), prior.kernel.ravel())

    grid = np.log(_list_length_scales(prior.inputs))
    coarse_log_length, spacing = min(grid, key=lambda candidate: fit_amplitudes(candidate)[1]), grid[1] - grid[0]
    bounds = (coarse_log_length - spacing, coarse_log_length + spacing)
    log_length = optimize.minimize_scalar(lambda candidate: fit_amplitudes(candidate)[1], bounds=bounds).x
    amplitude, constant = fit_amplitudes(log_length)[0].clip(RIDGE_GRID[0])
    kernel = ConstantKernel(amplitude) * RBF(np.exp(log_length)) + ConstantKernel(constant)
    regressor = GaussianProcessRegressor(kernel, alpha=max(prior.ridge, RIDGE_GRID[0]), optimizer=None)
    return np.reshape(regressor.fit(inputs, labels).predict(test_inputs), (len(test_inputs), -1))


def predict_baselines(
    inputs: np.ndarray, labels: np.ndarray, test_inputs: np.ndarray, class_count: int = 0
) -> dict[str, np.ndarray]:
    """Return each model's predictions by name, in shape (test inputs, labels) and in the units of ``labels``.

    With a ``class_count``, ``labels`` are class indicators from ``encode_classes``.
    """
    rows = select_unrepeated_rows(inputs, labels)
    inputs, labels = inputs[rows], labels[rows]
    shape = (len(test_inputs), labels.shape[1])
    input_scaling, label_scaling = Scaling.from_features(inputs), Scaling.from_columns(labels)
    scaled_inputs, scaled_test_inputs = input_scaling.transform(inputs), input_scaling.transform(test_inputs)
    predictions = {}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        tuned = _predict_tuned_gp(inputs, label_scaling.transform(labels), test_inputs)
        predictions["tuned RBF kernel"] = label_scaling.inverse_transform(tuned.reshape(shape))
        if len(inputs) <= MAX_DEFAULT_GP_ROWS:
            # Without a noise term, the kernel matrix can be singular.
            with suppress(np.linalg.LinAlgError):
                predictions["default GP"] = _predict_default_gp(inputs, labels, test_inputs).reshape(shape)
        if class_count:
            classes = LogisticRegression().fit(scaled_inputs, decode_classes(labels)).predict(scaled_test_inputs)
            predictions["linear model"] = encode_classes(classes, class_count, labels.shape[1])
        else:
            ridge = RidgeCV(RIDGE_GRID).fit(scaled_inputs, labels)
            predictions["linear model"] = ridge.predict(scaled_test_inputs).reshape(shape)
    return predictions
