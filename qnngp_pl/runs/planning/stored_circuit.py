"""Restoration of the stored circuit for a run's config.yaml, since rebuilding it may give a different one."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.config import ansatz_loader
from qnngp_pl.config.loader import ConfigSource, is_run_config
from qnngp_pl.config.sections import Config
from qnngp_pl.data.dataset import Dataset
from qnngp_pl.exceptions import InputError
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.runs.storage.directory import RunDirectory
from qnngp_pl.runs.storage.input_copies import DATA_COPY
from qnngp_pl.training.ensemble import is_same_network
from qnngp_pl.utils.files import CorruptFileError
from qnngp_pl.utils.text_files import read_text

logger = logging.getLogger("qnngp_pl")


def has_same_setup(stored_experiment: Experiment, config: Config) -> bool:
    """Return whether the keys outside ``ansatz`` that determine a family's gates and the layout are unchanged."""
    stored_values, values = stored_experiment.config.to_dotted_values(), config.to_dotted_values()
    keys = ("seed", "ensemble.initial", "device.backend", "device.side_by_side")
    return all(stored_values[key] == values[key] for key in keys)


def _has_same_source(stored_experiment: Experiment, config: Config, source: ConfigSource, dataset: Dataset) -> bool:
    if config.ansatz.function:
        return config.ansatz.function == stored_experiment.function_reference
    if config.ansatz.file:
        qasm_text = read_text(source.directory / config.ansatz.file, limits.MAX_QASM_BYTES)
        return qasm_text == stored_experiment.sources.get(ansatz_loader.QASM_FILE_NAME) and has_same_setup(
            stored_experiment, config
        )
    has_same_rows = np.array_equal(
        dataset.rows[: dataset.train_count], stored_experiment.dataset.rows[: stored_experiment.dataset.train_count]
    )
    is_tuning_valid = stored_experiment.frequency is None or (
        has_same_rows and config.data.scale == stored_experiment.config.data.scale
    )
    return has_same_setup(stored_experiment, config) and is_tuning_valid


def find_stored_experiment(config: Config, source: ConfigSource, dataset: Dataset) -> Experiment | None:
    """Return the stored experiment if ``source`` is its config.yaml and ``config`` selects the same circuit."""
    if not is_run_config(Path(source.name)):
        return None
    try:
        stored_experiment = RunDirectory(source.directory).load_experiment()
    except CorruptFileError as error:
        logger.warning("%s. The circuit and any layout are built again from the config, and may differ.", error)
        return None
    stored_keys, keys = (
        candidate.ansatz.model_dump(exclude={"function", "file"}) for candidate in (stored_experiment.config, config)
    )
    stored_columns = (stored_experiment.dataset.schema.features, stored_experiment.dataset.output_count)
    has_same_columns = stored_columns == (dataset.schema.features, dataset.output_count)
    if stored_keys == keys and has_same_columns and _has_same_source(stored_experiment, config, source, dataset):
        return stored_experiment
    return None


def restore_notation(dataset: Dataset, config: Config, source: ConfigSource) -> Dataset:
    """Return ``dataset`` with the original file's decimal mark and date order, if it was read from a run's copy.

    The copy has decimal points and ISO dates, but new files are expected to be written like the original.
    """
    if config.data.file == DATA_COPY and is_run_config(Path(source.name)):
        with suppress(CorruptFileError):
            original = RunDirectory(source.directory).load_experiment().dataset.schema
            schema = replace(dataset.schema, decimal_comma=original.decimal_comma)
            if schema.day_first is None:
                schema = replace(schema, day_first=original.day_first, dotted_month_first=original.dotted_month_first)
            return replace(dataset, schema=schema)
    return dataset


def _import_at_new_inputs(
    stored_experiment: Experiment, config: Config, source: ConfigSource, inputs: np.ndarray
) -> Ansatz:
    """Import the circuit again, since a table encoding stores its angles only at the run's inputs."""
    stored_inputs = stored_experiment.plan.inputs
    all_inputs = np.vstack([stored_inputs, inputs])
    ansatz = ansatz_loader.build_ansatz(
        config, source.directory, None, all_inputs, stored_experiment.dataset.output_count
    ).ansatz
    if not is_same_network(ansatz, stored_experiment.plan.ansatz, stored_inputs):
        raise InputError(
            f"new inputs need {config.ansatz.function or config.ansatz.file}, which no longer gives the stored "
            "circuit; keep the data section as it is, or run the original config"
        )
    return ansatz.with_layout(stored_experiment.plan.ansatz.circuit.layout)


def restore_ansatz(stored_experiment: Experiment, config: Config, source: ConfigSource, inputs: np.ndarray) -> Ansatz:
    """Return the stored ansatz as it was before the run normalized it, for a run of ``config`` at ``inputs``."""
    ansatz = stored_experiment.plan.ansatz
    try:
        ansatz.encoded(inputs)
    except InputError:
        ansatz = _import_at_new_inputs(stored_experiment, config, source, inputs)
    else:
        ansatz = replace(ansatz, normalization=stored_experiment.source_normalization or float(np.sqrt(ansatz.qubits)))
        if config.ansatz.function:
            logger.info("This is the circuit that %s stores; %s is not run.", source.directory, config.ansatz.function)
    if config.ensemble.initial != stored_experiment.config.ensemble.initial:
        ansatz = ansatz.with_initial("uniform")
    if not has_same_setup(stored_experiment, config):
        ansatz = ansatz.with_layout(())
    return ansatz.with_initial(config.ensemble.initial or ansatz.initial, config.ensemble.initial_scale)
