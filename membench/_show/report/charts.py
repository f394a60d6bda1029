"""The report's charts with two axes. Each function draws on matplotlib's axes."""

from collections.abc import Mapping, Sequence
from typing import Any

from membench._analysis.cases import Case
from membench._analysis.limits import peak_name
from membench._analysis.peers import Standing
from membench._analysis.ranking import is_ceiling
from membench._base.grouping import grouped
from membench._base.units import binary_bytes_text
from membench._record.origin import number, pin_rate_of
from membench._record.row import Row
from membench._show.report.canvas import FAINT, INK, PALETTE, RED, legend, short

Colours = Mapping[str, str]  # by back end
_MARKERS = "osD^vPX<>h"


def colours_of(cases: Sequence[Case]) -> Colours:
    """A back end has one colour throughout, and the usual ones in every report."""
    backends = [row.backend for case in cases for row in case.rows if not is_ceiling(row)]
    names = dict.fromkeys(["membench", "torch", *backends])
    return {"copy": "#aab2bd"} | {name: PALETTE[i % len(PALETTE)] for i, name in enumerate(names)}


def _log_scale(axis: Any) -> None:
    """matplotlib's own labels for it are mathtext."""
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(lambda value, _: "")


def size_curve(
    axes: Any, curves: Mapping[str, Sequence[Row]], cache_bytes: float | None, colours: Colours
) -> None:
    entries = {}
    for backend, rows in curves.items():
        sizes, rates = [row.bytes_moved for row in rows], [row.bandwidth_gbps for row in rows]
        (entries[backend],) = axes.plot(sizes, rates, "o-", color=colours[backend], ms=3, lw=1.4)
    if pin := pin_rate_of(rows[0]):
        entries["pin rate"] = axes.axhline(pin, color=RED, ls="--", lw=1)
    if cache_bytes:
        entries["cache size"] = axes.axvline(cache_bytes, color=FAINT, ls=":", lw=1)
    axes.set_xscale("log", base=2)
    _log_scale(axes.xaxis)
    axes.xaxis.set_major_formatter(lambda value, _: binary_bytes_text(value))
    axes.xaxis.get_major_locator().set_params(numticks=6)
    axes.set(xlabel="bytes that a launch moves", ylabel="GB/s", ylim=(0, None))
    axes.grid()
    legend(axes, entries)


def _kernel_roofs(rows: Sequence[Row]) -> dict[str, float]:
    """The compute peaks that ncu read from the device, in TFLOP/s by precision."""
    listed = [(row.profile or {}).get("kernels") for row in rows]
    kernels = [k for each in listed if isinstance(each, list) for k in each if isinstance(k, dict)]
    return {
        str(kernel["roofline"].get("precision")): peak
        for kernel in kernels
        if (peak := number(kernel.get("roofline"), "peak_tflops"))
    }


def roofline(axes: Any, rows: Sequence[Row], gbps: float, roof_name: str) -> None:
    entries, intensities = {}, []
    for index, (op, of_op) in enumerate(grouped(rows, lambda row: row.op).items()):
        style = {"color": PALETTE[index % len(PALETTE)], "marker": _MARKERS[index % len(_MARKERS)]}
        for row in of_op:
            flops = row.flops or 0
            intensities.append(flops / (row.bytes_moved or 1))
            rate = flops / (row.p50_ms or 1) / 1e9
            (entries[op],) = axes.plot(intensities[-1], rate, ls="", ms=5, **style)
            counted = [number(row.profile, key) for key in ("flops", "dram_bytes", "duration_us")]
            if all(counted):
                flops_seen, moved, micros = map(float, filter(None, counted))
                intensities.append(flops_seen / moved)
                axes.plot(intensities[-1], flops_seen / micros / 1e6, ms=7, mfc="none", **style)
    stated = {peak_name(row): row.tensor_peak_tflops for row in rows if row.tensor_peak_tflops}
    peaks = _kernel_roofs(rows) or stated
    ridges = [1e3 * peak / gbps for peak in peaks.values()]
    left, right = min(intensities + ridges) / 2, 3 * max(intensities + ridges)
    top = max(ridges, default=right)
    slope = [left, top], [left * gbps / 1e3, top * gbps / 1e3]
    (entries[roof_name],) = axes.plot(*slope, color=RED, ls="--", lw=1)
    for (precision, peak), ridge in zip(peaks.items(), ridges, strict=True):
        axes.plot([ridge, right], [peak, peak], color=INK, lw=1)
        axes.text(right, peak, f"{short(precision)} {peak:.3g}", ha="right", va="bottom", size=7.5)
    axes.set(xscale="log", yscale="log", xlabel="FLOPs per byte", ylabel="TFLOP/s")
    axes.margins(y=0.1)
    for axis in (axes.xaxis, axes.yaxis):
        _log_scale(axis)
        if not peaks:  # so narrow a range may hold one power of ten, or none
            axis.get_major_locator().set_params(subs=(1, 2, 5))
    axes.grid()
    legend(axes, entries)


def peers(axes: Any, standings: Sequence[Standing]) -> None:
    in_order = sorted(standings, key=lambda s: (s.unit.rank or 0, s.unit.label, s.unit.file))
    entries = {}
    for name, colour, slow in (("like its peers", PALETTE[0], False), ("slower", RED, True)):
        points = [(x, 100 * s.gap) for x, s in enumerate(in_order) if bool(s.slow_ops) == slow]
        size = 5 if slow or len(in_order) < 100 else 2.5
        if points:
            (entries[name],) = axes.plot(
                *zip(*points, strict=True), "o", color=colour, ms=size, mew=0
            )
    axes.axhline(0, color=FAINT, lw=0.8)
    axes.locator_params(axis="x", integer=True)
    axes.set(xlabel="device, in order of rank", ylabel="% over its peers' time")
    axes.grid(axis="y")
    legend(axes, entries)
