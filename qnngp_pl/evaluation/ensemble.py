"""The evaluation of an ensemble, for ``qg.fit`` and for runs."""

import numpy as np

from qnngp_pl.audit.audit import Audit
from qnngp_pl.evaluation.measured_kernel import measure_kernel
from qnngp_pl.evaluation.observations import Observations
from qnngp_pl.evaluation.paired_test import Paired
from qnngp_pl.evaluation.plan import EvaluationPlan
from qnngp_pl.evaluation.results import EvaluationResult, Fit, TrainingFit
from qnngp_pl.evaluation.verdict import decide_verdict


def evaluate_ensemble(plan: EvaluationPlan, observations: Observations, audit: Audit | None = None) -> EvaluationResult:
    """Test ``observations`` against the predictions of ``plan``, and decide the verdict.

    ``audit`` is the audit of the chip that measured them. Its findings can force "inconclusive".
    """
    fits = {step: Fit(samples, plan.predictions[step]) for step, samples in observations.samples.items()}

    marginal_fits, paired, kernel = fits, None, None
    if plan.trajectory is not None:
        assert observations.initial_outputs is not None
        assert plan.prior is not None
        # Pairing cannot detect a wrong prior, so the initial outputs get a marginal test too.
        initial_fit = Fit(observations.initial_outputs, plan.prior)
        marginal_fits = dict(sorted((fits | {0: initial_fit}).items()))
        normalized = observations.map_outputs(lambda outputs, _: plan.to_network_units(outputs))
        paired = _run_paired_test(plan, normalized)
        kernel = measure_kernel(plan.trajectory.process, normalized)

    estimators = {step: fit.estimator for step, fit in marginal_fits.items()}
    decision = decide_verdict(estimators, paired, audit, observations.is_from_qpu)

    last_fit = fits[observations.last_step]
    if paired is None:
        ensemble_fit = Fit(last_fit.samples, last_fit.gaussian, decision)
    else:
        ensemble_fit = TrainingFit(marginal_fits, paired, decision)
    return EvaluationResult(*decision, fits | {observations.last_step: ensemble_fit}, paired, kernel)


def _run_paired_test(plan: EvaluationPlan, observations: Observations) -> Paired:
    """Compare each network with its own predicted trajectory. ``observations`` are in the network's units."""
    trajectory, initial_outputs = plan.trajectory, observations.initial_outputs
    assert trajectory is not None
    assert initial_outputs is not None
    if plan.initial_columns is not None:
        initial_outputs = initial_outputs[:, plan.initial_columns]

    # The samples are at the last inputs of the trajectory. Any earlier inputs are padded, and not tested.
    input_count = len(trajectory.input_output_pairs)
    first_input = input_count - observations.input_count
    blocks = [np.pad(observations.samples[step], ((0, 0), (first_input, 0))) for step in trajectory.times]
    if observations.training_outputs is not None:
        blocks += [observations.training_outputs[step] for step in trajectory.observed_steps]
    return Paired(trajectory, initial_outputs, np.hstack(blocks), np.arange(first_input, input_count))
