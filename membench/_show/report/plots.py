"""Which charts a suite's section has, and which rows go into each."""

import math
from collections.abc import Callable, Iterator, Sequence

from membench._analysis.cases import Case, headline_cases
from membench._analysis.ranking import best_of_each, is_ceiling
from membench._analysis.sweep import half_peak_bytes, peak_of
from membench._base.grouping import grouped
from membench._base.units import binary_bytes_text, some_of
from membench._record.origin import gpu_of, number, pin_rate_of
from membench._record.row import Row
from membench._show.report import bars, charts
from membench._show.report.bars import Line
from membench._show.report.canvas import chart_of, short
from membench._show.report.charts import Colours
from membench._show.report.document import Bars, Block, Charts, Table
from membench._show.report.titles import op_of
from membench._show.tables import figure, label_of, size_text

_MAX_SERIES = 16  # ops in a roofline, or rows under one heading
_MAX_HEADINGS = 24
_LEAST_CURVE = 3


def _charts_by_op(
    cases: Sequence[Case], line_of: Callable[[Row], Line | None], unit: str, colours: Colours
) -> Iterator[Bars]:
    """One for each op, across its shapes and timers. Ops with a single case share one."""

    def words(case: Case) -> list[str]:
        return list(filter(None, [op_of(case), size_text(case.rows[0]), case.dtype, case.timer]))

    def labelled(case: Case) -> Iterator[tuple[str, str, Line]]:
        for row in case.rows:
            if line := line_of(row):
                label = "copy (ceiling)" if is_ceiling(row) else label_of(row, case.rows)
                yield short(label.removeprefix("membench/"), 18), colours[row.backend], line

    lines = {case: list(labelled(case))[:_MAX_SERIES] for case in cases}
    ops = grouped(filter(lines.get, cases), lambda case: case.op).values()
    singles = [of_op[0] for of_op in ops if len(of_op) == 1]
    for family in [*(of_op for of_op in ops if len(of_op) > 1), singles]:
        for start in range(0, len(family), _MAX_HEADINGS):
            some = family[start : start + _MAX_HEADINGS]
            # What all the cases share is said once, in the caption.
            shared = [word for word in words(some[0]) if all(word in words(c) for c in some)]
            caption = ", ".join(dict.fromkeys([some_of(case.op for case in some), *shared]))
            groups = [
                (
                    short(", ".join(word for word in words(case) if word not in shared), 56),
                    lines[case],
                )
                for case in some
            ]
            ticks = bars.ticks_of([line for case in some for *_, line in lines[case]])
            yield Bars(caption, unit, ticks, groups)


def by_op(cases: Sequence[Case], colours: Colours) -> Iterator[Charts]:
    computing: list[Case] = []
    streaming: list[Case] = []
    mixed: list[Case] = []  # on a scale of TFLOP/s, its memory-bound shapes could not be seen
    for of_op in grouped(cases, lambda case: case.op).values():
        bounds = {case.rows[0].bound == "compute" for case in of_op}
        has_shares = all(bars.share(row) for case in of_op for row in case.rows if row.p50_ms)
        is_mixed = len(bounds) > 1 and has_shares
        (mixed if is_mixed else computing if True in bounds else streaming).extend(of_op)
    causal = any(case.suite == "attention" for case in computing)
    yield Charts(
        "Throughput against the peak",
        "Under a causal mask, half of the FLOPs count. " * causal
        + "The peak is the data sheet's, without sparsity; if it is unknown, it is not drawn.",
        list(_charts_by_op(computing, bars.throughput, "TFLOP/s", colours)),
    )
    yield Charts(
        "Each shape against the limit that binds it",
        "That is the pin rate for some shapes of these ops, and the compute peak for others.",
        list(_charts_by_op(mixed, bars.share, "% of the limit", colours)),
    )
    yield Charts(
        "Bandwidth against the limits",
        "The pin rate is the memory's theoretical peak; achievable is what this device's probes "
        "reached. A limit that is unknown is not drawn. A rate with * is from the cache.",
        list(_charts_by_op(streaming, bars.bandwidth, "GB/s of compulsory bytes", colours)),
    )
    yield Charts(
        "Latency distributions",
        "Dots are samples, thinned evenly where there are many; p50 is at the right. A steady or "
        "warm sample is the mean of several launches, so only cold and call show true tails.",
        list(_charts_by_op(cases, bars.latency, "% over its own p50", colours)),
    )


