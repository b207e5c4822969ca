"""Shot policies: the user's choice of how many shots each step of training takes."""

from dataclasses import dataclass

import numpy as np

from qnngp_pl import limits
from qnngp_pl.exceptions import InputError
from qnngp_pl.training.shot_options import DEFAULT_TARGET_LOSS, DEFAULT_TOLERANCE, find_unused_options
from qnngp_pl.utils.validation import check_integer, check_positive, check_unmasked

type ShotsLike = Shots | str | int | tuple[int, int] | np.ndarray | None
"""A policy, its name, a count, a (residual, jacobian) pair, or None for exact gradients."""

SHOT_POLICY_NAMES = ("theorem", "fixed", "tolerance", "exact")


@dataclass(frozen=True, init=False)
class Shots:
    """A shot policy. An option that the policy would ignore raises ``InputError``.

    - ``theorem`` follows the theorem's bound on the gradient's variance: literally, or at the smallest slack that fits
      a ``budget``.
    - ``fixed`` takes ``residual`` shots per output and ``jacobian`` per shifted circuit.
    - ``tolerance`` takes the fewest shots that add at most that fraction to the variance of the predictions.
    - ``exact`` takes none.

    Args:
        policy: one of those names; ``theorem`` by default
        delta: the theorem's probability of failure
        theorem: whose bound to follow, "5.6" or "5.12"
        budget: executions for the whole ensemble. Under ``fixed`` and ``tolerance`` it is only an upper limit
        target_loss: the loss, in prior variances, below which the theorem's shots stop growing; 1e-8 by default
        residual: shots per output
        jacobian: shots per shifted circuit
        tolerance: a fraction of the GP's own variance, summed over the test inputs; 0.1 by default

    Example:
        >>> qg.Shots(budget=1e7).policy
        'theorem'
        >>> qg.Shots("fixed", residual=64, jacobian=4).jacobian
        4
    """

    policy: str
    delta: float
    theorem: str
    budget: float | None
    target_loss: float
    residual: int | None
    jacobian: int | None
    tolerance: float

    def __init__(
        self,
        policy: str | None = None,
        delta: float = 0.1,
        theorem: str = "5.6",
        budget: float | None = None,
        target_loss: float | None = None,
        residual: int | None = None,
        jacobian: int | None = None,
        tolerance: float | None = None,
    ) -> None:
        """Validate the options against ``policy``, and fill in the defaults."""
        if policy not in (None, *SHOT_POLICY_NAMES):
            raise InputError(f"the shot policy must be one of {', '.join(SHOT_POLICY_NAMES)}, got {policy!r}")
        options = {"budget": budget, "target_loss": target_loss, "tolerance": tolerance}
        if messages := find_unused_options(policy, options | {"residual": residual, "jacobian": jacobian}):
            raise InputError("; ".join(messages.values()))
        target_loss = DEFAULT_TARGET_LOSS if target_loss is None else target_loss
        fields = {
            "policy": policy or "theorem",
            "delta": delta,
            "theorem": theorem,
            "budget": None if budget is None else check_positive("budget", budget),
            "target_loss": check_positive("target_loss", target_loss, limits.MAX_TARGET_LOSS),
            "residual": check_integer("residual shots", residual) if policy == "fixed" else None,
            "jacobian": check_integer("jacobian shots", jacobian) if policy == "fixed" else None,
            "tolerance": check_positive("tolerance", DEFAULT_TOLERANCE if tolerance is None else tolerance),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    @staticmethod
    def of(shots: ShotsLike) -> Shots:
        """Convert a policy name, a count, a (residual, jacobian) pair or None to a ``Shots``."""
        if isinstance(shots, Shots):
            return shots
        if shots is None:
            return Shots("exact")
        if isinstance(shots, str):
            return Shots(shots)
        check_unmasked("shots", shots)
        counts = np.asarray(shots, object)
        residual, jacobian = counts.tolist() if counts.shape == (2,) else [counts.tolist()] * 2
        return Shots("fixed", residual=residual, jacobian=jacobian)

    @property
    def exact(self) -> bool:
        """Whether gradients take no shots."""
        return self.policy == "exact"

    @property
    def literal(self) -> bool:
        """Whether shots follow each network's own loss, at a variance ratio of 1."""
        return self.policy == "theorem" and self.budget is None
