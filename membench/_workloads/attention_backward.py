"""Attention's backward pass alone. Each back end has made its own forward pass beforehand."""

import math
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from membench import _core
from membench._check.expectation import Function
from membench._machine.devices import Device
from membench._workloads.near_rule import NearRule
from membench._workloads.problem import Case, Problem, plans_for
from membench._workloads.tensors import RTOL, normal_draws, problem_of, variants_of

_aten = torch.ops.aten
_SCORES_AT_ONCE = 2**25


def _exact(causal: bool, *operands: Tensor) -> list[Tensor]:
    """In float32, a head and some of its queries at a time."""
    q, k, v, grad = (x.flatten(0, 1) for x in operands)
    gradients = [torch.zeros_like(x, dtype=torch.float32) for x in (q, k, v)]
    rows = max(1, _SCORES_AT_ONCE // q.shape[1])
    for head, row in ((h, r) for h in range(len(q)) for r in range(0, q.shape[1], rows)):
        places: tuple[Any, ...] = (head, slice(row, row + rows)), head, head
        own = [x[at].float().requires_grad_() for x, at in zip((q, k, v), places, strict=True)]
        with torch.enable_grad():
            scores = own[0] * q.shape[-1] ** -0.5 @ own[1].T
            if causal:
                scores = scores + torch.full_like(scores, -math.inf).triu_(row + 1)
            found = torch.autograd.grad(scores.softmax(-1) @ own[2], own, grad[places[0]].float())
        for total, at, part in zip(gradients, places, found, strict=True):
            total[at] += part
    return [x.view(operands[0].shape) for x in gradients]


def _rivals(
    causal: bool, backends: Collection[str], *qkv: Tensor
) -> Iterator[tuple[str, Function]]:
    if "flash" in backends:
        *saved, seed, offset, _ = _aten._scaled_dot_product_flash_attention(*qkv, 0.0, causal)
        flash = _aten._scaled_dot_product_flash_attention_backward.default
        yield "flash", lambda q, k, v, grad: flash(grad, q, k, v, *saved, 0.0, causal, seed, offset)
    if "cudnn" in backends:
        kept = _aten._scaled_dot_product_cudnn_attention(*qkv, None, True, 0.0, causal)
        cudnn = _aten._scaled_dot_product_cudnn_attention_backward.default
        rest = *kept[:2], *kept[6:8], None, *kept[2:6], 0.0, causal
        yield "cudnn", lambda q, k, v, grad: cudnn(grad, q, k, v, *rest)


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    draw, causal = normal_draws(case, device), "causal" in case.op
    operands = [draw(case.shape) for _ in range(4)]
    result, *saved = _core._attention_saving(*operands[:3], causal=causal)

    def through(
        op: Function, q: Tensor, k: Tensor, v: Tensor, grad: Tensor, **options: str
    ) -> object:
        return op(q, k, v, None, result, grad, *saved, causal, **options)

    def gradients(*arguments: object, **options: str) -> object:
        return _core._attention_backward(*arguments, **options)[:3]

    describe: Function = partial(through, partial(_core.describe, "_attention_backward"), *operands)
    plans = plans_for(case, describe, may_fall_back=False)
    functions = variants_of(partial(through, gradients), plans)
    functions |= dict(_rivals(causal, backends, *operands[:3]))
    rule = NearRule(partial(_exact, causal, *operands), result, RTOL[case.dtype])
    return problem_of(
        operands, rule.reference, functions, plans, device, backends, rule, is_product=True
    )
