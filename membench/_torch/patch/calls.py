"""What every swap asks of a call. A swap that cannot serve one returns the reason, as a string,
before it has changed anything."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.nn import Module

from membench._base.interop import dtype_name
from membench._torch.patch.kinds import TALLY, is_ordinary

KERNELS_RUN_ON = "cuda"
NARROW = (torch.float16, torch.bfloat16)
SERVED = ""  # in a tally, whose other keys are reasons
Swap = Callable[..., Any]


class _Context(threading.local):
    is_trial = False  # so that even a small call takes every path that a large one would
    is_piecemeal = False  # so that a layer calls its parts, even if it need not
    is_captured = False  # so that the host's time does not matter
    heads: list[Any] | None = None  # of a call that has labels
    generation: Any = None


context = _Context()


@contextmanager
def within(**values: Any) -> Iterator[None]:
    before = {name: getattr(context, name) for name in values}
    vars(context).update(values)
    try:
        yield
    finally:
        vars(context).update(before)


def count(module: Module, reason: str) -> None:
    """Not under torch.compile, which would compile again for each count, nor after an undo."""
    if not torch.compiler.is_compiling() and TALLY in module.__dict__:
        module.__dict__[TALLY][reason] += 1


def is_transformed() -> bool:
    """An exported program should need no membench, and torch.func cannot follow our ops."""
    if torch.compiler.is_compiling():
        return torch.compiler._is_exporting_flag  # dynamo takes is_exporting() to be always true
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def _why_unserved(x: Any) -> str | None:
    if not is_ordinary(x) or x.is_nested:
        return "its input is no plain tensor"
    if x.device.type != KERNELS_RUN_ON:
        return "it is on the host" if x.is_cpu else f"it is on {x.device.type}"
    if x.dtype != torch.float32 and x.dtype not in NARROW:
        return f"it is in {dtype_name(x.dtype)}"
    if x.numel() == 0:
        return "its input is empty"
    return "it is being traced, or under torch.func" if is_transformed() else None


def with_own_code(wrapper: Swap) -> Swap:
    """torch.compile keeps only a few versions of each code object, which closures share."""
    wrapper.__code__ = wrapper.__code__.replace(co_qualname=wrapper.__qualname__)
    return wrapper


def screened(swap: Swap) -> Swap:
    """For a swap whose first argument is the module's input."""

    @with_own_code
    @wraps(swap)
    def screen(module: Module, *args: Any, **options: Any) -> Any:
        if not args and "hidden_states" not in options:
            return "its input is given by keyword"
        args = args or (options.pop("hidden_states"),)
        result = _why_unserved(args[0]) or swap(module, *args, **options)
        if not isinstance(result, str):
            count(module, SERVED)
        return result

    return screen


def product_dtype(x: Tensor) -> torch.dtype:
    """That of a linear layer's result."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
