"""The figure of the scores on the test rows. The docstring of its plotting function is its caption."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qnngp_pl.estimators.classification import decode_classes
from qnngp_pl.report.figures.style import BLUE, DARK, GRAY, build_line_style, build_marker_style, create_panels
from qnngp_pl.report.results import RunResults
from qnngp_pl.utils.formatting import format_plot_label

MAX_LABELED_CLASSES = 12
MIN_DRAWN_SCORE = -1


def _draw_confusion(axis: Axes, classes: list[str], labels: np.ndarray, predictions: np.ndarray) -> None:
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (decode_classes(labels), decode_classes(predictions)), 1)
    axis.imshow(counts, cmap="Blues", vmin=0, vmax=1.6 * counts.max(), aspect="auto")
    axis.set(xlabel="predicted class", ylabel="true class")
    axis.grid(False)
    if len(classes) <= MAX_LABELED_CLASSES:
        names = list(map(format_plot_label, classes))
        axis.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axis.set_yticks(range(len(names)), names)
        for (row, column), count in np.ndenumerate(counts):
            axis.text(column, row, str(count), ha="center", va="center", color=DARK)


def _draw_regression(axis: Axes, names: list[str], labels: np.ndarray, predictions: np.ndarray) -> None:
    name = format_plot_label(names[0])
    if len(names) > 1:
        name = "standardised labels"
        labels, predictions = ((values - labels.mean(axis=0)) / labels.std(axis=0) for values in (labels, predictions))
    axis.plot(labels.ravel(), predictions.ravel(), **build_marker_style(markersize=2.5))
    axis.axline((labels.mean(), labels.mean()), slope=1, **build_line_style("-", BLUE))
    axis.set(xlabel=name, ylabel="ensemble mean")


def plot_scores(run: RunResults) -> Figure:
    """The test rows.

    Left: the ensemble's mean against their labels. Right: each model's score, with its standard error. The classical
    models are scikit-learn's, on the same training rows. The matched RBF kernel has the networks' length scale and
    ridge, and the constant is the mean or commonest class. A score below -1 is drawn there.
    """
    dataset = run.dataset
    test_rows = slice(dataset.train_count, len(dataset.rows))
    labels = dataset.row_labels[test_rows]
    predictions = run.samples.mean(axis=0).reshape(-1, dataset.output_count)[test_rows]
    figure, (left, right) = create_panels(1, 2, 2.6)
    if dataset.schema.classes:
        _draw_confusion(left, dataset.schema.classes, labels, predictions)
    else:
        _draw_regression(left, dataset.schema.targets, labels, predictions)

    models = run.summary["scores"]["models"]
    values, errors = (np.array([model[key] for model in models.values()]) for key in ("score", "error"))
    values, errors = values.clip(MIN_DRAWN_SCORE), np.where(values < MIN_DRAWN_SCORE, 0, errors)
    right.errorbar(values, range(len(models)), xerr=errors, **build_marker_style("o", BLUE, ecolor=GRAY))
    right.set_yticks(range(len(models)), list(models))
    right.set(xlabel=run.summary["scores"]["metric"], ylim=(len(models) - 0.5, -0.5))
    return figure
