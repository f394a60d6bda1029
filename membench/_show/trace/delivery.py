"""`membench trace`, from its files to its screen, page or JSON."""

import json
from collections.abc import Sequence
from pathlib import Path

from membench._base.units import brief
from membench._machine.peaks import Peaks
from membench._profile.trace.analysis import Analysis, read_trace
from membench._show.report.output import write_page
from membench._show.terminal import Terminal, printable
from membench._show.trace.findings import Findings
from membench._show.trace.page import document_of
from membench._show.trace.screen import screen_of


def _read(path: str, peaks: Peaks) -> list[Analysis]:
    with Terminal(on_stderr=True).long_job(brief(Path(path).name)) as report:
        return read_trace(path, peaks, report)


def read_findings(paths: Sequence[str], old: Sequence[str], peaks: Peaks) -> Findings:
    return Findings(*([a for path in side for a in _read(path, peaks)] for side in (paths, old)))


def deliver(findings: Findings, page: Path | None, limit: int, as_json: bool) -> None:
    terminal = Terminal(on_stderr=as_json)
    if page:
        write_page(page, document_of(findings))
    if as_json:
        for record in findings.records():
            print(json.dumps(record))
    else:
        terminal.show(screen_of(findings, limit))
    if page:
        terminal.line(printable(f"Wrote {page}"))
