"""`torch.ops.membench`: registration, shapes under tracing, and autocast."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad

import membench
from membench import _core
from membench._torch.operators.gradients import DIFFERENTIABLE
from membench._torch.operators.row import ROWS
from op_examples import EXAMPLES, assert_right, call, expected_of, inputs_of, settings_of
from support import python

OPERATORS = torch.ops.membench


@pytest.mark.parametrize("op", EXAMPLES)
def test_opcheck(op, device, stand_ins):
    inputs = [
        x.requires_grad_(name in DIFFERENTIABLE[op])
        for name, x in zip(ROWS[op].inputs, inputs_of(op, device), strict=False)
    ]
    torch.library.opcheck(getattr(OPERATORS, op).default, inputs, settings_of(op))
    assert_right(call(op, inputs, OPERATORS), expected_of(op, inputs))


def test_opcheck_of_a_call_with_out(device):
    a, b = inputs_of("triad", device)
    torch.library.opcheck(OPERATORS._triad_into.default, ([torch.empty_like(a)], a, b, 2.0))


@pytest.mark.parametrize("op", EXAMPLES)
def test_traced_shapes_are_those_of_the_table(op):
    inputs = [
        x.to("meta", torch.bfloat16 if x.is_floating_point() else None)
        for x in inputs_of(op, "cpu")
    ]
    specs = [(tuple(x.shape), str(x.dtype).removeprefix("torch.")) for x in inputs]
    results = torch.utils._pytree.tree_leaves(getattr(OPERATORS, op)(*inputs, **settings_of(op)))
    found = [(x.shape, str(x.dtype).removeprefix("torch.")) for x in results]
    assert found == _core.describe(op, *specs, **settings_of(op))["outputs"]


@pytest.mark.parametrize(
    ("kind", "message", "attempt"),
    [
        (ValueError, r"b has shape \(4,\)", lambda x: OPERATORS.vector_add(x, x[0])),
        (TypeError, "weight has dtype float16", lambda x: OPERATORS.rms_norm(x, x[0].half())),
        (TypeError, "int64", lambda x: OPERATORS.copy(x.long())),
        (ValueError, "unknown variant", lambda x: OPERATORS.copy(x, variant="quick")),
        (ValueError, "eps must be", lambda x: OPERATORS.layer_norm(x, eps=-1.0)),
        (TypeError, "missing argument 'heads'", lambda x: OPERATORS.qkv(x[None], x)),
    ],
)
@pytest.mark.parametrize("where", ["cpu", "meta"])
def test_a_bad_call_is_refused_when_it_is_traced_too(kind, message, attempt, where):
    with pytest.raises(kind, match=message):
        attempt(torch.ones(4, 4, device=where))


def test_devices_must_agree_when_there_is_no_data_too():
    with pytest.raises(ValueError, match="b is on device meta but a is on cpu"):
        membench.vector_add(torch.ones(2, requires_grad=True), torch.ones(2, device="meta"))


def test_an_op_with_no_host_kernel_says_so():
    with pytest.raises(membench.DeviceError, match="needs a CUDA GPU"):
        OPERATORS.softmax(torch.ones(4))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tangent_is_never_dropped(device):
    x = torch.ones(4, device=device)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="b has a forward-mode tangent"):
        OPERATORS.dot(x, forward_ad.make_dual(x.clone(), x))
    with pytest.raises(ValueError, match="x has a forward-mode tangent"):
        torch.func.jvp(OPERATORS.copy, (x,), (x,))


def test_a_missing_backward_pass_is_named(device, stand_ins):
    q, k, cos, sin = inputs_of("rope", device)
    result = OPERATORS.rope(q, k, cos.requires_grad_(), sin)
    with pytest.raises(NotImplementedError, match="rope has no gradient for cos"):
        result[0].sum().backward()
    with pytest.raises(ValueError, match="cos requires grad, and rope has no backward pass"):
        membench.rope(q, k, cos, sin)


BF16, F32, F64 = torch.bfloat16, torch.float32, torch.float64


@pytest.mark.parametrize(
    ("op", "given", "expected"),
    [
        ("matmul", [F32, F32, F32], BF16),
        ("qkv", [BF16, F32], BF16),
        ("attention", [F32, BF16, BF16], BF16),
        ("layer_norm", [BF16, BF16, BF16], F32),
        ("softmax", [BF16], F32),
        ("rms_norm", [BF16, BF16], BF16),
        ("bias_gelu", [BF16, F32], F32),
        ("vector_add", [BF16, F32], F32),
        ("scale", [F32], F32),
        ("scale", [F64], F64),
    ],
)
def test_autocast(op, given, expected, device, stand_ins):
    inputs = [x.to(dtype) for x, dtype in zip(inputs_of(op, device), given, strict=True)]
    with torch.autocast(device, BF16):
        result = call(op, inputs, OPERATORS)
    assert result.dtype == expected
    assert torch.equal(result, call(op, [x.to(expected) for x in inputs], OPERATORS))


def test_a_gradient_passes_through_the_cast(device):
    a = torch.ones(4, device=device, dtype=BF16, requires_grad=True)
    with torch.autocast(device, BF16):
        OPERATORS.dot(a, torch.arange(4.0, device=device)).backward()
    assert (a.grad.dtype, a.grad.tolist()) == (BF16, [0, 1, 2, 3])


def test_a_function_keeps_its_dtype_under_autocast(device, stand_ins):
    inputs = [x.float() for x in inputs_of("matmul", device)]
    compiled = torch.compile(lambda *xs: membench.matmul(*xs), backend="aot_eager", fullgraph=True)
    with torch.autocast(device, BF16):
        assert_right(compiled(*inputs), expected_of("matmul", inputs))
        with FakeTensorMode() as mode:
            assert membench.matmul(*map(mode.from_tensor, inputs)).dtype == F32


_COMPILES = """
import sys
{}
print(torch.ops.membench.scale(torch.ones(1), 2).item(), "torch._dynamo" in sys.modules)
twice = torch.compile(lambda x: scale(x, 2), backend="eager", fullgraph=True)
print(twice(torch.ones(1)).item())
"""


@pytest.mark.parametrize(
    ("imports", "has_dynamo"),
    [
        ("from membench import scale; import torch", False),
        ("import torch._dynamo; from membench import scale", True),
    ],
)
def test_either_order_of_imports(imports, has_dynamo):
    done = python("-c", _COMPILES.format(imports))
    assert done.stdout.split() == ["2.0", str(has_dynamo), "2.0"], done.stderr
