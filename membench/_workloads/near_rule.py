"""Judges results that a candidate makes from more than its operands, so that they cannot vary."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from membench._record.row import Correctness


class NearRule:
    """A row may be `rtol` of its length from the exact one. Its terms may have cancelled, so it
    counts as at least as long as the average row, and as the average row at its position."""

    def __init__(self, exact: Callable[[], Sequence[Tensor]], like: Tensor, rtol: float) -> None:
        self._find, self._dtype, self._rtol = exact, like.dtype, rtol

    @cached_property
    def _exact(self) -> Sequence[Tensor]:
        return self._find()

    def reference(self, *_: Tensor) -> tuple[Tensor, ...]:
        return tuple(x.to(self._dtype, copy=True) for x in self._exact)

    def __call__(self, results: Any) -> Correctness:
        got = tree_leaves(results)
        if [(x.shape, x.dtype) for x in got] != [(x.shape, self._dtype) for x in self._exact]:
            return Correctness(True, False, fault="its results have other shapes or dtypes")
        wrong, largest, worst = 0, 0.0, 0.0
        for found, exact in zip(got, self._exact, strict=True):
            error, lengths = found - exact, exact.norm(dim=-1)
            usual = lengths.view(-1, lengths.shape[-1]).mean(0).clamp(min=lengths.mean())
            relative = error.norm(dim=-1) / torch.maximum(lengths, usual)
            wrong += int((~(relative <= self._rtol)).sum())
            largest, worst = (
                max(largest, float(error.abs().max())),
                max(worst, float(relative.max())),
            )
        fault = f"{wrong:,} rows differ, by up to {worst:.3g} of their length" if wrong else None
        return Correctness(True, not wrong, largest, worst, fault)
