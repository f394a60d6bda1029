"""The arrays and numbers that a function gave back."""

import numbers
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from membench._base.interop import is_a
from membench._check.arrays import Layout, locate
from membench._check.trees import flattened, leaves

_MANY_NUMBERS = 16  # more are a list of values, and are compared as one array


class Number(numpy.ndarray[Any, Any]):
    """Holds Python's numbers, which do not say in what precision they were computed."""


def _holding(value: Any) -> Layout | None:
    array = numpy.asarray(value)
    if array.dtype.hasobject:
        return None
    return locate(array if isinstance(value, numpy.generic) else array.view(Number))


def results_in(value: object) -> dict[str, Layout]:
    """By path."""
    found = dict(leaves(value, "the result"))
    scalars = [
        path for path, leaf in found.items() if isinstance(leaf, numbers.Number | numpy.generic)
    ]
    if len(scalars) > _MANY_NUMBERS:
        found["the numbers"] = [found.pop(path) for path in scalars]
        scalars = ["the numbers"]
    located = {
        path: _holding(leaf) if path in scalars else locate(leaf) for path, leaf in found.items()
    }
    return {path: layout for path, layout in located.items() if layout}


def paired(got: Mapping[str, Layout], paths: Sequence[str]) -> Iterator[tuple[str, Layout]]:
    """By name where the names agree, since a dict's order means nothing; else in order."""
    order = paths if got.keys() == set(paths) else got
    return ((theirs, got[ours]) for theirs, ours in zip(paths, order, strict=False))


def watch(array: Any) -> Callable[[], object]:
    """Gives None once nobody holds the array, or the one that it is a view of."""
    while hasattr(getattr(array, "base", None), "shape"):
        array = array.base
    if is_a(array, "torch", "Tensor"):
        array = array.untyped_storage()
    try:
        return weakref.ref(array)
    except TypeError:
        return lambda: None


def wait_for(result: Any) -> Any:
    for leaf in flattened(result):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return result
