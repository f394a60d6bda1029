"""matmul on what a model's training and decoding give it: turned and batched factors, long sums,
odd lengths, an output to add to, and a few rows."""

import itertools
import math
import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from matmuls import (
    ACTIVATIONS,
    LAYOUTS,
    RUNGS,
    TILES,
    TILINGS,
    assert_close,
    assert_exact,
    dtypes_of,
    exact_product,
    gpu,
    guarded_product,
    laid_out,
    on,
)

import products
from membench import _core, matmul, qkv
from membench._machine.devices import Device
from products import HALVES, Guarded, assert_none, integers, padded, randn, shifted

BOTH_LAYOUTS = [*itertools.product(LAYOUTS, LAYOUTS)]
CUT = [f"{tiling}/5" for tiling in TILINGS[1:]]
PLACES = [padded, partial(padded, odd=True), partial(shifted, offset=3)]


def planned(*operands, **options):
    return _core.describe("matmul", *operands, **options)


@on([None, *RUNGS, *TILINGS])
def test_either_factor_may_be_turned_and_misaligned(variant):
    shapes = [(130, 264, 200), (257, 65, 67), (3, 9, 1100), (521, 2, 9)]
    dtypes, places = itertools.cycle(dtypes_of(variant)), itertools.cycle(PLACES + PLACES[:2])
    for (m, n, k), (a_layout, b_layout) in itertools.product(shapes, BOTH_LAYOUTS):
        dtype = next(dtypes)
        a = laid_out(integers(m, k, dtype=dtype), a_layout, next(places))
        b = laid_out(integers(k, n, dtype=dtype), b_layout, next(places))
        case = f"{m} x {n} x {k} {dtype}, strides {a.stride()} and {b.stride()}"
        assert_exact(guarded_product(case, a, b, variant=variant), case, a, b)


@on([None, *RUNGS, "multicast:128x256:2x1", "multicast:64x128:1x2/3"])
def test_batches_and_rows_with_strides(variant):
    for dtype in dtypes_of(variant)[::2]:
        draw = partial(integers, dtype=dtype)
        x, heads = draw(5, 70, 200), draw(3, 150, 4, 72).transpose(1, 2)
        operands = {
            "the last token": (x[:, -1:], draw(200, 136)),
            "some tokens": (x[:, 3:40], draw(136, 200).T),
            "sequences first": (x.transpose(0, 1), draw(200, 40)),
            "every other element": (x[0, 0, ::2], draw(100, 40)),
            "a batch of each": (x, draw(5, 200, 130)),
            "odd ones": (draw(3, 67, 131), draw(3, 65, 131).mT),
            "both turned": (x.mT, draw(5, 136, 70).mT),
            "heads": (heads, heads.mT),
            "one a": (x[0], draw(2, 3, 200, 72)),
            "each broadcast": (draw(3, 1, 130, 75), draw(4, 75, 24)),
            "expanded": (x[:1].expand(4, -1, -1), draw(4, 200, 72)),
            "many": (draw(70_000, 2, 8), draw(70_000, 8, 8)),
        }
        for case, (a, b) in operands.items():
            bias = draw(b.shape[-1])
            got = guarded_product(case, a, b, bias, variant=variant, is_planned=False)
            assert_exact(got, f"{case}, {dtype}", a, b, bias)
    assert matmul(integers(0, 4, 8), integers(1, 8, 5), variant=variant).shape == (0, 4, 5)


@on([None, *RUNGS, *TILINGS[1 : 1 + len(TILES)], *CUT[: len(TILES)], "streamed"])
def test_adding_into_out(variant):
    shapes = [(9, 264, 1096)] if variant == "streamed" else [(300, 520, 1096), (131, 67, 520)]
    for (m, n, k), dtype, offset in itertools.product(shapes, dtypes_of(variant), (0, 1)):
        a, b, bias = (integers(*shape, dtype=dtype) for shape in [(m, k), (n, k), (n,)])
        old = integers(m, n, dtype=dtype) * 3
        for epilogue in [(), (bias, "relu")]:
            guarded, case = Guarded((m, n), dtype, offset), f"{m} x {n} x {k} {dtype}, {offset} in"
            matmul(a, b.T, *epilogue, out=guarded.out.copy_(old), accumulate=True, variant=variant)
            expected = (exact_product(a, b.T, *epilogue) + old).to(dtype)  # rounded once
            assert_none(guarded.result(case) != expected, case)