def size_curves(cases: Sequence[Case], colours: Colours) -> Iterator[Block]:
    drawn, peaks = [], []

    def series_of(case: Case) -> str:
        """Rows of another length are another problem, not more of the same one."""
        shapes = case.shapes or [case.shape]
        sizes = dict.fromkeys(
            " x ".join(["n" if shape[:1] == shapes[0][:1] else str(shape[0]), *map(str, shape[1:])])
            for shape in shapes
            if shape[1:]
        )
        return ", ".join(filter(None, [op_of(case), case.dtype, case.timer, *sizes]))

    streaming = [c for c in cases if not c.is_product and c.rows[0].bound != "compute"]
    for caption, group in grouped(streaming, series_of).items():
        points = [row for case in group for row in best_of_each(case.rows) if row.bytes_moved]
        points.sort(key=lambda row: row.bytes_moved or 0)
        if len({row.bytes_moved for row in points}) < _LEAST_CURVE:
            continue
        curves, first = grouped(points, lambda row: row.backend), points[0]
        host_cache = number(first.run.get("host"), "cache_bytes") if first.device == "cpu" else None
        cache = number(gpu_of(first), "l2_bytes") or host_cache
        drawn.append(chart_of(caption, 3, charts.size_curve, curves, cache, colours))
        for backend, curve in curves.items():
            peak, half = peak_of(curve), half_peak_bytes(curve)
            peaks.append(
                {
                    "curve": caption,
                    "backend": backend,
                    "peak GB/s": figure(peak.bandwidth_gbps),
                    "at": binary_bytes_text(peak.bytes_moved or 0) + " (cache)" * peak.in_cache,
                    "half of it from": binary_bytes_text(half) if half else "-",
                    "largest size": binary_bytes_text(curve[-1].bytes_moved or 0),
                    "GB/s there": figure(curve[-1].bandwidth_gbps),
                }
            )
    legend = "Small launches are bound by their fixed cost. Above the pin rate is the cache."
    yield Charts("Size curves", legend, drawn)
    if peaks:
        yield Table(peaks)


def roofline(cases: Sequence[Case]) -> Charts:
    shown = [case.shown for case in headline_cases(cases) if case.shown]
    rows = [row for row in shown if row.flops and row.bytes_moved]
    rows = [row for row in rows if row.bound == "compute" or not row.in_cache]
    ops = list(dict.fromkeys(row.op for row in rows))[:_MAX_SERIES]
    rows = [row for row in rows if row.op in ops]
    pin = pin_rate_of(rows[0]) if rows else None
    gbps = pin or max((row.achievable_gbps or 0 for row in rows), default=0)
    drawn = []
    if gbps:
        caption = f"{', '.join(dict.fromkeys(row.backend for row in rows))}, {rows[0].timer}"
        height = 3 + 0.17 * math.ceil(len(ops) / 3)
        name = "pin rate" if pin else "achievable"
        drawn.append(chart_of(caption, height, charts.roofline, rows, gbps, name))
    legend = "Filled marks use the op's own FLOPs and compulsory bytes. "
    if any(row.profile for row in rows):
        legend += "Hollow ones, and the compute peak, are from ncu's counters."
    elif any(row.tensor_peak_tflops for row in rows):
        legend += "The compute peak is the data sheet's."
    else:
        legend += "The compute peak is read by a profile, and these rows have none."
    return Charts("Roofline", f"{legend} Ops without FLOPs, or in the cache, are left out.", drawn)
