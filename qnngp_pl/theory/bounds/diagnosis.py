"""Whether the theory applies: to one circuit, and to a family as it widens."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.theory.bounds.hypotheses import evaluate_hypotheses
from qnngp_pl.theory.finite_width import has_global_cone
from qnngp_pl.theory.gaussian_process import GaussianProcess
from qnngp_pl.theory.kernels.exact import Kernels
from qnngp_pl.theory.prediction import build_gaussian_process
from qnngp_pl.utils.validation import check_integer, check_positive

WEAK_SIGNAL_THRESHOLD = 1e-3
"""A variance or a squared gradient below this fraction of one shot's variance is barely resolved by 1,000 shots."""

PLATEAU_MARGIN = 2
"""Under uniform weights, ``E ‖∇f‖²`` is at most ``|N|`` times the output's variance, so the two vanish together.

A gradient over this many times that bound shows that the initial weights, and no plateau, make the variance small.
"""

LARGE_MEAN_THRESHOLD = 0.5
"""An initial mean beyond this many prior standard deviations is reported, since the paper assumes zero."""

MAX_STEP_COUNT = 2**40
"""The step count beyond which a target loss counts as unreachable. It far exceeds that of any run."""

MAX_LISTED_GATES = 3
"""The maximum number of cone-widening gates whose qubits are listed, enough to show their pattern."""

GLOBAL_CONE_EXPONENT = 0.9
"""Cones that grow like a higher power of the width are global. Those grow like m^1, and local ones like m^0."""

BARREN_EXPONENT = -0.1
"""N(m) and the gradient falling faster than this power of the width are a barren plateau.

The margin below 0 allows for a short fit.
"""


@dataclass(frozen=True)
class Diagnosis:
    """The applicability of the theory to one circuit on its training inputs.

    Attributes:
        qubits: The width m.
        layers: The depth L, in the layers of Definition 2.4.
        parameters: P, the number of weights.
        max_future: ``|M|``, the maximum number of outputs that one weight can affect.
        max_past: ``|N|``, the maximum number of weights that can affect one output.
        max_width: The maximum number of qubits in one output's light cone.
        normalization: The N(m) that gives unit prior variance.
        tangent_scale: N_K, the mean of the tangent kernel's diagonal, at that N(m).
        eigenvalues: The eigenvalues of the tangent kernel divided by N_K, in ascending order.
        stable_rate: The η0 above which gradient descent diverges.
        theorem_rate: The η0 below which Theorem 5.6 applies.
        eta0: The learning rate η0 that was diagnosed.
        steps_to_target: The fewest exact steps that bring the mean loss to its target; infinite if none do.
        hypotheses: By theorem, a value at that N(m) which should vanish as the width grows. One value proves nothing
            either way; see ``trend``.
        exact_kernels: Whether the kernels are exact rather than sampled.
        global_cone: Whether a light cone spans every qubit.
        findings: A sentence for each obstacle to the theory or to training.

    Example:
        >>> diagnosis = qg.diagnose(qg.ladder(4, 2), [0.0, 2.0])
        >>> diagnosis.global_cone, diagnosis.max_width
        (True, 4)
    """

    qubits: int
    layers: int
    parameters: int
    max_future: int
    max_past: int
    max_width: int
    normalization: float
    tangent_scale: float
    eigenvalues: list[float]
    stable_rate: float
    theorem_rate: float
    eta0: float
    steps_to_target: float
    hypotheses: dict[str, float]
    exact_kernels: bool
    global_cone: bool
    findings: list[str]


