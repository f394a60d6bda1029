"""Inputs that a problem does not make itself, and on which a right candidate is still right."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor

from membench._check.trees import flattened, substitute

Inputs = tuple[Any, ...]
Change = Callable[[Tensor], Tensor]

_LARGE = 200, 16  # past where exp overflows, in float32 and in float16


def mapped(inputs: Inputs, change: Change) -> Inputs:
    """torch's and NumPy's arrays."""
    made: dict[int, Any] = {}
    for leaf in flattened(inputs):
        if isinstance(leaf, Tensor):
            made[id(leaf)] = change(leaf)
        elif isinstance(leaf, numpy.ndarray) and leaf.dtype.kind in "fiub":
            made[id(leaf)] = change(torch.from_numpy(leaf.copy(order="K"))).numpy()
    return substitute(inputs, made)  # type: ignore[no-any-return]


def _is_smooth(x: Tensor) -> bool:
    """Unlike a mask, labels, indices or a setting."""
    return x.is_floating_point() and x.numel() > 1 and bool(x.frac().nan_to_num_().any())


def _signed(x: Tensor) -> Tensor:
    """Zeros stay, and so do symmetry and order."""
    if not _is_smooth(x) or x.min() < 0:
        return x
    is_zero = x == 0
    middle = x.sum(dtype=torch.float32) / (x.numel() - int(is_zero.count_nonzero()))
    return (x - middle).mul_(2).masked_fill_(is_zero, 0)


def _scaled(factor: float, x: Tensor) -> Tensor:
    return x * factor if _is_smooth(x) else x


def _tiny(x: Tensor) -> Tensor:
    return _scaled(2**-9 if x.dtype == torch.float16 else 2**-20, x)


def _with_zeros(x: Tensor) -> Tensor:
    return x.index_fill(0, x.new_zeros(1, dtype=torch.long), 0) if _is_smooth(x) else x


def _offset(x: Tensor) -> Tensor:
    if not x.is_contiguous():
        return x
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def versions(kind: str, make: Callable[[], Inputs]) -> Iterator[Inputs]:
    """The hardest first. A reference that needs positive values gets to a later one."""
    single: dict[str, list[Change]] = {
        "signed": [_signed],
        "zeros": [_with_zeros],
        "offset": [_offset],
    }
    steps = [single.get(kind, [])]
    if kind in ("large", "tiny"):
        scales: list[Change] = [partial(_scaled, f) for f in _LARGE] if kind == "large" else [_tiny]
        steps = [[*first, scale] for scale in scales for first in ([_signed], [])]
    for changes in steps:
        inputs = make()
        for change in changes:
            inputs = mapped(inputs, change)
        yield inputs
