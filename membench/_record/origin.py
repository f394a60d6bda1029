"""A row's device and suite, as far as its `run` tells. A file's `run` may hold anything."""

from collections.abc import Mapping
from typing import Any

from membench._record.row import LARGEST, Row


def part_of(holder: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = holder.get(key)
    return value if isinstance(value, Mapping) else {}


def number(holder: object, key: str) -> float | None:
    """From an object in a file, which may hold anything."""
    value = holder.get(key) if isinstance(holder, Mapping) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < LARGEST else None


def device_label(row: Row) -> str:
    return "cuda:0" if row.device == "cuda" else row.device


def gpu_of(row: Row) -> Mapping[str, Any]:
    kind, _, index = row.device.partition(":")
    listed = row.run.get("cuda_devices")
    gpus = [gpu for gpu in listed if isinstance(gpu, dict)] if isinstance(listed, list) else []
    mine = [gpu for gpu in gpus if str(gpu.get("index")) == (index or "0")] or gpus
    return mine[0] if mine and kind == "cuda" else {}


def hardware_of(row: Row) -> str:
    """The device's model."""
    kind = row.device.partition(":")[0]
    if kind == "cuda":
        return str(gpu_of(row).get("name", kind))
    return str(part_of(row.run, "host").get("processor") or kind)


def pin_rate_of(row: Row) -> float | None:
    return number(row.run.get("ceilings"), "pin_gbps") or number(gpu_of(row), "pin_gbps")


def is_from_user(row: Row) -> bool:
    """From `measure`, `compare` or `check`, as against a suite of our own."""
    suite = row.run.get("suite")
    return suite == "check" or (row.run.get("command") == "python" and not suite)


def is_product(row: Row) -> bool:
    """Of a suite of products: its shape is the problem's sizes, and not an array's."""
    return bool(row.bound) and not is_from_user(row)


def is_whole_model(row: Row) -> bool:
    """Of thousands of launches, which ncu is not asked to profile."""
    return suite_of(row) == "models" or (suite_of(row) == "decode" and row.op.endswith("_step"))


def suite_of(row: Row) -> str:
    if (suite := row.run.get("suite")) and isinstance(suite, str):
        return suite
    return "measure" if is_from_user(row) else "sweep" if row.regime else "primitives"
