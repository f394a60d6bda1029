"""Who is on trial in one case, against whom, and who leads. It needs the rows alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from membench._analysis.contrast import against, shared_rounds
from membench._base.grouping import grouped
from membench._record.origin import is_from_user
from membench._record.row import Row

_OTHER_BASELINES = ("numpy", "cub", "compiled", "foreach", "flash", "cudnn", "unfused", "separate")
_VERDICTS = ("faster", "slower", "tie", "inconclusive")


@dataclass(frozen=True)
class Ranking:
    """Every row here but the first two has its speed-up over the baseline, if there is one."""

    fastest: Row | None
    baseline: Row | None
    challengers: list[Row]  # each other back end's fastest
    candidates: list[Row]  # those of them that are on trial, as against more rivals
    subject: Row | None  # the one that the next step is about

    @property
    def lead(self) -> tuple[Row, Row] | None:
        """The subject against the rival that decides who leads, and that rival.

        A third back end decides if it is clearly faster, or if it alone denies a win."""
        subject, baseline, fastest = self.subject, self.baseline, self.fastest
        if not subject or not baseline or not fastest:
            return None
        if fastest.backend not in (subject.backend, baseline.backend):
            third = against(subject, fastest)
            if third.verdict == "slower" or (subject.verdict == "faster" != third.verdict):
                return third, fastest
        return subject, baseline


def is_ceiling(row: Row) -> bool:
    """A suite's `copy` moves the same bytes and computes nothing. A user's may be anything."""
    return row.backend == "copy" and not is_from_user(row)


def fastest_of(rows: Iterable[Row], *backends: str) -> Row | None:
    timed = (row for row in rows if row.p50_ms and (not backends or row.backend in backends))
    return min(timed, key=lambda row: row.p50_ms or 0, default=None)


def best_of_each(rows: Iterable[Row]) -> list[Row]:
    """Each back end's fastest variant."""
    return list(filter(None, map(fastest_of, grouped(rows, lambda row: row.backend).values())))


def _choose_baseline(rows: Sequence[Row]) -> Row | None:
    return (
        fastest_of(rows, "torch")
        or fastest_of(rows, *_OTHER_BASELINES)
        or (fastest_of(rows, "membench") and fastest_of(rows, "triton"))
    )


def with_speedups(rows: Sequence[Row]) -> list[Row]:
    """For the rows of a case that has just been timed."""
    if baseline := _choose_baseline(rows):
        return [against(row, baseline) for row in rows]
    return [replace(row, verdict="wrong") if row.is_wrong else row for row in rows]


def with_speedup(row: Row, baseline: Row | None) -> Row:
    """As it was recorded, if that was against this baseline and in the same rounds."""
    if baseline is None:
        return replace(row, speedup=None, speedup_interval=None, verdict=None)
    is_recorded = row.baseline == baseline.name and row.speedup and row.verdict in _VERDICTS
    return row if is_recorded and shared_rounds(row, baseline) else against(row, baseline)


def rank(rows: Sequence[Row]) -> Ranking:
    rows = [row for row in rows if not is_ceiling(row)]
    named = {row.baseline for row in rows if row.p50_ms}
    baseline = fastest_of(row for row in rows if row.name in named) or _choose_baseline(rows)
    others = [row for row in rows if not baseline or row.backend != baseline.backend]
    challengers = [with_speedup(row, baseline) for row in best_of_each(others)]
    # Ours, else Triton's, else the best. If ours is wrong, no one takes its place.
    ours = [name for name in ("membench", "triton") if any(r.backend == name for r in others)]
    subject = fastest_of(challengers, *ours[:1])
    rivals = (*_OTHER_BASELINES, "triton")
    candidates = [
        row
        for row in challengers
        if row is subject or is_from_user(row) or row.backend not in rivals
    ]
    return Ranking(fastest_of(rows), baseline, challengers, candidates, subject)
