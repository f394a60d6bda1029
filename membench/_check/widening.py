"""Runs a baseline on float64 copies of its arguments."""

from collections.abc import Sequence
from typing import Any

from membench import _core
from membench._check.answer import Outputs
from membench._check.arguments import Arguments
from membench._check.expectation import Effects, Function
from membench._check.held_state import keeping_narrow
from membench._check.library import Library
from membench._check.memory import spare_bytes
from membench._check.operands import gradients_in, tolerantly
from membench._check.returns import results_in
from membench._check.trees import substitute

_NARROW = ("float32", "float16", "bfloat16", "complex64")
_COPIES_OF_OUTPUTS = 3  # one is made, one is kept, and temporaries take more


def run_in_float64(
    function: Function,
    values: tuple[Any, ...],
    writes: Sequence[str],
    output_numel: int,
    library: Library,
    device: int,
) -> tuple[Outputs, Outputs] | None:
    """The arguments that it writes, and its results. None if it refuses, or memory is short."""
    everything = function, *values  # it may be a module, with weights of its own
    arrays = (tolerantly(Arguments, (everything,)) or Effects(Arguments(values))).value.arrays
    narrow = [layout for layout in arrays.values() if layout.dtype in _NARROW]
    needed = 8 * (sum(layout.numel for layout in narrow) + _COPIES_OF_OUTPUTS * output_numel)
    if not narrow or 2 * needed > spare_bytes(device):
        return None

    def run() -> tuple[Outputs, Outputs]:
        made = {id(x.owner): library.widened(x.owner) for x in narrow}
        wide_function, wide = substitute(function, made), substitute(values, made)
        arrays = Arguments(wide).arrays
        with library.in_float64(), keeping_narrow(function, values):
            value = wide_function(*wide)
        _core.drain(device)
        returned = results_in(gradients_in(wide) if value is None and not writes else value)
        return {path: arrays[path] for path in writes}, returned

    ran = tolerantly(run, (), may_lack_memory=True)
    return ran.value if ran else None
