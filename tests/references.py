"""The ops that train, in plain torch, with the signatures of ours."""

from functools import partial

import torch
from torch.nn import functional


def _norm(function, x, *weights, eps):
    """torch takes no float32 weights beside 16-bit rows, so those are widened."""
    dtype = next((w.dtype for w in weights if w is not None), x.dtype)
    return function(x.to(dtype), x.shape[-1:], *weights, eps).to(x.dtype)


def layer_norm(x, weight=None, bias=None, eps=1e-5):
    return _norm(functional.layer_norm, x, weight, bias, eps=eps)


def rms_norm(x, weight=None, eps=1e-6):
    return _norm(functional.rms_norm, x, weight, eps=eps)


def add_layer_norm(x, residual, weight=None, bias=None, eps=1e-5):
    return layer_norm(total := x + residual, weight, bias, eps), total


def add_rms_norm(x, residual, weight=None, eps=1e-6):
    return rms_norm(total := x + residual, weight, eps), total


def softmax(x):
    return x.softmax(-1)


def bias_gelu(x, bias, approximate="none"):
    return functional.gelu(x + bias, approximate=approximate)


def swiglu(gate, up):
    return functional.silu(gate) * up


def geglu(gate, up, approximate="none"):
    return functional.gelu(gate, approximate=approximate) * up


def rope(q, k, cos, sin):
    def turned(x):
        low, high = x.chunk(2, -1)
        return (x * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]).to(x.dtype)

    return turned(q), turned(k)


def cross_entropy(logits, target, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    rows = logits.reshape(-1, logits.shape[-1]).to(torch.promote_types(logits.dtype, torch.float32))
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    loss = functional.cross_entropy(rows, target.flatten().long(), reduction=reduction, **options)
    return loss.view(target.shape) if reduction == "none" else loss


def linear_cross_entropy(x, weight, target, *args, **options):
    return cross_entropy(x @ weight.T, target, *args, **options)


ACTIVATIONS = {None: lambda x: x, "relu": functional.relu, "silu": functional.silu}
ACTIVATIONS |= {"gelu": functional.gelu, "gelu_tanh": partial(functional.gelu, approximate="tanh")}


def matmul(a, b, bias=None, activation=None, accumulate=False, tf32=False, constant_b=False):
    return ACTIVATIONS[activation](a @ b if bias is None else a @ b + bias)


def _normed_matmul(a, b, bias=None, weight=None, eps=1e-6, gated=False, constant_b=False, **more):
    b = torch.cat([b, *(x for x in more.values() if x is not None)], 1)
    y = matmul(rms_norm(a, weight, eps), b, bias)
    return swiglu(*y.chunk(2, -1)) if gated else y


def _add_after_matmul(a, b, other):
    return other + a @ b


def _swiglu_after_matmul(a, b, gate):
    return a @ b, swiglu(gate, a @ b)


def _swiglu_backward_after_matmul(a, b, gate, up):
    return torch.func.vjp(swiglu, gate, up)[1](a @ b)


def _rope_into_cache(q, k, cos, sin, v, key_range, key_cache, value_cache):
    q[...], k = rope(q, k, cos, sin)
    for row, end in enumerate(key_range[:, 1].tolist()):
        place = row, slice(None), slice(end - k.shape[2], end)
        key_cache[place], value_cache[place] = k[row], v[row]


def qkv(x, weight, bias=None, heads=None, key_heads=None, tf32=False):
    """As the operator gives it, in one array."""
    product = functional.linear(x, weight, bias)
    if key_heads:
        return product.unflatten(-1, (heads + 2 * key_heads, -1)).transpose(1, 2)
    return product.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)


def keys_seen(q, k, causal=False, key_range=None):
    """A mask of shape (batch or 1, 1, queries, keys)."""
    query, key = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
    whole = key.new_tensor([[0, len(key)]])
    first, end = (whole if key_range is None else key_range.clamp(0, len(key))).T[..., None, None]
    edge = query[:, None] + (end - len(query) if causal == "last" else 0 if causal else len(key))
    return ((key >= first) & (key < end) & (key <= edge))[:, None]


def attention(q, k, v, causal=False, scale=None, key_range=None, kept=1):
    """`kept` is what dropout multiplies each weight by."""
    seen = keys_seen(q, k, causal, key_range)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    weights = scores.masked_fill(~seen & seen.any(-1, keepdim=True), -torch.inf).softmax(-1)
    return (weights * seen * kept).to(v.dtype) @ v
