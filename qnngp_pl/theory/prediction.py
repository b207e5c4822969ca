"""The predicted Gaussian process of an ansatz and its data, with validation of the arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.statistics.gaussian import Gaussian, PerInput, check_rescaling
from qnngp_pl.theory.finite_width import Width
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.theory.kernels.exact import kernels
from qnngp_pl.theory.marginals import Marginals, predict_marginals
from qnngp_pl.theory.shot_noise import ShotNoiseEstimator
from qnngp_pl.theory.spectrum import SINGULAR_EIGENVALUE, Spectrum
from qnngp_pl.theory.training_trajectory import TrajectoryModel
from qnngp_pl.utils.columns import get_column_names, select_named_columns
from qnngp_pl.utils.validation import check_finite, check_integer, check_labels, check_positive, check_unmasked


def _compute_width_tolerance(prediction: Prediction) -> np.ndarray:
    """Return the error that finite width may add. Before training it is 0: the moments are exact at any width."""
    if prediction.course is None:
        return np.zeros(len(prediction.mean))
    return prediction.unit * prediction.course.compute_width_tolerance(prediction.time)[prediction.predicted_inputs]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(Gaussian):
    """The result of ``predict``: a ``Gaussian`` with the model of the training that leads to it.

    Its ``width`` and its ``allowance`` are computed from the circuit on first use, and are not constructor arguments.

    Attributes:
        course: The trajectory model of that training, or None before the first step.
        time: The step that is predicted.
        outputs: The number of outputs per input.
        predicted_inputs: The indices of the predicted inputs in ``course``.
        offset: The value added to the network's outputs, after they are multiplied by ``unit``.

    Example:
        >>> gp = qg.predict(qg.brick_wall(8, 3), [0.0, 1.0, 2.0], [0.3, 0.0, -0.2], [0.2], steps=10)
        >>> gp.width.is_enough
        False
    """

    course: TrajectoryModel | None = None
    time: float = 0
    outputs: int | None = None
    offset: PerInput = 0.0
    unit: PerInput = 1.0
    predicted_inputs: np.ndarray
    allowance: np.ndarray = field(init=False, default=property(_compute_width_tolerance))  # type: ignore[arg-type]

    @staticmethod
    def of(gaussian: Gaussian, course: TrajectoryModel | None, time: float) -> Prediction:
        """Attach ``course`` to ``gaussian``, which is for the last of its inputs after ``time``."""
        input_count = len(gaussian.mean if course is None else course.input_output_pairs)
        return Prediction(
            gaussian.mean,
            gaussian.covariance,
            gaussian.prior_scale,
            gaussian.measurement_variance,
            gaussian.mean_errors,
            gaussian.covariance_errors,
            course=course if time else None,
            time=time,
            outputs=None if course is None else course.ansatz.outputs.output_count,
            predicted_inputs=np.arange(input_count)[-len(gaussian.mean) :],
        )

    @property
    def ensemble_deviation(self) -> np.ndarray:
        """``deviation``: the spread due to initial weights and training shots. It is not an error bar for a label."""
        return self.deviation

    @property
    def width(self) -> Width | None:
        """The error of finite width, and the width that this data needs; None before the first step."""
        return self.course.width if self.course else None

    @property
    @override
    def obstacle(self) -> str:
        """The description of ``width`` if the circuit is too narrow, or else ""."""
        return "" if self.width is None or self.width.is_enough else self.width.describe()

    @override
    def rescaled(self, offset: PerInput, unit: PerInput) -> Prediction:
        """Return the prediction for ``offset + unit * f``."""
        offset, unit = check_rescaling(offset, unit, len(self.mean))
        changes = self._rescale_fields(offset, unit)
        return replace(self, **changes, offset=offset + unit * self.offset, unit=unit * self.unit)


def _stack_inputs(ansatz: Ansatz, X: ArrayLike, X_test: ArrayLike | None) -> np.ndarray:
    """Return the validated rows of ``X``, followed by those of any ``X_test``."""
    inputs = ansatz.inputs(X)
    if X_test is None:
        return inputs
    return np.vstack([inputs, ansatz.inputs(select_named_columns(X_test, get_column_names(X)), "X_test")])


def build_gaussian_process(
    ansatz: Ansatz,
    X: ArrayLike,
    Y: ArrayLike,
    X_test: ArrayLike | None = None,
    eta0: float | str = "auto",
    chip: Chip | None = None,
    is_gradient_flow: bool = False,
    ridge: float = 0.0,
) -> GaussianProcess:
    """Build the GP on the training inputs followed by the test inputs. See ``predict`` for the arguments."""
    inputs = _stack_inputs(ansatz, X, X_test)
    limits.check_limit("inputs times outputs", len(inputs) * ansatz.outputs.output_count, limits.MAX_INPUTS)
    training_input_count = len(ansatz.inputs(X))
    label_vector = check_labels(Y, training_input_count, ansatz.outputs.output_count)
    all_kernels = kernels(ansatz, inputs, chip=chip)
    learning_rate = Spectrum(all_kernels.first(len(label_vector)).ntk, ridge).resolve_learning_rate(
        eta0, is_gradient_flow
    )
    noise = ShotNoiseEstimator(ansatz, inputs, np.diag(all_kernels.covariance), training_input_count, chip)
    return GaussianProcess(all_kernels, label_vector, learning_rate, noise, is_gradient_flow, ridge=ridge)


def build_shot_schedule(shots: ArrayLike, step_count: int) -> np.ndarray:
    """Convert a count, a (residual, jacobian) pair or one pair per step to an array of shape (step_count, 2)."""
    limits.check_limit("steps", step_count, limits.MAX_STEPS)
    shot_counts = check_finite("shots", shots)
    is_constant = shot_counts.shape in ((), (2,))
    has_row_per_step = shot_counts.shape[1:] == (2,) and len(shot_counts) >= step_count
    if not (is_constant or has_row_per_step) or (shot_counts < 1).any():
        raise InputError(
            f"shots must be a count, a (residual, jacobian) pair or an array ({step_count}, 2), got {shots!r}"
        )
    if has_row_per_step:
        shot_counts = shot_counts[:step_count]
    return np.array(np.broadcast_to(shot_counts, (step_count, 2)))


def check_uniform_weights(ansatz: Ansatz) -> None:
    """Raise an ``InputError`` unless the initial weights are uniform, as the theory of training needs."""
    if ansatz.initial != "uniform":
        raise InputError(
            f"the theory of training needs uniform weights (Assumption 4.8): with {ansatz.initial} ones, use 0 steps"
        )


def _check_steps(steps: float, is_gradient_flow: bool) -> float:
    """Validate and return ``steps``: zero, infinity, a positive integer or a positive time of gradient flow."""
    if steps in (0, np.inf):
        return steps
    if is_gradient_flow:
        return check_positive("steps", steps)
    return check_integer("steps", steps, 0)


def _check_resolved_limit(spectrum: Spectrum) -> None:
    """Raise an ``InputError`` if infinite training would divide by an eigenvalue that is tiny but not zero."""
    is_nearly_zero = (spectrum.eigenvalues > 0) & (spectrum.eigenvalues + spectrum.ridge < SINGULAR_EIGENVALUE)
    if is_nearly_zero.any():
        raise InputError(
            "training inputs lie so close that steps=inf is lost to rounding: set a positive ridge or finite steps"
        )


def predict(
    ansatz: Ansatz,
    X: ArrayLike,
    Y: ArrayLike,
    X_test: ArrayLike | None = None,
    *,
    steps: float | Sequence[float] | np.ndarray,
    eta0: float | str = "auto",
    shots: ArrayLike | None = None,
    sample_shots: ArrayLike | None = "same",
    chip: Chip | None = None,
    flow: bool = False,
    ridge: float = 0.0,
) -> Any:
    """Predict the distribution of infinitely wide networks' outputs after gradient descent on the squared loss.

    With K the tangent kernel divided by N_K, the mean of its diagonal on ``X``, the outputs after t steps are::

        f_t = f_0 + K(·, X) η0 Σ_{s<t} (1 - η0 K(X, X))^s (Y - f_0(X))      f_0 ~ GP(mean, K0)

    Finite shots add to the covariance and do not change the mean. A ridge ρ is the penalty ``ρ N_K ‖w - w_0‖² / 2n``,
    which puts ``K(X, X) + ρ`` in the sum.

    Args:
        ansatz: The network. Its initial weights must be uniform, unless ``steps`` is 0.
        X: Training inputs of shape (n, features), or (n,) for one feature.
        Y: Labels of shape (n,), or (n, outputs).
        X_test: The inputs to predict at; by default ``X``.
        steps: The steps of gradient descent, which may be ``np.inf``. With ``flow``, the time. A list gives a
            prediction for each, from one kernel.
        eta0: The learning rate η0, for a step size of ``n η0 / N_K``. "auto" is ``1 / (λ_min + λ_max)``.
        shots: The shots of training: a count, a (residual, jacobian) pair, or a trained ensemble's ``schedule``.
            None means exact gradients.
        sample_shots: The shots of the final measurement: a count, or None for exact. "same" follows a scalar count
            in ``shots``, and is otherwise exact.
        chip: A chip whose calibrated noise acts on the circuit.
        flow: Whether training is gradient flow, in continuous time.
        ridge: ρ, as a fraction of the kernel's mean diagonal.

    Returns:
        A ``Prediction`` with one dimension per input of ``X_test`` and output. Past 2,000 dimensions, training inputs
        included, it is the ``Marginals`` alone.

    Example:
        Trained to the end, every network fits the labels.

        >>> gp = qg.predict(qg.brick_wall(8, 2), [0.0, 2.0], [0.3, -0.2], steps=np.inf)
        >>> gp.mean.round(3).tolist(), gp.deviation.round(3).tolist()
        ([0.3, -0.2], [0.0, 0.0])
        >>> early, late = qg.predict(qg.brick_wall(8, 2), [0.0, 2.0], [0.3, -0.2], steps=[1, 100], ridge=0.1)
        >>> bool(early.mean[0] < late.mean[0] < 0.3)
        True
    """
    check_unmasked("steps", steps)
    times = [_check_steps(time, flow) for time in np.ravel(np.array(steps, object)).tolist()]
    if not times:
        raise InputError("steps must contain at least one time, got an empty sequence")
    max_time = max(times)
    if max_time:
        check_uniform_weights(ansatz)
    ridge = 0.0 if ridge == 0 else check_positive("ridge", ridge)
    schedule = None
    if shots is not None:
        if flow or max_time == np.inf or ridge:
            raise InputError(
                "shot noise needs a finite number of gradient descent steps: "
                "omit shots, or set finite steps, flow=False and ridge=0"
            )
        schedule = build_shot_schedule(shots, int(max_time))
    if isinstance(sample_shots, str) and sample_shots == "same":
        is_scalar_count = shots is not None and np.ndim(shots) == 0
        sample_shots = shots if is_scalar_count else None
    measurement_shots = None if sample_shots is None else check_integer("sample_shots", sample_shots)

    inputs = _stack_inputs(ansatz, X, X_test)
    is_streamed = X_test is not None and len(inputs) * ansatz.outputs.output_count > limits.MAX_INPUTS
    # eta0 has no effect at step 0, so it is validated only if max_time is positive.
    gp = build_gaussian_process(
        ansatz, X, Y, None if is_streamed else X_test, eta0 if max_time else "auto", chip, flow, ridge
    )
    if max_time == np.inf:
        _check_resolved_limit(gp.spectrum)

    predictions: list[Prediction | Marginals] = []
    if is_streamed:
        predictions += predict_marginals(ansatz, inputs, chip, gp, times, schedule, measurement_shots)
    else:
        gaussians = gp.predict_gaussians(times, schedule, measurement_shots, 0 if X_test is None else gp.label_count)
        for time, gaussian in zip(times, gaussians, strict=True):
            schedule_prefix = None if schedule is None else schedule[: int(time)]
            trajectory_model = TrajectoryModel(ansatz, inputs, chip, gp, [time], (), schedule_prefix, measurement_shots)
            predictions.append(Prediction.of(gaussian, trajectory_model, time))
    return predictions if np.ndim(steps) else predictions[0]
