"""Tries a candidate before and after it is timed: is it right, and does the timer see its work?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from membench import _core
from membench._check.calls import Calls
from membench._check.expectation import Bind, Effects, Expectation, Following, wrong
from membench._check.operands import tolerantly
from membench._check.remembering import remembers
from membench._check.streams import works_elsewhere
from membench._check.variation import Variation
from membench._machine.devices import HOST
from membench._record.row import Correctness
from membench._record.warnings import Caveat, caveat

_OTHER_STREAM = "it works on another stream, which the timer cannot see"
_REUSED = caveat(
    "reused", "it returns the same buffer each time, which may stay in the cache and flatter it"
)
_CALLS_IN_A_ROW = 12


@dataclass(frozen=True)
class Checked:
    correctness: Correctness
    through_jax: bool = False
    variation: Variation | None = None  # other inputs that it is known to get right
    error: float | None = None
    peak_memory_bytes: int | None = None
    warnings: tuple[Caveat, ...] = ()
    value: object = None  # of a call that makes no new array


def _first_fault(verdicts: Iterator[Correctness]) -> Correctness | None:
    return next((found for found in verdicts if found.fault), None)


class Checker:
    """For one candidate."""

    def __init__(
        self, bind: Bind, expected: Expectation, is_baseline: bool = False, consumes: bool = False
    ) -> None:
        """A baseline's values are what the others are judged by, so no more is asked of them."""
        self.calls, self._expected = Calls(bind, expected, consumes), expected
        self._is_followed = expected.is_judged and not is_baseline
        self._is_thorough = self._is_followed and expected.library is not None

    def _attempt(self, variation: Variation | None) -> Effects | None:
        """It may insist on a property that the values have lost."""
        ran = tolerantly(self.calls.observe, (variation,))
        return ran.value if ran else None

    def _state_checks(self) -> Iterator[Correctness]:
        """After calls that were not judged."""
        if changed := self._expected.state.restore():
            yield wrong(changed)

    def _guarded_call(self) -> Effects | None:
        """What it allocates with torch starts as garbage, between guard bands."""
        assert self._expected.library
        launch = self.calls.prepared()
        with self._expected.library.guarding() as overrun:  # such memory cannot grow, for one
            ran = tolerantly(self.calls.make, (launch,), may_lack_memory=True)
        effects = self.calls.effects_of(ran.value) if ran else None
        if overrun:
            return replace(effects or Effects(), fault=f"it wrote outside {overrun[0]}")
        return effects

    def _memory_checks(self) -> Iterator[Correctness]:
        calls = self.calls
        if not self._is_thorough:
            return
        yield calls.verify()  # torch.compile records a graph on its second call, in its own memory
        _core.dirty_heap(True)
        try:
            effects = self._guarded_call()
        finally:
            _core.dirty_heap(False)
        if effects and (found := calls.judge(effects)).fault:
            cause = "" if effects.fault else ", when its new memory starts as garbage"
            del effects
            yield calls.verify()
            yield replace(found, fault=f"{found.fault}{cause}")

    def _stream_checks(self, checked: Checked) -> Iterator[Correctness]:
        if self._expected.queue[0] != HOST and not checked.through_jax:
            is_elsewhere = works_elsewhere(self.calls)
            yield from self._state_checks()
            yield wrong(_OTHER_STREAM) if is_elsewhere else Correctness()

    def first_call(self) -> Checked:
        # On the host, one overrun can end the process.
        is_guarded = self._is_thorough and self._expected.queue[0] == HOST
        effects = (self._guarded_call() if is_guarded else None) or self.calls.observe()
        if not effects.fault and self._expected.adapts_to(effects):
            effects = self.calls.observe()
        error = self._expected.error_of(effects)
        value = None if effects.fresh else effects.value
        return Checked(self.calls.judge(effects), effects.through_jax, error=error, value=value)

    def on_these_values(self) -> Checked:
        checked = self.first_call()
        found = None if checked.correctness.fault else _first_fault(self._memory_checks())
        return replace(checked, correctness=found or checked.correctness)

    def unchecked(self) -> Checked:
        """One that cannot run must still fail here, and not among the others."""
        return Checked(Correctness(), self.calls.observe().through_jax)

    def _early_checks(self) -> Iterator[Checked]:
        """All that is known, after each step."""
        calls, expected = self.calls, self._expected
        yield (checked := self.on_these_values())
        if expected.fresh_bytes:
            checked = replace(checked, warnings=(_REUSED,) * calls.fill_freed_outputs())
            yield replace(checked, correctness=calls.verify())
        if expected.library and not checked.through_jax:
            peak = expected.library.peak_memory(calls.prepared(), expected.queue[0])
            checked = replace(checked, peak_memory_bytes=peak)
        for found in chain(self._state_checks(), self._stream_checks(checked)):
            yield replace(checked, correctness=found)
        if self._is_followed and expected.is_judged:
            variation, fault, more = expected.follow(self._attempt)
            checked = replace(checked, variation=variation, warnings=(*checked.warnings, *more))
            checked = replace(checked, correctness=wrong(fault)) if fault else checked
        yield checked

    def before_timing(self) -> Checked:
        self._expected.doubts.clear()
        for checked in self._early_checks():
            if checked.correctness.fault:
                self._expected.abandon()
                break
        return replace(checked, warnings=(*checked.warnings, *self._expected.doubts))

    def _later_checks(self, checked: Checked) -> Iterator[Correctness]:
        for call in range(_CALLS_IN_A_ROW):
            yield self.calls.verify(checked.variation if call % 2 else None)
        yield from self._stream_checks(checked)
        if checked.variation:  # it may refuse others of that kind
            ran = tolerantly(remembers, (self.calls, checked.variation))
            yield from self._state_checks()
            _, fault, warnings = ran.value if ran else Following()
            self._expected.doubts.update(warnings)
            yield wrong(fault) if fault else Correctness()

    def after_timing(self, checked: Checked) -> tuple[Correctness | None, list[Caveat]]:
        """What is wrong with it by now, if anything, and any more warnings."""
        self._expected.doubts.clear()
        found = _first_fault(self._later_checks(checked)) if self._is_thorough else None
        if found:
            self._expected.abandon()
        return found, sorted(self._expected.doubts - set(checked.warnings))
