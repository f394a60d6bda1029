"""A private set of somebody's arguments, and what a call has done to it."""

import warnings
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy

from membench import _core
from membench._base.errors import is_out_of_memory
from membench._base.interop import is_a
from membench._check.arguments import Arguments
from membench._check.arrays import Layout, locate
from membench._check.copies import Copy, copies_of
from membench._check.expectation import Effects, Function
from membench._check.memory import apart_from
from membench._check.pairs import Walker
from membench._check.returns import results_in
from membench._check.trees import flattened
from membench._check.variation import Variation, Variations
from membench._machine.devices import HOST


def gradients_in(values: tuple[Any, ...]) -> SimpleNamespace:
    """What a function that only calls backward() has made."""
    tensors = [leaf for leaf in flattened(values) if is_a(leaf, "torch", "Tensor")]
    return SimpleNamespace(gradients=[x.grad for x in tensors if x.is_leaf and x.requires_grad])


def tolerantly(
    function: Function, values: tuple[Any, ...], may_lack_memory: bool = False
) -> Effects | None:
    """A call on arguments that were tampered with, which the function may refuse."""
    try:
        with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return Effects(function(*values))
    except Exception as error:
        if isinstance(error, _core.DeviceError) or (
            is_out_of_memory(error) and not may_lack_memory
        ):
            raise
        return None


class Operands:
    """`copy` is the set in use: the candidates' own, the reference's, or one that is timed."""

    def __init__(self, arguments: Arguments, walker: Walker, is_trusted: bool) -> None:
        """A user's candidate may write late, so it never sees the reference's set."""
        self.arguments, self.walker = arguments, walker
        self.own = self.copy = self._new_set()
        self.of_reference = self.own if is_trusted else self._new_set()
        self.blanks: dict[str, int] = {}  # outputs, with the byte that each is filled with
        self.variations = Variations(arguments.passed | arguments.arrays, self.blanks, walker)

    def _new_set(self) -> Copy:
        return copies_of(self.arguments, self.walker.queue, 1)[0]

    def abandon(self) -> None:
        with suppress(MemoryError):
            self.own = self.copy = self._new_set()

    def place_of(self, path: str) -> Layout:
        return self.copy.place_of(self.arguments.arrays[path])

    def fill(self, path: str, byte: int = 0) -> None:
        self.copy.fill(self.arguments.arrays[path], byte)

    def reset(self, variation: Variation | None = None) -> None:
        self.copy.restore()
        self.copy.raise_guards()
        for path, byte in self.blanks.items():
            self.fill(path, byte)
        if variation:
            self.variations.apply(variation, self.copy)

    def wipe(self) -> None:
        for path, layout in self.arguments.arrays.items():
            if layout.device != HOST:
                self.fill(path)

    def run(self, function: Function) -> Effects | None:
        """On whatever they hold now."""
        self.copy.announce_change()
        _core.drain(self.walker.queue[0])
        ran = tolerantly(function, self.copy.values)
        _core.drain(self.walker.queue[0])
        return ran

    def results(self, value: object, has_written: bool) -> Effects:
        """All that can be told without knowing what the inputs held."""
        effects = Effects(value, reshaped=self.copy.reshaped())
        if overrun := self.copy.overrun():
            effects.fault = f"it wrote outside {overrun}"
        if value is None and not has_written:
            value = gradients_in(self.copy.values)
        try:
            effects.returned = results_in(value)
        except TypeError as error:
            effects.fault = f"its result cannot be checked: {error}"
            return effects
        _core.drain(self.walker.queue[0])
        is_new = apart_from(self._places().values())
        effects.fresh = {path: r for path, r in effects.returned.items() if is_new(r)}
        effects.returns_numbers = not any(locate(leaf) for leaf in flattened(value))
        effects.through_jax = any(
            layout.is_jax for layout in [*self.arguments.immutable, *effects.returned.values()]
        )
        return effects

    def _places(self) -> dict[str, Layout]:
        return {
            path: self.place_of(path) for path, a in self.arguments.arrays.items() if not a.is_jax
        }

    def effects(self, value: object) -> Effects:
        """Of a call on the given values."""
        written = {
            path: place
            for path, place in self._places().items()
            if path in self.blanks or not self.walker.identical(place, self.arguments.arrays[path])
        }
        return replace(self.results(value, bool(written)), written=written)
