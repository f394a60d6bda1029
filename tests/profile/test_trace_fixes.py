"""The budget, and each cause of lost time."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from models import model_of, tokens
from traces import BYTES_A_US, FLOPS_A_US, Builder, as_if_on_a_gpu, product

SQUARE = (4096, 4096)
LAUNCHERS = {
    *("add", "add_", "sub", "mul", "mul_", "div", "div_", "pow", "neg", "sqrt", "rsqrt", "tanh"),
    *("mean", "sum", "copy_", "cat", "silu", "silu_backward", "tanh_backward", "mm", "bmm"),
    *("_softmax", "_softmax_backward_data", "_log_softmax", "_log_softmax_backward_data"),
    *("nll_loss_forward", "nll_loss_backward", "lerp_", "addcmul_", "addcdiv_", "fill_"),
}


def causes(trace):
    return {fix["cause"]: fix["saving_us"] for fix in trace.read("fix")}


def test_overlapping_kernels_count_once():
    trace = Builder()
    for name, start, length in [
        ("a", 2000, 100),
        ("b", 2050, 100),
        ("c", 2060, 9),
        ("d", 2200, 50),
    ]:
        trace.launch(name, length, start=start)
    [summary] = trace.read("summary")
    assert [summary[key] for key in ("kernels", "span_us", "busy_us", "idle_us")] == [
        4,
        250,
        200,
        50,
    ]
    times = {op["name"]: (op["time_us"], op["duration_us"]) for op in trace.read("op")}
    assert times == {"a": (100, 100), "b": (50, 100), "c": (0, 9), "d": (50, 50)}


def test_a_time_that_drowns_a_good_kernel_s_still_gets_its_fix():
    [fix] = product(Builder(), 1e19).read("fix")
    assert (fix["cause"], fix["saving_us"]) == ("kernel", 1e19)


def test_steps_and_phases():
    trace = Builder()
    for number in (3, 4):
        with trace.inside(f"ProfilerStep#{number}", "user_annotation"):
            product(trace, 100 * number)
            with trace.inside("autograd::engine::evaluate_function: MmBackward0"):
                product(trace, 50)
            with trace.inside("Optimizer.step#SGD.step", "user_annotation"):
                trace.op("aten::add_", 10)
        trace.host = trace.gpu + 15
    [summary] = trace.read("summary")
    assert summary["phases"] == {"forward": 700, "backward": 100, "optimizer": 20}
    assert summary["categories"] == {"matmul": 800, "optimizer": 20}
    assert [tuple(step.values()) for step in summary["steps"]] == [(3, 360, 0), (4, 460, 20)]


def rms_norm(x, w):
    wide = x.float()
    return w[0] * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def layer_norm(x, w):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * w[0] + w[1]


CHAINS = {
    "RMSNorm runs as 8 ops": rms_norm,
    "LayerNorm runs as 9 ops": layer_norm,
    "RoPE runs as 5 ops": lambda x, w: x * w[0] + torch.cat([-x[:, 8:], x[:, :8]], -1) * w[1],
    "A gated activation runs as 2 ops": lambda x, w: functional.silu(x) * (x @ w),
    "GELU runs as 8 ops": lambda x, w: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3))),
    "The loss runs as 3 ops": lambda x, w: functional.cross_entropy(x.float(), TARGETS),
    "Attention runs as 4 ops": lambda x, w: torch.bmm(
        (torch.bmm(x[None], x.T[None]) / 4).softmax(-1), x[None]
    ),
}
TARGETS = torch.arange(32) % 16


@pytest.mark.parametrize("words", CHAINS)
def test_a_chain_is_named_and_takes_its_own_backward_ops(words):
    x, w = (torch.ones(rows, 16, dtype=torch.bfloat16, requires_grad=True) for rows in (32, 16))
    before = x @ w
    gradient = torch.ones_like(CHAINS[words](before, w.detach()))

    def step():
        CHAINS[words](x @ w, w.detach()).backward(gradient)

    trace = as_if_on_a_gpu(step, LAUNCHERS)
    [fix] = [fix for fix in trace.read("fix") if words in fix["text"]]
    assert fix["cause"] == "fusion" and "with backward" in fix["text"]
    others = sum(op["time_us"] for op in trace.read("op") if op["name"] == "aten::mm")
    assert 0.7 <= fix["time_us"] / (trace.read("summary")[0]["busy_us"] - others) <= 1


def test_a_named_chain_saves_all_but_one_kernel():
    trace = Builder().op("aten::silu", 30, SQUARE)
    product(trace).op("aten::mul", 40, SQUARE, SQUARE)
    assert causes(trace) == {"fusion": pytest.approx(70 - 3 * 2 * 4096**2 / (0.9 * BYTES_A_US))}


def test_an_unnamed_chain_saves_the_arrays_in_between():
    trace = Builder().op("aten::exp", 24, SQUARE).op("aten::neg", 24, SQUARE)
    assert causes(trace) == {"fusion": pytest.approx(24)}


@pytest.mark.parametrize("second", [("aten::neg", 24, (4096, 4095)), ("aten::exp", 24, SQUARE)])
def test_other_shapes_or_twins_are_no_chain(second):
    assert causes(Builder().op("aten::exp", 24, SQUARE).op(*second)) == {}


def test_a_slow_op_is_not_lost_in_a_chain():
    trace = Builder().op("aten::exp", 900, SQUARE).op("aten::neg", 24, SQUARE)
    assert causes(trace).keys() == {"kernel"}


def test_images_that_a_convolution_transposes():
    trace = Builder()
    with trace.inside("aten::cudnn_convolution"):
        trace.launch("void cudnn::nchwToNhwcKernel<float>", 40)
        trace.launch("sm90_xmma_fprop", 100)
    [fix] = trace.read("fix")
    assert fix["saving_us"] == 40 and "channels_last" in fix["text"]


def test_an_unfused_optimizer():
    weight = torch.ones(64, requires_grad=True)
    weight.grad = torch.ones(64)
    optimizer = torch.optim.Adam([weight], foreach=False)
    optimizer.step()
    [fix] = as_if_on_a_gpu(optimizer.step, LAUNCHERS).read("fix")
    assert "fused=True" in fix["text"] and fix["time_us"] - fix["saving_us"] == pytest.approx(175)


def test_a_misaligned_product():
    [fix] = Builder().op("aten::mm", 3000, (4096, 768), (768, 50257)).read("fix")
    assert fix["cause"] == "alignment" and "50,257" in fix["text"] and "50,304" in fix["text"]
    assert fix["saving_us"] == pytest.approx(3000 - 2 * 4096 * 768 * 50257 / (0.7 * FLOPS_A_US))
    assert causes(Builder().op("aten::mm", 3000, (4096, 768), (768, 50264))).keys() == {"kernel"}


def test_each_misaligned_size_is_a_fix_of_its_own():
    trace = Builder().op("aten::mm", 3000, (4096, 768), (768, 50257))
    texts = [fix["text"] for fix in trace.op("aten::mm", 900, (4096, 768), (768, 3001)).read("fix")]
    assert [text.split()[2] for text in texts] == ["50,257", "3,001"]


@pytest.mark.parametrize(
    ("mask", "expected"), [((4, 1, 2048, 2048), {"mask": 250}), ((4, 1, 1, 2048), {}), (None, {})]
)
def test_a_dense_mask(mask, expected):
    q = (4, 32, 2048, 64)
    operands = [q, q, q, mask, *[None] * 6, "False"]
    assert causes(Builder().op("aten::_cudnn_attention_forward", 500, *operands)) == expected


@pytest.mark.parametrize(
    ("kernel", "length", "expected"),
    [
        ("ampere_sgemm", 2700, {"precision"}),
        ("Cijk_Ailk_Bljk_S_B_Bias_MT256x128", 2700, {"precision"}),
        ("tf32", 400, set()),
    ],
)
def test_float32_without_tensor_cores(kernel, length, expected):
    trace = Builder().op("aten::mm", length, SQUARE, SQUARE, kernel=kernel, dtype="float")
    assert causes(trace).keys() == expected


@pytest.mark.parametrize(
    ("name", "category", "cause"),
    [
        ("Memcpy HtoD (Pageable -> Device)", "gpu_memcpy", "transfer"),
        ("ncclDevKernel_AllReduce", "kernel", "communication"),
    ],
)
def test_only_what_no_kernel_hides_is_exposed(name, category, cause):
    trace = Builder()
    trace.launch(name, 1000, category, start=2000, stream=9)
    trace.launch("computing", 300, start=2500)
    assert causes(trace) == {cause: 700}


def test_the_op_that_holds_the_host_with_its_module_and_line():
    trace = product(Builder())
    with (
        trace.inside("nn.Module: Block_3", "python_function"),
        trace.inside("project/src/net.py(12): forward", "python_function"),
        trace.inside("torch/nn/functional.py(99): attend", "python_function"),
        trace.inside("aten::_cudnn_attention_forward"),
    ):
        trace.host = trace.gpu + 5000
        trace.launch("sdpa", 10)
    [fix] = trace.read("fix")
    assert [fix[key] for key in ("cause", "saving_us", "module", "line")] == [
        *("host", 5005, "Block", "src/net.py:12")
    ]
    assert "_cudnn_attention_forward" in fix["text"] and "enable_cudnn_sdp" in fix["text"]


@pytest.mark.parametrize(
    ("kernel_us", "expected"), [(1000, {"sync": 207}), (50, {"sync": 52, "host": 155})]
)
def test_a_wait_explains_as_much_idle_time_as_it_lasted(kernel_us, expected):
    trace = Builder().op("mine::first", kernel_us, kernel="k")
    with trace.inside("aten::item"), trace.inside("aten::_local_scalar_dense"):
        trace.synchronize()
    trace.host += 200
    assert causes(product(trace)) == pytest.approx(expected)
    assert any("aten::item" in fix["text"] for fix in trace.read("fix"))


@pytest.mark.parametrize(
    ("call", "cause"),
    [("hipMemcpyWithStream", "sync"), ("cudaMemcpy", "sync"), ("cudaMemcpyAsync", "host")],
)
def test_a_copy_that_waits(call, cause):
    trace = Builder().op("mine::first", 1000, kernel="k")
    trace.call(call, 1200)
    assert causes(product(trace)) == {cause: 205}


@pytest.mark.parametrize(("host_us", "hidden"), [(0, 800), (400, 400), (1000, 0)])
def test_a_slow_host_hides_a_saving(host_us, hidden):
    trace = product(Builder(), 1000)
    trace.host += 995 - host_us
    [fix] = [fix for fix in product(trace).read("fix") if fix["cause"] == "kernel"]
    assert fix["hidden_us"] == pytest.approx(hidden, abs=6)
    assert ("slow host" in fix["text"]) == bool(hidden)


@pytest.mark.parametrize(("unprofiled", "expected"), [(650, {"host": 250}), (390, {})])
def test_the_profilers_own_cost_is_not_blamed_on_the_model(unprofiled, expected):
    trace = product(Builder(membench={"unprofiled_us": unprofiled}))
    trace.host = trace.gpu + 995
    assert causes(product(trace)) == pytest.approx(expected)


NAMES = st.sampled_from(["silu", "mul", "neg", "cat", "add", "mm", "copy_", "item", "nccl"])


@given(
    st.lists(st.tuples(NAMES, st.integers(0, 900), st.integers(0, 500), st.booleans()), min_size=1)
)
def test_savings_never_overlap(ops):
    trace = Builder()
    for name, length, pause, is_beside in ops:
        trace.host += pause
        start = trace.host if is_beside else None
        trace.op(f"aten::{name}", length, SQUARE, SQUARE, start=start)
        if name == "nccl":
            trace.launch("ncclKernel", length, start=start, stream=9)
        if name == "item":
            trace.synchronize()
    [summary], fixes = trace.read("summary"), trace.read("fix")
    idle = sum(fix["saving_us"] for fix in fixes if fix["cause"] in ("host", "sync"))
    assert idle <= summary["idle_us"] + 1e-6
    assert sum(fix["saving_us"] for fix in fixes) - idle <= summary["busy_us"] + 1e-6
    assert sum(op["time_us"] for op in trace.read("op")) == pytest.approx(summary["busy_us"])
    assert all(0 <= fix["hidden_us"] <= fix["saving_us"] + 1e-6 for fix in fixes)
    assert fixes == sorted(fixes, key=lambda fix: -fix["saving_us"])


@pytest.mark.parametrize(("family", "made"), [("Llama", 4), ("GPT2", 2)])
def test_the_fixes_that_patch_would_make_name_it(family, made):
    model, ids = model_of(family, "cpu"), tokens("cpu")
    launchers = {*LAUNCHERS, "addmm", "native_layer_norm"}
    launchers.add("_scaled_dot_product_flash_attention_for_cpu")
    optimizer = torch.optim.SGD(model.parameters())
    trace = as_if_on_a_gpu(
        lambda: [model(ids, labels=ids).loss.backward(), optimizer.step()], launchers
    )
    named = [fix for fix in trace.read("fix") if "membench.patch(model)" in fix["text"]]
    assert [fix["cause"] for fix in named if fix["cause"] != "alignment"] == ["fusion"] * made
    [summary] = trace.read("summary")
    assert summary["patch_saving_us"] == pytest.approx(sum(fix["saving_us"] for fix in named))

    trace.event("python_function", "nn.Module: MyOwnModel_0", 0, 10**15)
    assert trace.read("summary")[0]["patch_saving_us"] is None
