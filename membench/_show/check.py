"""What `membench check` prints."""

from collections.abc import Sequence

from membench._analysis.contrast import against
from membench._analysis.limits import completed
from membench._base.units import brief, counted, some_of
from membench._record.row import Row
from membench._show.sentences import caveat_lines, cost_lines, fault_lines, speedup_text
from membench._show.tables import results_table, size_text
from membench._show.terminal import Terminal, printable

_LOG_LINES, _KERNELS, _KERNEL_CHARACTERS = 12, 6, 60


def _lines(rows: Sequence[Row]) -> list[str]:
    *rivals, own = rows
    lines = []
    for rival in (rival for rival in rivals if rival.p50_ms):
        shown = against(own, rival)
        lines.append(f"{own.backend} is {speedup_text(shown, rival.backend)}: {shown.verdict}")
    return lines


def show_candidate(terminal: Terminal, rows: Sequence[Row]) -> None:
    """Its rivals' rows come first."""
    rows = list(map(completed, rows))
    own, size = rows[-1], size_text(rows[-1])
    terminal.show()
    pair = " on ".join(dict.fromkeys([own.backend, own.op]))
    terminal.show(f"{pair}{size and f', {size}'}, {own.timer}", "bold cyan")
    terminal.show(results_table(rows))
    if not own.is_wrong:
        for line in _lines(rows):
            terminal.show(line, "bold")
    if floors := [f"{row.backend} {row.floor_pct:.0f}%" for row in rows if row.floor_pct]:
        terminal.show(f"share of the floor: {', '.join(floors)}")
    for line in cost_lines(rows):
        terminal.show(line)
    for row in (row for row in rows if row.kernels):
        names = (brief(name, _KERNEL_CHARACTERS) for name in row.kernels)
        terminal.show(f"{row.backend} ran {some_of(names, _KERNELS)}")
    for line in fault_lines(rows):
        terminal.line(printable(line))  # unwrapped, so that its command can be pasted
    for line in caveat_lines(rows):
        terminal.show(line, "yellow")
    for line in (own.log or "").splitlines()[-_LOG_LINES:] if own.is_wrong else ():
        terminal.line(f"  | {printable(line[:200])}")


def show_shares(terminal: Terminal, judged: Sequence[Sequence[Row]], not_judged: int) -> None:
    def share(count: int) -> str:
        return f"{count} of {len(judged)} ({count / len(judged):.0%})"

    right = [rows for rows in judged if not rows[-1].is_wrong]
    parts = [f"{share(len(right))} correct"] if judged else []
    for place, rival in enumerate(["torch", "torch.compile"]):
        pairs = [(rows[-1], rows[place]) for rows in right if len(rows) > place + 1]
        if pairs or (judged and not place):
            wins = sum(against(*pair).verdict == "faster" for pair in pairs)
            parts.append(f"{share(wins)} faster than {rival}")
    for code in ("unchecked", "vacuous"):
        if count := sum(code in rows[-1].warning_codes for rows in right):
            parts.append(f"{code}: {count} of the correct")
    parts += [f"{counted(not_judged, 'candidate')} not judged"] * bool(not_judged)
    terminal.show()
    terminal.show("; ".join(parts) or "nothing to judge", "bold")
