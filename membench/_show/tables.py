"""Results as tables."""

from collections.abc import Collection, Mapping, Sequence

from rich.table import Table
from rich.text import Text

from membench._analysis.summary import gains
from membench._base.units import (
    bytes_text,
    shape_text,
    shapes_text,
    significant,
    time_text,
    time_unit,
)
from membench._record.origin import is_product
from membench._record.row import Row
from membench._show.terminal import WIDTH, printable

TEXT_COLUMNS = {"backend", "device", "dtype", "check"}
_STYLES = {"faster": "green", "slower": "yellow", "wrong": "bold red"}


def table_of(
    rows: Sequence[Mapping[str, str]], left: Collection[str], styles: Sequence[str] = ()
) -> Table:
    """Columns are the first row's keys. Figures are never cut: only the first column may fold."""
    cells = [[printable(cell) for cell in row.values()] for row in rows]
    widths = [max(map(len, column)) for column in zip(rows[0], *cells, strict=True)]
    gap = 2 if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else 1
    table = Table(box=None, padding=(0, gap, 0, 0), pad_edge=False, header_style="bold")
    for index, heading in enumerate(rows[0]):
        table.add_column(
            Text(heading),
            justify="left" if heading in left else "right",
            no_wrap=index > 0,
            overflow="fold",
        )
    for index, row in enumerate(cells):
        table.add_row(*map(Text, row), style=styles[index] if styles else "")
    return table


def label_of(result: Row, among: Sequence[Row]) -> str:
    """The back end, with its variant where that tells rows apart."""
    if result.backend == "triton" and (result.variant or "").startswith("block"):
        return f"triton/{str(result.variant).removeprefix('block')}"
    twins = sum(other.backend == result.backend for other in among) > 1
    return f"{result.backend}/{result.variant}" if twins and result.variant else result.backend


def size_text(row: Row) -> str:
    if len(row.shapes) > 1 or is_product(row):
        return shapes_text(row.shapes or [row.shape])
    return shape_text(row.shape)


def time_cell(milliseconds: float | None) -> str:
    return time_text(milliseconds) if milliseconds else "-"


def figure(value: float | None, scale: float = 1, digits: int = 4) -> str:
    return "-" if value is None else significant(value * scale, digits)


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{significant(ratio, 3)}x"


def share_of_pin(result: Row) -> str:
    return (
        "cache" if result.in_cache else "-" if result.pin_pct is None else f"{result.pin_pct:.1f}"
    )


def cells_of(row: Row, among: Sequence[Row], columns: str) -> dict[str, str]:
    """The columns that are named, with commas between. Every table of rows takes them from here.

    The memory's limits say nothing of a compute-bound row."""
    streams = row.bound != "compute"
    cells = {
        "backend": label_of(row, among),
        "device": row.device,
        "dtype": row.dtype or "-",
        "p50": time_cell(row.p50_ms),
        "p95": time_cell(row.p95_ms),
        "p99": time_cell(row.p99_ms),
        "TFLOP/s": figure(row.tflops if row.bound else None),
        "% peak": figure(row.tensor_pct, digits=3),
        "GB/s": figure(row.bandwidth_gbps if streams else None),
        "% pin": share_of_pin(row) if streams else "-",
        "% achievable": figure(row.achievable_pct if streams else None, digits=3),
        "bytes": "-" if row.bytes_moved is None else bytes_text(row.bytes_moved),
        "memory": "-" if row.peak_memory_bytes is None else bytes_text(row.peak_memory_bytes),
        "noise": figure(row.noise_ratio, digits=3),
        "samples": str(len(row.latencies_ms) or "-"),
        "regime": row.regime or "-",
        "ratio": figure(row.speedup),
        "check": {True: "pass", False: "WRONG", None: "skip"}[row.correctness.passed],
    }
    return {column: cells[column] for column in columns.split(",")}


def result_cells(results: Sequence[Row]) -> list[dict[str, str]]:
    """With the rates of the limit that binds them. A product's row has memory for bytes."""
    unit, scale = time_unit(max(result.p50_ms or 0 for result in results))
    is_compute_bound, product = results[0].bound == "compute", is_product(results[0])
    if product:
        who, figures = "backend", f"TFLOP/s,% peak,{'% pin,' * (not is_compute_bound)}memory"
    else:
        rates = "TFLOP/s,% peak" if is_compute_bound else "GB/s,% pin"
        who, figures = "backend,device,dtype", f"{rates},bytes,noise"
    steps, rows = gains(results), []
    for result, gain in zip(results, steps, strict=True):
        cells = cells_of(result, results, who)
        if product:  # a planner's choice is worth seeing
            cells["backend"] = "/".join(filter(None, [result.backend, result.variant]))
        for name in ("p50", "p95") if product else ("p50", "p95", "p99"):
            cells[f"{name} {unit}"] = figure(getattr(result, f"{name}_ms"), scale)
        cells |= cells_of(result, results, figures)
        cells |= {"gain": times(gain)} if product and any(steps) else {}
        rows.append(cells | cells_of(result, results, "ratio,check"))
    return rows


def results_table(results: Sequence[Row]) -> Table:
    styles = [_STYLES.get(result.verdict or "", "") for result in results]
    return table_of(result_cells(results), TEXT_COLUMNS, styles)
