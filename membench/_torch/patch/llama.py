"""The layers of Llama, Mistral, Qwen2 and Qwen3. Only the last norms its queries and keys."""

from typing import Any

import torch
from torch import Tensor

from membench import _core
from membench._torch.operators.diversion import uncast
from membench._torch.patch.attention import attend, by_heads, keys_for
from membench._torch.patch.calls import SERVED, count, product_dtype, screened
from membench._torch.patch.kinds import GELUS, is_swapped, plain_kind
from membench._torch.patch.masks import Keys
from membench._torch.patch.norms import add_and_norm
from membench._torch.patch.products import FEW_ROWS, project
from membench._torch.patch.slots import Slots
from membench._torch.patch.whole_layer import may_run_whole, run_whole

_ops = torch.ops.membench


@screened
def mlp(module: Any, x: Tensor) -> Any:
    activation = plain_kind(module.act_fn)
    if activation != "silu" and activation not in GELUS:
        return "its activation is no plain SiLU or GELU"
    gate, up = project(x, module.gate_proj), project(x, module.up_proj)
    if activation == "silu":
        return project(_ops.swiglu.default(gate, up), module.down_proj)
    return project(_ops.geglu.default(gate, up, GELUS[activation]), module.down_proj)


def _heads(module: Any, *projected: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = (by_heads(module, x) for x in projected)
    if hasattr(module, "q_norm"):
        q, k = module.q_norm(q), module.k_norm(k)
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


def _why_unrotated(module: Any, x: Tensor, tables: Any) -> str | None:
    if tables is None or tables[0].shape[1:] != (x.shape[1], module.head_dim):
        return "its rotary tables have an unusual shape"
    return "its rotary tables need a gradient" if tables[0].requires_grad else None


@screened
def attention(
    module: Any,
    x: Tensor,
    position_embeddings: Any = None,
    attention_mask: Any = None,
    past_key_values: Any = None,
    **options: Any,
) -> Any:
    keys = _why_unrotated(module, x, position_embeddings) or keys_for(
        module, x, attention_mask, past_key_values, options
    )
    if isinstance(keys, str):
        return keys
    q, k, v = _heads(
        module, *(project(x, y) for y in (module.q_proj, module.k_proj, module.v_proj))
    )
    cos, sin = (t if t.dtype == q.dtype else t.float() for t in position_embeddings)
    q, k = uncast(_ops.rope.default, q, q=q, k=k, cos=cos, sin=sin)
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, module.layer_idx)
    mixed = attend(module, q.to(v.dtype), k.to(v.dtype), v, keys, module.attention_dropout)
    return project(mixed, module.o_proj), None


def _normed_product(x: Tensor, norm: Any, *linears: Any, gated: bool = False) -> Any:
    b, *more = (linear.weight.T for linear in linears)
    bias = None if linears[0].bias is None else torch.cat([linear.bias for linear in linears])
    named = dict(zip(("second_b", "third_b"), more, strict=False))
    settings = {"eps": norm.variance_epsilon, "gated": gated, "constant_b": True}
    return _ops._normed_matmul(x, b, bias, norm.weight, **named, **settings)


def _add_product(total: Tensor, x: Tensor, linear: Any) -> None:
    _ops._matmul_into([total], x, linear.weight.T, linear.bias, accumulate=True, constant_b=True)


def _can_stream(layer: Any, x: Tensor, slots: Slots) -> bool:
    """A step is captured only if no module has a hook, so these are its parts' own kinds."""
    heads, feed = layer.self_attn, layer.mlp
    parts = layer.input_layernorm, heads, layer.post_attention_layernorm, feed
    if not all(map(is_swapped, parts)) or plain_kind(feed.act_fn) != "silu":
        return False
    groups = [heads.q_proj, heads.k_proj, heads.v_proj], [feed.gate_proj, feed.up_proj]
    linears = [*groups[0], *groups[1], heads.o_proj, feed.down_proj]
    return (
        len(x) <= FEW_ROWS
        and not torch.is_autocast_enabled(x.device.type)
        and all(plain_kind(linear) == "linear" for linear in linears)
        and all(len({linear.bias is None for linear in group}) == 1 for group in groups)
        and all(t.dtype == torch.bfloat16 for t in (x, slots.memory, *layer.parameters()))
        and all(t.is_contiguous() and t.data_ptr() % 16 == 0 for t in layer.parameters())
        and all(length % 16 == 0 for linear in linears for length in linear.weight.shape)
    )


def _streamed(layer: Any, x: Tensor, tables: Any, slots: Slots) -> Tensor:
    """One token for each sequence, in six calls. x is the step's own, and is overwritten."""
    heads, feed = layer.self_attn, layer.mlp
    linears = heads.q_proj, heads.k_proj, heads.v_proj
    joined = _normed_product(x, layer.input_layernorm, *linears)
    q, k, v = _heads(heads, *joined.split([len(linear.weight) for linear in linears], -1))
    keys, values = slots.memory[heads.layer_idx]
    _core._rope_into_cache(q, k, *tables, v, slots.key_range, keys, values)
    seen = Keys(key_range=slots.key_range)
    _add_product(x, attend(heads, q, keys, values, seen, heads.attention_dropout), heads.o_proj)
    norm = layer.post_attention_layernorm
    _add_product(
        x, _normed_product(x, norm, feed.gate_proj, feed.up_proj, gated=True), feed.down_proj
    )
    for part in (layer.input_layernorm, heads, norm, feed):
        count(part, SERVED)
    return x


def _whole(layer: Any, x: Tensor, tables: Any, mask: Any, cache: Any, options: Any) -> Any:
    heads, feed = layer.self_attn, layer.mlp
    if not may_run_whole(x, cache, heads, feed) or _why_unrotated(heads, x, tables):
        return None
    parts = {name: getattr(heads, f"{name}_proj") for name in "qkv"} | {"out": heads.o_proj}
    parts |= {name: getattr(feed, f"{name}_proj") for name in ("gate", "up", "down")}
    parts |= {"first_norm": layer.input_layernorm, "second_norm": layer.post_attention_layernorm}
    parts |= {name: heads._modules[name] for name in ("q_norm", "k_norm") if name in heads._modules}
    if plain_kind(feed.act_fn) != "silu":
        return None
    dropouts = {"attention": heads.attention_dropout * heads.training}
    cos, sin = (t if t.dtype == product_dtype(x) else t.float() for t in tables)
    call = x, mask, cache, options
    return run_whole(heads, feed, parts, call, dropouts, tables={"cos": cos, "sin": sin})


@screened
def layer(
    module: Any,
    x: Tensor,
    attention_mask: Any = None,
    position_ids: Any = None,
    past_key_values: Any = None,
    use_cache: Any = False,
    position_embeddings: Any = None,
    **options: Any,
) -> Any:
    if isinstance(past_key_values, Slots) and _can_stream(module, x, past_key_values):
        return _streamed(module, x, position_embeddings, past_key_values)
    whole = _whole(module, x, position_embeddings, attention_mask, past_key_values, options)
    if whole is not None:
        return whole
    mixed, _ = module.self_attn(
        hidden_states=module.input_layernorm(x),
        attention_mask=attention_mask,
        position_ids=position_ids,
        past_key_values=past_key_values,
        use_cache=use_cache,
        position_embeddings=position_embeddings,
        **options,
    )
    normed, x = add_and_norm(module.post_attention_layernorm, mixed, x)
    return x + module.mlp(normed)