@on(TILINGS[1 : 1 + len(TILES)])
def test_each_kind_of_product_that_has_a_kernel_of_its_own(variant):
    """Plain, with an activation, and any other: here, one whose result is misaligned."""
    m, n, k = 128 * 17 - 8, 256 * 9 - 8, 136
    kinds = [(False, None, 0), (True, None, 0), (True, "relu", 0), (True, "relu", 1)]
    for dtype, layouts in itertools.product([*HALVES, torch.float32], BOTH_LAYOUTS):
        a = laid_out(integers(m, k, dtype=dtype), layouts[0])
        b = laid_out(integers(k, n, dtype=dtype), layouts[1])
        for has_bias, activation, offset in kinds:
            case = f"{dtype}, {layouts}, bias {has_bias}, {activation}, out {offset} elements in"
            epilogue = integers(n, dtype=dtype) if has_bias else None, activation
            got = guarded_product(case, a, b, *epilogue, variant=variant, offset=offset, tf32=True)
            assert_exact(got, case, a, b, *epilogue)


@on(["persistent"])
def test_a_product_gets_the_shortest_kernel_that_can_compute_it(variant):
    x, weight, out = randn(2, 512, 64), randn(768, 64), randn(2, 512, 768)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        matmul(x, weight.T, weight[:, 0].contiguous(), variant=variant)
        matmul(x, weight.T, activation="gelu", variant=variant)
        qkv(x, weight, heads=4, variant=variant)
        matmul(x, weight.T, out=out, accumulate=True, variant=variant)
        torch.cuda.synchronize()
    names = [event.name for event in profile.events() if "multiply_specialized" in event.name]
    assert [re.search(r"Kind\)(\d)", name)[1] for name in names] == ["0", "1", "1", "2"]


@on(CUT)
def test_the_last_wave_is_cut_along_k(variant):
    rows, columns = map(int, variant.partition("/")[0].split(":")[1].split("x"))
    shapes = [(3, 5, 330), (rows + 1, 2 * columns + 8, 1100), (rows * 14 - 3, columns * 10, 330)]
    for (m, n, k), (a_layout, b_layout) in zip(shapes * 2, itertools.cycle(BOTH_LAYOUTS)):
        a, b, bias = (
            laid_out(integers(m, k), a_layout),
            laid_out(integers(k, n), b_layout),
            integers(n),
        )
        case = f"{m} x {n} x {k}, {a_layout} and {b_layout}"
        if Device.at(0).processors == 132:
            assert planned(a, b, variant=variant)["variant"] == variant, case
        got = guarded_product(case, a, b, bias, "relu", variant=variant)
        assert_exact(got, case, a, b, bias, "relu")


@on([None, "persistent:128x128/4"])
@pytest.mark.parametrize("k", [8192, 8191])
def test_streams_graphs_and_repeats_with_a_workspace(variant, k):
    call = partial(matmul, variant=variant)
    inputs = [randn(512, k), randn(k, 768)]
    assert planned(*inputs, variant=variant)["workspace_bytes"] or not products.has_hopper_code()
    products.assert_same_bits_every_run(call, inputs)
    products.assert_follows_the_stream(call, inputs)
    products.assert_graphs_replay_at_once(call, inputs)


