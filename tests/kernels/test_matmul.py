"""matmul and qkv: exact on small integers, and within a rounding of float64 on random data."""

import itertools
import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from matmuls import (
    ACTIVATIONS,
    IN_FLOAT32,
    LAYOUTS,
    NEED_ALIGNMENT,
    NEED_HOPPER,
    RUNGS,
    TILINGS,
    assert_close,
    assert_exact,
    assert_planned,
    can_run,
    dtypes_of,
    exact_product,
    gpu,
    guarded_product,
    laid_out,
    on,
)

import membench
import products
from membench import _core, matmul, qkv
from products import HALVES, Guarded, assert_none, integers, padded, randn, refusals, shifted
from support import python

# Every side is 1, a prime, and a tile and its neighbours, beside several values of the others.
_SIDES = [1, 2, 7, 15, 16, 17, 31, 33, 63, 64, 65, 127, 128, 129, 191, 193, 255, 256, 257, 521]
RAGGED = [
    (m, _SIDES[(index + n_step) % len(_SIDES)], _SIDES[(index + k_step) % len(_SIDES)])
    for index, m in enumerate(_SIDES)
    for n_step, k_step in ((0, 0), (7, 13), (11, 5))
] + [(256, 512, 1024), (130, 264, 4099), (1031, 1033, 72)]


@on([None, *RUNGS])
def test_ragged_shapes_are_exact_on_small_integers(variant):
    dtypes = itertools.cycle(dtypes_of(variant))
    for (m, n, k), dtype in zip(RAGGED, dtypes, strict=False):
        for layout in LAYOUTS:
            case = f"{m} x {n} x {k} {dtype}, b {layout}"
            a = padded(integers(m, k, dtype=dtype))
            b = laid_out(integers(k, n, dtype=dtype), layout)
            # An axis of length 1 has no stride to speak of, so the planner may fall back.
            got = guarded_product(case, a, b, variant=variant, is_planned=min(m, n, k) > 1)
            assert_exact(got, case, a, b)


@on([None, *RUNGS, *TILINGS])
def test_random_data_and_every_epilogue_against_float64(variant):
    shapes = [(257, 131, 67), (300, 520, 1096)]
    for (m, n, k), dtype, layout in itertools.product(shapes, dtypes_of(variant), LAYOUTS):
        a = padded(randn(m, k, dtype=dtype))
        b = laid_out(randn(k, n, dtype=dtype) * (2 / math.sqrt(k)), layout)
        bias = shifted(randn(n, dtype=dtype), layout == "transposed")
        for epilogue in [(), (bias,), (None, "gelu"), *((bias, a) for a in ACTIVATIONS if a)]:
            named = ["bias" if item is bias else item for item in epilogue]
            case = f"{m} x {n} x {k} {dtype}, b {layout}, {named}"
            got = guarded_product(case, a, b, *epilogue, variant=variant)
            assert_close(got, case, a, b, *epilogue)


