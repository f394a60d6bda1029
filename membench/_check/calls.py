"""Single calls of a candidate, each on fresh operands, and the verdict on each."""

from collections.abc import Callable
from dataclasses import replace

from membench import _core
from membench._check.arrays import Layout
from membench._check.expectation import Bind, Effects, Expectation, wrong
from membench._check.memory import apart_from
from membench._check.returns import watch
from membench._check.variation import Variation
from membench._record.row import Correctness

_UNFINISHED = "it returns before its work is done: another stream or thread writes its output later"


class Calls:
    def __init__(self, bind: Bind, expected: Expectation, consumes: bool = False) -> None:
        """One that `consumes` its inputs may leave anything in them."""
        self.bind, self.expected, self.consumes = bind, expected, consumes
        self._watched: list[Layout] = []  # from a call, until its effects hold them

    @property
    def is_idempotent(self) -> bool:
        return self.expected.is_idempotent and not self.consumes

    def prepared(self, variation: Variation | None = None) -> Callable[[], object]:
        launch = self.bind(*self.expected.operands())
        self.expected.reset(variation)
        _core.drain(self.expected.queue[0])
        return launch

    def make(self, launch: Callable[[], object]) -> object:
        try:
            value = launch()
        except BaseException:
            self.expected.state.restore()
            self.expected.late_writes.watch([])
            raise
        self._watched = self.expected.outputs(value)
        self.expected.late_writes.watch(self._watched)
        return value

    def effects_of(self, value: object, variation: Variation | None = None) -> Effects:
        changed = self.expected.state.restore()
        _core.drain(self.expected.queue[0])
        effects = self.expected.effects(value, variation)
        watched, self._watched = self._watched, []
        written = {} if self.consumes else effects.written
        return replace(effects, fault=changed or effects.fault, watched=watched, written=written)

    def observe(self, variation: Variation | None = None) -> Effects:
        return self.effects_of(self.make(self.prepared(variation)), variation)

    def judge(self, effects: Effects) -> Correctness:
        """Of the latest call. Late work may land before, or while, its values are read."""
        late_writes = self.expected.late_writes
        was_late = late_writes.were_seen()
        found = wrong(effects.fault) if effects.fault else self.expected.judge(effects)
        return wrong(_UNFINISHED) if was_late or late_writes.were_seen() else found

    def verify(self, variation: Variation | None = None) -> Correctness:
        return self.judge(self.observe(variation))

    def fill_freed_outputs(self, count: int = 2) -> bool:
        """A pool may hand a finished answer to a candidate that writes nothing. So the blocks of
        so many calls are filled with NaN and given back. True if it keeps one buffer instead."""
        alive = {path: watch(r.owner) for path, r in self.observe().fresh.items()}
        loose = {path for path, array in alive.items() if array() is None}
        results, is_reused = [self.observe().fresh for _ in range(count)], False
        for own in results:
            is_new = apart_from(x for other in results if other is not own for x in other.values())
            for path, layout in own.items():
                low, high = layout.span
                if not is_new(layout):
                    is_reused = True
                elif layout.is_dense and layout.is_writable and path in loose:
                    _core.set_bytes((layout.device, 0), low, 0xFF, high - low)
        _core.drain(self.expected.queue[0])
        return is_reused
