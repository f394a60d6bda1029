"""How the backward kernels are wired to autograd and to the compilers."""

from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import membench
import references
from membench import _core
from op_examples import inputs_of
from training import draw, step

pytestmark = pytest.mark.usefixtures("stand_ins")
OPS = [op for op, row in _core.ALL_OPS.items() if row["backward"]]
LINEAR = "linear_cross_entropy"
SETTINGS = {
    **{op: {"eps": 0.5} for op in OPS if op.endswith("norm")},
    **{op: {"approximate": "tanh"} for op in ("bias_gelu", "geglu")},
    **{
        op: {"ignore_index": 3, "reduction": "sum", "label_smoothing": 0.25}
        for op in ("cross_entropy", LINEAR)
    },
    "rope": {"fixed": (2, 3)},
}


def operands(op, device, tokens=300):
    torch.manual_seed(0)
    if op != LINEAR:
        return inputs_of(op, device)
    x, weight = (
        draw(*shape, dtype=torch.float32, device=device) for shape in ((2, tokens, 8), (9, 8))
    )
    return [x, weight, torch.randint(9, (2, tokens + 1), device=device)[:, 1:]]


def assert_close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("how", ["plain", "checkpoint", "compile", "fx"])
@pytest.mark.parametrize("op", [*OPS, LINEAR])
def test_settings_reach_the_gradients(op, how, device):
    def function(*args, **options):
        return getattr(membench, op)(*args, **options)

    def checkpointed(*args, **options):
        return checkpoint(function, *args, use_reentrant=False, **options)

    def traced(*args, **options):
        return make_fx(lambda *args: function(*args, **options))(*args)(*args)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    ours = {"plain": function, "checkpoint": checkpointed, "compile": compiled, "fx": traced}[how]
    inputs, options = operands(op, device), SETTINGS.get(op, {})
    assert_close(*(step(f, inputs, None, **options) for f in (ours, getattr(references, op))))


