"""``qg.fit``: the evaluation of a user's own samples."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.evaluation.ensemble import evaluate_ensemble
from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.evaluation.plan import EvaluationPlan
from qnngp_pl.evaluation.results import Fit
from qnngp_pl.evaluation.thresholds import MIN_NETWORK_COUNT
from qnngp_pl.exceptions import InputError
from qnngp_pl.statistics.gaussian import Gaussian
from qnngp_pl.theory.marginals import check_gaussian
from qnngp_pl.theory.prediction import Prediction
from qnngp_pl.utils.validation import check_finite, check_integer


def fit(samples: ArrayLike, gaussian: Gaussian, start: ArrayLike | None = None, start_shots: int | None = None) -> Fit:
    """Test whether the outputs of an ensemble follow a Gaussian. No parameter of the Gaussian is fitted to them.

    No finite network is exactly Gaussian, so enough samples reject anything. The verdict therefore rests on the size
    of each difference. With ``start``, each network is also compared with the trajectory that the theory predicts from
    its initial outputs, which distinguishes theories with far fewer networks.

    Args:
        samples: shape (networks, inputs), with one independent network per row and at least four rows. For a single
            input, shape (networks,) is accepted, and for several outputs (networks, inputs, outputs)
        gaussian: the prediction at the same inputs
        start: the same networks' outputs before training, at the training inputs followed by any ``X_test``. If
            ``X_test`` holds all the training inputs, its own columns suffice. ``gaussian`` must come from ``predict``
        start_shots: the shots with which ``start`` was measured; by default it is exact

    Returns:
        The verdict, its reason and the effect sizes; with ``start``, as a ``TrainingFit``.

    Example:
        >>> coins = np.tile([-1, 1], 250)  # the right mean and variance, but the wrong shape
        >>> qg.fit(coins, qg.Gaussian(0, 1)).verdict
        'deviates'
        >>> ansatz, X, Y = qg.brick_wall(100, 2), [0.0, 2.0], [0.3, -0.2]
        >>> weights = ansatz.random_weights(300, seed=0)
        >>> trained = qg.train(ansatz, weights, X, Y, steps=2, eta0=0.4)
        >>> start, end = qg.sample(ansatz, weights, X), qg.sample(ansatz, trained.weights, X)
        >>> [qg.fit(end, qg.predict(ansatz, X, Y, steps=2, eta0=rate), start).verdict for rate in (0.4, 0.32)]
        ['agrees', 'deviates']
    """
    outputs_per_input = getattr(gaussian, "outputs", None)
    sample_array = _check_samples(_flatten_output_axis("samples", samples, outputs_per_input), gaussian)
    if start is None:
        if start_shots is not None:
            raise InputError(f"start_shots needs start: got start_shots={start_shots!r} and start=None")
        return evaluate_ensemble(EvaluationPlan({0: gaussian}), Observations({0: sample_array})).fit

    if not isinstance(gaussian, Prediction) or gaussian.course is None:
        raise InputError("start needs a Gaussian from predict, after at least one step")
    observations = Observations(
        samples={gaussian.time: sample_array},
        initial_outputs=_flatten_output_axis("start", start, outputs_per_input),
        initial_shots=None if start_shots is None else check_integer("start_shots", start_shots),
    )
    return evaluate_ensemble(_build_paired_plan(gaussian, observations), observations).fit


def _flatten_output_axis(name: str, values: ArrayLike, output_count: int | None) -> np.ndarray:
    """Return ``values`` with the input and output axes merged, if it has both.

    ``output_count`` is the expected size of the last axis, or None if it is unknown.
    """
    array = check_finite(name, values)
    if array.ndim != 3 or not array.size:
        return array
    if output_count not in (None, array.shape[2]):
        raise InputError(
            f"{name} must have shape (networks, inputs, {output_count}), with the outputs last, got {array.shape}"
        )
    return array.reshape(len(array), -1)


def _check_samples(samples: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    """Return ``samples`` in shape (networks, inputs), or raise if they do not match ``gaussian``."""
    check_gaussian("fit", gaussian)
    input_count = len(gaussian.mean)
    if samples.ndim == 1 and input_count == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or samples.shape[1] != input_count or len(samples) < MIN_NETWORK_COUNT:
        raise InputError(
            f"samples must have shape (networks, {input_count}), with {MIN_NETWORK_COUNT} networks or more, "
            f"got {samples.shape}"
        )
    return samples


def _build_paired_plan(prediction: Prediction, observations: Observations) -> EvaluationPlan:
    """Return the plan for samples that follow ``prediction``, and for the same networks' initial outputs."""
    trajectory, initial_outputs = prediction.course, observations.initial_outputs
    assert trajectory is not None
    assert initial_outputs is not None
    network_count = len(observations.samples[prediction.time])
    initial_columns = _find_initial_columns(initial_outputs.shape, network_count, prediction)
    first_input = len(trajectory.input_output_pairs) - initial_outputs.shape[1]
    if observations.initial_shots is not None:
        trajectory = replace(trajectory, initial_shots=observations.initial_shots, first_initial_index=first_input)
    (prior,) = trajectory.process.predict_gaussians(
        [0], sample_shots=observations.initial_shots, first_input_index=first_input
    )
    offset, unit = prediction.offset, prediction.unit
    return EvaluationPlan(
        {prediction.time: prediction}, prior.rescaled(offset, unit), trajectory, initial_columns, offset, unit
    )


def _find_initial_columns(shape: tuple[int, ...], network_count: int, prediction: Prediction) -> np.ndarray | None:
    """Return ``EvaluationPlan.initial_columns`` for a ``start`` of this ``shape``."""
    assert prediction.course is not None
    inputs = prediction.course.input_output_pairs
    training_count = prediction.course.process.label_count
    if shape == (network_count, len(inputs)):
        return None
    columns = {row.tobytes(): column for column, row in enumerate(inputs[prediction.predicted_inputs])}
    training_columns = [columns[row.tobytes()] for row in inputs[:training_count] if row.tobytes() in columns]
    if shape == (network_count, len(prediction.mean)) and len(training_columns) == training_count:
        return np.r_[training_columns, : shape[1]]
    raise InputError(
        f"start must hold each network's outputs before training, at the {training_count} training inputs and then "
        f"at any X_test: shape ({network_count}, {len(inputs)}), got {shape}"
    )
