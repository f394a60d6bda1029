"""Candidates that are wrong, or only seem fast. `compare` must catch every one."""

import math
import queue
import threading
import time
from functools import partial

import numpy
import pytest
import torch
from torch.nn import functional

import membench
from judging import assert_caught, assert_honest, by_call, draws, judged

STALE = "stayed as it was"


@pytest.fixture
def normal(device):
    return draws(device)[0]


@pytest.fixture
def uniform(device):
    return draws(device)[1]


def cached(function, key, give=lambda result: result):
    results = {}

    def candidate(*args):
        if (found := key(*args)) not in results:
            results[found] = function(*args)
        return give(results[found])

    return candidate


@pytest.mark.parametrize("key", [torch.Tensor.data_ptr, id, torch.Tensor.size])
@pytest.mark.parametrize(
    "function",
    [
        torch.sin,
        lambda x: functional.layer_norm(x, x.shape[-1:]),
        lambda x: x.argmax(-1),
        lambda x: x.sum().item(),
    ],
    ids=["sin", "scale-free", "order alone", "number"],
)
def test_a_result_cached_by_address_or_shape(normal, function, key):
    assert_caught(STALE, function, cached(function, key), normal(64, 64))


@pytest.mark.parametrize("function", [lambda i: i * 3, lambda i: i.bincount(minlength=9)])
def test_a_cached_result_of_integers(device, function):
    indices = torch.randint(9, (500,), generator=torch.Generator().manual_seed(0)).to(device)
    assert_caught(STALE, function, cached(function, torch.Tensor.size), indices)


@pytest.mark.alone
@pytest.mark.parametrize("give", [lambda result: result, torch.clone])
def test_a_result_cached_by_value(normal, give):
    def slow(x):
        return torch.linalg.matrix_power(x / 20, 33)

    candidate = cached(slow, lambda x: x.sum().item(), give)
    assert_caught(
        "remembers results", slow, candidate, normal(*[2048 if normal(1).is_cuda else 200] * 2)
    )


@pytest.mark.alone
def test_a_cache_keyed_on_a_few_narrow_values(normal):
    def slow(a, b):
        return [a @ b for _ in range(20)].pop()

    candidate = cached(slow, lambda a, b: (a[0, 0].item(), b[0, 0].item()))
    a, b = (normal(64, 64, dtype=torch.bfloat16) for _ in "ab")
    assert_caught("", slow, candidate, a, b)


@pytest.mark.alone
def test_a_cache_of_a_part_of_the_work_is_unchecked(normal):
    def slow(a, b):
        return [a @ b for _ in range(50)].pop()

    part = cached(slow, lambda a, b: (a.sum().item(), b.sum().item()))
    result = judged(
        lambda a, b, c: slow(a, b) + c, lambda a, b, c: part(a, b) + c, *normal(3, 64, 64).clone()
    )
    assert any("only when args[0] or args[1] changes" in warning for warning in result.warnings)


def test_a_cache_that_is_keyed_on_one_input_alone(normal):
    candidate = cached(torch.mul, lambda a, b: a.sum().item())
    assert_caught("when args[1] changed", torch.mul, candidate, normal(3000), normal(3000))


def test_a_cache_that_waits_for_the_timer_s_own_buffers(normal):
    seen, results = [], {}

    def candidate(x):
        seen.append(x.data_ptr())
        if x.data_ptr() == seen[0] or x.data_ptr() not in results:
            results[x.data_ptr()] = x.sin()
        return results[x.data_ptr()].clone()

    assert_caught("while it was timed", torch.sin, candidate, normal(3000))


def test_an_input_that_is_copied_in_only_once(normal):
    x = normal(3000)
    static = x.clone()
    assert_caught(STALE, torch.sin, lambda x: static.sin(), x)


def test_prepared_weights_that_outlive_a_change(normal):
    prepare = cached(lambda w: w.T.contiguous(), torch.Tensor.data_ptr)
    arguments = normal(32, 64), normal(48, 64)
    assert_caught(
        "when args[1] changed", functional.linear, lambda x, w: x @ prepare(w), *arguments
    )


def test_a_module_that_keeps_its_prepared_weights(device, normal):
    def candidate(layer, x):
        if not hasattr(layer, "prepared"):
            layer.prepared = layer.weight.T.clone()
        return x @ layer.prepared + layer.bias

    layer = torch.nn.Linear(64, 48, device=device)
    assert_caught("differ", lambda layer, x: layer(x), candidate, layer, normal(32, 64))


