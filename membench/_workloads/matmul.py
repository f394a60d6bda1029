"""Matrix products as torch does them, through cuBLAS. Every back end allocates its output."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from membench import _core
from membench._check.expectation import Function
from membench._machine.devices import Device
from membench._workloads.problem import Case, Problem, plans_for
from membench._workloads.tensors import (
    normal_draws,
    problem_of,
    variants_of,
    widened,
)

_SEQ, _DIM = 2048, 128  # qkv's, or their largest divisors that the shape allows
_OPTIONS = {"matmul_tf32": {"tf32": True}, "linear_constant": {"constant_b": True}}


def linear_operands(draw: Callable[..., Tensor], outputs: int, inputs: int) -> list[Tensor]:
    """A weight that keeps its input's scale, and a bias."""
    return [draw(outputs, inputs).mul_(inputs**-0.5), draw(outputs)]


def split_heads(x: Tensor, parts: int, heads: int) -> Tensor:
    """From (batch, seq, width) to a view of (parts, batch, heads, seq, dim)."""
    return x.view(*x.shape[:2], parts, heads, -1).permute(2, 0, 3, 1, 4)


def _as_linear(op: Function, activation: str | None = None) -> Function:
    def call(x: Tensor, weight: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
        return op(x, weight.T, bias, activation, **options)

    return call


def _linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(functional.linear(x, weight, bias))


def _two_kernels(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    product = _core.matmul(x, weight.T)
    return _core.bias_gelu(product, bias, out=product)


def _one_product(linear: Function, heads: int, *operands: Tensor) -> tuple[Tensor, ...]:
    return split_heads(linear(*operands), 3, heads).contiguous().unbind()


def _three_linears(heads: int, x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    layers = zip(weight.chunk(3), bias.chunk(3), strict=True)
    return tuple(
        split_heads(functional.linear(x, *layer), 1, heads)[0].contiguous() for layer in layers
    )


def _turned_first(op: Function) -> Function:
    return lambda a, b, **options: op(a.T, b, **options)


def _in_tf32(a: Tensor, b: Tensor) -> Tensor:
    flags = torch.backends.cuda.matmul
    before, flags.fp32_precision = flags.fp32_precision, "tf32"
    try:
        return a @ b
    finally:
        flags.fp32_precision = before


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    draw, (m, n, k) = normal_draws(case, device), case.shape
    is_linear = case.op in ("linear", "linear_constant", "linear_gelu", "qkv")
    operands = [draw(k, m) if case.op == "linear_dw" else draw(m, k)]
    operands += linear_operands(draw, n, k) if is_linear else [draw(k, n)]
    options = _OPTIONS.get(case.op, {})
    ours: Function = partial(_core.matmul, **options)
    describe: Function = partial(_core.describe, "matmul", **options)
    rivals: dict[str, Function] = {"torch": torch.matmul}
    if case.op in ("linear", "linear_constant"):
        del operands[-1]
        ours, describe, rivals["torch"] = _as_linear(ours), _as_linear(describe), functional.linear
    elif case.op == "linear_gelu":
        ours, describe = _as_linear(ours, "gelu"), _as_linear(describe, "gelu")
        rivals = {"torch": _linear_gelu, "separate": _two_kernels}
    elif case.op == "linear_dw":
        ours, describe, rivals["torch"] = map(_turned_first, (ours, describe, torch.matmul))
    reference = widened(rivals["torch"])
    baseline = _in_tf32 if case.op == "matmul_tf32" else None
    rivals["torch"] = baseline or rivals["torch"]
    if case.op == "qkv":
        operands[0] = operands[0].view(-1, math.gcd(m, _SEQ), k)
        heads = n // 3 // math.gcd(n // 3, _DIM)
        ours, describe = (
            partial(_core.qkv, heads=heads),
            partial(_core.describe, "qkv", heads=heads),
        )
        reference = partial(_one_product, widened(functional.linear), heads)
        rivals = {
            "torch three_linears": partial(_three_linears, heads),
            "torch one_linear": partial(_one_product, functional.linear, heads),
            "separate": partial(_one_product, _as_linear(_core.matmul), heads),
        }
    plans = plans_for(case, partial(describe, *operands), may_fall_back=False)
    functions = variants_of(ours, plans) | rivals
    facts: dict[str, Any] = {"baseline": baseline, "is_product": True}
    return problem_of(operands, reference, functions, plans, device, backends, **facts)
