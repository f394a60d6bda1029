"""What the tests of attention's kernels share: operands, dropout's mask, and limits of error."""

import math

import numpy
import pytest
import torch

from products import assert_none, has_hopper_code, randn


def operands(batch, heads, queries, keys, dim, dtype=torch.bfloat16, key_heads=None):
    q = randn(batch, heads, queries, dim, dtype=dtype)
    return [q, *(randn(batch, key_heads or heads, keys, dim, dtype=dtype) for _ in "kv")]


def for_each_query_head(x, q):
    return x.repeat_interleave(q.shape[1] // x.shape[1], 1)


def sizes(x):
    """The largest value, and the root mean square."""
    return torch.stack([x.abs().max(), x.square().mean().sqrt()])


def assert_within(limits, got, exact, case):
    error = got - exact
    assert_none(~(error.abs() <= limits[0]), f"{case}, with room for {limits[0]:.3g}")
    assert sizes(error)[1] <= limits[1], f"{case}: the root mean square error is too large"


def philox(counter, key, rounds=7):
    """Philox4x32, on arrays of 32-bit words."""
    a, b, c, d = (numpy.asarray(word, numpy.uint64) for word in counter)
    for step in range(rounds):
        low, high = (key[0] + step * 0x9E3779B9) % 2**32, (key[1] + step * 0xBB67AE85) % 2**32
        left, right = a * numpy.uint64(0xD2511F53), c * numpy.uint64(0xCD9E8D57)
        a, b, c, d = right >> 32 ^ b ^ low, right % 2**32, left >> 32 ^ d ^ high, left % 2**32
    return numpy.stack(numpy.broadcast_arrays(a, b, c, d))


def dropout_factors(batch, heads, queries, keys, dropout, seed, replay=0):
    """What each weight is multiplied by, from the documented rule."""
    n, i, j = numpy.ogrid[: batch * heads, :queries, :keys]
    words = philox((numpy.arange(keys // 32 * 4 + 4), i, n, replay), (seed % 2**32, seed >> 32))
    word = words[j % 32 // 8, n, i, j // 32 * 4 + j % 8 // 2].astype(numpy.int64)
    kept = (word >> 16 * (j % 2)) % 2**16 >= min(round(dropout * 2**16), 2**16 - 1)
    factors = torch.as_tensor(kept, device="cuda").double() / (1 - dropout)
    return factors.view(batch, heads, queries, keys)


def require(variant):
    if variant == "wgmma" and not has_hopper_code():
        pytest.skip("needs Hopper code")
    torch.manual_seed(0)


def ranges(*pairs):
    return torch.tensor(pairs, dtype=torch.int32, device="cuda")


def spoilt(x, key_range):
    """With NaN outside the range."""
    keys, (first, end) = torch.arange(x.shape[2], device=x.device), key_range.T[..., None]
    return x.masked_fill(((keys < first) | (keys >= end))[:, None, :, None], math.nan)


def assert_as_near_as(rival, got, exact, case):
    """At most twice the rival's error. On a few values it can be lucky, so nothing finer than the
    last place is asked for."""
    assert (got.shape, got.dtype) == (rival.shape, rival.dtype), case
    floor = torch.finfo(got.dtype).eps * sizes(exact) * exact.new_tensor([1, 0.5]) + 1e-5
    assert_within(torch.fmax(2 * sizes(rival - exact), floor).tolist(), got, exact, case)
