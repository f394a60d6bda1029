"""Failures that a command reports in one line, and the exit statuses."""

from collections.abc import Iterable
from enum import IntEnum


class Exit(IntEnum):
    FINE = 0
    WRONG = 1  # or a regression
    BAD_INPUT = 2
    CANNOT = 3
    INCONCLUSIVE = 4
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def gravest(statuses: Iterable[int]) -> Exit:
    """A wrong result outranks the rest."""
    return Exit(min(filter(None, statuses), default=Exit.FINE))


class BadInput(ValueError):
    """What was asked for makes no sense."""


class Unavailable(RuntimeError):
    """What was asked for makes sense, but this machine cannot do it."""


def is_out_of_memory(error: BaseException) -> bool:
    """Each library has a class of its own, and torch has none for the host."""
    is_named = any("MemoryError" in kind.__name__ for kind in type(error).__mro__)
    return is_named or "can't allocate memory" in str(error)


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
