"""Checking the keys of a config against the ``Config`` schema, and converting its values to plain data.

This happens before overrides and sweep points are merged, so a wrong key is an error even if it is replaced later.
"""

import difflib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

from ruamel.yaml.comments import CommentedMap

from qnngp_pl import limits
from qnngp_pl.config.field_types import normalize_spelling
from qnngp_pl.config.sections import Config, ConfigSection
from qnngp_pl.config.yaml_document import Scalar
from qnngp_pl.utils.text_files import LocatedInputError

SWEEP_KEY = "sweep"

type DottedValues = dict[str, Any]
"""Values by dotted key."""


def _list_alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union, without their ``Annotated`` metadata."""
    if get_origin(annotation) is Annotated:
        return _list_alternatives(get_args(annotation)[0])
    if get_origin(annotation) is UnionType:
        return [member for argument in get_args(annotation) for member in _list_alternatives(argument)]
    return [annotation]


def _find_item_type(annotation: Any, container: type) -> Any:
    """Return the type of the items if ``annotation`` allows a ``container``, and otherwise None."""
    containers = (member for member in _list_alternatives(annotation) if get_origin(member) is container)
    return next((get_args(member)[-1] for member in containers), None)


def _is_section(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, ConfigSection)


def _is_text_expected(annotation: Any, value: object) -> bool:
    """Return whether a key of this type takes ``value`` as a name, as ``target: 1.10`` does."""
    types = _list_alternatives(annotation) + _list_alternatives(_find_item_type(annotation, list))
    return str in types and not any(number_type in types for number_type in (int, float, type(value)))


def _convert_python_value(value: Any) -> Any:
    """Convert paths, NumPy's and pandas's arrays and scalars, tuples and ranges to plain data."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _format_unknown_key_hint(name: str, known_keys: list[str]) -> str:
    if ":" in name:
        return f"put a space after the colon, as in {name.partition(':')[0]}: VALUE"
    if close_keys := difflib.get_close_matches(name, known_keys, n=1):
        return f"did you mean {close_keys[0]}?"
    return f"the keys here are {', '.join(known_keys)}"


def _find_line(mapping: object, key: object) -> int | None:
    """Return the line of ``key``, or that of the mapping for a key that was merged in. Python mappings have none."""
    if not isinstance(mapping, CommentedMap):
        return None
    positions = mapping.lc.data or {}
    return int(positions[key][0] if key in positions else mapping.lc.line) + 1