@on([*NEED_ALIGNMENT, *TILINGS])
def test_several_tiles_a_block_at_every_depth_of_the_pipeline(variant):
    """An odd count of tiles each way leaves half a cluster at the edges."""
    m, n = 128 * 33 - 5, 256 * 11 - 8
    stores = itertools.cycle([(n, 0), (n - 1, 0), (n, 1), (n, 0), (n - 2, 0)])
    depths = [64, 128, 192, 256, 320, 8, 64 * 13 + 1]
    for k, layout in itertools.product(depths, LAYOUTS):
        (columns, offset), dtype = next(stores), HALVES[k // 64 % 2]
        case = f"{m} x {columns} x {k} {dtype}, b {layout}, out {offset} elements in"
        a, bias = padded(integers(m, k, dtype=dtype)), integers(columns, dtype=dtype)
        b = laid_out(integers(k, columns, dtype=dtype), layout)
        got = guarded_product(case, a, b, bias, variant=variant, offset=offset)
        assert_exact(got, case, a, b, bias)


@on(["split_k", None])
def test_k_in_one_two_four_and_eight_parts(variant):
    shapes = [(1, 4096, 64), (17, 4000, 200), (100, 1000, 1100), (33, 65, 64 * 200 + 1)]
    for (m, n, k), layout in itertools.product(shapes, LAYOUTS):
        a, b, bias = padded(integers(m, k)), laid_out(integers(k, n), layout), integers(n)
        matmul(*torch.full((2, 2048, 2048), math.nan).to(a))  # leaves NaN in shared memory
        case = f"{m} x {n} x {k}, b {layout}"
        assert_exact(guarded_product(case, a, b, bias, variant=variant), case, a, b, bias)


@on(TILINGS)
def test_a_tiling_on_less_than_a_tile_and_just_more(variant):
    rows, columns = map(int, variant.split(":")[1].split("x"))
    heights, widths = [2, rows, rows + 1, 2 * rows + 1], [3, columns, columns + 1, 2 * columns + 8]
    for m, n, layout in itertools.product(heights, widths, LAYOUTS):
        a, b = padded(integers(m, 72)), laid_out(integers(72, n), layout)
        case = f"{m} x {n} x 72, b {layout}"
        assert_exact(guarded_product(case, a, b, variant=variant), case, a, b)


@on([None, *RUNGS])
def test_misaligned_operands_keep_their_variant(variant):
    places = {"odd stride": partial(padded, odd=True)}
    places |= {f"{offset} elements in": partial(shifted, offset=offset) for offset in (1, 4)}
    for (how, place), layout, who in itertools.product(places.items(), LAYOUTS, "ab"):
        a = (place if who == "a" else padded)(integers(136, 200))
        b = laid_out(integers(200, 264), layout, place if who == "b" else padded)
        case = f"{who} {how}, b {layout}"
        assert_exact(guarded_product(case, a, b, variant=variant), case, a, b)


@on([None, *RUNGS])
def test_out_at_every_alignment(variant):
    for dtype, offset in itertools.product(dtypes_of(variant)[::2], range(1, 8)):
        a, b = integers(130, 72, dtype=dtype), integers(72, 264, dtype=dtype)
        case = f"{dtype}, out {offset} elements in"
        assert_exact(guarded_product(case, a, b, variant=variant, offset=offset), case, a, b)


@on([None, *RUNGS])
def test_leading_axes_and_rows_that_repeat_or_overlap(variant):
    b, line = integers(72, 40), integers(2000)
    operands = {
        "a vector": (integers(72), b),
        "four axes": (integers(2, 3, 50, 72), b),
        "a broadcast": (integers(72).expand(150, 72), b),
        "a's rows overlap": (line.as_strided((150, 72), (8, 1)), b),
        "b broadcast": (integers(150, 72), integers(40).expand(72, 40)),
        "a times its own transpose": (b, b.T),
        "tight and odd": (integers(33, 35), integers(35, 37)),
    }
    for case, (a, b) in operands.items():
        assert_exact(matmul(a, b, variant=variant), case, a, b)


@on([None, *RUNGS])
def test_empty_operands(variant):
    for m, n, k in [(0, 8, 8), (8, 0, 8), (0, 0, 0), (130, 72, 0), (1, 1, 0)]:
        a, b, bias = integers(m, k), integers(k, n), integers(n)
        for epilogue in [(), (bias, "relu")]:
            case = f"{m} x {n} x {k}, epilogue: {bool(epilogue)}"
            got = guarded_product(case, a, b, *epilogue, variant=variant, is_planned=False)
            assert_exact(got, case, a, b, *epilogue)
    assert matmul(integers(2, 0, 8), integers(8, 5), variant=variant).shape == (2, 0, 5)


@on(RUNGS)
def test_special_values_are_as_torch_has_them(variant):
    for dtype, activation in itertools.product(dtypes_of(variant), ACTIVATIONS):
        a, b, bias = (integers(*shape, dtype=dtype) for shape in [(140, 72), (72, 136), (136,)])
        a[3, 71], a[130, 0], b[5, 135], bias[7] = math.nan, math.inf, -math.inf, math.nan
        a[9], b[:, 9] = 256, 256  # their product overflows float16
        got = matmul(a, b, bias, activation, variant=variant)
        expected = exact_product(a, b, bias, activation).to(dtype)
        close = torch.isclose(got, expected, 2 * torch.finfo(dtype).eps, 2e-5, equal_nan=True)
        assert_none(~close, f"{dtype}, {activation}")


@on(RUNGS)
def test_sums_are_kept_in_float32(variant):
    for dtype in HALVES:
        a, b = (torch.ones(shape, dtype=dtype, device="cuda") for shape in [(8, 8192), (8192, 8)])
        assert matmul(a, b, variant=variant).unique().tolist() == [8192], dtype


@gpu
@pytest.mark.parametrize("long_side", ["m", "n"])
def test_past_two_to_the_31_elements(long_side):
    products.require_memory(16)
    long, piece = 2**25 + 8, 2**22
    m, n = (long, 72) if long_side == "m" else (72, long)
    a, b = integers(m, 64), integers(64, n)
    out = a.new_empty(m, n)
    for rung in filter(can_run, RUNGS):
        matmul(a, b, out=out.fill_(math.nan), variant=rung)
        for start in range(0, long, piece):  # no sum passes 256, so torch's is exact too
            part = slice(start, start + piece)
            rows, columns = (part, slice(None)) if long_side == "m" else (slice(None), part)
            expected = a[rows] @ b[:, columns].contiguous()
            assert_none(out[rows, columns] != expected, f"{rung}, from {start}")


@gpu
def test_strides_past_two_to_the_31():
    products.require_memory(10)
    room = torch.empty(2**32 + 128, dtype=torch.bfloat16, device="cuda")
    far = room.as_strided((3, 64), (2**31 + 8, 1)).copy_(integers(3, 64))
    for rung in filter(can_run, RUNGS):
        for a, b in [(far, far.T), (padded(integers(5, 3)), far)]:
            assert_exact(matmul(a, b, variant=rung), rung, a.clone(), b.clone())


@on(RUNGS[RUNGS.index("mma") :])
def test_streams_graphs_and_repeats(variant):
    call = partial(matmul, variant=variant)
    inputs = [randn(2100, 520), randn(520, 2312), randn(2312)]
    products.assert_same_bits_every_run(call, inputs)
    products.assert_follows_the_stream(call, inputs)
    products.assert_graphs_replay_at_once(call, inputs)


@on(RUNGS)
@pytest.mark.parametrize("side", [128, 1024])
def test_a_chain_in_which_each_launch_reads_the_last(variant, side):
    """Each step turns the rows or the columns by one, and adds a bias of 1 or -1."""
    start, ones = integers(side, side), torch.ones(side, dtype=torch.bfloat16, device="cuda")
    turn, bias = ones.diag().roll(1, 1), ones.clone()
    here, there, added = start.clone(), torch.zeros_like(start), 0
    matmul(here, turn, bias, out=there, variant=variant)  # loads the kernel
    torch.cuda._sleep(products.DELAY)  # so that the launches queue up and run back to back
    for step in range(60):
        if step % 3 == 0:
            sign = 1 if step % 9 else -1
            membench.scale(ones, sign, out=bias)
        operands = (here, turn) if step % 2 else (turn, here)
        matmul(*operands, bias, out=there, variant=variant)
        here, there, added = there, here, added + sign
    assert_none(here != start.roll((-30, 30), (0, 1)) + added, "after 60 steps")


@gpu
def test_the_very_first_calls_may_be_captured():
    script = """
import torch, membench
x, graph = torch.zeros(256, 256, dtype=torch.float16, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = membench.matmul(x, x).view(1, 4, 256, 64)
    out = membench.attention(y, y, y, scale=0)
x += 1
graph.replay()
print(out.unique().tolist())
"""
    done = python("-c", script)
    assert done.stdout.strip() == "[256.0]", done.stderr


@gpu
def test_views():
    products.assert_takes_views(matmul, [randn(70, 72), randn(72, 136), randn(136)])


@gpu
@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_other_libraries(library):
    x, weight, bias = (integers(*s, dtype=torch.float16) for s in [(2, 48, 72), (384, 72), (384,)])
    kind, (*operands, turned) = products.in_library(library, [x, weight, bias, weight.T])
    got = [matmul(operands[0], turned, operands[2]), *qkv(*operands, heads=2)]
    assert all(isinstance(array, kind) for array in got)
    product, *parts = map(torch.from_dlpack, got)
    assert_exact(product, library, x, weight.T, bias)
    assert_none(torch.stack(parts) != split_heads(product, 2), library)


@gpu
def test_the_planner():
    a, b, bias = randn(4, 1024, 512), randn(512, 2048), randn(2048)
    is_hopper = products.has_hopper_code()
    assert [rung for rung in RUNGS if not can_run(rung)] == ([] if is_hopper else NEED_HOPPER)
    found = _core.describe("matmul", a, b)
    planned, moved, flops = found["variant"], found["bytes"], found["flops"]
    assert planned.split(":")[0] in (NEED_HOPPER if is_hopper else ["pipelined"])
    assert (moved, flops) == (a.nbytes + b.nbytes + 2 * 4096 * 2048, 2 * 4096 * 2048 * 512)
    assert _core.describe("matmul", a, b, bias)["bytes"] == moved + bias.nbytes
    assert _core.describe("matmul", a, b, variant=planned)["variant"] == planned
    assert _core.describe("matmul", a.float(), b.float())["variant"] == IN_FLOAT32[-1]
    assert (
        _core.describe("qkv", a, b.T[:1536].contiguous(), heads=4)["flops"] == 2 * 4096 * 1536 * 512
    )
    for rung in {*RUNGS, "streamed"} - {*IN_FLOAT32}:
        with pytest.raises((TypeError, ValueError), match=rung):
            matmul(a.float(), b.float(), variant=rung)


def split_heads(product, heads):
    return product.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)


