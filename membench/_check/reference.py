"""Runs the function that says which values are right: on the arguments, varied, and in float64."""

import operator
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from membench import _core
from membench._check.allowance import unit_of
from membench._check.answer import Answer, Outputs
from membench._check.arrays import Layout
from membench._check.blanks import blank_finished_outputs, blank_overwritten_outputs
from membench._check.closeness import DEFAULT_RTOL, Closeness
from membench._check.expectation import Effects, Function
from membench._check.late_writes import LateWrites
from membench._check.library import Library
from membench._check.operands import Operands
from membench._check.returns import Number, paired, results_in
from membench._check.state import State
from membench._check.target import Precision, Target
from membench._check.trees import flattened
from membench._check.variation import Variation
from membench._check.widening import run_in_float64
from membench._record.row import Correctness

Rule = Callable[[Any], Correctness]  # judges what a call returned


@dataclass(frozen=True)
class Standard:
    """What candidates are held to."""

    reference: Function
    rtol: float | None = None
    atol: float | None = None
    rule: Rule | None = None  # in place of the tolerances
    library: Library | None = None  # for a user's candidates, which get every test
    baseline: Function | None = None  # unless it is the reference: gives dtypes, devices and errors
    is_judged: bool = True  # a function that is measured alone has no values to get right
    keeps_dtypes: bool = False  # so that a result in another dtype is wrong


def _arrays_in(values: tuple[Any, ...]) -> list[Any]:
    return [leaf for leaf in flattened(values) if hasattr(leaf, "dtype")]


