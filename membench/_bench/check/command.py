"""Hands the jobs out to a worker on each device, and delivers their rows."""

import itertools
import queue
import random
import threading
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from membench._base.errors import BadInput, Exit, gravest
from membench._base.grouping import grouped
from membench._bench.check.judge import Request, Verdict, judge, wrong_row
from membench._bench.check.pairing import Pairs
from membench._bench.session import Command, Session, run_of
from membench._bench.worker import Worker
from membench._machine.devices import Device, choose_devices
from membench._machine.job import current_rank, own_file
from membench._record.reader import read_for_command
from membench._record.row import Correctness, Row
from membench._record.writer import RunWriter
from membench._show.check import show_candidate, show_shares
from membench._show.suite import show_device
from membench._show.terminal import Terminal
from membench._workloads.files.job import INPUTS, Job
from membench._workloads.suites import expand

_MOST_SIZES = 256
_LOST = Correctness(True, False, fault="the process that watched it was killed")


def _jobs(pairs: Pairs, flags: Mapping[str, Any]) -> list[Job]:
    seed = random.SystemRandom().randrange(2**31) if flags["seed"] is None else flags["seed"]
    choices = itertools.islice(itertools.product(*flags["set"].values()), _MOST_SIZES + 1)
    sizes = [dict(zip(flags["set"], choice, strict=True)) for choice in choices]
    if len(sizes) > _MOST_SIZES:
        raise BadInput(f"--set gives more than {_MOST_SIZES} combinations of sizes")
    inputs = tuple(kind for kind in INPUTS if kind in expand(flags["inputs"], INPUTS))
    settings = {
        key: flags[key]
        for key in ("dtype", "train", "allow_tf32", "compile", "timer", "iterations")
    }
    return [Job(*pair, seed, size, inputs, **settings) for pair in pairs.pairs for size in sizes]


class _Judge:
    """One device's worker."""

    def __init__(self, device: Device, stop: threading.Event) -> None:
        self._device, self._stop, self._verdict = device, stop, Verdict()
        self.worker = Worker(judge, None, self._hear)

    def _hear(self, message: object) -> None:
        if self._stop.is_set():
            raise KeyboardInterrupt
        if isinstance(message, Verdict):
            self._verdict = message

    def run(self, job: Job, timeout_s: float) -> tuple[Job, Device, Verdict]:
        request = Request(job, self._device, timeout_s)
        self._verdict = Verdict([wrong_row(request, None, _LOST, "")])
        self.worker.run(request)
        return job, self._device, self._verdict


def _verdicts(
    jobs: Sequence[Job], devices: Sequence[Device], timeout_s: float
) -> Generator[tuple[Job, Device, Verdict], None, None]:
    """As they come. A device that is free takes the next job."""
    stop, idle = threading.Event(), queue.SimpleQueue[_Judge]()

    def run(job: Job) -> tuple[Job, Device, Verdict]:
        own = idle.get()
        try:
            return own.run(job, timeout_s)
        finally:
            idle.put(own)

    with ExitStack() as stack:
        for device in devices:
            idle.put(own := _Judge(device, stop))
            stack.callback(own.worker.close)
        pool = ThreadPoolExecutor(len(devices))
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(stop.set)
        for future in as_completed([pool.submit(run, job) for job in jobs]):
            yield future.result()


def _already_judged(output: str, terminal: Terminal) -> dict[str | None, list[Row]]:
    """Each job's latest rows, by its digest."""
    rows = read_for_command(output, terminal.show) if Path(output).expanduser().is_file() else []
    runs = grouped(
        (r for r in rows if r.run.get("suite") == "check"), lambda r: str(r.run.get("id"))
    )
    return {
        rows[-1].work: rows
        for rows in runs.values()
        if rows[-1].backend == rows[-1].run.get("backend")
    }


def _deliver(session: Session, job: Job, verdict: Verdict) -> list[Row]:
    terminal = session.command.terminal
    session.run |= {"seed": job.seed, "backend": job.backend}
    rows = [replace(row, run=session.run) for row in verdict.rows]
    session.deliver(rows, partial(show_candidate, terminal, rows))
    for note in verdict.notes:
        terminal.show(note, "yellow")
    return rows


def run_check(command: Command, pairs: Pairs) -> Exit:
    flags, terminal, rank = command.flags, command.terminal, current_rank()
    devices, jobs = choose_devices(flags["device"], rank), _jobs(pairs, flags)
    is_one_case = len({(job.problem, job.op) for job in jobs}) == 1
    jobs = jobs[rank.rank :: rank.ranks] if rank else jobs
    output, statuses = flags["output"] and own_file(flags["output"], rank), set[Exit]()
    with ExitStack() as stack:
        writer = None if output is None else stack.enter_context(RunWriter(output))
        earlier = _already_judged(output, terminal) if output and pairs.is_batch else {}
        judged = [earlier[job.digest()] for job in jobs if job.digest() in earlier]
        to_do = [job for job in jobs if job.digest() not in earlier]
        for device in devices:
            show_device(terminal, device, flags["device"])
        for note in pairs.notes + [f"already judged in {output}: {len(judged)}"] * bool(judged):
            terminal.show(note, "yellow")
        verdicts = stack.enter_context(closing(_verdicts(to_do, devices, flags["timeout"])))
        for done in range(len(judged), len(jobs)):
            with terminal.progress("checking", done, len(jobs)):
                job, device, verdict = next(verdicts)
            if not verdict.trouble:
                session = Session(command, device, run_of(command, device, rank), writer, output)
                judged.append(_deliver(session, job, verdict))
            elif is_one_case and verdict.status == Exit.BAD_INPUT:  # as it would be for the rest
                raise BadInput(verdict.trouble)
            else:
                Terminal(on_stderr=True).show(f"not judged: {verdict.trouble}", "red")
                statuses.add(verdict.status)
    show_shares(terminal, judged, len(jobs) - len(judged))
    statuses |= {Exit.WRONG for rows in judged if rows[-1].is_wrong}
    return gravest(statuses)
