"""Where a row comes from: its case and its device. A file's `run` may hold anything."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from membench._profile.counters import number
from membench._record.origin import device_label, gpu_of, hardware_of
from membench._record.row import Row


class Setting(NamedTuple):
    """What every file tells of a case, however old it is."""

    model: str
    op: str
    dtype: str | None
    shape: tuple[int, ...]
    timer: str


class Key(NamedTuple):
    """Rows with equal keys are of the same case."""

    setting: Setting
    suite: str
    shapes: tuple[tuple[int, ...], ...]
    work: str | None
    call: int = 0  # from 1, where a user's rows have no `work` and only their order tells


class Unit(NamedTuple):
    """One physical device, as far as the rows tell."""

    model: str
    label: str
    uuid: str
    rank: int | None
    node: int | None
    file: str  # only where nothing else tells devices apart

    def __str__(self) -> str:
        node = "" if self.node is None else f" on node {self.node}"
        rank = "" if self.rank is None else f"rank {self.rank}, "
        return f"{rank}{self.label}{node}{self.file and f' in {self.file}'}"


def pin_rate_of(row: Row) -> float | None:
    return number(row.run.get("ceilings"), "pin_gbps") or number(gpu_of(row), "pin_gbps")


def is_from_user(row: Row) -> bool:
    """From `measure`, `compare` or `check`, as against a suite of our own."""
    suite = row.run.get("suite")
    return suite == "check" or (row.run.get("command") == "python" and not suite)


def is_product(row: Row) -> bool:
    """Of a suite of products: its shape is the problem's sizes, and not an array's."""
    return bool(row.bound) and not is_from_user(row)


def suite_of(row: Row) -> str:
    if (suite := row.run.get("suite")) and isinstance(suite, str):
        return suite
    return "measure" if is_from_user(row) else "sweep" if row.regime else "primitives"


def key_of(row: Row) -> Key:
    setting = Setting(hardware_of(row), row.op, row.dtype, row.shape, row.timer)
    return Key(setting, suite_of(row), row.shapes, row.work)


def _unit_of(row: Row) -> Unit:
    rank, node = (number(row.run.get("rank"), key) for key in ("rank", "node"))
    return Unit(
        hardware_of(row),
        device_label(row),
        str(gpu_of(row).get("uuid") or ""),
        None if rank is None else int(rank),
        None if node is None else int(node),
        "",
    )


def by_unit(files: Mapping[str, Sequence[Row]]) -> dict[Unit, list[Row]]:
    """GPUs with no UUID or rank are taken to differ only if several files measure the same."""
    placed = [(name, _unit_of(row), row) for name, rows in files.items() for row in rows]
    seen: dict[object, str] = {}
    repeated = set()
    for name, unit, row in placed:
        if not unit.uuid and unit.rank is None and unit.label != "cpu":
            measured = unit, key_of(row), row.backend, row.variant
            if seen.setdefault(measured, name) != name:
                repeated.add(unit)
    units = defaultdict(list)
    for name, unit, row in placed:
        units[unit._replace(file=name) if unit in repeated else unit].append(row)
    return dict(units)
