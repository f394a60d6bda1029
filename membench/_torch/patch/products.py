"""Linear layers, by our kernels where those are faster. Otherwise the module itself is called."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from membench._torch.operators.products import as_factor
from membench._torch.patch.calls import NARROW, context, product_dtype
from membench._torch.patch.kinds import plain_kind

FEW_ROWS = 16
# Our call costs the host more than torch's, which only a long product pays back. cuBLAS is several
# times slower if rows are no multiple of 16 bytes.
_LEAST_FLOPS, _LEAST_MISALIGNED_FLOPS = 2**36, 2**32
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


def _is_hopper(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) == (9, 0)


def _is_ours_faster(x: Tensor, factors: Sequence[Any]) -> bool:
    if not all(can_multiply(x, b) for b in factors):
        return False
    columns = sum(b.shape[1] for b in factors)
    flops = 2 * x.numel() * columns
    if (columns % 8 or x.shape[-1] % 8) and flops >= _LEAST_MISALIGNED_FLOPS:
        return _is_hopper(x.device)
    if torch.compiler.is_compiling():
        return False
    streams = context.is_captured and x.numel() <= FEW_ROWS * x.shape[-1]
    return context.is_trial or ((streams or flops >= _LEAST_FLOPS) and _is_hopper(x.device))


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    return _ops.matmul.default(as_factor(a), as_factor(b), bias)  # type: ignore[no-any-return]


def _rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


class _SharedInput(Function):
    """Several products of one input, whose gradient they add up as they go."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(x if any(ctx.needs_input_grad[1:]) else None, *weights)
        return tuple(product(x, weight.T) for weight in weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        wants_x, *wants = ctx.needs_input_grad
        rows, of_x = [as_factor(_rows(grad)) for grad in grads], None
        with torch._C._DisableAutocast():
            if wants_x:
                total = product(rows[0], weights[0])
                for grad, weight in zip(rows[1:], weights[1:], strict=True):
                    _ops._matmul_into.default([total], grad, as_factor(weight), accumulate=True)
                of_x = total.view(*grads[0].shape[:-1], -1)
            pairs = zip(rows, wants, strict=True)
            return of_x, *(product(g.T, _rows(x)) if is_wanted else None for g, is_wanted in pairs)


class _GatedInput(Function):
    """A product of swiglu(gate, up). Making that again spares a fifth of a layer's memory."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up, weight)
        return product(_ops.swiglu.default(gate, up), weight.T)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        gate, up, weight = ctx.saved_tensors
        of_weight = None
        with torch._C._DisableAutocast():
            if ctx.needs_input_grad[2]:
                of_weight = product(_rows(grad).T, _rows(_ops.swiglu.default(gate, up)))
            return *_ops._swiglu_backward.default(gate, up, product(grad, weight)), of_weight


def faster_products(x: Tensor, *linears: Any) -> Sequence[Tensor] | None:
    factors: list[Any] = [factor_of(linear) for linear in linears]
    if not _is_ours_faster(x, factors):
        return None
    dtype, biases = product_dtype(x), [linear.bias for linear in linears]
    x, factors = x.to(dtype), [b.to(dtype) for b in factors]
    if len(linears) == 1 or torch.compiler.is_compiling() or any(b is not None for b in biases):
        cast = [None if bias is None else bias.to(dtype) for bias in biases]
        return [product(x, b, bias) for b, bias in zip(factors, cast, strict=True)]
    return _SharedInput.apply(x, *(b.T for b in factors))  # type: ignore[no-any-return, no-untyped-call]


def project(x: Tensor, *linears: Any) -> Sequence[Tensor]:
    """What each of those modules makes of x."""
    return faster_products(x, *linears) or [linear(x) for linear in linears]


def project_gated(gate: Tensor, up: Tensor, linear: Any) -> Tensor:
    b: Any = factor_of(linear)
    if not torch.compiler.is_compiling() and _is_ours_faster(gate, [b]) and linear.bias is None:
        dtype = product_dtype(gate)
        return _GatedInput.apply(gate.to(dtype), up.to(dtype), b.to(dtype).T)  # type: ignore[no-any-return, no-untyped-call]
    return project(_ops.swiglu.default(gate, up), linear)[0]
