"""attention against float64: our error may be at most twice that of torch's flash back end."""

import itertools
import math
from functools import partial

import numpy
import pytest
import torch
import torch.nn.functional as F
from attentions import assert_within, dropout_factors, for_each_query_head, operands, philox, sizes
from torch.nn.attention import SDPBackend, sdpa_kernel

import membench
import products
from membench import _core, attention
from products import HALVES, Guarded, assert_none, integers, padded, randn, refusals, shifted

gpu = pytest.mark.gpu
VARIANTS = ["mma", "wgmma"]  # for many queries
DIMS = [64, 128]
MASKS = [False, True]


def can_run(variant):
    try:
        _core.describe("attention", *operands(1, 1, 8, 8, 64), variant=variant)
    except ValueError:
        return False
    return True


@pytest.fixture(params=[pytest.param(name, marks=gpu) for name in VARIANTS])
def variant(request):
    if request.param == "wgmma" and not can_run("wgmma"):
        pytest.skip("needs Hopper code")
    torch.manual_seed(0)
    return request.param


def exact_attention(q, k, v, causal=False, scale=None, kept=1):
    k, v = (for_each_query_head(x, q).double() for x in (k, v))
    scores = q.double() @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores.masked_fill_(torch.ones_like(scores[0, 0]).triu(1).bool(), -math.inf)
    return (scores.softmax(-1) * kept) @ v


def flash(q, k, v, causal=False, scale=None):
    """It takes only a positive scale, and a causal mask only on a square."""
    if scale is not None and scale <= 0:
        return flash(q * numpy.sign(scale), k, v, causal, -scale or 1)
    side = min(q.shape[2], k.shape[2])
    if causal and q.shape[2] > side:
        parts = flash(q[:, :, :side], k, v, True, scale), flash(q[:, :, side:], k, v, False, scale)
        return torch.cat(parts, 2)
    k, v = (for_each_query_head(x[:, :, : side if causal else None], q) for x in (k, v))
    fresh = (x.clone(memory_format=torch.contiguous_format) for x in (q, k, v))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(*fresh, is_causal=causal, scale=scale)


def assert_accurate(got, case, q, k, v, causal=False, scale=None):
    exact = exact_attention(q, k, v, causal, scale)
    assert (got.shape, got.dtype) == (q.shape, q.dtype), case
    # On a few values torch can be lucky, so nothing finer than the last place is asked for.
    floor = torch.finfo(q.dtype).eps * sizes(exact) * exact.new_tensor([1, 0.5])
    theirs = sizes(flash(q, k, v, causal, scale) - exact)
    assert_within(torch.fmax(2 * theirs, floor).tolist(), got, exact, case)


def check(case, q, k, v, *options, variant, guarded=None, planned=None):
    guarded = guarded or Guarded(q.shape, q.dtype)
    arguments = {"out": guarded.out, "variant": variant}
    found = _core.describe("attention", q, k, v, *options, **arguments)["variant"].split(":")[0]
    assert found == (planned or variant), f"{case}: {found} was planned"
    assert attention(q, k, v, *options, **arguments) is guarded.out
    assert_accurate(guarded.result(case), case, q, k, v, *options)


@pytest.mark.parametrize("causal", MASKS)
@pytest.mark.parametrize("dim", DIMS)
def test_lengths_of_one_a_tile_and_its_neighbours_and_primes(variant, dim, causal):
    lengths = [1, 7, 63, 64, 65, 127, 128, 129, 256, 257, 521]
    pairs = [*itertools.product(lengths, lengths), (1031, 1031), (3, 2053), (2053, 3)]
    for (queries, keys), dtype in zip(pairs, itertools.cycle(HALVES)):
        q, k, v = map(padded, operands(2, 3, queries, keys, dim, dtype))
        check(f"{queries} queries, {keys} keys, {dtype}", q, k, v, causal, variant=variant)


@pytest.mark.parametrize("causal", MASKS)
@pytest.mark.parametrize("dim", DIMS)
def test_more_tiles_than_sms(variant, dim, causal):
    shapes = [(7, 61, 100, keys) for keys in (40, 128, 200, 384, 520)]
    shapes += [(5, 19, 640, 640), (3, 7, 2100, 1100), (1, 5, 4096, 4096)]
    for shape, dtype in zip(shapes, itertools.cycle(HALVES)):
        check(f"{shape}, {dtype}", *operands(*shape, dim, dtype), causal, variant=variant)


