"""The costs of matrix products, attention and convolutions, from their arguments."""

import math
from typing import NamedTuple

from membench._profile.trace.cost import Cost, table_cost
from membench._profile.trace.tensors import Operands, Tensor

_LOAD_BYTES = 16


def _product_flops(m: int, n: int, k: int) -> int:
    return table_cost("matmul", (m, k), (k, n))[1]


def _leading_dimension(matrix: Tensor) -> int:
    return max(matrix.strides[-2:], default=matrix.shape[-1]) if len(matrix.shape) > 1 else 0


def matmul(name: str, given: Operands) -> Cost:
    first = int("add" in name)  # what is added comes before the factors
    a, b = given.tensors[first], given.tensors[first + 1]
    *batch, m, k = (1, *a.shape)
    n = b.shape[-1] if len(b.shape) > 1 else 1
    numel = m * n * (1 if name == "addbmm" else math.prod(batch))
    itemsize = {"_int_mm": 4, "_scaled_mm": 2}.get(name, a.itemsize)
    added = given.tensors[0].bytes if first and given.values.get(3) not in ("0", "0.") else 0
    leading = (_leading_dimension(a), _leading_dimension(b), n) if min(m, n) > 1 else ()
    return Cost(
        a.bytes + b.bytes + added + numel * itemsize,
        math.prod(batch) * _product_flops(m, n, k),
        numel,
        a.itemsize,
        misaligned=max((size for size in leading if size * a.itemsize % _LOAD_BYTES), default=0),
    )


class _Attention(NamedTuple):
    """Places among the arguments."""

    mask: int
    causal: int
    heads_first: bool = False
    partial: tuple[int, ...] = ()  # lengths or windows, with which the shapes overstate the work


_ATTENTION = {
    "_cudnn_attention_forward": _Attention(3, 10, True, (4,)),
    "_cudnn_attention_backward": _Attention(8, 14, True, (9,)),
    "_scaled_dot_product_cudnn_attention": _Attention(3, 6, True),
    "_scaled_dot_product_cudnn_attention_backward": _Attention(8, 14, True, (9,)),
    "_flash_attention_forward": _Attention(-1, 8, partial=(3, 11)),
    "_flash_attention_backward": _Attention(-1, 11, partial=(6, 15)),
    "_scaled_dot_product_flash_attention": _Attention(-1, 4, True),
    "_scaled_dot_product_flash_attention_backward": _Attention(-1, 11, True, (6,)),
    "_efficient_attention_forward": _Attention(3, 9, partial=(4,)),
    "_efficient_attention_backward": _Attention(4, 14, partial=(6,)),
    "_scaled_dot_product_efficient_attention": _Attention(3, 6, True),
    "_scaled_dot_product_efficient_attention_backward": _Attention(4, 11, True),
}


def attention_backward_flops(forward: int) -> int:
    """It makes five products, where the forward pass makes two."""
    return forward * 5 // 2


def attention(name: str, given: Operands) -> Cost | None:
    places, is_backward = _ATTENTION[name], name.endswith("backward")
    if any(p in given.tensors or given.values.get(p, "-1") != "-1" for p in places.partial):
        return None
    if places.causal not in given.values:
        return None
    q, k, v = (given.tensors[place + is_backward] for place in range(3))
    batch, heads, queries, dim = q.shape
    keys = k.shape[2]
    if not places.heads_first:
        heads, queries, keys = queries, heads, k.shape[1]
    # Torch's own flag aligns the first query with the first key; flash's op aligns the last.
    causal = given.is_set(places.causal) and (queries >= keys or not name.startswith("_flash"))
    head = (1, 1, queries, 64), (1, 1, keys, 64), (1, 1, keys, 64)
    flops = table_cost("attention", *head, causal=causal)[1] * batch * heads
    flops = flops * (dim + v.shape[-1]) // (2 * 64)
    numel = batch * heads * queries * v.shape[-1]
    moved, mask = q.bytes + k.bytes + v.bytes + numel * q.itemsize, given.tensors.get(places.mask)
    is_dense = mask and mask.bytes >= queries * keys * mask.itemsize and 1 < queries <= keys
    return Cost(
        moved * (1 + is_backward) + (mask.bytes if mask else 0),
        attention_backward_flops(flops) if is_backward else flops,
        numel,
        q.itemsize,
        maskable=queries / keys / 2 if is_dense and not causal else 0,
    )


def _convolution_flops(positions: int, weight: Tensor) -> int:
    """As a product: each position of the side with fewer of them meets every weight."""
    return _product_flops(positions, weight.shape[0], math.prod(weight.shape[1:]))


def _positions(x: Tensor) -> int:
    return x.numel // x.shape[1]


_CONVOLUTION = {  # the places of padding, stride and dilation
    "cudnn_convolution": (2, 3, 4),
    "cudnn_convolution_transpose": (2, 4, 5),
    "miopen_convolution": (3, 4, 5),
    "_conv_depthwise2d": (5, 4, 6),
    "conv_depthwise3d": (5, 4, 6),
    "convolution": (4, 3, 5),
    "_convolution": (4, 3, 5),
}


def convolution(name: str, given: Operands) -> Cost:
    x, weight = given.tensors[0], given.tensors[1]
    padding, stride, dilation = (given.integers(place) * 3 for place in _CONVOLUTION[name])
    is_general = name.lstrip("_") == "convolution"
    is_transposed = name.endswith("transpose") or (is_general and given.is_set(6))
    sizes = []
    for axis, (size, taps) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        reach = dilation[axis] * (taps - 1) + 1 - 2 * padding[axis]
        if is_transposed:
            extra = (given.integers(7 if is_general else 3) * 3)[axis]
            sizes.append((size - 1) * stride[axis] + reach + extra)
        else:
            sizes.append((size - reach) // stride[axis] + 1)
    positions, channels = x.shape[0] * math.prod(sizes), weight.shape[0]
    if is_transposed:
        channels = weight.shape[1] * given.integers(8 if is_general else 6)[0]
    flops = _convolution_flops(_positions(x) if is_transposed else positions, weight)
    numel = positions * channels
    return Cost(x.bytes + weight.bytes + numel * x.itemsize, flops, numel, x.itemsize)


def convolution_backward(name: str, given: Operands) -> Cost:
    """Each of the two gradients reads one of x and the weight, and writes the other's size."""
    gradient, x, weight = (given.tensors[place] for place in range(3))
    gradients = given.values[10].split(",")[:2]
    count = sum("True" in wanted for wanted in gradients)
    flops = _convolution_flops(_positions(x if given.is_set(7) else gradient), weight)
    moved = gradient.bytes + count * (x.bytes + weight.bytes)
    return Cost(moved, count * flops, x.numel, x.itemsize)
