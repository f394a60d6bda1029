"""Attention as torch can do it. Every back end allocates its output."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from membench import _core
from membench._base.units import bytes_text
from membench._check.expectation import Function
from membench._machine.devices import Device
from membench._record.warnings import caveat
from membench._workloads.attention_rule import AttentionRule
from membench._workloads.problem import Case, Problem, plans_for
from membench._workloads.tensors import (
    RTOL,
    normal_draws,
    problem_of,
    variants_of,
)

_DROPOUT = 0.1
_BY_STATISTICS = caveat(
    "dropout", "each back end draws its own mask, so mean and variance were checked"
)
_SCORE_COPIES = 3  # a step's input and output, dropout's mask, and room for the allocator


# What scaled_dot_product_attention calls. Choosing through sdpa_kernel would cost the host 20 us.
def flash(causal: bool, dropout: float, *operands: Tensor) -> Any:
    return torch.ops.aten._scaled_dot_product_flash_attention.default(*operands, dropout, causal)[0]


def cudnn(causal: bool, dropout: float, *operands: Tensor) -> Any:
    attend = torch.ops.aten._scaled_dot_product_cudnn_attention.default
    return attend(*operands, None, False, dropout, causal)[0]


def _unfused(model: Tensor, causal: bool, dropout: float) -> Function:
    seq = model.shape[2]
    future = model.new_ones(seq, seq, dtype=torch.bool).triu_(1) if causal else None

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        weights = torch.bmm(q.flatten(0, 1) * q.shape[-1] ** -0.5, k.flatten(0, 1).mT)
        if future is not None:
            weights.masked_fill_(future, -math.inf)
        weights = weights.softmax(-1)
        if dropout:
            weights = functional.dropout(weights, dropout)
        return torch.bmm(weights, v.flatten(0, 1)).view(q.shape)

    return attend


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    draw = normal_draws(case, device)
    q, k, v = (draw(case.shape) for _ in "qkv")
    causal, dropout = "causal" in case.op, _DROPOUT * ("dropout" in case.op)
    describe = partial(_core.describe, "attention", q, k, v, causal=causal, dropout=dropout)
    plans = plans_for(case, describe, may_fall_back=False)
    functions = variants_of(partial(_core.attention, causal=causal, dropout=dropout), plans)
    functions["flash"] = partial(flash, causal, dropout)
    functions["cudnn"] = partial(cudnn, causal, dropout)
    if "unfused" in backends:
        needed = _SCORE_COPIES * q.nbytes // q.shape[3] * q.shape[2]
        free = max(0, _core.free_bytes(device.index) - case.memory_needed(device))
        if needed <= free:
            functions["unfused"] = _unfused(q, causal, dropout)
        else:
            plans.left_out["unfused"] = (
                f"its seq x seq matrices need {bytes_text(needed)}, and {bytes_text(free)} are free"
            )
    # The unfused chain rounds its scores, and a score of 8 is then 3% off in its weight.
    rule = AttentionRule(q, k, v, causal, dropout, 2 * RTOL[case.dtype])
    facts: dict[str, Any] = {"is_product": True, "warnings": [_BY_STATISTICS] * bool(dropout)}
    return problem_of((q, k, v), rule.reference, functions, plans, device, backends, rule, **facts)
