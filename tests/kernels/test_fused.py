"""The fused ops against float64: our error may be at most twice torch's own in that dtype."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import membench
from membench import _core
from support import bits

gpu = pytest.mark.gpu
NARROW = ["float32", "float16", "bfloat16"]
GUARD = 777.0

# Ours, torch's, and how many one-row inputs they take.
ROWWISE = {
    "layer_norm": (membench.layer_norm, lambda x, *rows: F.layer_norm(x, x.shape[-1:], *rows), 2),
    "rms_norm": (membench.rms_norm, lambda x, w=None: F.rms_norm(x, x.shape[-1:], w, 1e-6), 1),
    "softmax": (membench.softmax, lambda x: x.softmax(-1), 0),
    "gelu": (membench.bias_gelu, lambda x, bias: F.gelu(x + bias), 1),
    "gelu_tanh": (
        lambda *inputs, **options: membench.bias_gelu(*inputs, "tanh", **options),
        lambda x, bias: F.gelu(x + bias, approximate="tanh"),
        1,
    ),
}


def randn(shape, dtype, offset=0, device="cuda"):
    shape = (shape,) if isinstance(shape, int) else shape
    whole = torch.randn(math.prod(shape) + offset, dtype=getattr(torch, dtype), device=device)
    return whole[offset:].view(shape)


def operands(op, shape, dtype, offsets=(0, 0, 0)):
    torch.manual_seed(math.prod(shape))
    rows = [randn(shape[-1], dtype, offset) for offset in offsets[1:]]
    return [randn(shape, dtype, offsets[0]).mul_(2), *rows[: ROWWISE[op][2]]]


def assert_accurate(op, inputs, got):
    reference = ROWWISE[op][1]
    exact = reference(*(None if t is None else t.double() for t in inputs))
    assert (got.shape, got.dtype) == (exact.shape, inputs[0].dtype)
    ours, theirs = ((y.double() - exact).abs().max().item() for y in (got, reference(*inputs)))
    # On a few values torch can be lucky, so nothing finer than the last place is asked for.
    assert ours <= max(2 * theirs, torch.finfo(got.dtype).eps * exact.abs().max().item()), got.shape


def widths_at_every_change_of_plan(dtype):
    """Where a row's bytes pass 17 or 52 KiB, or 1 or 1.25 times a power of two."""
    per_pack = 16 // _core.DTYPES[dtype]["size"]
    edges = [per_pack * base << power for power in range(19) for base in (1, 5)[: 1 + (power < 14)]]
    edges += [kib * 64 * per_pack for kib in (17, 52)]
    return sorted(
        {1, 2, 3, 1000, 4097, *(edge + step for edge in edges for step in (-1, 0, 1, per_pack))}
    )


