"""The public functions under torch.compile, export and the other tracers."""

import io

import numpy
import pytest
import torch
from torch._functorch.compile_utils import fx_graph_cse
from torch.fx.experimental.proxy_tensor import make_fx

import membench
from op_examples import EXAMPLES, assert_right, call, expected_of, inputs_of


def chain(x):
    return membench.dot(membench.triad(x, x.sin(), alpha=2), membench.scale(x, 3))


def in_torch(x):
    return ((x + 2 * x.sin()) * 3 * x).sum()


class Chain(torch.nn.Module):
    def forward(self, x):
        return chain(x)


def exported(x, **options):
    program = torch.export.export(
        Chain(), (x,), dynamic_shapes=[[torch.export.Dim("n")]], **options
    )
    torch.export.save(program.run_decompositions(), file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


TRACERS = {
    "make_fx": lambda x: make_fx(chain)(x),
    "pre_dispatch": lambda x: make_fx(chain, pre_dispatch=True)(x),
    "symbolic": lambda x: make_fx(chain, tracing_mode="symbolic")(x),
    "jit": lambda x: torch.jit.trace(chain, x),
    "export": lambda x: exported(x, strict=False),
    "strict export": lambda x: exported(x, strict=True),
    "inductor": lambda x: torch.compile(chain, fullgraph=True, dynamic=True),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_graph_serves_other_values_and_lengths_and_trains(tracer, device):
    traced = TRACERS[tracer](torch.ones(4, device=device, dtype=torch.float64))
    for length in (5, 9):
        x = torch.randn(length, device=device, dtype=torch.float64, requires_grad=True)
        results = traced(x), in_torch(x)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result, x) for result in results))


@pytest.mark.parametrize("op", EXAMPLES)
def test_every_op_compiles_once_for_any_length(op, device, stand_ins):
    compiled = torch.compile(
        lambda *xs: call(op, xs), backend="aot_eager", fullgraph=True, dynamic=True
    )
    inputs = inputs_of(op, device)
    longer = [torch.cat([x, x, x]) if x.shape[:1] == inputs[0].shape[:1] else x for x in inputs]
    assert_right(compiled(*longer), expected_of(op, longer))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_right(compiled(*inputs), expected_of(op, inputs))


def test_a_length_that_depends_on_data(device):
    def positives(x):
        return membench.reduction_sum(membench.scale(x[x > 0], 2))

    compiled = torch.compile(positives, backend="aot_eager", fullgraph=True)
    assert compiled(torch.tensor([1.0, -2, 3], device=device)).item() == 8


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_out_is_written(backend, device):
    def update(x, out):
        membench.scale(x, 2, out=x)
        return membench.vector_add(x, x, out[1])

    x, out = torch.ones(4, device=device), torch.zeros(2, 4, device=device)
    result = torch.compile(update, backend=backend, fullgraph=True)(x, out)
    assert (x.tolist(), out.tolist()) == ([2] * 4, [[0] * 4, [4] * 4])
    assert result.data_ptr() == out[1].data_ptr()


def test_a_clone_keeps_an_input_apart_from_out(device):
    x = torch.arange(8.0, device=device)
    torch.compile(lambda x: membench.scale(x[:6].clone(), 2, out=x[2:]), fullgraph=True)(x)
    assert x.tolist() == [0, 1, 0, 2, 4, 6, 8, 10]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_out_loses_neither_a_kernel_nor_a_derivative():
    def doubled(x):
        return membench.scale(x, 2, out=torch.zeros_like(x))

    x = torch.ones(2)
    with pytest.raises(ValueError, match=r"jit\.trace cannot record a call with out="):
        torch.jit.trace(doubled, x)
    with pytest.raises(ValueError, match="x has a forward-mode tangent"):
        torch.func.jvp(doubled, (x,), (x,))
    graph = make_fx(doubled)(x)
    assert graph(x * 2).tolist() == [4, 4]
    with pytest.raises(ValueError, match="x requires grad, and a call with out="):
        graph(x.requires_grad_())


def test_a_subclass_runs_outside_the_graph():
    class Tagged(torch.Tensor):
        pass

    compiled = torch.compile(lambda x: membench.scale(x, 2), backend="aot_eager")
    assert compiled(torch.ones(2).as_subclass(Tagged)).tolist() == [2, 2]


@torch._dynamo.config.patch(capture_scalar_outputs=True)
def test_a_setting_that_depends_on_data_runs_outside_the_graph():
    compiled = torch.compile(lambda x: membench.scale(x, x.sum().item()), backend="aot_eager")
    assert [compiled(torch.full((2,), n)).tolist() for n in (1.0, 2.0)] == [[2, 2], [8, 8]]


@pytest.mark.gpu
def test_dropout_draws_a_new_mask_in_a_compiled_cuda_graph():
    q = inputs_of("attention", "cuda")[0]
    compiled = torch.compile(
        lambda q: membench.attention(q * 2, q, q, dropout=0.5), mode="reduce-overhead"
    )
    results = [compiled(q).clone() for _ in range(5)]
    assert not torch.equal(*results[-2:])


def test_dropout_is_not_merged_with_its_twin():
    graph = make_fx(
        lambda q: [membench.attention(q, q, q, dropout=0.5) for _ in range(2)], tracing_mode="fake"
    )(inputs_of("attention", "cpu")[0]).graph
    operator = torch.ops.membench.attention.default
    assert len(fx_graph_cse(graph).find_nodes(op="call_function", target=operator)) == 2


@pytest.mark.parametrize(
    "doubled",
    [
        lambda x: membench.scale(x, x[0].detach() * 2),
        lambda x: membench.scale(x, numpy.float32(2)),
        lambda x: torch.from_numpy(membench.scale(x.detach().numpy(), 2)),
        lambda x: membench.scale(x.data_ptr(), 2, torch.empty(2), numel=2, dtype="float32"),
    ],
)
@pytest.mark.parametrize("tracked", [False, True])
def test_what_a_graph_cannot_hold_runs_outside_it(doubled, tracked):
    x = torch.ones(2, requires_grad=tracked)
    result = torch.compile(doubled, backend="eager")(x)
    assert (result.tolist(), result.requires_grad) == ([2, 2], doubled(x).requires_grad)


@pytest.mark.parametrize(
    ("kind", "message", "attempt"),
    [
        (TypeError, "two values for", lambda x: membench.scale(x, 2, alpha=3)),
        (TypeError, "missing argument 'alpha'", lambda x: membench.scale(x)),
        (TypeError, "missing argument 'x'", lambda x: membench.scale(alpha=2)),
        (TypeError, "unexpected keyword", lambda x: membench.scale(x, 2, beta=None)),
        (TypeError, "alpha must be a real number", lambda x: membench.scale(x, "2")),
        (TypeError, "alpha must be a real number", lambda x: membench.scale(x, None)),
        (TypeError, "must be a torch, CuPy", lambda x: membench.copy(x, [x])),
        (
            ValueError,
            "cos requires",
            lambda x: membench.rope(*[x.view(1, 1, 1, 2).requires_grad_()] * 4),
        ),
    ],
)
def test_a_bad_call_fails_as_it_does_uncompiled(kind, message, attempt):
    with pytest.raises(kind, match=message):
        torch.compile(attempt, backend="eager")(torch.ones(2))


@pytest.mark.gpu
def test_a_compiled_cuda_graph():
    compiled = torch.compile(chain, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x = torch.randn(1000, device="cuda", dtype=torch.float64)
        torch.testing.assert_close(compiled(x), in_torch(x))
