"""What counts as right: a baseline's results, or exact values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from membench._check.arrays import Layout
from membench._check.late_writes import LateWrites
from membench._check.library import Library
from membench._check.state import State
from membench._check.variation import Variation
from membench._record.row import Correctness
from membench._record.warnings import Caveat

Function = Callable[..., Any]
Bind = Callable[..., Callable[[], object]]  # from operands to a call on them


def wrong(fault: str) -> Correctness:
    return Correctness(True, False, fault=fault)


@dataclass
class Effects:
    """What one call did."""

    value: Any = None
    variation: Variation | None = None  # of the inputs that it was given
    fault: str | None = None  # whatever its values are
    written: dict[str, Layout] = field(default_factory=dict)  # arguments, by path
    reshaped: list[str] = field(default_factory=list)
    returned: dict[str, Layout] = field(default_factory=dict)
    fresh: dict[str, Layout] = field(default_factory=dict)  # those of them that are no arguments
    watched: list[Layout] = field(default_factory=list)  # held, as judging reads them again
    returns_numbers: bool = False  # and no arrays
    through_jax: bool = False  # whose stream is hidden


@dataclass(frozen=True)
class Traffic:
    """What checking has shown of a right call."""

    estimate: int = 0  # of its compulsory bytes
    warnings: tuple[Caveat, ...] = ()


class Following(NamedTuple):
    """What came of giving a candidate other values."""

    variation: Variation | None = None  # one that changes the result, and that it got right
    fault: str | None = None
    warnings: tuple[Caveat, ...] = ()


Attempt = Callable[
    [Variation | None], Effects | None
]  # a call on other values; None if it refuses them


class Expectation(ABC):
    """Private operands to try a candidate on, and what a right call makes of them."""

    fresh_bytes = 0  # of the new arrays that a right call returns
    is_idempotent = True  # so that a set still shows what is right after several calls

    def __init__(
        self, queue: tuple[int, int], library: Library | None = None, is_judged: bool = True
    ) -> None:
        """With a `library`, the candidates are a user's, and get every test."""
        self.queue, self.library, self.is_judged = queue, library, is_judged
        self.state = State(library if is_judged else None, queue)
        self.late_writes = LateWrites(queue)
        self.doubts: set[Caveat] = set()  # about what it has passed, for the checker to collect

    @abstractmethod
    def operands(self) -> tuple[Any, ...]: ...

    @abstractmethod
    def move_to(self, timed: tuple[Any, ...] | None) -> None:
        """To one of the sets that are timed, or back to its own."""

    @abstractmethod
    def reset(self, variation: Variation | None = None, announce: bool = True) -> None:
        """In the queue's order, gives inputs their values, and takes any answer from outputs.

        With `announce`, the arrays' library is told that they were written."""

    @abstractmethod
    def judge(self, effects: Effects) -> Correctness: ...

    @abstractmethod
    def follow(self, attempt: Attempt) -> Following: ...

    def wipe(self) -> None:  # noqa: B027 (a spoiled output is enough where none is returned)
        """Takes the inputs' values away, until the next `reset`."""

    def abandon(self) -> None:  # noqa: B027 (our own candidates start no threads)
        """Leaves its operands to a wrong candidate, whose threads may still be writing them."""

    def varied_by(self, variation: Variation) -> list[str]:
        """The paths of the inputs that it changes, other than modules' weights."""
        return []

    def outputs(self, value: object) -> list[Layout]:
        """Found quickly, and with no work on the device."""
        return []

    def effects(self, value: object, variation: Variation | None = None) -> Effects:
        return Effects(value, variation)

    def adapts_to(self, effects: Effects) -> bool:
        """Whether it has learned more from a call, which must then be observed again."""
        return False

    def error_of(self, effects: Effects) -> float | None:
        """Relative to more exact values than the baseline's."""
        return None

    def traffic(self) -> Traffic:
        return Traffic()
