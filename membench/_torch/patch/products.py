"""Linear layers, by our kernels where those are faster. Otherwise the module itself is called."""

from typing import Any

import torch
from torch import Tensor

from membench import _core
from membench._torch.operators.products import as_factor
from membench._torch.patch.calls import NARROW, context, product_dtype
from membench._torch.patch.kinds import plain_kind

FEW_ROWS = 16
# Our call costs the host more than torch's, which only a long product pays back. cuBLAS is several
# times slower if rows are no multiple of 16 bytes.
_LEAST_FLOPS, _LEAST_MISALIGNED_FLOPS = 2**36, 2**32
_IS_BUILT_FOR_HOPPER = "sm_90a" in _core.build_facts()["architectures"].split()
_ops = torch.ops.membench


def factor_of(linear: Any) -> Tensor | None:
    """Its weight as (inputs, outputs), if the module need not be called."""
    kind = plain_kind(linear)
    return linear.weight.T if kind == "linear" else linear.weight if kind == "conv1d" else None


def can_multiply(x: Tensor, b: Tensor | None) -> bool:
    """In 16 bits. Where torch would refuse the operands, it is left to say why."""
    if b is None or b.device != x.device or b.shape[0] != x.shape[-1]:
        return False
    is_cast = torch.is_autocast_enabled(x.device.type) and b.dtype != torch.float64
    return product_dtype(x) in NARROW and (is_cast or b.dtype == x.dtype)


def is_hopper(device: torch.device) -> bool:
    return _IS_BUILT_FOR_HOPPER and torch.cuda.get_device_capability(device) == (9, 0)


def _is_ours_faster(x: Tensor, b: Tensor) -> bool:
    flops = 2 * x.numel() * b.shape[1]
    if (b.shape[0] % 8 or b.shape[1] % 8) and flops >= _LEAST_MISALIGNED_FLOPS:
        return is_hopper(x.device)
    if torch.compiler.is_compiling():
        return False
    streams = context.is_captured and x.numel() <= FEW_ROWS * x.shape[-1]
    return context.is_trial or ((streams or flops >= _LEAST_FLOPS) and is_hopper(x.device))


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return _ops.matmul.default(as_factor(a), as_factor(b), bias)  # type: ignore[no-any-return]


def faster_product(x: Tensor, linear: Any) -> Tensor | None:
    b: Any = factor_of(linear)
    if not (can_multiply(x, b) and _is_ours_faster(x, b)):
        return None
    dtype, bias = product_dtype(x), linear.bias
    return product(x.to(dtype), b.to(dtype), None if bias is None else bias.to(dtype))


def project(x: Tensor, linear: Any) -> Any:
    """What that module makes of x."""
    y = faster_product(x, linear)
    return linear(x) if y is None else y
