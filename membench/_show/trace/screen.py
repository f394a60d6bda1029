"""A trace on one screen."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from membench._profile.trace.analysis import Analysis
from membench._profile.trace.fix import Fix
from membench._show.tables import table_of
from membench._show.terminal import printable
from membench._show.trace import words
from membench._show.trace.advice import advice_of, duration_text
from membench._show.trace.findings import Findings

LIMIT = 5
_BAR = 40
_LEFT = {"category", "op", "what", "kind", "ms a step", ""}


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _categories(analysis: Analysis, limit: int) -> Table:
    shares = [time / (analysis.busy_us or 1) for time in analysis.categories.values()]
    rows = zip(words.category_cells(analysis)[:limit], shares, strict=False)
    return table_of([cells | {"": "#" * round(_BAR * share)} for cells, share in rows], _LEFT)


def _fixes(fixes: Sequence[Fix], limit: int) -> Iterator[RenderableType]:
    if not fixes:
        yield _line(words.NO_FIX)
        return
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold")
    table.add_column("saves", justify="right", no_wrap=True, style="bold green")
    table.add_column("what to fix first", overflow="fold")
    for fix in fixes[:limit]:
        evidence, action = map(printable, advice_of(fix))
        text = Text.assemble((f"{fix.cause}: ", "bold"), evidence, " ", (action, "cyan"))
        table.add_row(duration_text(fix.saving_us), text)
    if rest := fixes[limit:]:
        saving = duration_text(sum(fix.saving_us for fix in rest))
        table.add_row(saving, f"in {len(rest):,} more, which --limit, --output and --json give")
    yield table


def _detail(findings: Findings, analysis: Analysis, limit: int) -> Iterator[RenderableType]:
    yield _line(words.title_of(analysis), "bold")
    yield from map(_line, [words.headline_of(analysis), *words.budget_lines(analysis), ""])
    if against := findings.against(analysis):
        yield _line(words.change_title(against[0], analysis), "bold")
        yield from (table_of(words.change_cells(against[1], limit), _LEFT), "")
    elif not findings.ranks:
        yield from (_categories(analysis, limit), "")
        yield from (table_of([words.op_cells(op, 54) for op in analysis.ops[:limit]], _LEFT), "")
    yield from _fixes(analysis.fixes, limit)
    yield from (_line(text, "bold") for text in words.patch_lines(analysis))
    if notes := findings.notes_of(analysis):
        yield from ("", _line(" ".join(notes), "dim"))


def screen_of(findings: Findings, limit: int = LIMIT) -> Group:
    parts: list[RenderableType] = []
    if findings.ranks:
        last = findings.in_detail[0]
        ranks = sorted(findings.ranks, key=lambda r: (r is not last, -r.mean_step.computing_us))
        parts.append(_line(words.straggler_text(findings.straggler), "bold"))
        parts.append(table_of(list(map(words.rank_cells, ranks[: limit + 3])), _LEFT))
    for analysis in findings.in_detail:
        parts += [*[""] * bool(parts), *_detail(findings, analysis, limit)]
    return Group(*parts)
