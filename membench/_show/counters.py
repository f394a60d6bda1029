"""The counters of a case's rows, as a table's cells."""

from collections.abc import Sequence

from membench._base.units import bytes_text
from membench._profile.counters import traffic_ratio
from membench._record.origin import number
from membench._record.row import Row
from membench._show.tables import label_of


def counter_cells(results: Sequence[Row]) -> list[dict[str, str]]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    rows = []
    for result in results:
        if profile := result.profile:
            kernels, measured = profile.get("kernels"), number(profile, "dram_bytes")
            rows.append(
                {
                    "backend": label_of(result, results),
                    "kernels": str(len(kernels)) if isinstance(kernels, list) else "-",
                    "DRAM bytes": "-" if measured is None else bytes_text(round(measured)),
                    "x compulsory": shown(traffic_ratio(result), ".2f"),
                    "DRAM %": shown(number(profile, "dram_pct"), ".1f"),
                    "occupancy %": shown(number(profile, "occupancy_pct"), ".1f"),
                    "bound": str(profile.get("bound") or ("no kernel" if kernels == [] else "-")),
                }
            )
    return rows
