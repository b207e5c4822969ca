"""Reading a YAML config, with errors that name the file, the line and the fix.

A *dotted key* names a value by its path through the sections, as in ``ansatz.qubits``.
"""

import copy
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from qnngp_pl import limits
from qnngp_pl.config.field_types import expand_home
from qnngp_pl.config.keys import SWEEP_KEY, ConfigNormalizer, DottedValues
from qnngp_pl.config.sections import Config
from qnngp_pl.config.yaml_document import Scalar, parse_yaml
from qnngp_pl.exceptions import InputError
from qnngp_pl.utils.text_files import LocatedInputError, read_text

type ConfigLike = str | Path | Mapping[str, Any]
"""The path of a YAML file, or the same as a mapping."""

type Overrides = Sequence[str] | Mapping[str, Any]
"""Strings of the form key=value, or values by dotted key."""

type RawConfig = dict[str, Any]
"""A config as nested dictionaries, before it is validated."""

type ValidationProblem = Mapping[str, Any]
"""One of the ``errors()`` of Pydantic's ``ValidationError``, with the keys type, loc, msg and input."""

MAX_PROBLEMS = 5
"""The maximum number of problems in one error message, so that it fits on a screen."""

MAX_QUOTED_LENGTH = 60
"""The maximum number of characters of an invalid value that an error message quotes."""


def _merge_values(raw: RawConfig, values: DottedValues, depth: int = 0) -> RawConfig:
    """Return a copy of ``raw`` with each dotted key set. A section is replaced before any key within it is set."""
    merged = copy.deepcopy(raw)
    for dotted_key in sorted(values, key=lambda key: key.count(".")):
        # Below a section and its key come the user's own names, such as the column "Sepal.Length".
        *sections, key = dotted_key.split(".", maxsplit=max(2 - depth, 0))
        level = merged
        for section in sections:
            if level.get(section) is None:
                level[section] = {}
            if not isinstance(level[section], dict):
                raise LocatedInputError(
                    f"{dotted_key} cannot be set, since {section} is {level[section]!r} and not a mapping; "
                    f"set the whole of {section}"
                )
            level = level[section]
        value = values[dotted_key]
        level[key] = _merge_values({}, value, depth + len(sections) + 1) if isinstance(value, dict) else value
    return merged


def _drop_nulls(raw: RawConfig) -> RawConfig:
    """Return a copy without the keys whose value is None, so that they take their defaults."""
    return {
        key: _drop_nulls(value) if isinstance(value, dict) else value for key, value in raw.items() if value is not None
    }


def _list_keys(values: DottedValues, prefix: str = "") -> list[str]:
    """Return the dotted keys of ``values`` and of every mapping within it."""
    keys = []
    for key, value in values.items():
        keys.append(prefix + key)
        if isinstance(value, dict):
            keys += _list_keys(value, f"{prefix}{key}.")
    return keys


def _describe_problem(problem: ValidationProblem, path: list[str]) -> str:
    """Reword Pydantic's validation ``problem`` with the key at ``path`` for the author of a config."""
    if problem["type"] == "missing":
        return "this key is missing; add it"
    if problem["type"] == "model_type":
        return "expected a section of keys, each on an indented line as key: value"
    message = problem["msg"].removeprefix("Value error, ")
    is_whole_section = isinstance(problem["input"], dict)
    may_be_token = path[-1:] == ["account"]
    if is_whole_section or may_be_token:
        return message
    return f"{message}, got {repr(problem['input'])[:MAX_QUOTED_LENGTH]}"


