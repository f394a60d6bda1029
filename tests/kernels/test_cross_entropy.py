import math

import numpy
import pytest
import torch

import membench
import references
from membench import _core
from training import NARROW, draw, faults, step

gpu = pytest.mark.gpu
BF16 = torch.bfloat16
OP = "cross_entropy"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def operands(rows, classes, dtype=BF16, offset=0):
    """The first and last classes are among the targets, and some are ignored."""
    target = torch.randint(classes, (rows,), device="cuda")
    target[:2], target[2::7], target[3] = classes - 1, -100, 0
    return draw(rows, classes, dtype=dtype, offset=offset).mul_(3), target


@gpu
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_plan(dtype, reduction, smoothing):
    found = []
    for classes in (2, 10, 1000, 4096, 16_392, 32_000, 50_257, 128_256, 2**21 + 1):
        inputs = operands(max(9, 100_000 // classes), classes, dtype, offset=int(classes == 4096))
        found += faults(OP, *inputs, reduction=reduction, label_smoothing=smoothing)
    assert not found


@gpu
@pytest.mark.parametrize("classes", [10, 50_257])
@pytest.mark.parametrize("kind", [torch.int64, torch.int32], ids=str)
def test_shifted_labels_and_a_padded_vocabulary(classes, kind):
    logits = draw(3, 9, classes + 47, dtype=BF16)[:, :-1, :classes]
    labels = torch.randint(5, (3, 9), device="cuda", dtype=kind)[:, 1:]
    assert not faults(OP, logits, labels, ignore_index=2) + faults(OP, logits[0, 0], labels[0, 0])
    assert not faults(
        OP, logits, labels, reduction="none", grads=[draw(1, 8, dtype=torch.float32).expand(3, 8)]
    )


@gpu
@pytest.mark.parametrize("rows", [0, 4])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_no_target_that_counts(reduction, rows):
    inputs = draw(rows, 100, dtype=BF16), torch.full((rows,), -100, device="cuda")
    ours, torchs = (
        step(f, inputs, None, reduction=reduction)
        for f in (membench.cross_entropy, references.cross_entropy)
    )
    torch.testing.assert_close(ours, torchs, equal_nan=True)


@gpu
@pytest.mark.parametrize("classes", [10, 128_256])
def test_a_target_that_is_no_class_gives_nan(classes):
    target = torch.tensor([1, classes, -1, 2**40, -(2**63)], device="cuda")
    losses, grad = step(
        membench.cross_entropy, [draw(5, classes, dtype=BF16), target], None, reduction="none"
    )
    assert losses.isnan().tolist() == grad.isnan().all(1).tolist() == [False, *[True] * 4]


@gpu
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_masked_classes_large_logits_and_a_scaled_loss(dtype):
    logits, target = operands(9, 70_000, dtype)
    assert not faults(OP, logits + 1e4, target, label_smoothing=0.1)
    logits[:, 1000:], target = -math.inf, target % 1000
    assert not faults(OP, logits, target, grads=[torch.tensor(2.0**16, device="cuda")])


@gpu
@pytest.mark.alone
def test_over_2_31_logits():
    logits = torch.zeros(2**15 + 1, 2**16, dtype=BF16, device="cuda")
    logits[-1, -1] = math.log(2**16)
    target = torch.full((len(logits),), 2**16 - 1, device="cuda")
    grads = [torch.ones(len(logits), device="cuda")]
    found = step(membench.cross_entropy, [logits, target], grads, reduction="none")
    last = step(
        references.cross_entropy, [logits[-2:], target[-2:]], [grads[0][:2]], reduction="none"
    )
    torch.testing.assert_close([x[-2:] for x in found], last, rtol=2**-7, atol=0)


def head(tokens, classes, width, dtype, device="cuda"):
    x, weight = (draw(n, width, dtype=dtype, device=device) for n in (tokens, classes))
    target = torch.randint(classes, (tokens,), device=device)
    return (
        x,
        weight / width**0.5,
        target.masked_fill(torch.arange(tokens, device=device) % 5 == 1, -100),
    )


@gpu
@pytest.mark.parametrize(
    "options", [{}, {"reduction": "none"}, {"reduction": "sum", "label_smoothing": 0.1}], ids=str
)
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_linear_loss(dtype, options):
    sizes = [(7, 10, 8), (1001, 5003, 72), (2048, 32_000, 128)]
    assert not [f for size in sizes for f in faults(f"linear_{OP}", *head(*size, dtype), **options)]


@gpu
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_linear_loss_in_many_chunks(dtype, monkeypatch):
    monkeypatch.setattr("membench._torch.operators.linear_loss._CHUNK_BYTES", 1)
    assert not faults(f"linear_{OP}", *head(4001, 100, 32, dtype))


@gpu
@pytest.mark.parametrize("dtype", NARROW[1:], ids=str)
def test_a_large_weight_s_gradient_is_summed_in_its_own_dtype(dtype, monkeypatch):
    """Its four roundings keep the errors within twice torch's as a whole, but not each one."""
    monkeypatch.setattr("membench._torch.operators.linear_loss._WIDE_BYTES", 0)
    x, weight, target = head(2048, 32_000, 128, dtype)
    exact = step(references.linear_cross_entropy, [x.double(), weight.double(), target], None)[-1]
    ours, torchs = (
        step(home.linear_cross_entropy, [x, weight, target], None)[-1] - exact
        for home in (membench, references)
    )
    assert ours.norm() <= 2 * torchs.norm()


@gpu
@pytest.mark.alone
@pytest.mark.parametrize(("tokens", "classes", "width"), [(4096, 128_256, 256), (4096, 2**21, 8)])
def test_a_linear_loss_never_holds_all_the_logits(tokens, classes, width):
    inputs = head(tokens, classes, width, BF16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(membench.linear_cross_entropy, inputs, None)
    assert torch.cuda.max_memory_allocated() - before < min(tokens * classes, 2**30)


def test_its_outputs_and_cost():
    logits, target = ((3, 5, 10), "bfloat16"), ((3, 5), "int64")
    found = [_core.describe(OP, logits, target, reduction=way) for way in ("mean", "none")]
    assert [(one["outputs"], one["bytes"]) for one in found] == [
        ([((), "float32")], 300 + 120 + 4),
        ([((3, 5), "float32")], 300 + 120 + 60),
    ]


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "classes on its last axis", lambda x, t: (x.T.copy(), t)),
        (ValueError, "there are no classes", lambda x, t: (x[:, :0], t)),
        (TypeError, "target has dtype float32", lambda x, t: (x, x[:, 0].copy())),
        (TypeError, "float64", lambda x, t: (x.astype("float64"), t)),
        (TypeError, "ignore_index must be an integer", lambda x, t: (x, t, None)),
        (ValueError, "ignore_index must be an int64", lambda x, t: (x, t, 2**63)),
        (ValueError, "'mean', 'sum' or 'none', not 'all'", lambda x, t: (x, t, 0, "all")),
        (ValueError, r"in \[0, 1\]", lambda x, t: (x, t, 0, "sum", 1.5)),
        (ValueError, "out has shape", lambda x, t: (x, t, 0, "none", 0, x[0])),
        (membench.DeviceError, "needs a CUDA GPU", lambda x, t: (x, t)),
    ],
)
def test_refused_before_any_launch(error, message, arguments):
    with pytest.raises(error, match=message):
        membench.cross_entropy(*arguments(numpy.ones((4, 8), "float32"), numpy.arange(4)))
