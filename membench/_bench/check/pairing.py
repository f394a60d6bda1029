"""Pairs problems with candidates."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from membench._base.errors import BadInput
from membench._base.grouping import grouped
from membench._base.units import some_of

_SUFFIXES = (".py", ".cu", ".c")


class Pairs(NamedTuple):
    pairs: list[tuple[str, str]]
    notes: list[str]
    is_batch: bool


def _files(name: str, suffixes: Sequence[str], kind: str) -> list[Path]:
    path = Path(name).expanduser()
    if not name or not (path.is_dir() or path.is_file()):
        raise BadInput(f"the {kind} {name!r} is not a file or a folder")
    if path.is_file() and path.suffix not in suffixes:
        raise BadInput(f"the {kind} {name!r} must end in {some_of(suffixes, last='or')}")
    inside = sorted(path.iterdir()) if path.is_dir() else []
    found = [f for f in inside if f.suffix in suffixes and f.is_file() and f.name[0] not in "._"]
    if path.is_dir() and not found:
        raise BadInput(f"the folder {name!r} holds no {kind} ({', '.join(suffixes)})")
    return found or [path]


def pairs_of(problem: str, candidates: Sequence[str]) -> Pairs:
    """A folder of problems pairs by name. One problem takes every candidate."""
    problems = _files(problem, [".py"], "problem")
    files = list(
        dict.fromkeys(f for name in candidates for f in _files(name, _SUFFIXES, "candidate"))
    )
    folders = [Path(name).expanduser().is_dir() for name in (problem, *candidates)]
    if not folders[0]:
        others = [f for f in files if not (any(folders) and f.samefile(problems[0]))]
        return Pairs([(str(problems[0]), str(file)) for file in others], [], any(folders))
    by_name = grouped(files, lambda file: file.stem)
    pairs = [(str(p), str(file)) for p in problems for file in by_name.get(p.stem, [])]
    if not pairs:
        raise BadInput(f"no candidate has the name of a problem in {problem!r}")
    names = {p.stem for p in problems}
    lonely = {
        "problems with no candidate": sorted(names - by_name.keys()),
        "candidates with no problem": sorted(by_name.keys() - names),
    }
    notes = [f"left out, as {what}: {some_of(stems)}" for what, stems in lonely.items() if stems]
    return Pairs(pairs, notes, True)
