"""Pydantic types for config values, which accept common alternative spellings."""

import math
import os
import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from qnngp_pl.backends.registry import BACKEND_REGISTRY

SECONDS_BY_UNIT = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
"""The units of a QPU time, each in the singular."""

_DURATION_PATTERN = re.compile(r"(?P<amount>[\d.]+(?:e\d+)?)\s*(?P<unit>[a-z]+?)s?")
"""A number and a word, such as "7 min" or "1.5hours". The ``unit`` leaves out the s of a plural."""


def normalize_spelling(name: object) -> str:
    """Return ``name`` in lower case with underscores for hyphens and spaces: "Brick-Wall" becomes "brick_wall"."""
    return re.sub(r"[- ]", "_", str(name).strip().lower())


def _normalize_if_string(value: object) -> object:
    """Normalize the spelling of a string, and return any other ``value`` unchanged for Pydantic to validate."""
    return normalize_spelling(value) if isinstance(value, str) else value


def _reject_bool(value: object) -> object:
    """Raise ``ValueError`` for a bool, which Pydantic would coerce to 1 or 0."""
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _wrap_in_list(value: object) -> object:
    """Wrap ``value`` in a list unless it is a list or a tuple."""
    return value if isinstance(value, list | tuple) else [value]


def _parse_backend_name(value: object) -> str:
    """Return the key of ``BACKEND_REGISTRY`` that ``value`` spells, or raise ``ValueError``."""
    if not isinstance(value, str) or normalize_spelling(value) not in BACKEND_REGISTRY:
        raise ValueError(f"expected one of {', '.join(BACKEND_REGISTRY)}")
    return normalize_spelling(value)


def _parse_seconds(text: str) -> float:
    """Parse a duration such as "7 min" into seconds. Return 0 if ``text`` is not a duration."""
    match = _DURATION_PATTERN.fullmatch(text.strip().lower())
    if match is None or match["unit"] not in SECONDS_BY_UNIT:
        return 0.0
    return float(match["amount"]) * SECONDS_BY_UNIT[match["unit"]]


def _parse_budget(value: Any) -> float | str:
    """Parse a duration into the string "N s", and any other ``value`` into a number of executions."""
    if isinstance(value, str):
        seconds = _parse_seconds(value)
        if 0 < seconds < math.inf:
            return f"{seconds:.15g} s"
    with suppress(TypeError, ValueError, OverflowError):
        _reject_bool(value)
        executions = float(value)
        if 0 < executions < math.inf:
            return executions
    raise ValueError("expected a positive number of executions such as 2e7, or a QPU time such as '7 min'")


def _parse_rate(value: object) -> float | str:
    """Return ``value`` as a positive number or "auto", or raise ``ValueError``."""
    if _normalize_if_string(value) == "auto":
        return "auto"
    _reject_bool(value)
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError("expected auto or a positive number")
    return value


def expand_home(path: str) -> str:
    """Expand a leading ~. Unlike ``Path.expanduser``, this leaves a name such as ~data.csv as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


PositiveInteger = Annotated[int, Field(ge=1), BeforeValidator(_reject_bool)]
"""An integer of at least 1."""

NonNegativeInteger = Annotated[int, Field(ge=0), BeforeValidator(_reject_bool)]
"""An integer of at least 0."""

PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_reject_bool)]
"""A finite number above 0."""

NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_reject_bool)]
"""A finite number of at least 0."""

BackendName = Annotated[
    str, Field(json_schema_extra={"enum": [*BACKEND_REGISTRY]}), BeforeValidator(_parse_backend_name)
]
"""A key of the backend registry, in any spelling."""

Budget = Annotated[float | str, BeforeValidator(_parse_budget)]
"""A number of executions, or a QPU time, which is kept as text in seconds such as "420 s"."""

PositiveOrAuto = Annotated[float | Literal["auto"], BeforeValidator(_parse_rate)]
"""A positive number, or "auto"."""

FilePath = Annotated[str, AfterValidator(expand_home)]
"""A path in which a leading ~ is the home directory."""

NormalizeSpelling = BeforeValidator(_normalize_if_string)
"""Annotates a name that may be written with capitals, hyphens or spaces."""

WrapInList = BeforeValidator(_wrap_in_list)
"""Annotates a list whose brackets may be left out if it has one item."""

WeightShape = Annotated[
    list[PositiveInteger] | dict[str, Annotated[list[PositiveInteger], WrapInList]],
    BeforeValidator(lambda value: value if isinstance(value, dict) else _wrap_in_list(value)),
]
"""One shape, or a shape by name."""
