"""The one pipeline: candidates are checked once, then timed together under any timer."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from membench import _core
from membench._analysis.limits import impossibility, with_limit
from membench._base.errors import first_line
from membench._base.interop import is_a
from membench._base.units import time_text
from membench._check.checker import Checked, Checker
from membench._check.inspection import Inspector, Rotation
from membench._check.memory import ALIGNMENT, allocate
from membench._check.returns import wait_for
from membench._machine.ceilings import achievable_gbps
from membench._record.row import Correctness, Row
from membench._record.warnings import Caveat, caveat
from membench._timing.sampler import Bench, Effort, Entry, Launches, time_together
from membench._workloads.problem import Candidate, Problem

_PRIMING_S = 0.1
_IDLE_MS = 0.0004  # no kernel is launched this quickly
# All who are timed together get as many launches a sample as the slowest can afford.
_SLOW_MS, _SLOW_RATIO, _SLOW_SAMPLES = 2, 4, 8
_APART = caveat("timed_apart", "it is so slow that it would have shortened the others' samples")
_DRIFTED = caveat("unchecked", "the first function's results changed while it was timed")


def row_of(candidate: Candidate, blank: Row) -> Row:
    name = f"{candidate.backend}:{blank.op}"
    return replace(blank, name=name, backend=candidate.backend, variant=candidate.variant)


def _launches(
    candidate: Candidate, waits: bool, sets: Sequence[tuple[Any, ...]], kept: list[object]
) -> Launches:
    """A result lives until its set's next turn, so that new outputs rotate as arguments do."""
    function = candidate.function

    def launch(index: int, operands: tuple[Any, ...]) -> None:
        kept[index] = None
        kept[index] = wait_for(function(*operands)) if waits else function(*operands)

    if candidate.prepares:
        return tuple(function(*operands) for operands in sets)
    return tuple(partial(launch, index, operands) for index, operands in enumerate(sets))


def _prime(launches: Launches) -> None:
    """Once round the sets, so that allocators have grown before anything is timed."""
    deadline = time.monotonic() + _PRIMING_S
    for launch in launches:
        if time.monotonic() < deadline:
            launch()


def _try_out(call: Callable[[], object], device: int) -> tuple[float, int | None]:
    """Its milliseconds, and the most that it holds of torch's allocator, its output included."""
    from membench._torch.activity import peak_memory

    began = time.perf_counter()
    peak = peak_memory(call, device)
    return 1e3 * (time.perf_counter() - began), peak


