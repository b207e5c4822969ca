"""Plans and summaries as lines of plain text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from qnngp_pl.evaluation.model_comparison import describe_unexcluded_models
from qnngp_pl.report.schema import RunPlan, SweepPlan
from qnngp_pl.theory.finite_width import Width
from qnngp_pl.utils.files import Json
from qnngp_pl.utils.formatting import format_count

type Row = tuple[str, str]
"""One output line: the name in the first column, and the text."""


def _format_notes(findings: Sequence[str]) -> Iterator[Row]:
    return (("Note", finding) for finding in findings)


def _format_time_and_price(cost: Mapping[str, Any]) -> str:
    return f"{format_count(cost['qpu_seconds'])} QPU seconds, ${format_count(cost['price'])}"


def _format_variance_ratio(variance_ratio: float | None) -> str:
    return "unbounded" if variance_ratio is None else f"{variance_ratio:.2g}"


def _format_cost(plan: RunPlan | SweepPlan) -> str:
    if not plan["executions"]:
        return "exact values, no shots"
    counts_text = f"{format_count(plan['circuits'])} circuits, {format_count(plan['executions'])} executions"
    condition = "" if plan["paid"] else "a QPU would need "
    return f"{counts_text}; {condition}{format_count(plan['jobs'])} jobs, {_format_time_and_price(plan)}"


def _format_quota_rows(plan: RunPlan | SweepPlan) -> Iterator[Row]:
    quota = plan["quota"]
    if quota is None:
        return
    if quota["seconds"] is not None:
        warning = ", which is too little for this plan" if quota["seconds"] < plan["qpu_seconds"] else ""
        yield ("Quota", f"{quota['seconds']:.0f} QPU seconds left{warning}")
    elif quota["units"] is not None:
        yield ("Quota", f"{quota['units']:.3g} resource units left; the first job will show what they buy")
    else:
        yield ("Quota", "the instance has no limit, so only the cap bounds the cost")


def _format_swept_values(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in point["values"].items())


def describe_ranges(ranges: dict[str, list[float]]) -> str:
    """Return the minimum and maximum of each column in ``ranges`` as text."""
    return "; ".join(f"{name} from {low:.10g} to {high:.10g}" for name, (low, high) in ranges.items())


def _format_trend_rows(trend: Json | None) -> Iterator[Row]:
    if not trend:
        return
    powers = {name: f"m^{exponent:.2f}" for name, exponent in trend["exponents"].items()}
    growth = f"N(m) goes like {powers.pop('N')} with the width m."
    hypothesis_powers = ", ".join(f"{power} for Theorem {name}" for name, power in powers.items())
    yield ("Trend", f"{growth} The hypotheses, which should vanish, go like {hypothesis_powers}")
    yield from _format_notes(trend["findings"])


def _format_disconnected_circuit_rows(plan: RunPlan) -> Iterator[Row]:
    if plan["pieces"] > 1:
        yield (
            "Note",
            f"The circuit falls apart into {plan['pieces']} independent circuits of at most {plan['largest_piece']} "
            "qubits, so its output is a plain sum of independent terms. More layers, or a chain, would join them.",
        )


def _format_sweep_plan_rows(plan: SweepPlan) -> Iterator[Row]:
    points = plan["points"]
    for ranges in dict.fromkeys(describe_ranges(point["data"]["ranges"]) for point in points):
        yield ("Data", ranges)
    yield from _format_notes(list(dict.fromkeys(note for point in points for note in point["data"]["notes"])))
    for point in points:
        tiling_text = f", with {point['side_by_side']} networks side by side" if point["side_by_side"] > 1 else ""
        yield ("Point", f"{_format_swept_values(point)}: {_format_cost(point)}{tiling_text}")
        yield from _format_disconnected_circuit_rows(point)
        yield from _format_power_rows(point)
        yield from _format_notes(point["theory"]["findings"])
    yield from _format_trend_rows(plan["trend"])
    yield ("Total", _format_cost(plan))
    yield from _format_quota_rows(plan)


def _format_theory_rows(theory: Json) -> Iterator[Row]:
    kind = "exact" if theory["exact_kernels"] else "sampled"
    scales = f"N(m) = {theory['normalization']:.4g}, N_K = {theory['tangent_scale']:.4g}"
    eigenvalues = theory["eigenvalues"]
    eigenvalue_range = f"λ from {eigenvalues[0]:.3g} to {eigenvalues[-1]:.3g}"
    yield ("Kernel", f"{kind}; {scales}, {eigenvalue_range}")
    steps = theory["steps_to_target"]
    convergence_text = "never reaches" if steps is None else f"takes {format_count(steps)} steps to reach"
    rates = f"eta0 = {theory['eta0']:.3g}, stable below {theory['stable_rate']:.3g}"
    yield ("Learning rate", f"{rates}; the loss {convergence_text} 0.001")
    values = ", ".join(f"{name}: {value:.2g}" for name, value in theory["hypotheses"].items())
    yield ("Hypotheses", f"{values} (limits in the width: sweep it for their trend)")


def _format_count_range(counts: Sequence[float]) -> str:
    return (
        format_count(counts[0])
        if min(counts) == max(counts)
        else f"{format_count(min(counts))} to {format_count(max(counts))}"
    )


def _format_shot_rows(plan: RunPlan) -> Iterator[Row]:
    if plan["schedule"]:
        residual, jacobian = map(_format_count_range, zip(*plan["schedule"], strict=True))
        shots = f"{residual} per output, {jacobian} per shifted circuit"
        yield ("Shots", f"{plan['policy']}: {shots}; slack forecast {_format_variance_ratio(plan['slack'])}")
    elif plan["slack"]:
        yield ("Shots", "the theorem at slack 1, following each network's loss; the cost is a forecast")
    if plan["measurement_shots"]:
        yield ("Judged on", f"{format_count(plan['measurement_shots'])} shots per output")
    cap = f" (cap {plan['max_qpu_seconds']:g} s)" if plan["max_qpu_seconds"] else ""
    yield ("Cost", _format_cost(plan) + cap)
    yield from _format_quota_rows(plan)
    if theorem_cost := plan["literal_theorem"]:
        yield (
            "At slack 1",
            f"{format_count(theorem_cost['executions'])} executions, {_format_time_and_price(theorem_cost)}",
        )


def _format_width_rows(width: Json | None) -> Iterator[Row]:
    if width:
        yield ("Width", Width(width["qubits"], width["error"], width["gp_deviation"], width["limitation"]).describe())


def _format_alternative_model_rows(alternatives: Sequence[Json], key: str) -> Iterator[Row]:
    """Yield the row of alternative models, showing the value under ``key``: "forecast" or "distance"."""
    if alternatives:
        verb = "should lose" if key == "forecast" else "lose"
        distances = "; ".join(f"{alternative['name']}, {alternative[key]:.0f}" for alternative in alternatives)
        yield ("Rivals", f"{verb} by this many deviations: {distances}")


def _format_power_rows(plan: RunPlan) -> Iterator[Row]:
    power = plan["power"]
    if not power:
        return
    yield from _format_width_rows(plan["width"])
    if required_network_count := power["networks_for_verdict"]:
        expected_verdict = "can agree" if plan["can_agree"] else "will probably be inconclusive"
        yield (
            "Power",
            f"a verdict needs about {required_network_count} networks, so the right theory {expected_verdict}",
        )
    else:
        remedy = "more measurement shots"
        if plan["width"] and not plan["width"]["is_enough"]:
            remedy = "another circuit" if plan["width"]["limitation"] else "more qubits"
        yield ("Power", f"no number of networks can agree without {remedy}")
    yield from _format_alternative_model_rows(plan["rivals"], "forecast")
    if unexcluded_names := [alternative["name"] for alternative in plan["rivals"] if not alternative["excluded"]]:
        yield ("Note", describe_unexcluded_models(unexcluded_names))
    if not plan["rivals"]:
        yield ("Detects", f"{power['mean']:.2f} deviations in a mean and {power['variance']:.0%} in a variance")
    if not plan["rivals"] and (untested_count := power["untested_inputs"]):
        yield (
            "Note",
            f"Shot noise will dominate the marginal test at {untested_count} inputs. "
            "More measurement shots would help.",
        )


def _format_frequency_rows(frequency: float | None) -> Iterator[Row]:
    if frequency:
        yield ("Frequency", f"{frequency:g}, by the leave-one-out error on the training rows")


def format_plan_rows(plan: Json) -> Iterator[Row]:
    """Return the rows that ``qnngp plan`` prints for a run or a sweep."""
    return (
        _format_sweep_plan_rows(cast(SweepPlan, plan))
        if "points" in plan
        else _format_run_plan_rows(cast(RunPlan, plan))
    )


def _format_run_plan_rows(plan: RunPlan) -> Iterator[Row]:
    theory = plan["theory"]
    chip = f", with {plan['backend']} as calibrated on {plan['calibrated']:.10}" if plan["backend"] else ""
    yield ("Device", plan["device"] + chip)
    if plan["data"]["ranges"]:
        yield ("Data", describe_ranges(plan["data"]["ranges"]))
    size = f"{theory['qubits']} qubits, {theory['layers']} layers, {theory['parameters']} weights"
    connectivity = "connected" if plan["pieces"] == 1 else f"in {plan['pieces']} pieces"
    yield ("Circuit", f"{size}, {connectivity}; {plan['circuits_per_gradient']} circuits per gradient and input")
    if plan["side_by_side"] > 1:
        yield ("Side by side", f"{plan['side_by_side']} networks share each shot, with idle qubits between them")
    yield from _format_disconnected_circuit_rows(plan)
    yield (
        "Cones",
        f"|M| = {theory['max_future']}, |N| = {theory['max_past']}, up to {theory['max_width']} qubits wide",
    )
    inputs = f"{plan['train']} training and {plan['test']} test inputs"
    outputs = f", with {plan['outputs']} outputs that share their shots" if plan["outputs"] > 1 else ""
    yield ("Ensemble", f"{plan['networks']} networks, {plan['steps']} steps, {inputs}{outputs}")
    yield from _format_frequency_rows(plan["frequency"])
    yield from _format_theory_rows(theory)
    yield from _format_shot_rows(plan)
    yield from _format_power_rows(plan)
    yield from _format_notes([*theory["findings"], *plan["data"]["notes"]])


def _format_certification(summary: Json) -> str:
    if "regularised" in summary:
        return f"{'' if summary['certified'] else 'not '}certified to meet the Polyak-Łojasiewicz inequality"
    if summary["certified"]:
        return "certified: every gradient's variance was within the theorem's bound, which says nothing of the fit"
    return "not certified: the theorem's conditions were not all met, so it promises nothing here"


def _format_usage_rows(summary: Json) -> Iterator[Row]:
    if summary["executions"]:
        text = f"{format_count(summary['executions'])} executions"
        if summary.get("steps") != 0:
            text += f", slack {_format_variance_ratio(summary['slack'])}, {_format_certification(summary)}"
        if summary["stood_in"]:
            text += ". Above 256 shots per circuit, fewer real shots stood in, with the same mean and covariance"
        yield ("Shots", text)
    if "qpu_seconds" in summary:
        used_seconds = summary["qpu_seconds"]
        pending = "not all reported yet; run the config again later"
        yield ("QPU time", pending if used_seconds is None else f"{used_seconds:g} seconds, as reported by IBM")
    if (cost_model := summary.get("tariff")) and cost_model["bills"]:
        per_row = f"{1000 * cost_model['per_row']:.2f} ± {1000 * cost_model['per_row_error']:.2f} ms per row"
        shots = f"{cost_model['execution_factor']:.2f} times IBM's estimate per shot"
        yield (
            "Tariff",
            f"{cost_model['per_job']:.1f} s per job, {per_row} and {shots}, fitted to {cost_model['bills']} jobs",
        )


def _format_score(model: Json) -> str:
    """Return a model's score with its standard error. Below -1, the size of R² reflects only the data's units."""
    if model["score"] < -1:
        return "below -1"
    return f"{model['score']:.3f} ± {model['error']:.3f}"


def _format_score_rows(scores: Json | None) -> Iterator[Row]:
    if not scores:
        return
    models = "; ".join(f"{name} {_format_score(model)}" for name, model in scores["models"].items())
    yield (scores["metric"].capitalize(), f"on {scores['rows']} test rows: {models}")
    if "label_coverage" in scores:
        yield ("Labels", f"{scores['label_coverage']:.0%} of the test labels lie within their 95% intervals")


def format_summary_rows(summary: Json) -> Iterator[Row]:
    """Yield the summary rows that ``qnngp run`` prints and the report starts with."""
    yield ("Verdict", f"{summary['verdict']}. {summary['reason']}")
    if summary.get("chip_verdict"):
        yield ("Chip", f"{summary['chip_verdict']}. {summary['chip_reason']}")
    for archived in summary.get("earlier_verdicts", ()):
        earlier_text = f"{archived['verdict']}, on {archived['networks']} networks, by method {archived['method']}"
        yield ("Earlier verdict", f"{earlier_text}. {archived['reason']}")
    for point in summary.get("points", ()):
        earlier_suffix = "".join(f" (earlier: {archived['verdict']})" for archived in point["earlier_verdicts"])
        yield ("Point", f"{_format_swept_values(point)}: {point['verdict']}{earlier_suffix}")
    yield from _format_alternative_model_rows(summary.get("rivals", ()), "distance")
    if summary.get("width") and summary["width"]["is_enough"]:
        yield from _format_width_rows(summary["width"])
    yield from _format_trend_rows(summary.get("trend"))
    if summary.get("ranges"):
        yield ("Data", describe_ranges(summary["ranges"]))
    if "train_rmse" in summary:
        errors = f"{summary['train_rmse']:.3g} on the training rows"
        if summary["test_rmse"] is not None:
            errors += f", {summary['test_rmse']:.3g} on the test rows"
        yield ("Error", f"the ensemble's mean is off by {errors} (RMS, in the data's units)")
    yield from _format_score_rows(summary.get("scores"))
    yield from _format_frequency_rows(summary.get("frequency"))
    yield from _format_usage_rows(summary)
    if damping := summary.get("damping"):
        fitted = f"{damping['estimate']:.3f} ({damping['low']:.3f} to {damping['high']:.3f})"
        yield ("Damping", f"{fitted} of the ideal output; the calibration predicts {damping['calibration']:.3f}")
    yield from _format_notes(summary.get("findings", ()))


def format_comparison_rows(steps: Sequence[Json]) -> Iterator[Row]:
    """Yield a row for each record in ``steps``, the result of ``Run.compare``."""
    for record in steps:
        distance = f"the networks lie {record['distance']:.3f} prior deviations from their twins"
        yield (f"Step {record['step']}", f"{distance}, where independent shots alone give {record['shots alone']:.3f}")
