"""The ops that train, in plain torch, with the signatures of ours."""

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
