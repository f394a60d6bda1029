"""The right values of one output, and whether a candidate's are near enough to them."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from membench._check.allowance import Allowance
from membench._check.arrays import Layout
from membench._check.closeness import Closeness
from membench._check.detail import Detail, detail_in
from membench._check.pairs import NO_DIFFERENCE, Tally, Task, aligned

TELLING = 6  # units: a change of the values that rounding would not hide
_SAME_FUNCTION = 0.25  # a float64 run that is further off has computed something else
_COARSE_ERROR, _COARSE_BIAS = 0.02, 0.002  # a baseline may round as bfloat16 does, and no worse
# Exact values that are so far under the baseline's show that those are only rounding. Further
# under, they may be what a kernel left when it was given float64 by mistake.
_NOISE, _LEAST_NOISE = 1e-6, 1e-12
_CANCELLED = 2**-13  # of a typical value: what terms that cancel may leave in a float32 sum


class Precision(NamedTuple):
    unit: float  # of roundoff; 0 for integers
    rtol: float  # where only `atol` is stated


class Finding(NamedTuple):
    tally: Tally
    fault: str | None = None
    is_tie: bool = False  # integers differ, but only as rounding could make them


@dataclass
class Target:
    where: str
    values: Layout  # the reference's if there is one, or else the baseline's
    precision: Precision
    closeness: Closeness
    has_reference: bool
    start: Layout | None = None  # of an argument that is updated
    sides: tuple[Layout, Layout] | None = None  # the baseline's values, and more exact ones
    agrees: bool = False  # whether those two do
    detail: Detail | None = None
    allowance: Allowance = field(init=False)

    def __post_init__(self) -> None:
        self._walker = self.closeness.walker
        self.allowance = Allowance(self._walker, self.precision.unit)

    def take_second(self, second: Layout) -> None:
        """The baseline's values: beside a reference's, or in float64."""
        is_no_wider = not self.has_reference and second.dtype == self.values.dtype
        if not aligned(second, self.values) or (
            is_no_wider and self.distance(second, self.values) is NO_DIFFERENCE
        ):
            return
        sides = self.values, self._walker.snapshot(second, self.values.device)
        self.sides = aligned(*(sides[::-1] if self.has_reference else sides))
        assert self.sides
        found, exact = self._walker.walk(Task.COMPARE, *self.sides, atol=1), self.sides[1]
        if self.has_reference:
            is_even = found.max_abs_error <= 8 * _COARSE_ERROR * self._walker.survey(exact).largest
            is_coarse = found.relative_error < _COARSE_ERROR and abs(found.bias) < _COARSE_BIAS
            self.agrees = is_even and is_coarse
        else:
            self.agrees = 2 * found.finite >= exact.numel and found.relative_error < _SAME_FUNCTION
        if self.agrees and not self.closeness.is_stated:
            self.detail = detail_in(*self.sides, self.start, self.precision.unit, self._walker)

    @property
    def exact(self) -> Layout | None:
        if self.has_reference:
            return self.values
        return self.sides[1] if self.sides and self.agrees else None

    def take_spread(self, spread: Layout) -> None:
        self.allowance = self.allowance.with_spread(spread, self.values)
        if not self.exact:
            noise = _CANCELLED * self._walker.survey(self.values).typical
            self.allowance = replace(self.allowance, noise=noise)
        if not (self.sides and self.precision.unit):
            return
        if self.agrees:
            self.allowance = self.allowance.admitting(*self.sides)
        elif not self.has_reference:
            baseline, exact, moves = map(self._walker.survey, (*self.sides, spread))
            noise = max(baseline.rms, moves.rms)
            is_credible = noise <= 8 * moves.rms or exact.rms > _LEAST_NOISE * noise
            if exact.finite and exact.rms < _NOISE * noise and is_credible:
                self.allowance = replace(
                    self.allowance, floor=8 * noise, bias=math.inf, noise=math.inf
                )

    def distance(self, got: Layout, other: Layout) -> Tally | None:
        """By the tolerances of these values. None if the shapes differ."""
        if not (pair := aligned(got, other)) or not aligned(got, self.values):
            return None
        is_alike = (got.dtype, got.device) == (other.dtype, other.device)
        if is_alike and self._walker.identical(*pair):
            return NO_DIFFERENCE
        if self.closeness.is_stated:
            return self.closeness.difference(got, other, self.precision.rtol)
        return self.allowance.tally(*pair)

    def exceeds(self, found: Tally, units: float, scales: float = 0) -> bool:
        """Whether any value is wrong, or they are off on the whole by so many of both."""
        is_far = found.relative_error > units * self.precision.unit
        is_far &= self.allowance.scales(found) > scales and not self.closeness.is_stated
        return bool(found.wrong) or is_far

    @property
    def is_faint_update(self) -> bool:
        """Whether leaving the argument as it was could pass."""
        found = self.start and not self.detail and self.distance(self.start, self.values)
        if not isinstance(found, Tally) or found is NO_DIFFERENCE or not self.precision.unit:
            return False
        return (
            not found.wrong
            if self.closeness.is_stated
            else found.relative_error < TELLING * self.precision.unit
        )

    @property
    def is_all_rounding(self) -> bool:
        return self.allowance.noise == math.inf

    def is_tie(self, got: Layout) -> bool:
        """Of integers that differ."""
        return not self.precision.unit and self.allowance.excuses(got, self.values)

    def test(self, got: Layout) -> Finding:
        if not (found := self.distance(got, self.values)):
            shapes = (f"{side.dtype} {side.shape}" for side in (got, self.values))
            misfit = NO_DIFFERENCE._replace(wrong=math.inf, max_abs_error=math.inf)
            return Finding(misfit, "{} is {}, not {}".format(self.where, *shapes))
        if found is NO_DIFFERENCE or (self.closeness.is_stated and not found.wrong):
            return Finding(found)
        fault, exact = self.allowance.fault(found, self.where), self.exact
        if self.closeness.is_stated:
            return Finding(found, fault)
        if fault and exact and not self.has_reference and (second := self.distance(got, exact)):
            fault = fault if self.allowance.fault(second, self.where) else None
        if fault and self.is_tie(got):
            return Finding(found, is_tie=True)
        return Finding(
            found, fault or (self.detail.fault(got, self.where) if self.detail else None)
        )
