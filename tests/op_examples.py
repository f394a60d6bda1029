"""One small call of every op, with what torch makes of it, for tests that treat all ops alike."""

import pytest
import torch
from torch.nn import functional

import membench
import references
from membench import _core
from support import ALPHA, OPS, TORCH

ROWS, HEADS = (33, 200), 2
_TRAINING = {
    "layer_norm": [ROWS, (200,), (200,)],
    "rms_norm": [ROWS, (200,)],
    "add_layer_norm": [ROWS, ROWS, (200,), (200,)],
    "add_rms_norm": [ROWS, ROWS, (200,)],
    "softmax": [(2, 20_000)],  # wide enough for a cluster
    "bias_gelu": [ROWS, (200,)],
    "swiglu": [ROWS, ROWS],
    "geglu": [ROWS, ROWS],
    "rope": [(2, 3, 9, 16), (2, 3, 9, 16), (1, 9, 16), (1, 9, 16)],
    "cross_entropy": [ROWS, ROWS[:1]],
}
EXAMPLES = {  # the inputs' shapes, and the reference
    **{op: ([(40_001,)] * _core.OPS[op]["input_count"], TORCH[op]) for op in OPS},
    **{op: (shapes, getattr(references, op)) for op, shapes in _TRAINING.items()},
    "transpose": ([ROWS], lambda x: x.movedim(-1, 0)),
    "matmul": ([(136, 200), (200, 264), (264,)], lambda a, b, bias: a @ b + bias),
    "qkv": (
        [(2, 48, 128), (384, 128)],
        lambda x, weight: (x @ weight.T).view(-1, 48, 3, HEADS, 64).permute(2, 0, 3, 1, 4),
    ),
    "attention": ([(2, HEADS, 150, 64)] * 3, functional.scaled_dot_product_attention),
}
EVERY_OP = [
    *(pytest.param("cpu", op) for op in OPS),
    *(pytest.param("cuda", op, marks=pytest.mark.gpu) for op in EXAMPLES),
]


def inputs_of(op, device, seed=0):
    generator = torch.Generator().manual_seed(seed)
    dtype = torch.float16 if op in _core.PRODUCT_OPS else torch.float32
    inputs = [
        torch.randn(shape, generator=generator).to(device, dtype) for shape in EXAMPLES[op][0]
    ]
    return [inputs[0], (9 * inputs[1].abs()).long()] if op == "cross_entropy" else inputs


def settings_of(op):
    if op in OPS and _core.OPS[op]["takes_alpha"]:
        return {"alpha": ALPHA}
    return {"heads": HEADS} if op == "qkv" else {}


def _stacked(result):
    return torch.stack(result) if isinstance(result, tuple) else result


def call(op, inputs, home=membench, **options):
    return _stacked(getattr(home, op)(*inputs, **settings_of(op), **options))


def expected_of(op, inputs):
    return _stacked(
        EXAMPLES[op][1](*(x.cpu().double() if x.is_floating_point() else x.cpu() for x in inputs))
    )


def assert_right(got, expected):
    error = (got.cpu().double() - expected).abs().max()
    assert got.shape == expected.shape
    assert error <= (4e-3 if got.dtype == torch.float16 else 1e-4) * expected.abs().max()
