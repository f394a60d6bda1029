"""The program that runs under ncu. It launches each candidate of a job once, in a named NVTX range.

It checks nothing and times nothing: the process that started it does both."""

import ctypes
import os
import pickle
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from pathlib import Path

from membench import _core
from membench._base.errors import Unavailable
from membench._bench.cases import blank_of, give_back_memory
from membench._bench.profiling import CASE_DONE, OUTER_RANGE, Job, label_of
from membench._bench.runner import row_of
from membench._workloads.backends import open_backends
from membench._workloads.problem import Case

_LIBRARIES = {"libnvtx3interop.so.1": "cu13", "libnvToolsExt.so.1": "nvtx"}  # and their wheels


@cache
def _nvtx() -> tuple[Callable[[str], object], Callable[[], object]]:
    torch = sys.modules.get("torch")
    if torch and torch.version.cuda:
        return torch.cuda.nvtx.range_push, torch.cuda.nvtx.range_pop
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    for name, wheel in _LIBRARIES.items():
        wheel_folder = Path(sysconfig.get_path("purelib"), "nvidia", wheel, "lib")
        for folder in (Path(), wheel_folder, toolkit / "lib64", toolkit / "lib"):
            try:
                library = ctypes.CDLL(str(folder / name))  # a bare name searches the loader's path
            except OSError:
                continue
            return lambda label: library.nvtxRangePushA(label.encode()), library.nvtxRangePop  # noqa: B023 (the loop ends here)
    raise Unavailable("no NVTX library was found (pip install nvidia-nvtx)")


def _launch(case: Case, job: Job) -> list[str]:
    """Gives the labels of the ranges."""
    problem, labels = case.problem(job.device, job.backends), []
    _, (operands,) = problem.operands.rotation("warm", problem.bytes, 0)
    push, pop = _nvtx()
    for candidate in problem.candidates:
        if not case.is_profiled(candidate.backend):
            continue
        try:
            launch = candidate.bind(*operands)
            launch()  # whatever it compiles or tunes on first use stays outside the range
        except _core.DeviceError:
            raise
        except Exception:  # it will fail when it is checked too, and the reason is given then
            continue
        labels.append(label_of(row_of(candidate, blank_of(case, job.device))))
        _core.drain(job.device.index)
        push(OUTER_RANGE)
        push(labels[-1])
        launch()
        _core.drain(job.device.index)
        pop()
        pop()
    return labels


def main(job_file: str, ranges_run: str) -> None:
    job: Job = pickle.loads(Path(job_file).read_bytes())
    open_backends(job.backends, job.device)
    for case in job.cases:
        give_back_memory(job.device)
        labels = _launch(case, job)
        with Path(ranges_run).open("a") as file:
            print(*labels, CASE_DONE, file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
