"""The changes between two runs, and the gate's conclusion, as a table or as JSON."""

import json
from collections import Counter
from collections.abc import Sequence

from membench._analysis.cases import Repeats
from membench._analysis.diff import FAILING, Change
from membench._base.units import listed, shapes_text
from membench._record.lines import plain
from membench._record.origin import hardware_of
from membench._show import markdown
from membench._show.sentences import repeat_lines
from membench._show.tables import table_of, time_cell
from membench._show.terminal import Terminal

_LEFT = {"case", "status"}
_STYLES = {"regression": "bold red", "newly wrong": "bold red", "faster": "green", "ok": ""}
_OUTCOMES = {
    "pass": "Pass",
    "fail": "Fail",
    "noisy": "Too noisy to call",
    "incomplete": "Incomplete",
    "cut_short": "Incomplete, as NEW was cut short,",
}
_IDENTITY = ("name", "op", "backend", "variant", "device", "dtype", "shape", "timer", "work")
_MAX_TABLE_ROWS = 500  # rich lays out about a thousand rows a second


def _names(found: Sequence[Change]) -> list[str]:
    """Calls that look alike are numbered."""
    several = len({change.row.device for change in found}) > 1
    names = []
    for change in found:
        row = change.row
        words = [row.name, row.variant, row.dtype, shapes_text(change.shapes or [row.shape])]
        names.append(" ".join(filter(None, [*words, row.timer, row.device * several])))
    total, seen = Counter(names), Counter[str]()
    for index, name in enumerate(names):
        seen[name] += 1
        names[index] += f" #{seen[name]}" * (total[name] > 1)
    return names


def _cells(name: str, change: Change) -> dict[str, str]:
    return {
        "case": name,
        "old": time_cell(change.old.p50_ms if change.old else None),
        "new": time_cell(change.new.p50_ms if change.new else None),
        "change": "-" if change.percent is None else f"{change.percent:+.1f}%",
        "95% CI": "{:+.1f} to {:+.1f}".format(*change.interval) if change.interval else "-",
        "status": change.status,
    }


def _record(change: Change) -> dict[str, object]:
    return {name: getattr(change.row, name) for name in _IDENTITY} | {
        "shapes": change.shapes,
        "old_p50_ms": change.old and change.old.p50_ms,
        "new_p50_ms": change.new and change.new.p50_ms,
        "change_pct": change.percent,
        "change_interval_pct": change.interval,
        "status": change.status,
    }


def _conclusion(found: Sequence[Change], outcome: str, threshold: float) -> str:
    if outcome != "not_comparable":
        counts = Counter(change.status for change in found).most_common()
        tally = ", ".join(f"{count} {status}" for status, count in counts)
        return f"{_OUTCOMES[outcome]} at a threshold of {threshold:g}%: {tally}."
    sides = [c.old for c in found], [c.new for c in found]
    old, new = (sorted({hardware_of(row) for row in side if row}) for side in sides)
    if not old or not new:
        why = f"{'NEW' if old else 'OLD'} has no rows"
    elif not set(old) & set(new):
        why = f"the devices differ (OLD ran on {listed(old)}, NEW on {listed(new)})"
    else:
        why = "no rows match in back end, op, dtype, shapes and timer"
    return f"Not comparable: {why}."


def show_changes(
    found: Sequence[Change], outcome: str, threshold: float, repeats: Sequence[Repeats], form: str
) -> None:
    """`form` is json, markdown or table. Failures come first."""
    conclusion = _conclusion(found, outcome, threshold)
    sides = zip(("OLD", "NEW"), repeats, strict=True)
    notes = [f"{side}: {line}" for side, own in sides for line in repeat_lines(own)]
    named = sorted(
        zip(_names(found), found, strict=True),
        key=lambda pair: (pair[1].status not in FAILING, pair[1].status == "ok"),
    )
    terminal, shown = Terminal(on_stderr=form == "json"), named[:_MAX_TABLE_ROWS]
    rows = [_cells(*pair) for pair in shown]
    if form == "json":
        for _, change in named:
            print(json.dumps(plain(_record(change))))
    elif more := len(named) - len(shown):
        notes.append(f"{more:,} more rows are not shown; --json gives them all.")
    if form == "markdown":
        table = [markdown.table(rows, _LEFT)] if rows else []
        parts = [f"**{markdown.text(conclusion)}**", *table, *map(markdown.text, notes)]
        terminal.line("\n\n".join(parts))
        return
    if rows and form == "table":
        terminal.show(table_of(rows, _LEFT, [_STYLES.get(c.status, "yellow") for _, c in shown]))
    for note in notes:
        terminal.show(note, "yellow")
    terminal.show(conclusion, "bold")
