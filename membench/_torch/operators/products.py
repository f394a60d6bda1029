"""The gradients of matmul and qkv, which are products again, and of attention."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from membench._torch.operators.formula import Formula, Gradients, nothing
from membench._torch.operators.row import ROWS

_SMOOTH: dict[str | None, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def _in_two_steps(
    a: Tensor, b: Tensor, bias: Tensor | None = None, activation: str | None = None, **options: Any
) -> Tensor | None:
    """A smooth activation's slope needs the sums, which a fused one does not keep."""
    if activation not in _SMOOTH:
        return None
    return _SMOOTH[activation](torch.ops.membench.matmul.default(a, b, bias, **options))


def as_factor(x: Tensor) -> Tensor:
    return x if x.ndim <= 4 and 1 in x.stride()[-2:] else x.contiguous()


def _rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _remember_product(
    ctx: Any, result: Tensor, a: Tensor, b: Tensor, bias: Any = None, relu: str | None = None
) -> None:
    wants_a, wants_b, *_ = ctx.needs_input_grad
    ctx.save_for_backward(a if wants_b else None, b if wants_a else None, result if relu else None)
    ctx.shapes, ctx.is_turned = (a.shape, b.shape), b.stride(-1) != 1


def _of_product(ctx: Any, a: Any, b: Any, grad: Tensor) -> Gradients:
    """A factor is there only if the other's gradient is wanted."""

    def product(left: Tensor, right: Tensor) -> Any:
        with torch._C._DisableAutocast():  # the forward pass has settled the dtype
            operator = torch.ops.membench.matmul.default
            return operator(as_factor(left), as_factor(right), tf32=ctx.options.get("tf32"))

    (a_shape, b_shape), of_a, of_b = ctx.shapes, None, None
    wants_a, wants_b, wants_bias = ctx.needs_input_grad[:3]
    if wants_a:
        of_a = product(grad, b.mT).sum_to_size(a_shape)
    if wants_b:  # laid out as b is, so that a Linear weight's needs no copy
        x, dy = (a, grad) if len(b_shape) > 2 else (_rows(a), _rows(grad))
        of_b = (product(dy.mT, x).mT if ctx.is_turned else product(x.mT, dy)).sum_to_size(b_shape)
    return of_a, of_b, _rows(grad).sum(0) if wants_bias else None


def _of_matmul(ctx: Any, grad: Tensor) -> Gradients:
    a, b, result = ctx.saved_tensors
    if result is not None:
        grad = torch.ops.aten.threshold_backward(grad, result, 0)
    return _of_product(ctx, a, b, grad)


def _remember_projection(ctx: Any, result: Tensor, x: Tensor, weight: Tensor, *_: Any) -> None:
    _remember_product(ctx, result, x, weight)
    ctx.shapes, ctx.is_turned = (x.shape, weight.shape[::-1]), True


def _of_qkv(ctx: Any, grad: Tensor) -> Gradients:
    x, weight, _ = ctx.saved_tensors
    by_tokens = grad.permute(1, 3, 0, 2, 4) if grad.ndim == 5 else grad.transpose(1, 2)
    turned = None if weight is None else weight.T
    of_x, of_turned, of_bias = _of_product(ctx, x, turned, by_tokens.flatten(2))
    return of_x, None if of_turned is None else of_turned.T, of_bias


def draw_seed() -> Tensor:
    """As the C draws it, but where a tracer and a checkpoint can see it."""
    return torch.empty((), dtype=torch.int64, device="cpu").random_()


def _attend_and_save(*args: Any, variant: str | None = None, **options: Any) -> Any:
    given = ROWS["attention"].named(args, options)
    if given.get("dropout") and given.get("seed") is None:
        given["drawn_seed"] = draw_seed()
    variant = None if variant == "split_keys" else variant
    try:
        return torch.ops.membench._attention_saving.default(**given, variant=variant)[0]
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace("_attention_saving", "attention")) from None


def _remember_attention(ctx: Any, results: tuple[Tensor, ...], *args: Any) -> None:
    ctx.settings = ROWS["_attention_saving"].named(args, ctx.options)
    tensors = [ctx.settings.pop(n, None) for n in ("q", "k", "v", "key_range", "drawn_seed")]
    ctx.save_for_backward(*tensors, *results)
    ctx.mark_non_differentiable(*results[1:])
    ctx.set_materialize_grads(False)


def _of_attention(ctx: Any, grad: Tensor | None, *_: None) -> Gradients:
    *operands, seed, result, statistics, replay = ctx.saved_tensors
    if grad is None:
        return ()
    if torch.are_deterministic_algorithms_enabled() and ctx.needs_input_grad[0]:
        message = "membench.attention adds up q's gradient in no fixed order"
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(f"{message}, so it is not deterministic")
        warnings.warn(message, stacklevel=1)
    grad = grad if grad.stride(-1) == 1 and grad.stride(-2) != 0 else grad.contiguous()
    found: Gradients = torch.ops.membench._attention_backward.default(
        *operands, result, grad, statistics, replay, **ctx.settings, drawn_seed=seed
    )
    return found[:3]


FORMULAS = {
    "matmul": Formula(_remember_product, _of_matmul, _in_two_steps),
    "qkv": Formula(_remember_projection, _of_qkv),
    "attention": Formula(nothing, _of_attention, _attend_and_save),
    "_attention_saving": Formula(_remember_attention, _of_attention),
}
