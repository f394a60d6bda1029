"""All that is done to one candidate, in its own process. It tells of each stage as it begins, so
that a crash is blamed on the right file."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from membench._analysis.contrast import against
from membench._analysis.limits import with_floor
from membench._base.errors import BadInput, Unavailable, first_line
from membench._bench.api import blank_for
from membench._bench.cases import give_back_memory
from membench._bench.check.isolation import Tell
from membench._bench.runner import Runner
from membench._check.arguments import Arguments
from membench._check.checker import Checked, Checker
from membench._check.copies import copies_of
from membench._check.expectation import Expectation, Function
from membench._check.given import Given
from membench._check.operands import tolerantly
from membench._check.reference import Standard
from membench._machine.devices import HOST, Device
from membench._record.row import Row
from membench._record.warnings import caveat
from membench._timing.sampler import BRIEF_EFFORT
from membench._torch.activity import kernels_of
from membench._torch.library import Torch
from membench._workloads.backends import open_backends
from membench._workloads.files.candidate import CandidateFile
from membench._workloads.files.inputs import Inputs, versions
from membench._workloads.files.job import GIVEN, INPUTS, Job
from membench._workloads.files.problem import ProblemFile, non_finite
from membench._workloads.files.vacuity import outline, vacuity
from membench._workloads.problem import Candidate, Problem
from membench._workloads.traffic import counted_flops

_SAME_KERNELS = caveat(
    "same_kernels", "it runs just what the reference runs, so it only calls torch"
)
# Errors that pass. Honest code takes exp(x) - 1 for expm1(x), as torch.compile does on the host.
# Zeros bring ties, so only a NaN or an infinity counts there.
_UNSEEN = {"tiny": 1e-5, "large": 1e-5, "zeros": math.inf}
_AS_EXACT = 3  # times the reference's own error


class Stage(NamedTuple):
    blames_candidate: bool  # or else a failure now is the problem's
    inputs: str = GIVEN
    is_loading: bool = False


class Trial:
    def __init__(self, job: Job, device: Device, tell: Tell) -> None:
        self._job, self._tell = job, tell
        tell(Stage(False, is_loading=True))
        for reason in open_backends(["torch"], device).values():
            raise Unavailable(reason)
        self._problem = ProblemFile(job, device)

    def _given(self, inputs: Inputs) -> Given:
        arguments = Arguments(inputs)
        is_on_host = arguments.gpu is None and arguments.arrays  # as NumPy's are
        standard = Standard(self._problem.reference, library=Torch(), keeps_dtypes=True)
        return Given(arguments, Device.at(HOST) if is_on_host else self._problem.device, standard)

    def _call(self, function: Function, given: Given) -> Any:
        """On a copy, since it may work in place."""
        return function(*copies_of(given.arguments, given.queue, 1)[0].values)

    def _rivals(self, given: Given) -> Iterator[Candidate]:
        yield Candidate(self._job.rival("torch"), self._problem.reference, is_reference=True)
        if self._job.compile:
            try:
                self._call(compiled := self._problem.compiled(), given)
                yield Candidate(self._job.rival("compiled"), compiled)
            except Exception as error:  # a compiler may refuse in any way
                self._tell(f"skipped torch.compile: {first_line(error)}")

    def _on_the_given_inputs(self) -> tuple[CandidateFile, list[Row]]:
        job, problem = self._job, self._problem
        means = outline(problem.reference(*problem.inputs(job.seed + 1)))
        given = self._given(inputs := problem.inputs(job.seed))
        flops, self._non_finite = self._survey(given)
        expected, place = given.expectation(), given.device
        self._is_doubtful = expected.is_doubtful
        blank = blank_for(job.op, given.arguments, place, job.timer, job.digest())
        self._tell(blank := blank._warned(*vacuity(expected, inputs, means)))
        rivals = list(self._rivals(given))

        self._tell(Stage(True, is_loading=True))
        expected.state.restore()
        candidate = CandidateFile(problem, inputs, means)
        if changed := expected.state.restore():
            raise BadInput(changed)
        self._tell(Stage(True))
        everyone = [*rivals, Candidate(job.backend, candidate.function)]
        held = sum(weight.nbytes for weight in problem.weights.values())
        runner = Runner(Problem(given, everyone, None, None, held_bytes=held), blank)
        return candidate, self._timed(runner, everyone, given, flops)

    def _timed(
        self, runner: Runner, everyone: list[Candidate], given: Given, flops: int
    ) -> list[Row]:
        job, place = self._job, given.device
        effort = replace(BRIEF_EFFORT, iterations=job.iterations)
        # A host's floor is a copy of as many bytes, which is timed beside them.
        has_copy = not place.is_gpu and bool(runner.blank.bytes_moved)
        rows = runner.time(job.timer, effort, everyone[0].backend, has_copy)
        copy_ms = rows.pop().p50_ms if has_copy else None
        (copy,) = copies_of(given.arguments, given.queue, 1)
        for index, (row, each) in enumerate(zip(rows, everyone, strict=True)):
            if not row.is_wrong:
                row = replace(row, kernels=kernels_of(each.bind(*copy.values), place.index))
                rows[index] = with_floor(row, flops, place, job.allow_tf32, copy_ms)
        if rows[-1].kernels and rows[-1].kernels == rows[0].kernels:
            rows[-1] = rows[-1]._warned(_SAME_KERNELS)
        return rows

    def _survey(self, given: Given) -> tuple[int, int]:
        """The reference's FLOPs, and how many of its results are not finite."""
        flops, result = counted_flops(partial(self._call, self._problem.reference, given))
        return flops, non_finite(result)

    def _usable(self, kind: str, seed: int) -> Given | None:
        """Inputs of that kind on which the reference itself is sound."""
        for inputs in versions(kind, partial(self._problem.inputs, seed)):
            given = self._given(inputs)
            ran = tolerantly(self._call, (self._problem.reference, given))
            if ran and non_finite(ran.value) <= self._non_finite:
                del ran
                # Dropout, for one, is never the same in float64. But no scale may be trusted then.
                is_as_ever = self._is_doubtful and kind not in ("tiny", "large")
                if is_as_ever or not given.expectation().is_doubtful:
                    return given
        return None

    def _fault_on(self, kind: str, candidate: CandidateFile) -> str | None:
        seed = self._job.seed + 1 + list(INPUTS).index(kind)
        self._tell(Stage(False, kind))
        give_back_memory(self._problem.device)
        if kind == "weights" and not candidate.randomise_weights(seed):
            return None
        if not (given := self._usable(kind, seed)):
            self._tell(f"skipped {INPUTS[kind]}: the reference is not sound on them")
            return None
        expected = given.expectation()
        self._tell(Stage(True, kind))
        checked = Checker(partial(partial, candidate.function), expected).on_these_values()
        if not checked.correctness.fault or self._is_excused(kind, checked, expected):
            return None
        self._tell(checked.correctness)
        return checked.correctness.fault

    def _is_excused(self, kind: str, checked: Checked, expected: Expectation) -> bool:
        worst = checked.correctness.max_abs_error  # None for a fault that is not in its values
        if not worst or worst == math.inf:
            return False
        if worst < _UNSEEN.get(kind, 0):
            return True
        if kind != "large" or not checked.error:
            return False
        # There, one rounding can move a single value by far more than any jitter shows.
        own = Checker(partial(partial, self._problem.reference), expected, True).first_call().error
        return checked.error <= _AS_EXACT * (own or 0)

    def run(self) -> None:
        """It tells the rows, or else the candidate's fault."""
        candidate, rows = self._on_the_given_inputs()
        if rows[-1].is_wrong:
            self._tell(rows[-1].correctness)
        elif not any(self._fault_on(k, candidate) for k in self._job.inputs if k != GIVEN):
            self._tell([against(row, rows[0]) for row in rows])


def run_trial(job: Job, device: Device, tell: Tell) -> None:
    Trial(job, device, tell).run()
