"""GPT-2's layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from membench._torch.patch.attention import attend, by_heads, keys_for
from membench._torch.patch.calls import screened
from membench._torch.patch.kinds import GELUS, plain_kind
from membench._torch.patch.norms import add_and_norm
from membench._torch.patch.products import factor_of, project
from membench._torch.patch.whole_layer import may_run_whole, run_whole

_CROSSES = "it is given an encoder's states"


@screened
def mlp(module: Any, x: Tensor) -> Any:
    approximate = GELUS.get(plain_kind(module.act) or "")
    if approximate is None:
        return "its activation is no plain GELU"
    b = factor_of(module.c_fc)
    if b is None or module.c_fc.bias is None:
        hidden = functional.gelu(module.c_fc(x), approximate=approximate)
    else:  # the bias goes with the activation, whose backward pass sums its gradient for free
        sums = x @ b
        bias = module.c_fc.bias.to(sums.dtype)
        hidden = torch.ops.membench.bias_gelu.default(sums, bias, approximate)
    return module.dropout(project(hidden, module.c_proj))


@screened
def attention(
    module: Any,
    x: Tensor,
    past_key_values: Any = None,
    attention_mask: Any = None,
    encoder_hidden_states: Any = None,
    *_: Any,
    **options: Any,
) -> Any:
    if encoder_hidden_states is not None or hasattr(past_key_values, "cross_attention_cache"):
        return _CROSSES
    keys = keys_for(module, x, attention_mask, past_key_values, options)
    if isinstance(keys, str):
        return keys
    joined = project(x, module.c_attn)
    q, k, v = (by_heads(module, y).transpose(1, 2) for y in joined.split(module.split_size, 2))
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, module.layer_idx)
    mixed = attend(module, q, k, v, keys, module.attn_dropout.p)
    return module.resid_dropout(project(mixed, module.c_proj)), None


def _whole(block: Any, x: Tensor, mask: Any, cache: Any, options: Any) -> Any:
    heads, feed = block.attn, block.mlp
    if not may_run_whole(x, cache, heads, feed):
        return None
    approximate = GELUS.get(plain_kind(feed.act) or "")
    after = {"out": heads.resid_dropout, "down": feed.dropout}
    if not approximate or not all(plain_kind(y) == "dropout" and y.p < 1 for y in after.values()):
        return None
    dropouts = {name: dropout.p * dropout.training for name, dropout in after.items()}
    dropouts["attention"] = heads.attn_dropout.p * heads.training
    parts = {"first_norm": block.ln_1, "qkv": heads.c_attn, "out": heads.c_proj}
    parts |= {"second_norm": block.ln_2, "up": feed.c_fc, "down": feed.c_proj}
    return run_whole(heads, feed, parts, (x, mask, cache, options), dropouts, approximate)


@screened
def layer(
    module: Any,
    x: Tensor,
    past_key_values: Any = None,
    attention_mask: Any = None,
    encoder_hidden_states: Any = None,
    encoder_attention_mask: Any = None,
    use_cache: Any = False,
    **options: Any,
) -> Any:
    if encoder_hidden_states is not None:
        return _CROSSES
    if (whole := _whole(module, x, attention_mask, past_key_values, options)) is not None:
        return whole
    mixed, _ = module.attn(
        module.ln_1(x),
        past_key_values=past_key_values,
        attention_mask=attention_mask,
        use_cache=use_cache,
        **options,
    )
    normed, x = add_and_norm(module.ln_2, mixed, x)
    return x + module.mlp(normed)
