"""What autograd needs to know of an op."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

Gradients = tuple[torch.Tensor | None, ...]


class Formula(NamedTuple):
    """`remember` takes autograd's context, the op's results and its positional arguments; the rest
    are the context's `options`. `gradients` takes the context and the outputs' gradients, and gives
    the inputs'. `instead` is asked first: from the arguments, it gives the results by way of other
    operators, or None."""

    remember: Callable[..., None]
    gradients: Callable[..., Gradients]
    instead: Callable[..., Any] | None = None


def nothing(ctx: Any, *args: Any) -> None:
    pass


def no_double_backward(name: str) -> NotImplementedError:
    return NotImplementedError(f"membench.{name} has no double backward; use torch's own op")


def refuse_double_backward(name: str) -> None:
    if torch.is_grad_enabled():
        raise no_double_backward(name)
