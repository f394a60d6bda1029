"""Rows sorted into cases: the same work, under the same timer, on one model of device."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from membench._analysis.keys import Key, Unit, key_of
from membench._analysis.ranking import Ranking
from membench._analysis.verdict import Finding, judge
from membench._base.grouping import grouped
from membench._record.origin import is_from_user, is_product
from membench._record.row import Row

_TIMERS = ("steady", "cold", "warm", "call")  # the most telling first
_SUITE_ORDER = {"primitives": 0, "sweep": 2}


@dataclass
class Repeats:
    """What a reader must be told about rows that look alike."""

    fixed: list[Row] = field(default_factory=list)  # wrong, then right on the same work
    unclear: list[Row] = field(default_factory=list)  # of a later call: a repeat, or other work?


def by_case(rows: Iterable[Row], repeats: Repeats) -> dict[Key, list[Row]]:
    """Of one device. A candidate that did the same work twice counts for its newest row. A wrong
    one gives way only to a checked row of a suite: a user's arrays may have held other values."""
    cases: dict[Key, dict[object, Row]] = defaultdict(dict)
    calls: dict[Key, dict[str, int]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: str(row.run.get("timestamp_utc") or "")):
        key = key_of(row)
        if is_from_user(row) and not row.work:
            seen = calls[key]
            key = key._replace(call=seen.setdefault(str(row.run.get("id")), len(seen) + 1))
            repeats.unclear += [row] * (key.call > 1)
        earlier = cases[key].get((row.backend, row.variant))
        if earlier and earlier.is_wrong and not row.is_wrong:
            if is_from_user(row) or not row.correctness.passed:
                continue
            repeats.fixed.append(earlier)
        cases[key][row.backend, row.variant] = row
    return {key: list(found.values()) for key, found in cases.items()}


class Case:
    """On every device of its model."""

    def __init__(self, key: Key, units: dict[Unit, list[Row]]) -> None:
        self.model, self.op, self.dtype, self.shape, self.timer = key.setting
        self.suite, self.shapes, self.units = key.suite, key.shapes, units
        self.key = key
        self.untimed = key._replace(setting=key.setting._replace(timer=""))
        self.number = 0  # from 1, among cases that only their work tells apart

    @cached_property
    def rows(self) -> list[Row]:
        """The median device's. Samples of different devices do not pair, so none are pooled."""
        most = max(map(len, self.units.values()))
        whole = [rows for rows in self.units.values() if len(rows) == most]
        whole.sort(key=lambda rows: sum(row.p50_ms or math.inf for row in rows))
        return whole[(len(whole) - 1) // 2]

    @property
    def all_rows(self) -> list[Row]:
        return [row for rows in self.units.values() for row in rows]

    @property
    def is_product(self) -> bool:
        return any(map(is_product, self.rows))

    @cached_property
    def _finding(self) -> Finding:
        return judge(self.rows)

    @property
    def ranking(self) -> Ranking:
        return self._finding.ranking

    @property
    def shown(self) -> Row | None:
        """The row that stands for it."""
        return self.ranking.subject or self.ranking.fastest

    @cached_property
    def call(self) -> tuple[str, str]:
        """The next step and its reason: as recorded, where every row records the same."""
        told = [row.finding or {} for row in self.rows]
        if told[0].get("next_step") and all(finding == told[0] for finding in told):
            return str(told[0]["next_step"]), str(told[0].get("reason") or "")
        return self._finding.next_step, self._finding.reason


def _timer_order(case: Case) -> int:
    return (*_TIMERS, case.timer).index(case.timer)


def cases_of(units: Mapping[Unit, Sequence[Row]], repeats: Repeats) -> list[Case]:
    found: dict[Key, dict[Unit, list[Row]]] = defaultdict(dict)
    for unit, rows in units.items():
        for key, of_case in by_case(rows, repeats).items():
            found[key][unit] = of_case
    cases = [Case(key, on) for key, on in found.items()]
    for alike in grouped(cases, lambda case: case.key._replace(work=None, call=0)).values():
        for number, case in enumerate(alike if len(alike) > 1 else (), 1):
            case.number = number
    return sorted(cases, key=lambda case: (_SUITE_ORDER.get(case.suite, 1), _timer_order(case)))


def headline_cases(cases: Sequence[Case]) -> list[Case]:
    """Each work under its most telling timer. A sweep counts only if there is nothing else."""
    pool = [case for case in cases if case.suite != "sweep"] or cases
    return [min(alike, key=_timer_order) for alike in grouped(pool, lambda c: c.untimed).values()]