def test_grouped_queries(variant):
    for (heads, key_heads), dim, causal in itertools.product([(8, 2), (6, 3), (7, 1)], DIMS, MASKS):
        inputs = operands(3, heads, 150, 200, dim, key_heads=key_heads)
        case = f"{heads} heads on {key_heads} of {dim}, causal {causal}"
        check(case, *inputs, causal, variant=variant)


def test_transposed_and_packed_views_need_no_copy(variant):
    for dim, causal in itertools.product(DIMS, MASKS):
        packed = randn(2, 200, 3, 4, dim).permute(2, 0, 3, 1, 4)
        layouts = {
            "(batch, seq, heads, dim)": [randn(2, 200, 4, dim).transpose(1, 2) for _ in "qkv"],
            "(seq, batch, heads, dim)": [randn(200, 2, 4, dim).permute(1, 2, 0, 3) for _ in "qkv"],
            "packed": packed,
            "each its own": [packed[0], randn(2, 4, 400, dim)[:, :, ::2], randn(2, 4, 200, dim)],
        }
        for name, inputs in layouts.items():
            case = f"{name}, dim {dim}, causal {causal}"
            guarded = Guarded(
                (2, 203, 4, dim + 8),
                torch.bfloat16,
                cut=lambda x: x[:, :-3, :, :-8].transpose(1, 2),
            )
            check(case, *inputs, causal, variant=variant, guarded=guarded)
        assert attention(*packed, variant=variant).is_contiguous()


def test_misaligned_operands_fall_back_to_mma_and_shared_heads_do_not(variant):
    places = {
        "odd stride": partial(padded, odd=True),
        "1 element in": partial(shifted, offset=1),
        "4 elements in": partial(shifted, offset=4),
        "one batch": lambda x: x[:1].expand_as(x),
        "one head": lambda x: x[:, :1].expand_as(x),
        "one row": lambda x: x[:, :, :1].expand_as(x),
    }
    for (how, place), who, dim in itertools.product(places.items(), range(3), DIMS):
        inputs = operands(2, 3, 150, 200, dim)
        inputs[who] = place(inputs[who])
        planned = variant if how in ("one batch", "one head") else "mma"
        check(f"{'qkv'[who]} {how}, dim {dim}", *inputs, variant=variant, planned=planned)
    for dim, (offset, gap) in itertools.product(DIMS, [(1, 0), (4, 0), (0, 1)]):
        inputs, case = operands(2, 3, 150, 200, dim), f"out {offset} in, rows of {dim} + {gap}"
        guarded = Guarded(
            (2, 3, 150, dim + gap), torch.bfloat16, offset, lambda x, d=dim: x[..., :d]
        )
        attention(*inputs, out=guarded.out, variant=variant)
        assert_accurate(guarded.result(case), case, *inputs)


def test_a_refused_call_draws_no_seed():
    x = randn(1, 1, 8, 36, device="cpu")
    before = torch.get_rng_state()
    with pytest.raises(ValueError, match="head size"):
        attention(x, x, x, dropout=0.1)
    assert torch.equal(torch.get_rng_state(), before)


def test_any_finite_scale(variant):
    for scale, dim, causal in itertools.product([1, 0.01, 0, -0.2, 1e-30], DIMS, MASKS):
        case = f"scale {scale}, dim {dim}, causal {causal}"
        check(case, *operands(2, 2, 150, 200, dim), causal, scale, variant=variant)


def _far_from_zero(q, k, sign):
    """On integers, so that float32 holds every score exactly."""
    q, k = q.round(), k.round()
    q[..., 0], k[..., 0] = 512, 512 * sign
    return q, k


def _sloping(q, k, sign):
    q[..., 0], k[..., 0] = 8, sign * torch.arange(k.shape[2], device=k.device) / 4
    return q, k


SCORES = {
    "large": lambda q, k: (q * 32, k * 32),
    "so large that their last place overflows exp": lambda q, k: (q * 2**13, k * 2**13),
    "all far above zero": partial(_far_from_zero, sign=1),
    "all far below zero": partial(_far_from_zero, sign=-1),
    "rising with every key": partial(_sloping, sign=1),
    "falling with every key": partial(_sloping, sign=-1),
}


