"""The variables that a user's function can read, so that a change to them after the import is detected."""

import hashlib
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, override

_LIBRARY_DIRECTORIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parent.parent),
    "<frozen",
)


def is_user_function(function: FunctionType) -> bool:
    """Return whether ``function`` is defined outside the installed libraries."""
    return not function.__code__.co_filename.startswith(_LIBRARY_DIRECTORIES)


def _list_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def get_referenced_globals(function: FunctionType) -> dict[str, Any]:
    """Return the global variables that ``function`` and its nested functions may read."""
    return {name: function.__globals__[name] for name in _list_names(function.__code__) if name in function.__globals__}


def _get_definition_state(definition: FunctionType | ModuleType | type) -> object:
    """Return the state of a function, module or class. A library's variables are assumed constant."""
    if isinstance(definition, FunctionType):
        variables = get_referenced_globals(definition) if is_user_function(definition) else None
        return variables, definition.__closure__, definition.__defaults__, definition.__kwdefaults__
    module = definition if isinstance(definition, ModuleType) else sys.modules.get(definition.__module__)
    if getattr(module, "__name__", "") in sys.stdlib_module_names:
        return None
    if (getattr(module, "__file__", None) or "").startswith(_LIBRARY_DIRECTORIES):
        return None
    variables = {name: value for name, value in vars(definition).items() if name == "__call__" or name[:2] != "__"}
    return variables, definition.__bases__ if isinstance(definition, type) else None


class _StatePickler(pickle.Pickler):
    """Writes definitions by value, and whatever cannot be pickled by identity. The output is never loaded."""

    def __init__(self) -> None:
        self.digest = hashlib.sha256()
        self.visited_types: set[type] = set()
        super().__init__(SimpleNamespace(write=self.digest.update))

    @override
    def reducer_override(self, obj: Any) -> Any:
        self.visited_types.add(type(obj))
        if obj is int:
            return NotImplemented
        state: object = None
        match obj:
            case FunctionType() | ModuleType() | type():
                state = _get_definition_state(obj)
            case MethodType():
                state = obj.__func__, obj.__self__
            case staticmethod() | classmethod():
                state = obj.__func__
            case property():
                state = obj.fget
            case _:
                with suppress(Exception):  # an empty cell, a lock, an open file, or anything that a class raises
                    reduced = (int, (), [obj.cell_contents]) if isinstance(obj, CellType) else obj.__reduce_ex__(4)
                    if not isinstance(reduced, str):
                        return reduced
        return int, (id(obj),), state


def compute_state_digest(function: Callable[..., Any]) -> bytes:
    """Return a digest of the globals, closures, defaults and attributes that ``function`` can reach."""
    pickler = _StatePickler()
    try:
        pickler.dump(function)
    except pickle.PicklingError, RecursionError:
        # A state that cannot be read counts as changed.
        return os.urandom(pickler.digest.digest_size)
    return pickler.digest.digest()


def has_reference_to(function: Callable[..., Any], value_type: type) -> bool:
    """Return whether ``function`` can reach an instance of ``value_type``."""
    pickler = _StatePickler()
    with suppress(pickle.PicklingError, RecursionError):
        pickler.dump(function)
    return any(issubclass(visited, value_type) for visited in pickler.visited_types)
