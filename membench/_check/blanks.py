"""Finds the arguments that are only outputs, so that they can be blanked before each call.

One that already held the answer, or zeros, would let a candidate pass by doing less."""

from collections.abc import Mapping

from membench import _core
from membench._check.arrays import Layout
from membench._check.closeness import Closeness
from membench._check.expectation import Effects, Function
from membench._check.operands import Operands
from membench._check.pairs import FLOATS

GARBAGE = 0xFF  # repeated, it is NaN
_MAX_SUSPECTS = 8  # each costs a call


def _is_rewritten(path: str, operands: Operands, baseline: Function) -> bool:
    """One element takes a neighbour's value: zeros in an input can trip a device assertion."""
    identical = operands.walker.identical
    first, *others = operands.arguments.arrays[path].first_elements(16)
    other = next((element for element in others if not identical(element, first)), None)
    if other is None:
        return False
    (element,) = operands.place_of(path).first_elements(1)
    operands.reset()
    operands.copy.overwrite(element, other)
    return bool(operands.run(baseline)) and not identical(element, other)


def blank_finished_outputs(
    operands: Operands, baseline: Function, effects: Effects, closeness: Closeness
) -> None:
    """Those that the baseline seems not to write, yet which come back when they are zeroed."""
    arrays, identical = operands.arguments.arrays, operands.walker.identical
    suspects = [path for path, a in arrays.items() if a.is_writable and path not in effects.written]
    if effects.written or (effects.fresh and not effects.returns_numbers):
        suspects = [p for p in suspects[-_MAX_SUSPECTS:] if _is_rewritten(p, operands, baseline)]
    for path in reversed(suspects):
        copy, original = operands.place_of(path), arrays[path]
        operands.reset()
        operands.fill(path)
        _core.drain(operands.walker.queue[0])
        if identical(copy, original):
            continue
        zeros_pass = closeness.holds(copy, original)  # small values, and a wide atol
        came_back = identical if zeros_pass else closeness.holds
        if operands.run(baseline) and came_back(copy, original):
            operands.blanks[path] = 0


def blank_overwritten_outputs(
    operands: Operands, baseline: Function, written: Mapping[str, Layout]
) -> None:
    """Those that come out the same from NaN. `written` is what the baseline leaves in each."""
    arrays = operands.arguments.arrays
    floats = [path for path in written if arrays[path].dtype in FLOATS]
    for path in floats[-_MAX_SUSPECTS:]:
        if not arrays[path].is_dense:  # its gaps may be others'
            continue
        operands.reset()
        operands.fill(path, GARBAGE)
        if operands.run(baseline) and all(
            operands.walker.identical(operands.place_of(other), expected)
            for other, expected in written.items()
        ):
            operands.blanks[path] = GARBAGE
