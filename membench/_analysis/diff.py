"""Matches the rows of two runs, and judges each change."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, zip_longest
from typing import NamedTuple

from membench._analysis.cases import Repeats, by_case
from membench._analysis.contrast import contrast
from membench._analysis.keys import Key
from membench._base.errors import Exit
from membench._base.grouping import grouped
from membench._record.origin import device_label, part_of
from membench._record.row import Row

FAILING = ("regression", "newly wrong")


@dataclass(frozen=True)
class Change:
    old: Row | None
    new: Row | None
    status: str
    percent: float | None = None  # of the old time; positive is slower
    interval: tuple[float, float] | None = None

    @property
    def row(self) -> Row:
        row = self.new or self.old
        assert row is not None
        return row

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """From whichever file records them."""
        return self.row.shapes or (self.old or self.row).shapes


class _Entry(NamedTuple):
    """One back end's rows in one case, on one device."""

    key: Key
    variants: list[Row]

    @property
    def cost(self) -> Hashable:
        return self.variants[0].bytes_moved, self.variants[0].flops


_Places = dict[Hashable, list[_Entry]]


def _place_of(row: Row) -> Hashable:
    """Which of a job's devices. A launcher may show every rank its own GPU as the first."""
    rank, label = part_of(row.run, "rank"), device_label(row)
    local_rank = rank.get("local_rank") if label in ("cuda:0", "cpu") else None
    return str(rank.get("node") or 0), label, str(local_rank or 0)


def _entries(rows: Iterable[Row], repeats: Repeats) -> dict[Hashable, _Places]:
    """By setting and back end, then by place."""
    found: dict[Hashable, _Places] = defaultdict(lambda: defaultdict(list))
    for place, there in grouped(rows, _place_of).items():
        for key, of_case in by_case(there, repeats).items():
            for backend, variants in grouped(of_case, lambda row: row.backend).items():
                found[key.setting, backend][place].append(_Entry(key, variants))
    return found


def _counterparts(was: _Places, now: _Places) -> Iterable[tuple[list[_Entry], list[_Entry]]]:
    """Each device against itself, so that one bad GPU of several shows. Where the runs have no
    device in common, any of the same model will do."""
    if was.keys() & now.keys():
        return [(was.get(place, []), now.get(place, [])) for place in was | now]
    return zip_longest(was.values(), now.values(), fillvalue=[])


def _match(was: list[_Entry], now: list[_Entry]) -> Iterator[tuple[_Entry, _Entry]]:
    """Takes out each pair that it finds: first the surest, and equals in order of appearance."""

    def by(likeness: Callable[[_Entry], Hashable]) -> Iterator[tuple[_Entry, _Entry]]:
        waiting = grouped(now, likeness)
        pairs = [
            pair
            for alike, entries in grouped(was, likeness).items()
            for pair in zip(entries, waiting.get(alike, ()), strict=False)
        ]
        for side, taken in ((was, {old.key for old, _ in pairs}), (now, {n.key for _, n in pairs})):
            side[:] = [entry for entry in side if entry.key not in taken]
        yield from pairs

    yield from by(lambda entry: (entry.key._replace(call=0), entry.key.work or entry.cost))
    yield from by(lambda entry: entry.key.shapes)  # the function was edited
    if not all(entry.key.work for entry in (*was, *now)):  # one file does not record the shapes
        yield from by(lambda entry: entry.cost)
        yield from by(lambda _: None)


def _judge(old: Row, new: Row, threshold: float) -> Change:
    if old.is_wrong or new.is_wrong:
        status = "fixed" if not new.is_wrong else "still wrong" if old.is_wrong else "newly wrong"
        return Change(old, new, status)
    if not old.p50_ms or not new.p50_ms:
        return Change(old, new, "inconclusive")
    found = contrast(new, old, may_pair=False)
    verdict, speeds = found.beyond(threshold / 100), found.interval
    interval = (100 / speeds[1] - 100, 100 / speeds[0] - 100) if speeds else None
    percent = 100 * (new.p50_ms / old.p50_ms - 1)
    return Change(old, new, "regression" if verdict == "slower" else verdict, percent, interval)


def _of_variants(old: Sequence[Row], new: Sequence[Row], threshold: float) -> list[Change]:
    was, now = ({row.variant: row for row in side} for side in (old, new))
    gone = [row for row in old if row.variant not in now]
    added = [row for row in new if row.variant not in was]
    pairs = [(row, now[row.variant]) for row in old if row.variant in now]
    if len(gone) == len(added) == 1 and gone[0].backend != "triton":
        pairs.append((gone.pop(), added.pop()))  # a planner chose otherwise
    return [
        *(_judge(*pair, threshold) for pair in pairs),
        *(Change(row, None, "vanished") for row in gone),
        *(Change(None, row, "newly wrong" if row.is_wrong else "new") for row in added),
    ]


def _of_entries(was: list[_Entry], now: list[_Entry], threshold: float) -> Iterator[Change]:
    """A spare call that records no work may be a repeat, so it is held against those of the same
    cost in turn. A spare old one that shows nothing worse may be other work, and has vanished."""
    olds, news = (
        {cost: cycle(alike) for cost, alike in grouped(side, lambda entry: entry.cost).items()}
        for side in (was, now)
    )

    def twin_of(spare: _Entry, others: Mapping[Hashable, Iterator[_Entry]]) -> list[Row]:
        return next(others[spare.cost]).variants if spare.key.call and spare.cost in others else []

    for old, new in _match(was, now):
        yield from _of_variants(old.variants, new.variants, threshold)
    for old in was:
        guess = _of_variants(old.variants, twin_of(old, news), threshold)
        is_worse = any(change.status in ("regression", "inconclusive") for change in guess)
        yield from guess if is_worse else _of_variants(old.variants, [], threshold)
    for new in now:
        yield from _of_variants(twin_of(new, olds), new.variants, threshold)


def changes(
    old: Iterable[Row],
    new: Iterable[Row],
    threshold: float,
    repeats: tuple[Repeats, Repeats] | None = None,
) -> list[Change]:
    """`threshold` is a percentage. `repeats`, one for each side, are filled in."""
    before, after = map(_entries, (old, new), repeats or (Repeats(), Repeats()))
    return [
        change
        for entry in before | after
        for was, now in _counterparts(before.get(entry, {}), after.get(entry, {}))
        for change in _of_entries(was, now, threshold)
    ]


def outcome_of(found: Sequence[Change], require_all: bool, is_cut_short: bool) -> tuple[str, Exit]:
    """The gate's code and its status."""
    statuses = {change.status for change in found}
    if not any(change.old and change.new for change in found):
        return "not_comparable", Exit.INCONCLUSIVE
    if statuses.intersection(FAILING):
        return "fail", Exit.WRONG
    if "vanished" in statuses and (require_all or is_cut_short):
        return "cut_short" if is_cut_short else "incomplete", Exit.INCONCLUSIVE
    return ("noisy", Exit.INCONCLUSIVE) if "inconclusive" in statuses else ("pass", Exit.FINE)