class Reference:
    def __init__(
        self, standard: Standard, operands: Operands, state: State, late_writes: LateWrites
    ) -> None:
        self._standard, self._operands = standard, operands
        self._state, self._late_writes = state, late_writes
        self._closeness = Closeness(operands.walker, standard.rtol, standard.atol)
        with self._prepared(None):
            first = self._call(standard.reference)
            blank_finished_outputs(operands, standard.reference, first, self._closeness)
        with self._prepared(None):
            self._learn(self._call(standard.reference))

    @contextmanager
    def _prepared(self, variation: Variation | None) -> Iterator[None]:
        """On its own set, which is never one that is timed."""
        operands = self._operands
        in_use, operands.copy = operands.copy, operands.of_reference
        try:
            operands.copy.renew()
            operands.reset(variation)
            operands.copy.announce_change()
            _core.drain(operands.walker.queue[0])
            yield
        finally:
            operands.copy = in_use
            self._state.restore()
            self._late_writes.watch([])  # it may have written over a candidate's outputs

    def _call(self, function: Function) -> Effects:
        value = function(*self._operands.copy.values)
        _core.drain(self._operands.walker.queue[0])
        results_in(value)  # which refuses what cannot be checked
        return self._operands.effects(value)

    def _learn(self, effects: Effects) -> None:
        standard, operands = self._standard, self._operands
        # Beside written arguments, a returned number is a status, and an argument is a courtesy.
        counts = not effects.written or (effects.fresh and not effects.returns_numbers)
        self.writes, self.reshapes = list(effects.written), effects.reshaped
        self.returns = list(effects.returned) if counts else []
        self.returns_numbers = effects.returns_numbers
        outputs = effects.written | {path: effects.returned[path] for path in self.returns}
        values = {where: operands.walker.snapshot(layout) for where, layout in outputs.items()}
        once = {path: values[path] for path in self.writes}
        self.kinds = {where: layout.disowned() for where, layout in outputs.items()}
        self.fresh = [] if self.returns_numbers else [x.disowned() for x in effects.fresh.values()]
        self.numbers = {where for where, x in outputs.items() if isinstance(x.owner, Number)}
        has_gradients = effects.value is None and bool(effects.returned)
        del effects, outputs

        held = _arrays_in(operands.copy.values)
        standard.reference(*operands.copy.values)
        is_rebound = any(map(operator.is_not, held, _arrays_in(operands.copy.values)))
        _core.drain(operands.walker.queue[0])
        twice = [(operands.place_of(path), once[path]) for path in self.writes]
        self.updated = [old for new, old in twice if not self._closeness.holds(new, old)]
        are_same = all(operands.walker.identical(new, old) for new, old in twice)
        leaves_marks = has_gradients or is_rebound or self.reshapes or operands.arguments.immutable
        self.is_idempotent = are_same and not leaves_marks
        if standard.is_judged and self.is_idempotent:
            blank_overwritten_outputs(operands, standard.reference, once)
        if standard.baseline:
            self._learn_kinds(standard.baseline)
        self.original = self._answer(values, None)

    def _learn_kinds(self, baseline: Function) -> None:
        with self._prepared(None):
            effects = self._call(baseline)
        if not isinstance(outputs := self.outputs_of(effects), str):
            self.kinds = {where: layout.disowned() for where, layout in outputs.items()}
            self.fresh = self.fresh and [r.disowned() for r in effects.returned.values()]

    def _matched(self, written: Outputs, returned: Outputs) -> Outputs | str:
        if self.returns and len(returned) != len(self.returns):
            return f"it returned {len(returned)} results, not {len(self.returns)}"
        return {**written, **dict(paired(returned, self.returns))}

    def outputs_of(self, effects: Effects) -> Outputs | str:
        """By the reference's paths; or else why they cannot be."""
        written = {path: self._operands.place_of(path) for path in self.writes}
        return self._matched(written, effects.returned)

    def run(
        self,
        function: Function,
        variation: Variation | None = None,
        tamper: Callable[[], object] = lambda: None,
    ) -> Outputs | None:
        """None if it refuses. The outputs last until the next call of anything."""
        with self._prepared(variation):
            tamper()
            ran = self._operands.run(function)
            if not ran:
                return None
            found = self.outputs_of(self._operands.results(ran.value, bool(self.writes)))
        return None if isinstance(found, str) else found

    def repeats(self, tamper: Callable[[], object] = lambda: None) -> bool:
        """Whether another run still gives the same."""
        outputs = self.run(self._standard.reference, None, tamper)
        return outputs is not None and self.original.is_close_to(outputs)

    def _run_jittered(
        self, variation: Variation | None, seed: int, strength: float
    ) -> Outputs | None:
        variations, own = self._operands.variations, self._operands.of_reference
        units = [target.precision.unit for target in self.original.targets.values()]
        share = 2 * strength * max(*units, *(unit_of(x, [], 0) for x in variations.fractional()), 0)
        return self.run(
            self._standard.reference, variation, partial(variations.jitter, share, seed, own)
        )

    def _run_second(self, variation: Variation | None) -> Outputs | None:
        standard = self._standard
        if standard.baseline:
            return self.run(standard.baseline, variation)
        if not standard.library:
            return None
        with self._prepared(variation):
            ran = run_in_float64(
                standard.reference,
                self._operands.copy.values,
                self.writes,
                sum(layout.numel for layout in self.kinds.values()),
                standard.library,
                self._operands.walker.queue[0],
            )
        found = ran and self._matched(*ran)
        return None if isinstance(found, str) else found

    def _precision(self, where: str) -> Precision:
        library, kind = self._standard.library, self.kinds[where]
        arrays = self._operands.arguments.arrays
        inputs = [layout for path, layout in arrays.items() if path not in self._operands.blanks]
        # Python's numbers do not say in what precision they were computed.
        sources: list[Layout] = inputs if where in self.numbers and kind.dtype == "float64" else []
        return Precision(
            unit_of(
                kind, self._operands.variations.fractional(), library.least_unit() if library else 0
            ),
            max(DEFAULT_RTOL.get(layout.dtype, 0) for layout in [kind, *sources]),
        )

    def _answer(self, values: Outputs, variation: Variation | None) -> Answer:
        weakly = weakref.proxy(self)  # a cycle would hold the device's memory until a collection
        has_reference, targets = self._standard.baseline is not None, {}
        for where, layout in values.items():
            # Varied inputs are not kept, so what an update started from is known only here.
            is_updated = where in self.writes and not (variation or self.is_idempotent)
            start = self._operands.arguments.arrays[where] if is_updated else None
            targets[where] = Target(
                where, layout, self._precision(where), self._closeness, has_reference, start
            )
        jittered = partial(Reference._run_jittered, weakly, variation)
        second = partial(Reference._run_second, weakly, variation)
        return Answer(targets, self._operands.walker, jittered, second)

    def answer_to(self, variation: Variation | None) -> Answer | None:
        if variation is None:
            return self.original
        outputs = self.run(self._standard.reference, variation)
        return None if outputs is None else self._answer(self.original.kept(outputs), variation)
