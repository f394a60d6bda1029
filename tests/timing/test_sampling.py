"""The timing loop on real devices. tests/csrc/test_sampler.c runs it against scripted durations."""

import gc
import os
import signal
import threading
import time
from dataclasses import replace
from functools import partial

import pynvml
import pytest
import torch

import membench
from membench import _core
from membench._machine import watch as _watch
from membench._machine.devices import Device, choose_device
from membench._record.row import Row
from membench._timing.sampler import Bench, Effort, Entry, time_together

H100 = Device(0, "H100", 50 * 2**20, 80 * 10**9, 132, 90, 3352.0, "GPU-0")


def sample(device, *calls, timer="warm", iterations=5, bytes_moved=1000):
    bench = Bench(choose_device(device), timer, 2**40)
    blank = Row(
        name="",
        op="",
        backend="",
        device=device,
        dtype=None,
        shape=(),
        timer=timer,
        bytes_moved=bytes_moved,
    )
    return time_together([Entry(blank, (call,)) for call in calls], bench, Effort(1, iterations))


@pytest.mark.alone
@pytest.mark.parametrize("timer", _core.TIMERS)
def test_a_known_duration_is_measured(device, timer):
    if device == "cpu":
        (result,) = sample(device, partial(time.sleep, 0.002), timer=timer)
        assert 2 <= result.p50_ms < 50
    else:
        short, long = sample(
            device, *(partial(torch.cuda._sleep, n * 10**6) for n in (1, 3)), timer=timer
        )
        assert 2 < long.p50_ms / short.p50_ms < 4
        result = long
    assert len(result.latencies_ms) == 5
    assert result.bandwidth_gbps == pytest.approx(1000 / (result.p50_ms * 1e-3) / 1e9)
    assert timer in ("steady", "warm") or result.launches_per_sample == 1


def test_an_exception_ends_the_run_and_leaves_the_device_usable(device):
    calls = iter(range(20))
    with pytest.raises(StopIteration):
        sample(device, lambda: next(calls))
    assert gc.isenabled()
    assert membench.reduction_sum(torch.ones(5, device=device)).item() == 5


def test_ctrl_c_stops_a_loop_that_runs_no_python_code(device):
    x = torch.ones(1000, device=device)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        _core.sample(
            ((partial(membench.copy, x, x),),),
            (choose_device(device).index, 0),
            "warm",
            (1, 0),
            0,
            _core.MAX_ROUNDS,
            0,
            0,
            None,
            (),
        )
    assert time.monotonic() - began < 5


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["steady", "cold"])
@pytest.mark.parametrize("habit", ["synchronises", "floods"])
def test_a_candidate_that_cannot_wait_behind_the_gate_gets_a_result(habit, timer):
    x = torch.ones(1000, device="cuda")

    def flood():
        for _ in range(3000):
            membench.copy(x, x)

    awkward = torch.cuda.synchronize if habit == "synchronises" else flood
    flagged, plain = sample("cuda", awkward, partial(membench.copy, x, x), timer=timer)
    assert any("host time included" in warning for warning in flagged.warnings)
    assert not any("host time included" in warning for warning in plain.warnings)


@pytest.mark.gpu
@pytest.mark.alone
def test_host_time_is_hidden_except_from_the_call_timer():
    x = torch.ones(1000, device="cuda")

    def dawdle():
        time.sleep(0.001)
        membench.copy(x, x)

    assert sample("cuda", dawdle, timer="steady")[0].p50_ms < 0.1
    assert sample("cuda", dawdle, timer="call")[0].p50_ms > 0.9


@pytest.mark.gpu
def test_above_the_pin_rate_is_flagged():
    x = torch.ones(1000, device="cuda")
    (result,) = sample("cuda", partial(membench.copy, x, x), bytes_moved=10**10)
    assert any("above the pin rate" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("timer", "set_bytes", "in_cache"),
    [
        ("steady", 2**23, False),
        ("steady", 2**12, True),
        ("cold", 2**12, False),
        ("warm", 2**26, True),
        ("warm", 2**30, False),
    ],
)
def test_what_counts_as_cached(timer, set_bytes, in_cache):
    assert Bench(H100, timer, set_bytes).in_cache is in_cache


@pytest.mark.parametrize(
    ("clocks", "reasons", "processes", "expected"),
    [
        ([345, 1980, 1980], 0x1, 1, []),
        (
            [1980, 1580, 1600],
            0x4,
            1,
            ["throttled: the SM clock fell from 1980 to 1580 MHz, because of its power cap"],
        ),
        ([1200] * 3, 0x40, 1, ["throttled: the GPU's clocks were held down by its temperature"]),
        ([1980] * 3, 0, 2, ["shared: another process is using this GPU"]),
    ],
)
def test_disturbances_are_said(monkeypatch, clocks, reasons, processes, expected):
    readings = iter(clocks)
    monkeypatch.setattr(_watch, "nvml_handle", lambda device: "handle")
    monkeypatch.setattr(pynvml, "nvmlDeviceGetClockInfo", lambda *_: next(readings))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", lambda _: reasons)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: [0] * processes)
    watch = _watch.GpuWatch(H100)
    watch.look()
    watch.look()
    assert [each.sentence for each in watch.warnings()] == expected


def test_a_gpu_that_nvml_cannot_find_gives_no_warnings():
    assert _watch.GpuWatch(replace(H100, uuid="GPU-none")).warnings() == []


@pytest.mark.parametrize(("waited", "count"), [(0, 0), (100, 1)])
def test_a_busy_host_is_said(monkeypatch, waited, count):
    monkeypatch.setattr(_watch, "_seconds_kept_waiting", iter([5, 5 + waited]).__next__)
    assert len(_watch.HostWatch().warnings()) == count
