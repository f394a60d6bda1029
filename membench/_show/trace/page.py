"""A trace as a document, for HTML or Markdown."""

from collections.abc import Iterator, Mapping, Sequence

from membench._base.units import bytes_text, counted, significant
from membench._profile.trace.analysis import Analysis
from membench._profile.trace.budget import Op
from membench._show.report.bars import Line, ticks_of
from membench._show.report.canvas import FAINT, PALETTE
from membench._show.report.document import (
    Bars,
    Block,
    Charts,
    Document,
    Section,
    Table,
    Text,
    titled_table,
)
from membench._show.trace import words
from membench._show.trace.advice import advice_of, duration_text
from membench._show.trace.findings import Findings

_MAX_FIXES = 40
_MAX_CHANGES = 30
_OPS_A_CHART, _OP_CHARTS = 8, 3
_FLOOR = "A floor is the least time for the op's bytes and FLOPs, at the GPU's peaks."


def _line(time: float, floor: float | None = None) -> Line:
    return Line(words.milliseconds(time), {"floor": floor / 1e3} if floor else {}, time / 1e3)


def _budget_bars(caption: str, analysis: Analysis, times: Mapping[str, float]) -> Bars:
    lines = [
        (name, PALETTE[0], _line(time, words.category_floor(analysis, name)))
        for name, time in times.items()
    ]
    lines.append(("idle", FAINT, _line(analysis.idle_us)))
    return Bars(caption, "ms", ticks_of([line for *_, line in lines]), [("", lines)])


def _op_bars(ops: Sequence[Op], first: int) -> Bars:
    groups = [
        (words.op_label(op, 64), [(counted(op.calls, "call"), PALETTE[0], line)])
        for op in ops[first : first + _OPS_A_CHART]
        for line in [_line(op.duration_us, op.floor_us)]
    ]
    ticks = ticks_of([lines[0][2] for _, lines in groups])
    return Bars(f"Ops {first + 1} to {first + len(groups)}", "ms", ticks, groups)


def _fixes(analysis: Analysis) -> Iterator[Block]:
    yield Text(
        "Each saving is an estimate of GPU time, or of idle time for host and sync. None overlap."
        if analysis.fixes
        else words.NO_FIX
    )
    yield from map(Text, words.patch_lines(analysis))
    for number, fix in enumerate(analysis.fixes[:_MAX_FIXES], 1):
        yield Text(f"{number}. Save {duration_text(fix.saving_us)}", "caption", fix.cause)
        yield Text(str(advice_of(fix)))


def _budget(analysis: Analysis) -> Iterator[Block]:
    parts = {"By category": analysis.categories, "By phase": analysis.phases}
    charts = [_budget_bars(caption, analysis, times) for caption, times in parts.items()]
    legend = f"Where kernels overlap, the time counts once. {_FLOOR}"
    yield Charts("Where the time goes", legend, charts, is_sketched=True)
    yield Table(words.category_cells(analysis), folded="The figures")
    steps = [
        {"step": str(number), "busy": duration_text(busy), "idle": duration_text(idle)}
        for number, busy, idle in analysis.steps
    ]
    yield from titled_table("Steps", "As the profiler marked them.", steps * (len(steps) > 1))


def _op_row(op: Op) -> words.Cells:
    return words.op_cells(op, 120) | {
        "dtype": ", ".join(filter(None, dict.fromkeys(op.dtypes))) or "-",
        "moved": bytes_text(op.bytes) if op.bytes else "-",
        "GFLOP": significant(op.flops / 1e9) if op.flops else "-",
    }


def _ops(ops: Sequence[Op]) -> Iterator[Block]:
    firsts = range(0, len(ops), _OPS_A_CHART)[:_OP_CHARTS]
    charts = [_op_bars(ops, first) for first in firsts]
    yield Charts("The longest, against their floors", _FLOOR, charts, is_sketched=True)
    yield Table(list(map(_op_row, ops)))


def _sections(findings: Findings, analysis: Analysis) -> Iterator[Section]:
    if against := findings.against(analysis):
        title = Text(f"{words.change_title(against[0], analysis)}.")
        yield Section("Changes", [title, Table(words.change_cells(against[1], _MAX_CHANGES))])
    yield Section("What to fix first", list(_fixes(analysis)))
    yield Section("The budget", list(_budget(analysis)))
    yield Section("Ops", list(_ops(analysis.ops)))


def _summary(findings: Findings, analysis: Analysis) -> list[str]:
    notes = findings.notes_of(analysis)
    return [words.headline_of(analysis), *words.budget_lines(analysis), *notes]


def document_of(findings: Findings) -> Document:
    first, *others = findings.in_detail
    finding, sections = _summary(findings, first), list(_sections(findings, first))
    if findings.ranks:
        finding.insert(0, words.straggler_text(findings.straggler))
        sections.insert(0, Section("Ranks", [Table(list(map(words.rank_cells, findings.ranks)))]))
    for analysis in others:
        parts = _sections(findings, analysis)
        blocks = [block for title, part in parts for block in (Text(title, "heading"), *part)]
        summary = map(Text, _summary(findings, analysis))
        sections.append(Section(words.title_of(analysis), [*summary, *blocks]))
    return Document(finding, words.title_of(first), sections)
