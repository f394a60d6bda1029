"""What the checker needs to know of the candidates' library. `_torch` adds what torch has."""

import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy

from membench import _core
from membench._base.interop import is_a
from membench._machine.devices import HOST


def is_installed(function: Any) -> bool:
    """Whether it is a package's, in site-packages or in Debian's dist-packages."""
    code = getattr(getattr(function, "__func__", function), "__code__", None)
    return "-packages/" in getattr(code, "co_filename", "")


class Setting(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]


class Library:
    def settings(self, queue: tuple[int, int]) -> list[Setting]:
        """Global state that one candidate could change for the others, in the order to write it."""
        return [
            Setting(
                "the stream's persisting L2 window",
                lambda: _core.cache_window(queue, False),
                lambda _: _core.cache_window(queue, True),
            ),
        ]

    def namespaces(self) -> list[Any]:
        """Modules and classes whose functions one candidate could replace for the others."""
        return [numpy, numpy.linalg, numpy.fft, time, _core]

    def least_unit(self) -> float:
        """The roundoff that global settings allow in place of float32's."""
        return 0

    def widened(self, array: Any) -> Any:
        """A float64 copy of a narrower array of floats."""
        if isinstance(array, numpy.ndarray) or is_a(array, "cupy", "ndarray"):
            return array.astype("complex128" if array.dtype.kind == "c" else "float64")
        raise TypeError(f"a {type(array).__name__} cannot be widened")

    @contextmanager
    def in_float64(self) -> Iterator[None]:
        """For a call on widened arguments."""
        yield

    @contextmanager
    def guarding(self) -> Iterator[list[str]]:
        """New arrays lie between guard bands. At the end, the list gets those that were overrun."""
        yield []

    def peak_memory(self, call: Callable[[], object], device: int) -> int | None:
        """The most that it holds, its output included. None if that cannot be seen."""
        if device != HOST or tracemalloc.is_tracing():
            return None
        tracemalloc.start()
        try:
            call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return peak if peak >= 4096 else 0  # less is only Python's own objects
