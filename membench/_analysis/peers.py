"""Finds the devices that are slower than their peers of the same model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low

from membench._analysis.cases import Case
from membench._analysis.contrast import contrast
from membench._analysis.keys import Unit
from membench._base.grouping import grouped

LEAST_GAP = 0.05
SPREADS = 4  # among a thousand healthy devices, chance alone reaches three


@dataclass(frozen=True)
class Standing:
    unit: Unit
    gap: float  # over its peers' time, on the op where that is largest; a slow op if there is one
    op: str
    slow_ops: int
    ops: int


def _telling(cases: list[Case]) -> list[Case]:
    """The `call` timer and tiny launches say more about the host than about the device."""
    shared = [case for case in cases if len(case.units) > 1]
    return [c for c in shared if c.timer != "call" and c.rows[0].regime != "launch"] or shared


def _gaps(cases: Sequence[Case]) -> dict[Unit, tuple[float, bool]]:
    """Each device's gap on one op, and whether that stands out from every kind of noise."""
    pairs = defaultdict(list)  # each row, and the median device's of the same candidate
    for case in cases:
        timed = [(unit, row) for unit, rows in case.units.items() for row in rows if row.p50_ms]
        for peers in grouped(timed, lambda pair: (pair[1].backend, pair[1].variant)).values():
            # The low median, so that of two devices the slower is held against the faster.
            _, usual = sorted(peers, key=lambda pair: pair[1].p50_ms or 0)[(len(peers) - 1) // 2]
            for unit, row in peers if len(peers) > 1 else ():
                pairs[unit].append((row, usual))
    gaps = {
        unit: median((row.p50_ms or 0) / (usual.p50_ms or 1) for row, usual in own) - 1
        for unit, own in pairs.items()
    }
    spread = 1.4826 * median_low(map(abs, gaps.values())) if gaps else 0  # a robust deviation
    bar = max(LEAST_GAP, SPREADS * spread)

    def is_slow(unit: Unit) -> bool:
        verdicts = [contrast(*pair, may_pair=False).beyond(bar) for pair in pairs[unit]]
        return 2 * verdicts.count("slower") >= len(verdicts)

    return {unit: (gap, gap > bar and is_slow(unit)) for unit, gap in gaps.items()}


def standings_of(cases: Sequence[Case]) -> list[Standing]:
    """Of every device that has a peer, the slowest first."""
    by_unit = defaultdict(list)
    for of_model in grouped(cases, lambda case: case.model).values():
        for op, of_op in grouped(_telling(of_model), lambda case: case.op).items():
            for unit, (gap, slow) in _gaps(of_op).items():
                by_unit[unit].append((slow, gap, op))
    standings = [
        Standing(unit, *max(ops)[1:], sum(slow for slow, _, _ in ops), len(ops))
        for unit, ops in by_unit.items()
    ]
    return sorted(standings, key=lambda standing: (not standing.slow_ops, -standing.gap))
