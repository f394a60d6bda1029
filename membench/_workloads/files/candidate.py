"""A candidate's file: one with `ModelNew` or `candidate(*args)`, or a .cu or .c file."""

from pathlib import Path
from typing import Any

from membench._base.errors import BadInput
from membench._check.expectation import Function
from membench._loader.kernel import load_kernel
from membench._workloads.files.inputs import Inputs
from membench._workloads.files.models import MatchedWeights
from membench._workloads.files.native import native_candidate
from membench._workloads.files.problem import ProblemFile
from membench._workloads.files.source import run_file


class CandidateFile:
    def __init__(self, problem: ProblemFile, inputs: Inputs, result: Any) -> None:
        """`result` shows the shapes of the outputs."""
        file, model = problem.job.candidate, problem.model
        holder: object = model  # of its weights
        if Path(file).suffix == ".py":
            names = vars(run_file(file, "membench_candidate", {}))
            if not names.keys() & {"ModelNew", "candidate"}:
                raise BadInput("it must define ModelNew, or candidate(*args)")
            holder = problem.build(names["ModelNew"]) if "ModelNew" in names else names["candidate"]
            function: Function = holder
        else:
            output = result["output"] if problem.has_statistics else result
            function = native_candidate(load_kernel(file), problem, inputs, output)
        self._weights = None if model is None else MatchedWeights(model, holder)
        statistics = self._weights.statistics() if self._weights and problem.job.train else {}
        self.function = problem.wrapped(function, statistics)

    def randomise_weights(self, seed: int) -> bool:
        """Its own and the reference's alike. False if there are none."""
        return bool(self._weights and self._weights.randomise(seed))
