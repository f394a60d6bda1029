"""What the families' attention modules share."""

from typing import Any

import torch
from torch import Tensor

from membench._torch.patch.calls import NARROW, product_dtype
from membench._torch.patch.masks import ONLY_CAUSAL, Keys, keys_of
from membench._torch.patch.slots import Slots

_LARGEST_HEAD = 256


def why_not_ours(attention: Any) -> str | None:
    """Whatever the call."""
    if (name := attention.config._attn_implementation) != "sdpa":
        return f"its attention is {name}, not sdpa"
    if attention.head_dim % 8 or attention.head_dim > _LARGEST_HEAD:
        return f"its head size is {attention.head_dim}, not a multiple of 8 up to {_LARGEST_HEAD}"
    return None if attention.is_causal else "it is not causal"


def keys_for(
    attention: Any, x: Tensor, mask: Any, cache: Any, options: dict[str, Any]
) -> Keys | str:
    if reason := why_not_ours(attention):
        return reason
    if product_dtype(x) not in NARROW:
        return "it is in float32, and our attention needs 16 bits or autocast"
    if options.get("is_causal") is False or options.get("position_bias") is not None or x.ndim != 3:
        return "it is not plain causal attention"
    # A reentrant checkpoint's first pass records nothing, but must draw its second's mask.
    if (
        attention.training or torch.is_grad_enabled()
    ) and torch.are_deterministic_algorithms_enabled():
        return "deterministic algorithms are on, and our backward pass is not one"
    if isinstance(cache, Slots):
        return Keys(key_range=cache.key_range)
    return keys_of(mask, x, attention.layer_idx or 0, options.get(ONLY_CAUSAL, False))


def by_heads(attention: Any, projected: Tensor) -> Any:
    return projected.unflatten(-1, (-1, attention.head_dim))


def attend(attention: Any, q: Tensor, k: Tensor, v: Tensor, keys: Keys, dropout: float) -> Tensor:
    """From (batch, heads, seq, dim) to (batch, seq, width)."""
    mixed: Tensor = torch.ops.membench.attention.default(
        q,
        k,
        v,
        key_range=keys.key_range,
        causal=keys.causal,
        scale=attention.scaling,
        dropout=dropout if attention.training else 0.0,
        aligns_last=keys.aligns_last,
    )
    return mixed.transpose(1, 2).flatten(2)
