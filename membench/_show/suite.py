"""What `membench bench` and `membench sweep` print."""

import math
from collections.abc import Sequence

from membench._analysis.summary import mean_speedups
from membench._analysis.sweep import half_peak_bytes, peak_of
from membench._analysis.verdict import judge
from membench._base.units import binary_bytes_text, listed, shape_text
from membench._machine.devices import Device, why_no_gpu
from membench._record.row import Row
from membench._show.counters import counter_cells
from membench._show.sentences import finding_lines, warning_lines
from membench._show.tables import figure, results_table, share_of_pin, table_of, time_cell
from membench._show.terminal import Terminal
from membench._timing.sampler import TIMER_MEANINGS

_BAR_WIDTH = 50
_REGIME_STYLES = {"launch": "dim", "cache": "cyan", "dram": "green"}
_WORTH_SAYING = ("throttled", "shared", "host_time")  # of a curve, whose regimes tell the rest


def show_device(terminal: Terminal, device: Device, choice: str) -> None:
    if not device.is_gpu:
        why = why_no_gpu() if choice.strip().lower() == "auto" else None
        terminal.show(f"Running on the host CPU{f': {why}' if why else ', not on a GPU'}.", "bold")
    terminal.show(f"{device.label}: {device.describe()}", "bold")


def show_case(terminal: Terminal, title: str, results: Sequence[Row]) -> None:
    terminal.show()
    terminal.show(title, "bold cyan")
    if results:
        terminal.show(results_table(results))
    if any(result.profile for result in results):
        terminal.show(table_of(counter_cells(results), {"backend", "bound"}))
    for line in finding_lines(judge(results), results):
        terminal.show(line, "bold")
    for line in warning_lines(results):
        terminal.show(line, "yellow")


def show_timers(terminal: Terminal, timers: Sequence[str]) -> None:
    for timer in timers:
        terminal.show(f"{timer}: {TIMER_MEANINGS[timer]}")


def show_summary(
    terminal: Terminal, device: Device, cases: Sequence[Sequence[Row]], timers: Sequence[str]
) -> None:
    terminal.show()
    products = [rows for rows in cases if any(row.bound for row in rows)]
    for line in mean_speedups(products):
        terminal.show(line, "bold")
    shapes = {row.shape for rows in cases for row in rows}
    span = shape_text(max(shapes, key=lambda shape: (math.prod(shape), shape))) if shapes else "no"
    if len(shapes) > 1:
        span = f"{len(shapes)} sizes up to {span}"
    terminal.show(
        f"Evidence: only this device ({device.label}), {span}{'' if products else ' elements'} and "
        f"the {listed(list(timers))} timer{'s' * (len(timers) > 1)}."
    )


def show_curve(terminal: Terminal, curve: Sequence[Row]) -> None:
    peak, half = peak_of(curve), half_peak_bytes(curve)
    rows = [
        {
            "bytes": binary_bytes_text(point.bytes_moved or 0),
            "p50": time_cell(point.p50_ms),
            "GB/s": figure(point.bandwidth_gbps),
            "% pin": share_of_pin(point),
            "regime": point.regime or "WRONG",
            "": "#" * round(_BAR_WIDTH * (point.bandwidth_gbps or 0) / (peak.bandwidth_gbps or 1)),
        }
        for point in curve
    ]
    terminal.show()
    terminal.show(f"{peak.backend} {peak.op}, {peak.dtype}, {peak.timer}", "bold cyan")
    terminal.show(
        table_of(rows, {"regime", ""}, [_REGIME_STYLES.get(p.regime or "", "red") for p in curve])
    )
    if peak.bandwidth_gbps:
        where = f"at {binary_bytes_text(half)}" if half else "below the smallest size"
        terminal.show(
            f"peak {figure(peak.bandwidth_gbps)} GB/s at "
            f"{binary_bytes_text(peak.bytes_moved or 0)} ({peak.regime});"
            f" half of the peak is reached {where}",
            "bold",
        )
    said = [w.sentence for point in curve for w in point._caveats if w.code in _WORTH_SAYING]
    for warning in [
        *dict.fromkeys(said),
        *(f"wrong: {p.correctness.fault}" for p in curve if p.is_wrong),
    ]:
        terminal.show(f"! {warning}", "yellow")
