"""The rows that a run uses, and the conversion between data units and network units."""

from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from qnngp_pl.data.schema import Schema
from qnngp_pl.estimators.classification import decode_classes
from qnngp_pl.statistics.gaussian import Gaussian, PerInput
from qnngp_pl.utils.columns import CONSTANT_TOLERANCE
from qnngp_pl.utils.files import Json
from qnngp_pl.utils.formatting import format_names


@dataclass(frozen=True, eq=False)
class Dataset:
    """The selected rows with their scaling.

    Attributes:
        rows: The inputs and then one label per output, in data units. Categories and classes are 0/1 columns.
        train_count: The number of training rows, which come first.
        grid_count: The number of additional evenly spaced inputs without labels.
        x_offset: The offset of each input column. The network's input is ``(x - x_offset) / x_unit``.
        x_unit: The scale of each input column.
        y_offset: The offset of the labels. A network output f is ``y_offset + y_unit · f`` in data units.
        y_unit: The positive scale of the labels: a number, or an array if there are several outputs.
        schema: The names and types of the columns.
    """

    rows: np.ndarray
    train_count: int
    grid_count: int
    x_offset: np.ndarray
    x_unit: np.ndarray
    y_offset: PerInput
    y_unit: PerInput
    schema: Schema

    @property
    def output_count(self) -> int:
        """The number of labels in a row."""
        return self.rows.shape[1] - len(self.x_unit)

    @property
    def x(self) -> np.ndarray:
        """All tested inputs in data units: the rows, then the grid."""
        features = self.rows[:, : -self.output_count]
        return np.vstack([features, np.linspace(features.min(axis=0), features.max(axis=0), self.grid_count)])

    @property
    def row_labels(self) -> np.ndarray:
        """The labels of ``rows``, in shape (row_count, output_count)."""
        return self.rows[:, -self.output_count :]

    @property
    def y(self) -> np.ndarray:
        """The labels at all of ``x``, flattened in input-major order, with NaN on the grid."""
        return np.append(self.row_labels, np.full(self.grid_count * self.output_count, np.nan))

    @property
    def labels(self) -> np.ndarray:
        """The training labels in network units, flattened in input-major order."""
        return ((self.row_labels[: self.train_count] - self.y_offset) / self.y_unit).ravel()

    def get_class_names(self, outputs: np.ndarray) -> list[str]:
        """Return the class name for each row of ``outputs``, which are in data units."""
        return [self.schema.classes[index] for index in decode_classes(outputs)]

    def describe_extrapolation(self, x: np.ndarray, description: str) -> list[str]:
        """Return a note that refers to ``x`` as ``description`` if any of it is outside the training range."""
        training_inputs = self.x[: self.train_count]
        lower, upper = training_inputs.min(axis=0), training_inputs.max(axis=0)
        tolerance = CONSTANT_TOLERANCE * np.abs(upper)
        is_outside = (x < lower - tolerance) | (x > upper + tolerance)
        names = list(dict.fromkeys(compress(self.schema.input_features, is_outside.any(axis=0))))
        note = (
            f"{is_outside.any(axis=1).sum()} of {len(x)} {description} lie outside the training range of "
            f"{format_names(names)}, so the networks extrapolate there."
        )
        return [note] if names else []

    def scale_inputs(self, x: np.ndarray) -> np.ndarray:
        """Convert the inputs ``x`` from data units to network units."""
        return (x - self.x_offset) / self.x_unit

    def _get_label_scale(self, value_count: int) -> tuple[PerInput, PerInput]:
        if self.output_count == 1:
            return self.y_offset, self.y_unit
        return np.resize(self.y_offset, value_count), np.resize(self.y_unit, value_count)

    def unscale_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Convert ``outputs``, with a last axis of inputs times outputs, from network units to data units."""
        offset, unit = self._get_label_scale(outputs.shape[-1])
        return offset + unit * outputs

    def unscale_gaussian[AnyGaussian: Gaussian](self, gaussian: AnyGaussian, shift: PerInput = 0.0) -> AnyGaussian:
        """Add ``shift`` to the mean of ``gaussian``, and convert it from network units to data units."""
        offset, unit = self._get_label_scale(len(gaussian.mean))
        return gaussian.rescaled(offset + unit * shift, unit)  # type: ignore[return-value]

    def reshape_by_output(self, values: np.ndarray) -> np.ndarray:
        """Split the last axis of ``values`` into (input_count, output_count) if there are several outputs."""
        return values if self.output_count == 1 else values.reshape(*values.shape[:-1], -1, self.output_count)

    def to_json(self) -> Json:
        """Return the dataset as stored in a run directory."""
        return {
            "rows": self.rows.tolist(),
            "train": int(self.train_count),
            "grid": self.grid_count,
            "x_offset": self.x_offset.tolist(),
            "x_unit": self.x_unit.tolist(),
            "y_offset": np.asarray(self.y_offset).tolist(),
            "y_unit": np.asarray(self.y_unit).tolist(),
            "schema": self.schema.to_json(),
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        """Deserialize the result of ``to_json``."""
        # Each of these is one number, or a list with one number for each output.
        y_offset, y_unit = stored["y_offset"], stored["y_unit"]
        return cls(
            rows=np.array(stored["rows"]),
            train_count=stored["train"],
            grid_count=stored["grid"],
            x_offset=np.array(stored["x_offset"]),
            x_unit=np.array(stored["x_unit"]),
            y_offset=np.array(y_offset) if isinstance(y_offset, list) else y_offset,
            y_unit=np.array(y_unit) if isinstance(y_unit, list) else y_unit,
            schema=Schema.from_json(stored["schema"]),
        )


class DataNotes(NamedTuple):
    """A summary of a data file for the user to review before a run.

    Attributes:
        ranges: The minimum and maximum of each numeric column in use, over the whole file.
        notes: Messages on excluded rows and columns, dates, classes, outliers and test rows out of range.
    """

    ranges: dict[str, list[float]]
    notes: list[str]

    def to_json(self) -> Json:
        """Return the ranges and notes as JSON values."""
        return {"ranges": self.ranges, "notes": self.notes}
