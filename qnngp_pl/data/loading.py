"""Loading of the dataset that a config's ``data`` section specifies."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qnngp_pl import limits
from qnngp_pl.config.sections import DataConfig
from qnngp_pl.data import dates
from qnngp_pl.data.dataset import DataNotes, Dataset
from qnngp_pl.data.numbers import CellTable, format_lines
from qnngp_pl.data.readers import read_cells
from qnngp_pl.data.schema import Schema
from qnngp_pl.data.schema_inference import find_exclusion_reason, infer_schema, remove_unused_names
from qnngp_pl.data.splitting import select_split_rows
from qnngp_pl.data.validation import check_no_summary_rows, describe_outliers
from qnngp_pl.estimators.classification import compute_class_scores, decode_classes
from qnngp_pl.exceptions import InputError
from qnngp_pl.optimization.losses import SquaredLoss
from qnngp_pl.utils.columns import find_column_indices, is_constant
from qnngp_pl.utils.formatting import format_names

DEFAULT_TEST_ROWS = 40
DEFAULT_TRAINING_FRACTION = 0.8

MAX_SCALED_ROUNDING = 1e-6
"""The largest range, in the network's units, that the rounding error of a constant column may have."""


def _read_training_cells(data_config: DataConfig, directory: Path) -> tuple[CellTable, list[str]]:
    """Read the features and then the targets, with notes on the columns that were chosen."""
    names = [*(data_config.features or ()), *data_config.targets]
    if len(set(names)) < len(names):
        raise InputError(f"features and target must be different columns, got {format_names(names)}")
    path = directory / data_config.file
    cells, notes = read_cells(path, names, data_config.sheet, include_other_columns=data_config.features is None)
    if data_config.features is not None:
        return cells, notes
    other_names = cells.names[: -len(names)]
    if not other_names:
        raise InputError(f"{data_config.file} has no named column besides the target")
    categorical = {
        other_names[index] for name in data_config.categories or () for index in find_column_indices(name, other_names)
    }
    names_by_reason = defaultdict(list)
    for name in other_names:
        reason = None if name in categorical else find_exclusion_reason(cells.select_columns([name]))
        names_by_reason[reason].append(name)
    features = names_by_reason.pop(None, other_names)
    notes.append(f"The features are {format_names(features)}.")
    if features is not other_names:
        for reason, excluded in names_by_reason.items():
            notes[-1] += f" Left out, since it {reason}: {format_names(excluded)}."
    return cells.select_columns([*features, *names]), notes


def _parse_table(cells: CellTable, schema: Schema, data_config: DataConfig) -> tuple[np.ndarray, DataNotes]:
    """Parse a file's complete rows, and screen its numeric columns."""
    table = schema.parse_table(cells, data_config.decimal)
    numeric = schema.select_numeric_columns(cells)
    column_names = [*schema.input_features, *schema.targets]
    values = table[:, [column_names.index(name) for name in numeric.names]]
    # A total includes the rows that have a missing value in another column.
    check_no_summary_rows(numeric, values, has_row_labels=bool(schema.categories))
    notes = list(describe_outliers(numeric, values))

    is_complete = ~np.isnan(table).any(axis=1)
    if incomplete_lines := cells.select_rows(~is_complete).lines:
        summary = f"{len(incomplete_lines)} of {len(table)} rows have a missing value: {format_lines(incomplete_lines)}"
        if not is_complete.any():
            schema.check_complete(cells, table, f". {summary}. List data.features without the incomplete columns")
        if not data_config.drop_missing:
            schema.check_complete(cells, table, f". {summary}. Set data.drop_missing to true to drop them")
        notes.insert(0, f"{Path(cells.path).name}: {summary}. They were dropped.")
    columns = zip(numeric.names, values[is_complete].T, strict=True)
    ranges = {name: [float(column.min()), float(column.max())] for name, column in columns}
    return table[is_complete], DataNotes(ranges, notes)


def _describe_schema(schema: Schema, table: np.ndarray) -> Iterator[str]:
    for name in schema.dates:
        years = table[:, schema.input_features.index(name)]
        first, last = dates.format_dates(np.array([years.min(), years.max()]))
        yield f"{name!r} holds dates from {first} to {last}, which count as years."
    for name, categories in schema.categories.items():
        yield f"{name!r} holds the categories {format_names(categories)}, each with a 0/1 input."
    if schema.classes:
        yield f"{schema.targets[0]!r} holds the classes {format_names(schema.classes)}."


def _select_rows(
    table: np.ndarray, schema: Schema, data_config: DataConfig, split_sizes: tuple[int, int], seed: int
) -> np.ndarray:
    """Return the training and test rows of ``table``, whose counts are ``split_sizes``."""
    features, labels = np.hsplit(table, [len(schema.input_features)])
    classes = decode_classes(labels) if schema.classes else None
    return table[select_split_rows(features, classes, data_config.split, *split_sizes, seed)]


def _get_constant_units(values: np.ndarray) -> np.ndarray:
    """Return the units of constant columns: 1, unless their rounding error would be visible in it."""
    return np.maximum(1, np.ptp(values, axis=0) / MAX_SCALED_ROUNDING)