@gpu
@pytest.mark.parametrize("variant", [None, "reread"])
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", ROWWISE)
def test_both_sides_of_every_width_with_guards(op, dtype, variant):
    for width in widths_at_every_change_of_plan(dtype):
        rows = max(3, 200_000 // width) | 1
        inputs = operands(op, (rows, width), dtype)
        room = torch.full((rows * width + 128,), GUARD, dtype=inputs[0].dtype, device="cuda")
        out = room[64:-64].view(rows, width)
        assert ROWWISE[op][0](*inputs, out=out, variant=variant) is out
        assert_accurate(op, inputs, out)
        assert torch.cat([room[:64], room[-64:]]).eq(room.new_tensor(GUARD)).all()


@gpu
@given(
    op=st.sampled_from(list(ROWWISE)),
    dtype=st.sampled_from(NARROW),
    width=st.integers(4, 300) | st.integers(300, 70_000),
    offsets=st.tuples(*[st.integers(0, 7)] * 3),
    in_place=st.booleans(),
    variant=st.sampled_from(["on_chip", "reread"]),
)
def test_any_width_at_any_alignment(op, dtype, width, offsets, in_place, variant):
    inputs = operands(op, (2, 100_000 // width + 1, width), dtype, offsets)
    if _core.describe("softmax", ((width,), dtype), device=0)["variant"] == "reread":
        variant = "reread"
    original = inputs[0].clone()
    got = ROWWISE[op][0](*inputs, out=inputs[0] if in_place else None, variant=variant)
    assert_accurate(op, [original, *inputs[1:]], got)


@gpu
@pytest.mark.parametrize("width", [100, 1024, 70_000])
def test_weight_and_bias_are_each_optional(width):
    x, weight, bias = operands("layer_norm", (200, width), "float32")
    for rows in ([], [weight], [None, bias]):
        assert_accurate("layer_norm", [x, *rows], membench.layer_norm(x, *rows))
    assert_accurate("rms_norm", [x], membench.rms_norm(x))
    torch.testing.assert_close(membench.layer_norm(x, eps=0.5), F.layer_norm(x, (width,), eps=0.5))
    torch.testing.assert_close(membench.rms_norm(x, eps=0.5), F.rms_norm(x, (width,), eps=0.5))


@gpu
@pytest.mark.parametrize("repeats", [1, 250, 1025, 2**16, 2**20])
def test_variance_survives_a_large_mean(repeats):
    x = torch.tensor([50000.0, 50001, 50002, 50003], device="cuda")
    expected = torch.tensor([-1.3416, -0.4472, 0.4472, 1.3416], device="cuda")
    for spread in (lambda t: t.repeat(repeats), lambda t: t.repeat_interleave(repeats)):
        torch.testing.assert_close(
            membench.layer_norm(spread(x)), spread(expected), rtol=0, atol=1e-4
        )
    for value in (0.1, 50000.3, -3e12):
        constant = torch.full((3, 4 * repeats + 3), value, device="cuda")
        assert not membench.layer_norm(constant).any()
        assert not membench.layer_norm(constant, variant="reread").any()


@gpu
@pytest.mark.parametrize("width", [64, 768, 4097, 2**16])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_norm_is_right_whatever_its_first_element_and_its_neighbours(dtype, width):
    torch.manual_seed(0)
    x = randn((8, width), dtype)
    x[:, 0] = x.new_tensor([0, 3.9, -4.2, 60, 1, -30_000, 0.5, 2])
    x[4] += 200
    x[6] = 0.1
    got, exact = membench.layer_norm(x), F.layer_norm(x.double(), (width,))
    torch.testing.assert_close(got.double(), exact, rtol=torch.finfo(x.dtype).eps, atol=1e-5)
    assert not got[6].any()
    for row in range(len(x)):
        others = x[7].repeat(len(x), 1)
        others[row] = x[row]
        assert torch.equal(membench.layer_norm(others)[row], got[row])


@gpu
@pytest.mark.parametrize("width", [8, 1001, 4096, 2**17])
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("op", ROWWISE)
def test_special_values_are_as_torch_has_them(op, dtype, width):
    x, *rows = operands(op, (9, width), dtype)
    x[0], x[1], x[2, 1:] = 0, -math.inf, -math.inf
    x[3, -1], x[4, -1], x[5, : width // 2] = math.nan, math.inf, -math.inf
    x[6] *= 1e3
    x[7, 0] = 1e4
    got, expected = (
        ROWWISE[op][0](x, *rows),
        ROWWISE[op][1](x.double(), *(r.double() for r in rows)),
    )
    tolerance = 8 * torch.finfo(x.dtype).eps
    torch.testing.assert_close(
        got.double(), expected, rtol=tolerance, atol=tolerance, equal_nan=True
    )


@gpu
@pytest.mark.parametrize("variant", [None, "reread"])
@pytest.mark.parametrize("width", [4, 100, 4096, 4097, 2**15, 2**17 + 1])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
def test_norms_of_values_whose_sums_overflow(op, dtype, width, variant):
    x = operands(op, (11, width), dtype)[0]
    x[1] *= 1e25
    x[2, 0], x[3, -1] = 2e19, -3e38
    x[4], x[5], x[6] = 1e35, 3e38, -3e38
    x[6, : width // 2] = 3e38
    x[7] *= 1.2e19 / math.sqrt(width)  # in a cluster, only the whole row's sum overflows
    x[8, width // 2 :] = 1e18
    got = ROWWISE[op][0](x, variant=variant)
    tolerance = 4 * torch.finfo(x.dtype).eps if dtype == "bfloat16" else 1e-5
    exact = ROWWISE[op][1](x.double())
    if op == "layer_norm":
        exact[4:6] = 0
        assert not got[4:6].any()
    torch.testing.assert_close(got.double(), exact, rtol=tolerance, atol=tolerance)


@gpu
def test_one_huge_value_among_small_ones():
    got = membench.rms_norm(torch.tensor([[2e19, 1, 2, 3]], device="cuda"))
    torch.testing.assert_close(got.cpu(), torch.tensor([[2.0, 0, 0, 0]]))


@gpu
@pytest.mark.parametrize("form", ["none", "tanh"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gelu_of_every_16_bit_value_is_within_the_last_place(dtype, form):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16, device="cuda").view(getattr(torch, dtype))
    got = membench.bias_gelu(x, torch.zeros_like(x), form).double()
    exact = F.gelu(x.double(), approximate=form)
    torch.testing.assert_close(
        got, exact, rtol=0.6 * torch.finfo(x.dtype).eps, atol=4e-8, equal_nan=True
    )


@gpu
@pytest.mark.parametrize("variant", [None, *_core.FUSED_OPS["transpose"]["gpu_variants"]])
@pytest.mark.parametrize("dtype", NARROW)
def test_transpose_keeps_every_bit(dtype, variant):
    sides = (1, 3, 8, 63, 64, 65, 128, 136, 1000)
    shapes = [*((m, n) for m in sides for n in sides), (70_000, 8), (8, 70_000), (4, 6, 16)]
    for index, shape in enumerate(shapes):
        x = randn(shape, dtype, offset=index % 5 == 4)
        bits(x).random_(-(2**15), 2**15)
        room = torch.full((x.numel() + 128,), GUARD, dtype=x.dtype, device="cuda")
        out = membench.transpose(x, room[64:-64].view(shape[-1], *shape[:-1]), variant=variant)
        assert torch.equal(bits(out), bits(x).movedim(-1, 0)), shape
        assert torch.cat([room[:64], room[-64:]]).eq(room.new_tensor(GUARD)).all()
    assert membench.transpose(x).shape == (16, 4, 6)


@gpu
@pytest.mark.parametrize("op", [*ROWWISE, "transpose"])
def test_past_two_to_the_31_elements(op):
    if torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() < 2**34:
        pytest.skip("needs 17 GB of GPU memory")
    if op == "transpose":
        x = randn((2**21 + 8, 1024), "bfloat16")
        assert torch.equal(membench.transpose(x), x.T)
        return
    x, *rows = operands(op, (2**21 + 3, 1024), "bfloat16")
    assert_accurate(op, [x[-200:], *rows], ROWWISE[op][0](x, *rows)[-200:])


@gpu
@pytest.mark.parametrize("shape", [(0, 8), (8, 0), (2, 0, 4)])
def test_empty_is_a_no_op(shape):
    x = torch.empty(shape, device="cuda")
    assert membench.layer_norm(x, x.new_ones(shape[-1])).shape == membench.softmax(x).shape == shape
    assert membench.transpose(x).shape == (shape[-1], *shape[:-1])


@gpu
@pytest.mark.parametrize("width", [256, 4097, 2**17])
def test_a_chain_replays_in_a_graph_and_allocates_only_outputs(width):
    x, weight, bias = operands("layer_norm", (64, width), "float32")

    def chain():
        y = membench.bias_gelu(membench.layer_norm(x, weight, bias), bias)
        return membench.transpose(membench.softmax(membench.rms_norm(y, out=y), out=y))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = chain()
    x.normal_()
    graph.replay()
    y = F.gelu(F.layer_norm(x, (width,), weight, bias) + bias)
    torch.testing.assert_close(
        out, F.rms_norm(y, (width,), eps=1e-6).softmax(-1).T, rtol=1e-4, atol=1e-9
    )
    assert torch.equal(chain(), out)


@gpu
def test_views_and_other_libraries():
    x, weight = operands("rms_norm", (5, 96), "float32")
    expected, out = membench.rms_norm(x, weight), torch.empty_like(x)
    views = [membench.view(t.data_ptr(), t.shape, t.dtype) for t in (x, weight, out)]
    membench.rms_norm(*views[:2], out=views[2])
    assert torch.equal(out, expected)
    cupy = pytest.importorskip("cupy")
    got = membench.transpose(membench.rms_norm(cupy.from_dlpack(x), cupy.from_dlpack(weight)))
    assert torch.equal(torch.from_dlpack(got), expected.T)


REFUSED = [
    (
        ValueError,
        r"weight has shape \(7,\).*must be \(8,\)",
        lambda x, w: membench.layer_norm(x, w[1:]),
    ),
    (ValueError, r"bias has shape \(1, 8\)", lambda x, w: membench.bias_gelu(x, w[None])),
    (TypeError, "bias has dtype float16", lambda x, w: membench.layer_norm(x, None, w.half())),
    (TypeError, "x has dtype float64", lambda x, w: membench.softmax(x.double())),
    (
        ValueError,
        "weight is not contiguous",
        lambda x, w: membench.rms_norm(x, x[:, 0].repeat(4)[::2]),
    ),
    (ValueError, "x is not contiguous", lambda x, w: membench.softmax(x.T)),
    (
        ValueError,
        "weight requires grad",
        lambda x, w: membench.rms_norm(x, w.requires_grad_(), out=x),
    ),
    (ValueError, "more than 4 axes", lambda x, w: membench.softmax(x.expand(2, 2, 2, 4, 8))),
    (ValueError, "out overlaps x", lambda x, w: membench.softmax(x[::2], x[:2])),
    (ValueError, "1 or more axes", lambda x, w: membench.softmax(x[0, 0])),
    (ValueError, "2 or more axes", lambda x, w: membench.transpose(w)),
    (ValueError, "out overlaps weight", lambda x, w: membench.rms_norm(x, x[0], out=x)),
    (ValueError, "out partly overlaps x", lambda x, w: membench.softmax(x[1:], x[:-1])),
    (ValueError, "out overlaps x", lambda x, w: membench.transpose(x, x.view(8, 4))),
    (ValueError, r"x transposed has \(8, 4\)", lambda x, w: membench.transpose(x, x.clone())),
    (ValueError, "eps must be", lambda x, w: membench.layer_norm(x, eps=-1)),
    (ValueError, "eps must be", lambda x, w: membench.rms_norm(x, eps=math.nan)),
    (TypeError, "eps must be a real", lambda x, w: membench.rms_norm(x, w, None)),
    (ValueError, "'none' or 'tanh', not 'erf'", lambda x, w: membench.bias_gelu(x, w, "erf")),
    (TypeError, "missing argument 'bias'", lambda x, w: membench.bias_gelu(x)),
    (TypeError, "bias must be", lambda x, w: membench.bias_gelu(x, None)),
    (TypeError, "membench.view", lambda x, w: membench.softmax(x.data_ptr(), x)),
    (
        ValueError,
        "unknown variant 'bulk'.*on_chip",
        lambda x, w: membench.softmax(x, variant="bulk"),
    ),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSED, ids=[row[1] for row in REFUSED])
def test_refused_before_any_launch(device, error, message, call):
    x, weight = randn((4, 8), "float32", device=device), randn(8, "float32", device=device)
    before = x.clone()
    with pytest.raises(error, match=message):
        call(x, weight)
    assert torch.equal(x, before)


@gpu
def test_a_weight_on_another_device_and_a_row_too_wide_for_the_chip():
    with pytest.raises(ValueError, match="weight is on device cpu but x is on cuda:0"):
        membench.layer_norm(randn((4, 8), "float32"), torch.ones(8))
    with pytest.raises(ValueError, match="'on_chip' cannot hold"):
        membench.softmax(randn(2**22, "float32"), variant="on_chip")


@pytest.mark.parametrize("op", ["layer_norm", "rms_norm", "softmax", "transpose"])
def test_on_the_host_they_say_that_they_need_a_gpu(op):
    with pytest.raises(membench.DeviceError, match=f"{op}: this needs a CUDA GPU"):
        getattr(membench, op)(torch.ones(2, 2))
