"""Loading of the ansatz that a config names: a family, an OpenQASM file or a Python function."""

import importlib
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qnngp_pl import limits
from qnngp_pl.circuits import families
from qnngp_pl.circuits.ansatz import Ansatz
from qnngp_pl.config.sections import CHIP_FAMILIES, AnsatzConfig, Config
from qnngp_pl.exceptions import InputError
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.utils.files import compute_digest
from qnngp_pl.utils.text_files import read_text

QASM_FILE_NAME = "circuit.qasm"
"""The name of an OpenQASM file in a run directory."""


@dataclass(frozen=True, eq=False)
class TableEncoding:
    """A lookup table of the ``angles`` that a user's function gives at the ``inputs`` of one run."""

    inputs: np.ndarray
    angles: np.ndarray

    @property
    def fingerprint(self) -> str:
        """A digest that is equal for equal tables."""
        return compute_digest(self.inputs, self.angles)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the angles at ``x``. Raise ``InputError`` if a row is not in ``inputs``."""
        index_by_row = {row.tobytes(): index for index, row in enumerate(self.inputs)}
        try:
            row_indices = [index_by_row[row.tobytes()] for row in np.atleast_2d(x)]
        except KeyError:
            raise InputError(
                "this run's encoding is a function, which a run directory does not run: pass the imported "
                "circuit as ansatz=, or give `qnngp predict` the option --run-circuit"
            ) from None
        return self.angles[row_indices].reshape(*np.shape(x)[:-1], self.angles.shape[1])


class LoadedAnsatz(NamedTuple):
    """An ``ansatz`` without user code, and the text of its ``sources`` by file name in the run directory."""

    ansatz: Ansatz
    sources: dict[str, str]


@contextmanager
def _add_import_directory(directory: Path) -> Iterator[None]:
    """Add ``directory`` to ``sys.path`` for the block, and then remove its modules from ``sys.modules``."""
    directory = directory.resolve()
    loaded_before = set(sys.modules)
    sys.path.insert(0, str(directory))
    was_bytecode_disabled, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = was_bytecode_disabled
        sys.path.remove(str(directory))
        for name in set(sys.modules) - loaded_before:
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            stem = directory.joinpath(*name.split("."))
            if file in (stem.with_suffix(".py"), stem / "__init__.py"):
                del sys.modules[name]


def _detach_source(ansatz: Ansatz, inputs: np.ndarray) -> Ansatz:
    """Replace the source function of ``ansatz`` with a matrix or a graph, or else with its angles at ``inputs``."""
    from qnngp_pl.importers.encoding import SourceEncoding

    assert isinstance(ansatz.encoding, SourceEncoding)
    table = TableEncoding(inputs, ansatz.encoded(inputs))
    return replace(ansatz, encoding=ansatz.encoding.detach_source(inputs) or table)


def _load_qasm_ansatz(config: AnsatzConfig, file: Path, inputs: np.ndarray) -> LoadedAnsatz:
    from qnngp_pl.importers.qiskit.importer import from_qiskit

    if isinstance(config.weight_shape, dict):
        raise InputError("an OpenQASM file has one array of weights, so weight_shape must be a list")
    program = read_text(file, limits.MAX_QASM_BYTES)
    ansatz = from_qiskit(program, config.inputs, config.weight_shape, config.observables or "Z")
    if ansatz.features != inputs.shape[1]:
        raise InputError(f"{config.file} has {ansatz.features} inputs, but data.features names {inputs.shape[1]}")
    ansatz.encoded(inputs)  # Reports an input outside the circuit's domain as an error of this key.
    return LoadedAnsatz(ansatz, {QASM_FILE_NAME: program})


def _import_function(config: AnsatzConfig, load_namespace: Callable[[], dict], inputs: np.ndarray) -> Ansatz:
    from qnngp_pl.importers.from_pennylane import from_pennylane

    module_or_file, _, name = (config.function or "").rpartition(":")
    try:
        function = load_namespace().get(name)
        if not callable(function):
            raise InputError(f"{module_or_file} defines no function {name!r}")
        argument = ", ".join(config.inputs) if config.inputs else None
        shape = config.weight_shape or ()
        try:
            ansatz = from_pennylane(function, shape, inputs.shape[1], config.observables, inputs=argument)
        except InputError as error:
            if error.argument != "example":
                raise
            ansatz = from_pennylane(function, shape, None, config.observables, inputs=argument, example=inputs[0])
        return _detach_source(ansatz, inputs)
    except InputError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"{config.function} failed with {type(error).__name__}: {error}") from None


def _load_python_ansatz(config: AnsatzConfig, directory: Path, inputs: np.ndarray) -> LoadedAnsatz:
    module_or_file = (config.function or "").rpartition(":")[0]
    if not module_or_file:
        raise InputError(f"function must be file.py:name or module:name, got {config.function!r}")
    if not module_or_file.endswith(".py"):
        return LoadedAnsatz(_import_function(config, lambda: vars(importlib.import_module(module_or_file)), inputs), {})
    file = directory / module_or_file
    if not file.is_file():
        raise InputError(f"there is no file {file}; set ansatz.function to where the function is, as file.py:name")
    with _add_import_directory(file.parent):
        ansatz = _import_function(config, lambda: runpy.run_path(str(file)), inputs)
    # The file and its imports may hold credentials, so none of their text is kept.
    return LoadedAnsatz(ansatz, {})


def resolve_function(function: str | None, directory: Path) -> str | None:
    """Return ``function`` with its file, which is relative to ``directory``, as an absolute path."""
    file, _, name = (function or "").rpartition(":")
    return f"{(directory / file).resolve()}:{name}" if file.endswith(".py") else function


def relativize_function(function: str | None, directory: Path) -> str | None:
    """Return ``function`` with its absolute file relative to ``directory``, which hides the user's home directory."""
    file, _, name = (function or "").rpartition(":")
    if file.endswith(".py"):
        with suppress(ValueError):  # No relative path leads to another Windows drive.
            return f"{Path(os.path.relpath(file, directory.resolve())).as_posix()}:{name}"
    return function