@pytest.mark.parametrize("scores", SCORES)
def test_extreme_scores(variant, scores):
    for dtype, dim, causal in itertools.product(HALVES, DIMS, MASKS):
        q, k, v = operands(1, 2, 300, 421, dim, dtype)
        case = f"{dtype}, dim {dim}, causal {causal}"
        check(case, *SCORES[scores](q, k), v, causal, variant=variant)


def test_nan_reaches_only_the_rows_that_see_it(variant):
    for dim, causal in itertools.product(DIMS, MASKS):
        q, k, v = operands(1, 4, 200, 200, dim)
        q[0, 0, 130, 5] = k[0, 1, 70, 5] = v[0, 2, 0, 5] = math.nan
        got, exact = attention(q, k, v, causal, variant=variant), exact_attention(q, k, v, causal)
        close = torch.isclose(got.double(), exact, 0.02, 0.02, equal_nan=True)
        assert_none(~close, f"dim {dim}, causal {causal}")


def test_empty_operands(variant):
    for shape in [(0, 2, 8, 8), (2, 2, 0, 8), (2, 2, 0, 0), (2, 2, 130, 0)]:
        for dim, causal in itertools.product(DIMS, MASKS):
            inputs, guarded = operands(*shape, dim), Guarded((*shape[:3], dim), torch.bfloat16)
            attention(*inputs, causal, out=guarded.out, variant=variant)
            assert_none(guarded.result(shape) != 0, shape)
            assert attention(*inputs, causal, variant=variant).shape == inputs[0].shape


def test_past_two_to_the_31_elements(variant):
    products.require_memory(12)
    x = randn(2**24 + 2**17, 128)
    out = torch.empty_like(x)
    layouts = {
        "many batches": lambda x: x.view(-1, 2, 128, 128),
        "many heads, far-flung rows": lambda x: x.view(1, 256, -1, 128).transpose(1, 2),
    }
    for case, cut in layouts.items():
        attention(*[cut(x)] * 3, True, 0.02, out=cut(out.fill_(math.nan)), variant=variant)
        assert out.sum(dtype=torch.bfloat16).isfinite(), f"{case}: some rows were not written"
        for end in (slice(2), slice(-2, None)):
            assert_accurate(cut(out)[end, end], case, *[cut(x)[end, end]] * 3, True, 0.02)
    q, (_, k, v) = x[None, None], operands(1, 1, 1, 70, 128)
    attention(q, k, v, out=out[None, None], variant=variant)
    assert_accurate(out[None, None, -300:], "many queries", q[:, :, -300:], k, v)


@pytest.mark.alone
def test_it_allocates_only_its_output(variant):
    inputs = operands(1, 2, 16384, 16384, 64)
    attention(*(x[:, :, :256] for x in inputs), variant=variant)  # loads the kernel

    def outside_torch():
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    torch.cuda.reset_peak_memory_stats()
    before, outside = torch.cuda.memory_allocated(), outside_torch()
    out = attention(*inputs, variant=variant)
    assert torch.cuda.max_memory_allocated() - before < 2 * out.nbytes
    assert outside_torch() - outside < 2**26


def test_the_tests_own_philox_gives_the_published_answers():
    assert philox([0] * 4, [0] * 2).tolist() == [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]
    ones = philox([2**32 - 1] * 4, [2**32 - 1] * 2, rounds=10)
    assert ones.tolist() == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@pytest.mark.parametrize(
    ("dropout", "seed"),
    [(0.1, 0), (0.5, 2**64 - 1), (0.7, 5), (1e-6, 7), (0.999995, 0x0123456789ABCDEF)],
)
def test_every_bit_of_the_dropout_mask(variant, dropout, seed):
    """With equal scores and an identity for v, the output is the mask."""
    batch, heads, queries, keys = 2, 4, 200, 300
    expected = dropout_factors(batch, heads, queries, keys, dropout, seed) / keys
    assert expected.any()
    for dim in DIMS:
        q, k, _ = operands(batch, heads, queries, keys, dim, key_heads=2)
        identity = torch.eye(keys, 384, dtype=q.dtype, device="cuda").repeat(batch, 2, 1, 1)
        parts = [
            attention(q * 0, k, v, dropout=dropout, seed=seed, variant=variant)
            for v in identity.split(dim, -1)
        ]
        got = torch.cat(parts, -1)[..., :keys].double()
        assert_none(~torch.isclose(got, expected, torch.finfo(q.dtype).eps, 0), f"dim {dim}")


