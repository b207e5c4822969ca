"""The base class of the regressor and the classifier: their parameters, and the fit to numeric columns."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from numbers import Integral
from typing import Any, override

import cloudpickle
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state, check_X_y, validate_data

from qnngp_pl import limits
from qnngp_pl.backends import select
from qnngp_pl.backends.base import Backend
from qnngp_pl.circuits import families
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.estimators.features import check_magnitude, encode_frame, find_frame_categories
from qnngp_pl.estimators.finite_networks import MAX_TRAINED_STEPS, is_narrow, minimize_ridge_loss
from qnngp_pl.estimators.frequency_search import FrequencyTrial, select_frequency, select_search_rows
from qnngp_pl.estimators.kernel_regression import RegressionPrediction, TangentRegression, count_features
from qnngp_pl.estimators.spectral_filters import (
    RIDGE_FILTERS,
    EarlyStopping,
    Regularizer,
    RidgeFilter,
    list_stopping_times,
)
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.statistics.duplicates import group_duplicates, select_unrepeated_rows
from qnngp_pl.statistics.scaling import Scaling
from qnngp_pl.theory.kernels.exact import BLOCK_ROW_COUNT
from qnngp_pl.theory.prediction import check_uniform_weights
from qnngp_pl.training.ensemble import DeviceLike, get_device_backend, get_device_shots, sample, train
from qnngp_pl.utils.progress import log_progress
from qnngp_pl.utils.validation import GLOBAL_SEED_COUNT, check_integer, check_positive, check_unmasked

FAMILY_NAMES = ("brick_wall", "heavy_hex", "ladder")
"""The families that can be given by name, since ``qubits`` and ``layers`` determine them."""

SIMULATOR_NAMES = ("lightcone", "aer")
"""The devices that can be given by name. A QPU cannot, since it requires a cap on QPU time."""

MAX_PREDICTED_STEPS = 10**7
"""The largest candidate stopping time of the infinite-width model."""

INPUT_CENTERS = (np.pi / 2, 0.0, np.pi / 4)
"""The candidate input centers for a user's circuit, whose output may be an even function about some angles."""

MIN_ROW_COUNT = 2
"""Leave-one-out validation needs at least two rows."""


@lru_cache(maxsize=4)
def _build_family_ansatz(
    family: Callable[..., Ansatz], qubit_count: int, layer_count: int, feature_count: int, seed: int
) -> Ansatz:
    """Call ``family`` with the arguments that it accepts, except sizes for which it has a default.

    The result is cached, so that cross-validation folds share it.
    """
    parameters = inspect.signature(family).parameters
    sizes = {"qubits": qubit_count, "layers": layer_count}
    options = {
        name: size
        for name, size in sizes.items()
        if name in parameters and parameters[name].default is inspect.Parameter.empty
    }
    options |= {name: value for name, value in (("seed", seed), ("frequency", 1)) if name in parameters}
    try:
        inspect.signature(family).bind(features=feature_count, **options)
    except TypeError as error:
        raise InputError(
            f"ansatz cannot be called as a family ({error}). Fix its sizes with functools.partial, or if it is a "
            "quantum function import it with from_pennylane"
        ) from None
    return family(features=feature_count, **options)


def _resolve_random_state(random_state: int | np.random.RandomState | None) -> int:
    """Return ``random_state`` if it is an integer, and otherwise a seed drawn from it."""
    if isinstance(random_state, Integral):
        return check_integer("random_state", random_state, 0)
    return int(check_random_state(random_state).randint(GLOBAL_SEED_COUNT))


def _detach_source(ansatz: Ansatz) -> Ansatz:
    """Replace an imported circuit's source by a matrix or a graph, if it has one."""
    if not hasattr(ansatz.encoding, "detach_source"):
        return ansatz
    return replace(ansatz, encoding=ansatz.encoding.detach_source() or ansatz.encoding)


type _TrainingResult = tuple[np.ndarray, np.ndarray, bool]
"""An ensemble's weights, its mean outputs at the training inputs, and whether it has converged."""