def _count_steps_to_loss(gp: GaussianProcess, target_loss: float) -> float:
    """Return the fewest exact steps after which the ensemble's mean loss is at most ``target_loss``, by bisection."""

    def is_target_reached(step_count: int) -> bool:
        mean, covariance = gp.predict_noiseless_moments(step_count)
        squared_residuals = (mean[: gp.label_count] - gp.labels) ** 2 + np.diag(covariance)[: gp.label_count]
        return bool(np.mean(squared_residuals) / 2 <= target_loss)

    upper = 1
    while not is_target_reached(upper):
        upper *= 2
        if upper > MAX_STEP_COUNT:
            return np.inf
    return bisect_left(range(upper), True, lo=upper // 2, key=is_target_reached)


def _describe_widening_gates(ansatz: Ansatz) -> str:
    """Return a phrase that names the two-qubit gates which bring new qubits into the widest cone."""
    measured_circuit = ansatz.measured_circuit
    term_index = int(ansatz.cones.widths.argmax())
    widest_cone = measured_circuit.cones[term_index]
    reached_qubits = {qubit for qubit, _ in measured_circuit.observables.words[term_index]}
    widening_gates = []  # In reverse circuit order.
    for index in widest_cone.gates:
        gate = measured_circuit.circuit.gates[index]
        if not reached_qubits.issuperset(gate.qubits):
            reached_qubits.update(gate.qubits)
            widening_gates.append(gate)

    if not widening_gates:
        return "its observable"
    counts = Counter(gate.kind.name for gate in widening_gates)
    gate_summary = " and ".join(f"{count} {name}" for name, count in counts.items())
    gate_qubits = [str(gate.qubits) for gate in reversed(widening_gates)]
    if len(gate_qubits) > MAX_LISTED_GATES:
        gate_qubits = [*gate_qubits[:MAX_LISTED_GATES], "..."]
    return f"{gate_summary} gates, on qubits {', '.join(gate_qubits)}"


def _describe_weak_signal(ansatz: Ansatz, variance: float, squared_gradient: float) -> str:
    """Return the finding for a small output ``variance``. Both sizes are relative to the variance of one shot."""
    signal_description = (
        f"the output's variance is {variance:.1e} of one shot's, and its mean ‖∇f‖² is {squared_gradient:.1e}"
    )
    if squared_gradient <= PLATEAU_MARGIN * ansatz.cones.max_past * variance:
        return f"Barren plateau: {signal_description}, so shots will swamp both."
    if squared_gradient < WEAK_SIGNAL_THRESHOLD:
        return f"The initial weights lie near a stationary point: {signal_description}, so shots will swamp both."
    return (
        f"The networks start nearly alike: {signal_description}. They can be trained, but shots will swamp their "
        "initial spread."
    )


def _collect_findings(ansatz: Ansatz, gp: GaussianProcess, training_kernels: Kernels) -> list[str]:
    """Return a sentence for each obstacle."""
    findings = []
    if ansatz.outside_theorem:
        findings.append(
            f"The circuit is outside the theorem: {ansatz.outside_theorem}. Its kernels are sampled, and the GP is "
            "only a guess."
        )
    if has_global_cone(ansatz):
        findings.append(
            f"The theorem does not apply: a light cone spans all {ansatz.qubits} qubits, through "
            f"{_describe_widening_gates(ansatz)}."
        )
    shot_variance = (
        np.sum(ansatz.outputs.observables.coefficients**2) / ansatz.outputs.output_count / ansatz.normalization**2
    )
    variance = training_kernels.prior_variance / shot_variance
    if variance < WEAK_SIGNAL_THRESHOLD:
        findings.append(_describe_weak_signal(ansatz, variance, gp.spectrum.tangent_scale / shot_variance))
    means = (
        training_kernels.mean.reshape(-1, ansatz.outputs.output_count) - ansatz.outputs.constants / ansatz.normalization
    )
    offset = np.abs(means).max() / training_kernels.prior_variance**0.5
    if offset > LARGE_MEAN_THRESHOLD:
        findings.append(
            f"The initial mean is {offset:.1f} prior deviations, against Assumption 2.24. The prediction includes it; "
            "a last RX or RY weight on each measured qubit would remove it."
        )
    if gp.spectrum.is_singular and ansatz.initial == "uniform":
        findings.append("λ_min is zero, against Assumption 4.6: some combination of the labels cannot be learned.")
    return findings


def diagnose_process(ansatz: Ansatz, gp: GaussianProcess, target_loss: float = 1e-3) -> Diagnosis:
    """Return the result of ``diagnose`` for an ``ansatz`` whose ``gp`` is already built."""
    training_kernels = gp.kernels.first(gp.label_count)
    prior_variance = training_kernels.prior_variance
    if not prior_variance > 0:
        raise InputError("the output does not vary with the initial weights at these inputs, so there is no GP to test")
    unit_normalization = ansatz.normalization * prior_variance**0.5
    tangent_scale = gp.spectrum.tangent_scale / prior_variance
    return Diagnosis(
        qubits=ansatz.qubits,
        layers=ansatz.layers,
        parameters=ansatz.parameters,
        max_future=ansatz.cones.max_future,
        max_past=ansatz.cones.max_past,
        max_width=ansatz.cones.max_width,
        normalization=unit_normalization,
        tangent_scale=tangent_scale,
        eigenvalues=gp.spectrum.eigenvalues.tolist(),
        stable_rate=gp.spectrum.max_stable_rate,
        theorem_rate=gp.spectrum.max_theorem_rate,
        eta0=gp.eta0,
        steps_to_target=_count_steps_to_loss(gp, check_positive("target_loss", target_loss) * prior_variance),
        hypotheses=evaluate_hypotheses(ansatz, unit_normalization, tangent_scale),
        exact_kernels=training_kernels.exact,
        global_cone=has_global_cone(ansatz),
        findings=_collect_findings(ansatz, gp, training_kernels),
    )


def diagnose(
    ansatz: Ansatz,
    X: ArrayLike,
    Y: ArrayLike | None = None,
    eta0: float | str = "auto",
    target_loss: float = 1e-3,
    chip: Chip | None = None,
) -> Diagnosis:
    """Evaluate whether the theory applies to a network on its training inputs, before any training.

    Args:
        ansatz: The network.
        X: Training inputs of shape (n, features), or (n,) for one feature.
        Y: Labels of shape (n,), by default zeros. Only the steps to the target depend on them.
        eta0: The learning rate η0. "auto" is ``1 / (λ_min + λ_max)``.
        target_loss: The loss ``‖f(X) - Y‖² / 2n`` to reach, as a fraction of the prior variance.
        chip: A chip whose calibrated noise acts on the circuit.

    Returns:
        The sizes of the light cones, the usable learning rates, the theorems' hypotheses and any obstacles.

    Example:
        >>> diagnosis = qg.diagnose(qg.brick_wall(8, 2), [0.0, 2.0])
        >>> diagnosis.max_width, diagnosis.findings
        (2, [])
    """
    if Y is None:
        Y = np.zeros((len(ansatz.inputs(X)), ansatz.outputs.output_count))
    return diagnose_process(ansatz, build_gaussian_process(ansatz, X, Y, eta0=eta0, chip=chip), target_loss)


@dataclass(frozen=True)
class Trend:
    """The scaling of a circuit family with its width.

    Attributes:
        diagnoses: The diagnosis at each width.
        exponents: The fitted power of the width, for "N" and for each theorem's hypothesis. A quantity with a
            negative one vanishes.
        findings: A sentence for each obstacle to the theory.

    Example:
        >>> trend = qg.trend(lambda qubits: qg.ladder(qubits, 2), [3, 4], [0.0, 2.0])
        >>> trend.findings[0]
        'Global cones: the widest light cone grows in proportion to the width.'
    """

    diagnoses: list[Diagnosis]
    exponents: dict[str, float]
    findings: list[str]


def fit_trend(diagnoses: list[Diagnosis]) -> Trend:
    """Fit a ``Trend`` to ``diagnoses`` at two or more different widths."""
    log_widths = np.log([diagnosis.qubits for diagnosis in diagnoses])
    if len(set(log_widths)) < 2:
        raise InputError(
            f"a trend needs at least two different widths, got {[diagnosis.qubits for diagnosis in diagnoses]}"
        )

    def fit_exponent(values: Sequence[float]) -> float:
        return float(stats.linregress(log_widths, np.log(values)).slope)

    theorems = list(diagnoses[0].hypotheses)
    exponents = {"N": fit_exponent([diagnosis.normalization for diagnosis in diagnoses])}
    exponents |= {name: fit_exponent([diagnosis.hypotheses[name] for diagnosis in diagnoses]) for name in theorems}

    findings = []
    if fit_exponent([diagnosis.max_width for diagnosis in diagnoses]) > GLOBAL_CONE_EXPONENT:
        findings.append("Global cones: the widest light cone grows in proportion to the width.")
    gradients_per_weight = [
        diagnosis.normalization * (diagnosis.tangent_scale / diagnosis.parameters) ** 0.5 for diagnosis in diagnoses
    ]
    widest_diagnosis = max(diagnoses, key=lambda diagnosis: diagnosis.qubits)
    is_vanishing = max(exponents["N"], fit_exponent(gradients_per_weight)) < BARREN_EXPONENT
    if is_vanishing and widest_diagnosis.tangent_scale <= PLATEAU_MARGIN * widest_diagnosis.max_past:
        findings.append(f"Barren plateau: N(m) falls like m^{exponents['N']:.2f}, where shallow circuits give m^0.5.")
    failing_theorems = [theorem for theorem in theorems if exponents[theorem] >= 0]
    if failing_theorems:
        findings.append(f"The hypotheses of Theorems {', '.join(failing_theorems)} do not fall over these widths.")
    return Trend(diagnoses, exponents, findings)


def trend(family: Callable[[int], Ansatz], widths: Sequence[int], X: ArrayLike) -> Trend:
    """Fit the scaling of the theorems' hypotheses with the width of a circuit family.

    Each quantity is fitted by ``c · m^exponent``, by least squares on the logarithms.

    Args:
        family: A function from a number of qubits m to an ansatz.
        widths: At least two different numbers of qubits.
        X: Training inputs of shape (n, features), or (n,) for one feature.

    Returns:
        The diagnosis at each width, the fitted exponents and any obstacles.

    Example:
        >>> trend = qg.trend(lambda qubits: qg.from_layers([qg.Layer("Y" * qubits)], 1), [4, 16], [0.0])
        >>> round(trend.exponents["N"], 2), round(trend.exponents["3.14"], 2)
        (0.5, -0.5)
    """
    return fit_trend([diagnose(family(check_integer("widths", width)), X) for width in widths])
