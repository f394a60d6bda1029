"""Each op's backward pass: the kernel that its row names, or else a formula of other ops."""

from typing import Any

import torch
from torch import Tensor

from membench._torch.operators import products
from membench._torch.operators.formula import Formula, Gradients, no_double_backward, nothing
from membench._torch.operators.row import ROWS, Row


def _alpha(ctx: Any, *args: Any) -> None:
    ctx.alpha = args[-1]


def _layout(ctx: Any, _: Tensor, x: Tensor) -> None:
    ctx.shape, ctx.dtype = x.shape, x.dtype


def _other_factors(ctx: Any, result: Tensor, a: Tensor, b: Tensor) -> None:
    wants_a, wants_b, *_ = ctx.needs_input_grad
    ctx.save_for_backward(b if wants_a else None, a if wants_b else None)


def _scaled(ctx: Any, grad: Tensor) -> Tensor:
    return torch.ops.membench.scale.default(grad.contiguous(), ctx.alpha)  # type: ignore[no-any-return]


def _of_triad(ctx: Any, grad: Tensor) -> Gradients:
    return grad, _scaled(ctx, grad) if ctx.needs_input_grad[1] else None


def _of_dot(ctx: Any, grad: Tensor) -> Gradients:
    # torch rounds a 0-d factor to the other's dtype, and a scaled loss overflows float16.
    return tuple(
        None if other is None else (other * grad.expand(other.shape)).to(other.dtype)
        for other in ctx.saved_tensors
    )


def _of_transpose(ctx: Any, grad: Tensor) -> Gradients:
    return (torch.ops.membench.transpose.default(grad.flatten(1).contiguous()).view(ctx.shape),)


def _readable(grad: Tensor | None, role: str) -> Tensor | None:
    """Kernels take rows with strides, on up to four axes."""
    if grad is None or (role == "array" and grad.ndim <= 4 and grad.stride(-1) == 1):
        return grad
    return grad.contiguous()


def _gradient_names(row: Row) -> list[str | None]:
    """For each input, the backward op's output that is its gradient. A residual shares x's."""
    found = ROWS[row.facts["backward"] or row.name].facts["output_names"]
    names = ["x" if name == "residual" else name for name in row.inputs]
    return [name if name in found else None for name in names]


def _by_kernel(row: Row) -> Formula:
    backward, names = ROWS[row.facts["backward"] or ""], _gradient_names(row)
    adds, role = "residual" in row.inputs, row.facts["output_roles"][0]
    settings = [name for name in row.kinds if name not in row.inputs]
    saved = [name for name in backward.inputs if name == "result" or name in row.inputs]

    def remember(ctx: Any, results: Any, *args: Any) -> None:
        given = row.named(args, ctx.options | {"result": results})
        if adds:  # the norm is of the sum, whose own gradient is often unused
            given["x"] = results[1]
            ctx.set_materialize_grads(False)
        ctx.save_for_backward(*map(given.get, saved))
        ctx.settings = {name: given[name] for name in settings if name in given}

    def gradients(ctx: Any, *grads: Tensor | None) -> Gradients:
        wants = list(zip(row.inputs, names, ctx.needs_input_grad, strict=False))
        for operand, name, is_wanted in wants:
            if is_wanted and not name:
                raise NotImplementedError(f"membench.{row.name} has no gradient for {operand}")
        found = {"x": grads[-1]}
        if grads[0] is not None:
            given = dict(zip(saved, ctx.saved_tensors, strict=True), **ctx.settings)
            given.update(
                zip(("grad", "second_grad"), (_readable(g, role) for g in grads), strict=False)
            )
            if "column_sums" in backward.kinds:
                given["column_sums"] = any(is_wanted for _, n, is_wanted in wants if n != "x")
            results = getattr(torch.ops.membench, backward.name).default(**given)
            results = results if isinstance(results, tuple) else [results]
            found = dict(zip(backward.facts["output_names"], results, strict=True))
        return tuple(found.get(name or "") if is_wanted else None for _, name, is_wanted in wants)

    return Formula(remember, gradients)


_OF_OTHER_OPS = {
    "copy": Formula(nothing, lambda _, grad: (grad,)),
    "scale": Formula(_alpha, lambda ctx, grad: (_scaled(ctx, grad),)),
    "vector_add": Formula(nothing, lambda _, grad: (grad, grad)),
    "triad": Formula(_alpha, _of_triad),
    "reduction_sum": Formula(_layout, lambda ctx, grad: (grad.to(ctx.dtype).expand(ctx.shape),)),
    "dot": Formula(_other_factors, _of_dot),
    "transpose": Formula(_layout, _of_transpose),
    **products.FORMULAS,
}
FORMULAS = _OF_OTHER_OPS | {n: _by_kernel(row) for n, row in ROWS.items() if row.facts["backward"]}
# Each op's inputs that get a gradient.
DIFFERENTIABLE = {
    op: [
        name
        for name, role, source in zip(
            row.inputs, row.facts["input_roles"], _gradient_names(row), strict=True
        )
        if (op in _OF_OTHER_OPS and role != "indices") or (row.facts["backward"] and source)
    ]
    for op, row in ROWS.items()
}


def formula_of(name: str) -> Formula:
    def missing(*_: Any) -> Gradients:
        if name.endswith("_backward"):
            raise no_double_backward(name.removeprefix("_").removesuffix("_backward"))
        raise NotImplementedError(f"membench.{name} has no backward pass")

    return FORMULAS.get(name, Formula(nothing, missing))


def lacks_backward(operand: str, call: str) -> str:
    advice = "detach it or use torch.no_grad()"
    return f"{operand} requires grad, and {call} has no backward pass for it; {advice}"
