"""Thread-safe caches with the same lifetime as the object that owns them."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, override

from cachetools import LRUCache, cached
from cachetools.keys import methodkey

MAX_RESULTS_PER_OWNER = 64
"""Capacity of each LRU cache. It is large enough for one result per color of a gradient."""


class _OwnerCaches(dict[Callable[..., Any], Callable[..., Any]]):
    """One owner's memoized version of each function. It is pickled empty, since results and locks need not pickle."""

    @override
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _OwnerCaches, ()


def cache_on_first_argument[Owner, **Arguments, Result](
    function: Callable[Concatenate[Owner, Arguments], Result],
) -> Callable[Concatenate[Owner, Arguments], Result]:
    """Store the results of ``function`` on its first argument, so that they are freed with it.

    A global cache would keep dropped circuits, and all that was compiled for them, alive. The other arguments must be
    hashable. Threads that request a result while it is being computed wait for it, and get the same object.
    """

    @wraps(function)
    def call_cached(owner: Owner, /, *args: Arguments.args, **options: Arguments.kwargs) -> Result:
        # setdefault is atomic, so concurrent first calls end up with the same cache.
        caches = vars(owner).setdefault("_caches", _OwnerCaches())
        if function not in caches:
            memoize = cached(LRUCache(MAX_RESULTS_PER_OWNER), key=methodkey, condition=threading.Condition())
            caches.setdefault(function, memoize(function))
        return caches[function](owner, *args, **options)

    return call_cached
