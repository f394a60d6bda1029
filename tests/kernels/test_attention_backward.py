"""attention's gradients against float64: our error may be at most twice torch's own."""

import itertools
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from attentions import assert_as_near_as, dropout_factors, operands, ranges, require, spoilt
from torch.nn.attention import SDPBackend, sdpa_kernel

import references
from membench import attention
from products import HALVES, assert_none, padded, randn, shifted

pytestmark = pytest.mark.gpu
on_both = pytest.mark.parametrize("variant", ["mma", "wgmma"])


def gradients(function, inputs, grad):
    tracked = [x.detach().requires_grad_() for x in inputs]
    return torch.autograd.grad(function(*tracked), tracked, grad)


def by_torch(q, k, v, causal=False, scale=None, key_range=None, kept=None):
    """It has no kernel that takes a given dropout mask, or a scale that is not positive."""
    if kept is not None or (scale is not None and scale <= 0):
        return references.attention(q, k, v, causal, scale, key_range, 1 if kept is None else kept)
    mask = references.keys_seen(q, k, causal, key_range)
    sees = mask.any(-1, keepdim=True)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, mask | ~sees, scale=scale) * sees


def check(case, inputs, variant, place=padded, dropout=0.0, **options):
    q, k, v = inputs
    grad, key_range = torch.randn_like(q), options.get("key_range")
    cache = (x if key_range is None else spoilt(x, key_range) for x in (k, v))
    ours = partial(attention, **options, dropout=dropout, seed=77, variant=variant)
    got = gradients(ours, [place(x) for x in (q, *cache)], place(grad))
    if dropout:
        options["kept"] = dropout_factors(*q.shape[:3], k.shape[2], dropout, 77)
    exact = gradients(
        partial(references.attention, **options), [x.double() for x in inputs], grad.double()
    )
    theirs = gradients(partial(by_torch, **options), inputs, grad)
    for name, *trio in zip("qkv", theirs, got, exact, strict=True):
        assert_as_near_as(*trio, f"{case}, {name}'s gradient")


@on_both
@pytest.mark.parametrize("causal", [False, True, "last"])
@pytest.mark.parametrize("dim", [64, 128])
def test_lengths_round_each_block(variant, dim, causal):
    require(variant)
    pairs = [*itertools.product([1, 33, 64, 129, 257], [7, 64, 128, 130, 391]), (1100, 1031)]
    for (queries, keys), dtype in zip(pairs, itertools.cycle(HALVES)):
        inputs = operands(2, 3, queries, keys, dim, dtype)
        check(f"{queries} queries, {keys} keys, {dtype}", inputs, variant, causal=causal)


@on_both
def test_grouped_heads_and_more_blocks_than_sms(variant):
    require(variant)
    shapes = [(3, 8, 2, 300, 64), (1, 7, 1, 200, 128), (9, 12, 6, 520, 64), (1, 6, 6, 4096, 128)]
    for (batch, heads, key_heads, seq, dim), causal in itertools.product(shapes, (False, True)):
        inputs = operands(batch, heads, seq, seq, dim, key_heads=key_heads)
        check(f"{batch, heads, key_heads, seq, dim}, {causal}", inputs, variant, causal=causal)


@on_both
def test_every_head_size(variant):
    require(variant)
    for dim, dtype in zip(range(8, 257, 8), itertools.cycle(HALVES)):
        check(f"dim {dim}", operands(2, 4, 150, 200, dim, dtype, 2), variant, causal=dim % 3 == 0)


@on_both
@pytest.mark.parametrize("causal", [False, True, "last"])
def test_keys_outside_the_range_get_no_gradient(variant, causal):
    require(variant)
    key_range = ranges((0, 400), (128, 256), (127, 385), (5, 9), (40, 40), (-7, 999), (399, 400))
    for queries, dim in [(3, 64), (140, 128), (450, 64), (70, 192)]:
        inputs = operands(len(key_range), 4, queries, 400, dim, key_heads=2)
        check(f"{queries} of {dim}", inputs, variant, causal=causal, key_range=key_range)


@on_both
def test_dropout_against_the_rebuilt_mask(variant):
    require(variant)
    for (dim, dtype), causal in itertools.product(
        zip((64, 128, 256), HALVES * 2, strict=False), (False, True)
    ):
        inputs = operands(2, 4, 257, 391, dim, dtype, 2)
        check(f"dim {dim}, causal {causal}", inputs, variant, dropout=0.25, causal=causal)


@on_both
def test_any_scale_and_layout(variant):
    require(variant)
    inputs = operands(2, 3, 150, 200, 64)
    for scale in (1, 0.01, 0, -0.2):
        check(f"scale {scale}", inputs, variant, scale=scale, causal=True)
    places = {
        "heads inside tokens": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
        "odd strides": partial(padded, odd=True),
        "one element in": partial(shifted, offset=1),
    }
    for case, place in places.items():
        check(case, inputs, variant, place)
    shared = [inputs[0], *(x[:1, :1].expand_as(x) for x in inputs[1:])]
    ours, ones = partial(attention, variant=variant), randn(1).expand_as(inputs[0])
    dense = gradients(ours, [x.contiguous() for x in shared], ones.contiguous())
    torch.testing.assert_close(gradients(ours, shared, ones), dense, rtol=2**-7, atol=1e-4)


@on_both
def test_empty_operands(variant):
    require(variant)
    for shape in [(0, 2, 8, 8), (2, 2, 0, 8), (2, 2, 130, 0)]:
        inputs = operands(*shape, 64)
        torch.full((2**16,), math.nan, device="cuda")  # for the allocator to hand out again
        found = gradients(partial(attention, variant=variant), inputs, torch.ones_like(inputs[0]))
        assert [x.shape for x in found] == [x.shape for x in inputs]
        assert not any(x.any() for x in found), shape


@on_both
def test_memory_is_linear_and_keys_get_the_same_bits_every_run(variant):
    require(variant)
    inputs, ours = (
        operands(1, 2, 16384, 16384, 64),
        partial(attention, causal=True, variant=variant),
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    first = gradients(ours, inputs, inputs[0])
    assert torch.cuda.max_memory_allocated() - before < 7 * inputs[0].nbytes
    for _ in range(4):
        again = gradients(ours, inputs, inputs[0])
        assert_none(torch.stack(first[1:]) != torch.stack(again[1:]), "k and v")
        torch.testing.assert_close(first[0], again[0], rtol=2**-7, atol=1e-5)


@on_both
def test_a_captured_step_drops_the_same_weights_both_ways_and_others_next_time(variant):
    """With equal scores, an identity for v and for the gradient, both give the mask."""
    require(variant)
    identity = torch.eye(64).to(randn(1))[None, None]
    zeros, v = identity * 0, identity.clone().requires_grad_()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = attention(zeros, zeros, v, dropout=0.5, variant=variant)
        (of_v,) = torch.autograd.grad(out, v, identity)
    masks = []
    for _ in range(3):
        graph.replay()
        assert torch.equal(out, of_v.mT)
        masks.append(out.detach().clone())
    assert not any(torch.equal(*pair) for pair in itertools.combinations(masks, 2))
