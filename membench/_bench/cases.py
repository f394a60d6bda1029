"""Takes a suite's case through the runner."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from membench import _core
from membench._analysis.ranking import with_speedups
from membench._base.errors import first_line
from membench._base.interop import is_a
from membench._bench.runner import Runner
from membench._machine.devices import Device
from membench._record.row import Row
from membench._timing.sampler import Effort
from membench._workloads.problem import Case


class Settings(NamedTuple):
    device: Device
    backends: Sequence[str]
    timers: Sequence[str] = ("steady",)
    effort: Effort = Effort()
    checking: bool = True


class Outcome(NamedTuple):
    rows: list[Row]
    left_out: dict[str, str]  # who could not run the case, and why


def blank_of(case: Case, device: Device) -> Row:
    op, dtype, shape = case.op, case.dtype, case.shape
    return Row(name=op, op=op, backend="", device=device.label, dtype=dtype, shape=shape, timer="")


def give_back_memory(device: Device) -> None:
    """What earlier cases left in torch's pool, or in cycles."""
    if device.is_gpu and (torch := sys.modules.get("torch")):
        torch.cuda.empty_cache()
        if _core.free_bytes(device.index) < 0.9 * device.memory_bytes:  # a collection is slow
            gc.collect()
            torch.cuda.empty_cache()


def run_case(
    case: Case, settings: Settings, on_progress: Callable[[], object] = lambda: None
) -> Iterator[Outcome]:
    """Under each timer in turn."""
    device = settings.device
    give_back_memory(device)
    device.require_memory(case.memory_needed(device, settings.timers), str(case))
    try:
        problem = case.problem(device, settings.backends)
        runner = Runner(problem, blank_of(case, device), settings.checking, True, on_progress)
        has_copy = "copy" in settings.backends and not problem.is_product
        for timer in settings.timers:
            rows = runner.time(timer, settings.effort, "torch", has_copy)
            yield Outcome(with_speedups(rows), runner.left_out)
    except RuntimeError as error:
        if is_a(error, "torch", "OutOfMemoryError"):
            raise MemoryError(first_line(error)) from None
        raise
