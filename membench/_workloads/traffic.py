"""Counts the bytes and FLOPs of a chain of torch ops: each reads inputs and writes outputs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from membench._check.trees import flattened
from membench._torch.modes import OpMode


class _Tally(OpMode):
    total = flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if count := flop_registry.get(func.overloadpacket):
            with suppress(AssertionError):  # it cannot count attention with grouped heads
                self.flops += count(*args, **(kwargs or {}), out_val=result)
        if not func.is_view:
            tensors = [leaf for leaf in flattened((args, kwargs, result)) if torch.is_tensor(leaf)]
            # One op reads a tensor once, however often it is named; in place, it also writes it.
            read = {id(tensor): tensor.nbytes for tensor in tensors if tensor is not result}
            written = result.nbytes if torch.is_tensor(result) else 0
            in_place = any(result is argument for argument in args)
            self.total += sum(read.values()) + written * (1 + in_place)
        return result


def modelled_bytes(call: Callable[[], object]) -> int:
    tally = _Tally()
    with tally:
        call()
    return tally.total


def counted_flops(call: Callable[[], Any]) -> tuple[int, Any]:
    """Those of its products, convolutions and attention; and its result."""
    with _Tally() as tally:
        result = call()
    return tally.flops, result