@gpu
@pytest.mark.alone
def test_a_graph_s_products_share_a_workspace_on_each_stream():
    pairs = [(integers(2048, 4095), integers(4095, 256)) for _ in range(40)]
    needed, graph = planned(*pairs[0])["workspace_bytes"], torch.cuda.CUDAGraph()
    side = torch.cuda.Stream()
    with torch.cuda.graph(graph):
        outs = [matmul(*pairs[0])]
        free = torch.cuda.mem_get_info()[0]
        side.wait_stream(main := torch.cuda.current_stream())
        for stream, pair in zip(itertools.cycle([side, main]), pairs[1:]):
            with torch.cuda.stream(stream):
                outs.append(matmul(*pair))
        main.wait_stream(side)
    graph.replay()
    assert free - torch.cuda.mem_get_info()[0] < 10 * needed
    for out, pair in zip(outs, pairs, strict=True):
        assert_exact(out, "in a graph", *pair)


@on([None, "pipelined"])
def test_a_large_misaligned_factor_is_copied_in_pieces(variant):
    dy, x, weight = integers(3001, 50_257), integers(3001, 72), integers(50_257, 72)
    cases = {"dx": (dy, weight), "dw": (dy.T, x), "dw, turned": (x.T, dy)}
    for case, (a, b) in cases.items():
        bias = integers(b.shape[1])
        assert planned(a, b, variant=variant)["workspace_bytes"] < 0.55 * dy.nbytes, case
        got = guarded_product(case, a, b, bias, variant=variant, is_planned=False)
        assert_exact(got, case, a, b, bias)


@on([None, *RUNGS[1:], "persistent:128x256", "multicast:64x64:1x2/7", "streamed"])
def test_long_sums_of_positive_terms(variant):
    """Tensor cores round towards zero, and float32 sums stop growing."""
    k = 2**23 if variant is None else 2**18 if variant == "streamed" else 2**20
    for dtype in dtypes_of(variant)[1:]:
        a, b = (torch.rand(16, k, device="cuda").div_(16).to(dtype) for _ in "ab")
        exact = exact_product(a, b.T)
        allowed = max(2 * (a @ b.T / exact - 1).abs().max(), torch.finfo(dtype).eps, 2**-18)
        for factor in (b.T, b.T.contiguous()):
            error = matmul(a, factor, variant=variant) / exact - 1
            assert error.abs().max() <= allowed, (dtype, factor.stride())


@on([None, "swizzled", "pipelined"])
def test_float32_is_as_exact_as_torch_s_where_that_cuts_k(variant):
    for m, n, k in [(72, 1001, 300), (256, 256, 8192), (512, 1024, 2048), (2048, 2048, 4100)]:
        a, b = (randn(*shape, dtype=torch.float32) for shape in [(m, k), (k, n)])
        ours, theirs = (x - exact_product(a, b) for x in (matmul(a, b, variant=variant), a @ b))
        assert ours.norm() <= 2 * theirs.norm(), (m, n, k)


@on([None, "specialized", *(f"persistent:{tile}" for tile in TILES), "multicast:128x128:2x1/3"])
def test_tf32(variant):
    shapes = [(300, 520, 1096), (131, 67, 521), (128 * 33 - 5, 256 * 9 - 8, 40)]
    for (m, n, k), (a_layout, b_layout) in itertools.product(shapes, BOTH_LAYOUTS):
        draw, case = (
            partial(integers, dtype=torch.float32),
            f"{m} x {n} x {k}, {a_layout}, {b_layout}",
        )
        a, b, bias = laid_out(draw(m, k), a_layout), laid_out(draw(k, n), b_layout), draw(n)
        got = guarded_product(case, a, b, bias, "relu", variant=variant, tf32=True)
        assert_exact(got, case, a, b, bias, "relu")
        matmul(a, b, out=got, accumulate=True, variant=variant, tf32=True)
        assert_none(got != exact_product(a, b, bias, "relu") + exact_product(a, b), case)
    x, weight = draw(2, 50, 72), draw(3 * 2 * 40, 72)
    expected = exact_product(x, weight.T).view(2, 50, 3, 2, 40).permute(2, 0, 3, 1, 4)
    assert_none(torch.stack(qkv(x, weight, heads=2, variant=variant, tf32=True)) != expected, "qkv")
    a, b = (torch.rand(512, 512, device="cuda") for _ in "ab")
    error = matmul(a, b, variant=variant, tf32=True) / exact_product(a, b) - 1
    assert error.abs().max() < 1e-4, "cutting the inputs off, not rounding them, loses 7e-4"
    assert error.abs().max() > 1e-5 or not products.has_hopper_code()


