"""Figures as people read them. Plain ASCII, so that they survive any pipe."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any


def significant(value: float, digits: int = 4) -> str:
    """With about that many digits, and never an exponent."""
    whole_digits = len(str(int(abs(value))))
    return f"{value:.{max(0, digits - whole_digits)}f}"


def bytes_text(count: int) -> str:
    """In decimal units, as GB/s is."""
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if count >= 10**power:
            return f"{significant(count / 10**power)} {unit}"
    return f"{count} B"


def time_unit(milliseconds: float) -> tuple[str, float]:
    """A unit that suits this time, and how many of it make a millisecond."""
    return ("us", 1e3) if milliseconds < 10 else ("ms", 1.0)


def listed(words: list[str], last: str = "and") -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {last} {words[-1]}"


def binary_bytes_text(count: float) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{float(significant(count / 2**power, 3)):g} {unit}"
    return f"{count:.0f} B"


def time_text(milliseconds: float) -> str:
    unit, scale = time_unit(milliseconds)
    return f"{significant(milliseconds * scale)} {unit}"


def shape_text(shape: tuple[int, ...]) -> str:
    return " x ".join(f"{length:,}" for length in shape)


def shapes_text(shapes: Iterable[tuple[int, ...]]) -> str:
    """Of several operands, or the sizes of one product."""
    return ", ".join("x".join(map(str, shape)) for shape in shapes if shape)


def brief(name: str, limit: int = 48) -> str:
    """Without what a C++ name has round it, and shortened in the middle."""
    if name.startswith("void "):
        name = re.sub(r"^void |\(anonymous namespace\)::|\b(at::native|cutlass)::", "", name)
        name = re.sub(r"\([^()]*\)$", "", name)
    return name if len(name) <= limit else f"{name[: limit - 11]}...{name[-8:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def at_most(items: Iterable[object], limit: int) -> list[str]:
    """Each once, and then how many more there are."""
    distinct = list(dict.fromkeys(map(str, items)))
    more = len(distinct) - limit
    return [*distinct[:limit], f"{more:,} more"] if more > 1 else distinct


def some_of(items: Iterable[object], limit: int = 3, last: str = "and") -> str:
    return listed(at_most(items, limit), last)


def span_text(values: Collection[Any], text_of: Callable[[Any], str] = str) -> str:
    return " to ".join(dict.fromkeys([text_of(min(values)), text_of(max(values))]))
