"""The tables of a report, as data frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from qnngp_pl.audit.audit import Audit
from qnngp_pl.audit.noise_fit import PHASE_AXIS_NAMES
from qnngp_pl.evaluation.measured_kernel import MeasuredKernel
from qnngp_pl.evaluation.paired_test import Paired
from qnngp_pl.evaluation.results import TrainingFit
from qnngp_pl.report.results import PointResults, RunResults
from qnngp_pl.report.schema import encode_diagnosis
from qnngp_pl.statistics.intervals import Interval
from qnngp_pl.utils.files import Json

MAX_KERNEL_ROWS = 1024
"""The maximum row count of the kernel table, which bounds the report's size. ``run.kernel`` has every entry."""


def _build_inputs_table(run: RunResults) -> pd.DataFrame:
    dataset = run.dataset
    roles = (
        ["train"] * dataset.train_count
        + ["test"] * (len(dataset.rows) - dataset.train_count)
        + ["grid"] * dataset.grid_count
    )
    columns: dict[str, object] = {
        "ensemble mean": run.samples.mean(axis=0),
        "ensemble deviation": run.samples.std(axis=0, ddof=1),
    }
    if run.fits:
        fit = run.fit
        gp = fit.gaussian
        columns |= {
            "GP mean": gp.mean,
            "GP deviation": gp.deviation,
            "allowance for width": gp.allowance,
            "measurement deviation": np.sqrt(gp.measurement_variance),
        }
        columns |= {"ideal GP mean": run.ideal.mean, "ideal GP deviation": run.ideal.deviation} if run.ideal else {}
        effects = {
            "mean effect": fit.mean,
            "variance effect": fit.variance,
            "skewness": fit.skewness,
            "excess kurtosis": fit.kurtosis,
        }
        for name, interval in (effects | {"Wasserstein": fit.wasserstein.distance}).items():
            columns |= interval.columns(name)
        is_tested = ~np.isin(np.arange(len(dataset.y)), fit.untested)
        columns |= {
            "Wasserstein floor": fit.wasserstein.floor,
            "normality p": fit.marginal_normality,
            "tested": is_tested,
        }
    schema = dataset.schema
    index_columns = pd.DataFrame({"input": range(len(roles)), "role": roles})
    by_input = pd.concat([index_columns, pd.DataFrame(schema.decode_features(dataset.x))], axis=1)
    labels = {schema.label_names[0]: dataset.y}
    if dataset.output_count > 1:
        labels = {"output": np.resize(schema.label_names, len(dataset.y)), "label": dataset.y}
    by_output = by_input.loc[by_input.index.repeat(dataset.output_count)].reset_index(drop=True)
    return pd.concat([by_output, pd.DataFrame(labels), pd.DataFrame(columns)], axis=1)


def _build_fit_table(run: RunResults) -> pd.DataFrame:
    intervals = {f"share of samples in the {level:.0%} band": run.fit.coverage(level) for level in (0.68, 0.95)}
    intervals |= dict(zip(("fitted offset", "fitted scale", "fitted extra noise"), run.fit.adjustment, strict=True))
    if run.damping:
        intervals["fitted damping"] = run.damping
    for name, p_value in run.fit.p_values.items():
        intervals[f"p-value of infinite width, which no real network has: {name}"] = Interval(p_value, np.nan, np.nan)
    rows = [(name, *map(float, interval)) for name, interval in intervals.items()]
    return pd.DataFrame(rows, columns=["quantity", "estimate", "low", "high"])


def _build_verdicts_table(run: RunResults) -> pd.DataFrame:
    rows = [
        (step, *(fit.marginal if isinstance(fit, TrainingFit) else (fit.verdict, fit.reason)))
        for step, fit in run.fits.items()
    ]
    return pd.DataFrame(rows, columns=["step", "verdict", "reason"])


def _build_trajectory_table(paired: Paired) -> pd.DataFrame:
    rows = []
    for result in paired.stages:
        group = result.stage
        rows.append(
            {"stage": group.name, "movement": group.displacement}
            | result.estimate_systematic_error().columns("systematic")
            | {"tolerance": group.systematic_tolerance}
            | result.residual_std.columns("scatter")
            | {
                "predicted scatter": group.residual_variance**0.5,
                "finite width": group.width_error,
                "shots": group.training_noise_std,
            }
        )
    return pd.DataFrame(rows)


def _build_kernel_table(kernel: MeasuredKernel) -> pd.DataFrame:
    """Return the first ``MAX_KERNEL_ROWS`` kernel entries, starting with those between training inputs."""
    selected = slice(MAX_KERNEL_ROWS)
    input_indices, training_indices = np.indices(kernel.predicted.shape).reshape(2, -1)[:, selected]
    measured = Interval(*(part.ravel()[selected] for part in kernel.measured))
    columns = {
        "input": input_indices,
        "training input": training_indices,
        "predicted": kernel.predicted.ravel()[selected],
    }
    return pd.DataFrame(columns | measured.columns("measured"))


