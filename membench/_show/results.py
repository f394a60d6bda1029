"""The public result types, and how they show themselves in a terminal and in a notebook."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from rich.console import Group
from rich.text import Text

from membench._analysis.limits import completed
from membench._record.lines import plain
from membench._record.reader import read
from membench._record.row import Row
from membench._record.writer import save
from membench._show.sentences import cost_lines, speedup_text, warning_lines
from membench._show.tables import TEXT_COLUMNS, result_cells, results_table, size_text
from membench._show.terminal import printable, render


def _title(first: Row) -> str:
    shape = size_text(first)
    return f"{first.op}{shape and f' on {shape}'}, {first.timer}"


def _notes(results: Sequence[Row]) -> list[str]:
    lines = []
    for result in results:
        if result.speedup is not None and result.baseline and result.baseline != result.name:
            rival = result.baseline.removesuffix(f":{result.op}")
            lines.append(f"{result.backend} is {speedup_text(result, rival)}: {result.verdict}")
        if result.tflops and result.bound != "compute":
            lines.append(f"{result.backend}: {result.tflops:.4g} TFLOP/s")
    lines += cost_lines(results)
    if results[0].bytes_estimated:
        lines.append("bytes are estimated from the arrays; pass bytes= if that is not what moves")
    return lines + warning_lines(results)


def _as_text(results: Sequence[Row]) -> str:
    notes = [Text(printable(line)) for line in _notes(results)]
    return render(Group(Text(printable(_title(results[0]))), results_table(results), *notes))


def _as_html(results: Sequence[Row]) -> str:
    def cells(tag: str, row: dict[str, str]) -> str:
        return "".join(
            f'<{tag} style="text-align:{"left" if column in TEXT_COLUMNS else "right"}">'
            f"{escape(text)}</{tag}>"
            for column, text in row.items()
        )

    rows = result_cells(results)
    head = cells("th", {column: column for column in rows[0]})
    body = "".join(f"<tr>{cells('td', row)}</tr>" for row in rows)
    notes = "".join(f"<div>{escape(line)}</div>" for line in _notes(results))
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(_title(results[0]))}</b>'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{notes}</div>"
    )


class _Shown:
    def _rows(self) -> Sequence[Row]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Append to a run file, which is made if need be."""
        save(self._rows(), path)

    def __repr__(self) -> str:
        return _as_text(list(map(completed, self._rows())))

    def _repr_html_(self) -> str:
        return _as_html(list(map(completed, self._rows())))


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(_Shown, Row):
    """One candidate's measurement. Times are of one launch.

    A wrong candidate is not timed, and has None for every time and rate."""

    def _rows(self) -> Sequence[Row]:
        return [self]

    def to_record(self) -> dict[str, Any]:
        """The row's `result`, in plain dicts, lists and numbers: one row of a DataFrame."""
        return dict(plain(self._stored()))


def as_result(row: Row) -> Result:
    return Result(**vars(row))


class Comparison(_Shown, Mapping[str, Result]):
    """Results by candidate name, all timed in the same rounds. The first is the baseline."""

    def __init__(self, results: Mapping[str, Result]) -> None:
        self._by_name = dict(results)

    def __getitem__(self, name: str) -> Result:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def _rows(self) -> Sequence[Row]:
        return list(self.values())

    def to_records(self) -> list[dict[str, Any]]:
        """For `pandas.DataFrame`."""
        return [result.to_record() for result in self.values()]


def load(path: str | os.PathLike[str]) -> list[Result]:
    """The results in a run file, in order, each with its row's `run`.

    A half-written last line gives a warning. Other damage raises ValueError, naming the line.
    """
    notes: list[str] = []
    rows = read(path, notes.append)
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return list(map(as_result, rows))
