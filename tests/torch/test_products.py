"""How matmul, qkv and attention are wired to autograd, autocast and the compilers."""

from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import membench
import references
from membench._torch.operators.row import ROWS

pytestmark = pytest.mark.usefixtures("stand_ins")
OPERATORS = torch.ops.membench


@pytest.fixture
def set_precision():
    flags = torch.backends.cuda.matmul
    before = flags.fp32_precision
    yield partial(setattr, flags, "fp32_precision")
    flags.fp32_precision = before


def draws(device, dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def step(function, inputs):
    results = torch.utils._pytree.tree_leaves(function(*inputs))
    pulls = [torch.arange(x.numel()).sin().view(x.shape).to(x) for x in results]
    return results, torch.autograd.grad(results, [x for x in inputs if x.requires_grad], pulls)


WAYS = {
    "plain": lambda f: f,
    "checkpoint": lambda f: partial(checkpoint, f, use_reentrant=False),
    "compile": lambda f: torch.compile(f, backend="aot_eager", fullgraph=True, dynamic=True),
    "fx": lambda f: lambda *args: make_fx(lambda *args: f(*args))(*args)(*args),
}
PRODUCTS = {
    "a Linear": ([(2, 9, 24), (16, 24), (16,)], lambda a, b, bias: (a, b.T, bias)),
    "turned": ([(24, 9), (24, 17)], lambda a, b: (a.T, b)),
    "a vector": ([(24,), (24, 16)], lambda a, b: (a, b)),
    "the last token": ([(3, 5, 24), (24, 16)], lambda a, b: (a[:, -1:], b)),
    "batches": ([(3, 1, 9, 24), (2, 16, 24), (16,)], lambda a, b, bias: (a, b.mT, bias)),
    "nothing": ([(0, 24), (24, 16), (16,)], lambda *operands: operands),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("case", PRODUCTS)
def test_a_product_s_gradients(case, way, device):
    shapes, arranged = PRODUCTS[case]
    inputs = draws(device, torch.float32, *shapes)
    for activation in references.ACTIVATIONS if case == "a Linear" else [None]:

        def by(home, *inputs, activation=activation):
            return home.matmul(*arranged(*inputs), activation=activation)

        got, expected = (
            step(WAYS[way](partial(by, membench)), inputs),
            step(partial(by, references), inputs),
        )
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


def test_a_weight_s_gradient_lies_as_the_weight_and_a_frozen_one_has_none(device):
    x, weight = draws(device, torch.float32, (9, 24), (16, 24))
    (found,) = torch.autograd.grad(membench.matmul(x.detach(), weight.T).sum(), weight)
    assert found.is_contiguous()
    result = membench.matmul(x, weight.T.detach())
    assert [one is None for one in result.grad_fn.saved_tensors] == [True, False, True]


def test_second_derivatives_are_right_or_refused(device):
    a, b, q = draws(device, torch.float32, (9, 8), (8, 8), (1, 1, 9, 8))

    def second(function, x):
        (first,) = torch.autograd.grad(function().square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)

    for activation in ("relu", "silu"):
        ours, theirs = (partial(h.matmul, a, b, None, activation) for h in (membench, references))
        torch.testing.assert_close(second(ours, a), second(theirs, a), rtol=1e-4, atol=1e-2)
    with pytest.raises(NotImplementedError, match="attention has no double backward"):
        second(partial(membench.attention, *[q.half()] * 3), q)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("key_heads", [None, 1])
def test_a_projection_s_gradients(key_heads, way, device):
    inputs = draws(device, torch.float32, (2, 9, 24), (96, 24), (96,))

    def ours(*inputs):
        return membench.qkv(*inputs, heads=2, key_heads=key_heads)

    def theirs(*inputs):
        every = references.qkv(*inputs, 2, key_heads)
        return every.split([2, 1, 1], 1) if key_heads else every.unbind()

    torch.testing.assert_close(
        step(WAYS[way](ours), inputs), step(theirs, inputs), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("causal", [False, True, "last"])
def test_attention_s_gradients(causal, way, device):
    inputs = draws(device, torch.float16, (2, 4, 5, 16), (2, 2, 9, 16), (2, 2, 9, 16))
    inputs.append(torch.tensor([[0, 7], [2, 9]], dtype=torch.int32, device=device))

    def by(home, q, k, v, key_range):
        return home.attention(q, k, v, causal, 0.3, key_range=key_range)

    got, expected = (
        step(WAYS[way](partial(by, membench)), inputs),
        step(partial(by, references), inputs),
    )
    torch.testing.assert_close(got, expected, rtol=0.01, atol=0.01)


DROPPING = WAYS | {"reentrant": lambda f: partial(checkpoint, f, use_reentrant=True)}
DROPPING["both"] = lambda f: WAYS["compile"](
    lambda *args: checkpoint(f, *args, use_reentrant=False)
)


@pytest.mark.parametrize("way", DROPPING)
def test_dropout_s_mask_is_the_same_in_both_passes_and_new_in_each_call(way, device):
    """With equal scores, and an identity for v and for the gradient, both give the mask."""
    identity, masks = torch.eye(32, dtype=torch.float16, device=device)[None, None], []
    attend = DROPPING[way](lambda q, v: OPERATORS.attention(q, q, v * 1, dropout=0.5) * 1)
    for _ in range(2):
        v = identity.clone().requires_grad_()
        masks.append(attend(identity * 0, v))
        masks[-1].backward(identity)
        assert torch.equal(masks[-1], v.grad.mT)
    assert not torch.equal(*masks)


def test_a_weight_that_autocast_has_just_cast_is_not_constant(device):
    def product(a, b):
        with torch.autocast(device, torch.bfloat16):
            return OPERATORS.matmul(a, b, constant_b=True)

    for dtype, is_constant in ((torch.bfloat16, True), (torch.float32, False)):
        a, b = (torch.ones(8, 8, dtype=dtype, device=device) for _ in "ab")
        (call,) = make_fx(product)(a, b).graph.find_nodes(
            op="call_function", target=OPERATORS.matmul.default
        )
        assert call.kwargs.get("constant_b", False) == is_constant


@pytest.mark.parametrize("trains", [False, True])
def test_a_refusal_names_the_op_that_was_called(trains, device):
    q = torch.ones(1, 1, 9, 8, dtype=torch.float16, device=device, requires_grad=trains)
    with torch._subclasses.FakeTensorMode() as mode:
        q = mode.from_tensor(q)
        with pytest.raises(ValueError, match=r"^attention: aligns_last needs causal"):
            OPERATORS.attention(q, q, q, aligns_last=True)


def test_attention_says_that_it_is_not_deterministic(device):
    (q,) = draws(device, torch.float16, (1, 1, 9, 8))
    total = membench.attention(q, q, q).sum()
    torch.use_deterministic_algorithms(True)
    try:
        with pytest.raises(RuntimeError, match="attention adds up q's gradient in no fixed order"):
            total.backward()
    finally:
        torch.use_deterministic_algorithms(False)


def test_only_the_operator_follows_torch_s_tf32(set_precision):
    seen, x = [], torch.ones(8, 8, device="meta")
    kernel = partial(ROWS["matmul"].kernel.func, lambda *_, tf32: seen.append(tf32))
    for precision in ("ieee", "tf32"):
        set_precision(precision)
        kernel(x, x)
        kernel(x, x, tf32=False)
    assert seen == [False, False, True, False]
    graph = make_fx(lambda x: membench.matmul(x, x))(x).graph
    assert [n.kwargs for n in graph.nodes if n.op == "call_function"] == [{"tf32": False}]


@pytest.mark.gpu
def test_tf32_reaches_the_kernels_of_both_passes(set_precision):
    inputs = draws("cuda", torch.float32, (256, 256), (256, 256))
    full, quick = (step(partial(membench.matmul, tf32=flag), inputs) for flag in (False, True))
    set_precision("tf32")
    torch.testing.assert_close(step(membench.matmul, inputs), full, rtol=0, atol=0)
    torch.testing.assert_close(step(OPERATORS.matmul, inputs), quick, rtol=0, atol=0)
    torch.testing.assert_close(full, quick, rtol=0.01, atol=0.05)


def test_a_compiled_call_adds_into_out(device):
    a, b, out = (x.detach() for x in draws(device, torch.float32, (9, 8), (8, 8), (9, 8)))
    expected = out + a @ b
    WAYS["compile"](lambda a, b, out: membench.matmul(a, b, out=out, accumulate=True))(a, b, out)
    torch.testing.assert_close(out, expected)