@on(["streamed", "split_k", None])
@pytest.mark.parametrize("constant_b", [False, True])
def test_a_few_rows(variant, constant_b):
    shapes = itertools.product([1, 2, 8, 9, 16], [(1, 8), (17, 136), (2050, 1032), (96, 4104)])
    for (m, (n, k)), dtype, activation in zip(
        shapes, itertools.cycle(HALVES), itertools.cycle(ACTIVATIONS)
    ):
        a, b = padded(randn(m, k, dtype=dtype)), padded(randn(n, k, dtype=dtype) / math.sqrt(k)).T
        epilogue, case = (randn(n, dtype=dtype), activation), f"{m} x {n} x {k} {dtype}"
        torch.cuda.synchronize()
        got = guarded_product(case, a, b, *epilogue, variant=variant, constant_b=constant_b)
        assert_close(got, case, a, b, *epilogue)
    for n in (136, 137, 137):  # the copy of an odd one is not constant
        a, b = integers(3, 1000), integers(1000, n)
        torch.cuda.synchronize()
        torch.cuda._sleep(products.DELAY)
        assert_exact(matmul(a, b, variant=variant, constant_b=constant_b), n, a, b)


@on(["streamed", None])
def test_a_few_rows_read_a_row_major_weight_wherever_its_rows_start(variant):
    shapes = [(2, 3), (119, 7), (120, 128), (121, 129), (247, 1100), (4099, 521), (50_257, 136)]
    dtypes, places = itertools.cycle(HALVES), itertools.cycle([*PLACES, torch.clone, torch.clone])
    for m, (n, k) in itertools.product([1, 3, 8, 9, 16], shapes):
        draw = partial(integers, dtype=next(dtypes))
        a, b, bias = next(places)(draw(m, k)), next(places)(draw(k, n)), draw(n)
        case = f"{m} x {n} x {k} {a.dtype}, strides {b.stride()}"
        got = guarded_product(case, a, b, bias, "relu", variant=variant)
        assert_exact(got, case, a, b, bias, "relu")
        old = draw(m, n)
        matmul(a, b, out=got.copy_(old), accumulate=True, variant=variant)
        assert_none(got != (exact_product(a, b) + old).to(a.dtype), case)
    weight = torch.full((300, 4104), math.nan).to(a)
    for start in range(8):  # its neighbours in the same packs must not reach the result
        b = weight.fill_(math.nan)[:, start : start + 4093].copy_(draw(300, 4093))
        a = draw(2, 300)
        assert_exact(matmul(a, b, variant=variant), start, a, b)
    head = planned(draw(1, 768), draw(768, 50_257), variant=variant)
    assert (head["variant"], head["workspace_bytes"]) == ("streamed", 0)


@on(["streamed", "split_k"])
@pytest.mark.parametrize("constant_b", [False, True])
@pytest.mark.parametrize("is_linear", [False, True])
def test_a_chain_of_few_rows_waits_for_all_that_is_not_constant(variant, constant_b, is_linear):
    side = 2048
    start, turn = integers(3, side), torch.eye(side).roll(1, 0).to(integers(1))
    here, there, weight = start.clone(), torch.zeros_like(start), turn.clone()
    back = turn.T.contiguous()
    b, way = (weight.T, 1) if is_linear else (weight, -1)
    matmul(here, b, out=there, variant=variant)  # loads the kernel
    torch.cuda._sleep(products.DELAY)  # so that the launches queue up and run back to back
    for step in range(60):
        if not constant_b:
            _core.copy(turn if step % 3 else back, weight)
        matmul(here, b, out=there, variant=variant, constant_b=constant_b)
        here, there = there, here
    assert_none(here != start.roll(way * (60 if constant_b else 20), 1), "after 60 steps")