@dataclass(frozen=True)
class ConfigSource:
    """The origin of a config, used to add locations to error messages.

    Attributes:
        name: The file's path as it was given, or "config" for a mapping.
        directory: The directory that paths in the config are relative to.
        lines: The line of each dotted key in the file, counted from 1.
        overridden_keys: The dotted keys that were set from outside the file.
    """

    name: str
    directory: Path
    lines: dict[str, int]
    overridden_keys: frozenset[str]

    def format_location(self, key: str) -> str:
        """Return the location of the dotted ``key``, such as "a.yaml, line 3, ansatz.qubits".

        The empty key denotes the whole config. A swept key has its line in the sweep. A key that is absent from the
        file has the line of the nearest enclosing section.
        """
        parts = key.split(".")
        for length in range(len(parts), 0, -1):
            prefix = ".".join(parts[:length])
            if not self.overridden_keys.isdisjoint({prefix, SWEEP_KEY + "." + prefix}):
                return f"{self.name}, {key} (overridden)"
            line = self.lines.get(f"sweep.{prefix}") or self.lines.get(prefix)
            if line:
                return f"{self.name}, line {line}, {key}"
        return f"{self.name}, {key}" if key else self.name

    @contextmanager
    def add_error_location(self, key: str, **key_by_argument: str) -> Iterator[None]:
        """Prefix the location of ``key`` to the message of any ``InputError`` raised in the block.

        Args:
            key: The dotted key to report.
            **key_by_argument: The key to report instead, for an error that is tagged with that argument.
        """
        try:
            yield
        except LocatedInputError:
            raise
        except InputError as error:
            reported_key = key_by_argument.get(error.argument or "", key)
            raise type(error)(f"{self.format_location(reported_key)}: {error}") from None

    def validate_config(self, raw: RawConfig) -> Config:
        """Return ``raw`` as a ``Config``, or raise a ``LocatedInputError`` that lists its problems."""
        try:
            config = Config.model_validate(raw)
        except ValidationError as error:
            raise LocatedInputError(self._format_problems(error)) from None
        unused_keys = config.find_unused_keys()
        if unused_keys and _is_from_first_release(Path(self.name)) and not self.overridden_keys & unused_keys.keys():
            # Release 0.1.0 stored such keys, and its runs must remain resumable.
            return config.reset_unused_keys()
        messages = [
            f"{self.format_location(key)}: {reason}; change that or remove the key"
            for key, reason in unused_keys.items()
        ]
        if messages:
            raise LocatedInputError("\n".join(messages))
        return config

    def _format_problems(self, error: ValidationError) -> str:
        """Return one line for each of the first ``MAX_PROBLEMS`` problems, without duplicates."""
        messages = []
        for problem in error.errors()[:MAX_PROBLEMS]:
            # Below a section's key, Pydantic's location also names the members of a union.
            path = [str(part) for depth, part in enumerate(problem["loc"]) if depth < 2 or isinstance(part, int)]
            messages.append(f"{self.format_location('.'.join(path))}: {_describe_problem(problem, path)}")
        return "\n".join(dict.fromkeys(messages))


class SweepPoint(NamedTuple):
    """One run that a config describes.

    Attributes:
        values: The swept values of this run, by dotted key. Empty if there is no sweep.
        config: The complete config, with ``values`` applied.
    """

    values: DottedValues
    config: Config


def _has_only_nonempty(items: Iterable[object], expected_type: type) -> bool:
    """Return whether every item is a nonempty instance of ``expected_type``."""
    return all(isinstance(item, expected_type) and item for item in items)


def _expand_sweep(sweep: object) -> list[DottedValues]:
    """Return the values of each point: the Cartesian product of a mapping of lists, or the items of a list."""
    if isinstance(sweep, dict) and sweep and _has_only_nonempty(sweep.values(), list):
        limits.check_limit("points", math.prod(map(len, sweep.values())), limits.MAX_SWEEP_POINTS)
        points = [dict(zip(sweep, combination, strict=True)) for combination in product(*sweep.values())]
    elif isinstance(sweep, list) and sweep and _has_only_nonempty(sweep, dict):
        points = sweep
    else:
        raise InputError("expected a list of values for each dotted key, as in ansatz.qubits: [16, 64], or of points")
    if any(key.partition(".")[0] == SWEEP_KEY for values in points for key in values):
        raise InputError("a point cannot have a sweep of its own; list its points in the outer sweep")
    return points


def _extract_sweep(values: DottedValues, sweep: object = None) -> object:
    """Remove the sweep's keys from ``values``, and return ``sweep`` with them applied. ``sweep.KEY`` sets one list."""
    sweep = values.pop(SWEEP_KEY, sweep)
    dotted_keys = [key for key in values if key.startswith(f"{SWEEP_KEY}.")]
    if not dotted_keys:
        return sweep
    if not isinstance(sweep, dict | None):
        raise InputError(f"{dotted_keys[0]} cannot be set, as the sweep is a list of points; set the whole sweep")
    lists = (sweep or {}) | {key.partition(".")[2]: values.pop(key) for key in dotted_keys}
    return _drop_nulls(lists) or None


def _check_overrides_not_swept(overrides: DottedValues, points: list[DottedValues]) -> None:
    """Reject an override of a key that a point sets too, by itself or within a section."""
    overridden_keys = set(_list_keys(overrides))
    for values in points:
        conflicts = (overrides.keys() & _list_keys(values)) | (overridden_keys & values.keys())
        if conflicts:
            raise InputError(f"{min(conflicts)} is swept, so setting it has no effect; set sweep instead")


def _check_shared_keys_used(shared: RawConfig, points: list[DottedValues], source: ConfigSource) -> None:
    """Reject a key of a section that every point replaces by one without that key."""
    swept_keys = {key for values in points for key in _list_keys(values)}
    for section, entries in shared.items():
        if isinstance(entries, dict) and all(section in values for values in points):
            for key in entries:
                if f"{section}.{key}" not in swept_keys:
                    raise LocatedInputError(
                        f"{source.format_location(f'{section}.{key}')}: "
                        f"every point of the sweep replaces {section}, so this "
                        "key has no effect; remove it, or move it into the points"
                    )