@pytest.mark.parametrize("shape", [(2, 3, 257, 391), (3, 50, 130, 70), (1, 1, 1, 33)])
def test_dropout_against_the_rebuilt_mask(variant, shape):
    factors = dropout_factors(*shape, 0.25, seed=2**40 + 3)
    for dtype, dim, causal in itertools.product(HALVES, DIMS, MASKS):
        inputs = operands(*shape, dim, dtype)
        got = attention(*inputs, causal, dropout=0.25, seed=2**40 + 3, variant=variant)
        exact = exact_attention(*inputs, causal, kept=factors)
        limits = torch.finfo(dtype).eps * sizes(exact) * exact.new_tensor([2, 1])
        assert_within(limits.tolist(), got, exact, f"{dtype}, dim {dim}, causal {causal}")


@gpu
def test_with_no_seed_it_follows_torch_s_generator():
    inputs, runs = operands(1, 2, 64, 64, 64), []
    for _ in range(2):
        torch.manual_seed(5)
        runs.append(torch.stack([attention(*inputs, dropout=0.5) for _ in range(2)]))
    assert torch.equal(*runs)
    assert not torch.equal(*runs[0])
    state = torch.get_rng_state()
    assert torch.equal(attention(*inputs, dropout=0, seed=3), attention(*inputs))
    assert torch.equal(torch.get_rng_state(), state), "without dropout, no seed is drawn"


@pytest.mark.parametrize("options", [{}, {"causal": True, "dropout": 0.1, "seed": 1}], ids=str)
def test_streams_graphs_and_repeats(variant, options):
    call, inputs = partial(attention, **options, variant=variant), operands(3, 16, 700, 700, 128)
    products.assert_same_bits_every_run(call, inputs)
    products.assert_follows_the_stream(call, inputs)
    products.assert_graphs_replay_at_once(call, inputs)


@pytest.mark.parametrize("heads", [1, 150])
def test_a_chain_in_which_each_launch_reads_the_last(variant, heads):
    start = operands(1, heads, 256, 256, 64)

    def chain(wait):
        ring, outs = start, []
        torch.cuda._sleep(products.DELAY)  # so that the launches queue up and run back to back
        for step in range(12):  # the newest output is q, k and v in turn
            inputs = ring[step % 3 :] + ring[: step % 3]
            outs.append(attention(*inputs, True, 4, variant=variant))
            ring = [outs[-1], *ring[:2]]
            wait()
        return torch.stack(outs)

    expected = chain(torch.cuda.synchronize)
    # The pool would hand out the same blocks again, with the right answers still in them.
    spoilt = [torch.full_like(start[0], math.nan) for _ in range(24)]
    del spoilt
    assert_none(chain(lambda: None) != expected, "steps, on the first axis")


def test_it_takes_the_outputs_of_qkv(variant):
    x, weight = integers(2, 144, 256), randn(768, 256) / 16
    inputs = membench.qkv(x, weight, heads=4)
    check("after qkv", *inputs, True, variant=variant)


@gpu
def test_views():
    products.assert_takes_views(attention, operands(2, 2, 70, 90, 64))


@gpu
@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_other_libraries(library):
    inputs = [randn(2, 70, 3, 64, dtype=torch.float16).transpose(1, 2) for _ in "qkv"]
    kind, arrays = products.in_library(library, inputs)
    got = attention(*arrays, causal=True)
    assert isinstance(got, kind)
    assert_accurate(torch.from_dlpack(got), library, *inputs, True)


@gpu
def test_the_planner():
    q, k, v = operands(2, 4, 256, 256, 128, key_heads=2)
    is_hopper = products.has_hopper_code()
    assert can_run("wgmma") == is_hopper
    found = _core.describe("attention", q, k, v)
    planned, moved, flops = found["variant"], found["bytes"], found["flops"]
    assert planned.split(":")[0] == ("wgmma" if is_hopper else "mma")
    assert (moved, flops) == (2 * q.nbytes + 2 * k.nbytes, 4 * q.numel() * 256)
    assert _core.describe("attention", q, k, v, causal=True)["flops"] == flops // 2


def with_options(**options):
    return lambda q, k, out: attention(q, k, k, out=out, **options)


def with_range(*shape, dtype=torch.int32):
    return lambda q, k, out: attention(q, k, k, out=out, key_range=q.new_ones(shape, dtype=dtype))


