"""What one call allocates and runs, as torch's profilers see it."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

from membench import _core
from membench._machine.devices import HOST

_AUTOGRAD: Any = torch.autograd


def _host_events(call: Callable[[], object]) -> Iterator[Any]:
    """From the older profiler, since the newer one wakes CUPTI, or complains that it cannot."""
    if _AUTOGRAD._profiler_enabled():
        return
    config = ProfilerConfig(
        ProfilerState.CPU, False, True, False, False, False, _ExperimentalConfig()
    )
    _AUTOGRAD._enable_profiler_legacy(config)
    try:
        call()
    finally:
        threads = _AUTOGRAD._disable_profiler_legacy()
    for events in threads:
        yield from events


def peak_memory(call: Callable[[], object], device: int) -> int | None:
    """Of torch's allocator. None if that is not in use."""
    if device == HOST:
        return max(
            accumulate(event.cpu_memory_usage() for event in _host_events(call)), default=None
        )
    if not torch.cuda.is_initialized():
        return None
    _core.drain(device)
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    call()
    _core.drain(device)
    return torch.cuda.max_memory_allocated(device) - before


def _host_ops(call: Callable[[], object]) -> Iterator[str]:
    depth = 0
    for event in _host_events(call):
        if event.kind() == "push" and not depth and re.match("aten::(?!empty)", event.name()):
            yield event.name()
        depth += (event.kind() == "push") - (event.kind() == "pop")


def kernels_of(call: Callable[[], object], device: int) -> tuple[str, ...]:
    """Each once, in order. On the host they are torch's ops. Launches stay slower after this."""
    if device == HOST:
        return tuple(dict.fromkeys(_host_ops(call)))
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profiler:
        call()
        _core.drain(device)
    on_gpu = [e for e in profiler.events() if e.device_type == _AUTOGRAD.DeviceType.CUDA]
    on_gpu.sort(key=lambda event: event.time_range.start)
    return tuple(dict.fromkeys(event.name for event in on_gpu))
