"""Predictions of a run for a file of new rows."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.config import ansatz_loader, loader
from qnngp_pl.data.numbers import format_lines
from qnngp_pl.data.readers import read_cells
from qnngp_pl.data.validation import describe_outliers
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.results.run import Run
from qnngp_pl.runs.storage.input_copies import CONFIG_COPY
from qnngp_pl.runs.storage.manifest import SWEEP_MANIFEST, find_manifest_name

logger = logging.getLogger("qnngp_pl")


def _load_source_ansatz(run: Run, x: np.ndarray) -> Ansatz:
    """Load the run directory's copy of an imported circuit, encoded at the run's inputs and at ``x``."""
    if qasm_text := run.experiment.sources.get(ansatz_loader.QASM_FILE_NAME):
        from qnngp_pl.importers.qiskit.importer import restore_encoding

        return restore_encoding(run.ansatz, run.experiment.plan.inputs, qasm_text, run.config.ansatz.inputs)
    dataset = run.experiment.dataset
    source, (point,) = loader.read_config(run.path / CONFIG_COPY)
    inputs = np.vstack([run.experiment.plan.inputs, dataset.scale_inputs(x)])
    with source.add_error_location("ansatz"):
        return ansatz_loader.build_ansatz(point.config, source.directory, None, inputs, dataset.output_count).ansatz


def predict_file(
    run_directory: Path, input_path: Path, sheet: str | None, decimal: str | None, can_run_circuit: bool
) -> pd.DataFrame:
    """Return the table of ``qnngp predict`` for the rows in ``input_path``, and log warnings about that file."""
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', got {decimal!r}")
    if find_manifest_name(run_directory) == SWEEP_MANIFEST:
        raise InputError(f"{run_directory} is a sweep; pass the directory of one of its points")
    run = Run(run_directory)
    dataset = run.experiment.dataset
    schema = dataset.schema
    # Format 2 does not store the decimal mark, but its config may name it.
    schema = replace(schema, decimal_comma=schema.decimal_comma or run.config.data.decimal == ",")
    decimal_comma = decimal == "," if decimal else schema.decimal_comma
    cells, notes = read_cells(input_path, schema.features, sheet, keep_empty_rows=True, decimal_comma=decimal_comma)
    table = schema.parse_table(cells, decimal)
    is_complete = ~np.isnan(table).any(axis=1)
    if not is_complete.any():
        schema.check_complete(cells, table, ", and no row is complete")
    if incomplete_lines := cells.select_rows(~is_complete).lines:
        notes.append(
            f"{input_path.name}: {len(incomplete_lines)} of {len(table)} rows have a missing value, "
            "so their output rows "
            f"are empty: {format_lines(incomplete_lines)}."
        )
    x = table[is_complete]
    numeric = schema.select_numeric_columns(cells)
    values = table[:, [schema.input_features.index(name) for name in numeric.names]]
    for note in (*notes, *describe_outliers(numeric, values), *dataset.describe_extrapolation(x, "rows")):
        logger.warning("%s", note)

    ansatz_config = run.config.ansatz
    can_load_source = ansatz_config.file or (ansatz_config.function and can_run_circuit)
    needs_source = isinstance(run.ansatz.encoding, ansatz_loader.TableEncoding)
    predictions = run.predictions(x, _load_source_ansatz(run, x) if can_load_source and needs_source else None)
    return predictions.set_axis(np.flatnonzero(is_complete)).reindex(range(len(table)))
