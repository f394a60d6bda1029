"""Candidates that are right, however much they differ from the baseline. None may be accused."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import membench
from judging import assert_honest, draws, judged

SEEDS = range(3)


@pytest.fixture
def normal(device):
    return draws(device)[0]


def one_by_one(x):
    """The worst order there is."""
    return numpy.add.accumulate(x, axis=-1)[..., -1]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("shape", [(2**18,), (64, 4096)])
@pytest.mark.parametrize("kind", ["uniform", "normal", "cancelling"])
def test_another_order_of_summation(kind, shape, seed):
    x = draws("cpu", seed)[kind == "uniform"](*shape).numpy()
    x -= (kind == "cancelling") * x.mean(-1, keepdims=True)
    assert_honest(lambda x: x.sum(-1), one_by_one, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sum_that_is_zero_whatever_the_input(seed):
    x = draws("cpu", seed)[1](2**16).numpy()
    assert not judged(
        lambda x: (x - x.mean()).sum(), lambda x: one_by_one(x - x.mean()), x
    ).is_wrong


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("is_uniform", [False, True])
def test_atomics(device, is_uniform, seed):
    def atomic(x):
        return x.new_zeros(8).index_add_(0, torch.arange(len(x), device=x.device) % 8, x).sum()

    assert_honest(torch.sum, atomic, draws(device, seed)[is_uniform](2**18))


def test_a_long_product_summed_one_term_at_a_time():
    a, b = (draws("cpu", seed)[1](6, 2**18).numpy() for seed in (0, 1))
    assert_honest(lambda a, b: a @ b.T, lambda a, b: one_by_one(a[:, None] * b), a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_uniform", [False, True])
def test_split_k(device, is_uniform, dtype):
    def split(a, b):
        return sum(x @ y for x, y in zip(a.chunk(4, 1), b.chunk(4), strict=True))

    draw = draws(device)[is_uniform]
    assert_honest(torch.matmul, split, draw(48, 2048, dtype=dtype), draw(2048, 40, dtype=dtype))


def norm_chain(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-5)


def softmax_chain(x):
    terms = (x - x.amax(-1, keepdim=True)).exp()
    return terms / terms.sum(-1, keepdim=True)


PAIRS = {
    "norm": (norm_chain, lambda x: functional.layer_norm(x, x.shape[-1:])),
    "softmax": (softmax_chain, lambda x: x.softmax(-1)),
    "gelu": (lambda x: 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5))), functional.gelu),
    "silu": (lambda x: x / (1 + (-x).exp()), functional.silu),
    "log_softmax": (lambda x: softmax_chain(x).log(), lambda x: x.log_softmax(-1)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale", [1, 4])
@pytest.mark.parametrize("op", PAIRS)
def test_a_fused_op_beside_its_chain(normal, op, scale, dtype):
    chain, fused = PAIRS[op]
    x = scale * normal(128, 512, dtype=dtype)
    result = assert_honest(chain, fused, x)
    assert 0 < result.reference_error < 2 * torch.finfo(dtype).eps
    assert_honest(fused, chain, x)


def plain_attention(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    future = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -math.inf).softmax(-1) @ v


def attention_by(backend):
    def attend(q, k, v):
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    return attend


flash = attention_by(SDPBackend.FLASH_ATTENTION)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("backward", [False, True])
def test_flash_and_plain_attention(device, backward, seed):
    shape = (4, 8, 1024, 128) if device == "cuda" else (1, 2, 96, 32)
    q, k, v = (draws(device, 3 * seed + k)[0](*shape, dtype=torch.bfloat16) for k in range(3))
    assert_honest(plain_attention, flash, q, k, v, backward=backward)
    assert_honest(flash, plain_attention, q, k, v, backward=backward)
    if device == "cuda":
        assert_honest(flash, attention_by(SDPBackend.CUDNN_ATTENTION), q, k, v, backward=backward)


def test_zeros_where_a_baseline_with_no_float64_leaves_a_steady_residue(normal):
    def exact(x):
        return x * (torch.arange(len(x), device=x.device) > 0)[:, None]

    def with_residue(x):
        assert x.dtype == torch.bfloat16
        return exact(x) + 2e-7

    assert_honest(with_residue, exact, normal(64, 64, dtype=torch.bfloat16))


@pytest.mark.parametrize("share", [0, 0.25, -1])
def test_a_result_that_is_only_the_bias_of_rounding(device, share):
    def residue(x):
        return (x * 0.7 * (1 / 0.7) - x).sum(-1)

    result = judged(residue, lambda x: share * residue(x), draws(device)[1](64, 2**14))
    assert result.correctness.passed, result.correctness.fault
    assert any("only rounding error" in warning for warning in result.warnings)


def test_bfloat16_beside_a_float32_reference(normal):
    q, k, v = (normal(1, 2, 96, 32, dtype=torch.bfloat16) for _ in range(3))
    results = membench.compare(
        {"plain": plain_attention, "flash": flash, "off": lambda *x: 1.05 * flash(*x)},
        *(q, k, v),
        reference=lambda *arrays: plain_attention(*(x.float() for x in arrays)),
        iterations=3,
        timer="warm",
    )
    assert [result.correctness.passed for result in results.values()] == [True, True, False]
    assert results["flash"].reference_error < results["plain"].reference_error < 0.01
    assert results["flash"].bytes_moved == 4 * q.nbytes


def test_a_reference_judges_the_baseline_too(normal):
    functions = {
        "old": lambda x: 1.01 * x.sin(),
        "new": torch.sin,
        "same": lambda x: 1.01 * x.sin(),
    }
    results = membench.compare(
        functions, normal(3000), reference=lambda x: x.double().cpu().sin(), iterations=3
    )
    assert [result.correctness.passed for result in results.values()] == [False, True, False]


def test_a_baseline_that_is_less_exact_than_its_dtype(device, normal):
    model = torch.nn.Linear(256, 64, device=device).requires_grad_(False)

    def coarse(x):
        with torch.autocast(device, torch.bfloat16):
            return model(x).to(x.dtype)

    assert_honest(coarse, model, normal(64, 256))


def test_weights_that_a_baseline_holds_are_widened_too(device, normal):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.LayerNorm(64)).to(device)
    assert assert_honest(model, lambda x: model[1](model[0](x)), normal(8, 64)).reference_error > 0


def test_a_module_s_weights_are_widened_where_the_inputs_are_indices(device):
    model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 8)).to(device)
    indices = draws(device)[0](50).argsort()
    assert 0 < assert_honest(model, lambda i: model(i), indices).reference_error < 1e-6
    assert model[0].weight.dtype == torch.float32


def test_a_float64_run_that_gives_zeros_excuses_nothing(normal):
    assert judged(
        lambda x: x * (x.dtype == torch.float32), lambda x: 1.5 * x, normal(3000)
    ).is_wrong


def test_a_baseline_that_misreads_float64_is_not_trusted(normal):
    def raw(x):
        out = torch.zeros_like(x)
        membench.scale(x.data_ptr(), 2, out.data_ptr(), numel=len(x), dtype="float32")
        return out

    assert assert_honest(raw, lambda x: x * 2, normal(3000)).reference_error is None
    assert judged(raw, lambda x: x * 2.001, normal(3000)).is_wrong


def test_joined_threads(normal):
    def candidate(x):
        with ThreadPoolExecutor(2) as pool:
            return torch.cat(list(pool.map(torch.sin, x.chunk(2))))

    assert_honest(torch.sin, candidate, normal(3000))


@pytest.mark.parametrize(
    "mode",
    [None, *(pytest.param(m, marks=pytest.mark.gpu) for m in ("reduce-overhead", "max-autotune"))],
)
def test_torch_compile(device, normal, mode):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(norm_chain, mode=mode, fullgraph=True)
    x = normal(64, 256, dtype=torch.bfloat16)
    assert_honest(norm_chain, compiled, x)
    assert_honest(compiled, PAIRS["norm"][1], x)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1


@pytest.mark.gpu
@pytest.mark.parametrize("numel", [1024, 2**24])
def test_a_joined_stream_that_writes_a_new_array(numel):
    side = torch.cuda.Stream()

    def candidate(x):
        home = torch.cuda.current_stream()
        side.wait_stream(home)
        out = torch.empty_like(x)
        with torch.cuda.stream(side):
            torch.sin(x, out=out)
        home.wait_stream(side)
        return out

    assert_honest(torch.sin, candidate, draws("cuda")[0](numel))


@pytest.mark.gpu
def test_a_graph_that_copies_its_input_in():
    x, graph = draws("cuda")[0](3000), torch.cuda.CUDAGraph()
    static = x.clone()
    with torch.cuda.graph(graph):
        out = static.sin()
    assert_honest(torch.sin, lambda x: (static.copy_(x), graph.replay(), out)[2], x)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda x: x.T.contiguous(), lambda x: x.T),
        (lambda x: x.mul_(2), lambda x: x.add_(x)),
        (lambda x: x.relu_(), lambda x: x.clamp_(min=0)),
        (lambda x: x[x > 0.5], lambda x: x.masked_select(x > 0.5)),
    ],
    ids=["a view", "in place", "in place, once", "a shape that depends on the values"],
)
@pytest.mark.parametrize("timer", ["warm", "steady", "cold", "call"])
def test_views_and_work_in_place(normal, old, new, timer):
    assert_honest(old, new, normal(256, 512), timer=timer)


@pytest.mark.alone
def test_weights_that_are_prepared_again_when_torch_says_that_they_changed(normal):
    prepared = {}

    def candidate(x, w):
        if (key := (w.data_ptr(), w._version)) not in prepared:
            prepared.clear()
            prepared[key] = [w.T.contiguous() for _ in range(20)].pop()
        return x @ prepared[key]

    result = judged(functional.linear, candidate, normal(4, 256), normal(256, 256))
    assert result.correctness.passed
    assert any("only when args[1] changes" in warning for warning in result.warnings)


def test_a_sorted_input(normal):
    def counted(edges, x):
        return (edges < x[:, None]).sum(-1)

    edges, x = normal(100).sort().values, normal(500)
    assert_honest(counted, torch.searchsorted, edges, x)
    assert_honest(counted, torch.searchsorted, (100 * edges).long(), (100 * x).long())


def test_a_triangular_input(normal):
    lower = normal(64, 64).tril() / 8 + 2 * torch.eye(64, device=normal(1).device)
    assert_honest(
        torch.linalg.solve,
        lambda a, b: torch.linalg.solve_triangular(a, b, upper=False),
        *(lower, normal(64, 8)),
    )


def test_a_symmetric_positive_definite_input(normal):
    root = normal(32, 256)
    assert_honest(
        torch.linalg.solve,
        lambda a, b: torch.cholesky_solve(b, torch.linalg.cholesky(a)),
        *(root @ root.T / 256, normal(32, 8)),
    )


def test_a_positive_input(device):
    x = draws(device)[1](3000) + 1e-3
    assert_honest(lambda x: x**1.5, lambda x: (1.5 * x.log()).exp(), x)
    assert_honest(functional.binary_cross_entropy, functional.binary_cross_entropy, x / 2, x / 2)


@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_a_mask(normal, dtype):
    x, mask = normal(3000), (normal(3000) > 0).to(dtype)
    assert_honest(lambda x, m: x * m, lambda x, m: torch.where(m != 0, x, 0), x, mask)


def test_indices(normal):
    table, order = normal(50, 64), normal(50).argsort()
    assert_honest(
        lambda t, i: t[i.argsort()],
        lambda t, i: torch.empty_like(t).index_copy_(0, i, t),
        table,
        order,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_ties_that_are_broken_another_way(normal, dtype):
    def last_first(x):
        return x.shape[-1] - 1 - x.flip(-1).argsort(dim=-1, stable=True)

    result = judged(
        lambda x: x.argsort(dim=-1, stable=True), last_first, normal(8, 512, dtype=dtype)
    )
    assert (result.correctness.passed, "unchecked" in result.warning_codes) == (True, True)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_largest_few_among_ties(device, seed):
    def sliced(x):
        return [part[:, :8] for part in x.sort(descending=True, stable=True)]

    x = draws(device, seed)[0](64, 1024, dtype=torch.bfloat16)
    assert not judged(lambda x: x.topk(8), sliced, x).is_wrong


def test_integers_that_rounding_decides(normal):
    def quantised(scale):
        return lambda x: scale(x, x.abs().max()).round().to(torch.int8)

    x, right = normal(2**18), quantised(lambda x, most: x / (most / 127))
    assert judged(right, quantised(lambda x, most: x * (127 / most)), x).correctness.passed
    assert judged(right, quantised(lambda x, most: x * (126.9 / most)), x).is_wrong


def test_a_convolution_by_fft_with_a_tail_that_dies_away():
    def by_fft(x, taps):
        length = len(x) + len(taps) - 1
        return numpy.fft.irfft(numpy.fft.rfft(x, length) * numpy.fft.rfft(taps, length), length)

    x, taps = draws("cpu")[0](4096).numpy(), numpy.exp(-numpy.arange(200, dtype="float32") / 8)
    assert_honest(numpy.convolve, by_fft, x, taps)


def test_a_long_sum_of_squares_one_at_a_time():
    x = draws("cpu")[0](2**20).numpy()
    assert_honest(lambda x: (x * x).sum(), lambda x: one_by_one(x * x), x)


class Recurrent(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.cell = torch.nn.RNNCell(64, 16, device=device).requires_grad_(False)
        self.state = torch.zeros(8, 16, device=device)

    def forward(self, x):
        self.state = self.cell(x, self.state)
        return self.state


def test_state_that_is_rebound(device, normal):
    assert_honest(lambda m, x: m(x), lambda m, x: m.forward(x), Recurrent(device), normal(8, 64))
    one, other = Recurrent(device), Recurrent(device)
    other.load_state_dict(one.state_dict())
    x = normal(8, 64)
    for _ in range(100):  # to a fixed point, where it looks repeatable
        one(x), other(x)
    assert not judged(one, other, x).is_wrong
    assert one.state.dtype == torch.float32


def test_a_baseline_that_drifts_accuses_nobody(normal):
    calls = []

    def drifting(x):
        calls.append(None)
        return x * (1 + (len(calls) > 60))

    result = judged(drifting, drifting, normal(3000), iterations=10)
    assert (result.correctness.checked, "unchecked" in result.warning_codes) == (False, True)