@on([None, *RUNGS, *TILINGS])
def test_qkv_on_both_sides_of_the_fast_store(variant):
    fast = [(2, 128, 2, 64), (3, 48, 3, 128), (5, 16, 1, 192), (9, 272, 8, 64)]
    slow = [(3, 50, 2, 64), (2, 64, 3, 40), (2, 24, 2, 96), (7, 1, 2, 64), (2, 67, 5, 7)]
    dtypes = itertools.cycle(dtypes_of(variant))
    for batch, seq, heads, dim in fast + slow:
        for offset, dtype in zip((0, 0, 1), dtypes, strict=False):
            case = f"batch {batch}, seq {seq}, {heads} heads of {dim}, {dtype}, out {offset} in"
            x = integers(batch, seq, 136, dtype=dtype)
            weight = integers(3 * heads * dim, 136, dtype=dtype)
            bias = integers(len(weight), dtype=dtype) if seq != 48 else None
            guarded = Guarded((3, batch, heads, seq, dim), dtype, offset)
            arguments = x, weight, bias, heads, guarded.out
            assert_planned(
                _core.describe("qkv", *arguments, variant=variant)["variant"], variant, case
            )
            parts = qkv(*arguments, variant=variant)
            assert [p.data_ptr() for p in parts] == [p.data_ptr() for p in guarded.out], case
            expected = split_heads(exact_product(x, weight.T, bias).to(dtype), heads)
            assert_none(guarded.result(case) != expected, case)