@dataclass
class ConfigNormalizer:
    """Converts one source of values to plain data, with the keys in standard spelling. Null values are kept.

    Attributes:
        origin: The name of the source, which starts every error message.
        has_lines: Whether the source is a file, so that errors include line numbers.
        lines: The line of each dotted key that has been seen, counted from 1.
    """

    origin: str
    has_lines: bool = False
    lines: dict[str, int] = field(default_factory=dict)

    def _build_error(self, key: str, problem: str) -> LocatedInputError:
        line = f", line {self.lines[key]}" if key in self.lines else ""
        return LocatedInputError(f"{self.origin}{line}, {key}: {problem}")

    def _resolve_key(self, name: str, parent_type: Any, prefix: str, line: int | None) -> tuple[str, Any]:
        """Return the standard spelling and the type of the dotted key ``name`` within ``parent_type``."""
        parts: list[str] = []
        annotation = parent_type
        segments = name.split(".")
        for index, part in enumerate(segments):
            if parts == [SWEEP_KEY]:
                swept_key, swept_type = self._resolve_key(name.partition(".")[2], Config, f"{SWEEP_KEY}.", line)
                return f"{SWEEP_KEY}.{swept_key}", list[swept_type]  # type: ignore[valid-type]
            fields = annotation.model_fields if _is_section(annotation) else {}
            if normalize_spelling(part) in fields:
                parts.append(normalize_spelling(part))
                annotation = fields[parts[-1]].annotation
            elif item_type := _find_item_type(annotation, dict):
                # These keys are the user's own names of weight arrays or columns, which may contain dots.
                return ".".join([*parts, *segments[index:]]), item_type
            else:
                self.lines |= {prefix + name: line} if line else {}
                hint = _format_unknown_key_hint(part, list(fields)) if fields else f"{'.'.join(parts)} has no keys"
                raise self._build_error(prefix + name, f"unknown key; {hint}")
        return ".".join(parts), annotation

    def _iterate_entries(self, mapping: Mapping, parent_type: Any, prefix: str) -> Iterator[tuple[str, Any, Any]]:
        """Yield the key, the type and the value of each entry, and reject two spellings of one key."""
        seen_keys = set()
        for name, value in mapping.items():
            line = _find_line(mapping, name) if self.has_lines else None
            key, annotation = self._resolve_key(str(name), parent_type, prefix, line)
            self.lines |= {prefix + key: line} if line else {}
            if key in seen_keys:
                raise self._build_error(prefix + key, "duplicate key; keep one")
            seen_keys.add(key)
            yield key, annotation, value

    def normalize_mapping(self, mapping: Mapping, parent_type: Any = Config, prefix: str = "") -> DottedValues:
        """Normalize the entries of a section or of the whole config. ``prefix`` is its dotted key with a final dot."""
        values: DottedValues = {}
        for key, annotation, value in self._iterate_entries(mapping, parent_type, prefix):
            if key == SWEEP_KEY and not prefix:
                values[key] = self._normalize_sweep(value)
            else:
                values[key] = self._normalize_value(value, annotation, prefix + key)
        for key in values:
            section, _, inner_key = key.partition(".")
            if not prefix and isinstance(values.get(section), dict) and inner_key in values[section]:
                raise self._build_error(key, f"duplicate key, which {section} has too; keep one")
        return values

    def _normalize_sweep(self, sweep: object) -> object:
        sweep = _convert_python_value(sweep)
        if isinstance(sweep, Mapping):
            entries = self._iterate_entries(sweep, Config, f"{SWEEP_KEY}.")
            return {
                key: self._normalize_value(values, list[annotation], f"{SWEEP_KEY}.{key}")  # type: ignore[valid-type]
                for key, annotation, values in entries
            }
        if isinstance(sweep, list) and all(isinstance(point, Mapping) for point in sweep):
            limits.check_limit(f"{self.origin}, {SWEEP_KEY}: points", len(sweep), limits.MAX_SWEEP_POINTS)
            return [self.normalize_mapping(point, Config, f"{SWEEP_KEY}.{index}.") for index, point in enumerate(sweep)]
        return self._normalize_value(sweep, None, SWEEP_KEY)

    def _normalize_value(self, value: object, annotation: Any, key: str) -> object:
        value = _convert_python_value(value)
        if isinstance(value, Mapping):
            if _is_section(annotation) or _find_item_type(annotation, dict):
                return self.normalize_mapping(value, annotation, f"{key}.")
            expected = "a list, as in [a, b]" if _find_item_type(annotation, list) else "a single value"
            raise self._build_error(key, f"expected {expected}, got a mapping")
        if isinstance(value, list):
            item_type = _find_item_type(annotation, list)
            return [self._normalize_item(item, item_type, key) for item in value]
        return self._normalize_scalar(value, annotation, key)

    def _normalize_item(self, item: object, item_type: Any, key: str) -> object:
        """Normalize an item of a list. In a list of names, null is a name too."""
        is_swept_value = key.startswith(f"{SWEEP_KEY}.") and not key.split(".")[1].isdigit()
        if isinstance(item, Scalar) and item_type is str and not is_swept_value:
            return item.text
        return self._normalize_value(item, item_type, key)

    def _normalize_scalar(self, scalar: object, annotation: Any, key: str) -> object:
        value = scalar.value if isinstance(scalar, Scalar) else scalar
        is_empty_section = _is_section(annotation) and self.has_lines
        is_empty_title = key.rpartition(".")[2] == "title"
        if not str(scalar).strip() and not (is_empty_section or is_empty_title):
            raise self._build_error(key, "this key has no value; give one, or null for the default")
        if value is not None and _is_section(annotation):
            raise self._build_error(key, "expected a section of keys, each on an indented line as key: value")
        if isinstance(value, int | float | date) and _is_text_expected(annotation, value):
            return str(scalar)
        return value
