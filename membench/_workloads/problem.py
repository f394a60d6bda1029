"""A case names some work. Its workload makes a problem of it: operands, and the candidates."""

import importlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from membench import _core
from membench._base.errors import BadInput, first_line
from membench._base.units import shape_text
from membench._check.expectation import Bind, Function
from membench._check.given import Given
from membench._check.seeded import Seeded
from membench._machine.devices import Device
from membench._record.warnings import Caveat
from membench._timing.sampler import Bench

Describe = Callable[..., Mapping[str, Any]]  # `_core.describe`, lacking only `variant=`


@dataclass(frozen=True)
class Candidate:
    backend: str
    function: Function  # of the operands
    variant: str | None = None
    is_reference: bool = False  # so that its own values are not in question
    prepares: bool = False  # the function only makes a call that writes into the operands
    consumes: bool = False  # it may write over its inputs, as it is meant to
    model: Callable[[Callable[[], object]], int] | None = None  # of a call's traffic

    @property
    def bind(self) -> Bind:
        return self.function if self.prepares else partial(partial, self.function)

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.backend, self.variant]))


@dataclass(frozen=True)
class Problem:
    operands: Given | Seeded
    candidates: Sequence[Candidate]
    bytes: int | None  # compulsory; None asks for an estimate
    flops: int | None
    left_out: Mapping[str, str] = field(default_factory=dict)  # candidates, with the reason
    warnings: Sequence[Caveat] = ()
    achievable_gbps: float | None = None  # by default, a copy's
    is_product: bool = False  # so that its candidates differ widely in time and in memory
    is_judged_by_flops: bool = False  # too, and not by bytes alone
    held_bytes: int = 0  # of weights that are no operands


@dataclass(frozen=True)
class Case:
    """The op's name holds all else that tells cases apart, so that rows never collide."""

    workload: str  # the module whose `problem` makes it; most import torch
    op: str
    dtype: str
    shape: tuple[int, ...]
    set_bytes: int  # that one call touches
    set_room: int  # the memory that each set of operands takes
    spare_bytes: int = 0  # for the originals, the check and the reference's temporaries
    variants: tuple[str, ...] = ()  # ours; none means the planner's choice
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    title: str = ""

    def __str__(self) -> str:
        return self.title or f"{self.op} of {shape_text(self.shape)} {self.dtype}"

    def is_profiled(self, backend: str) -> bool:
        return backend not in self.options.get("too_many_launches", ())

    def memory_needed(self, device: Device, timers: Iterable[str] = _core.TIMERS) -> int:
        benches = (Bench(device, timer, self.set_bytes) for timer in timers)
        return self.spare_bytes + max(b.sets * self.set_room + b.flush_bytes for b in benches)

    def problem(self, device: Device, backends: Collection[str]) -> Problem:
        """It may hold candidates of other back ends too."""
        workload = importlib.import_module(f"{__package__}.{self.workload}")
        made: Problem = workload.problem(self, device, backends)
        return made


@dataclass
class Plans:
    """What our planner makes of a case."""

    bytes: int
    flops: int
    variants: dict[str, str | None]  # each `variant=` to try, by the name of what it would run
    left_out: dict[str, str]


def plans_for(case: Case, describe: Describe, may_fall_back: bool = True) -> Plans:
    try:
        usual = describe(variant=None)
    except ValueError as error:
        raise BadInput(f"{case}: {first_line(error)}") from None
    plans = Plans(usual["bytes"], usual["flops"], {}, {})
    if not case.variants:
        plans.variants[usual["variant"]] = None
    for named in case.variants:
        try:
            planned = describe(variant=named)["variant"]
        except (TypeError, ValueError) as error:
            plans.left_out[f"membench {named}"] = first_line(error)
            continue
        if re.match(rf"{re.escape(named)}($|[:/])", planned):  # the planner may have added a tiling
            plans.variants[named] = named
        elif may_fall_back or planned.split(":")[0] == named.split(":")[0]:
            plans.variants.setdefault(planned, named)
        else:
            plans.left_out[f"membench {named}"] = f"on this shape it falls back to {planned}"
    return plans
