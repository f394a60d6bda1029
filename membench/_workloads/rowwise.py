"""The rowwise ops and the transpose, as torch can do them. Every back end allocates its output."""

import math
from collections.abc import Callable, Collection
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from membench import _core
from membench._check.expectation import Function
from membench._machine.devices import Device
from membench._workloads.problem import Case, Problem, plans_for
from membench._workloads.tensors import (
    compiled,
    normal_draws,
    problem_of,
    variants_of,
    widened,
)


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def _layer_norm_chain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5) * weight + bias


def _rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def _rms_norm_chain(x: Tensor, weight: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def _with_residual(norm: Function) -> Function:
    def add_and_norm(x: Tensor, residual: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        total = x + residual
        return norm(total, *weights), total

    return add_and_norm


def _softmax_chain(x: Tensor) -> Tensor:
    terms = (x - x.amax(-1, keepdim=True)).exp()
    return terms / terms.sum(-1, keepdim=True)


def _bias_gelu_chain(x: Tensor, bias: Tensor) -> Tensor:
    y = x + bias
    return 0.5 * y * (1 + torch.erf(y * math.sqrt(0.5)))


# torch's own op, which in a wider dtype is also the reference; and the same from simple ops.
IN_TORCH: dict[str, tuple[Function, Function | None]] = {
    "layer_norm": (_layer_norm, _layer_norm_chain),
    "rms_norm": (_rms_norm, _rms_norm_chain),
    "add_layer_norm": (_with_residual(_layer_norm), _with_residual(_layer_norm_chain)),
    "add_rms_norm": (_with_residual(_rms_norm), _with_residual(_rms_norm_chain)),
    "softmax": (lambda x: x.softmax(-1), _softmax_chain),
    "bias_gelu": (lambda x, bias: functional.gelu(x + bias), _bias_gelu_chain),
    "transpose": (lambda x: x.T.clone(memory_format=torch.contiguous_format), None),
}


def operands_by_role(op: str, shape: tuple[int, ...], draw: Callable[..., Tensor]) -> list[Tensor]:
    # Near 1, as trained weights are, so that no column's rounding errors tower over the rest.
    roles = _core.ALL_OPS[op]["input_roles"]
    return [draw(shape) if role == "array" else 1 + draw(shape[-1]) / 8 for role in roles]


def problem(case: Case, device: Device, backends: Collection[str]) -> Problem:
    own, chain = IN_TORCH[case.op]
    operands = operands_by_role(case.op, case.shape, normal_draws(case, device))
    plans = plans_for(case, partial(_core.describe, case.op, *operands))
    functions = variants_of(getattr(_core, case.op), plans) | {"torch": own}
    functions |= compiled(own, backends) | ({"unfused": chain} if chain else {})
    return problem_of(operands, widened(own), functions, plans, device, backends)
