"""Keeps a float64 run from leaving its arrays in the state that a function holds."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from membench._check.library import is_installed
from membench._check.trees import flattened

_MOST_OBJECTS = 20_000  # a function may hold a whole program


def _entries(holder: Any) -> dict[Any, Any]:
    """What can be replaced in it."""
    if isinstance(holder, CellType):
        with suppress(ValueError):  # it is empty
            return {None: holder.cell_contents}
    if isinstance(holder, dict | list) and len(holder) < _MOST_OBJECTS:
        return dict(enumerate(holder) if isinstance(holder, list) else dict.items(holder))
    return {}


def _parts(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        is_own = not is_installed(value)
        return [*(value.__closure__ or ()), value.__defaults__, *[value.__globals__] * is_own]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, tuple):
        return list(value[:_MOST_OBJECTS])
    if isinstance(value, ModuleType | type) or not type(value).__dictoffset__:
        return list(_entries(value).values())
    return [object.__getattribute__(value, "__dict__"), *_entries(value).values()]


def _is_wide(value: object) -> bool:
    dtypes = (str(getattr(leaf, "dtype", "")) for leaf in flattened(value))
    return any(dtype.endswith(("float64", "complex128")) for dtype in dtypes)


def _take_back(holder: Any, old: dict[Any, Any]) -> None:
    for key, value in reversed(_entries(holder).items()):
        if value is old.get(key) or not _is_wide(value):
            continue
        if isinstance(holder, CellType):
            holder.cell_contents = old.get(key)
        elif key in old:
            holder[key] = old[key]
        else:
            del holder[key]


@contextmanager
def keeping_narrow(*roots: object) -> Iterator[None]:
    """As where a recurrent module keeps its last output."""
    waiting, seen, saved = deque(roots), dict[int, object](), []
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.popleft()) not in seen:
            seen[id(value)] = value
            waiting.extend(_parts(value))
            if isinstance(value, CellType | dict | list) and (
                isinstance(value, CellType) or len(value) < _MOST_OBJECTS
            ):
                saved.append((value, _entries(value)))
    try:
        yield
    finally:
        for holder, old in saved:
            _take_back(holder, old)
