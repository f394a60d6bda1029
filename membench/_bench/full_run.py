"""`scripts/benchmark`: every suite that the machine can run, and a report, in runs/ID/.

A step works in NAME.partial/ and its rows move out last, so NAME.jsonl is always a finished step.
"""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from membench._base.errors import BadInput, Exit, Unavailable, gravest
from membench._base.files import DRAFT, replace_text
from membench._bench.worker import Execute, Worker
from membench._machine.ceilings import recall
from membench._machine.devices import choose_devices
from membench._machine.job import current_rank
from membench._show.terminal import Terminal
from membench._show.time_left import TimeLeft

# Seconds on an H100, from cold caches. They only set the first guess at the time left.
_USUAL_SECONDS = {
    "ceilings": 3,
    "primitives": 15,
    "fused": 37,
    "matmul": 21,
    "attention": 40,
    "decode": 22,
}
_OTHER_SECONDS, _PROFILING_SECONDS = 5, 25


def _folder_of(run_id: str) -> Path:
    if not re.fullmatch(r"\w[\w.+-]*", run_id) or len(os.fsencode(run_id)) > 200:
        raise BadInput(
            f"--run-id {run_id[:60]!r} is not a plain name: use up to 200 letters, digits, "
            "'.', '_', '+' and '-', and start with a letter or digit"
        )
    folder = Path("runs", run_id)
    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        raise BadInput(f"{folder} is a link or a file, not a run's folder; choose another --run-id")
    return folder


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(handle, fcntl.LOCK_SH)  # which the worker joins, and which keeps others out
        except BlockingIOError:
            raise BadInput(f"another process is still working in {folder}") from None
        except OSError:  # some network file systems have no locks
            pass
        yield
    finally:
        os.close(handle)


def _save(state: Mapping[str, Any], folder: Path) -> None:
    replace_text(folder / "state.json", json.dumps(state, indent=1) + "\n")


def _state_in(folder: Path, settings: Mapping[str, object]) -> dict[str, Any]:
    if (folder / "report.html").exists():
        raise BadInput(f"{folder} is a finished run, and is left as it is; choose another --run-id")
    if all(path.name.startswith(DRAFT) for path in folder.iterdir()):
        _save({"settings": settings, "statuses": {}}, folder)
    try:
        state: dict[str, Any] = json.loads((folder / "state.json").read_text())
        began_with, state["statuses"] = (
            {"profile_all": False, **state["settings"]},
            dict(state["statuses"]),
        )
    except (OSError, ValueError, KeyError, TypeError):
        raise BadInput(f"{folder} holds files of something else; choose another --run-id") from None
    if began_with != settings:
        raise BadInput(
            f"{folder} was begun with {json.dumps(began_with)}; give the same flags to finish it"
        )
    return state


def _run_step(
    name: str, words: list[str], worker: Worker, folder: Path, state: dict[str, Any]
) -> bool:
    """Whether it came to an end. A machine that cannot run it at all leaves no rows."""
    partial = folder / f"{name}.partial"
    shutil.rmtree(partial, ignore_errors=True)
    rows = partial / f"{name}.jsonl"
    status = worker.run([*words, "--output", str(rows)])
    if status is None:
        return False
    if rows.exists() and rows.stat().st_size:
        state["statuses"][name] = status
        _save(state, folder)
        for path in sorted(partial.iterdir(), key=lambda path: path == rows):
            path.replace(folder / path.name)
    shutil.rmtree(partial, ignore_errors=True)
    return True


def run_everything(
    run_id: str | None,
    settings: Mapping[str, Any],
    steps: Mapping[str, list[str]],
    execute: Execute,
) -> Exit:
    """`steps` holds each one's words, which `execute` runs as a command."""
    folder = _folder_of(f"{datetime.now(UTC):%Y%m%d-%H%M%S}" if run_id is None else run_id)
    if current_rank():
        raise BadInput("this runs as one process; under torchrun or srun, start `membench bench`")
    devices, terminal = choose_devices(settings["device"], None), Terminal(on_stderr=False)
    unmeasured = [device for device in devices if not (settings["quick"] or recall(device))]
    files = {name: folder / f"{name}.jsonl" for name in steps}
    with _locked(folder):
        state, failed = _state_in(folder, settings), []
        to_do = [name for name in steps if not files[name].exists()]
        seconds = {
            f"ceilings of {device.label}": _USUAL_SECONDS["ceilings"] for device in unmeasured
        }
        for name in [*to_do, "report"]:
            profiled = settings["with_profiling"] and name in _USUAL_SECONDS
            usual = _USUAL_SECONDS.get(name, _OTHER_SECONDS) + _PROFILING_SECONDS * profiled
            seconds[name] = usual * len(devices)
        clock = TimeLeft(terminal, seconds)
        with closing(Worker(execute, folder, clock.update)) as worker:
            for device in unmeasured:
                clock.begin(f"ceilings of {device.label}")
                worker.run(["info", "--measure", "--device", device.label])
            for name, words in steps.items():
                if name not in to_do:
                    terminal.show(f"== {name}: already done", "bold")
                    continue
                clock.begin(name)
                if not _run_step(name, words, worker, folder, state):
                    failed.append(name)
            if failed:
                raise Unavailable(f"{', '.join(failed)} did not finish; run this again to retry")
            written = [str(path) for path in files.values() if path.exists()]
            if not written:
                raise Unavailable("this machine could run no suite")
            if left_out := ", ".join(name for name in steps if not files[name].exists()):
                terminal.show(f"Left out, as this machine cannot run: {left_out}", "yellow")
            clock.begin("report")
            if worker.run(["report", *written, "--output", str(folder / "report.html")]) != 0:
                raise Unavailable(f"the rows are in {folder}, but the report failed")
        clock.end()
    return gravest(state["statuses"].values())
