"""Lets stages of one process share a loaded model."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_loaded: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def resident(build: Callable[..., T], *arguments: Hashable) -> T:
    """`build(*arguments)`, or the result of an equal call that is still in use."""
    key = (build, arguments)
    loaded = _loaded.get(key)
    if loaded is None:
        loaded = _loaded[key] = build(*arguments)
    return loaded
