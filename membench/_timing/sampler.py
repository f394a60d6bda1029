"""Runs the C sampler, and turns its samples into results with their warnings."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from membench import _core
from membench._base.units import bytes_text
from membench._machine.devices import Device
from membench._machine.watch import GpuWatch, HostWatch
from membench._record.row import Row
from membench._record.warnings import Caveat, caveat

Launches = tuple[Callable[[], object], ...]  # one for each set of buffers

# Below these, the fixed cost of a launch is about half of the time or more.
_LAUNCH_BOUND_MS = {"steady": 0.005, "warm": 0.005, "cold": 0.009, "call": 0.03}
TIMER_MEANINGS = {
    "steady": "back-to-back launches over rotated buffers",
    "cold": "one launch after a cache flush",
    "warm": "back-to-back launches on the same buffers, so the cache helps",
    "call": "one Python call and a wait, launch cost included",
}


class Entry(NamedTuple):
    blank: Row
    launches: Launches
    waits: bool = False  # for the device, in every call
    # Called before and after each sample, with the set of its last launch.
    inspect: Callable[[int, bool], object] = lambda index, finished: None


@dataclass(frozen=True)
class Effort:
    warmup: int = 3
    iterations: int | None = None  # None: until the comparison settles or the budget is spent
    budget_ms: float = 1200


BRIEF_EFFORT = Effort(2, budget_ms=500)  # for all but the primitives


@dataclass(frozen=True)
class Bench:
    """Where and how a group of candidates is timed."""

    device: Device
    timer: str
    set_bytes: int  # of the buffers that one launch uses
    stream: int = 0
    max_sets: int | None = None
    held_bytes: int = 0  # that every launch uses too

    @property
    def rotation(self) -> tuple[int, int]:
        sets, lead_in = _core.rotation(
            self.timer, min(self.set_bytes, 2**62), self.device.cache_bytes
        )
        return min(sets, self.max_sets or sets), lead_in

    @property
    def sets(self) -> int:
        return self.rotation[0]

    @property
    def flush_bytes(self) -> int:
        return _core.flush_bytes(self.device.cache_bytes) if self.timer == "cold" else 0

    @property
    def working_bytes(self) -> int:
        return self.sets * self.set_bytes + self.held_bytes

    @property
    def in_cache(self) -> bool:
        """A cache keeps a share of a working set that is somewhat larger than itself."""
        # A host's cache adapts to a loop over the same data, and keeps more of it than a GPU's.
        caches = 4 if self.timer == "warm" and not self.device.is_gpu else 2
        return self.timer != "cold" and self.working_bytes < caches * self.device.cache_bytes


def _warnings(row: Row, bench: Bench, ungated: bool) -> Iterator[Caveat]:
    pin = bench.device.pin_gbps
    if bench.in_cache and bench.set_bytes and row.bound != "compute":
        yield caveat(
            "cache",
            f"the working set ({bytes_text(bench.working_bytes)}) is wholly or partly in "
            "the cache, so this is not DRAM bandwidth",
        )
    if pin and (row.bandwidth_gbps or 0) > pin:
        cause = "the cache" if bench.in_cache else "a byte count that is too high, or the cache"
        yield caveat("above_pin", f"of {pin:.0f} GB/s: the likely cause is {cause}")
    if (row.p50_ms or 0) < (_LAUNCH_BOUND_MS[bench.timer] if bench.device.is_gpu else 0.003):
        yield caveat("launch_bound", "much of this time is the fixed cost of a launch")
    if ungated and bench.device.is_gpu:
        yield caveat(
            "host_time",
            "it waits for the GPU or overfills the launch queue, so its launches could not be "
            "queued ahead",
        )
    if (row.noise_ratio or 0) > _core.NOISY:
        yield caveat("noisy", f"p95 is more than {_core.NOISY} times p50")


def _with_samples(blank: Row, series: "_core._Series", bench: Bench) -> Row:
    p50, p95, p99, noise_ratio = _core.summarise(series["device_ms"])
    gbps = None if blank.bytes_moved is None else blank.bytes_moved / p50 / 1e6
    tflops = None if blank.flops is None else blank.flops / p50 / 1e9
    peak = blank.tensor_peak_tflops

    def share_of(limit: float | None) -> float | None:
        return 100 * gbps / limit if gbps and limit and not bench.in_cache else None

    return replace(
        blank,
        p50_ms=p50,
        p95_ms=p95,
        p99_ms=p99,
        noise_ratio=noise_ratio,
        bandwidth_gbps=gbps,
        pin_pct=share_of(bench.device.pin_gbps),
        achievable_pct=share_of(blank.achievable_gbps),
        tflops=tflops,
        tensor_pct=100 * tflops / peak if tflops and peak else None,
        host_ms=_core.summarise(series["host_ms"])[0],
        in_cache=bench.in_cache,
        launches_per_sample=series["launches"],
        latencies_ms=tuple(series["device_ms"]),
    )


def time_together(
    entries: Sequence[Entry],
    bench: Bench,
    effort: Effort,
    on_progress: Callable[[], object] = lambda: None,
) -> list[Row]:
    """Fills in each blank result. Sampling goes on until the ratios to the first settle."""
    watch = GpuWatch(bench.device) if bench.device.is_gpu else HostWatch()

    def between_samples() -> None:
        watch.look()
        on_progress()

    all_series = _core.sample(
        candidates=tuple(entry.launches for entry in entries),
        queue=(bench.device.index, bench.stream),
        timer=bench.timer,
        rotation=bench.rotation,
        warmup=effort.warmup,
        rounds=effort.iterations or 0,
        seed=random.SystemRandom().getrandbits(64),
        budget_ms=effort.budget_ms,
        watch=between_samples,
        waits=tuple(entry.waits for entry in entries),
        inspect=lambda who, index, finished: entries[who].inspect(index, finished),
    )
    disturbances = watch.warnings()
    results = []
    for (blank, *_), series in zip(entries, all_series, strict=True):
        result = _with_samples(blank, series, bench)
        results.append(result._warned(*_warnings(result, bench, series["ungated"]), *disturbances))
    return results
