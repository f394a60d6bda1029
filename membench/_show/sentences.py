"""The sentences that go with a table of results."""

from collections.abc import Callable, Iterable, Sequence

from membench._analysis.cases import Repeats
from membench._analysis.contrast import contrast
from membench._analysis.ranking import Ranking
from membench._analysis.verdict import Finding
from membench._base.units import bytes_text, listed, some_of
from membench._record.origin import is_product
from membench._record.row import Row
from membench._show.tables import label_of, times

_NO_INTERVAL = "one sample, so no interval"


def speedup_text(row: Row, rival: str) -> str:
    interval = row.speedup_interval
    within = "95% CI {:.3f} to {:.3f}".format(*interval) if interval else _NO_INTERVAL
    return f"{row.speedup:.3f}x {rival} ({within})"


def lead_text(ranking: Ranking) -> str | None:
    if not ranking.lead:
        return None
    subject, rival = ranking.lead
    if leader := {"faster": subject, "slower": rival}.get(subject.verdict or ""):
        return f"{leader.backend} leads"
    return f"{subject.verdict}" + f" with {rival.backend}" * (rival is not ranking.baseline)


def finding_lines(finding: Finding, results: Sequence[Row]) -> list[str]:
    ranking, lines = finding.ranking, []
    custom, baseline = ranking.subject, ranking.baseline
    if ranking.fastest:
        said = "no lead to call without both a custom kernel and a baseline"
        if custom and baseline and ranking.lead:
            lead = finding.lead if ranking.lead[1] is baseline else lead_text(ranking)
            speed = speedup_text(custom, baseline.backend)
            said = f"{label_of(custom, results)} is {speed}: {lead}"
        lines.append(f"fastest: {label_of(ranking.fastest, results)}; {said}")
    # A product's targets are set against several rivals, and only one is the baseline.
    if custom and custom.bound:
        rivals = [rival for rival in ranking.challengers if rival is not custom]
        ratios = [f"{times(contrast(custom, r).speedup)} {label_of(r, results)}" for r in rivals]
        lines += [f"it is also {listed(ratios)}"] if ratios else []
    for chain in results:
        if chain.modelled_bytes and chain.bytes_moved and chain.p50_ms and custom and custom.p50_ms:
            lines.append(
                f"{chain.backend} moves {bytes_text(chain.modelled_bytes)} (modelled); "
                f"fusion saves "
                f"{chain.modelled_bytes / chain.bytes_moved:.2f}x of the traffic, and is "
                f"{chain.p50_ms / custom.p50_ms:.2f}x as fast"
            )
    return [*lines, f"{finding.next_step}: {finding.reason}"]


def cost_lines(results: Sequence[Row]) -> list[str]:
    """What each one pays for its speed, besides time."""
    memory = [
        f"{row.backend} {bytes_text(row.peak_memory_bytes)}"
        for row in results
        if row.peak_memory_bytes is not None and not is_product(row)
    ]
    errors = [
        f"{r.backend} {r.reference_error:.2g}" for r in results if r.reference_error is not None
    ]
    lines = {"peak memory": memory, "relative error": errors}
    return [f"{what}: {', '.join(figures)}" for what, figures in lines.items() if figures]


def _each_once(results: Sequence[Row], remarks_of: Callable[[Row], Iterable[str]]) -> list[str]:
    """Each remark names its rows, unless it holds for all."""
    named: dict[str, list[str]] = {}
    for result in results:
        for remark in remarks_of(result):
            named.setdefault(remark, []).append(label_of(result, results))
    return [
        f"! {remark}" + (f" ({', '.join(who)})" if len(who) < len(results) else "")
        for remark, who in named.items()
    ]


def fault_lines(results: Sequence[Row]) -> list[str]:
    return _each_once(results, lambda x: [f"wrong: {x.correctness.fault}"] if x.is_wrong else [])


def caveat_lines(results: Sequence[Row]) -> list[str]:
    return _each_once(results, lambda result: result.warnings)


def warning_lines(results: Sequence[Row]) -> list[str]:
    return fault_lines(results) + caveat_lines(results)


def repeat_lines(repeats: Repeats) -> list[str]:
    lines = []
    if fixed := [f"{row.backend} on {row.op}" for row in repeats.fixed]:
        lines.append(f"Wrong at first, and right when the same work ran again: {some_of(fixed)}.")
    if unclear := [row.op for row in repeats.unclear]:
        lines.append(
            f"Several calls of {some_of(unclear)} look alike, and their rows do not record their "
            "work: each may be a repeat or other work. They are numbered in order of appearance."
        )
    return lines
