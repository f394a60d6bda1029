"""A finding: time that can be won back. It is data, which `_show` puts into words."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from membench._profile.trace.calls import Call, times_by
from membench._profile.trace.events import Place


@dataclass
class Fix:
    cause: str
    code: str  # which of the cause's kinds
    saving_us: float
    time_us: float  # that it takes now
    count: int  # of calls, chains or stalls
    name: str  # of the op, or the ops of a chain
    places: Mapping[Place, float]  # and the time spent in each
    shapes: Sequence[tuple[int, ...]] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    calls: Sequence[Call] = ()  # that it would speed up; no other fix has them
    hidden_us: float = 0  # of the saving, which the GPU would spend in waiting for the host
    patch: str | None = None  # membench.patch makes it, in a model that is "known" or only "alike"


def places_of(calls: Iterable[Call]) -> dict[Place, float]:
    return times_by(calls, lambda call: call.place)
