"""The figure that compares a sweep's points.

A numeric swept key is the x axis, and points with equal values of the other keys form a curve. Without a numeric key,
or with more than ``MAX_CURVES`` curves, the x axis is categorical.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qnngp_pl.report.figures.style import (
    GRAY,
    SERIES_STYLES,
    add_figure_legend,
    apply_style,
    build_line_style,
    create_panels,
    set_log_x_axis,
)
from qnngp_pl.report.results import PointResults
from qnngp_pl.report.tables import build_sweep_tables
from qnngp_pl.utils.formatting import format_plot_label

SWEEP_FIGURE_NAME = "comparison"
"""The name of a sweep's only figure."""

PANELS = {
    "largest mean effect": "largest mean error (deviations)",
    "largest variance effect": "largest excess of variance",
    "Wasserstein": "Wasserstein-1 (prior deviations)",
    "error of finite width": "error of finite width, w",
    "train rmse": "RMS error on the training rows",
    "test rmse": "RMS error on the test rows",
}
"""The label of each panel's y axis, by the column of the sweep's table that it shows."""

REFERENCE_COLUMNS = {"Wasserstein": "Wasserstein floor", "error of finite width": "predicted error of finite width"}
"""The column that is drawn in gray as a reference, by the column that it accompanies."""

CAPTION = (
    "Each point's last step, with 95% intervals on the effects. The grey lines are the Wasserstein distance of "
    "true Gaussian draws, and the predicted error of finite width."
)
"""The text under the figure."""

MAX_CURVES = len(SERIES_STYLES)
"""The maximum number of curves per panel. More would repeat a style."""

LOG_AXIS_RATIO = 10
"""The ratio of the largest to the smallest x value from which the x axis is logarithmic."""


def _list_swept_keys(table: pd.DataFrame) -> list[str]:
    """Return the names of the columns with swept values, which precede the "verdict" column."""
    columns = list(table.columns)
    return columns[: columns.index("verdict")]


def _choose_x_key(table: pd.DataFrame, keys: list[str]) -> str | None:
    """Return the numeric key with the most distinct values, or None if no key is numeric."""
    numeric_keys = [key for key in keys if pd.api.types.is_numeric_dtype(table[key]) and table[key].dtype != bool]
    return max(numeric_keys, key=lambda key: table[key].nunique(), default=None)


def _format_point_label(point: pd.Series, keys: list[str]) -> str:
    """Return the values of ``keys`` at ``point``, such as "layers 3, policy exact", omitting unset keys."""
    parts = []
    for key in keys:
        if point[key] != "":
            short_key = key.rpartition(".")[2]
            parts.append(f"{short_key} {point[key]}")
    return format_plot_label(", ".join(parts))


def _compute_bar_lengths(points: pd.DataFrame, column: str) -> np.ndarray | None:
    """Return the error bar lengths of ``column`` in shape (2, points), or None if it has no intervals."""
    if f"{column} low" not in points:
        return None
    lower_errors = points[column] - points[f"{column} low"]
    upper_errors = points[f"{column} high"] - points[column]
    return np.abs([lower_errors, upper_errors])


def _draw_series(
    axis: Axes, x: pd.Series | np.ndarray, points: pd.DataFrame, column: str, label: str = "", is_curve: bool = True
) -> None:
    """Draw ``column`` of ``points``, unless it is missing or all NaN, as in a sweep without fits."""
    if column not in points or points[column].isna().all():
        return
    style: dict = {} if is_curve else {"linestyle": ""}
    axis.errorbar(x, points[column], _compute_bar_lengths(points, column), label=label or None, elinewidth=0.7, **style)
    if column in REFERENCE_COLUMNS:
        axis.plot(x, points[REFERENCE_COLUMNS[column]], **build_line_style(":", GRAY, marker="_"))


def _draw_curves(figure: Figure, axes: np.ndarray, table: pd.DataFrame, x_key: str) -> None:
    """Draw a curve along ``x_key`` for each label in every panel."""
    curves = list(table.sort_values(x_key).groupby("label", sort=False))
    x_values = table[x_key]
    is_logarithmic = x_values.min() > 0 and x_values.max() >= LOG_AXIS_RATIO * x_values.min()
    for axis, column in zip(axes, PANELS, strict=True):
        for label, points in curves:
            _draw_series(axis, points[x_key], points, column, label)
        if is_logarithmic:
            set_log_x_axis(axis, x_values)
    bottom_row = axes[-2:]
    for axis in bottom_row:
        axis.set_xlabel(format_plot_label(x_key))
    if len(curves) > 1:
        add_figure_legend(figure, axes[list(PANELS).index("train rmse")])


def _draw_categorical_points(axes: np.ndarray, table: pd.DataFrame, x_key: str | None) -> None:
    """Draw each point at its own labeled tick in every panel."""
    names = list(table["label"])
    if x_key is not None:
        names = [f"{label} {value}" for label, value in zip(names, table[x_key], strict=True)]
    positions = np.arange(len(table))
    for axis, column in zip(axes, PANELS, strict=True):
        _draw_series(axis, positions, table, column, is_curve=False)
        axis.set_xticks(positions, names, rotation=30, ha="right")


def build_sweep_figures(points: Sequence[PointResults]) -> dict[str, Figure]:
    """Return the sweep's single figure by name, with its caption as its label."""
    table = build_sweep_tables(points)["points"]
    keys = _list_swept_keys(table)
    x_key = _choose_x_key(table, keys)
    label_keys = [key for key in keys if key != x_key and table[key].nunique() > 1]
    table["label"] = [_format_point_label(point, label_keys) for _, point in table.iterrows()]
    with apply_style():
        figure, axes = create_panels(3, 2, sharex=True)
        if x_key is not None and table["label"].nunique() <= MAX_CURVES:
            _draw_curves(figure, axes, table, x_key)
        else:
            _draw_categorical_points(axes, table, x_key)
        for axis, y_label in zip(axes, PANELS.values(), strict=True):
            axis.set_ylabel(y_label)
        figure.set_label(CAPTION)
    return {SWEEP_FIGURE_NAME: figure}