@gpu
@pytest.mark.parametrize("shape", [(2, 80, 256), (2, 33, 35), (0, 16, 64), (2, 0, 64), (2, 16, 0)])
def test_qkv_is_a_linear_layer_split_into_heads(shape):
    x, weight, bias = randn(*shape), randn(384, shape[-1]), randn(384)
    parts = qkv(x, weight, bias, heads=2)
    assert [(p.shape, p.is_contiguous()) for p in parts] == [((shape[0], 2, shape[1], 64), 1)] * 3
    joined = torch.stack(parts).permute(1, 3, 0, 2, 4).flatten(2)
    assert_close(joined, shape, x, weight.T, bias)


# Each takes a (16, 32), b (32, 16) and out (16, 16).
@refusals(
    [
        (ValueError, r"\(16, 32\)", lambda a, b, out: matmul(a, b[:24], out=out)),
        (ValueError, r"\bb\b.*\(32,\)", lambda a, b, out: matmul(a, b[:, 0].clone())),
        (ValueError, r"\bb\b.*2 to 4 axes", lambda a, b, out: matmul(a, b[None, None, None])),
        (ValueError, r"\ba\b.*b is a batch", lambda a, b, out: matmul(a[0], b[None])),
        (
            ValueError,
            "not broadcast",
            lambda a, b, out: matmul(a.view(4, 8, 16), b.view(2, 16, 16)),
        ),
        (ValueError, "second last", lambda a, b, out: matmul(a, b.view(2, 16, 16))),
        (ValueError, r"\ba\b.*\(\)", lambda a, b, out: matmul(a[0, 0], b)),
        (ValueError, r"\ba\b", lambda a, b, out: matmul(a[:, ::2], b[:16], out=out)),
        (ValueError, r"\ba\b", lambda a, b, out: matmul(a.view(2, 2, 2, 2, 32)[:, :1], b)),
        (TypeError, "accumulate.*out must", lambda a, b, out: matmul(a, b, accumulate=True)),
        (TypeError, "accumulate.*Tensor", lambda a, b, out: matmul(a, b, accumulate=out)),
        (TypeError, "at most 5 positional", lambda a, b, out: matmul(a, b, None, None, out, True)),
        (ValueError, r"\bb\b", lambda a, b, out: matmul(a, b[:, ::2])),
        (ValueError, r"bias.*\(32,\)", lambda a, b, out: matmul(a, b, a[0], out=out)),
        (ValueError, r"bias.*\(1, 16\)", lambda a, b, out: matmul(a, b, b[:1], out=out)),
        (ValueError, "bias is not contiguous", lambda a, b, out: matmul(a, b, a[:, 0])),
        (ValueError, "silu.*'tanh'", lambda a, b, out: matmul(a, b, None, "tanh", out)),
        (TypeError, "activation", lambda a, b, out: matmul(a, b, None, F.relu, out)),
        (TypeError, "b has dtype float16", lambda a, b, out: matmul(a, b.half(), out=out)),
        (TypeError, "bias has dtype float32", lambda a, b, out: matmul(a, b, b[0].float())),
        (TypeError, "out has dtype float32", lambda a, b, out: matmul(a, b, out=out.float())),
        (TypeError, "a has dtype float64", lambda a, b, out: matmul(a.double(), b.double())),
        (TypeError, "a has dtype int32", lambda a, b, out: matmul(a.int(), b.int())),
        (ValueError, r"out has shape \(8, 16\)", lambda a, b, out: matmul(a, b, out=out[:8])),
        (ValueError, "out is not contiguous", lambda a, b, out: matmul(a, b, out=out.T)),
        (ValueError, "out overlaps a", lambda a, b, out: matmul(out, b[:16], out=out)),
        (ValueError, "out overlaps b", lambda a, b, out: matmul(a, b, out=b[16:])),
        (ValueError, "out overlaps bias", lambda a, b, out: matmul(a, b, out[15], out=out)),
        (
            ValueError,
            "out overlaps a",  # only in its last rows, which its element count does not reach
            lambda a, b, out: matmul(a[:, :8], b[:8], out=a.view(32, 16)[16:]),
        ),
        (ValueError, "b requires grad", lambda a, b, out: matmul(a, b.requires_grad_(), out=out)),
        (ValueError, "unknown variant 'cub'.*wgmma", lambda a, b, out: matmul(a, b, variant="cub")),
        (ValueError, "96x96", lambda a, b, out: matmul(a, b, variant="persistent:96x96")),
        (ValueError, "64x64/0", lambda a, b, out: matmul(a, b, variant="persistent:64x64/0")),
        (TypeError, "missing argument 'b'", lambda a, b, out: matmul(a)),
    ]
)
def test_matmul_refuses_before_any_launch(device, error, message, call):
    operands = [randn(*shape, device=device) for shape in [(16, 32), (32, 16), (16, 16)]]
    products.assert_refused(error, message, call, operands)


