"""A digest of what a call of `measure` or `compare` does.

An unchanged script should give the same ones on every run, so no address and no array's values go
into it. When in doubt it tells calls apart: `diff` matches those in order, and loses nothing."""

import dis
import hashlib
import numbers
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from itertools import islice
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from membench._base.interop import is_a
from membench._check.arguments import Arguments
from membench._check.library import is_installed

_MOST_TRAITS, _MOST_ITEMS = 5000, 256  # a function may hold a whole program
_LEAST_ADDRESS = 2**40  # a raw pointer is an integer too
_namesakes: defaultdict[str, list[weakref.ref[Any]]] = defaultdict(list)


def _serial(value: object, name: str) -> int:
    """Tells apart compiled functions of one name, by the order in which they were first met."""
    met = _namesakes[name]
    if not any(other() is value for other in met):
        met.append(weakref.ref(value))
    return next(index for index, other in enumerate(met) if other() is value)


@lru_cache(1024)
def _globals_read(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return names + [name for each in inner for name in _globals_read(each)]


def _held_by(function: FunctionType) -> Iterator[object]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents
    if not is_installed(function):  # a library's globals are its caches
        yield from map(function.__globals__.get, _globals_read(function.__code__))


def _of_an_object(value: Any) -> tuple[object, Iterable[object]]:
    kind = type(value).__name__
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return (kind, tuple(map(int, value.shape)), str(value.dtype)), ()
    if is_a(value, "torch.nn", "Module"):
        held = [*value.children(), *value.parameters(False), *value.buffers(False)]
        return kind, [*held, {k: v for k, v in vars(value).items() if not k.startswith("_")}]
    if is_a(value, "torch", "dtype") or type(value).__module__ in ("operator", "numpy.dtypes"):
        return repr(value), ()
    if callable(value) and isinstance(name := getattr(value, "__name__", None), str):
        with suppress(TypeError):  # NumPy's functions have no weak references, and no namesakes
            return (name, _serial(value, name)), ()
        return name, ()
    slots = [getattr(value, slot, None) for slot in getattr(value, "__slots__", ())]
    graph = value.code if is_a(value, "torch.jit", "ScriptFunction") else None
    return kind, [getattr(value, "__dict__", None), graph, *slots]


def _described(value: Any) -> tuple[object, Iterable[object]]:
    """A trait of its own, and its parts."""
    match value:
        case numbers.Integral():
            return (value if abs(int(value)) < _LEAST_ADDRESS else None), ()
        case numbers.Real() | str() | Enum() | range() | None:
            return value, ()
        case tuple() | list():
            return len(value), value
        case Mapping():
            return len(value), value.items()
        case set() | frozenset():
            return sorted(repr(item) for item in value if isinstance(item, str | int)), ()
        case slice():
            return "slice", (value.start, value.stop, value.step)
        case partial():
            return "partial", (value.func, value.args, value.keywords)
        case MethodType():
            return "method", (value.__func__, value.__self__)
        case BuiltinMethodType():
            return value.__name__, (value.__self__,)
        case FunctionType():
            return "function", _held_by(value)
        case CodeType():
            return (value.co_code, value.co_names), value.co_consts
        case type() | ModuleType():
            return value.__name__, ()
    return _of_an_object(value)


def _traits(root: object) -> list[object]:
    """The nearest first, so that a large thing far away does not crowd them out."""
    traits: list[object] = []
    waiting, seen = deque([root]), {}
    while waiting and len(traits) < _MOST_TRAITS:
        value = waiting.popleft()
        trait: object = type(value).__name__
        with suppress(Exception):  # anything may answer to these names, in any way
            trait, parts = _described(value)
            if id(value) not in seen or isinstance(value, tuple):
                seen[id(value)] = value
                waiting.extend(islice(parts, _MOST_ITEMS))
        traits.append(trait)
    return traits


def work_of(arguments: Arguments, functions: Iterable[object], cost: object = None) -> str:
    layouts = [(array.dtype, array.strides) for array in arguments.passed.values()]
    traits = list(map(_traits, [arguments.values, *functions]))
    return hashlib.sha256(ascii([layouts, traits, cost]).encode()).hexdigest()[:12]