@pytest.mark.parametrize("op", [*OPS, LINEAR])
def test_a_second_backward_pass_but_no_second_derivative(op, device):
    x, *rest = operands(op, device)
    result = getattr(membench, op)(x.requires_grad_(), *rest)
    total = (result[0] if isinstance(result, tuple) else result).square().sum() / 3
    assert torch.equal(*(torch.autograd.grad(total, x, retain_graph=True)[0] for _ in range(2)))
    with pytest.raises(
        NotImplementedError, match=f"{op.removeprefix('add_')} has no double backward"
    ):
        torch.autograd.grad(total, x, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize("used", [0, 1])
@pytest.mark.parametrize("op", ["add_layer_norm", "add_rms_norm"])
def test_one_result_of_two(op, used, device):
    def gradients(home):
        inputs = [x.requires_grad_() for x in operands(op, device)]
        getattr(home, op)(*inputs)[used].square().sum().backward()
        inputs[0].grad *= 2  # the residual's must be its own
        return [x.grad for x in inputs]

    assert_close(gradients(membench), gradients(references))


def test_tables_of_angles_get_no_gradient(device):
    q, k, cos, sin = operands("rope", device)
    with pytest.raises(ValueError, match="sin requires grad, and rope has no backward pass for it"):
        membench.rope(q, k, cos, sin.requires_grad_())
    with pytest.raises(NotImplementedError, match="rope has no gradient for sin"):
        torch.ops.membench.rope(q, k, cos, sin)[0].sum().backward()


@pytest.mark.parametrize("fixed", [(), (0,), (1,)], ids=str)
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("tokens", [0, 300])
def test_a_linear_loss_with_a_frozen_side(tokens, reduction, fixed, device):
    inputs, options = operands(LINEAR, device, tokens), {"reduction": reduction, "ignore_index": 1}
    functions = membench.linear_cross_entropy, references.linear_cross_entropy
    ours, expected = (step(f, inputs, None, fixed, **options) for f in functions)
    with torch.inference_mode():
        ours.append(membench.linear_cross_entropy(*inputs, **options))
    torch.testing.assert_close(ours, [*expected, expected[0]], rtol=1e-4, atol=1e-4, equal_nan=True)


def test_a_linear_loss_is_an_operator_that_follows_autocast(device):
    x, weight, target = operands(LINEAR, device)
    operator = torch.ops.membench.linear_cross_entropy.default
    torch.library.opcheck(operator, (x.requires_grad_(), weight.requires_grad_(), target))
    with torch.autocast(device, torch.bfloat16):
        cast, kept = (f(x, weight, target) for f in (operator, membench.linear_cross_entropy))
    assert [cast, kept] == [
        operator(x.bfloat16(), weight.bfloat16(), target),
        operator(x, weight, target),
    ]


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, r"must be \(classes, width\)", lambda x, w, t: (x, w.T, t)),
        (ValueError, r"must be \(classes, width\)", lambda x, w, t: (x, w[:0], t)),
        (ValueError, "target has shape", lambda x, w, t: (x, w, t[0])),
        (TypeError, "weight has dtype float16", lambda x, w, t: (x, w.half(), t)),
        (TypeError, "target has dtype float32", lambda x, w, t: (x, w, t.float())),
        (TypeError, "weight must be a torch tensor", lambda x, w, t: (x, w.numpy(), t)),
        (TypeError, "must be a number", lambda x, w, t: (x, w, t, 0, "sum", w[0, 0])),
        (ValueError, "reduction must be", lambda x, w, t: (x, w, t, 0, "all")),
    ],
)
def test_what_a_linear_loss_refuses(error, message, arguments):
    with pytest.raises(error, match=message):
        membench.linear_cross_entropy(*arguments(*operands(LINEAR, "cpu")))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_linear_loss_drops_no_derivative_and_wraps_no_index():
    x, weight, target = operands(LINEAR, "cpu")
    loss = partial(membench.linear_cross_entropy, weight=weight, target=target.int())
    with pytest.raises(ValueError, match="x has a forward-mode tangent"):
        torch.func.jvp(loss, (x,), (x,))
    with pytest.raises(ValueError, match=r"torch\.func cannot"):
        torch.func.grad(loss)(x)
    assert loss(x, ignore_index=2**32) == loss(x)


class Block(torch.nn.Module):
    def __init__(self, home):
        super().__init__()
        torch.manual_seed(0)
        self.home, self.norm = home, torch.nn.Parameter(torch.rand(64))
        self.up, self.head = torch.nn.Linear(64, 128), torch.nn.Linear(64, 99, bias=False)

    def forward(self, x, angles, labels):
        home, heads = self.home, self.up(x).unflatten(-1, (8, 16)).transpose(1, 2)
        q, k = home.rope(heads[:, :4], heads[:, 4:], angles.cos(), angles.sin())
        mixed = (home.rms_norm(q) * k).transpose(1, 2).flatten(2)
        normed, total = home.add_rms_norm(x, mixed, self.norm)
        hidden = home.layer_norm(total + home.swiglu(*self.up(normed).chunk(2, -1)))
        return home.linear_cross_entropy(hidden[:, :-1], self.head.weight, labels[:, 1:])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("how", "device"),
    [("export", "cpu"), pytest.param("inductor", "cuda", marks=pytest.mark.gpu)],
    scope="function",
)
def test_a_block_trains(how, device):
    inputs = torch.randn(2, 9, 64), torch.randn(1, 9, 16), torch.randint(99, (2, 9))
    inputs = tuple(x.to(device) for x in inputs)
    ours, plain = (Block(home).to(device) for home in (membench, references))
    if how == "export":
        ours = torch.export.export(ours, inputs).run_decompositions().module()
    else:
        ours = torch.compile(ours, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):
        assert_close(*(torch.autograd.grad(m(*inputs), [*m.parameters()]) for m in (ours, plain)))
