"""Checks the calls that are timed, between samples."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from membench import _core
from membench._check.calls import Calls
from membench._check.checker import Checked
from membench._check.expectation import Expectation, wrong
from membench._check.variation import Variation
from membench._record.row import Correctness

_UNKEPT_SAMPLES = 2  # the sampler's probe and its rehearsal
_REST = 9  # times as long as an inspection took, so that they take a tenth of the time


@dataclass
class Rotation:
    """What the candidates that are timed together share."""

    expected: Expectation
    sets: Sequence[tuple[Any, ...]]
    results: list[object]  # of the latest call on each set
    next_inspection: float = 0


class Inspector:
    """Before a sample, the set of its last launch gets new values. Afterwards, it must hold what
    is right for them. Where calls build on each other, one more is made on that set instead."""

    def __init__(self, calls: Calls, checked: Checked, rotation: Rotation, is_bare: bool) -> None:
        """`is_bare` if its launches keep no results, as they only write into the operands."""
        self._calls, self._checked, self._rotation = calls, checked, rotation
        self._is_bare = is_bare
        self._samples = self._inspections = 0
        self._spent_s: float | None = None  # so far, on the inspection that is under way
        self.failure: Correctness | None = None

    @property
    def _variation(self) -> Variation | None:
        return None if self._inspections % 2 else self._checked.variation

    def _is_due(self) -> bool:
        if self.failure or self._samples < _UNKEPT_SAMPLES or not self._rotation.expected.is_judged:
            return False
        return not self._inspections or time.monotonic() >= self._rotation.next_inspection

    def _begin(self, index: int) -> None:
        expected = self._rotation.expected
        expected.move_to(self._rotation.sets[index])
        if self._calls.is_idempotent:
            expected.reset(self._variation)
            _core.drain(expected.queue[0])

    def _end(self, index: int) -> Correctness:
        expected, calls, variation = self._rotation.expected, self._calls, self._variation
        if self._calls.is_idempotent:
            value = self._checked.value if self._is_bare else self._rotation.results[index]
            expected.late_writes.watch([])
            found = calls.judge(calls.effects_of(value, variation))
        else:
            found = calls.verify(variation)
        expected.move_to(None)
        _core.drain(expected.queue[0])
        self._inspections += 1
        return found

    def __call__(self, index: int, finished: bool) -> None:
        began = time.monotonic()
        if not finished:
            if self._is_due():
                self._begin(index)
                self._spent_s = time.monotonic() - began
            return
        self._samples += 1
        if changed := self._rotation.expected.state.restore():
            self.failure = self.failure or wrong(changed)
        if self._spent_s is not None:
            if (found := self._end(index)).fault:
                self.failure = self.failure or wrong(f"while it was timed, {found.fault}")
            spent_s, self._spent_s = self._spent_s + time.monotonic() - began, None
            self._rotation.next_inspection = time.monotonic() + _REST * spent_s
        if self._calls.consumes:  # the others must find the sets as they were
            for timed in [*self._rotation.sets, None]:
                self._rotation.expected.move_to(timed)
            _core.drain(self._rotation.expected.queue[0])