def _copy_of_the_same_bytes(blank: Row, bench: Bench) -> Entry:
    """The speed to expect of a candidate that memory bounds."""
    if not blank.bytes_moved:
        raise ValueError("there is nothing to size the copy by; pass arrays, or bytes=")
    numel = -(-blank.bytes_moved // 8)
    stride = -(-4 * numel // ALIGNMENT) * ALIGNMENT
    memory = allocate(bench.device.index, 2 * stride * bench.sets)
    _core.fill(memory, 1)
    _core.drain(bench.device.index)
    arrays = [_core.window(memory, k * stride, numel, "float32") for k in range(2 * bench.sets)]
    copy = partial(_core.copy, stream=bench.stream if bench.device.is_gpu else None)
    launches = map(partial(partial, copy), arrays[::2], arrays[1::2])
    row = replace(blank, name=f"copy:{blank.op}", backend="copy", flops=None)
    return Entry(replace(row, bound=None, warnings=(), warning_codes=()), tuple(launches))


def _eager_warnings(row: Row) -> Iterator[Caveat]:
    """For a call as a program would make it, on a GPU."""
    p50_ms, host_ms = row.p50_ms or 0, row.host_ms or 0
    if row.timer in ("steady", "warm") and p50_ms < _IDLE_MS:
        yield caveat(
            "idle", "it put no work on the current stream; for host code pass device='cpu'"
        )
    elif row.timer != "call" and host_ms > 1.1 * p50_ms:
        yield caveat(
            "launch_bound",
            f"a call costs the host {time_text(host_ms)}, so in an eager loop the GPU would wait "
            "for it",
        )


class _Trial(NamedTuple):
    candidate: Candidate
    checker: Checker
    checked: Checked


def _refused(row: Row, correctness: Correctness) -> Row:
    return replace(row, correctness=correctness, verdict="wrong")


class Runner:
    """`blank` says what all the rows have in common. If `forgiving`, a candidate that raises an
    exception is only left out."""

    def __init__(
        self,
        problem: Problem,
        blank: Row,
        checking: bool = True,
        forgiving: bool = False,
        on_progress: Callable[[], object] = lambda: None,
    ) -> None:
        self._problem, self._on_progress, self._checking = problem, on_progress, checking
        self.left_out = dict(problem.left_out)
        self._expected, self._trials = problem.operands.expectation(), list[_Trial]()
        for candidate in problem.candidates:
            on_progress()
            checker = Checker(
                candidate.bind, self._expected, candidate.is_reference, candidate.consumes
            )
            try:
                checked = checker.before_timing() if checking else checker.unchecked()
                self._trials.append(_Trial(candidate, checker, checked))
            except (_core.DeviceError, MemoryError):
                raise
            except Exception as error:  # a compiler or a library may refuse in any way
                if not forgiving or is_a(error, "torch", "OutOfMemoryError"):
                    raise
                self.left_out[candidate.label] = first_line(error)
        self._traffic = self._expected.traffic()
        estimate = self._traffic.estimate + problem.held_bytes if problem.bytes is None else 0
        blank = replace(
            blank,
            bytes_moved=estimate or problem.bytes,
            bytes_estimated=estimate > 0,
            flops=problem.flops,
            achievable_gbps=problem.achievable_gbps or achievable_gbps(problem.operands.device),
        )
        if problem.is_product or problem.is_judged_by_flops:
            blank = with_limit(blank, problem.operands.device)
        self.blank = blank._warned(*self._traffic.warnings, *problem.warnings)
        self._rows: list[Row] = []

    def _first_rows(self, operands: tuple[Any, ...]) -> list[Row]:
        """With what a few calls on their own can tell."""
        rows, trials = [], {}
        device = self._problem.operands.device.index
        for index, (candidate, _, checked) in enumerate(self._trials):
            row = row_of(candidate, self.blank)._warned(*checked.warnings)
            row = replace(
                row,
                correctness=checked.correctness,
                reference_error=checked.error,
                peak_memory_bytes=checked.peak_memory_bytes,
            )
            if candidate.is_reference and not row.is_wrong:  # agreeing with itself proves nothing
                row = replace(row, correctness=Correctness())
            if row.is_wrong:
                row = replace(row, verdict="wrong")
            elif self._problem.is_product:
                call = candidate.bind(*operands)
                trials[index], peak = min(_try_out(call, device) for _ in range(2))
                row = replace(row, peak_memory_bytes=peak)
            if candidate.model:
                row = replace(row, modelled_bytes=candidate.model(candidate.bind(*operands)))
            rows.append(row)
        limit = max(_SLOW_MS, _SLOW_RATIO * min(trials.values(), default=0))
        return [r._warned(_APART) if trials.get(i, 0) > limit else r for i, r in enumerate(rows)]

    def _entry(self, index: int, timer: str, rotation: Rotation) -> tuple[Entry, Inspector]:
        candidate, checker, checked = self._trials[index]
        launches = _launches(candidate, checked.through_jax, rotation.sets, rotation.results)
        entry = Entry(replace(self._rows[index], timer=timer), launches, checked.through_jax)
        inspector = Inspector(checker.calls, checked, rotation, candidate.prepares)
        return entry._replace(inspect=inspector) if self._checking else entry, inspector

    def _reviewed(self, index: int, row: Row, inspector: Inspector, bench: Bench) -> Row:
        """With what its timing showed. One that has turned out wrong loses its times."""
        candidate, checker, checked = self._trials[index]
        failure = inspector.failure
        if self._checking and not failure:
            failure, warnings = checker.after_timing(checked)
            row = row._warned(*warnings)
        if failure:
            self._rows[index] = _refused(self._rows[index], failure)
            return replace(self._rows[index], timer=row.timer)
        if row.correctness.passed and not self._expected.is_judged:
            row = replace(row, correctness=Correctness())._warned(_DRIFTED)
        if bench.device.is_gpu and not candidate.prepares:
            row = row._warned(*_eager_warnings(row))
        return row._warned(*filter(None, [impossibility(row, bench.device)]))

    def time(self, timer: str, effort: Effort, baseline: str, ceiling: bool = False) -> list[Row]:
        """A row for each candidate; with `ceiling`, one more for a copy of as many bytes. Sampling
        goes on until the ratios to that copy settle, or else those to the `baseline` back end."""
        if not self._trials:
            return []
        problem = self._problem
        bench, sets = problem.operands.rotation(timer, problem.bytes, self._expected.fresh_bytes)
        bench = replace(bench, held_bytes=problem.held_bytes)
        self._rows = self._rows or self._first_rows(sets[0])
        rows = [replace(row, timer=timer) for row in self._rows]
        rotation = Rotation(self._expected, sets, [None] * len(sets))
        order = [index for index, row in enumerate(rows) if not row.is_wrong]
        order.sort(key=lambda index: rows[index].backend != baseline)
        entries, inspectors = {}, {}
        for index in order:
            entries[index], inspectors[index] = self._entry(index, timer, rotation)
        if order and not problem.candidates[0].prepares:
            _prime(entries[order[0]].launches)
            self._expected.state.restore()
        if ceiling:
            order.insert(0, len(rows))
            entries[len(rows)] = _copy_of_the_same_bytes(replace(self.blank, timer=timer), bench)
            rows.append(entries[len(rows)].blank)
        slow = [index for index in order if _APART in rows[index]._caveats]
        few = replace(effort, iterations=effort.iterations or _SLOW_SAMPLES)
        for group, allowed in (([i for i in order if i not in slow], effort), (slow, few)):
            together = [entries[index] for index in group]
            timed = time_together(together, bench, allowed, self._on_progress) if group else []
            for index, row in zip(group, timed, strict=True):
                rows[index] = row
        rotation.results.clear()
        for index, inspector in inspectors.items():
            rows[index] = self._reviewed(index, rows[index], inspector, bench)
        return rows