def _build_family_ansatz(config: Config, chip: Chip | None, feature_count: int, frequency: float) -> Ansatz:
    family = config.ansatz.family
    options = {key: getattr(config.ansatz, key) for key in config.ansatz.get_changed_keys() - {"family"}}
    if options.get("frequency") == "auto":
        options["frequency"] = frequency
    if family != "ghz":
        options["seed"] = config.seed
    if family in CHIP_FAMILIES:
        options["chip"] = chip
    return getattr(families, family)(features=feature_count, **options)


def build_ansatz(
    config: Config, directory: Path, chip: Chip | None, inputs: np.ndarray, output_count: int, frequency: float = 1.0
) -> LoadedAnsatz:
    """Build the ansatz of ``config`` with ``output_count`` outputs, for a run on the scaled ``inputs``.

    Paths are relative to ``directory``, and ``frequency`` replaces "auto".
    """
    if config.ansatz.file:
        ansatz, sources = _load_qasm_ansatz(config.ansatz, directory / config.ansatz.file, inputs)
    elif config.ansatz.function:
        ansatz, sources = _load_python_ansatz(config.ansatz, directory, inputs)
    else:
        ansatz, sources = _build_family_ansatz(config, chip, inputs.shape[1], frequency), {}
    if ansatz.outputs.output_count not in (1, output_count):
        raise InputError(
            f"the circuit has {ansatz.outputs.output_count} outputs, but the data needs {output_count}: "
            "one for each target or "
            "class, and one alone for two classes"
        )
    if ansatz.outputs.output_count < output_count:
        ansatz = ansatz.with_outputs(output_count)
    initial = config.ensemble.initial or ansatz.initial
    return LoadedAnsatz(ansatz.with_initial(initial, config.ensemble.initial_scale), sources)
