"""Bytes, FLOPs and floors. Where an op runs on the CPU, torch records it and counts its FLOPs."""

import pytest
import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from membench._machine import ceilings, peaks
from membench._machine.devices import HOST
from membench._profile.trace import product_costs
from traces import BYTES_A_US, FLOPS_A_US, H100, Builder, as_if_on_a_gpu, product

aten, ones = torch.ops.aten, torch.ones
X, HALF, IMAGE = ones(6, 40), ones(6, 40, dtype=torch.bfloat16), ones(2, 8, 15, 15)
CONVOLUTION = [[2, 2], [1, 1], [1, 1], False, [0, 0], 2]
TRANSPOSED = [[2, 2], [1, 1], [2, 2], True, [1, 1], 2]


def recorded(op, *arguments):
    name = op.__name__
    [record] = as_if_on_a_gpu(lambda: op(*arguments), {name}).read("op")
    return record


def into(name):
    return f"_{name.removeprefix('_')}_into"


def size_of(*trees):
    return sum(leaf.nbytes for leaf in tree_leaves(trees) if isinstance(leaf, torch.Tensor))


@pytest.mark.parametrize(
    ("op", "arguments", "category"),
    [
        (aten.mm, [X, ones(40, 8)], "matmul"),
        (aten.addmm, [ones(8), X, ones(40, 8)], "matmul"),
        (aten.bmm, [ones(3, 6, 40), ones(3, 40, 8)], "matmul"),
        (aten.baddbmm, [ones(3, 6, 8), ones(3, 6, 40), ones(3, 40, 8)], "matmul"),
        (aten.convolution, [IMAGE, ones(6, 4, 3, 3), None, *CONVOLUTION], "convolution"),
        (aten.convolution, [IMAGE, ones(8, 3, 3, 3), None, *TRANSPOSED], "convolution"),
        (aten.add, [X, ones(40)], "elementwise"),
        (aten.mul, [HALF, X], "elementwise"),
        (aten.mul, [ones(6, 1), ones(1, 40)], "elementwise"),
        (aten.add_, [HALF.clone(), X], "elementwise"),
        (aten.hypot, [X, ones(40)], "elementwise"),
        (aten.smooth_l1_loss, [X, X, 0], "elementwise"),
        (aten.glu, [X], "elementwise"),
        (aten.gt, [X, X], "elementwise"),
        (aten.where, [X > 0, HALF, HALF], "elementwise"),
        (aten.silu_backward, [X, X], "elementwise"),
        (aten.sum, [IMAGE, [0, -1]], "reduction"),
        (aten.mean, [X], "reduction"),
        (aten.argmax, [HALF, 1], "reduction"),
        (aten.linalg_vector_norm, [X, 2, [1]], "reduction"),
        (aten.cumsum, [X, 0], "reduction"),
        (aten._softmax, [X, 1, False], "softmax"),
        (aten._log_softmax_backward_data, [X, X, 1, torch.float32], "softmax"),
        (aten.index_select, [X, 0, torch.arange(6)], "embedding"),
        (aten.max_pool2d_with_indices, [IMAGE, [3, 3], [2, 2], [1, 1]], "pooling"),
        (aten.avg_pool2d, [IMAGE, [3, 3]], "pooling"),
        (aten._adaptive_avg_pool2d, [IMAGE, [4, 2]], "pooling"),
        (aten.upsample_nearest2d, [IMAGE, [30, 45]], "pooling"),
        (aten.native_dropout, [X, 0.5, True], "elementwise"),
    ],
)
def test_each_input_and_output_counts_once(op, arguments, category):
    with FlopCounterMode(display=False) as counter:
        result = op(*arguments)
    record = recorded(op, *arguments)
    assert (record["category"], record["bytes"]) == (category, size_of(arguments, result))
    if category in ("matmul", "convolution"):
        assert record["flops"] == counter.get_total_flops() > 0


@pytest.mark.parametrize(
    ("op", "arguments", "moved"),
    [
        (aten.mul, [X, ones(40).expand(6, 40)], 960 + 160 + 960),
        (aten.copy_, [HALF.clone(), X], 480 + 960),
        (aten.fill_, [X.clone(), 1], 960),
        (aten.native_layer_norm, [X, [40], ones(40), ones(40), 1e-5], 2 * 960 + 2 * 160),
        (aten.index_select, [ones(1000, 40), 0, torch.arange(3)], 24 + 2 * 480),
        (aten.nll_loss_forward, [X, torch.arange(6), None, 1, -100], 48 + 24),
    ],
)
def test_only_what_is_touched_counts(op, arguments, moved):
    assert recorded(op, *arguments)["bytes"] == moved


