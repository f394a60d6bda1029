"""Charts with a line for each row. There are dozens in a report, and matplotlib takes a fifth of
a second over each, so they are plain data that the page's template draws."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from membench._record.origin import pin_rate_of
from membench._record.row import Row
from membench._show.tables import time_cell

_MAX_DOTS = 40


class Line(NamedTuple):
    figure: str  # that ends it
    marks: dict[str, float]
    bar: float = 0
    dots: Sequence[float] = ()


def ticks_of(lines: Sequence[Line]) -> list[float]:
    """A few round values, from below all that the lines hold to above it."""
    values = [value for line in lines for value in (0, line.bar, *line.dots, *line.marks.values())]
    span = max(values) - min(values) or 1
    power = 10 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 4)
    first = math.floor(min(values) / step)
    return [step * n for n in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]


def _rate_line(row: Row, rate: float, limits: dict[str, float | None], scale: float = 1) -> Line:
    marks = {name: limit * scale for name, limit in limits.items() if limit}
    is_cached = row.in_cache and row.bound != "compute"
    return Line(format(rate, ",.0f" if rate >= 100 else ".3g") + "*" * is_cached, marks, rate)


def bandwidth(row: Row) -> Line | None:
    limits = {"pin rate": pin_rate_of(row), "achievable": row.achievable_gbps}
    return _rate_line(row, row.bandwidth_gbps, limits) if row.bandwidth_gbps else None


def throughput(row: Row) -> Line | None:
    """Against the limit that binds it: the tensor peak, or the FLOPs that the pin rate allows."""
    if not row.tflops:
        return None
    if row.bound == "compute" or not row.bandwidth_gbps:
        return _rate_line(row, row.tflops, {"peak": row.tensor_peak_tflops})
    scale = row.tflops / row.bandwidth_gbps
    return _rate_line(row, row.tflops, {"pin rate": pin_rate_of(row)}, scale)


def share(row: Row) -> Line | None:
    """Of the limit that binds it."""
    percent = row.tensor_pct if row.bound == "compute" else row.pin_pct
    return Line(f"{percent:.3g}%", {"its limit": 100}, percent) if percent else None


def latency(row: Row) -> Line | None:
    if not (p50 := row.p50_ms) or not row.latencies_ms:
        return None
    gaps = sorted(100 * min(time / p50, 1e6) - 100 for time in row.latencies_ms)
    dots = [*gaps[:-1][:: -(-len(gaps) // _MAX_DOTS)], gaps[-1]]
    marks = {"p95": 100 * row.p95_ms / p50 - 100} if row.p95_ms else {}
    return Line(time_cell(p50), marks, dots=dots)