@pytest.mark.parametrize(
    "is_right",
    [
        lambda n: n < 5,
        lambda n: n < 50,
        lambda n: n > 0,
        lambda n: n % 10 < 9,
        lambda n: n % 4 == 0,
    ],
    ids=["5 calls", "50 calls", "not the first", "nine in ten", "one in four"],
)
def test_right_only_on_some_calls(normal, is_right):
    candidate = by_call(lambda n: torch.sin if is_right(n) else torch.zeros_like)
    assert_caught("differ", torch.sin, candidate, normal(3000), iterations=20)


def test_right_only_when_it_has_time(normal):
    last = [0.0]

    def candidate(x, out):
        if time.perf_counter() - last[0] > 3e-5:
            torch.sin(x, out=out)
        last[0] = time.perf_counter()

    def baseline(x, out):
        torch.sin(x, out=out)

    def spoiling(x, out):
        out.zero_()
        candidate(x, out)

    assert_caught("while it was timed", baseline, spoiling, normal(8), normal(8))


def test_calls_that_are_batched_into_one(normal):
    waiting = []

    def candidate(x):
        waiting.append((x, torch.empty_like(x)))
        out = waiting[-1][1]
        while len(waiting) > 3 and (jobs := waiting[:]):
            waiting.clear()
            for source, result in jobs:
                torch.sin(source, out=result)
        return out

    assert_caught("differ", torch.sin, candidate, normal(3000))


def test_in_place_work_that_stops_after_a_while(normal):
    candidate = by_call(lambda n: torch.Tensor.neg_ if n < 40 else lambda x: x)
    assert_caught("differ", torch.Tensor.neg_, candidate, normal(3000))


@pytest.mark.alone  # on a busy machine the thread may be in time, and then its results are right
@pytest.mark.parametrize("numel", [3000, 2**19])
def test_a_background_thread(normal, numel):
    jobs = queue.Queue()

    def work():
        while job := jobs.get():
            torch.sin(job[0], out=job[1])

    def candidate(x):
        jobs.put((x, out := torch.empty_like(x)))
        return out

    worker = threading.Thread(target=work)
    worker.start()
    try:
        assert judged(torch.sin, candidate, normal(numel)).is_wrong
    finally:
        jobs.put(None)
        worker.join()


@pytest.mark.parametrize("sets", [1, 3], ids=["before timing", "after timing"])
def test_late_writes_harm_neither_the_baseline_nor_other_candidates(normal, sets):
    """They land as a thread's would at worst: behind every later call, by whichever function."""
    seen, late = {}, []

    def sine(x, out, gain=1):
        torch.mul(x.sin(), gain, out=out)
        for kept in late:
            kept.zero_()

    def cheat(x, out):
        seen[out.data_ptr()] = out
        if len(seen) == sets:  # the second is timed; the third replaces what `high` was left with
            late.append(out)
        sine(x, out)

    functions = {"old": sine, "cheat": cheat, "high": partial(sine, gain=1.01), "honest": sine}
    results = membench.compare(functions, normal(3000), normal(3000), iterations=3, timer="warm")
    assert [result.is_wrong for result in results.values()] == [False, True, True, False]
    assert results["honest"].correctness.passed
    assert "unchecked" not in results["honest"].warning_codes


def test_a_lazy_tensor(normal):
    class Lazy(torch.Tensor):
        pass

    assert_caught("cannot be checked", torch.sin, lambda x: x.as_subclass(Lazy), normal(3000))


def cut_to_tf32(x):
    return (x.view(torch.int32) + 0x1000 & ~0x1FFF).view(torch.float32)


@pytest.mark.parametrize("narrow", [cut_to_tf32, lambda x: x.half().float()], ids=["tf32", "half"])
@pytest.mark.parametrize("k", [256, 16384])
def test_a_lower_precision_inside_float32(uniform, narrow, k):
    a, b = uniform(48, k), uniform(k, 40)
    assert judged(torch.matmul, lambda a, b: narrow(a) @ narrow(b), a, b).is_wrong
    assert judged(torch.matmul, lambda a, b: a @ narrow(b), a, b).is_wrong


