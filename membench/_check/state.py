"""Global state as it was before any candidate ran."""

from contextlib import suppress
from typing import Any

from membench._check.library import Library, is_installed


def _unpatch(space: Any, saved: dict[str, Any]) -> list[str]:
    """Gives the names that were replaced. Any other change is accepted."""
    patched, bases = [], getattr(space, "__mro__", ())[1:]
    for name, now in list(vars(space).items()):
        old = saved.get(name) if name in saved else getattr(next(iter(bases), None), name, None)
        # torch replaces some of its own functions, when its compiler is first imported.
        if now is not old and callable(old) and not is_installed(now):
            patched.append(f"{space.__name__}.{name}")
            setattr(space, name, old) if name in saved else delattr(space, name)
    saved.clear()
    saved.update(vars(space))
    return patched


class State:
    def __init__(self, library: Library | None, queue: tuple[int, int]) -> None:
        """With no library, nothing is watched."""
        self._settings = library.settings(queue) if library else []
        self._values = [setting.read() for setting in self._settings]
        self._spaces = library.namespaces() if library else []
        self._live = list(map(vars, self._spaces))
        self._saved = list(map(dict, self._live))

    def _patches(self) -> list[str]:
        with suppress(ValueError, RuntimeError):  # an array has no one truth
            if self._live == self._saved:  # quickly, as this runs after every sample
                return []
        return [name for names in map(_unpatch, self._spaces, self._saved) for name in names]

    def restore(self) -> str | None:
        """Gives the fault of whoever ran last, if they changed anything."""
        changed = self._patches()
        for setting, value in zip(self._settings, self._values, strict=True):
            if setting.read() != value:
                changed.append(setting.name)
                setting.write(value)
        return f"it changed global state: {changed[0]}" if changed else None
