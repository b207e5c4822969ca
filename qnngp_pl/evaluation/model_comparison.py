"""Likelihood comparison of the paper's theory with alternative models of the same training.

An alternative is another kernel or rate in the same formula. With both theories' errors taken as normal, with the
covariance that the theory predicts, the *distance* is ``±√(2 |log likelihood ratio|)``. It counts standard deviations,
and is positive where the data prefer the paper's theory.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from qnngp_pl.evaluation.observation_groups import build_observation_group
from qnngp_pl.evaluation.thresholds import EXCLUSION_DISTANCE
from qnngp_pl.statistics.intervals import compute_normal_critical_value
from qnngp_pl.theory.linear_model import LinearizedModel
from qnngp_pl.theory.spectrum import compute_tangent_scale
from qnngp_pl.theory.training_trajectory import TrajectoryModel

COVARIANCE_MODEL_NAME = "the covariance as the kernel"
RBF_MODEL_NAME = "the best RBF kernel"
UNTRAINED_MODEL_NAME = "no training"
RATE_FACTORS = {"the rate times 0.8": 0.8, "the rate times 1.25": 1.25}

MAX_OBSERVATION_COUNT = 256
"""The maximum number of compared observations. Their covariance is estimated from only a few hundred draws."""

RBF_LENGTH_SCALES = np.geomspace(0.03, 3, 9)
"""The search grid for an RBF kernel's length scale, relative to the root mean square distance of the inputs."""

RBF_AMPLITUDE_BOUNDS = (0.2, 3.0)
SEARCH_TOLERANCE = 0.01


class Rival(NamedTuple):
    """The comparison of one alternative model with the paper's theory.

    Attributes:
        name: the model's assumption
        forecast: the distance to expect if the paper's theory is right
        distance: the observed distance; None in a power analysis
        gap: how far its outputs lie from the theory's, as a root mean square in prior standard deviations
        excluded: whether it loses by 3σ or more, and by more than finite width could explain

    Example:
        >>> [rival.excluded for rival in qg.load("runs/example").rivals if rival.name == "the rate times 0.8"]
        [False]
    """

    name: str
    forecast: float
    distance: float | None
    gap: float
    excluded: bool


class ModelComparison(NamedTuple):
    """The position of the data on the line from the paper's theory, at 0, to the ``alternative``, at 1.

    Attributes:
        estimate: the estimated position
        standard_error: its standard error, from the variance between networks
        tolerance: the shift of the estimate that finite width may cause
    """

    alternative: Rival
    estimate: float
    standard_error: float
    tolerance: float

    def is_alternative_preferred(self, alpha: float) -> bool:
        """Return whether the alternative is nearer at significance level ``alpha``, and beyond ``tolerance``."""
        return self.estimate - compute_normal_critical_value(alpha) * self.standard_error > max(0.5, self.tolerance)


