"""The style of all figures: print size, and markers that differ in shape and lightness for grayscale printing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike

from qnngp_pl.statistics.intervals import Interval

FIGURE_WIDTH_INCHES = 7.0
"""The figure width in inches, equal to the text width of a two-column page."""

DARK = "#111111"
"""The main color, mostly for what was measured."""

BLUE = "#1f5fa8"
"""The second color, mostly for what the theory predicts."""

ORANGE = "#d9782d"
"""The third color, for a contrast or a fault. It is lighter than the blue."""

GREEN = "#6b9e78"
"""The color of a fourth series."""

PURPLE = "#7a4a8c"
"""The color of a fifth series."""

BAND_COLOR = "#cfdcec"
"""The fill color of a range, light enough for lines to be visible on it."""

GRAY = "#9a9a9a"
"""The color of reference lines and backgrounds."""

SERIES_STYLES = cycler(
    color=[DARK, BLUE, ORANGE, GREEN, PURPLE, GRAY],
    marker=["o", "s", "^", "D", "v", "x"],
    linestyle=["-", "--", "-.", ":", "-", "--"],
)
"""The default style cycle of successive series."""

MAX_LABELED_VALUES = 6
"""The maximum number of values with individual ticks on a logarithmic axis. More overlap in a half-width panel."""

RC_PARAMS = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": SERIES_STYLES,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "svg.hashsalt": "qnngp",  # the same element ids in every rendering
    "text.usetex": False,
}
"""The Matplotlib settings of all figures, with fonts sized for print at ``FIGURE_WIDTH_INCHES``."""


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply ``RC_PARAMS`` within the block, and restore the user's settings after it."""
    with mpl.rc_context(RC_PARAMS):  # type: ignore[arg-type]
        yield


def create_panels(row_count: int, column_count: int, height: float = 2.5, **options: Any) -> tuple[Figure, np.ndarray]:
    """Return a full-width figure and its axes as a flat array in row-major order.

    Args:
        row_count: The number of panel rows.
        column_count: The number of panels per row.
        height: The height of one row, in inches.
        **options: Passed to ``Figure.subplots``.
    """
    figure = Figure((FIGURE_WIDTH_INCHES, height * row_count), layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False, **options)
    return figure, axes.ravel()


def build_line_style(style: str = "-", color: str = DARK, **options: Any) -> dict[str, Any]:
    """Return ``Axes.plot`` keywords for a line without markers, updated with ``options``."""
    return {"linestyle": style, "color": color, "marker": ""} | options


def build_marker_style(marker: str = "o", color: str = DARK, **options: Any) -> dict[str, Any]:
    """Return ``Axes.plot`` keywords for markers without a line, updated with ``options``."""
    return {"linestyle": "", "color": color, "marker": marker} | options


def add_figure_legend(figure: Figure, axis: Axes, column_count: int = 3) -> None:
    """Add the legend entries of ``axis`` below ``figure``."""
    handles, labels = axis.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=column_count)


def compute_error_bars(interval: Interval) -> np.ndarray:
    """Return the nonnegative bar lengths below and above each estimate, in shape (2, ...)."""
    lower_errors = interval.estimate - interval.low
    upper_errors = interval.high - interval.estimate
    return np.maximum([lower_errors, upper_errors], 0)


def set_log_x_axis(axis: Axes, values: ArrayLike) -> None:
    """Make the x axis logarithmic, with a tick at each of ``values`` if at most ``MAX_LABELED_VALUES`` are distinct."""
    axis.set_xscale("log")
    axis.tick_params("x", which="minor", bottom=False, labelbottom=False)
    ticks = np.unique(values)
    if len(ticks) <= MAX_LABELED_VALUES:
        axis.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
