"""The input copies that reproduce a run: its config, its data rows and any OpenQASM file."""

import csv
import io

from ruamel.yaml import YAML

from qnngp_pl.config.ansatz_loader import QASM_FILE_NAME
from qnngp_pl.runs.experiment import Experiment
from qnngp_pl.utils import formatting

CONFIG_COPY = "config.yaml"
DATA_COPY = "data.csv"


def render_resolved_config(experiment: Experiment, flow_style: bool | None = False) -> str:
    """Return the config as YAML, with all defaults resolved and paths that refer to the run directory's copies."""
    config = experiment.config.model_dump(mode="json", exclude_none=True)
    dataset = experiment.dataset
    row_counts = {"train": dataset.train_count, "test": len(dataset.rows) - dataset.train_count}
    config["data"] |= {
        "file": DATA_COPY,
        "features": dataset.schema.features,
        "split": "first",
        "decimal": ".",
    } | row_counts
    if dataset.schema.classes:
        config["data"]["classes"] = dataset.schema.classes
    if dataset.schema.categories:
        config["data"]["categories"] = dataset.schema.categories
    for key in ("sheet", "test_file", "test_sheet"):
        config["data"].pop(key, None)
    config.pop("scheduler", None)
    if experiment.budget_per_network:
        config["shots"]["budget"] = experiment.total_budget
        if experiment.config.device.backend is None:
            # The budget replaces the cap.
            config["device"].pop("max_qpu_seconds", None)
    if QASM_FILE_NAME in experiment.sources:
        config["ansatz"]["file"] = QASM_FILE_NAME
    if experiment.function_reference:
        config["ansatz"]["function"] = experiment.function_reference
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = flow_style
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    buffer = io.StringIO()
    yaml.dump(config, buffer)
    return buffer.getvalue()


def render_input_copies(experiment: Experiment) -> dict[str, str]:
    """Return the content of each input copy by file name."""
    dataset = experiment.dataset
    schema = dataset.schema
    labels = [dataset.get_class_names(dataset.row_labels)] if schema.classes else dataset.row_labels.T.tolist()
    columns = [*schema.decode_features(dataset.x[: len(dataset.rows)]).values(), *labels]
    rows = [(*schema.features, *schema.targets), *zip(*columns, strict=True)]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(map(formatting.escape_formula, row) for row in rows)
    return {DATA_COPY: table.getvalue(), CONFIG_COPY: render_resolved_config(experiment)} | experiment.sources
