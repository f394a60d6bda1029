"""Runs a function in a fork of a worker, under a time limit, and leaves no process behind.

The worker has imported torch but never used it, so a fork starts at once and can take any GPU."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from membench import _core
from membench._base.errors import first_line, is_out_of_memory
from membench._base.signals import STOP_SIGNALS, interrupted_by_stop_signals

Tell = Callable[[object], object]

_KEPT_BYTES = 2**14
_POLL_S = 0.5
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER, _UNBUFFERED = 1, 36, 2
_OURS = str(Path(_core.__file__).parent) + os.sep
_libc = ctypes.CDLL(None)


@dataclass
class Ending:
    told: list[Any] = field(default_factory=list)  # by the function, in order
    failure: str | None = None  # None if it returned
    is_resource: bool = False  # whether it ran out of time or of memory
    files: list[str] = field(default_factory=list)  # in the stack of an exception
    log: str = ""


class _Returned:
    pass


def _detach(log: int) -> None:
    os.setsid()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    _libc.prctl(_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # so that the kernel ends this process, if the host runs out of memory
        Path("/proc/self/oom_score_adj").write_text("1000")
    for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), log, log]):
        os.dup2(source, target)
    # What it printed must be out before it crashes.
    sys.stdout = sys.stderr = open(1, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _UNBUFFERED, ctypes.c_size_t(0))
    _core.forget_fork()


def _failure(error: BaseException) -> Ending:
    """It prints the error too, with the frames that are not ours."""
    kind, cause = type(error).__name__, first_line(error)
    if type(error).__module__.startswith("membench"):
        print(error)
    else:
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(_OURS)]
        print(*shown.format(), sep="", end="")
        cause = cause if cause == kind else f"{kind}: {cause}"
    is_memory = is_out_of_memory(error)
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    return Ending(failure="out of memory: " * is_memory + cause, is_resource=is_memory, files=files)


def _run(function: Callable[[Tell], None], pipe: Connection, log: int) -> None:
    try:
        _detach(log)
        function(pipe.send)
        pipe.send(_Returned())
    except BaseException as error:
        pipe.send(_failure(error))
    finally:
        os._exit(0)  # without waiting for its threads


def _end_descendants() -> None:
    """Orphans become this process's children, so none can slip away."""
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def _death(status: int) -> str:
    if status >= 0:
        return f"it exited with status {status}"
    hint = ", as when the host runs out of memory" * (status == -signal.SIGKILL)
    return f"it crashed: {signal.strsignal(-status)} ({signal.Signals(-status).name}){hint}"


@interrupted_by_stop_signals()
def isolated(
    function: Callable[[Tell], None], timeout_s: float, on_poll: Callable[[], object]
) -> Ending:
    """`on_poll` is called now and then. If that raises, all is ended."""
    _libc.prctl(_SET_CHILD_SUBREAPER, 1)
    context, ending, log = multiprocessing.get_context("fork"), Ending(), b""
    (messages, teller), (output, printer) = context.Pipe(duplex=False), os.pipe()
    process = context.Process(target=_run, args=(function, teller, printer))
    deadline, next_poll, said = time.monotonic() + timeout_s, 0.0, None
    try:
        process.start()
        while not isinstance(said, Ending | _Returned):
            is_alive = process.is_alive()
            ready = wait([messages, output, process.sentinel], _POLL_S * is_alive)
            if output in ready:
                log = (log + os.read(output, 2**16))[-_KEPT_BYTES:]
            if messages in ready:
                ending.told.append(said := messages.recv())
            elif not is_alive:
                said = Ending(failure=_death(process.exitcode or 0))
            elif time.monotonic() > deadline:
                said = Ending(
                    failure=f"it hung: the timeout of {timeout_s:g} s passed", is_resource=True
                )
            if time.monotonic() > next_poll:
                next_poll = time.monotonic() + _POLL_S
                on_poll()
    finally:
        process.kill()
        process.join()
        _end_descendants()
        os.close(printer)
        with open(output, "rb") as rest:  # noqa: PTH123
            log += rest.read()
    outcome = said if isinstance(said, Ending) else ending
    outcome.told, outcome.log = ending.told, log[-_KEPT_BYTES:].decode(errors="replace")
    return outcome