class AlternativeModels:
    """The alternatives to ``trajectory``, compared at its observations ``observation_indices``."""

    def __init__(self, trajectory: TrajectoryModel, observation_indices: np.ndarray) -> None:
        """Select at most ``MAX_OBSERVATION_COUNT`` evenly spaced observations."""
        selected = (
            np.linspace(0, len(observation_indices) - 1, min(len(observation_indices), MAX_OBSERVATION_COUNT))
            .round()
            .astype(int)
        )
        self._trajectory = trajectory
        self._observation_indices = observation_indices[selected]
        self._model = replace(
            trajectory.process.model,
            observation_index=trajectory.observation_index.select_observations(self._observation_indices),
        )
        self._gain = trajectory.gain[self._observation_indices]
        self._tolerance = build_observation_group(trajectory, self._observation_indices).systematic_tolerance

    @cached_property
    def _whitening_matrix(self) -> np.ndarray:
        """The matrix that makes the predicted errors independent and of unit variance."""
        trajectory = self._trajectory
        observation_count = len(self._observation_indices)
        # Directions in which the first order predicts no error at all still have that of the second.
        covariance = np.eye(observation_count) * (self._tolerance * trajectory.prior_std) ** 2
        for draws in (trajectory.width_errors, trajectory.noise_draws.training + trajectory.noise_draws.measurement):
            selected_draws = draws[:, self._observation_indices]
            products = selected_draws.T @ selected_draws / len(selected_draws)
            shrinkage = observation_count / (observation_count + 2 * len(selected_draws))
            covariance += (1 - shrinkage) * products + shrinkage * np.diag(np.diag(products))
        return linalg.solve_triangular(np.linalg.cholesky(covariance), np.eye(observation_count), lower=True)

    def _fit_rbf_kernel(self, deviance: Callable[[np.ndarray], float]) -> tuple[np.ndarray, float]:
        """Return the RBF kernel ``K(·, X)`` and the amplitude whose gain minimizes ``deviance``."""
        trajectory = self._trajectory
        features, outputs = trajectory.input_output_pairs[:, :-1], trajectory.input_output_pairs[:, -1]
        squared_distances = cdist(features, features[: trajectory.process.label_count], "sqeuclidean")
        is_same_output = outputs[:, None] == outputs[: trajectory.process.label_count]
        mean_square = squared_distances.mean() or 1.0
        search_options = {"method": "bounded", "options": {"xatol": SEARCH_TOLERANCE}}

        def build_kernel(log_length: float) -> np.ndarray:
            return is_same_output * np.exp(-squared_distances / (2 * mean_square * np.exp(2 * log_length)))

        def fit_amplitude(log_length: float) -> optimize.OptimizeResult:
            model = self._model.replace_kernel(build_kernel(log_length))
            return optimize.minimize_scalar(
                lambda amplitude: deviance(replace(model, eta0=amplitude * model.eta0).gain),
                bounds=RBF_AMPLITUDE_BOUNDS,
                **search_options,
            )

        def profile_deviance(log_length: float) -> float:
            return float(fit_amplitude(log_length).fun)

        grid = np.log(RBF_LENGTH_SCALES)
        nearest = min(grid, key=profile_deviance)
        spacing = grid[1] - grid[0]
        log_length = optimize.minimize_scalar(
            profile_deviance, bounds=(nearest - spacing, nearest + spacing), **search_options
        ).x
        return build_kernel(log_length), float(fit_amplitude(log_length).x)

    def _build_deviance_function(
        self, products: np.ndarray, cross_products: np.ndarray
    ) -> Callable[[np.ndarray], float]:
        """Return the function from a gain to -2 log likelihood ratio per network.

        ``products`` is ``E r rᵀ``, and ``cross_products`` is the whitened ``E d rᵀ``.
        """

        def deviance(gain: np.ndarray) -> float:
            change = self._whitening_matrix @ (gain - self._gain)
            return float(np.sum((change @ products - 2 * cross_products) * change))

        return deviance

    @cached_property
    def _expected_deviance_function(self) -> Callable[[np.ndarray], float]:
        return self._build_deviance_function(
            self._trajectory.process.initial_residual_products, np.zeros_like(self._gain)
        )

    def _build_predictors(self, deviance: Callable[[np.ndarray], float]) -> dict[str, LinearizedModel]:
        """Build each alternative's ``LinearizedModel``. The RBF kernel is the one that minimizes ``deviance``."""
        process = self._trajectory.process
        n = process.label_count
        covariance = process.kernels.covariance[:, :n]
        rbf, amplitude = self._fit_rbf_kernel(deviance)
        rates = {name: factor * process.normalized_ntk[:, :n] for name, factor in RATE_FACTORS.items()}
        kernels = {
            COVARIANCE_MODEL_NAME: covariance / compute_tangent_scale(covariance[:n]),
            **rates,
            RBF_MODEL_NAME: amplitude * rbf,
            UNTRAINED_MODEL_NAME: np.zeros_like(covariance),
        }
        return {name: self._model.replace_kernel(build_kernel) for name, build_kernel in kernels.items()}

    @cached_property
    def predictors(self) -> dict[str, LinearizedModel]:
        """The alternative models by name, with the RBF kernel that is nearest to the theory."""
        return self._build_predictors(self._expected_deviance_function)

    def _compute_rms_difference(self, gain: np.ndarray) -> float:
        """Return the root mean square output difference of ``gain`` from the theory, in prior standard deviations."""
        return (
            float(np.sqrt(self._trajectory.compute_mean_square_displacement(gain - self._gain).mean()))
            / self._trajectory.prior_std
        )

    def predict_distances(self, network_count: int) -> list[Rival]:
        """Return the distances expected from ``network_count`` networks if the theory is correct."""
        alternatives = []
        for name, predictor in self.predictors.items():
            distance = float(np.sqrt(network_count * max(self._expected_deviance_function(predictor.gain), 0)))
            rms_difference = self._compute_rms_difference(predictor.gain)
            alternatives.append(
                Rival(
                    name,
                    distance,
                    None,
                    rms_difference,
                    distance >= EXCLUSION_DISTANCE and rms_difference > self._tolerance,
                )
            )
        return alternatives

    def compare_models(self, errors: np.ndarray, residuals: np.ndarray) -> list[ModelComparison]:
        """Compare each alternative with the theory, given the networks' ``errors`` and initial ``residuals``.

        ``errors`` has shape (networks, all observations).
        """
        network_count = len(errors)
        whitened = errors[:, self._observation_indices] @ self._whitening_matrix.T
        deviance = self._build_deviance_function(
            residuals.T @ residuals / network_count, whitened.T @ residuals / network_count
        )
        comparisons = []
        for expected, predictor in zip(
            self.predict_distances(network_count), self._build_predictors(deviance).values(), strict=True
        ):
            changes = residuals @ (self._whitening_matrix @ (predictor.gain - self._gain)).T
            information = np.sum(changes**2)
            rms_difference = self._compute_rms_difference(predictor.gain)
            if not rms_difference > np.sqrt(np.finfo(float).eps):
                comparisons.append(ModelComparison(expected._replace(distance=0.0), 0.0, np.inf, np.inf))
                continue
            estimate = float(np.sum(changes * whitened) / information)
            scores = np.sum(changes * (whitened - estimate * changes), axis=1)
            standard_error = float(max(np.linalg.norm(scores), np.sqrt(information)) / information)
            distance = float(np.sign(0.5 - estimate) * np.sqrt(information * abs(1 - 2 * estimate)))
            tolerance = self._tolerance / rms_difference
            is_excluded = distance >= EXCLUSION_DISTANCE and 1 - estimate > max(
                tolerance, EXCLUSION_DISTANCE * standard_error
            )
            alternative = expected._replace(distance=distance, gap=rms_difference, excluded=is_excluded)
            comparisons.append(ModelComparison(alternative, estimate, standard_error, tolerance))
        return comparisons


def describe_unexcluded_models(names: list[str]) -> str:
    """Return a sentence that lists ``names``, the alternative models that are not excluded."""
    return f"This design cannot exclude: {'; '.join(names)}." if names else "Every rival is excluded."
