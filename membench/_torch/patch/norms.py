"""Norms, alone or with the residual sum before them. Each keeps its module's dtypes."""

from typing import Any

import torch
from torch import Tensor

from membench._torch.patch.calls import SERVED, count, screened
from membench._torch.patch.kinds import is_ordinary, is_swapped, plain_kind

_ops = torch.ops.membench


def _why_unfit(x: Tensor, shape: tuple[int, ...], *rows: Tensor | None) -> str | None:
    if x.shape[x.ndim - len(shape) :] != shape:
        return "its input has another shape"
    for row in rows:
        if row is not None and not (is_ordinary(row) and row.device == x.device):
            return "its weights are no plain tensors on its input's device"
    return None


def _flat(row: Tensor | None) -> Tensor | None:
    return None if row is None else row.flatten().contiguous()


def _normed(operator: Any, x: Tensor, shape: tuple[int, ...], *rows: Any, eps: float) -> Any:
    if reason := _why_unfit(x, shape, *rows):
        return reason
    if len(shape) == 1:
        return operator(x.contiguous(), *map(_flat, rows), eps)
    return operator(x.flatten(-len(shape)).contiguous(), *map(_flat, rows), eps).view(x.shape)


@screened
def layer_norm(norm: Any, x: Tensor) -> Any:
    weight = norm.weight
    is_cast = torch.is_autocast_enabled(x.device.type)
    if weight is not None and weight.dtype != x.dtype and not is_cast:
        return "its weights have another dtype"
    shape = tuple(norm.normalized_shape)
    return _normed(_ops.layer_norm.default, x, shape, weight, norm.bias, eps=norm.eps)


@screened
def rms_norm(norm: Any, x: Tensor) -> Any:
    if norm.weight is not None and norm.weight.dtype != x.dtype:
        return "its weights have another dtype"
    eps = torch.finfo(torch.float32).eps if norm.eps is None else norm.eps
    return _normed(_ops.rms_norm.default, x, tuple(norm.normalized_shape), norm.weight, eps=eps)


@screened
def llama_norm(norm: Any, x: Tensor) -> Any:
    dtype = torch.promote_types(x.dtype, norm.weight.dtype)
    if dtype == torch.float64:
        return "it is in float64"
    shape, weight = tuple(norm.weight.shape), norm.weight.to(dtype)
    return _normed(_ops.rms_norm.default, x.to(dtype), shape, weight, eps=norm.variance_epsilon)


def add_and_norm(norm: Any, x: Tensor, residual: Tensor) -> Any:
    """The normed sum, and the sum. With mixed dtypes, one kernel would need a cast before it."""
    kind = plain_kind(norm) if is_swapped(norm) else None
    rows = [norm.weight] if kind == "llama norm" else []
    if kind == "layer norm" and not torch.is_autocast_enabled(x.device.type):
        rows = [norm.weight, norm.bias]
    if not rows or any(y is None or y.dtype != x.dtype for y in (residual, *rows)):
        total = residual + x
        return norm(total), total
    count(norm, SERVED)
    operands = x.contiguous(), residual.contiguous(), *rows
    if kind == "llama norm":
        return _ops.add_rms_norm.default(*operands, norm.variance_epsilon)
    return _ops.add_layer_norm.default(*operands, norm.eps)
