"""A model's head and its loss, on a chunk of the tokens at a time.

A chunk's logits become their own gradient, which at once gives those of x and the weight. So the
backward pass need only scale them, and no product is made twice."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from membench import _core
from membench._base.interop import dtype_name
from membench._torch.operators.autocast import follow_autocast
from membench._torch.operators.autograd import needs_gradient, untracked
from membench._torch.operators.diversion import uncast
from membench._torch.operators.formula import refuse_double_backward
from membench._torch.operators.products import as_factor

_NAME = "linear_cross_entropy"
_SETTINGS = "int ignore_index=-100, str reduction='mean', float label_smoothing=0.0"
_CHUNK_BYTES = 2**29  # of logits, unless the weight is larger
_CHUNKS = 4  # unless those bytes call for more
_WIDE_BYTES = 2**29  # a larger 16-bit gradient is summed in float32 only over more chunks
_TILE = 128  # tokens


def _chunk_length(tokens: int, weight: Tensor) -> int:
    classes, width = weight.shape
    most = max(_CHUNK_BYTES // (classes * weight.itemsize), width, 1)
    wanted = max(-(-tokens // (_CHUNKS * _TILE)), 2) * _TILE
    return min(wanted, most // _TILE * _TILE or most)


def _empty_results(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    grad: Tensor | None,
    wants_x: bool,
    wants_weight: bool,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    losses = x.new_empty(target.shape, dtype=torch.float32)
    return (
        losses,
        x.new_empty(x.shape if wants_x else 0),
        x.new_empty(weight.shape if wants_weight else 0),
    )


def _multiply(out: Tensor, a: Tensor, b: Tensor, accumulate: bool = False) -> Tensor:
    torch.ops.membench._matmul_into([out], as_factor(a), as_factor(b), accumulate=accumulate)
    return out


def _add_in_float32(total: Tensor, a: Tensor, b: Tensor) -> None:
    """torch's product can do that itself, but only from sm_80 on, and quickly only if aligned."""
    with suppress(RuntimeError):
        if (len(a) | b.shape[1]) % 8 == 0:
            torch.addmm(total, a, b, torch.float32, out=total)
            return
    total += _multiply(a.new_empty(total.shape), a, b)