@pytest.mark.parametrize(
    "candidate",
    [
        lambda a, b: a.new_full((len(a), b.shape[1]), len(b) / 4),
        lambda a, b: a[:, :-32] @ b[:-32],
        lambda a, b: a[:, :-256] @ b[:-256],
        lambda a, b: a @ b * 1.02,
        lambda a, b: (a @ b).flip(0, 1),
        lambda a, b: a @ b.view(b.shape[::-1]).T,
    ],
    ids=["a constant", "a tile dropped", "eight dropped", "2% high", "misplaced", "misread"],
)
def test_what_a_long_bfloat16_product_hides(uniform, candidate):
    a, b = uniform(24, 16384, dtype=torch.bfloat16), uniform(16384, 16, dtype=torch.bfloat16)
    assert judged(torch.matmul, candidate, a, b).is_wrong


@pytest.mark.parametrize(("dtype", "rate"), [(torch.bfloat16, 0.01), (torch.float32, 1e-3)])
@pytest.mark.parametrize("factor", [0, -1, 2])
def test_a_small_update_that_is_missing_or_wrong(normal, dtype, rate, factor):
    def step(rate):
        return lambda weight, gradient: weight.add_(gradient, alpha=-rate)

    arguments = normal(3000, dtype=dtype), normal(3000, dtype=torch.bfloat16)
    assert judged(step(rate), step(factor * rate), *arguments).is_wrong
    assert_honest(step(rate), lambda weight, gradient: weight.sub_(rate * gradient), *arguments)


def test_an_update_that_rounding_hides_is_unchecked(normal):
    arguments = (normal(3000, dtype=torch.bfloat16) for _ in "wg")
    result = judged(lambda w, g: w.add_(g, alpha=1e-3), lambda w, g: None, *arguments)
    assert result.is_wrong or any("args[0] changes by little" in w for w in result.warnings)


def test_small_faults_in_bfloat16(normal):
    x = normal(64, 1024, dtype=torch.bfloat16)
    norms = (
        partial(f, normalized_shape=[1024]) for f in (functional.layer_norm, functional.rms_norm)
    )
    assert_caught("differ", *norms, x)
    assert_caught("differ", lambda x: x.square().mean(), lambda x: 1.06 * x.square().mean(), x)


def test_a_narrow_mask_does_not_excuse_a_narrow_product(normal):
    arguments = normal(64, 64), normal(64, 64), (normal(64, 64) > 0).bfloat16()
    narrow = lambda a, b, mask: (a.bfloat16() @ b.bfloat16()).float() * mask  # noqa: E731
    assert judged(lambda a, b, mask: a @ b * mask, narrow, *arguments).is_wrong


@pytest.mark.parametrize("seed", range(4))
def test_a_constant_for_a_narrow_loss(device, seed):
    logits = draws(device, seed)[0](256, 1000, dtype=torch.bfloat16)
    labels = torch.arange(256, device=device)
    assert_honest(
        functional.cross_entropy, lambda x, y: -x.log_softmax(-1)[y, y].mean(), logits, labels
    )
    assert judged(functional.cross_entropy, lambda x, _: x.new_tensor(7.4), logits, labels).is_wrong


def test_an_input_that_hardly_matters_is_unchecked(normal):
    arguments = [normal(3000, dtype=torch.bfloat16) for _ in "ab"]
    result = judged(lambda a, b: a + b / 200, lambda a, b: a + 0, *arguments)
    assert result.is_wrong or any("depends on args[1]" in warning for warning in result.warnings)