def _check_points_distinct(points: list[SweepPoint]) -> None:
    """Reject two points that give the same config, however they are written."""
    first_indices: dict[str, int] = {}
    for index, point in enumerate(points):
        first_index = first_indices.setdefault(point.config.model_dump_json(), index)
        if first_index != index:
            raise InputError(f"a point is repeated: points {first_index + 1} and {index + 1} are equal; keep one")


def _parse_override_value(text: str, origin: str) -> object:
    """Parse the value of key=value. Unless it starts as a list, a mapping or a quotation, all of it is one scalar."""
    text = text.strip()
    if text.startswith(("[", "{", '"', "'")) or "\n" in text:
        return parse_yaml(text, origin)
    with suppress(InputError):
        scalar = parse_yaml(text, origin)
        if isinstance(scalar, Scalar) and scalar.text == text:
            return scalar
    return text


def _read_overrides(overrides: Overrides) -> DottedValues:
    """Return the overrides as values by dotted key, and reject a key that is set twice."""
    if isinstance(overrides, Mapping):
        origin, entries = "overrides", list(overrides.items())
    else:
        origin, entries = "--set", []
        for text in [overrides] if isinstance(overrides, str) else overrides:
            key, separator, value_text = str(text).partition("=")
            if not separator:
                raise InputError(f"--set takes key=value, as in --set ensemble.networks=500, got {text!r}")
            entries.append((key, _parse_override_value(value_text, f"--set {key}")))
    values: DottedValues = {}
    for key, value in entries:
        normalized = ConfigNormalizer(origin).normalize_mapping({key: value})
        if duplicates := set(_list_keys(normalized)).intersection(_list_keys(values)):
            raise InputError(f"{origin}, {min(duplicates)}: this key is set twice; keep one")
        values |= normalized
    return values


def _load_values(config: ConfigLike, overridden_keys: frozenset[str]) -> tuple[ConfigSource, DottedValues]:
    """Return the source of ``config`` and its values before overrides."""
    if isinstance(config, Mapping):
        return ConfigSource("config", Path.cwd(), {}, overridden_keys), ConfigNormalizer("config").normalize_mapping(
            config
        )
    path = expand_path(config)
    content = parse_yaml(read_text(path, limits.MAX_CONFIG_BYTES), str(path))
    if not isinstance(content, Mapping):
        raise LocatedInputError(f"{path}: expected keys such as ansatz and data; `qnngp init` writes an example")
    normalizer = ConfigNormalizer(str(path), has_lines=True)
    values = normalizer.normalize_mapping(content)
    return ConfigSource(str(path), path.resolve().parent, normalizer.lines, overridden_keys), values


def _locate_point(source: ConfigSource, index: int) -> ConfigSource:
    """Return ``source`` with the lines of the listed point ``index`` in place of those of the shared keys."""
    prefix = f"{SWEEP_KEY}.{index}."
    point_lines = {key.removeprefix(prefix): line for key, line in source.lines.items() if key.startswith(prefix)}
    return replace(source, lines=source.lines | point_lines)


def _is_from_first_release(path: Path) -> bool:
    """Return whether ``path`` is the config.yaml of a run that release 0.1.0 started."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads(path.with_name("experiment.json").read_bytes())
        return is_run_config(path) and manifest["written_by"] == "qnngp_pl 0.1.0"
    return False


def expand_path(path: str | Path) -> Path:
    """Return ``path`` with a leading ~ expanded, which a shell does not do after --out= and Python never does."""
    return Path(expand_home(str(path)))


def is_run_config(path: Path) -> bool:
    """Return whether ``path`` is the config.yaml of a run directory."""
    return path.name == "config.yaml" and (path.parent / "experiment.json").exists()


def read_config(config: ConfigLike, overrides: Overrides = ()) -> tuple[ConfigSource, list[SweepPoint]]:
    """Read and validate a config.

    Args:
        config: The path of a YAML file, or the same as a mapping.
        overrides: Strings of the form key=value, or values by dotted key.

    Returns:
        Where the config came from, and its runs: one for each point of a sweep, or else a single one.
    """
    override_values = _read_overrides(overrides)
    source, file_values = _load_values(config, frozenset(override_values))
    with source.add_error_location(SWEEP_KEY):
        file_sweep = _extract_sweep(file_values)
        sweep = _extract_sweep(override_values, file_sweep)
        point_values = [{}] if sweep is None else _expand_sweep(sweep)
        _check_overrides_not_swept(override_values, point_values)
        shared = _merge_values({}, file_values)
        if sweep is file_sweep:
            _check_shared_keys_used(_drop_nulls(shared), point_values, source)
        points = []
        for index, values in enumerate(point_values):
            raw = _drop_nulls(_merge_values(shared, values | override_values))
            points.append(SweepPoint(values, _locate_point(source, index).validate_config(raw)))
        _check_points_distinct(points)
    return source, points
