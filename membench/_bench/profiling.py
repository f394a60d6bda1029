"""The side that starts ncu, and reads what it exports."""

import contextlib
import hashlib
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from membench._base.errors import BadInput, Exit, Unavailable
from membench._base.signals import interrupted_by_stop_signals
from membench._machine.devices import Device
from membench._profile.counters import combine
from membench._profile.ncu import NCU_ENVIRONMENT, ncu_arguments, read_profile, record_of
from membench._profile.ncu.failure import Failure
from membench._record.row import Row
from membench._workloads.problem import Case

SECONDS_A_CASE = 300  # many times what one takes: it only ends a profiler that hangs
OUTER_RANGE = "membench"
CASE_DONE = "done"  # follows a case's labels, in the file of the ranges that were run
_LABEL = re.compile("candidate_[0-9a-f]{16}")
_LAUNCH_ROW = re.compile(r'"\d+",')
_POLL_S = 0.2

Showing = Callable[[int], contextlib.AbstractContextManager[None]]  # that so many cases are done


@dataclass(frozen=True)
class Job:
    device: Device
    backends: Sequence[str]
    cases: Sequence[Case]
    is_brief: bool = False


def brief_job(job: Job) -> Job:
    """Ours and whoever may be its baseline, at the middle size of each op."""
    baselines = (
        ("torch", "flash", "cudnn")
        if "torch" in job.backends
        else ("flash", "cudnn", "cub", "numpy")
    )
    by_op = defaultdict(list)
    for case in sorted(job.cases, key=lambda case: case.set_bytes):
        by_op[case.op].append(case)
    middles = [cases[len(cases) // 2] for cases in by_op.values()]
    backends = [name for name in job.backends if name in ("membench", *baselines)]
    return Job(job.device, backends, sorted(middles, key=job.cases.index), is_brief=True)


def label_of(row: Row) -> str:
    """The same in both processes. The timer is left out, as ncu has its own way to launch."""
    identity = (row.name, row.variant, row.dtype, row.shape)
    return f"candidate_{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}"


@dataclass
class Profiles:
    by_label: dict[str, dict[str, Any]] = field(default_factory=dict)
    failure: str | None = None  # what went wrong, with its remedy

    def joined(self, row: Row) -> Row:
        return row if row.is_wrong else replace(row, profile=self.by_label.get(label_of(row)))


def _find_ncu() -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    found = shutil.which("ncu") or shutil.which("ncu", path=toolkit / "bin")
    if not found:
        raise Unavailable("ncu was not found: install Nsight Compute, and put ncu on PATH")
    return found


# ncu has its own process group, so it would outlive our death, and slow whoever came next.
@interrupted_by_stop_signals()
def _run(
    command: Sequence[str], ranges_run: Path, printed: Path, cases: int, showing: Showing
) -> int | None:
    """Its exit status, or None if it ran out of time."""
    settings = NCU_ENVIRONMENT | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PYTHONUTF8": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # ncu would wait for a pool of compile workers
    }
    with printed.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    deadline = time.monotonic() + SECONDS_A_CASE * cases
    try:
        while process.poll() is None and time.monotonic() < deadline:
            with showing(min(ranges_run.read_text().count(CASE_DONE), cases - 1)):
                time.sleep(_POLL_S)
        return process.returncode
    finally:  # nothing of it may be left on the GPU while the timings are taken
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _launches_by_label(export: Path) -> dict[str, list[dict[str, Any]]]:
    with export.open(errors="replace") as lines:
        labels = [_LABEL.search(line) for line in lines if _LAUNCH_ROW.match(line)]
    try:
        records = [record_of(analysis) for analysis in read_profile(export)]
    except BadInput as error:
        raise Unavailable(str(error).removeprefix(f"{export}: ")) from None
    if len(labels) != len(records) or not all(labels):
        raise Unavailable("ncu's export does not name each launch's NVTX range: upgrade ncu")
    found = defaultdict(list)
    for label, record in zip(filter(None, labels), records, strict=True):
        found[label[0]].append(record)
    return found


def _failure(status: int | None, export: Path, printed: Path) -> str | None:
    if status is None:
        return "ncu did not finish in time, and was stopped"
    failure = Failure()
    for path in (printed, export):  # the program's last words, then ncu's errors
        for line in path.read_text(errors="replace").splitlines():
            if path == printed or line.startswith("=="):
                failure.take(line)
    if status == Exit.FINE and not failure.errors:
        return "ncu saw no kernel, and a memcpy has no counters" if failure.saw_no_kernel else None
    return failure.cause(f"ncu ended with status {status}")


def profile(job: Job, keep_as: Path | None, showing: Showing) -> Profiles:
    """A failure is returned, with whatever was collected."""
    profiles = Profiles()
    try:
        ncu = _find_ncu()
        with tempfile.TemporaryDirectory(prefix="membench-") as folder:
            export, ranges_run, printed = (
                Path(folder, name) for name in ("ncu.csv", "ranges_run", "printed")
            )
            export.touch()
            ranges_run.touch()
            ranges = ["--nvtx", "--nvtx-include", f"{OUTER_RANGE}/"]
            log = ["--log-file", str(export).replace("%", "%%")]
            (job_file := Path(folder, "job")).write_bytes(pickle.dumps(job))
            program = [sys.executable, "-P", "-m", f"{__package__}.under_ncu", job_file, ranges_run]
            command = [ncu, *log, *ranges, *ncu_arguments(job.is_brief), *map(str, program)]
            status = _run(command, ranges_run, printed, len(job.cases), showing)
            profiles.failure = _failure(status, export, printed)
            launches = _launches_by_label(export)
            for label in _LABEL.findall(ranges_run.read_text()):
                # After a failure, a range without launches may have lost them.
                if label in launches or not profiles.failure:
                    profiles.by_label[label] = combine(launches.get(label, []))
            if any(r["duration_us"] is None for records in launches.values() for r in records):
                profiles.failure = profiles.failure or "ncu gave no values for some launches"
            if keep_as:
                shutil.copyfile(export, keep_as)
    except (Unavailable, OSError) as error:
        profiles.failure = profiles.failure or str(error)
    return profiles
