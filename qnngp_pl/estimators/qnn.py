"""The scikit-learn estimators."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array

from qnngp_pl import limits
from qnngp_pl.estimators.base import QNNEstimator
from qnngp_pl.estimators.classification import (
    ProbabilityCalibration,
    compute_class_scores,
    decode_classes,
    encode_classes,
)
from qnngp_pl.estimators.features import check_magnitude
from qnngp_pl.exceptions import InputError


class QNNRegressor(MultiOutputMixin, RegressorMixin, QNNEstimator):
    """Regression with a quantum neural network: by default the mean of an infinitely wide, trained ensemble.

    The default prediction is::

        ŷ(x) = K(x, X) (K(X, X) + ridge)⁻¹ y

    K is the exact tangent kernel, with a mean diagonal of 1. Features and labels are standardised, and whatever is
    "auto" is chosen by the leave-one-out error on the training rows. A data frame may have text, categorical and
    time columns. An ``Ansatz`` of under 32 qubits or 64 weights is too narrow for that limit, so real networks are
    trained instead, on the same ridge loss.

    Args:
        ansatz: An ``Ansatz``, a family such as ``qg.heavy_hex`` or ``partial(qg.grid, 16, 16)``, or a family's name.
            One with a single output is copied for each target.
        qubits: The width of a family that needs one.
        layers: The depth of a family that needs one.
        frequency: The factor on the standardised inputs. For a family, the frequencies' standard deviation.
        ridge: A positive number, or "auto".
        steps: The number of gradient descent steps, or "auto". Early stopping then replaces the ridge.
        scale: Whether to standardise the inputs. Without that, "auto" leaves them as they are.
        device: A qnngp device, or a simulator's name, on which to train real networks. They stop early, by default
            within 300 steps, and their mean is the prediction.
        networks: The number of real networks to train. ``np.inf`` selects the infinite limit of a narrow ``Ansatz``.
        shots: The shots per circuit of real networks. Without them a simulator is exact.
        random_state: The seed of a family's encoding, and of the initial weights.

    Attributes:
        ansatz_: The network, with unit prior variance at ``network_inputs``.
        frequency_: The frequency in use.
        input_centre_: The angle that the inputs' mean is moved to: 0 for a family, and otherwise chosen as well.
        ridge_: The ridge, which is 0 with a stopping time.
        steps_: The stopping time, which is infinite with a ridge.
        leave_one_out_error_: The root mean square leave-one-out error, in the labels' units.
        weights_: The weights of real networks, in shape ``(copies, networks, *weight_shape)``; otherwise None.

    Example:
        >>> X = np.linspace(0, 6, 40)[:, None]
        >>> model = qg.QNNRegressor(qubits=32).fit(X, np.sin(X[:, 0]))
        >>> mean, std = model.predict([[1.0]], return_std=True)
        >>> round(float(mean[0]), 2), bool(std[0] < 0.01)
        (0.84, True)
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to ``X`` of shape (rows, features), and ``y`` of shape (rows,) or (rows, targets)."""
        inputs, labels = self._check_training_data(X, y, multi_output=True, y_numeric=True)
        # None and the text "nan" become NaN only in the conversion to float.
        labels = check_magnitude("y", check_array(labels, dtype=float, ensure_2d=False, input_name="y"))
        self._label_shape = labels.shape[1:]
        self._fit_labels(inputs, self._build_ansatz(inputs.shape[1]), labels.reshape(len(labels), -1))
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the predictions for the rows of ``X``, in the shape of ``y``.

        With ``return_std``, also return the standard deviation of a new *label* about each prediction. It includes the
        label noise, and is not the standard deviation of the ensemble.
        """
        mean, std = self._compute_estimates(X, return_std)
        shape = (len(mean), *self._label_shape)
        return mean.reshape(shape) if std is None else (mean.reshape(shape), std.reshape(shape))


class QNNClassifier(ClassifierMixin, QNNEstimator):
    """Classification by a ``QNNRegressor``'s fit to the classes' indicators. It takes the same parameters.

    Two classes need one output, and more need one each. Probabilities come from the outputs by two parameters, which
    are fitted to the leave-one-out outputs on the training rows.

    Attributes:
        classes_: The classes, in order.

    Example:
        >>> X = np.linspace(0, 6, 40)[:, None]
        >>> model = qg.QNNClassifier(qubits=32).fit(X, np.where(np.sin(X[:, 0]) > 0, "up", "down"))
        >>> model.predict([[1.5], [4.5]]).tolist(), model.predict_proba([[1.5]]).round(1).tolist()
        (['up', 'down'], [[0.0, 1.0]])
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to ``X`` of shape (rows, features), and the classes ``y`` of shape (rows,)."""
        inputs, class_labels = self._check_training_data(X, y)
        check_classification_targets(class_labels)
        self.classes_, class_indices = np.unique(class_labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {self.classes_[0]}; expected at least 2")
        limits.check_limit("classes", len(self.classes_), limits.MAX_CLASSES)
        ansatz = self._build_ansatz(inputs.shape[1])
        labels = encode_classes(class_indices, len(self.classes_), ansatz.outputs.output_count)
        self._calibration = ProbabilityCalibration.from_outputs(*self._fit_labels(inputs, ansatz, labels))
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return each class's score in shape (rows, classes).

        For two classes, return the second's score minus the first's, in shape (rows,).
        """
        scores = compute_class_scores(self._compute_estimates(X).mean)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return the probability of each of ``classes_``, in shape (rows, classes)."""
        outputs = self._compute_estimates(X).mean
        return self._calibration.compute_probabilities(outputs)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each row of ``X``."""
        class_indices = decode_classes(self._compute_estimates(X).mean)
        return np.asarray(self.classes_[class_indices])