class QNNEstimator(BaseEstimator):
    """The base of ``QNNRegressor`` and ``QNNClassifier``. The former's docstring lists the parameters."""

    def __init__(
        self,
        ansatz: Ansatz | Callable[..., Ansatz] | str = "brick_wall",
        *,
        qubits: int = 256,
        layers: int = 3,
        frequency: float | str = "auto",
        ridge: float | str = "auto",
        steps: int | str | None = None,
        scale: bool = True,
        device: DeviceLike = None,
        networks: int = 10,
        shots: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.ansatz = ansatz
        self.qubits = qubits
        self.layers = layers
        self.frequency = frequency
        self.ridge = ridge
        self.steps = steps
        self.scale = scale
        self.device = device
        self.networks = networks
        self.shots = shots
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        """Return scikit-learn's tags, which mark an estimator with shots as non-deterministic."""
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self._shots is not None
        return tags

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Serialize with cloudpickle, since a family or a circuit may be a lambda or a local function."""
        return {"serialized_state": cloudpickle.dumps(super().__getstate__())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the state that ``__getstate__`` serialized."""
        super().__setstate__(cloudpickle.loads(state["serialized_state"]))

    @property
    def _shots(self) -> int | None:
        """The ``shots`` parameter, or the device's shots if it is None."""
        return get_device_shots(self.device) if self.shots is None else self.shots

    @property
    def _has_trained_networks(self) -> bool:
        """Whether the prediction comes from trained weights, and not from the infinite-width limit."""
        is_narrow_circuit = isinstance(self.ansatz, Ansatz) and is_narrow(self.ansatz)
        return self.device is not None or (is_narrow_circuit and self.networks != np.inf)

    @property
    def _has_early_stopping(self) -> bool:
        """Whether ``steps`` or ``device`` selects early stopping instead of a ridge."""
        return self.steps is not None or self.device is not None

    def _check_training_data(self, X: Any, y: ArrayLike, **options: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return ``X`` as numbers and ``y`` as an array. ``options`` are those of scikit-learn's ``check_X_y``."""
        check_unmasked("X", X)
        check_unmasked("y", y)
        self._categories = find_frame_categories(X)
        if not self._categories:
            inputs, labels = validate_data(self, X, y, dtype=float, ensure_min_samples=MIN_ROW_COUNT, **options)
        else:
            validate_data(self, X, y, skip_check_array=True)
            encoded = encode_frame(X, self._categories)
            inputs, labels = check_X_y(encoded, y, dtype=float, ensure_min_samples=MIN_ROW_COUNT, **options)
        return check_magnitude("X", inputs), labels

    def _check_inputs(self, X: ArrayLike) -> np.ndarray:
        """Return new rows as numbers, encoded like the training rows."""
        check_is_fitted(self)
        check_unmasked("X", X)
        if not self._categories:
            return check_magnitude("X", validate_data(self, X, reset=False, dtype=float))
        validate_data(self, X, reset=False, skip_check_array=True)
        encoded = encode_frame(pd.DataFrame(X), self._categories)
        return check_magnitude("X", check_array(encoded, dtype=float, input_name="X"))

    def _build_ansatz(self, feature_count: int) -> Ansatz:
        """Resolve the seed of a new fit, and return its ansatz."""
        self._seed = _resolve_random_state(self.random_state)
        if isinstance(self.ansatz, Ansatz):
            if self.ansatz.features != feature_count:
                raise InputError(f"X has {feature_count} features, but the ansatz takes {self.ansatz.features}")
            return self.ansatz
        family = getattr(families, self.ansatz) if self.ansatz in FAMILY_NAMES else self.ansatz  # type: ignore[arg-type]
        if not callable(family):
            raise InputError(
                f"ansatz must be an Ansatz, a family or one of {', '.join(FAMILY_NAMES)}, got {self.ansatz!r}"
            )
        return _build_family_ansatz(family, self.qubits, self.layers, feature_count, self._seed)

    def _build_backend(self, ansatz: Ansatz) -> Backend:
        """Return the backend for ``device``, which is a qnngp device or the name of a simulator."""
        if not isinstance(self.device, str):
            return get_device_backend(self.device, ansatz)
        name = self.device.removeprefix("qnngp.")
        if name not in SIMULATOR_NAMES:
            raise InputError(
                f"device must be a qnngp device, or one of {', '.join(SIMULATOR_NAMES)}, got {self.device!r}"
            )
        return select.create_backend(name, None, self._seed)

    def _list_spectral_filters(self) -> Sequence[Regularizer]:
        """Validate ``ridge``, ``steps`` and ``shots``, and return the candidate ridges or stopping times."""
        for name, value in (("ridge", self.ridge), ("steps", self.steps)):
            if np.asarray(value).ndim:
                raise InputError(f'{name} must be one number or "auto", got {value!r}')
        if self.device is None and self.shots is not None:
            raise InputError(
                f"shots need a device, got shots={self.shots!r} and device=None; set device or remove shots"
            )
        if not self._has_early_stopping:
            return RIDGE_FILTERS if self.ridge == "auto" else [RidgeFilter(check_positive("ridge", self.ridge))]
        if self.ridge != "auto":
            raise InputError(f"ridge is {self.ridge!r}, but steps or a device selects early stopping; leave ridge out")
        if self.steps not in (None, "auto"):
            return [EarlyStopping(check_integer("steps", self.steps))]
        max_steps = MAX_TRAINED_STEPS if self._has_trained_networks else MAX_PREDICTED_STEPS
        return list(map(EarlyStopping, list_stopping_times(max_steps)))

    def _check_limits(self, ansatz: Ansatz, row_count: int) -> None:
        """Check the limits before the frequency search, so that an oversized fit fails early."""
        if self._has_trained_networks:
            limits.check_limit("networks", check_integer("networks", self.networks), limits.MAX_NETWORKS)
        if self._has_trained_networks and self._has_early_stopping:
            limits.check_limit(
                "training rows times outputs of real networks",
                row_count * ansatz.outputs.output_count,
                limits.MAX_INPUTS,
            )
            if self.steps not in (None, "auto"):
                limits.check_limit("steps", check_integer("steps", self.steps), limits.MAX_STEPS)
            shots = None if self._shots is None else check_integer("shots", self._shots)
            self._backend.check_circuit(ansatz.measured_circuit.circuit, shots)
        count_features(ansatz, row_count, self._backend.chip)

    def _fit_labels(self, X: np.ndarray, ansatz: Ansatz, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit to checked inputs, and labels of shape (rows, columns) in the data's units.

        Returns:
            The leave-one-out outputs at a subset of the training rows, and their labels.
        """
        check_uniform_weights(ansatz)
        if ansatz.outputs.output_count not in (1, labels.shape[1]):
            raise InputError(f"the ansatz has {ansatz.outputs.output_count} outputs, but y needs {labels.shape[1]}")
        spectral_filters = self._list_spectral_filters()
        self._backend = self._build_backend(ansatz)
        chip = self._backend.chip
        rows = select_unrepeated_rows(X, labels)
        X, labels = X[rows], labels[rows]
        self._check_limits(ansatz, len(X))
        groups = group_duplicates(X, labels)
        self._input_scaling = Scaling.from_features(X) if self.scale else Scaling(np.zeros(1), np.ones(1))
        self._label_scaling = Scaling.from_columns(labels)
        inputs, scaled_labels = self._input_scaling.transform(X), self._label_scaling.transform(labels)

        self._tune_encoding(_detach_source(ansatz), inputs, scaled_labels, groups, chip)
        inputs = self.input_centre_ + self.frequency_ * inputs
        targets = scaled_labels + self._output_center
        self._regression = TangentRegression(self.ansatz_, inputs, targets, groups, spectral_filters, chip)
        spectral_filter, errors, _ = self._regression.validation_result
        self.ridge_ = spectral_filter.ridge if isinstance(spectral_filter, RidgeFilter) else 0.0
        self.steps_ = spectral_filter.step_count if isinstance(spectral_filter, EarlyStopping) else np.inf

        checked_rows = self._regression.validation_indices
        errors = errors.reshape(len(checked_rows), -1)
        self.weights_ = None
        if self._has_trained_networks:
            self.weights_, outputs = self._train_ensembles(inputs, targets)
            # Networks that cannot fit their own training rows do no better on new ones.
            errors = max(errors, (targets - outputs)[checked_rows], key=np.linalg.norm)
        self.leave_one_out_error_ = float(np.sqrt(np.mean((self._label_scaling.unit * errors) ** 2)))
        return labels[checked_rows] - self._label_scaling.unit * errors, labels[checked_rows]

    def _tune_encoding(
        self, ansatz: Ansatz, inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray, chip: Chip | None
    ) -> None:
        """Select the input center, then the frequency, and from both the network's normalization N."""
        spectral_filters = self._list_spectral_filters()
        rows = select_search_rows(ansatz, len(inputs))

        @cache
        def run_trial(center: float, frequency: float) -> FrequencyTrial:
            return FrequencyTrial.from_ansatz(
                ansatz, center + frequency * inputs[rows], labels[rows], groups[rows], chip
            )

        is_auto = isinstance(self.frequency, str) and self.frequency == "auto"
        frequency = 1.0 if is_auto else check_positive("frequency", self.frequency)
        center = 0.0
        if self.scale and isinstance(self.ansatz, Ansatz):
            initial_frequency = frequency / np.sqrt(ansatz.features) if is_auto else frequency
            center = min(
                INPUT_CENTERS,
                key=lambda candidate: run_trial(candidate, initial_frequency).eigensystem.compute_min_cost(
                    spectral_filters
                ),
            )
        if self.scale and is_auto:
            frequency = select_frequency(
                inputs[rows],
                lambda candidate: run_trial(center, candidate).eigensystem.compute_min_cost(spectral_filters),
            )
        self.input_centre_, self.frequency_ = center, frequency
        self.ansatz_, self._output_center, _ = run_trial(center, frequency)

    def _train_ensembles(self, inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Train an ensemble for each column of ``targets``, or a single one if the ansatz has that many outputs.

        Returns:
            The weights, and the ensembles' mean outputs in the shape of ``targets``.
        """
        train_ensemble = self._train_by_gradient_descent if self._has_early_stopping else self._train_by_least_squares
        results = []
        for copy_index, columns in enumerate(np.hsplit(targets, targets.shape[1] // self.ansatz_.outputs.output_count)):
            initial_weights = self.ansatz_.random_weights(self.networks, self._seed, first=copy_index * self.networks)
            results.append(train_ensemble(initial_weights, inputs, columns))
        weights, outputs, convergence_flags = zip(*results, strict=True)
        if not all(convergence_flags):
            message = f"training stopped at the limit of {MAX_TRAINED_STEPS} steps; set steps to train for longer"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return np.array(weights), np.column_stack(outputs)

    def _train_by_gradient_descent(
        self, initial_weights: np.ndarray, inputs: np.ndarray, targets: np.ndarray
    ) -> _TrainingResult:
        """Train the networks on the backend for ``steps_`` steps."""
        steps = int(self.steps_)
        trained = train(
            self.ansatz_, initial_weights, inputs, targets, steps=steps, device=self._backend, shots=self._shots
        )
        has_reached_limit = self.steps in (None, "auto") and steps == MAX_TRAINED_STEPS
        is_paid = self._backend.capabilities.is_paid
        # On a QPU, the outputs that the last step measured save a job.
        outputs = trained.training_outputs[-1] if is_paid else self._sample_outputs(trained.weights, inputs)
        return trained.weights, outputs.mean(axis=0), not has_reached_limit

    def _train_by_least_squares(
        self, initial_weights: np.ndarray, inputs: np.ndarray, targets: np.ndarray
    ) -> _TrainingResult:
        """Minimize each network's ridge loss at ``ridge_``."""
        penalty = self.ridge_ * self._regression.tangent_scale
        results = [
            minimize_ridge_loss(self.ansatz_, initial_weights[index], inputs, targets, penalty)
            for index in log_progress(range(len(initial_weights)), "Training the networks")
        ]
        weights, convergence_flags = map(np.array, zip(*results, strict=True))
        outputs = self._sample_outputs(weights, inputs).mean(axis=0)
        return weights, outputs, bool(convergence_flags.all())

    def network_inputs(self, X: ArrayLike) -> np.ndarray:
        """Return ``X`` as the input of ``ansatz_``: standardized, times ``frequency_``, plus ``input_centre_``."""
        inputs = self._check_inputs(X)
        return np.asarray(self.input_centre_ + self.frequency_ * self._input_scaling.transform(inputs))

    def _sample_outputs(self, weights: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Evaluate the networks with ``weights`` at ``inputs`` on the backend."""
        return sample(self.ansatz_, weights, inputs, device=self._backend, shots=self._shots)

    def _sample_ensembles(self, inputs: np.ndarray) -> np.ndarray:
        """Return each trained network's outputs, in shape (networks, rows, columns) and in network units."""
        assert self.weights_ is not None
        copy_count, network_count, *weight_shape = self.weights_.shape
        weights = self.weights_.reshape(-1, *weight_shape)
        outputs = self._sample_outputs(weights, inputs)
        by_copy = outputs.reshape(copy_count, network_count, len(inputs), -1)
        return np.concatenate(list(by_copy), axis=-1)

    def _compute_estimates(self, X: ArrayLike, return_std: bool = False) -> RegressionPrediction:
        """Return the mean prediction at ``X`` in data units and, if ``return_std`` is true, its standard deviation.

        The latter includes the trained networks' difference from the infinite-width limit.
        """
        inputs = self.network_inputs(X)
        mean, std = self._regression.predict(inputs, return_std)
        if self.weights_ is not None:
            for start in range(0, len(inputs), BLOCK_ROW_COUNT):
                rows = slice(start, start + BLOCK_ROW_COUNT)
                samples = self._sample_ensembles(inputs[rows])
                if std is not None:
                    differences = samples - mean[rows]
                    variance_of_mean = np.mean(differences**2, axis=0) / len(samples)
                    std[rows] = np.sqrt(std[rows] ** 2 + np.maximum(variance_of_mean, differences.mean(axis=0) ** 2))
                mean[rows] = samples.mean(axis=0)
        label_std = None if std is None else self._label_scaling.unit * std
        return RegressionPrediction(self._label_scaling.inverse_transform(mean - self._output_center), label_std)
