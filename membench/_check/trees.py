"""Arguments and results as nests of tuples, lists, dicts, dataclasses, namespaces and modules."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Container, Iterator
from types import SimpleNamespace
from typing import Any

from membench._base.interop import is_a

_INDEXED = (dict, UserDict, list, tuple)
_REGISTERS = ("_parameters", "_buffers", "_modules")


def is_module(value: object) -> bool:
    return is_a(value, "torch.nn", "Module")


def _branches(tree: Any) -> dict[Any, Any] | None:
    """By key, index or attribute name. None for a leaf."""
    if isinstance(tree, _INDEXED):
        return dict(enumerate(tree) if isinstance(tree, list | tuple) else tree.items())
    if isinstance(tree, SimpleNamespace):
        return vars(tree)
    if is_module(tree):
        own = vars(tree)
        plain = {name: value for name, value in own.items() if value is not None}
        registered = {name: value for key in _REGISTERS for name, value in plain.pop(key).items()}
        return registered | plain
    if dataclasses.is_dataclass(type(tree)):
        names = [field.name for field in dataclasses.fields(tree)]
        return {name: getattr(tree, name) for name in names if hasattr(tree, name)}
    return None


def leaves(
    tree: Any, path: str, whole: Container[int] = (), enters_modules: bool = True
) -> Iterator[tuple[str, Any]]:
    """Each with its path. Objects whose ids are `whole` are left out, and so are links back up."""

    def below(node: Any, path: str, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
        if id(node) in whole or id(node) in above:
            return
        branches = _branches(node) if enters_modules or not is_module(node) else None
        if branches is None:
            yield path, node
        for key, branch in (branches or {}).items():
            step = f"[{key!r}]" if isinstance(node, _INDEXED) else f".{key}"
            yield from below(branch, path + step, (*above, id(node)))

    return below(tree, path, ())


def flattened(tree: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(tree, "")]


def _module_with(module: Any, branches: dict[str, Any]) -> Any:
    """Not by `copy`, which a parametrized module refuses."""
    changed = object.__new__(type(module))
    own = vars(changed)
    own |= vars(module) | {key: dict(vars(module)[key]) for key in _REGISTERS}
    for name, branch in branches.items():
        next((own[key] for key in _REGISTERS if name in own[key]), own)[name] = branch
    return changed


def substitute(tree: Any, replacements: dict[int, Any], above: tuple[int, ...] = ()) -> Any:
    """With objects replaced by id. A container with nothing to replace is not copied."""
    old = _branches(tree)
    if old is None or id(tree) in above:
        return replacements.get(id(tree), tree)
    new = {key: substitute(branch, replacements, (*above, id(tree))) for key, branch in old.items()}
    if all(new[key] is branch for key, branch in old.items()):
        return tree
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))(list(new.values()))
    if is_module(tree):
        return _module_with(tree, new)
    changed = copy.copy(tree)
    for key, branch in new.items():
        if isinstance(tree, _INDEXED):
            changed[key] = branch
        else:
            object.__setattr__(changed, key, branch)  # it may be frozen
    return changed
