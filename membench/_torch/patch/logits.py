"""Logits that are made only if somebody reads them.

The model's own code still casts them, views them and calls its loss. The first two wait, and the
last becomes linear_cross_entropy. Anything else gets real values."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.nn import functional
from torch.utils._pytree import tree_leaves, tree_map_only

from membench._torch.patch.products import product

_aten = torch.ops.aten
_VIEWS = (_aten.view.default, _aten.detach.default, _aten.alias.default)
_READ_MEMORY = {"data_ptr", "untyped_storage", "numpy", "tolist", "__array__", "__dlpack__"}
_READ_MEMORY |= {"__repr__", "__format__", "__deepcopy__", "__reduce_ex__"}


@dataclass
class Head:
    x: Tensor
    weight: Tensor
    shares_weight: bool  # with the model
    on_reading: Callable[[], None]
    is_open: bool = True
    watched: "list[Head]" = field(default_factory=list)  # its copy, once its gradient is wanted

    def close(self) -> None:
        """When the model returns. The logits may be read after the optimizer's step."""
        self.is_open, self.x = False, self.x.detach()
        self.weight = self.weight.detach().clone() if self.shares_weight else self.weight.detach()

    def logits(self) -> Tensor:
        self.on_reading()
        with torch._C._DisableAutocast():
            return product(self.x.detach(), self.weight.detach().T)


@dataclass
class _Memory:
    """Of some logits and their views."""

    head: Head
    dtype: torch.dtype
    made: Tensor | None = field(default=None, init=False)

    def values(self) -> Tensor:
        if self.made is None:
            self.made = self.head.logits().to(self.dtype)
        return self.made


class Deferred(Tensor):
    _memory: _Memory

    @staticmethod
    def __new__(cls: Any, memory: _Memory, shape: Any) -> Any:
        device = memory.head.x.device
        self: Any = Tensor._make_wrapper_subclass(cls, shape, dtype=memory.dtype, device=device)
        self._memory = memory
        return self

    def _real(self) -> Tensor:
        return self._memory.values().view(self.shape)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.cross_entropy and (loss := _fused(*args, **kwargs)) is not None:
            return loss
        if _asks_for_gradient(func, *args):
            for logits in tree_leaves((args, kwargs)):
                if isinstance(logits, cls):
                    head = logits._memory.head
                    head.watched[:] = [replace(head, watched=[])]
        with torch._C.DisableTorchFunctionSubclass():
            if getattr(func, "__name__", "") in _READ_MEMORY and isinstance(args[0], cls):
                args = args[0]._real(), *args[1:]
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first = args[0] if args else None
        if isinstance(first, cls) and func in _VIEWS:
            shape = func(torch.empty(first.shape, device="meta"), *args[1:]).shape
            return cls(first._memory, shape)
        if isinstance(first, cls) and _is_widening(func, first, **kwargs or {}):
            return cls(_Memory(first._memory.head, torch.float32), first.shape)
        if torch.Tag.inplace_view in func.tags:
            raise RuntimeError(f"{func} would reshape a patched model's logits; clone() them first")
        args, kwargs = tree_map_only(cls, cls._real, (args, kwargs or {}))
        return func(*args, **kwargs)


def _asks_for_gradient(func: Any, *args: Any) -> bool:
    if func is Tensor.register_hook:  # FSDP's only tells it that the backward pass has begun
        hook = getattr(args[1], "func", args[1])
        return not str(getattr(hook, "__module__", "")).startswith("torch.distributed")
    return func in (Tensor.retain_grad, torch.autograd.grad, torch.autograd.backward)


def _is_widening(func: Any, logits: Deferred, **options: Any) -> bool:
    is_float = func is _aten._to_copy.default and options.get("dtype") == torch.float32
    stays = options.get("device") in (None, logits.device) and not options.get("memory_format")
    return is_float and stays and logits._memory.made is None


class _EitherWay(Function):
    """The loss's gradient goes to the fused op, unless somebody waits for it at the logits."""

    @staticmethod
    def forward(
        ctx: Any, loss: Tensor, logits: Deferred, of_logits: Callable[[Tensor], Tensor]
    ) -> Tensor:
        ctx.watched, ctx.of_logits = logits._memory.head.watched, of_logits
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.watched:
            return grad, None, None
        logits = ctx.watched[0].logits().flatten(0, -2).float().requires_grad_()
        with torch.enable_grad():
            return None, *torch.autograd.grad(ctx.of_logits(logits), logits, grad), None


def _fused(logits: Any, target: Tensor, **options: Any) -> Tensor | None:
    if not isinstance(logits, Deferred) or logits._memory.made is not None:
        return None
    head = logits._memory.head
    is_usual = all(options.pop(name) is None for name in ("weight", "size_average", "reduce"))
    fits = logits.shape == (target.numel(), len(head.weight)) and target.ndim == 1
    if not (head.is_open and logits.requires_grad and is_usual and fits):
        return None
    rows = head.x.reshape(len(target), -1)
    loss: Tensor = _EitherWay.apply(  # type: ignore[no-untyped-call]
        torch.ops.membench.linear_cross_entropy(rows, head.weight, target, **options),
        logits,
        partial(functional.cross_entropy, target=target, **options),
    )
    return loss if torch.is_autocast_enabled(loss.device.type) else loss.to(logits.dtype)


class _Logits(Function):
    """Its backward pass runs only for a caller who has used the logits' values."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, head: Head) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.set_materialize_grads(False)
        return Deferred(_Memory(head, x.dtype), (*x.shape[:-1], len(weight)))

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return None, None, None
        (x, weight), (wants_x, wants_weight, _) = ctx.saved_tensors, ctx.needs_input_grad
        of_weight = product(grad.flatten(0, -2).T, x.flatten(0, -2)) if wants_weight else None
        return product(grad, weight) if wants_x else None, of_weight, None


def deferred(head: Head) -> Tensor:
    return _Logits.apply(head.x, head.weight, head)  # type: ignore[no-any-return, no-untyped-call]
