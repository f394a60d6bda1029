"""A suite's section, from its rows alone."""

from collections.abc import Iterator, Sequence

from membench._analysis.cases import Case
from membench._analysis.ranking import best_of_each, is_ceiling, with_speedup
from membench._analysis.summary import gains, mean_speedups
from membench._base.grouping import grouped
from membench._base.units import at_most, binary_bytes_text
from membench._record.row import Row
from membench._show.counters import counter_cells
from membench._show.report import plots
from membench._show.report.charts import Colours
from membench._show.report.document import Block, Charts, Items, Section, Table, Text, titled_table
from membench._show.report.finding import score_lines
from membench._show.report.titles import op_of, operands_of, title_of, work_of
from membench._show.sentences import lead_text
from membench._show.tables import cells_of, size_text, times
from membench._timing.sampler import TIMER_MEANINGS

_TONES = {"faster": "good", "slower": "warn", "wrong": "bad"}
_RATES = "TFLOP/s,% peak,GB/s,% pin,% achievable"
_LEAST_LADDER = 3


def _speed(row: Row) -> str:
    within = " ({:.3f}-{:.3f})".format(*row.speedup_interval) if row.speedup_interval else ""
    return f"{row.speedup:.3f}x{within}"


def _standings(case: Case) -> Iterator[tuple[Row, str | None, str | None]]:
    """The rows that the comparison shows, each with its lead in words and its verdict."""
    ranking = case.ranking
    for row in ranking.candidates or filter(None, [ranking.fastest]):
        if row is ranking.subject and ranking.lead:
            yield row, lead_text(ranking), ranking.lead[0].verdict
        else:
            verdict = row.verdict if ranking.candidates else None
            yield row, verdict, verdict
    for row in {row.backend: row for row in case.all_rows if row.is_wrong}.values():
        yield row, "WRONG result", "wrong"


def _comparison(cases: Sequence[Case], alike: bool) -> Table:
    one_dtype = len({case.dtype for case in cases}) == 1
    baselines = {case.ranking.baseline.backend for case in cases if case.ranking.baseline}
    speed = f"speed over {min(baselines)}" if len(baselines) == 1 else "speed"
    rows, tones = [], []
    for case in cases:
        for row, lead, verdict in _standings(case):
            baseline = case.ranking.baseline if verdict not in (None, "wrong") else None
            cells = cells_of(row, case.rows, f"backend,p50,{_RATES}")
            cells |= {"% peak": "-"} if row.bound == "memory" else {}
            cells |= {"% achievable": "-"} if row.pin_pct else {}
            rows.append(
                {
                    "primitive" if case.suite == "primitives" else "op": op_of(case),
                    "shape": "-" if alike else size_text(row) or "-",
                    "dtype": "-" if one_dtype else case.dtype or "-",
                    **cells,
                    "baseline": baseline.backend if baseline and len(baselines) > 1 else "-",
                    speed: _speed(row) if baseline else "-",
                    "lead": lead or "-",
                    "call": case.call[0] if row is case.shown or row.is_wrong else "-",
                }
            )
            tones.append(_TONES.get(verdict or "", ""))
    return Table(rows, tones, "lead")


def _comparisons(cases: Sequence[Case]) -> Iterator[Block]:
    yield Text("Comparison", "heading")
    yield Text(
        "Each candidate's fastest variant, with its share of the limit that binds it: the pin "
        "rate, which is the memory's theoretical peak, or the dense tensor peak. A speed above 1 "
        "beats the baseline; its 95% interval is in parentheses."
    )
    for timer, of_timer in grouped(cases, lambda case: case.timer).items():
        alike = len(set(map(operands_of, of_timer))) == 1
        dtype = of_timer[0].dtype if len({case.dtype for case in of_timer}) == 1 else None
        about = [TIMER_MEANINGS.get(timer), operands_of(of_timer[0]) if alike else dtype]
        yield Text(timer, "caption", "; ".join(filter(None, about)))
        if any(case.shown or any(row.is_wrong for row in case.all_rows) for case in of_timer):
            yield _comparison(of_timer, alike)
    reasons = [{"case": title_of(c), "call": c.call[0], "why": c.call[1] or "-"} for c in cases]
    yield Table(reasons, folded="Why those calls")


def _every_row(cases: Sequence[Case]) -> Table:
    rows, tones = [], []
    for case in cases:
        for row in case.rows:
            judged = with_speedup(row, case.ranking.baseline)
            cells = cells_of(
                judged, case.rows, f"backend,p50,p95,p99,{_RATES},ratio,samples,regime,check"
            )
            cells["backend"] += " (ceiling)" * is_ceiling(row)
            rows.append({"case": title_of(case)} | cells)
            tones.append("bad" * row.is_wrong)
    return Table(rows, tones, "check", "Every candidate")