# Each takes q and out (2, 4, 8, 64), and k (2, 2, 16, 64).
@refusals(
    [
        (ValueError, "8, up to 256", lambda q, k, out: attention(*[q[..., :36]] * 3)),
        (ValueError, "8, up to 256", lambda q, k, out: attention(*[q.view(2, 4, 1, 512)] * 3)),
        (ValueError, r"q.*\(4, 8, 64\)", lambda q, k, out: attention(q[0], k[0], k[0])),
        (ValueError, r"k.*\(1, 2, 16, 64\)", lambda q, k, out: attention(q, k[:1], k[:1])),
        (ValueError, r"\bk\b", lambda q, k, out: attention(q, *[k.view(2, 2, 8, 128)] * 2)),
        (ValueError, r"v.*\(2, 2, 9, 64\)", lambda q, k, out: attention(q, k, k[:, :, :9])),
        (ValueError, r"v.*\(2, 1, 16, 64\)", lambda q, k, out: attention(q, k, k[:, :1])),
        (ValueError, "heads", lambda q, k, out: attention(q[:, :3], k, k)),
        (ValueError, "heads", lambda q, k, out: attention(k, q, q)),
        (ValueError, "heads", lambda q, k, out: attention(q, k[:, :0], k[:, :0])),
        (ValueError, r"\bq\b", lambda q, k, out: attention(q.view(2, 4, 64, 8).mT, k, k)),
        (TypeError, "float32.*float16", lambda q, k, out: attention(*[q.float()] * 3)),
        (TypeError, "v has dtype float16", lambda q, k, out: attention(q, k, k.half())),
        (TypeError, "out has dtype", lambda q, k, out: attention(q, k, k, out=out.half())),
        (ValueError, "out has shape", lambda q, k, out: attention(q, k, k, out=out[:1])),
        (
            ValueError,
            r"limit is 2\*\*24",
            lambda q, k, out: attention(q, *[k[:, :, :1].expand(-1, -1, 2**24 + 1, -1)] * 2),
        ),
        (ValueError, "out overlaps q", lambda q, k, out: attention(q, k, k, out=q)),
        (ValueError, "out overlaps v", lambda q, k, out: attention(q, k, out.view_as(k), out=out)),
        (ValueError, r"\bout\b", lambda q, k, out: attention(q, k, k, out=out[:1].expand_as(q))),
        (
            ValueError,
            r"\bout\b",
            lambda q, k, out: attention(q, k, k, out=out.as_strided(q.shape, (2048, 256, 64, 1))),
        ),
        (
            ValueError,
            "k requires grad",
            lambda q, k, out: attention(q, k.requires_grad_(), k, out=out),
        ),
        (TypeError, "or 'last', not str", with_options(causal="first")),
        (TypeError, "aligns_last", with_options(aligns_last=True)),
        (TypeError, "key_range.*int64.*int32", with_range(2, 2, dtype=torch.int64)),
        (TypeError, "key_range.*float32", with_range(2, 2, dtype=torch.float32)),
        (ValueError, r"key_range.*\(batch, 2\)", with_range(2)),
        (ValueError, r"key_range has shape \(1, 2\)", with_range(1, 2)),
        (ValueError, "dropout", with_options(dropout=1)),
        (ValueError, "dropout", with_options(dropout=-0.1)),
        (ValueError, "dropout", with_options(dropout=math.nan)),
        (TypeError, "dropout", with_options(dropout="0.1")),
        (ValueError, "scale", with_options(scale=math.inf)),
        (ValueError, "scale", with_options(scale=math.nan)),
        (ValueError, "seed", with_options(dropout=0.1, seed=-1)),
        (ValueError, "seed", with_options(dropout=0.1, seed=2**64)),
        (TypeError, "seed", with_options(dropout=0.1, seed=1.5)),
        (ValueError, "unknown variant 'tma'.*wgmma", with_options(variant="tma")),
        (TypeError, "missing argument 'v'", lambda q, k, out: attention(q, k)),
    ]
)
def test_refused_before_any_launch(device, error, message, call):
    shapes = [(2, 4, 8, 64), (2, 2, 16, 64), (2, 4, 8, 64)]
    products.assert_refused(error, message, call, [randn(*s, device=device) for s in shapes])


def test_on_the_host_it_says_that_it_needs_a_gpu():
    with pytest.raises(membench.DeviceError, match="attention: this needs a CUDA GPU"):
        attention(*[randn(1, 1, 4, 64, device="cpu")] * 3)
