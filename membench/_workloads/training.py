"""A step of each op that trains: its results, and then the gradients of its inputs."""

import importlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from membench import _core
from membench._check.expectation import Function
from membench._machine.devices import Device
from membench._torch.operators.linear_loss import linear_cross_entropy
from membench._torch.operators.row import ROWS
from membench._workloads.problem import Case, Plans, Problem
from membench._workloads.rowwise import IN_TORCH, operands_by_role
from membench._workloads.suites.training import HEADS, KEY_HEADS
from membench._workloads.tensors import compiled, normal_draws, problem_of, widened


def _rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
    halves = ((x, *x.chunk(2, -1)) for x in (q, k))
    return tuple(x * cos[:, None] + torch.cat([-b, a], -1) * sin[:, None] for x, a, b in halves)


def _loss(logits: Tensor, target: Tensor) -> Tensor:
    """In float32, as transformers takes it."""
    return functional.cross_entropy(
        logits.to(torch.promote_types(logits.dtype, torch.float32)), target
    )


_IN_TORCH: dict[str, Function] = {op: own for op, (own, _) in IN_TORCH.items()} | {
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "geglu": lambda gate, up: functional.gelu(gate, approximate="tanh") * up,  # Liger's one form
    "rope": _rope,
    "cross_entropy": _loss,
    "linear_cross_entropy": lambda x, weight, target: _loss(x @ weight.T, target),
}
_IN_LIGER: dict[str, tuple[Any, ...]] = {  # a function's name, and its last arguments
    "layer_norm": ("layer_norm", 1e-5),
    "rms_norm": ("rms_norm", 1e-6),
    "add_rms_norm": ("fused_add_rms_norm", 1e-6),
    "linear_cross_entropy": ("fused_linear_cross_entropy",),
    **{op: (op,) for op in ("softmax", "swiglu", "geglu", "rope", "cross_entropy")},
}


def _liger(op: str, backends: Collection[str]) -> dict[str, Function]:
    if "liger" not in backends or op not in _IN_LIGER:
        return {}
    name, *last = _IN_LIGER[op]
    function = getattr(
        importlib.import_module("liger_kernel.transformers.functional"), f"liger_{name}"
    )
    return {"liger": lambda *inputs: function(*inputs, *last)}


def _operands(op: str, case: Case, draw: Callable[..., Tensor]) -> tuple[list[Tensor], ...]:
    """The inputs that get gradients, the other inputs, and the results' gradients."""
    rows, columns, *width = case.shape
    if op.endswith("cross_entropy"):
        inputs = (
            [draw(rows, *width), draw(columns, *width) / width[0] ** 0.5]
            if width
            else [draw(rows, columns)]
        )
        target = (draw(rows, dtype=torch.float32).erf() / 2 + 0.5).mul(columns - 1).round().long()
        return inputs, [target], [draw((), dtype=torch.float32).fill_(1)]
    if op == "rope":  # laid out as a Linear leaves them
        q, k, *grads = (
            draw(1, rows, n, columns // HEADS).transpose(1, 2) for n in (HEADS, KEY_HEADS) * 2
        )
        angles = draw(1, rows, columns // HEADS // 2).repeat(1, 1, 2)
        return [q, k], [angles.cos(), angles.sin()], grads
    grads = [draw(case.shape) for _ in range(_core.ALL_OPS[op]["output_count"])]
    return operands_by_role(op, case.shape, draw), [], grads


def _step(function: Function, smooth: int, inputs: int, *operands: Tensor) -> tuple[Tensor, ...]:
    tracked = [x.detach().requires_grad_() for x in operands[:smooth]]
    results = function(*tracked, *operands[smooth:inputs])
    results = results if isinstance(results, tuple) else (results,)
    grads = torch.autograd.grad(results, tracked, operands[inputs:])
    return *(result.detach() for result in results), *grads


def _plans(op: str, inputs: Sequence[Tensor], grads: Sequence[Tensor]) -> Plans:
    if op not in ROWS:
        x, weight, target = inputs
        moved = 2 * (x.nbytes + weight.nbytes) + target.nbytes
        return Plans(moved, 6 * len(x) * weight.numel(), {}, {})
    backward = ROWS[ROWS[op].facts["backward"] or ""]
    known = dict(zip(ROWS[op].inputs, inputs, strict=True), result=inputs[0])
    known.update(zip(("grad", "second_grad"), grads, strict=False))
    both = (
        _core.describe(op, *inputs),
        _core.describe(backward.name, *map(known.get, backward.inputs)),
    )
    return Plans(sum(one["bytes"] for one in both), sum(one["flops"] for one in both), {}, {})


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    op = case.op.removesuffix("+backward")
    smooth, others, grads = _operands(op, case, normal_draws(case, device))
    inputs, is_product = smooth + others, op == "linear_cross_entropy"
    ours: Function = linear_cross_entropy if is_product else getattr(_core, op)
    forwards = {
        "membench": partial(ours, approximate="tanh") if op == "geglu" else ours,
        "torch": _IN_TORCH[op],
    }
    forwards |= compiled(_IN_TORCH[op], backends) | _liger(op, backends)
    steps: dict[str, Function] = {
        name: partial(_step, function, len(smooth), len(inputs))
        for name, function in forwards.items()
    }
    made = problem_of(
        inputs + grads,
        widened(steps["torch"]),
        steps,
        _plans(op, inputs, grads),
        device,
        backends,
        # One tolerance would not see a loss's small gradients, beside its targets' large ones.
        baseline=steps["torch"] if op.endswith("cross_entropy") else None,
        is_product=is_product,
    )
    return replace(
        made, candidates=[replace(c, consumes=c.backend == "liger") for c in made.candidates]
    )