def _in_chunks(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    grad: Tensor | None,
    wants_x: bool,
    wants_weight: bool,
    ignore_index: int,
    label_smoothing: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's loss and, from each one's `grad`, the gradients that are wanted."""
    losses, of_x, total = _empty_results(x, weight, target, grad, wants_x, wants_weight)
    tokens, settings = target.numel(), (ignore_index, "none", label_smoothing)
    rows, classes, each = x.reshape(tokens, x.shape[-1]), target.reshape(-1), losses.view(-1)
    grads = None if grad is None else grad.expand(target.shape).contiguous().view(-1)
    length = _chunk_length(tokens, weight)
    roundings = 1 if 4 * weight.numel() <= _WIDE_BYTES else _CHUNKS
    is_summed_wide = wants_weight and x.itemsize == 2 and tokens > roundings * length
    if is_summed_wide:
        total = weight.new_zeros(weight.shape, dtype=torch.float32)
    room = x.new_empty(min(length, tokens), len(weight))
    for start in range(0, tokens, length):
        part = slice(start, start + length)
        logits = _multiply(room[: tokens - start], rows[part], weight.T)
        if grads is None:
            torch.ops.membench._cross_entropy_into([each[part]], logits, classes[part], *settings)
            continue
        torch.ops.membench._cross_entropy_backward_into(
            [logits, each[part]], logits, classes[part], grads[part], *settings
        )
        if wants_x:
            _multiply(of_x.view(rows.shape)[part], logits, weight)
        if is_summed_wide:
            _add_in_float32(total, logits.T, rows[part])
        elif wants_weight:
            _multiply(total, logits.T, rows[part], accumulate=start > 0)
    return losses, of_x, total.to(weight.dtype) if tokens else total.zero_()


def _chunked(*arguments: Any) -> Any:
    return untracked(torch.ops.membench._linear_cross_entropy.default, *arguments)


def _wanted(ctx: Any, of_x: Tensor, of_weight: Tensor) -> tuple[Tensor | None, ...]:
    found = [of_x, of_weight, *[None] * len(ctx.needs_input_grad)]
    return tuple(
        x if wants else None for x, wants in zip(found, ctx.needs_input_grad, strict=False)
    )


class _TokenLosses(Function):
    """Its backward pass makes the logits again."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.save_for_backward(*arguments[:3])
        ctx.settings = arguments[-2:]
        results = _chunked(*arguments)
        ctx.mark_non_differentiable(*results[1:])
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        refuse_double_backward(_NAME)
        if grad is None:
            return (None,) * len(ctx.needs_input_grad)
        found = _chunked(*ctx.saved_tensors, grad, *ctx.needs_input_grad[:2], *ctx.settings)
        return _wanted(ctx, *found[1:])


def _token_losses(x: Tensor, weight: Tensor, *rest: Any) -> Any:
    is_tracked = needs_gradient(_NAME, {"x": x, "weight": weight}.items())
    return (_TokenLosses.apply if is_tracked else _chunked)(x, weight, *rest)


class _ReducedLoss(Function):
    """Its forward pass makes the gradients."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, target: Tensor, count: Tensor, *settings: Any
    ) -> Any:
        wants = ctx.needs_input_grad[:2]
        losses, *found = _chunked(x, weight, target, count.float().reciprocal(), *wants, *settings)
        ctx.save_for_backward(*found)
        return losses.sum() / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward(_NAME)
        return _wanted(ctx, *(torch.ops.membench._rescale(x, grad) for x in ctx.saved_tensors))


def _validate(x: Tensor, weight: Tensor, target: Tensor, *settings: Any) -> None:
    shapes = f"x has shape {tuple(x.shape)}"
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:] or weight.shape[0] == 0:
        raise ValueError(
            f"{_NAME}: weight has shape {tuple(weight.shape)} but {shapes}; it must be "
            "(classes, width)"
        )
    if target.shape != x.shape[:-1]:
        raise ValueError(f"{_NAME}: target has shape {tuple(target.shape)} but {shapes}")
    if weight.dtype != x.dtype:
        kinds = dtype_name(weight.dtype), dtype_name(x.dtype)
        advice = f"to follow autocast, call torch.ops.membench.{_NAME}"
        raise TypeError("{}: weight has dtype {} but x has {}; {}".format(_NAME, *kinds, advice))
    for name, other in (("weight", weight), ("target", target)):
        if other.device != x.device:
            raise ValueError(f"{_NAME}: {name} is on device {other.device} but x is on {x.device}")
    _core.describe(
        "cross_entropy", ((1,), dtype_name(x.dtype)), ((), dtype_name(target.dtype)), *settings
    )


def _operator(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    _validate(x, weight, target, ignore_index, reduction, label_smoothing)
    operands, settings = (x, weight, target), (ignore_index, label_smoothing)
    count = (target.long() != ignore_index).sum() if reduction == "mean" else target.new_ones(())
    # float16 gradients need their loss's scale from the start, or they would underflow.
    is_early = reduction != "none" and x.dtype != torch.float16
    if needs_gradient(_NAME, {"x": x, "weight": weight}.items()) and is_early:
        return _ReducedLoss.apply(*operands, count, *settings)  # type: ignore[no-untyped-call]
    losses = torch.ops.membench._linear_cross_entropy(*operands, None, False, False, *settings)[0]
    return losses if reduction == "none" else losses.sum() / count


def register(library: torch.library.Library) -> None:
    operands = "Tensor x, Tensor weight, Tensor target"
    library.define(
        f"_{_NAME}({operands}, Tensor? grad, bool wants_x, bool wants_weight, int ignore_index, "
        "float label_smoothing) -> (Tensor, Tensor, Tensor)",
        tags=[torch.Tag.pt2_compliant_tag],
    )
    library.impl(f"_{_NAME}", _in_chunks, "CompositeExplicitAutograd")
    library.impl(f"_{_NAME}", _token_losses, "Autograd")
    torch.library.register_fake(f"membench::_{_NAME}", _empty_results, lib=library)
    library.define(
        f"{_NAME}({operands}, {_SETTINGS}) -> Tensor", tags=[torch.Tag.pt2_compliant_tag]
    )
    library.impl(_NAME, _operator, "CompositeImplicitAutograd")
    follow_autocast(library, _NAME, lambda device, _: torch.get_autocast_dtype(device))


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Give cross_entropy(x @ weight.T, target), without holding all of those logits.

    x is (..., width), weight (classes, width) and target (...): torch tensors on a GPU.
    """
    arrays = {"x": x, "weight": weight, "target": target}
    for name, value in arrays.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{_NAME}: {name} must be a torch tensor, not {type(value).__name__}")
    if isinstance(label_smoothing, Tensor):
        raise TypeError(f"{_NAME}: label_smoothing must be a number, not a tensor")
    operator = torch.ops.membench.linear_cross_entropy.default
    settings = {"ignore_index": ignore_index, "reduction": reduction}
    return uncast(operator, x, **arrays, **settings, label_smoothing=label_smoothing)  # type: ignore[no-any-return]
