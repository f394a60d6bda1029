"""Whether a layer can run as one node, and what that needs to know of it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from membench._torch.patch import products
from membench._torch.patch.attention import keys_for
from membench._torch.patch.calls import SERVED, context, count, product_dtype
from membench._torch.patch.kinds import is_ordinary, is_swapped, is_watched, name_of, plain_kind
from membench._torch.patch.passes import Family, Form, Layer
from membench._torch.patch.slots import DYNAMIC_CACHE

# By the kinds of a layer's norms and of its linear parts.
_FAMILIES = {
    ("llama norm", "linear"): Family("rms_norm", has_turned_weights=True, keeps_normed=False),
    ("layer norm", "conv1d"): Family("layer_norm", has_turned_weights=False, keeps_normed=True),
}
_LEAST_MAPPED = 2**24  # those kernels have one large tile, so they need several waves


def may_run_whole(x: Tensor, cache: Any, *containers: Any) -> bool:
    """`containers` are its attention and its MLP. The products must be ours, so on Hopper."""
    if torch.compiler.is_compiling() or context.is_piecemeal:
        return False
    if not all(is_swapped(part) and not is_watched(part) for part in containers):
        return False
    if x.dtype not in (torch.float32, product_dtype(x)):
        return False
    is_dynamic = cache is not None and name_of(type(cache)) == DYNAMIC_CACHE
    is_empty = cache is None or (is_dynamic and not cache.get_seq_length(containers[0].layer_idx))
    return is_empty and products.is_hopper(x.device)


def _tensors_of(parts: Mapping[str, Any], x: Tensor) -> dict[str, Tensor] | None:
    found, dtype, device = dict[str, Tensor](), x.dtype, x.device
    for part, module in parts.items():
        own = vars(module) | module._buffers | module._parameters
        found |= {f"{part}.{n}": own[n] for n in ("weight", "bias") if own.get(n) is not None}
    fits = all(
        is_ordinary(t) and t.dtype is dtype and t.device == device and t.is_contiguous()
        for t in found.values()
    )
    return found if fits else None


def _family_of(parts: Mapping[str, Any], norms: Mapping[str, Any]) -> Family | None:
    kinds = plain_kind(parts["first_norm"]) or "", plain_kind(parts["out"]) or ""
    are_alike = all(plain_kind(x) == kinds[name not in norms] for name, x in parts.items())
    return _FAMILIES.get(kinds) if are_alike and all(map(is_swapped, norms.values())) else None


def _heads_of(tensors: Mapping[str, Tensor], dim: int) -> list[int] | None:
    """Of q, k and v, if one product can make them."""
    if "qkv.weight" in tensors:
        return [tensors["qkv.weight"].shape[1] // (3 * dim)] * 3
    are_alike = len({f"{part}.bias" in tensors for part in "qkv"}) == 1
    return [len(tensors[f"{part}.weight"]) // dim for part in "qkv"] if are_alike else None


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
    family = _family_of(parts, norms)
    tensors = family and _tensors_of(parts, x)
    if not family or not tensors or not (heads := _heads_of(tensors, attention.head_dim)):
        return None
    if approximate and len(tensors) < 2 * len(parts):  # GPT-2's parts all have biases
        return None
    keys = keys_for(attention, x, mask, cache, options)
    if isinstance(keys, str):
        return None
    tensors |= tables or {}
    eps = "eps" if family.norm == "layer_norm" else "variance_epsilon"
    form = Form(
        family,
        [*tensors],
        product_dtype(x),
        {name: getattr(norm, eps) for name, norm in norms.items()},
        heads,
        attention.head_dim,
        attention.scaling,
        keys,
        dropouts,
        approximate,
        0 if context.is_trial else _LEAST_MAPPED,
    )
    y, k, v = Layer.apply(form, x.contiguous(), *tensors.values())  # type: ignore[no-untyped-call]
    if cache is not None:
        cache.update(k, v, attention.layer_idx)
    for module in (attention, mlp, *norms.values()):
        count(module, SERVED)
    return y  # type: ignore[no-any-return]
