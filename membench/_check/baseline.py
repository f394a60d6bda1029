"""Expects of a candidate what a baseline reads, writes and returns."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from membench._check.answer import Outputs, correctness_of
from membench._check.arguments import Arguments
from membench._check.arrays import Layout
from membench._check.blanks import GARBAGE
from membench._check.copies import Copy
from membench._check.expectation import Attempt, Effects, Expectation, Following, Traffic, wrong
from membench._check.following import Follower
from membench._check.memory import apart_from, regions_of
from membench._check.operands import Operands
from membench._check.pairs import FLOATS, Walker
from membench._check.reference import Reference, Standard
from membench._check.returns import Number, results_in
from membench._check.variation import Variation
from membench._machine.devices import Device
from membench._record.row import Correctness
from membench._record.warnings import Caveat, caveat

# Repeated, these give values between 0 and 1, which few functions refuse. Integers may be
# indices, for which only zero is safe.
_HARMLESS_BYTES = {"float64": 0x3F, "float32": 0x3F, "bfloat16": 0x3F, "float16": 0x3B}
_TIES = caveat("unchecked", "some integers differ, but only where ties or rounding may decide them")
_ROUNDING = caveat("unchecked", "a result is only rounding error, so any values of its size pass")


def _size_of(layouts: Iterable[Layout], device: int) -> int:
    here = regions_of(layout for layout in layouts if layout.device == device)
    return sum(region.distinct_bytes for region in here)


class LikeBaseline(Expectation):
    def __init__(
        self,
        arguments: Arguments,
        queue: tuple[int, int],
        standard: Standard,
        timed: Mapping[int, Copy],  # by the id of a set's values
    ) -> None:
        super().__init__(queue, standard.library, standard.is_judged)
        self._arrays, self._standard, self._timed = arguments.arrays, standard, timed
        is_trusted = not (standard.library and standard.is_judged)
        self._operands = Operands(arguments, Walker(queue), is_trusted)
        self._spare: set[str] = set()  # arguments that only other candidates use
        self._reference = reference = Reference(
            standard, self._operands, self.state, self.late_writes
        )
        self._follower = Follower(self._operands.variations, reference)
        self._is_repeatable = reference.repeats()
        self.fresh_bytes = _size_of(reference.fresh, queue[0])
        self.is_idempotent = reference.is_idempotent
        self.is_judged &= self._is_repeatable and bool(reference.kinds)
        if self.is_judged:
            reference.original.learn_exact_values()

    @property
    def is_doubtful(self) -> bool:
        return self._reference.original.is_doubtful

    def operands(self) -> tuple[Any, ...]:
        self._operands.copy.renew()
        return self._operands.copy.values

    def move_to(self, timed: tuple[Any, ...] | None) -> None:
        if self._operands.copy is not self._operands.own:  # the other candidates get it as it was
            self.reset()
        self._operands.copy = self._operands.own if timed is None else self._timed[id(timed)]

    def reset(self, variation: Variation | None = None, announce: bool = True) -> None:
        self._operands.reset(variation)
        if announce:
            self._operands.copy.announce_change(variation.only if variation else None)

    def abandon(self) -> None:
        if self.library:  # our own candidates start no threads
            self._operands.abandon()

    def wipe(self) -> None:
        self._operands.wipe()

    def varied_by(self, variation: Variation) -> list[str]:
        paths = self._operands.variations.paths(variation)
        return [path for path in paths if path in self._operands.arguments.passed]

    def outputs(self, value: object) -> list[Layout]:
        found = list(map(self._operands.place_of, self._reference.writes))
        with suppress(TypeError):  # which `effects` reports
            found += results_in(value).values()
        return found

    def effects(self, value: object, variation: Variation | None = None) -> Effects:
        if variation is None:
            return self._operands.effects(value)
        # Varied values are not kept, so nothing shows which arguments were written.
        effects = self._operands.results(value, bool(self._reference.writes))
        effects.variation = variation
        return effects

    def _is_spare(self, path: str) -> bool:
        """Whether the baseline ignores an argument, such as another candidate's `out`.

        A result that is all but constant, as of a ReLU far below zero, moves only for NaN."""
        dtype = self._arrays[path].dtype
        fills = (_HARMLESS_BYTES[dtype], GARBAGE) if dtype in FLOATS else (0,)
        return all(self._reference.repeats(partial(self._operands.fill, path, b)) for b in fills)

    def adapts_to(self, effects: Effects) -> bool:
        """Looks for spares among the arguments that a candidate writes or returns."""
        if self._standard.rule:  # whose reference need not read them at all
            return False
        is_withheld = apart_from(effects.returned.values() if self._reference.fresh else ())
        tried = False
        for path, original in self._arrays.items():
            if path in self._reference.writes or path in self._spare or not original.is_writable:
                continue
            returned = not is_withheld(self._operands.place_of(path))
            if returned or path in effects.written:
                tried = True
                if self._is_repeatable and not self._is_spare(path):
                    break
                self._spare.add(path)
                if returned:  # it may hold the answer already
                    self._operands.blanks[path] = GARBAGE * (original.dtype in FLOATS)
        return tried

    def _why_unchecked(self) -> str | None:
        if not self._is_repeatable:
            return "the first function's results differ from call to call"
        if not self._reference.kinds:
            return "it returns no array and writes to none of its arguments"
        if not (self.is_judged and self.library):
            return None
        for path, target in self._reference.original.targets.items():
            if target.is_faint_update:
                return f"{path} changes by little more than rounding, so leaving it might pass"
        if not self._follower.telling:
            return "no change of the arguments moves the result enough to tell it from a stored one"
        return None

    def _warnings(self) -> Iterator[Caveat]:
        if reason := self._why_unchecked():
            yield caveat("unchecked", reason)
        for path, layout in self._arrays.items():
            is_input = path not in self._reference.writes and path not in self._spare
            is_large = layout.distinct_bytes > 1024 and path in self._operands.arguments.passed
            if is_input and is_large and self._operands.walker.is_constant(layout):
                yield caveat(
                    "constant",
                    f"{path} holds one value, which hides wrong indices and can run faster; use "
                    "random data",
                )

    def traffic(self) -> Traffic:
        """Each array counts once; twice if it is updated, that is, read and written."""
        device, arrays = self.queue[0], self._arrays
        used = _size_of((x for path, x in arrays.items() if path not in self._spare), device)
        updated = sum(x.distinct_bytes for x in self._reference.updated) * self._is_repeatable
        estimate = used + self.fresh_bytes + updated if _size_of(arrays.values(), device) else 0
        return Traffic(estimate, tuple(self._warnings()))

    def follow(self, attempt: Attempt) -> Following:
        if self._standard.rule:  # which knows only the given values
            return Following()
        return self._follower.follow(attempt, self.library is not None)

    def error_of(self, effects: Effects) -> float | None:
        outputs = self._reference.outputs_of(effects)
        if isinstance(outputs, str) or not self.is_judged:
            return None
        return self._reference.original.error_of(outputs)

    def _forbidden_changes(self, effects: Effects) -> Iterator[str]:
        reference = self._reference
        for path in effects.written:
            if path not in reference.writes and path not in self._spare:
                yield f"it changed {path}, which the baseline does not"
        for path in effects.reshaped:
            if path not in reference.reshapes and path not in self._spare:
                yield f"it changed the shape or strides of {path}, which the baseline does not"

    def _wrong_kinds(self, outputs: Outputs) -> Iterator[str]:
        for where, got in outputs.items():
            kind = self._reference.kinds[where]
            if isinstance(got.owner, Number) or where in self._reference.numbers:
                continue
            if got.device != kind.device and got.numel > 1:
                places = (Device.at(layout.device).label for layout in (got, kind))
                yield "{} is on {}, not {}".format(where, *places)
            if got.dtype != kind.dtype and self._standard.keeps_dtypes:
                yield f"{where} is {got.dtype}, not {kind.dtype}"

    def judge(self, effects: Effects) -> Correctness:
        reference = self._reference
        for fault in self._forbidden_changes(effects):
            return wrong(fault)
        if self._standard.rule:
            return self._standard.rule(effects.value)
        if not (self._is_repeatable and reference.kinds):
            return Correctness()
        if not (
            reference.writes or reference.fresh or reference.returns_numbers or effects.returned
        ):
            return Correctness()  # the baseline handed an argument back, untouched
        if isinstance(outputs := reference.outputs_of(effects), str):
            return wrong(outputs)
        for fault in self._wrong_kinds(outputs):
            return wrong(fault)
        answer = self._follower.answer_to(effects.variation)
        assert answer
        findings = answer.judge(outputs)
        found = correctness_of(findings)
        if any(finding.is_tie for finding in findings.values()):
            self.doubts.add(_TIES)
        if any(target.is_all_rounding for target in answer.targets.values()):
            self.doubts.add(_ROUNDING)
        if found.fault and not reference.repeats():  # such as one that counts its calls
            self._is_repeatable = self.is_judged = False
            return Correctness()
        for path in reference.writes if found.fault and not effects.variation else ():
            if findings[path].fault and path not in effects.written:
                return replace(
                    found, fault=f"it wrote nothing to {path}, which the baseline writes"
                )
        return found