@pytest.mark.parametrize(
    ("name", "operands", "category", "elements"),
    [
        ("_rms_norm_backward", [(6, 40), (6, 40), None, (40,), "1e-6"], "norm", 3 * 240 + 80),
        ("swiglu", [(6, 40), (6, 40)], "elementwise", 3 * 240),
        ("scale", [(6, 40), "2"], "elementwise", 2 * 240),
        ("matmul", [(2, 6, 40), (2, 40, 8), None], "matmul", 2 * (240 + 320 + 48)),
        ("qkv", [(1, 6, 40), (24, 40), None, "2"], "matmul", 240 + 960 + 144),
        ("attention", [*[(1, 1, 6, 40)] * 3, "True"], "attention", 4 * 240),
        ("_attention_saving", [*[(1, 1, 6, 40)] * 3, None, "True"], "attention", 4 * 240),
        ("_attention_backward", [*[(1, 1, 6, 40)] * 3, *[None] * 5, "True"], "attention", 8 * 240),
    ],
)
@pytest.mark.parametrize("has_out", [False, True])
def test_our_own_operators(name, operands, category, elements, has_out):
    if has_out:
        name, operands = into(name), [None, *operands]
    [record] = Builder().op(f"membench::{name}", 10, *operands, kernel="mb::kernel").read("op")
    assert (record["category"], record["bytes"]) == (category, 2 * elements)


@pytest.mark.parametrize(
    ("name", "arguments", "moved"),
    [
        ("matmul", [(6, 40), (40, 8)], 2 * (240 + 320 + 48)),
        ("cross_entropy", [(6, 40), torch.arange(6)], 480 + 48 + 4),
        ("_attention_saving", [*[(1, 1, 6, 64)] * 3, None, True], 2 * 4 * 384),
    ],
)
def test_a_call_with_an_out_as_torch_records_it(name, arguments, moved):
    given = [HALF.new_empty(x) if isinstance(x, tuple) else x for x in arguments]
    given = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in given]
    out = tree_leaves(getattr(torch.ops.membench, name)(*given))
    writer = getattr(torch.ops.membench, into(name))
    trace = as_if_on_a_gpu(lambda: writer(out, *given), {f"membench::{writer.__name__}"})
    [record] = trace.read("op")
    assert record["bytes"] == moved and record["floor_us"] > 0


def binary_ops():
    """But for those that call others, and so launch no kernel of their own."""
    for name in torch._C._dispatch_get_all_op_names():
        short, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and short != "equal":
            op = getattr(getattr(aten, short), overload or "default")
            inputs = [a for a in op._schema.arguments if str(a.type) == "Tensor" and not a.is_out]
            if len(inputs) == 2 and torch.Tag.pointwise in op.tags and not op._can_decompose():
                yield op._schema.name


def test_both_inputs_count_in_each_of_torchs_pointwise_ops():
    trace = Builder()
    for name in set(binary_ops()):
        trace.op(name, 9, (1000,), (1000,))
    moved = {op["name"]: op["bytes"] for op in trace.read("op")}
    assert len(moved) > 50 and not [name for name, size in moved.items() if size < 5000]


def test_an_out_is_not_an_input():
    [record] = as_if_on_a_gpu(lambda: torch.mul(X, X, out=X.clone()), {"mul"}).read("op")
    assert record["bytes"] == 3 * 960


@pytest.mark.parametrize(("wanted", "products"), [([True] * 3, 2), ([False, True, True], 1)])
def test_a_convolution_backward_is_a_product_for_each_gradient(wanted, products):
    arguments = [ones(2, 6, 8, 8), IMAGE, ones(6, 4, 3, 3), [6], *CONVOLUTION, wanted]
    flops = recorded(aten.convolution_backward, *arguments)["flops"]
    assert flops == products * 2 * (2 * 6 * 8 * 8) * (4 * 3 * 3)


def names_in(op):
    return [argument.name for argument in getattr(aten, op).default._schema.arguments]


@pytest.mark.parametrize(("op", "places"), product_costs._ATTENTION.items())
def test_attention_is_read_by_torchs_signatures(op, places):
    names = names_in(op)
    assert names[op.endswith("backward") :][:3] == ["query", "key", "value"]
    assert names[places.causal] in ("is_causal", "custom_mask_type")
    assert [n for n in names if n in ("bias", "attn_bias")] == names[places.mask :][
        : places.mask > 0
    ]
    partial = {"cum_seq_q", "cu_seqlens_q", "window_size_left"}
    assert {names[place] for place in places.partial} == partial.intersection(names)


@pytest.mark.parametrize(("op", "places"), product_costs._CONVOLUTION.items())
def test_a_convolution_is_read_by_torchs_signatures(op, places):
    assert [names_in(op)[place] for place in places] == ["padding", "stride", "dilation"]


