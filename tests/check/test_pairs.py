"""Walking two arrays bit for bit."""

import math

import numpy
import pytest
import torch

import membench
from membench._check.arrays import locate
from membench._check.pairs import Task, Walker
from membench._machine.devices import HOST


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("offset", "stride"), [(4, 16), (0, 12)])
def test_sides_that_are_aligned_differently(offset, stride, order):
    dense = numpy.arange(200, dtype="float32").view("complex64")
    spaced = numpy.ndarray(100, "complex64", bytearray(b"\xff" * 1604), offset, (stride,))
    spaced[:] = dense
    walker, sides = Walker((HOST, 0)), [locate(dense), locate(spaced)][::order]
    assert walker.identical(*sides)
    spaced[-1] += 1j
    assert not walker.identical(*sides)


@pytest.mark.parametrize("task", [Task.MATCH, Task.MOVE])
@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("int64", "int16")])
def test_bits_of_no_one_width_are_refused(task, dtypes):
    sides = [locate(numpy.zeros(5, dtype)) for dtype in dtypes]
    with pytest.raises(ValueError, match="integers of one type"):
        Walker((HOST, 0)).walk(task, *sides)


@pytest.mark.parametrize(("dtype", "offset"), [("S12", 2), ("S16", 4), ("U4", 4)])
def test_text_is_judged_wherever_it_lies(dtype, offset):
    text = numpy.arange(8).astype(dtype)
    same, other = (numpy.ndarray(8, dtype, bytearray(200), offset) for _ in range(2))
    same[:] = other[:] = text
    other[-1] = "70"
    candidates = {"text": lambda: text, "same": lambda: same, "other": lambda: other}
    results = membench.compare(candidates, iterations=3)
    assert [results[name].correctness.passed for name in ("same", "other")] == [True, False]


@pytest.mark.parametrize("axes", range(1, 11))
def test_any_number_of_axes_that_cannot_be_merged(device, axes):
    inside = (slice(2),) * axes
    got, expected, spread = (torch.zeros([3] * axes, device=device) for _ in range(3))
    expected[inside] = torch.arange(1.0, 2**axes + 1, device=device).view([2] * axes)
    sides = [locate(whole[inside]) for whole in (got, expected, spread)]
    walker = Walker((sides[0].device, 0))
    walker.walk(Task.BEND, *sides[:2], gain=0.5, atol=math.inf)
    walker.walk(Task.SPREAD, *sides, gain=1)
    assert torch.equal(got, expected / 2)
    assert torch.equal(spread, expected / 2)
    assert [walker.walk(Task.COMPARE, *sides, gain=g).wrong for g in (1, 0.9)] == [0, 2**axes]
