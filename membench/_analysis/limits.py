"""A GPU's dense tensor peak, and whether that or its memory bounds a case."""

import math
import os
from dataclasses import replace
from typing import Any

from membench import _core
from membench._analysis.contrast import is_time
from membench._base.units import significant
from membench._machine.devices import Device
from membench._machine.peaks import peaks_of
from membench._record.origin import gpu_of, hardware_of, is_from_user, number, pin_rate_of
from membench._record.row import Row
from membench._record.warnings import Caveat, caveat

_TENSOR_DTYPES = ("float16", "bfloat16")  # whose peak the data sheets give
# FLOPs a byte from which arithmetic takes longer than memory, where no peak is known.
_USUAL_RIDGE = 100
_RIDGE_WITHOUT_TENSOR_CORES = 20  # an H100's 67 TFLOP/s of float32 over 3.35 TB/s
_FAR = 2  # a causal mask can honestly save half of the FLOPs that were stated
_CACHE_OVER_PIN = 4
_BEYOND_A_CORE = 500.0, 10.0  # GB/s and TFLOP/s that no core of a host reaches


def _with_limit(row: Row, name: str, processors: int, pin_gbps: float) -> Row:
    if not row.flops:
        return row
    tensor_tflops = peaks_of(name, processors).tensor_tflops
    peak = tensor_tflops if tensor_tflops and row.dtype in _TENSOR_DTYPES else None
    ridge: float = _USUAL_RIDGE
    if peak and pin_gbps:
        ridge = 1e3 * peak / pin_gbps
    elif row.device == "cpu" or row.dtype in ("float32", "float64"):
        ridge = _RIDGE_WITHOUT_TENSOR_CORES
    bound = "compute" if row.flops >= ridge * (row.bytes_moved or 0) else "memory"
    return replace(row, bound=bound, tensor_peak_tflops=peak)


def with_limit(row: Row, device: Device) -> Row:
    """With `bound` and the tensor peak, if it has FLOPs. It need not have been timed."""
    return _with_limit(row, device.name, device.processors, device.pin_gbps)


def with_floor(row: Row, flops: int, device: Device, is_tf32: bool, copy_ms: float | None) -> Row:
    """With its FLOPs, and the least time for them and its bytes as a share of its own.

    A host has no known peaks, so its floor is the time of a copy."""
    floor_ms = copy_ms or 0
    if device.is_gpu and device.pin_gbps:
        _, tensor, plain, _ = peaks_of(device.name, device.processors)
        peaks = dict.fromkeys(_TENSOR_DTYPES, tensor) | {
            "float32": tensor / 2 if is_tf32 else plain
        }
        tflops = peaks.get(row.dtype or "") or math.inf
        floor_ms = max((row.bytes_moved or 0) / device.pin_gbps / 1e6, flops / tflops / 1e9)
    if not row.p50_ms:
        return row
    counted = replace(row, flops=flops, tflops=flops / row.p50_ms / 1e9) if flops else row
    return replace(counted, floor_pct=100 * floor_ms / row.p50_ms or None)


def impossibility(row: Row, device: Device) -> Caveat | None:
    """For a time far under the floor of the bytes or FLOPs that were stated."""
    gbps, tflops = (rate * (os.cpu_count() or 1) for rate in _BEYOND_A_CORE)
    if device.is_gpu:
        gbps = device.pin_gbps * (_CACHE_OVER_PIN if row.in_cache or row.timer == "cold" else 1)
        is_narrow = row.dtype not in _core.DTYPES  # such as float8, whose peak is twice as high
        tflops = peaks_of(device.name, device.processors).tensor_tflops * (1 + is_narrow)
    rates = [("FLOPs", row.tflops, tflops)]
    rates += [("bytes", row.bandwidth_gbps, gbps)] * (not row.bytes_estimated)
    for what, rate, most in rates:
        if rate and most and rate > _FAR * most:
            return caveat(
                "impossible",
                f"this device needs over {significant(rate / most, 2)} times as long for the "
                f"stated {what}, so it skips work or the count is too high",
            )
    return None


def completed(row: Row) -> Row:
    """With what a sparser or older file leaves to its reader, and without impossible times."""
    if row.p50_ms is None:
        return row
    if row.is_wrong or not is_time(row.p50_ms):
        rates: dict[str, Any] = dict.fromkeys(["bandwidth_gbps", "pin_pct", "tflops", "tensor_pct"])
        return replace(row, p50_ms=None, latencies_ms=(), **rates)
    if row.bandwidth_gbps is None and row.bytes_moved:
        row = replace(row, bandwidth_gbps=row.bytes_moved / row.p50_ms / 1e6)
    if not row.flops or not (row.bound or is_from_user(row)):
        return row
    tflops = row.flops / (row.p50_ms or 1) / 1e9
    gpu = hardware_of(row), int(number(gpu_of(row), "multiprocessor_count") or 0)
    if not row.bound:
        row = _with_limit(row, *gpu, pin_rate_of(row) or 0)
    elif row.dtype != "float32":
        return row
    peak = row.tensor_peak_tflops
    if row.dtype == "float32" and row.bound == "compute":  # only its rate can show that it is TF32
        _, tensor, plain, _ = peaks_of(*gpu)
        peak = (plain if tflops <= plain else tensor / 2) or None
    share = peak and 100 * tflops / peak
    return replace(row, tflops=tflops, tensor_peak_tflops=peak, tensor_pct=share)


def peak_name(row: Row) -> str:
    if row.dtype != "float32":
        return "dense tensor"
    is_plain = row.tensor_peak_tflops == peaks_of(hardware_of(row)).float32_tflops
    return "float32" if is_plain else "TF32"
