"""Decorators that compile hot loops with numba and cache the machine code on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import numba
from numba.core import event

from qnngp_pl.utils import progress

COMPILATION_NOTICE = "Compiling the simulator, which can take a minute. Later runs load it from the cache."
UNCACHED_COMPILATION_NOTICE = (
    "Compiling the simulator, which can take a minute. No cache directory is writable, so every process compiles "
    "it again; set NUMBA_CACHE_DIR to a writable directory to cache it."
)

type JitFunction = Callable[..., Any]
"""A compiled function. Its arguments are arrays and numba's own values, which Python's types cannot describe."""


def _hash_sources() -> str:
    """Return a digest of every file from which a compiled function can take code or constants."""
    package_directory = Path(__file__).parents[2]
    sources = [*sorted(package_directory.glob("simulation/**/[a-z]*.py")), package_directory / "utils/rng.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_SOURCES_DIGEST = _hash_sources()


class _CompilationListener(event.Listener):
    """Announce the first compilation of this package's functions, and pause the progress clock during each one.

    numba sends ``numba:compile`` only on a cache miss, and while it holds its global compiler lock. Events can
    therefore nest, but never interleave.
    """

    def __init__(self) -> None:
        self.notice = COMPILATION_NOTICE
        self._is_announced = False

    @override
    def on_start(self, compile_event: event.Event) -> None:
        progress.work_clock.pause()
        module_name = compile_event.data["dispatcher"].py_func.__module__ or ""
        if module_name.startswith("qnngp_pl.") and not self._is_announced:
            self._is_announced = True
            progress.log.warning(self.notice)

    @override
    def on_end(self, compile_event: event.Event) -> None:
        progress.work_clock.resume()


_listener = _CompilationListener()
event.register("numba:compile", _listener)


def _compile_with_cache(function: JitFunction, **options: object) -> JitFunction:
    # numba watches only the function's source file, and would keep stale code of a function that it imports.
    # It names its cache files after the function, so the digest in the name invalidates them when any source changes.
    function.__qualname__ += f"_{_SOURCES_DIGEST}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # Neither the install nor the user's cache directory is writable.
        _listener.notice = UNCACHED_COMPILATION_NOTICE
    return dispatcher


def jit_cached(function: JitFunction) -> JitFunction:
    """Compile and cache a function that Python calls. It releases the GIL."""
    return _compile_with_cache(function)


def jit_fastmath(function: JitFunction) -> JitFunction:
    """Compile a function whose sums may be reassociated, so that they are vectorized."""
    return _compile_with_cache(function, fastmath={"reassoc", "contract"})


def jit_no_refcount(function: JitFunction) -> JitFunction:
    """Compile a function that allocates nothing, without reference counting, which costs more than a small gate."""
    return _compile_with_cache(function, _nrt=False)


def jit_inline(function: JitFunction) -> JitFunction:
    """Compile a function that only compiled functions call, and inline it into each caller."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)
