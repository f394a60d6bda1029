"""`membench bench`: a suite's cases, profiled if that is wanted, then timed, judged and shown."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from membench._analysis.verdict import with_finding
from membench._base.errors import Exit, Unavailable
from membench._bench.cases import Settings, give_back_memory, run_case
from membench._bench.profiling import Job, Profiles, brief_job, profile
from membench._bench.session import Command, Session, on_each_device
from membench._machine.devices import Device, why_no_gpu
from membench._record.row import Row
from membench._show.suite import show_case, show_summary, show_timers
from membench._show.terminal import Terminal, printable
from membench._timing.sampler import BRIEF_EFFORT, Effort
from membench._workloads.problem import Case
from membench._workloads.suites import Suite


def _profile(session: Session, job: Job, steps: int) -> Profiles:
    terminal, rows = session.command.terminal, Path(session.output or "").expanduser()
    export = rows.with_name(f"{rows.stem}.{session.run['id']}.ncu.csv") if rows.is_file() else None
    scope = "ours and its baseline" if job.is_brief else "each candidate"
    terminal.show(
        f"Profiling {scope} with ncu first{', which can take minutes' * (not job.is_brief)}."
    )
    profiles = profile(
        job, export, lambda done: terminal.progress(f"profiling {job.cases[done]}", done, steps)
    )
    if profiles.failure and not job.device.is_gpu and not profiles.by_label:
        profiles.failure = f"ncu needs a GPU, and this ran on the host CPU ({profiles.failure})"
    session.run["profiling"] = {
        "export": export.name if export and export.exists() else None,
        "failure": profiles.failure,
    }
    return profiles


def _measure(suite: Suite, session: Session, cases: Sequence[Case]) -> None:
    command, flags, terminal = session.command, session.command.flags, session.command.terminal
    effort = Effort(flags["warmup"]) if "warmup" in flags else BRIEF_EFFORT
    settings = Settings(
        session.device,
        session.start(suite),
        command.timers,
        replace(effort, iterations=flags["iterations"]),
        not flags.get("skip_correctness"),
    )
    profiled = [case for case in cases if any(map(case.is_profiled, settings.backends))]
    job = Job(session.device, settings.backends, profiled)
    if not flags["with_profiling"]:
        job = brief_job(job) if flags["with_brief_profiling"] else replace(job, cases=[])
    steps = len(job.cases) + len(cases) * len(command.timers)
    profiles = _profile(session, job, steps) if job.cases else Profiles()
    if not command.as_json:
        show_timers(terminal, command.timers)
    finished: list[list[Row]] = []
    for case in cases:
        outcomes = run_case(case, settings, terminal.redraw)
        for timer in command.timers:
            with terminal.progress(str(case), len(job.cases) + len(finished), steps):
                rows, left_out = next(outcomes)
            rows = with_finding([replace(profiles.joined(row), run=session.run) for row in rows])
            finished.append(rows)
            session.deliver(rows, partial(show_case, terminal, f"{case}, {timer}", rows))
            session.note_left_out(left_out, case)
    if not command.as_json:
        show_summary(terminal, session.device, finished, command.timers)
    if profiles.failure:
        session.unmet = True
        Terminal(on_stderr=True).line(
            printable(f"The timings are kept, but profiling failed: {profiles.failure}")
        )


def run_suite(suite: Suite, command: Command) -> Exit:
    def cases_that_fit(device: Device) -> list[Case]:
        cases = suite.cases(command.flags, device)
        if suite.needs_torch and not device.is_gpu:
            why = why_no_gpu() or "cpu was chosen"
            raise Unavailable(f"the {command.name} kernels need a GPU, and {why}")
        needed, largest = max((c.memory_needed(device, command.timers), str(c)) for c in cases)
        give_back_memory(device)
        device.require_memory(needed, largest)
        return cases

    return on_each_device(command, cases_that_fit, partial(_measure, suite))
