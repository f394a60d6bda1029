"""Under autocast, an operator takes the dtype that torch's own takes on a GPU."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch

from membench import _core
from membench._torch.operators.row import Row

_ELIGIBLE = (torch.float32, torch.float16, torch.bfloat16)
_Choice = Callable[[str, tuple[Any, ...]], torch.dtype]  # from a kind of device and the arguments


def _is_eligible(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in _ELIGIBLE


def dtype_for(row: Row, device: str, args: tuple[Any, ...]) -> torch.dtype:
    if row.name in _core.PRODUCT_OPS:
        return torch.get_autocast_dtype(device)
    dtypes: list[torch.dtype] = [value.dtype for value in args if _is_eligible(value)]
    if row.facts["autocasts_to_float32"] or not dtypes:
        return torch.float32
    return reduce(torch.promote_types, dtypes)


def _kernel(choose: _Choice, operator: Callable[..., Any], device: str) -> Callable[..., Any]:
    key = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, f"Autocast{device.upper()}"))

    def kernel(*args: Any, **options: Any) -> Any:
        dtype = choose(device, args)
        if options.get("constant_b") and args[1].dtype != dtype:
            options["constant_b"] = False  # the kernel before ours writes the cast copy
        with torch._C._ExcludeDispatchKeyGuard(key):
            return operator(*(x.to(dtype) if _is_eligible(x) else x for x in args), **options)

    return kernel


def follow_autocast(library: torch.library.Library, name: str, choose: _Choice) -> None:
    operator = getattr(torch.ops.membench, name).default
    for device in ("cpu", "cuda"):
        library.impl(name, _kernel(choose, operator, device), f"Autocast{device.upper()}")
