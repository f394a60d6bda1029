"""Times bfloat16 matmuls on the local GPU, for the performance model to be fitted and scored on.

The output is JSON Lines: a header that names the candidates, then a row for each shape, with each
candidate's median in microseconds, or null where it was wrong or refused.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import triton
from linear import CONFIGS, linear_kernel
from shapes import HELD_OUT, SHAPES, Shape
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.errors import OutOfResources

import membench
from membench import _core
from membench._analysis.model import BLOCKINGS
from membench._machine.devices import Device, choose_device
from membench._record.row import Row
from membench._timing.sampler import Bench, Effort, Entry, time_together

TILES = ["128x256", "128x192", "128x128", "128x64", "64x192", "64x128", "64x64"]
TILINGS = [f"persistent:{tile}" for tile in TILES]
TILINGS += [f"multicast:{tile}:{cluster}" for cluster in ("2x1", "1x2") for tile in TILES]
TILINGS += [f"{tiling}/132" for tiling in TILINGS]  # K in as many parts as find an SM
MOST_ROUNDS = 5
UNTIMED_ROUNDS = 2  # the check, the calibration and the rehearsal cost about this much
SAMPLE_MS = 0.6

Launch = Callable[[], object]


class Operands(NamedTuple):
    x: torch.Tensor
    weight: torch.Tensor  # transposed, so K x N
    out: torch.Tensor
    addresses: tuple[int, ...]


Binder = Callable[[Shape, list[Operands]], tuple[Launch, ...]]


def compile_config(index: int, capability: int) -> Any:
    """One binary for every shape whose N and K are multiples of 16."""
    config = CONFIGS[index]
    types = dict.fromkeys(("x", "weight", "out"), "*bf16") | dict.fromkeys("MNK", "i32")
    aligned = {(place,): [["tt.divisibility", 16]] for place in (0, 1, 2, 4, 5)}
    signature = types | dict.fromkeys(config.kwargs, "constexpr")
    return triton.compile(
        ASTSource(linear_kernel, signature, config.kwargs, aligned),
        GPUTarget("cuda", capability, 32),
        {"num_warps": config.num_warps, "num_stages": config.num_stages},
    )


def fill_cache(index: int, capability: int) -> None:
    compile_config(index, capability)


def bind_triton(
    kernel: Any, blocks: dict[str, int], shape: Shape, sets: list[Operands]
) -> tuple[Launch, ...]:
    tiles = math.ceil(shape[0] / blocks["BLOCK_M"]) * math.ceil(shape[1] / blocks["BLOCK_N"])
    run, rest = kernel[(tiles, 1, 1)], (*shape, *blocks.values())
    return tuple(partial(run, *each.addresses, *rest, stream=0) for each in sets)


def bind(function: Callable[..., object], _: Shape, sets: list[Operands]) -> tuple[Launch, ...]:
    return tuple(partial(function, each.x, each.weight, out=each.out) for each in sets)


def triton_candidates(device: Device) -> Iterator[tuple[dict[str, Any], Binder]]:
    # The workers are given their target, so they never touch CUDA, and forking is safe.
    workers = min(16, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        list(pool.map(partial(fill_cache, capability=device.capability), range(len(CONFIGS))))
    for index, config in enumerate(CONFIGS):
        kernel = compile_config(index, device.capability)
        try:
            kernel[(1, 1, 1)]  # loads it
        except OutOfResources:
            continue
        facts = {
            "name": BLOCKINGS[index].name,
            "registers": kernel.n_regs,
            "spills": kernel.n_spills,
            "shared_bytes": kernel.metadata.shared,
        }
        yield facts, partial(bind_triton, kernel, config.kwargs)


def candidates_of(device: Device, only: str | None) -> Iterator[tuple[dict[str, Any], Binder]]:
    yield {"name": "torch"}, partial(bind, torch.matmul)
    if only != "membench":
        yield from triton_candidates(device)
    if only != "triton":
        for tiling in TILINGS:
            yield {"name": tiling}, partial(bind, partial(membench.matmul, variant=tiling))


def rough_ms(shape: Shape) -> float:
    """Only to share out the time."""
    m, n, k = shape
    return 0.004 + max(2 * m * n * k / 600e9, 2 * (m * k + n * k + m * n) / 2.5e9, k / 300e3)


def launches_of(shape: Shape) -> int:
    return max(2, min(48, round(SAMPLE_MS / rough_ms(shape))))


def setting_the_pace(entry: Entry, launches_per_sample: int) -> Entry:
    """The loop aims at samples of 2 ms, which 6,000 pairs of shape and candidate cannot afford.

    It shortens them so that its dearest candidate takes 25 ms. So this entry keeps the host that
    busy in the two calls of its calibration, which are not among its samples."""
    pauses = [0.025 / (launches_per_sample + 0.5)] * 2

    def paced(launch: Launch) -> None:
        until = time.perf_counter() + (pauses.pop() if pauses else 0)
        launch()
        while time.perf_counter() < until:
            pass

    return entry._replace(launches=tuple(partial(paced, launch) for launch in entry.launches))


def make_sets(shape: Shape, count: int, device: Device) -> list[Operands]:
    m, n, k = shape
    like: dict[str, Any] = {"dtype": torch.bfloat16, "device": device.label}
    arrays = (
        torch.randn(count, m, k, **like),
        torch.randn(count, n, k, **like).mT,
        torch.empty(count, m, n, **like),
    )
    return [
        Operands(*trio, tuple(array.data_ptr() for array in trio))
        for trio in zip(*arrays, strict=True)
    ]


def fault_of(launch: Launch, out: torch.Tensor, expected: torch.Tensor, k: int) -> str | None:
    out.zero_()
    try:
        launch()
    except (ValueError, TypeError, membench.DeviceError) as error:
        return str(error)
    # Elements are about sqrt(k) in size, and the largest are rounded to a 32nd of that.
    worst = out.sub_(expected).abs_().max().item()
    return None if worst <= 0.15 * math.sqrt(k) else f"off by {worst}"


def is_cut(tiling: str, operands: Operands) -> bool:
    """Into parts of four steps or more, as the planner would."""
    planned = _core.describe("matmul", operands.x, operands.weight, variant=tiling)["variant"]
    parts = int(str(planned).partition("/")[2] or 1)
    return 1 < parts <= operands.x.shape[1] // 256


def time_shape(
    shape: Shape, binders: dict[str, Binder], device: Device, rounds: int
) -> dict[str, Any]:
    m, n, k = shape
    bench = Bench(device, "steady", 2 * (m * k + n * k + m * n))
    sets = make_sets(shape, bench.sets, device)
    expected = sets[0].x @ sets[0].weight
    blank = partial(Row, op="matmul", backend="", device=device.label, timer="steady")
    entries = []
    for name, binder in binders.items():
        if "/" in name and not is_cut(name, sets[0]):
            continue
        launches = binder(shape, sets)
        if fault := fault_of(launches[0], sets[0].out, expected, k):
            print(f"{shape} {name}: {fault}", file=sys.stderr)
        else:
            entries.append(Entry(blank(name=name), launches))
    entries[0] = setting_the_pace(entries[0], launches_of(shape))
    results = time_together(entries, bench, Effort(warmup=0, iterations=rounds))
    medians = {result.name: float(f"{result.p50_ms * 1e3:.4g}") for result in results}
    spreads = sorted(max(result.latencies_ms) / min(result.latencies_ms) for result in results)
    warnings = {warning for result in results for warning in result.warnings}
    return {
        "shape": shape,
        "held_out": shape in HELD_OUT,
        "rounds": rounds,
        "launches": results[0].launches_per_sample,
        "spread": round(spreads[len(spreads) // 2], 3),
        "warnings": sorted(w for w in warnings if w.startswith(("throttled", "shared", "host"))),
        "us": [medians.get(name) for name in binders],
    }


def round_cost(shape: Shape) -> float:
    """Of one candidate's sample, in ms: it is twice as slow as the best, and has a lead-in."""
    return 0.5 + 2 * rough_ms(shape) * (launches_of(shape) + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, default=85, help="takes fewer samples to fit")
    parser.add_argument("--only", choices=["triton", "membench"], help="beside torch")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    device = choose_device("cuda")
    with options.output.open("w", buffering=1) as output:
        write = partial(print, file=output)
        candidates = list(candidates_of(device, options.only))
        binders = {facts["name"]: binder for facts, binder in candidates}
        header = {
            "gpu": device.name,
            "torch": torch.__version__,
            "triton": triton.__version__,
            "candidates": [facts for facts, _ in candidates],
        }
        write(json.dumps(header, separators=(",", ":")))

        # Shuffled, so that neither drift nor the deadline falls on one family.
        waiting = random.Random(0).sample(SHAPES, len(SHAPES))
        spent = expected = 5.0  # seconds; the prior keeps one slow start from setting the pace
        while waiting and (began := time.monotonic()) < deadline:
            scale = len(binders) / 1e3
            ahead = scale * sum(map(round_cost, waiting)) * spent / expected
            rounds = max(1, min(MOST_ROUNDS, int((deadline - began) / ahead) - UNTIMED_ROUNDS))
            shape = waiting.pop()
            write(json.dumps(time_shape(shape, binders, device, rounds), separators=(",", ":")))
            spent += time.monotonic() - began
            expected += scale * round_cost(shape) * (rounds + UNTIMED_ROUNDS)
    print(f"{len(SHAPES) - len(waiting)} of {len(SHAPES)} shapes, {len(binders)} candidates")


if __name__ == "__main__":
    main()
