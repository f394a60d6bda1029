"""From what became of a candidate's process to its rows."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from membench._base.errors import Exit, Unavailable
from membench._base.files import cache_folder
from membench._bench.check.isolation import Ending, Tell, isolated
from membench._machine.devices import Device
from membench._record.row import Correctness, Row
from membench._workloads.backends import load
from membench._workloads.files.job import GIVEN, INPUTS, Job

T = TypeVar("T")


class Request(NamedTuple):
    job: Job
    device: Device
    timeout_s: float


@dataclass
class Verdict:
    rows: list[Row] = field(default_factory=list)  # the candidate's last; none if it was not judged
    notes: list[str] = field(default_factory=list)
    trouble: str | None = None  # why it was not judged
    status: Exit = Exit.FINE  # that the trouble gives


def _latest(kind: type[T], told: list[Any]) -> T | None:
    return next((message for message in reversed(told) if isinstance(message, kind)), None)


def wrong_row(request: Request, blank: Row | None, correctness: Correctness, log: str) -> Row:
    job, label = request.job, request.device.label
    blank = blank or Row(
        name="", op=job.op, backend="", device=label, timer=job.timer, work=job.digest()
    )
    named = replace(blank, name=f"{job.backend}:{job.op}", backend=job.backend)
    return replace(named, correctness=correctness, verdict="wrong", log=log or None)


def _verdict(request: Request, ending: Ending, stage: Any) -> Verdict:
    job, notes = request.job, [message for message in ending.told if isinstance(message, str)]
    if rows := _latest(list, ending.told):
        return Verdict([*rows[:-1], replace(rows[-1], log=ending.log or None)], notes)
    problem, candidate = (
        str(Path(n).absolute()) in ending.files for n in (job.problem, job.candidate)
    )
    is_from_elsewhere = ending.files and not candidate and (problem or ending.is_resource)
    if not stage.blames_candidate or is_from_elsewhere:
        status = Exit.CANNOT if ending.is_resource else Exit.BAD_INPUT
        cast = f", with --dtype {job.dtype}" if job.dtype else ""
        return Verdict(trouble=f"{job.problem}{cast}: {ending.failure}", status=status)
    found = _latest(Correctness, ending.told) or Correctness(True, False, fault=ending.failure)
    when = "as it was loaded" if stage.is_loading else f"on {INPUTS[stage.inputs]}"
    fault = f"{when}, {found.fault}. To repeat: {job.command(stage.inputs, request.device.label)}"
    blank = _latest(Row, ending.told)
    return Verdict([wrong_row(request, blank, replace(found, fault=fault), ending.log)], notes)


def _own_build_folder(request: Request) -> None:
    """torch builds extensions by name, which candidates share, and a killed build leaves a lock."""
    folder = (
        cache_folder()
        / "extensions"
        / f"{Path(request.job.candidate).stem[:100]}-{request.device.index}"
    )
    if os.environ.setdefault("TORCH_EXTENSIONS_DIR", str(folder)) == str(folder):
        for lock in folder.glob("*/lock"):
            lock.unlink(missing_ok=True)


def _try(request: Request, send: Tell) -> Verdict:
    from membench._bench.check.trial import Stage, run_trial  # which imports torch

    job = request.job

    def run(job: Job, tell: Tell) -> None:
        _own_build_folder(request)
        run_trial(job, request.device, tell)

    notes: list[str] = []
    while True:
        ending = isolated(partial(run, job), request.timeout_s, partial(send, None))
        stage = _latest(Stage, ending.told) or Stage(False)
        if not ending.failure or stage.blames_candidate or stage.inputs == GIVEN:
            verdict = _verdict(request, ending, stage)
            return replace(verdict, notes=[*notes, *verdict.notes])
        # An assertion on a GPU takes the whole process with it.
        notes.append(
            f"skipped {INPUTS[stage.inputs]}, on which the reference failed: {ending.failure}"
        )
        job = replace(job, inputs=tuple(kind for kind in job.inputs if kind != stage.inputs))


def judge(request: Request, send: Callable[[Any], object]) -> int:
    """In a worker. It sends the verdict."""
    try:
        load("torch", "pip install torch")
        send(_try(request, send))
    except Unavailable as error:
        send(Verdict(trouble=f"check needs torch: {error}", status=Exit.CANNOT))
    return Exit.FINE
