"""Attention of one query for each head, over a cache with fewer heads."""

from collections.abc import Collection
from functools import partial

import torch
from torch import Tensor

from membench import _core
from membench._machine.devices import Device
from membench._workloads.attention import cudnn, flash
from membench._workloads.problem import Case, Problem, plans_for
from membench._workloads.suites.decode import KEY_HEADS
from membench._workloads.tensors import normal_draws, problem_of, variants_of, widened


def by_formula(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    grouped = q.reshape(*k.shape[:2], -1, q.shape[-1]) * q.shape[-1] ** -0.5
    return (torch.softmax(grouped @ k.mT, -1) @ v).view(q.shape)


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    draw, (batch, heads, keys, dim) = normal_draws(case, device), case.shape
    operands = draw(batch, heads, 1, dim), *(draw(batch, KEY_HEADS, keys, dim) for _ in "kv")
    plans = plans_for(case, partial(_core.describe, "attention", *operands))
    functions = variants_of(_core.attention, plans)
    functions |= {"flash": partial(flash, False, 0.0), "cudnn": partial(cudnn, False, 0.0)}
    reference = widened(by_formula)
    return problem_of(operands, reference, functions, plans, device, backends, is_product=True)
