"""A row's `profile`: one call's kernels as one set of figures, and what they mean for the row."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from membench._profile.ncu.throughput import SATURATED_PCT
from membench._record.origin import number
from membench._record.row import Row

_KEPT = "kernel duration_us dram_bytes dram_pct sm_pct occupancy_pct flops bound roofline"
_SUMS = "duration_us dram_bytes dram_read_bytes dram_write_bytes l2_bytes flops tensor_flops"
_SHARES = "dram_pct sm_pct occupancy_pct"
WASTEFUL = 1.15  # times the compulsory bytes


def combine(launches: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Counts add up, shares are weighted by time, and the longest kernel gives the diagnosis."""

    def all_of(key: str) -> list[Any]:
        values = [launch[key] for launch in launches]
        return [] if None in values else values

    times = all_of("duration_us")
    profile: dict[str, Any] = {
        key: sum(all_of(key)) if all_of(key) else None for key in _SUMS.split()
    }
    for key in _SHARES.split():
        profile[key] = fmean(all_of(key), times) if all_of(key) and sum(times) else None
    longest = max(launches, key=lambda launch: launch["duration_us"] or 0, default={})
    return profile | {
        "bound": longest.get("bound"),
        "advice": longest.get("advice", []),
        "kernels": [{key: launch[key] for key in _KEPT.split()} for launch in launches],
    }


def traffic_ratio(result: Row) -> float | None:
    """Measured DRAM bytes over compulsory bytes."""
    measured = number(result.profile, "dram_bytes")
    return measured / result.bytes_moved if measured is not None and result.bytes_moved else None


def citation(result: Row) -> str:
    """Empty if the row has no counters."""
    ratio = traffic_ratio(result)
    parts = [] if ratio is None else [f"DRAM moved {ratio:.2f}x the compulsory bytes"]
    limit = ("sm_pct", "SMs") if result.bound == "compute" else ("dram_pct", "DRAM")
    for key, words in (
        (limit[0], limit[1] + " at {:.0f}% of peak"),
        ("occupancy_pct", "occupancy {:.0f}%"),
    ):
        if (share := number(result.profile, key)) is not None:
            parts.append(words.format(share))
    return ", ".join(parts)


def step_from_counters(result: Row) -> tuple[str, str]:
    """What to do instead of profiling, once that is done."""
    profile = result.profile or {}
    advice = profile.get("advice")
    first = str(advice[0]) if isinstance(advice, list) and advice else ""
    if result.bound == "compute":  # some reading twice is in a product's nature, and is hidden
        return "tune the kernel", first
    if (traffic_ratio(result) or 0) >= WASTEFUL:
        return "move fewer bytes", "Some data crosses DRAM more than once."
    if (number(profile, "dram_pct") or 0) >= SATURATED_PCT:
        return "fusion next", "DRAM is saturated, so little is left inside the kernel."
    steps = {"latency": "hide latency", "compute": "cut instructions"}
    return steps.get(str(profile.get("bound")), "tune the kernel"), first
