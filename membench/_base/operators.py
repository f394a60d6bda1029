"""What a row of the op table is called as a torch operator, which a trace records too."""

import inspect
from collections.abc import Mapping
from functools import cache

from membench import _core


def writing_name(op: str) -> str:
    """Of the private operator that stands for a call with `out`, and takes that list first."""
    return f"_{op.removeprefix('_')}_into"


@cache  # a built-in's signature is parsed from text
def parameters_of(op: str) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(_core.kernel_of(op)).parameters


@cache
def argument_names(op: str) -> tuple[str, ...]:
    """In order. `variant` is the first that must be given by keyword."""
    facts, parameters = _core.ALL_OPS[op], parameters_of(op).values()
    own = [x for x in parameters if x.name in (*facts["input_names"], *facts["setting_names"])]
    names = [x.name for x in own]
    names.insert(sum(x.kind != x.KEYWORD_ONLY for x in own), "variant")
    return tuple(names)
