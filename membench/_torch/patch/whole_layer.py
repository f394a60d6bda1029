"""Whether a layer can run as one node, and what that needs to know of it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from membench._torch.patch import products
from membench._torch.patch.attention import keys_for
from membench._torch.patch.calls import SERVED, context, count, product_dtype
from membench._torch.patch.kinds import is_swapped, name_of, plain_kind
from membench._torch.patch.passes import Form, Layer
from membench._torch.patch.slots import DYNAMIC_CACHE


def may_run_whole(x: Tensor, cache: Any, *containers: Any) -> bool:
    """`containers` are its attention and its MLP. The products must be ours, so on Hopper."""
    if torch.compiler.is_compiling() or context.is_piecemeal:
        return False
    if not all(is_swapped(part) and plain_kind(part) for part in containers):
        return False
    is_dynamic = cache is not None and name_of(type(cache)) == DYNAMIC_CACHE
    is_empty = cache is None or (is_dynamic and not cache.get_seq_length(containers[0].layer_idx))
    return is_empty and products.is_hopper(x.device)


def _tensors_of(parts: Mapping[str, Any], x: Tensor) -> dict[str, Tensor] | None:
    found = {
        f"{part}.{name}": tensor
        for part, module in parts.items()
        for name, tensor in module._parameters.items()
        if tensor is not None
    }
    dtype, device = x.dtype, x.device
    fits = all(
        t.dtype == dtype and t.device == device and t.is_contiguous() for t in found.values()
    )
    return found if fits else None


def run_whole(
    attention: Any,
    mlp: Any,
    parts: Mapping[str, Any],
    call: tuple[Tensor, Any, Any, dict[str, Any]],
    dropouts: Mapping[str, float],
    approximate: str | None = None,
    tables: Mapping[str, Tensor] | None = None,
) -> Tensor | None:
    """None if its parts must be called in turn. `call` is x, the mask, the cache and the rest."""
    x, mask, cache, options = call
    norms = {name: module for name, module in parts.items() if name.endswith("norm")}
    norm, linear = ("layer norm", "conv1d") if approximate else ("llama norm", "linear")
    for name, module in parts.items():
        if plain_kind(module) != (norm if name in norms else linear):
            return None
    keys, tensors = keys_for(attention, x, mask, cache, options), _tensors_of(parts, x)
    if isinstance(keys, str) or not tensors or not all(map(is_swapped, norms.values())):
        return None
    if approximate and len(tensors) < 2 * len(parts):  # GPT-2's parts all have biases
        return None
    tensors |= tables or {}
    form = Form(
        [*tensors],
        product_dtype(x),
        {name: part.eps if approximate else part.variance_epsilon for name, part in norms.items()},
        attention.head_dim,
        attention.scaling,
        keys,
        dropouts,
        approximate,
    )
    y, k, v = Layer.apply(form, x.contiguous(), *tensors.values())  # type: ignore[no-untyped-call]
    if cache is not None:
        cache.update(k, v, attention.layer_idx)
    for module in (attention, mlp, *norms.values()):
        count(module, SERVED)
    return y  # type: ignore[no-any-return]
