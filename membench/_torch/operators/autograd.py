"""Puts an operator into autograd's graph. `torch.library.register_autograd` would do it too, but
it drops a forward-mode tangent without a word."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.autograd.function import Function

from membench._base.interop import has_tangent
from membench._torch.operators.gradients import formula_of, lacks_backward
from membench._torch.operators.row import Row


def untracked(operator: Callable[..., Any], *args: Any, **options: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*args, **options)


def _tracked(op: str, operands: Iterable[tuple[str, torch.Tensor | None]]) -> str | None:
    """The name of one that needs a gradient."""
    tensors = [(name, x) for name, x in operands if x is not None]
    for name, tensor in tensors:
        if has_tangent(tensor):
            raise ValueError(
                f"{op}: {name} has a forward-mode tangent, which this kernel would drop"
            )
    return next((name for name, x in tensors if x.requires_grad and torch.is_grad_enabled()), None)


def needs_gradient(op: str, operands: Iterable[tuple[str, torch.Tensor | None]]) -> bool:
    """It refuses the derivatives that cannot be given."""
    is_tracked = bool(_tracked(op, operands))
    if is_tracked and torch._C._are_functorch_transforms_active():
        raise ValueError(f"{op}: torch.func cannot differentiate it; use torch.autograd")
    return is_tracked


def autograd_kernel(row: Row, operator: Callable[..., Any]) -> Callable[..., Any]:
    remember, gradients, instead = formula_of(row.name)

    def forward(ctx: Any, *args_and_options: Any) -> Any:
        *args, options = args_and_options
        ctx.options = options
        results = untracked(operator, *args, **options)
        remember(ctx, results, *args)
        return results

    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        found = gradients(ctx, *grads)
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    node: Any = type(f"membench_{row.name}".title().replace("_", ""), (Function,), methods)

    def kernel(*args: Any, **options: Any) -> Any:
        if not needs_gradient(row.name, row.operands(args, options)):
            return untracked(operator, *args, **options)
        results = instead(*args, **options) if instead else None
        return node.apply(*args, options) if results is None else results

    return kernel


def refusing_kernel(row: Row, writing_operator: Callable[..., None]) -> Callable[..., None]:
    """A graph that was traced without derivatives may be run with them."""

    def kernel(out: list[torch.Tensor], *args: Any, **options: Any) -> None:
        operands = [*row.operands(args, options), *(("out", x) for x in out)]
        if name := _tracked(row.name, operands):
            raise ValueError(f"{row.name}: {lacks_backward(name, 'a call with out=')}")
        untracked(writing_operator, out, *args, **options)

    return kernel
