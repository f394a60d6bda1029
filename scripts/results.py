"""Runs the commands behind docs/results.md in one process, and keeps their output in a folder.

Usage: python scripts/results.py FOLDER [NAME...]
"""

import contextlib
import math
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile
from triton.testing import do_bench

import membench
from membench._cli import main

_ROWS = "bench fused --op layer_norm rms_norm softmax bias_gelu --dtype bfloat16 float32"
COMMANDS = {
    "ceilings": "info --measure",
    "primitives": "bench primitives",
    "cold": "bench primitives --timer cold",
    "timers": "bench primitives --op copy --timer all",
    "ladders": "bench primitives --op vector_add reduction_sum --dtype bfloat16 --variant all",
    "sweep": "sweep",
    "fused": "bench fused",
    "transpose": "bench fused --op transpose --dtype float32 --variant all --backend membench copy",
    "widths": f"{_ROWS} --width 128 256 768 1000 4097 12288 262144 --backend membench torch copy "
    "--iterations 12",
    "training": "bench training",
    "training_widths": "bench training --op layer_norm rms_norm add_layer_norm add_rms_norm "
    "--width 768 16384 --backend membench compiled liger copy",
    "small_step": "bench training --op rms_norm --rows 8 --width 768 --timer call --backend "
    "membench torch liger",
    "matmul": "bench matmul",
    "square": "bench matmul --shape 4096",
    "skinny": "bench matmul --part linear --shape 1x4096x4096 16x1024x4096 16x4096x14336 "
    "16x14336x4096 1024 768x768x8192 128x128x65536",
    "one_row": "bench matmul --shape 1x50257x768",
    "float32": "bench matmul --shape 4096 --dtype float32",
    "layers": "bench matmul --part training head tf32",
    "attention": "bench attention",
    "attention_backward": "bench attention --part backward --dim all",
    "decode": "bench decode",
    "decode_cold": "bench decode --part products --timer cold",
    "models": "bench models --iterations 5",
    "attention_variants": "bench attention --part full causal --seq 4096 --dim all --variant mma "
    "wgmma --backend membench flash cudnn",
    "sizes": "bench primitives --dtype all --numel 1M 16M 256M --timer steady cold --iterations 20",
    "widths_compiled": f"{_ROWS} --width 1024 16384 65536 --backend membench torch compiled copy "
    "--iterations 12",
}
_LAUNCHES = 50


def by_events(run: Callable[[], object]) -> float:
    def once() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(3_000_000)  # so that the host is ahead
        start.record()
        run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / _LAUNCHES

    return statistics.median(once() for _ in range(5))


def by_each_timer(scale: Callable[..., object], size: int) -> dict[str, float]:
    pairs = [torch.randn(2, size, device="cuda").unbind() for _ in range(2)]

    def loop() -> None:
        for launch in range(_LAUNCHES):
            scale(*pairs[launch % 2])

    times = {
        t: membench.measure(scale, *pairs[0], timer=t).p50_ms or math.nan
        for t in ("steady", "cold")
    }
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loop()
    times |= {"events": by_events(loop), "graph": by_events(graph.replay)}
    times["do_bench"] = do_bench(partial(scale, *pairs[0]), return_mode="median")
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        loop()
        torch.cuda.synchronize()
    kernels = [event.device_time for event in trace.events() if event.device_time]
    return times | {"profiler": statistics.median(kernels) / 1e3}


def other_timers() -> None:
    """Last of all, because torch's profiler slows every launch after it."""
    for size in (2**24, 2**28):
        for name, scale in {
            "torch": lambda x, out: torch.mul(x, 1.5, out=out),
            "membench": lambda x, out: membench.scale(x, 1.5, out),
        }.items():
            times = by_each_timer(scale, size)
            print(name, size, *(f"{timer} {1e3 * ms:.2f}" for timer, ms in times.items()))


def run(folder: Path, names: list[str]) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    worst = 0
    for name in names or [*COMMANDS, "other_timers"]:
        began, status = time.monotonic(), 0
        with (folder / f"{name}.txt").open("w") as text, contextlib.redirect_stdout(text):
            if name == "other_timers":
                other_timers()
            else:
                rows = ["--output", str(folder / f"{name}.jsonl")] * (name != "ceilings")
                status = main.membench([*COMMANDS[name].split(), *rows])
        print(f"{name}: status {status}, {time.monotonic() - began:.0f} s", flush=True)
        worst = max(worst, status)
    return worst


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= {*COMMANDS, "other_timers"}:
        sys.exit(f"{__doc__}Names: {', '.join(COMMANDS)}, other_timers")
    sys.exit(run(Path(sys.argv[1]), sys.argv[2:]))
