"""From run files' rows to a document, or to JSON objects."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from membench._analysis.cases import Repeats, cases_of
from membench._analysis.keys import by_unit
from membench._analysis.limits import completed
from membench._analysis.peers import standings_of
from membench._base.errors import BadInput
from membench._base.grouping import grouped
from membench._base.units import at_most
from membench._record.reader import read_for_command
from membench._record.row import Row
from membench._show.report import context
from membench._show.report.charts import colours_of
from membench._show.report.document import Document
from membench._show.report.finding import finding_of
from membench._show.report.suites import suite_section
from membench._show.sentences import lead_text, repeat_lines
from membench._show.terminal import Terminal


class Report:
    def __init__(self, files: Mapping[str, Sequence[Row]], notes: Sequence[str]) -> None:
        repeats = Repeats()
        self._notes = notes
        self._units = by_unit(files)
        self._cases = cases_of(self._units, repeats)
        self._standings = standings_of(self._cases)
        self.finding = finding_of(self._cases, self._standings) + repeat_lines(repeats)
        self.slow = [standing for standing in self._standings if standing.slow_ops]

    def document(self) -> Document:
        units, colours = self._units, colours_of(self._cases)
        several = len({unit.model for unit in units}) > 1
        sections = [
            suite_section(f"{suite}{f' on {model}' * several}", cases, colours)
            for (suite, model), cases in grouped(self._cases, lambda c: (c.suite, c.model)).items()
        ]
        if self._standings:
            devices = context.devices_section(self._standings, units)
            sections.insert(0 if self.slow else len(sections), devices)
        sections += [
            context.evidence_section(self._cases, units, self._notes),
            context.machine_section(units),
            context.commands_section(units),
        ]
        return Document(self.finding, context.byline_of(units), sections)

    def records(self) -> Iterator[dict[str, Any]]:
        yield {"kind": "finding", "text": self.finding[0], "details": self.finding[1:]}
        for case in self._cases:
            ranking = case.ranking
            best, subject = ranking.fastest, ranking.subject
            names = ("suite", "model", "op", "dtype", "shape", "shapes", "timer")
            yield {
                "kind": "case",
                **{name: getattr(case, name) for name in names},
                "work": case.key.work,
                "lead": lead_text(ranking),
                "devices": len(case.units),
                "fastest": best and best.backend,
                "p50_ms": best and best.p50_ms,
                "bandwidth_gbps": best and best.bandwidth_gbps,
                "tflops": best and best.tflops,
                "subject": subject and subject.backend,
                "baseline": ranking.baseline and ranking.baseline.backend,
                "speedup": subject and subject.speedup,
                "speedup_interval": subject and subject.speedup_interval,
                "call": case.call[0],
                "speedups": {row.backend: row.speedup for row in ranking.challengers},
                "wrong": [row.backend for row in case.all_rows if row.is_wrong],
            }
        for standing in self.slow:
            unit = standing.unit
            yield {
                "kind": "slow_device",
                "model": unit.model,
                "device": unit.label,
                "uuid": unit.uuid or None,
                "rank": unit.rank,
                "node": unit.node,
                "file": unit.file or None,
                "slower_pct": 100 * standing.gap,
                "op": standing.op,
            }


def read_report(paths: Sequence[str]) -> Report:
    # A report is passed on, so it does not tell where the files were kept.
    home = os.path.commonpath([Path(path).absolute().parent for path in paths])
    files, warnings, notes = {}, [], []
    for path in paths:
        name = os.path.relpath(path, home)
        said: list[str] = []
        files[name] = list(map(completed, read_for_command(path, said.append)))
        said += [] if files[name] else [f"{path} holds no rows"]
        warnings += said
        notes += [note.replace(path, name, 1) for note in said]
    if not any(files.values()):
        raise BadInput(f"nothing to report: {warnings[-1]}; a benchmark's --output writes them")
    for warning in at_most(warnings, 10):
        Terminal(on_stderr=True).show(f"warning: {warning}")
    return Report(files, notes)
