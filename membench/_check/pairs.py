"""Walks two arrays together where they lie, whatever their libraries, dtypes and strides.

kernels/pairing.h does the work, and says what each task and each figure means."""

import math
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from membench import _core
from membench._check.arrays import Layout
from membench._check.memory import allocate, queue_on
from membench._machine.devices import HOST

FLOATS = ("float64", "float32", "float16", "bfloat16")
_PARTS = {"complex64": "float32", "complex128": "float64", "complex32": "float16"}


class Task(IntEnum):
    COMPARE = 0
    MATCH = 1
    SURVEY = 2
    SPREAD = 3
    MOVE = 4
    BEND = 5
    JITTER = 6
    SQUEEZE = 7


class Tally(NamedTuple):
    max_abs_error: float
    max_rel_error: float
    largest: float
    finite: float
    squares: float
    squared_errors: float
    wrong: float
    lost: float
    shares: float
    squared_shares: float
    agreement: float
    weight: float
    sum: float
    nonzero: float
    exponents: float
    fractions: float
    descents: float

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / max(self.finite, 1))

    @property
    def typical(self) -> float:
        """The geometric mean of the magnitudes other than 0, which a few huge ones cannot sway."""
        return math.exp2(self.exponents / self.nonzero) if self.nonzero else 0

    @property
    def relative_error(self) -> float:
        """The length of the errors over that of the values."""
        if not self.squared_errors:
            return 0
        return math.sqrt(self.squared_errors / self.squares) if self.squares else math.inf

    @property
    def bias(self) -> float:
        """The share by which the values are too large, as a whole."""
        return self.agreement / self.weight if self.weight else 0


NO_DIFFERENCE = Tally._make([0.0] * len(Tally._fields))


def _with_parts(layout: Layout, dtype: str, itemsize: int) -> Layout:
    shape, strides = (*layout.shape, layout.itemsize // itemsize), (*layout.strides, itemsize)
    return replace(layout, shape=shape, strides=strides, itemsize=itemsize, dtype=dtype)


def as_bits(*sides: Layout) -> list[Layout]:
    """In the widest word to which all of them are aligned."""
    word = math.gcd(8, *(math.gcd(s.itemsize, s.address, *s.strides) for s in sides))
    return [_with_parts(side, "bits", word) for side in sides]


def as_numbers(layout: Layout) -> Layout:
    """An element of several, such as a complex number, becomes a last axis."""
    if layout.dtype in _PARTS:
        return _with_parts(layout, _PARTS[layout.dtype], layout.itemsize // 2)
    if layout.dtype in FLOATS or layout.itemsize in (1, 2, 4, 8):
        return layout
    return _with_parts(layout, "bits", 1)  # a wider word would make the shape depend on the address


def aligned(got: Layout, expected: Layout) -> tuple[Layout, Layout] | None:
    """Both as numbers, if they have one shape. A single value may have any."""
    if got.numel == expected.numel == 1:
        got, expected = (replace(side, shape=(), strides=()) for side in (got, expected))
    got, expected = as_numbers(got), as_numbers(expected)
    return (got, expected) if got.shape == expected.shape else None


def _merged_axes(sides: list[Layout]) -> list[tuple[int, ...]]:
    """A length and each side's stride, for as few axes as will do, since each costs a division."""
    axes: list[tuple[int, ...]] = []
    every = zip(sides[0].shape, *(side.strides for side in sides), strict=True)
    for length, *strides in sorted(every, key=lambda axis: -abs(axis[2])):
        if length == 1:
            continue
        if axes and axes[-1][1:] == tuple(length * stride for stride in strides):
            length *= axes.pop()[0]
        axes.append((length, *strides))
    return axes or [(1, 0, 0, 0)]


def _element(layout: Layout) -> str | int:
    if layout.dtype in FLOATS:
        return layout.dtype
    return -layout.itemsize if layout.dtype.startswith("int") else layout.itemsize


class Walker:
    def __init__(self, queue: tuple[int, int]) -> None:
        self.queue = queue
        self._scratch: dict[int, _core.view] = {}

    def snapshot(self, layout: Layout, device: int | None = None) -> Layout:
        device = layout.device if device is None else device
        low, high = layout.span
        memory = allocate(device, high - low + 8)
        queue = queue_on(self.queue, layout.device if device == HOST else device)
        _core.copy_bytes(queue, memory.address, low, high - low)
        _core.synchronize(queue)
        return replace(
            layout, owner=memory, device=device, address=memory.address + layout.address - low
        )

    def zeros(self, like: Layout, dtype: str) -> Layout:
        """With its axes in the same order, and no gaps."""
        itemsize = step = _core.DTYPES[dtype]["size"]
        strides = list(like.strides)
        for axis in sorted(range(len(strides)), key=lambda axis: abs(like.strides[axis])):
            strides[axis], step = step, step * like.shape[axis]
        memory = allocate(like.device, step + 8)
        _core.set_bytes(queue_on(self.queue, like.device), memory.address, 0, step)
        return Layout(
            memory, like.device, memory.address, like.shape, tuple(strides), itemsize, dtype
        )

    def walk(
        self,
        task: Task,
        got: Layout,
        expected: Layout,
        spread: Layout | None = None,
        *,
        rtol: float = 0,
        atol: float = 0,
        gain: float = 0,
        noise: float = 0,
        seed: int = 0,
    ) -> Tally:
        device = expected.device
        if got.device != device:
            got = self.snapshot(got, device)
        if device not in self._scratch:
            self._scratch[device] = allocate(device, _core.TALLY_BYTES)
        sides = [got, expected, spread or replace(expected, address=0)]
        shape, *strides = zip(*_merged_axes(sides), strict=True)
        arrays = [(s.address, own, _element(s)) for s, own in zip(sides, strides, strict=True)]
        queue, settings = queue_on(self.queue, device), (rtol, atol, gain, noise, seed)
        return Tally(*_core.walk_pair(queue, task, shape, arrays, settings, self._scratch[device]))

    def survey(self, layout: Layout) -> Tally:
        return self.walk(Task.SURVEY, as_numbers(layout), as_numbers(layout))

    def identical(self, one: Layout, other: Layout) -> bool:
        """Bit for bit, for arrays of one shape and dtype."""
        if one == other:
            return True
        low, high = one.span
        if one.strides == other.strides and one.is_dense:
            # Without gaps, each is one long element, which splits into the fewest words.
            one, other = (
                replace(s, address=s.span[0], shape=(), strides=(), itemsize=high - low)
                for s in (one, other)
            )
        return not self.walk(Task.MATCH, *as_bits(one, other)).wrong

    def is_constant(self, layout: Layout) -> bool:
        first = replace(layout, strides=(0,) * len(layout.shape))
        return not self.walk(Task.COMPARE, as_numbers(layout), as_numbers(first)).wrong
