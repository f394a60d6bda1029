"""The public type that `membench.patch` returns."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from membench._base.grouping import grouped
from membench._base.units import counted, some_of
from membench._show.terminal import printable

if TYPE_CHECKING:
    from membench._torch.patch.changes import Changes

_UNCHECKED = "There is no GPU, so no swap was checked, and none will run."


class Patch:
    """What `patch` changed in a model. Print it at any time: it counts the calls since."""

    def __init__(self, changes: "Changes") -> None:
        self._changes = changes

    @property
    def swapped(self) -> dict[str, str]:
        """The modules' names, and what each now uses."""
        return dict(self._changes.swapped)

    @property
    def left_alone(self) -> dict[str, str]:
        """The names of the modules that might have been swapped, and why each was not."""
        return dict(self._changes.left_alone)

    @property
    def fallbacks(self) -> dict[str, int]:
        """Why a swapped module has run its original code, and how often."""
        return dict(self._fallbacks([*self.swapped]))

    def undo(self) -> None:
        """Make the model what it was."""
        self._changes.undo()

    def _fallbacks(self, names: list[str]) -> Counter[str]:
        return sum((Counter(self._changes.fallbacks(name)) for name in names), Counter[str]())

    def _lines(self) -> Iterator[str]:
        changes, swapped, left_alone = self._changes, self.swapped, self.left_alone
        yield f"Swapped {counted(len(swapped), 'module')}, and left {len(left_alone):,} alone."
        if swapped and not changes.is_checked:
            yield _UNCHECKED
        for (cls, gives), names in grouped(
            swapped, lambda x: (changes.classes[x], swapped[x])
        ).items():
            served = sum(map(changes.served, names))
            yield f"{len(names):5,} {cls}: {gives}" + f"; {counted(served, 'call')}" * bool(served)
            for reason, calls in self._fallbacks(names).most_common():
                yield f"        {counted(calls, 'call')} fell back: {reason}"
        if left_alone:
            yield "Left alone:"
        for reason, names in grouped(left_alone, left_alone.__getitem__).items():
            yield f"{len(names):5,} {some_of(names, 2)}: {reason}"

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))
