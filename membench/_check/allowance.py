"""How far rounding can honestly take one output from its right values. docs/checking.md has why.

Each value has a scale of its own: a unit of roundoff of itself, plus its spread, which is how far
it moves when the inputs are jittered by about that unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from membench._check.arrays import Layout
from membench._check.pairs import Tally, Task, Walker, aligned, as_numbers

# The wide dtypes have room for sums in any order, which the narrow ones make in float32.
UNITS = {"bfloat16": 2**-8, "float16": 2**-11, "float32": 2**-17, "float64": 1e-10}
_SMALLEST = {"float16": 2**-21, "float64": 1e-300}  # an error under this is underflow
_WORST = 12  # scales: the most for any value


class _Limits(NamedTuple):
    scatter: float  # in scales, as a root mean square
    chance: float  # more scales, over the root of the number of values
    bias: float  # in units


# A wide dtype's unit has to cover long sums, which drift.
_NARROW, _WIDE = _Limits(0.8, 3.2, 2.5), _Limits(2, _WORST, _WORST)
_MISSED_KINKS = 1 / 8  # as a share of the values that the jitter does move
_LARGEST_STEP = 0.75  # of a value, so that a zero is never one
_MOST_DRIFT = 1e-3
_MANY = 32  # values, for statistics to mean something


def unit_of(output: Layout, inputs: Sequence[Layout], least: float) -> float:
    """Of the coarsest dtype at work, or of the longest sum that there can be. 0 for integers.

    `inputs` are those that hold fractions."""
    if as_numbers(output).dtype not in UNITS:
        return 0
    unit = max(UNITS[as_numbers(layout).dtype] for layout in [output, *inputs])
    summed = [length for x in inputs for length in x.shape if length not in output.shape]
    terms = max([1, *summed, *(x.numel // max(output.numel, 1) for x in inputs)])
    if unit == UNITS["float64"]:
        return unit
    # Added one at a time, like terms lose their low bits alike.
    return max(unit, min(terms * 2**-30, _MOST_DRIFT) / _WORST, least)


@dataclass(frozen=True)
class Allowance:
    walker: Walker
    unit: float
    spread: Layout | None = None
    floor: float = 0  # for a value that is small by chance
    # Where the jitter just missed a kink, or a rounded step, a few values may move as others do.
    step: float = 0
    relative_step: float = 0
    steps: float = 0  # how many
    gain: float = 1  # where the baseline itself is less exact than its dtype
    bias: float = 0  # the baseline's own
    noise: float = 0  # the baseline's values under this may stand for zeros

    @property
    def _limits(self) -> _Limits:
        return _NARROW if self.unit >= UNITS["float16"] else _WIDE

    def _tally(self, got: Layout, expected: Layout, with_steps: bool) -> Tally:
        times = _WORST * self.gain
        atol = times * self.floor + _SMALLEST.get(got.dtype, 2**-126) + self.step * with_steps
        rtol = times * self.unit + self.relative_step * with_steps
        arrays = got, expected, self.spread
        return self.walker.walk(
            Task.COMPARE, *arrays, rtol=rtol, atol=atol, gain=times, noise=self.noise
        )

    def tally(self, got: Layout, expected: Layout) -> Tally:
        if not self.unit:
            return self.walker.walk(Task.COMPARE, got, expected)
        found = self._tally(got, expected, False)
        return self._tally(got, expected, True) if 0 < found.wrong <= self.steps else found

    def excuses(self, got: Layout, expected: Layout) -> bool:
        """Whether integers differ only where the jitter moves them too, as it does ties."""
        pair = aligned(got, expected)
        if not (pair and self.spread):
            return False
        return self.walker.walk(Task.COMPARE, *pair, self.spread, gain=2**70).wrong <= self.steps

    def scales(self, found: Tally) -> float:
        """The mean error."""
        return _WORST * found.shares / max(found.finite, 1)

    def with_spread(self, spread: Layout, values: Layout) -> "Allowance":
        """Values that do not move, such as a mask's fillers, have no say in the floor. Nor may
        jumps raise it, as those of a rounding function would."""
        moves, size = self.walker.survey(spread), self.walker.survey(values).typical
        floor = min(moves.typical or math.inf, 2 * self.unit * size) * min(1, values.numel / _MANY)
        step, steps = 4 * moves.typical, moves.nonzero * _MISSED_KINKS
        relative = min(step / (size or math.inf), _LARGEST_STEP)
        return replace(
            self, spread=spread, floor=floor, step=step, relative_step=relative, steps=steps
        )

    def admitting(self, baseline: Layout, exact: Layout) -> "Allowance":
        """Wide enough for errors like the baseline's."""
        found = self.tally(baseline, exact)
        beyond_chance = self.scales(found) - 2 / math.sqrt(max(found.finite, 1))
        gain = max(1, 3 * beyond_chance / self._limits.scatter)
        # And each value for twice the baseline's error there, which the jitter may have missed.
        self.walker.walk(Task.SPREAD, baseline, exact, self.spread, gain=2 / (_WORST * gain))
        return replace(self, gain=gain, bias=abs(found.bias))

    def fault(self, found: Tally, where: str) -> str | None:
        if found.wrong:
            size = f"by up to {found.max_abs_error:.3g}"
            if found.max_abs_error == math.inf:
                size = "some being NaN, infinite or never written"
            return f"{found.wrong:,.0f} values of {where} differ, {size}"
        if found.lost:
            return f"small values of {where} differ: they are lost, as zeros or nearly so"
        if not found.weight:
            return None
        # A few values say nothing of a bias, and all of their errors count as scatter.
        bias, limits = found.bias * (found.finite >= _MANY), self._limits
        scattered = max(0, found.squared_shares - bias * found.agreement)
        most = limits.scatter + limits.chance * found.finite**-0.5
        if _WORST * math.sqrt(scattered / found.finite) > most:
            return (
                f"the values of {where} differ by {found.relative_error:.2g} of their size, which "
                "is more than rounding in this precision explains"
            )
        chance = math.sqrt(scattered / found.weight) * max(0.5, 6 * found.finite**-0.5)
        if abs(bias) > limits.bias * self.unit + 2 * self.bias + chance:
            side = "high" if found.bias > 0 else "low"
            return (
                f"the values of {where} differ: together they are {abs(found.bias):.2%} too {side}"
            )
        return None
