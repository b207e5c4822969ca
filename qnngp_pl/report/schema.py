"""The keys of ``qnngp plan --json`` and summary.json, and of the diagnosis that the plan shares with experiment.json.

Every key is a published format. None is derived from a field's name, so renaming or adding a field changes no file.
"""

import math
from typing import NotRequired, TypedDict

from qnngp_pl.theory.bounds.diagnosis import Diagnosis
from qnngp_pl.utils.files import Json, to_json_value


class RunPlan(TypedDict):
    """The plan of one run. Only a point of a sweep has ``values``, and only a single run has ``quota``."""

    values: NotRequired[Json]
    device: str
    paid: bool
    backend: str | None
    calibrated: str | None
    layout: list[int]
    side_by_side: int
    pieces: int
    largest_piece: int
    data: Json
    frequency: float | None
    networks: int
    steps: int
    outputs: int
    train: int
    test: int
    policy: str
    circuits_per_gradient: int
    circuits: float
    rows: float
    executions: float
    jobs: float
    qpu_seconds: float
    price: float
    max_qpu_seconds: float | None
    slack: float | None
    schedule: list[list[float]] | None
    measurement_shots: int | None
    literal_theorem: Json | None
    theory: Json
    power: Json | None
    can_agree: bool
    width: Json | None
    rivals: list[Json]
    quota: NotRequired[Json | None]


class SweepPlan(TypedDict):
    """The plan of a sweep: its costs are totals over the points, and the next three keys are maxima."""

    circuits: float
    executions: float
    jobs: float
    qpu_seconds: float
    price: float
    circuits_per_gradient: int
    slack: float
    paid: bool
    trend: Json | None
    points: list[RunPlan]
    quota: Json | None


class RunSummary(TypedDict):
    """A run's summary.json. Only a point of a sweep has ``values`` and ``folder``. NaN and infinity are None."""

    values: NotRequired[Json]
    folder: NotRequired[str]
    format_version: int
    verdict: str
    reason: str
    p_value: float | None
    chip_verdict: str | None
    chip_reason: str | None
    verdict_method: int
    earlier_verdicts: list[Json]
    width: Json | None
    rivals: list[Json]
    qubits: int
    networks: int
    steps: int
    executions: float
    stood_in: bool
    slack: float | None
    certified: bool
    train_rmse: float | None
    test_rmse: float | None
    scores: Json | None
    frequency: float | None
    outside_theorem: str | None
    ranges: Json
    findings: list[str]
    qpu_seconds: NotRequired[float | None]
    tariff: NotRequired[dict[str, float]]
    chip_findings: NotRequired[list[Json]]
    damping: NotRequired[dict[str, float]]
    regularised: NotRequired[Json]


class SweepSummary(TypedDict):
    """A sweep's summary.json. ``verdict`` and ``slack`` are the worst of the points', and ``executions`` their sum."""

    format_version: int
    verdict: str
    reason: str
    verdict_method: int
    executions: float
    stood_in: bool
    slack: float | None
    certified: bool
    trend: Json | None
    points: list[RunSummary]


def encode_diagnosis(diagnosis: Diagnosis) -> Json:
    """Return the published keys of ``diagnosis``, with null for an infinite value."""
    stored = {
        "qubits": diagnosis.qubits,
        "layers": diagnosis.layers,
        "parameters": diagnosis.parameters,
        "max_future": diagnosis.max_future,
        "max_past": diagnosis.max_past,
        "max_width": diagnosis.max_width,
        "normalization": diagnosis.normalization,
        "tangent_scale": diagnosis.tangent_scale,
        "eigenvalues": diagnosis.eigenvalues,
        "stable_rate": diagnosis.stable_rate,
        "theorem_rate": diagnosis.theorem_rate,
        "eta0": diagnosis.eta0,
        "steps_to_target": diagnosis.steps_to_target,
        "hypotheses": diagnosis.hypotheses,
        "exact_kernels": diagnosis.exact_kernels,
        "global_cone": diagnosis.global_cone,
        "findings": diagnosis.findings,
    }
    return dict(to_json_value(stored))


def decode_diagnosis(stored: Json) -> Diagnosis:
    """Return the diagnosis that ``encode_diagnosis`` wrote, ignoring unknown keys.

    A key that is added to the format needs a default here, since earlier runs do not have it.
    """
    return Diagnosis(
        qubits=stored["qubits"],
        layers=stored["layers"],
        parameters=stored["parameters"],
        max_future=stored["max_future"],
        max_past=stored["max_past"],
        max_width=stored["max_width"],
        normalization=stored["normalization"],
        tangent_scale=stored["tangent_scale"],
        eigenvalues=stored["eigenvalues"],
        stable_rate=stored["stable_rate"],
        theorem_rate=stored["theorem_rate"],
        eta0=stored["eta0"],
        steps_to_target=math.inf if stored["steps_to_target"] is None else stored["steps_to_target"],
        hypotheses=stored["hypotheses"],
        exact_kernels=stored["exact_kernels"],
        global_cone=stored["global_cone"],
        findings=stored["findings"],
    )
