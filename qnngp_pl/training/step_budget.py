"""The theorem's shot counts for one step of a custom training loop."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.training.plan import build_training_plan
from qnngp_pl.training.shot_policies import Shots
from qnngp_pl.utils.validation import check_finite, check_integer, check_positive


class ShotBudget(NamedTuple):
    """The shots of one step, from ``shot_budget``.

    Attributes:
        bound: B_t, the maximum variance that an entry of the gradient may have, in PennyLane's angles
        shots: the larger of ``residual_shots`` and ``jacobian_shots``
        residual_shots: the shots required per output
        jacobian_shots: the shots required per shifted circuit
        remark_shots: the shots per shifted circuit that the paper's Remark 5.8 requires, without light cones
        learning_rate: the step size ``n η0 / N_K`` to give an optimizer

    Example:
        >>> budget = qg.shot_budget(qg.brick_wall(8, 2), [0.0, 2.0], step=0, loss=0.1)
        >>> budget.shots == max(budget.residual_shots, budget.jacobian_shots)
        True
    """

    bound: float
    shots: int
    residual_shots: int
    jacobian_shots: int
    remark_shots: int
    learning_rate: float


def shot_budget(
    ansatz: Ansatz,
    X: ArrayLike,
    *,
    step: int,
    loss: float,
    eta0: float | str = "auto",
    delta: float = 0.1,
    slack: float = 1.0,
    theorem: str = "5.6",
    chip: Chip | None = None,
) -> ShotBudget:
    """Return the shots that keep one step's gradient variance under ``slack`` times the theorem's bound.

    In the paper's angles the bound at step t is::

        B_t = η0² λ_min⁴ N_K² N² δ Loss_t / (864 π² n² |M|² P³ (t + 1)²)

    Args:
        ansatz: the network
        X: the training inputs, of shape (n, features)
        step: t, from 0
        loss: ``‖F - Y‖² / 2n``, or a lower bound on it, from shots independent of the gradient's
        eta0: the learning rate η0
        delta: the theorem's probability of failure
        slack: the factor by which the variance may exceed the bound
        theorem: "5.6" or "5.12"
        chip: a chip whose noise acts on the circuit

    Example:
        >>> ansatz = qg.brick_wall(100, 3)
        >>> qg.shot_budget(ansatz, [0.0, 2.0], step=0, loss=0.1).shots > 1e10
        True
    """
    inputs = ansatz.inputs(X)
    policy = Shots(delta=delta, theorem=theorem)
    plan = build_training_plan(
        ansatz, inputs, np.zeros(len(inputs) * ansatz.outputs.output_count), steps=0, eta0=eta0, shots=policy, chip=chip
    )
    bound = plan.bound
    bound.check_hypotheses()
    step = check_integer("step", step, 0)
    loss = check_positive("loss", check_finite("loss", loss).tolist())
    residual_shots, jacobian_shots = map(int, bound.compute_required_shots(step, loss, check_positive("slack", slack)))
    return ShotBudget(
        bound=float(bound.compute_bound(step, loss)),
        shots=max(residual_shots, jacobian_shots),
        residual_shots=residual_shots,
        jacobian_shots=jacobian_shots,
        remark_shots=int(np.ceil(jacobian_shots * bound.remark_factor)),
        learning_rate=plan.process.learning_rate,
    )