# Each takes x (2, 4, 8), weight (24, 8) and out (3, 2, 2, 4, 4).
@refusals(
    [
        (TypeError, "heads", lambda x, w, out: qkv(x, w)),
        (TypeError, "heads", lambda x, w, out: qkv(x, w, heads=2.0)),
        (ValueError, "heads", lambda x, w, out: qkv(x, w, heads=0)),
        (ValueError, "heads", lambda x, w, out: qkv(x, w, heads=-2)),
        (ValueError, "heads", lambda x, w, out: qkv(x, w, heads=3)),
        (ValueError, "heads", lambda x, w, out: qkv(x, w, heads=2**62)),
        (ValueError, "key_heads", lambda x, w, out: qkv(x, w, heads=2, key_heads=0)),
        (ValueError, "twice 1 key heads", lambda x, w, out: qkv(x, w, heads=3, key_heads=1)),
        (ValueError, "weight", lambda x, w, out: qkv(x, w[:16], heads=2)),
        (ValueError, "weight", lambda x, w, out: qkv(x, w.view(48, 4), heads=2)),
        (ValueError, r"x.*\(4, 8\)", lambda x, w, out: qkv(x[0], w, heads=2)),
        (ValueError, r"bias.*\(8,\)", lambda x, w, out: qkv(x, w, w[0], 2, out)),
        (TypeError, "weight has dtype", lambda x, w, out: qkv(x, w.half(), None, 2)),
        (ValueError, "out has shape", lambda x, w, out: qkv(x, w, None, 4, out)),
        (ValueError, "out overlaps", lambda x, w, out: qkv(x, w, None, 2, w.view_as(out))),
    ]
)
def test_qkv_refuses_before_any_launch(device, error, message, call):
    operands = [randn(*shape, device=device) for shape in [(2, 4, 8), (24, 8), (3, 2, 2, 4, 4)]]
    products.assert_refused(error, message, call, operands)


@gpu
def test_an_operand_on_another_device():
    with pytest.raises(ValueError, match="b is on device cpu but a is on cuda:0"):
        matmul(randn(8, 8), randn(8, 8, device="cpu"))


def test_on_the_host_they_say_that_they_need_a_gpu():
    x, weight = randn(1, 4, 8, device="cpu"), randn(24, 8, device="cpu")
    with pytest.raises(membench.DeviceError, match="matmul: this needs a CUDA GPU"):
        matmul(x, weight.T)
    with pytest.raises(membench.DeviceError, match="qkv: this needs a CUDA GPU"):
        qkv(x, weight, heads=2)
