"""The keys that tell one case from another, and one device from another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from membench._record.origin import (
    device_label,
    gpu_of,
    hardware_of,
    number,
    suite_of,
)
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
