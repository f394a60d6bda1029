"""attention over a cache: ranges of keys, the last query at the last key, and few queries."""

import itertools
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from attentions import assert_as_near_as, dropout_factors, operands, ranges, require, spoilt

import products
import references
from membench import _core, attention
from products import HALVES, Guarded, assert_none, padded, randn

pytestmark = pytest.mark.gpu
VARIANTS = ["mma", "wgmma", "split_keys"]
MASKS = [False, True, "last"]


def by_torch(q, k, v, causal, key_range):
    mask = references.keys_seen(q, k, causal, key_range)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        found = F.scaled_dot_product_attention(q.contiguous(), k, v, mask)
    return found.masked_fill(~mask.any(-1, keepdim=True), 0)


def check(case, q, k, v, causal=False, key_range=None, *, variant, offset=0):
    guarded = Guarded(q.shape, q.dtype, offset)
    cache = [padded(x if key_range is None else spoilt(x, key_range)) for x in (k, v)]
    attention(padded(q), *cache, causal, out=guarded.out, key_range=key_range, variant=variant)
    exact = references.attention(q.double(), k.double(), v.double(), causal, key_range=key_range)
    assert_as_near_as(by_torch(q, k, v, causal, key_range), guarded.result(case), exact, case)


@pytest.mark.parametrize("causal", MASKS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_keys_outside_the_range_are_never_read(variant, causal):
    require(variant)
    pairs = [(0, 700), (0, 1), (699, 700), (128, 256), (127, 385), (5, 9), (300, 650), (0, 512)]
    pairs += [(40, 40), (600, 20), (-7, 2**31 - 1), (-(2**31), 130), (900, 950)]
    dtypes = itertools.cycle(HALVES)
    for queries, dim in [(1, 64), (1, 128), (5, 128), (130, 64), (300, 128), (800, 64), (20, 256)]:
        inputs = operands(len(pairs), 4, queries, 700, dim, next(dtypes), key_heads=2)
        check(f"{queries} queries of {dim}", *inputs, causal, ranges(*pairs), variant=variant)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_last_query_meets_the_last_key(variant):
    require(variant)
    for queries, keys in [
        (1, 1),
        (1, 300),
        (7, 64),
        (128, 129),
        (200, 521),
        (300, 70),
        (2100, 2500),
    ]:
        check(f"{queries}, {keys}", *operands(3, 6, queries, keys, 64), "last", variant=variant)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_head_size(variant):
    require(variant)
    for dim, dtype, causal in zip(
        range(8, 257, 8), itertools.cycle(HALVES), itertools.cycle(MASKS)
    ):
        inputs = operands(2, 4, 3 if variant == "split_keys" else 150, 200, dim, dtype, key_heads=2)
        check(f"dim {dim}", *inputs, causal, variant=variant, offset=dim % 40 == 0)
        planned = _core.describe("attention", *inputs, variant=variant)["variant"]
        assert planned == ("mma" if variant == "wgmma" and dim > 128 else variant)


@pytest.mark.parametrize("dim", [64, 128, 256])
def test_few_queries_in_any_number_of_parts(dim):
    shapes = [(1, 32, 8, 1, 4099), (1, 4, 4, 1, 17), (300, 2, 1, 1, 700), (1, 71, 1, 1, 20_000)]
    shapes += [(2, 8, 2, 16, 1031), (5, 6, 2, 7, 257), (1, 1, 1, 1, 70_000)]
    for batch, heads, key_heads, queries, keys in shapes:
        inputs = operands(batch, heads, queries, keys, dim, key_heads=key_heads)
        assert _core.describe("attention", *inputs)["variant"] == "split_keys"
        check(f"{batch, heads, key_heads, queries, keys}", *inputs, "last", variant=None)
    assert not attention(*operands(2, 2, 1, 0, dim)).any()


@pytest.mark.parametrize("queries", [1, 17, 200])
def test_a_long_sum_of_positive_values_does_not_come_out_low(queries):
    q, k, v = operands(1, 1, queries, 2**21, 64)
    q, v = q / 8, v.abs() * torch.linspace(1, 2, 64).to(v)  # so that the roundings cancel
    exact = references.attention(q[:, :, :16].double(), k.double(), v.double())
    assert (attention(q, k, v)[:, :, :16] / exact).mean().item() == pytest.approx(1, abs=1e-3)


def test_few_queries_with_extreme_scores_and_any_scale():
    q, k, v = operands(2, 4, 2, 3000, 64, key_heads=2)
    q[0, 1, 0, 5] = math.nan
    for scale in (0, -0.2, 30, 2**20):
        got, exact = (
            attention(q, k, v, scale=scale),
            references.attention(q.double(), k.double(), v.double(), scale=scale),
        )
        assert_none(~torch.isclose(got.double(), exact, 0.02, 0.01, equal_nan=True), scale)


def test_few_queries_on_streams_and_in_graphs():
    inputs = operands(2, 8, 1, 5000, 128, key_heads=2)
    products.assert_same_bits_every_run(attention, inputs)
    products.assert_follows_the_stream(attention, inputs)
    products.assert_graphs_replay_at_once(attention, inputs)


def test_one_graph_serves_a_growing_cache():
    q, k, v = operands(2, 8, 1, 1, 64, key_heads=2)
    cos, sin = (f(randn(1, 1, 32).repeat(1, 1, 2)) for f in (torch.cos, torch.sin))
    keys, values = torch.full((2, 2, 2, 300, 64), math.nan).to(q)
    key_range, graph = ranges((0, 0), (20, 20)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        key_range[:, 1] += 1
        turned = q.clone()
        _core._rope_into_cache(turned, k, cos, sin, v, key_range, keys, values)
        out = attention(turned, keys, values, "last", key_range=key_range)
    history = []
    for step in range(285):
        wide = [x.normal_().double() for x in (q, k, v)]
        history.append((*references.rope(*wide[:2], cos.double(), sin.double()), wide[2]))
        graph.replay()
        if step % 37 == 0:
            _, *seen = (torch.cat(x, 2) for x in zip(*history, strict=True))
            exact = references.attention(history[-1][0], *seen)
            torch.testing.assert_close(out.double(), exact, rtol=0.02, atol=0.03)
    # The second sequence has outgrown its cache, and has written nothing past it.
    assert keys[0, :, 285:].isnan().all()
    assert values[0, :, 285:].isnan().all()
    assert values[1, :, :20].isnan().all()


@pytest.mark.parametrize("variant", VARIANTS[:2])
def test_dropout_in_a_range_has_the_documented_mask(variant):
    require(variant)
    inputs, key_range = operands(2, 2, 140, 400, 64), ranges((37, 390), (130, 300))
    got = attention(*inputs, "last", None, 0.25, 9, key_range=key_range, variant=variant)
    kept, wide = dropout_factors(2, 2, 140, 400, 0.25, 9), (x.double() for x in inputs)
    exact = references.attention(*wide, "last", key_range=key_range, kept=kept)
    torch.testing.assert_close(got.double(), exact, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("variant", VARIANTS[:2])
def test_with_no_seed_each_replay_draws_a_new_mask(variant):
    require(variant)
    call = partial(attention, *operands(1, 2, 64, 64, 64), dropout=0.5, variant=variant)

    def replays(**options):
        torch.manual_seed(3)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = call(**options)
        return [graph.replay() or out.clone() for _ in range(3)]

    first, again, seeded = replays(), replays(), replays(seed=1)
    assert not any(torch.equal(*pair) for pair in itertools.combinations(first, 2))
    assert all(map(torch.equal, first, again))
    assert all(torch.equal(one, call(seed=1)) for one in seeded)