def _fusion(cases: Sequence[Case]) -> list[Block]:
    rows = []
    for case in cases:
        chain = next((row for row in case.rows if row.modelled_bytes and row.p50_ms), None)
        fused = case.ranking.subject
        if not chain or not fused or not fused.bytes_moved or fused.backend == chain.backend:
            continue
        modelled = chain.modelled_bytes or 0
        rows.append(
            {
                "case": title_of(case),
                "backend": fused.backend,
                "compulsory": binary_bytes_text(fused.bytes_moved),
                "modelled": binary_bytes_text(modelled),
                "bytes ratio": f"{modelled / fused.bytes_moved:.2f}x",
                "measured speed-up": f"{(chain.p50_ms or 0) / (fused.p50_ms or 1):.2f}x",
                "chain's warnings": ", ".join(chain.warning_codes) or "-",
            }
        )
    about = (
        "The unfused chain's bytes are modelled by adding up each step's inputs and outputs. "
        "Their ratio to the compulsory bytes is the speed-up that traffic alone predicts; the "
        "measured one is the chain's p50 over the back end's."
    )
    return titled_table("What fusion saves", about, rows)


def _ladders(cases: Sequence[Case]) -> list[Block]:
    rows = [
        {"case": title_of(case)}
        | cells_of(row, case.rows, "backend,p50,TFLOP/s,% peak")
        | {"gain": times(gain)}
        | cells_of(with_speedup(row, case.ranking.baseline), case.rows, "ratio,check")
        for case in cases
        if sum(row.backend == "membench" for row in case.rows) >= _LEAST_LADDER
        for row, gain in zip(case.rows, gains(case.rows), strict=True)
    ]
    about = (
        "Each variant adds one technique. Its gain is its speed over the row above, and its ratio "
        "is its speed over the baseline."
    )
    return titled_table("The ladder", about, rows)


def _memory(cases: Sequence[Case]) -> list[Block]:
    backends = dict.fromkeys(row.backend for case in cases for row in case.rows)
    rows = []
    for work, (case, *_) in grouped(cases, work_of).items():
        sizes = {row.backend: row.peak_memory_bytes for row in best_of_each(case.rows)}
        known = {who: binary_bytes_text(size) for who, size in sizes.items() if size}
        if len(set(known.values())) > 1:
            rows.append({"case": work} | {who: known.get(who, "-") for who in backends})
    about = (
        "The most that one call holds of torch's allocator, its output included. Cases in "
        "which all back ends hold the same are left out."
    )
    return titled_table("Peak memory", about, rows)


def _advice(row: Row) -> str:
    advice = (row.profile or {}).get("advice")
    return " ".join(map(str, advice[:2])) if isinstance(advice, list) else ""


def _profiles(cases: Sequence[Case]) -> Iterator[Block]:
    profiled = [case for case in cases if any(row.profile for row in case.rows)]
    # Every timer of a case shares one profile.
    titled = [(work, group[0]) for work, group in grouped(profiled, work_of).items()]
    if not titled:
        return
    yield Text("Profile findings", "heading")
    yield Text(
        "One call of each candidate under Nsight Compute, with the caches flushed before each "
        "kernel. Writes still in L2 when a kernel ends are not counted, so DRAM bytes can fall "
        "short of the compulsory ones. A memcpy is no kernel, and has no counters."
    )
    shown = [(title, row) for title, c in titled if (row := c.shown) and row.profile]
    if shown:
        ours = [{"case": title} | counter_cells([row])[0] for title, row in shown]
        yield Table(ours)
    advised = grouped((pair for pair in shown if _advice(pair[1])), lambda pair: _advice(pair[1]))
    if advised:
        said = [f"{'; '.join(at_most([t for t, _ in to], 3))}: {a}" for a, to in advised.items()]
        yield Items(at_most(said, 24))
    cells = [{"case": title} | row for title, case in titled for row in counter_cells(case.rows)]
    if len(cells) > len(shown):
        yield Table(cells, folded="Every candidate's counters")


def suite_section(title: str, cases: Sequence[Case], colours: Colours) -> Section:
    """`cases` are of one suite and one model of device."""
    products = [case for case in cases if case.is_product]
    lines = [
        f"{timer}: {line}"
        for timer, of_timer in grouped(cases, lambda case: case.timer).items()
        for line in score_lines(of_timer, rivals_too=timer == cases[0].timer)
    ]
    lines += mean_speedups(case.rows for case in products)
    blocks: list[Block] = [Items([f"{line}." for line in at_most(lines, 20)])]
    if (devices := max(len(case.units) for case in cases)) > 1:
        blocks.append(Text(f"Each case shows the median one of {devices:,} devices."))
    curves = list(plots.size_curves(cases, colours))
    if cases[0].suite == "sweep" and len(curves) > 1:
        blocks += [*curves, _every_row(cases)]
    else:
        blocks += [*_comparisons(cases), _every_row(cases), *_fusion(cases)]
        blocks += [*_ladders(products), *_memory(products), *plots.by_op(cases, colours)]
        blocks += [*curves, plots.roofline(cases), *_profiles(cases)]
    return Section(title, [b for b in blocks if not isinstance(b, Charts) or b.charts])
