"""A suite turns its flags into cases, and does nothing else. None imports torch."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from membench._base.errors import BadInput
from membench._machine.devices import Device
from membench._workloads.problem import Case

Flags = Mapping[str, Any]


class Suite(NamedTuple):
    backends: Sequence[str]
    cases: Callable[[Flags, Device], list[Case]]
    needs_torch: bool = True  # and a GPU
    timer: str = "steady"


def expand(words: Sequence[str], choices: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(choices if "all" in words else words))


def refuse_copy_alone(flags: Flags) -> None:
    if flags["backend"] == ("copy",):
        raise BadInput("back end copy is only the ceiling; name another beside it")


def variants_by_op(
    words: Sequence[str], ladders: Mapping[str, Sequence[str]], place: str
) -> dict[str, tuple[str, ...]]:
    """Those that were named, of each op's own. A name that no op has is refused."""
    known = dict.fromkeys(rung for ladder in ladders.values() for rung in ladder)
    for word in words:
        if word not in (*known, "all"):
            raise BadInput(
                f"no chosen op has variant {word!r} on {place}: choose from "
                + ", ".join([*known, "all"])
            )
    named = expand(words, known)
    return {op: tuple(rung for rung in ladder if rung in named) for op, ladder in ladders.items()}