@gpu
@pytest.mark.parametrize("gated", [False, True])
def test_a_norm_and_a_gate_fused_into_a_few_rows(gated):
    torch.manual_seed(0)
    for m, (n, k) in itertools.product([1, 7, 16], [(2, 8), (42, 1032), (4096, 2048)]):
        x, norm, weight, bias = randn(m, k) * 30, 1 + randn(k) / 4, randn(n, k) / k**0.5, randn(n)

        def formula(x, norm, weight, bias):
            y = F.linear(F.rms_norm(x, x.shape[-1:], norm, 1e-5), weight, bias)
            return F.silu(y.chunk(2, -1)[0]) * y.chunk(2, -1)[1] if gated else y

        got = _core._normed_matmul(x, weight.T, bias, norm, eps=1e-5, gated=gated, constant_b=True)
        exact = formula(x.double(), norm.double(), weight.double(), bias.double())
        theirs = (formula(x, norm, weight, bias) - exact).abs().max()
        assert (got - exact).abs().max() <= max(2 * theirs, 2**-7 * exact.abs().max()), (m, n, k)
    with pytest.raises(ValueError, match="up to 16 rows"):
        _core._normed_matmul(randn(17, k), weight.T, None, norm)
    with pytest.raises(ValueError, match="a Linear weight"):
        _core._normed_matmul(randn(1, k), weight.T.contiguous(), None, norm)


@gpu
@pytest.mark.parametrize("gated", [False, True])
def test_a_normed_product_s_weight_may_be_in_several_arrays(gated):
    for m, widths in itertools.product(
        [1, 9], [(16, 16), (32, 16), (48, 16, 16), (2048, 512, 512)]
    ):
        x, norm, bias = randn(m, 264), 1 + randn(264) / 4, randn(sum(widths))
        b, *more = (randn(n, 264).T for n in widths)
        whole = torch.cat([y.T for y in (b, *more)]).T
        named = dict(zip(("second_b", "third_b"), more, strict=False))
        got = _core._normed_matmul(x, b, bias, norm, gated=gated, **named)
        assert torch.equal(got, _core._normed_matmul(x, whole, bias, norm, gated=gated)), widths


@pytest.mark.parametrize(
    ("second", "refusal"),
    [
        (torch.ones(24, 64).T, "a multiple of 16"),
        (torch.ones(16, 72).T, "with b's K"),
        (torch.ones(64, 16), "b's strides"),
    ],
)
def test_a_weight_s_other_arrays_must_lie_as_the_first(second, refusal):
    x, b, norm = (y.bfloat16() for y in (torch.ones(1, 64), torch.ones(32, 64).T, torch.ones(64)))
    with pytest.raises(ValueError, match=refusal):
        _core._normed_matmul(x, b, None, norm, second_b=second.bfloat16())


@on([None, "mma", "persistent:128x128", "persistent:64x64/2", "split_k", "streamed"])
def test_qkv_with_fewer_key_heads_and_with_strides(variant):
    for (batch, seq, dim), keeps in itertools.product(
        [(2, 48, 64), (3, 5, 40), (4, 1, 128)], (1, 2)
    ):
        x, weight = integers(batch, seq + keeps - 1, 136)[:, :seq], integers(12 * dim, 136)
        product = exact_product(x, weight.T).to(x.dtype)
        expected = product.view(batch, seq, 12, dim).transpose(1, 2)
        for key_heads, counts in [(2, [8, 2, 2]), (None, [4, 4, 4])]:
            parts = qkv(x, weight, heads=counts[0], key_heads=key_heads, variant=variant)
            assert [part.shape[1] for part in parts] == counts
            assert_none(torch.cat(parts, 1) != expected, f"{batch}, {seq}, {dim}, {key_heads}")
