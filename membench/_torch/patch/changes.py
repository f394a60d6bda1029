"""Goes through a model, and swaps the modules that can be."""

from collections import Counter

from torch.nn import Module

from membench._torch.patch import kinds
from membench._torch.patch.attention import why_not_ours
from membench._torch.patch.calls import SERVED
from membench._torch.patch.selection import Selection, trial_device
from membench._torch.patch.swaps import SWAPS, put_on, take_off


def _why_it_differs(module: Module, kind: str) -> str | None:
    if kinds.has_foreign(module, "forward"):
        return "it has a forward of its own"
    is_sharded = kinds.class_of(module) is not type(module)
    if kinds.hooks_of(module) and not is_sharded:
        return "it has a hook"
    return why_not_ours(module) if kind.endswith("attention") else None


def _why_it_is_unknown(module: Module) -> str | None:
    """Only for one that a user might expect to be swapped."""
    if hasattr(module, "base_layer"):
        return "it is an adapter"
    known = (cls for cls in type(module).__mro__ if kinds.KINDS.get(kinds.name_of(cls)) in SWAPS)
    return next((f"it is a subclass of {cls.__name__}" for cls in known), None)


def _candidates(model: Module) -> Selection:
    found = {module: kinds.kind_of(module) or "" for module in model.modules()}
    heads = {x: x._modules.get("lm_head") for x, kind in found.items() if kind == "causal lm"}
    found |= {x: "head" for x in heads.values() if x is not None and found[x] == "linear"}
    selection = Selection({module: kind for module, kind in found.items() if kind in SWAPS})
    for module, kind in found.items():
        if not (kinds.is_ours(module.forward) or kinds.has_foreign(module, "forward")):
            take_off(module)  # pickling drops a swap, but keeps its tally
        if module in heads and heads[module] is None:
            selection.leave(module, "it has no head")
        elif kind not in SWAPS:
            selection.leave(module, _why_it_is_unknown(module))
        elif not kinds.is_swapped(module):
            selection.leave(module, _why_it_differs(module, kind))
    return selection


class Changes:
    """By the modules' names."""

    def __init__(self, model: Module) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"patch takes a torch.nn.Module, not {type(model).__name__}")
        selection, device = _candidates(model), trial_device(model)
        if device:
            selection.try_all(model, device)
        for module, kind in selection.kinds.items():
            put_on(module, kind)
        names = {module: name or type(module).__name__ for name, module in model.named_modules()}
        self._modules = [*selection.kinds]
        self._tallies: dict[str, Counter[str]] = {
            names[module]: vars(module)[kinds.TALLY] for module in selection.kinds
        }
        self.is_checked = device is not None
        self.classes = {name: kinds.class_of(module).__name__ for module, name in names.items()}
        self.swapped = {names[x]: SWAPS[kind].gives for x, kind in selection.kinds.items()}
        self.left_alone = {names[x]: selection.reasons[x] for x in names if x in selection.reasons}

    def served(self, name: str) -> int:
        return self._tallies[name][SERVED]

    def fallbacks(self, name: str) -> dict[str, int]:
        return {reason: n for reason, n in self._tallies[name].items() if reason != SERVED}

    def undo(self) -> None:
        while self._modules:
            take_off(self._modules.pop())
        self.swapped, self.left_alone = {}, {}