def _scale_inputs(inputs: np.ndarray, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets and units that map each column of ``inputs`` to [0, π]."""
    spans = np.ptp(inputs, axis=0)
    # Dates are rounded to milliseconds, so any difference between them is real.
    is_date = np.isin(schema.input_features, schema.dates)
    is_varying = np.where(is_date, spans > 0, ~is_constant(inputs))
    units = np.where(is_varying, spans / np.pi, _get_constant_units(inputs))
    is_category = np.isin(schema.input_features, list(schema.categories))
    return np.where(is_category, 0, inputs.min(axis=0)), np.where(is_category, 1 / np.pi, units)


def _build_dataset(
    rows: np.ndarray, train_count: int, schema: Schema, data_config: DataConfig, loss: SquaredLoss
) -> Dataset:
    """Build the dataset of ``rows``, with a scaling computed from the first ``train_count`` rows only."""
    input_count = len(schema.input_features)
    inputs, labels = np.hsplit(rows[:train_count], [input_count])
    if schema.classes:
        for name, count in zip(schema.classes, compute_class_scores(labels).sum(axis=0), strict=True):
            if not count:
                raise InputError(f"no training row is of the class {name!r}; raise train, or use split: random")
    x_offset, x_unit = (
        _scale_inputs(inputs, schema) if data_config.scale else (np.zeros(input_count), np.ones(input_count))
    )
    y_offsets, y_units = np.transpose([loss.compute_label_scale(column) for column in labels.T])
    y_units = np.where(is_constant(labels), _get_constant_units(labels), y_units)
    if len(y_units) == 1:
        return Dataset(
            rows, train_count, data_config.grid, x_offset, x_unit, float(y_offsets[0]), float(y_units[0]), schema
        )
    return Dataset(rows, train_count, data_config.grid, x_offset, x_unit, y_offsets, y_units, schema)


def _check_row_count(file: str, table: np.ndarray, requested_counts: dict[str, int]) -> None:
    if sum(requested_counts.values()) > len(table):
        counts = " + ".join(map(str, requested_counts.values()))
        verb, pronoun = ("ask", "them") if len(requested_counts) > 1 else ("asks", "it")
        raise InputError(
            f"{' and '.join(requested_counts)} {verb} for {counts} rows, but {file} has {len(table)}; lower {pronoun}"
        )


def _count_rows(size: float, row_count: int) -> int:
    """Return ``size`` if it is a count, or else that fraction of ``row_count`` and at least 1."""
    return size if isinstance(size, int) else max(round(size * row_count), 1)


def _get_split_sizes(data_config: DataConfig, row_count: int, max_row_count: int) -> tuple[int, int]:
    """Return the numbers of training and test rows of one file. Defaults stay within ``max_row_count`` in total."""
    available_count = min(row_count, max_row_count)
    if data_config.train is None:
        default_test_count = available_count - _count_rows(DEFAULT_TRAINING_FRACTION, available_count)
        test_count = default_test_count if data_config.test is None else _count_rows(data_config.test, row_count)
        return max(available_count - test_count, 1), test_count
    train_count = _count_rows(data_config.train, row_count)
    if data_config.test is None:
        remaining_count = max(available_count - train_count, 0)
        if isinstance(data_config.train, int):
            return train_count, min(remaining_count, DEFAULT_TEST_ROWS)
        return train_count, remaining_count
    test_count = _count_rows(data_config.test, row_count)
    if data_config.train + data_config.test <= 1:
        # Fractions that sum to 1 may both be rounded up.
        test_count = min(test_count, row_count - train_count)
    return train_count, test_count


def load_dataset(data_config: DataConfig, directory: Path, seed: int, loss: SquaredLoss) -> tuple[Dataset, DataNotes]:
    """Load the dataset of ``data_config``, whose paths are relative to ``directory``, and return it with notes."""
    cells, notes = _read_training_cells(data_config, directory)
    schema = infer_schema(cells, data_config)
    if data_config.grid and (len(schema.features) > 1 or schema.categories):
        raise InputError(f"grid needs a single feature, of numbers or dates, got {format_names(schema.features)}")
    table, screening = _parse_table(cells, schema, data_config)
    schema, table = remove_unused_names(schema, table, data_config)
    notes += [*_describe_schema(schema, table), *screening.notes]
    output_count = len(schema.label_names)
    if data_config.test_file is None:
        train_count, test_count = _get_split_sizes(
            data_config, len(table), max(limits.MAX_INPUTS // output_count - data_config.grid, 1)
        )
        _check_row_count(data_config.file, table, {"train": train_count, "test": test_count})
        rows = _select_rows(table, schema, data_config, (train_count, test_count), seed)
        if not isinstance(data_config.train, int):
            notes.append(f"Of {len(table)} rows, {train_count} are training rows and {test_count} are test rows.")
    else:
        test_cells, test_notes = read_cells(directory / data_config.test_file, cells.names, data_config.test_sheet)
        test_table, test_screening = _parse_table(test_cells, schema, data_config)
        notes += [*test_notes, *test_screening.notes]
        train_count = len(table) if data_config.train is None else _count_rows(data_config.train, len(table))
        test_count = len(test_table) if data_config.test is None else _count_rows(data_config.test, len(test_table))
        _check_row_count(data_config.file, table, {"train": train_count})
        _check_row_count(data_config.test_file, test_table, {"test": test_count})
        test_rows = (
            test_table
            if test_count == len(test_table)
            else _select_rows(test_table, schema, data_config, (0, test_count), seed)
        )
        rows = np.vstack([_select_rows(table, schema, data_config, (train_count, 0), seed), test_rows])
    description = "inputs" if output_count == 1 else f"inputs times their {output_count} outputs"
    limits.check_limit(
        f"{description} (set train and test; `qnngp predict` takes any number later)",
        (len(rows) + data_config.grid) * output_count,
        limits.MAX_INPUTS,
    )
    dataset = _build_dataset(rows, train_count, schema, data_config, loss)
    return dataset, DataNotes(
        screening.ranges, [*notes, *dataset.describe_extrapolation(dataset.x[train_count : len(rows)], "test rows")]
    )