def _build_theory_table(run: RunResults) -> pd.DataFrame:
    # Unlike JSON, a table can show an infinite number of steps.
    stored = encode_diagnosis(run.diagnosis) | {"steps_to_target": run.diagnosis.steps_to_target}
    values = {name: value for name, value in stored.items() if not isinstance(value, list | dict)}
    values |= {f"hypothesis of Theorem {name}": value for name, value in run.diagnosis.hypotheses.items()}
    names = [name.replace("_", " ") for name in values]
    return pd.DataFrame({"quantity": names, "value": pd.Series(list(values.values()), dtype=object)})


def _build_chip_tables(audit: Audit) -> dict[str, pd.DataFrame]:
    couplers: dict[str, object] = {"coupler": [f"{a} and {b}" for a, b in audit.couplers]}
    for index, axis in enumerate(PHASE_AXIS_NAMES):
        couplers |= Interval(*(part[:, index] for part in audit.angles)).columns(axis)
    return {
        "chip": pd.DataFrame(
            [(finding.kind, finding.effect, finding.text) for finding in audit.findings],
            columns=["finding", "effect", "evidence"],
        ),
        "chip_jobs": audit.jobs,
        "qubits": pd.DataFrame({"qubit": audit.qubits} | audit.damping.columns("signal")),
        "couplers": pd.DataFrame(couplers),
    }


def build_run_tables(run: RunResults) -> dict[str, pd.DataFrame]:
    """Return the nonempty tables of ``run`` by name."""
    tables = {}
    if scores := run.summary["scores"]:
        rows = [(name, model["score"], model["error"]) for name, model in scores["models"].items()]
        tables["scores"] = pd.DataFrame(rows, columns=["model", scores["metric"], "standard error"])
    if run.paired:
        tables["rivals"] = pd.DataFrame(
            [
                (alternative.name, alternative.forecast, alternative.distance, alternative.gap, alternative.excluded)
                for alternative in run.paired.rivals
            ],
            columns=["name", "forecast", "distance", "gap", "excluded"],
        )
        tables["course"] = _build_trajectory_table(run.paired)
    if run.kernel:
        tables["kernel"] = _build_kernel_table(run.kernel)
    if run.fits:
        tables["fit"] = _build_fit_table(run)
        tables["verdicts"] = _build_verdicts_table(run)
        tables["bounds"] = pd.DataFrame(
            [
                (check.claim, check.quantity, check.measured, check.bound, check.constants, check.holds)
                for check in run.bounds
            ],
            columns=["claim", "quantity", "measured", "bound", "constants", "holds"],
        )
    if run.audit:
        tables |= _build_chip_tables(run.audit)
    tables["jobs"] = run.jobs
    tables["theory"] = _build_theory_table(run)
    tables["inputs"] = _build_inputs_table(run)
    for table_name, records in (("steps", run.history), ("tracking", run.tracked)):
        means = {name.replace("_", " "): values.mean(axis=1) for name, values in records.items()}
        tables[table_name] = pd.DataFrame(means).rename_axis("step").reset_index()
    return {name: table for name, table in tables.items() if len(table)}


def _build_point_row(run: RunResults) -> Json:
    row = {
        name.replace("_", " "): run.summary[name]
        for name in ("verdict", "executions", "slack", "train_rmse", "test_rmse")
    }
    if scores := run.summary["scores"]:
        row[scores["metric"]] = scores["models"]["ensemble mean"]["score"]
    if run.audit:
        row["chip verdict"] = run.audit.verdict
    if run.paired:
        final_fit = run.paired.stages[-1]
        row |= final_fit.width_error.columns("error of finite width") | {
            "predicted error of finite width": final_fit.stage.width_error
        }
    row["N(m)"] = run.diagnosis.normalization
    if run.fits:
        for name, effect in (("mean", run.fit.mean), ("variance", run.fit.variance)):
            largest_index = np.abs(effect.estimate).argmax()
            row |= Interval(*(part[largest_index] for part in effect)).columns(f"largest {name} effect")
        prior_std = run.fit.gaussian.prior_scale.mean()
        row |= {
            "Wasserstein": run.fit.wasserstein.distance.estimate.mean() / prior_std,
            "Wasserstein floor": run.fit.wasserstein.floor.mean() / prior_std,
        }
    return row


def _format_swept_value(value: object) -> object:
    """Return a number unchanged, so that it can be plotted on an axis, and any other value as text."""
    if isinstance(value, int | float):
        return value
    return "" if value is None else str(value)


def build_sweep_tables(points: Sequence[PointResults]) -> dict[str, pd.DataFrame]:
    """Return the sweep's single table, "points", by name."""
    keys = dict.fromkeys(key for point in points for key in point.values)
    rows = [
        {key: _format_swept_value(point.values.get(key)) for key in keys}
        | _build_point_row(point.run)
        | {"folder": point.directory_name}
        for point in points
    ]
    return {"points": pd.DataFrame(rows)}