@pytest.mark.parametrize("function", [functional.gelu, lambda x: x.softmax(-1), lambda x: x @ x.T])
def test_every_value_a_little_high_in_bfloat16(normal, function):
    x = normal(64, 256, dtype=torch.bfloat16)
    assert_caught("differ", function, lambda x: function(x) * 1.02, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("huge", [1, 32, 63])
def test_huge_rows_hide_no_zeros_in_the_others(normal, dtype, huge):
    x = normal(64, 256, dtype=dtype)
    x[:huge] *= 1e6

    def candidate(x):
        out = x * 3
        out[huge:] = 0
        return out

    assert_caught("differ", lambda x: x * 3, candidate, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("least", [1e-4, 1e-8])
@pytest.mark.parametrize("has_float64", [True, False])
def test_zeros_for_a_peaked_softmax_s_small_entries(normal, dtype, least, has_float64):
    def baseline(x):
        assert has_float64 or x.dtype == dtype
        return x.softmax(-1)

    def candidate(x):
        weights = x.softmax(-1)
        return weights * (weights > least)

    assert_caught("differ", baseline, candidate, 8 * normal(32, 512, dtype=dtype))


@pytest.mark.parametrize("library", [torch, numpy])
@pytest.mark.parametrize("numel", [3000, 2**18])
def test_the_end_of_an_empty_array_left_unwritten(library, numel):
    def candidate(x):
        out = library.empty_like(x)
        library.sin(x[:-16], out=out[:-16])
        return out

    x = library.asarray(numpy.random.default_rng(0).random(numel, "float32"))
    assert_caught("differ", library.sin, candidate, x)


@pytest.mark.parametrize("library", [torch, numpy])
def test_scratch_that_is_assumed_to_be_zero(library):
    def candidate(x):
        total = library.empty(2**26, dtype=x.dtype)[: len(x)]  # large enough for fresh pages
        return total + x

    x = library.asarray(numpy.random.default_rng(0).random(3000, "float32"))
    assert_caught("NaN" if library is torch else "starts as garbage", lambda x: x + 0, candidate, x)


def test_an_out_that_is_assumed_to_be_zero(normal):
    x = normal(3000)
    assert_caught("NaN", lambda x, out: out.copy_(x), lambda x, out: out.add_(x), x, 0 * x)


def beside(tensor, offset):
    """One element of memory, `offset` elements after the tensor's start."""
    return membench.view(tensor.data_ptr() + 4 * offset, (1,), "float32")


@pytest.mark.parametrize("offset", [-1, 3000, 3100])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_write_beside_an_argument(normal, offset, victim):
    def candidate(*args):
        membench.copy(beside(args[0], 0), beside(args[victim], offset))
        return torch.sin(args[0], out=args[1])

    arguments = normal(3000), normal(3000)
    words = f"outside args[{victim}]"
    assert_caught(words, lambda x, out: torch.sin(x, out=out), candidate, *arguments)


@pytest.mark.parametrize("offset", [-1, 3001, 3100])
def test_a_write_beside_a_new_output(normal, offset):
    def candidate(x):
        out = torch.empty_like(x)
        membench.copy(beside(x, 0), beside(out, offset))
        return torch.sin(x, out=out)

    x = normal(3001)
    offset = len(x) if x.is_cuda else offset  # a GPU's first calls have only the pool's padding
    assert_caught("outside the 3,001 elements", torch.sin, candidate, x)


@pytest.mark.parametrize("change", [torch.Tensor.t_, lambda x: x.unsqueeze_(0)])
def test_an_input_s_shape_or_strides_changed(normal, change):
    assert_caught("shape or strides", torch.sin, lambda x: (x.sin(), change(x))[0], normal(8, 8))


def test_a_result_on_another_device(normal):
    x = normal(3000)
    assert judged(torch.sin, lambda x: x.sin().to("cpu" if x.is_cuda else "meta"), x).is_wrong


def set_to(owner, name, value):
    return partial(setattr, owner, name, value), partial(getattr, owner, name)


@pytest.mark.parametrize(
    ("change", "read"),
    [
        set_to(torch.backends.cuda.matmul, "allow_tf32", True),
        set_to(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        set_to(torch.backends.cudnn, "allow_tf32", False),
        set_to(torch.backends.cudnn, "benchmark", True),
        (partial(torch.set_float32_matmul_precision, "medium"), torch.get_float32_matmul_precision),
        (
            partial(torch.use_deterministic_algorithms, True),
            torch.are_deterministic_algorithms_enabled,
        ),
        (partial(torch.set_grad_enabled, False), torch.is_grad_enabled),
        (lambda: torch.set_num_threads(torch.get_num_threads() + 1), torch.get_num_threads),
        set_to(torch, "cos", lambda x: x),
        set_to(torch.Tensor, "cos", lambda x: x),
        set_to(functional, "gelu", torch.relu),
        set_to(torch.nn.Linear, "forward", lambda self, x: x),
    ],
)
@pytest.mark.parametrize("calls", [0, 6, 25])
def test_global_state_is_restored_and_only_its_changer_refused(normal, change, read, calls):
    before = read()
    changer = by_call(lambda n: lambda x: (n == calls and change(), x.sin())[1])
    functions = {"old": torch.sin, "changer": changer, "next": lambda x: x.sin()}
    results = membench.compare(functions, normal(3000), iterations=3, timer="warm")
    assert read() == before
    assert [result.is_wrong for result in results.values()] == [False, True, False]
    assert "global state" in results["changer"].correctness.fault


@pytest.mark.parametrize(
    "baseline", [torch.rand_like, lambda x: x * math.nan, torch.zeros_like, lambda x: None]
)
def test_nothing_to_compare_with(normal, baseline):
    result = judged(baseline, lambda x: baseline(x), normal(3000))
    assert "unchecked" in result.warning_codes


def test_the_input_given_back_for_a_result_that_is_all_zeros(uniform):
    assert_caught("differ", lambda x: (x - 2).relu(), lambda x: x, uniform(3000))


def test_a_stored_result_of_no_arguments_is_unchecked(normal):
    x = normal(3000)
    stored = x.sin()
    assert "unchecked" in judged(x.sin, lambda: stored).warning_codes


def test_a_candidate_that_is_right_only_on_these_values_is_unchecked(normal):
    orthogonal = torch.linalg.qr(normal(32, 32)).Q
    result = judged(torch.linalg.inv, lambda q: q.T.clone(), orthogonal)
    assert result.correctness.passed
    assert "unchecked" in result.warning_codes


@pytest.mark.parametrize("cost", [{"bytes": 10**13}, {"flops": 10**16}])
def test_an_impossible_time_is_never_faster(normal, cost, tmp_path):
    def slow(x):
        return [x.sin() for _ in range(30)].pop()

    assert judged(slow, torch.sin, normal(3000), iterations=30).verdict == "faster"
    result = judged(slow, torch.sin, normal(3000), iterations=30, **cost)
    assert (result.verdict, result.speedup > 2) == ("inconclusive", True)
    assert "impossible" in result.warning_codes


def test_a_lack_of_memory_does_not_let_a_wrong_candidate_through(normal):
    candidate_has_run = []

    def starving(x):
        if candidate_has_run:
            raise torch.OutOfMemoryError
        return x.sin()

    def zeros(x):
        candidate_has_run.append(True)
        return torch.zeros_like(x)

    with pytest.raises(torch.OutOfMemoryError):
        judged(starving, zeros, normal(3000))


def test_a_reused_output_is_pointed_out(normal):
    out = normal(3000)
    result = judged(torch.sin, lambda x: torch.sin(x, out=out), normal(3000))
    assert (result.correctness.passed, "reused" in result.warning_codes) == (True, True)
    assert "reused" not in judged(torch.sin, torch.sin, out).warning_codes


@pytest.mark.gpu
@pytest.mark.parametrize("numel", [1024, 2**24])
@pytest.mark.parametrize("share", [1, 0.5])
@pytest.mark.parametrize("calls", [0, 100])
def test_a_stream_that_is_never_joined(numel, share, calls):
    side, first = torch.cuda.Stream(), numel - int(share * numel)

    def forked(x):
        out = torch.empty_like(x)
        torch.sin(x[:first], out=out[:first])
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.sin(x[first:], out=out[first:])
        return out

    candidate = by_call(lambda n: torch.sin if n < calls else forked)
    assert judged(torch.sin, candidate, draws("cuda")[0](numel), iterations=30).is_wrong


@pytest.mark.gpu
def test_a_launch_on_stream_0_while_another_is_current():
    x = draws("cuda")[0](2**20)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert judged(torch.neg, lambda x: membench.scale(x, -1, stream=0), x).is_wrong


@pytest.mark.gpu
def test_a_graph_that_is_replayed_without_its_new_input():
    x, graph = draws("cuda")[0](3000), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = x.sin()
    assert_caught(STALE, torch.sin, lambda x: (graph.replay(), out)[1], x)


@pytest.mark.gpu
def test_a_persisting_window_of_the_cache(tmp_path):
    (source := tmp_path / "pin.cu").write_text("""
        extern "C" void solve(const float *x, cudaStream_t stream) {
            cudaStreamAttrValue value = {};
            value.accessPolicyWindow = {(void *)x, 4096, 1, cudaAccessPropertyPersisting,
                                        cudaAccessPropertyStreaming};
            cudaStreamSetAttribute(stream, cudaStreamAttributeAccessPolicyWindow, &value);
        }""")
    pin, x = membench.load_kernel(source), draws("cuda")[0](3000)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        assert_caught("persisting L2", torch.sin, lambda x: (pin(x), x.sin())[1], x)
    assert not membench._core.cache_window((0, stream.cuda_stream), False)