@pytest.mark.parametrize(("causal", "share"), [("False", 1), ("True", 0.5)])
def test_attention_with_grouped_heads(causal, share):
    q, k = (2, 1024, 8, 128), (2, 1024, 2, 128)
    trace = Builder().op("aten::_flash_attention_forward", 99, q, k, k, *[None] * 5, causal)
    trace.op("aten::_flash_attention_backward", 50, q, q, k, k, *[None] * 7, causal)
    forward, backward = trace.read("op")
    assert forward["flops"] == share * 4 * 2 * 8 * 1024 * 1024 * 128 == backward["flops"] / 2.5
    assert forward["bytes"] == 2 * 2 * 1024 * (8 + 2 + 2 + 8) * 128 == backward["bytes"] / 2


def test_a_floor_is_set_by_the_limit_that_binds():
    trace = product(Builder(), 900).op("aten::mm", 90, (1, 4096), (4096, 4096), kernel="gemv")
    for kernel in ("ampere_sgemm", "sm90_xmma_gemm_tf32f32"):
        trace.op("aten::bmm", 9, (1, 4096, 4096), (1, 4096, 4096), kernel=kernel, dtype="float")
    flops = 2 * 4096**3
    expected = [flops / FLOPS_A_US, 2 * 4096 * 4098 / BYTES_A_US, flops / 67e6 + 2 * flops / 989e6]
    assert [op["floor_us"] for op in trace.read("op")] == pytest.approx(expected)


def test_an_op_inside_itself_counts_once():
    trace, shapes = Builder(), [[4096, 4096]] * 2
    with trace.inside("aten::mm", **{"Input Dims": shapes, "Input type": ["float"] * 2}):
        product(trace)
    [op] = trace.read("op")
    assert (op["calls"], op["flops"], op["dtypes"]) == (1, 2 * 4096**3, ["bfloat16"] * 2)


@pytest.mark.parametrize(("blocks", "moved"), [(100, 100 * 65536 * 14), (10**4, None)])
def test_an_optimizers_size_is_in_its_blocks_unless_they_are_mostly_empty(blocks, moved):
    kernel = "multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, "
    kernel += "FusedAdamMathFunctor<c10::BFloat16, 4>, float*>"
    trace = Builder().op("aten::_fused_adamw_", 40, None, kernel=kernel, grid=[blocks, 1, 1])
    assert [(op["category"], op["bytes"]) for op in trace.read("op")] == [("optimizer", moved)]


def test_a_compiled_kernel_moves_its_arrays_but_only_indexes_a_table():
    name = "triton_poi_fused_embedding_0"
    trace = Builder().op(name, 9, (50000, 64), (10, 64), (10, 64), "640", kernel=name)
    assert [(op["category"], op["bytes"]) for op in trace.read("op")] == [("compiled", 3 * 1280)]


def test_unknown_stays_unknown():
    trace = product(Builder(), 300).op("mine::fused", 100, (64, 64), kernel="my_kernel")
    trace.op("aten::mm", 50, (64,), "1").op("aten::add", 50)
    for op in trace.read("op")[1:]:
        assert (op["bytes"], op["flops"], op["floor_us"]) == (None, None, None)
    assert trace.read("summary")[0]["floor_share"] == pytest.approx(0.6)


@pytest.mark.parametrize("gpu", [{"name": "A card"}, {"name": ""}, {"numSms": 16}])
def test_an_unknown_gpu_has_costs_but_no_floors_until_it_is_named(gpu):
    trace = product(Builder(H100 | gpu))
    assert [(op["flops"], op["floor_us"]) for op in trace.read("op")] == [(2 * 4096**3, None)]
    assert "--gpu" in trace.read("summary")[0]["notes"][0]
    assert trace.read("op", gpu="a100")[0]["floor_us"] == pytest.approx(2 * 4096**3 / 312e6)


@pytest.mark.parametrize(
    ("name", "processors", "gibibytes", "gbps"),
    [
        ("NVIDIA A100-SXM4-80GB", 108, 79, 2039),
        ("NVIDIA A100-PG509-200", 108, 39, 1555),
        ("NVIDIA A100 80GB PCIe", 108, 79, 1935),
        ("NVIDIA GH200 480GB", 132, 95, 4000),
        ("NVIDIA B200", 148, 178, 7700),
    ],
)
def test_cards_of_one_family_are_told_apart(name, processors, gibibytes, gbps):
    assert peaks.peaks_of(name, processors, gibibytes << 30).gbps == gbps


def test_a_kept_ceiling_replaces_the_pin_rate(monkeypatch):
    from dataclasses import replace

    from membench._machine.devices import Device

    gpu = replace(Device.at(HOST), name=H100["name"], processors=132)
    ceilings.remember(gpu, {"read_gbps": 3000, "copy_gbps": 2900, "measured_utc": ""})
    monkeypatch.setattr(peaks, "all_gpus", lambda: [gpu])
    assert product(Builder()).read("summary")[0]["peak_gbps"] == 3000
