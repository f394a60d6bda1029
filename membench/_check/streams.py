"""Finds GPU work that is not in the order of the timed stream."""

from membench import _core
from membench._check.calls import Calls

_HEAD_START_MS = 2
_BACKLOG_CALLS, _BACKLOG_BYTES = 8, 2**24  # a kernel with a larger output is late without one
_LEFTOVER_CALLS, _LEFTOVER_WORK_MS = 12, 25  # so many calls, or fewer that take as long
_LEFTOVER_MS = 0.1  # waiting for an idle GPU takes a tenth of this


def _time_if_right_behind_a_gate(calls: Calls) -> float | None:
    """The operands are reset behind the gate, so work that skips it comes too early. Work that is
    not joined comes too late for the copy behind the call, the more so at the end of a backlog."""
    expected, count = calls.expected, 1
    if expected.fresh_bytes:
        count = (
            _BACKLOG_CALLS if calls.is_idempotent and expected.fresh_bytes < _BACKLOG_BYTES else 1
        )
        calls.fill_freed_outputs(max(2, count))
    launch, values = calls.bind(*expected.operands()), list[object]()
    expected.wipe()
    _core.drain(expected.queue[0])

    def queue() -> None:
        expected.reset()
        values.extend(launch() for _ in range(count - 1))
        values.append(calls.make(launch))

    call_ms = sum(_core.run_gated(expected.queue, queue, _HEAD_START_MS)) / count
    return None if calls.judge(calls.effects_of(values[-1])).fault else call_ms


def works_elsewhere(calls: Calls) -> bool:
    """Or keeps the GPU busy after the stream has finished, three times in a row."""
    if (call_ms := _time_if_right_behind_a_gate(calls)) is None:
        return True
    launch = calls.prepared()

    def repeatedly() -> None:
        for done in range(_LEFTOVER_CALLS):
            if done * call_ms < _LEFTOVER_WORK_MS:
                launch()

    for _ in range(3):
        calls.expected.reset()
        queue_ms, leftover_ms = _core.run_gated(calls.expected.queue, repeatedly, 0)
        if leftover_ms < max(_LEFTOVER_MS, queue_ms / 4):
            return False
    return True
