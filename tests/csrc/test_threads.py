"""Every op from eight threads at once, each on its own stream."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch

from membench import _core
from membench.optim import Adam
from op_examples import EVERY_OP, EXAMPLES, assert_right, call, expected_of, inputs_of

THREADS, CALLS = 8, 25


def at_once(work, device):
    """Gives `work(thread)` of each thread. They start together, after what is already queued."""
    streams = [torch.cuda.Stream() if device == "cuda" else None for _ in range(THREADS)]
    barrier = Barrier(THREADS, timeout=60)

    def on_own_stream(thread):
        barrier.wait()
        if device == "cpu":
            return work(thread)
        with torch.cuda.stream(streams[thread]):
            torch.cuda._sleep(5_000_000)  # so that the streams fill up, then run side by side
            answer = work(thread)
        streams[thread].synchronize()
        return answer

    if device == "cuda":
        torch.cuda.synchronize()
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(on_own_stream, range(THREADS)))


def test_every_op_has_an_example():
    assert {*EXAMPLES, "adam"} == {op for op in _core.ALL_OPS if op[0] != "_"}


@pytest.mark.parametrize(("device", "op"), EVERY_OP)
def test_each_thread_gets_its_own_result(device, op):
    inputs = [inputs_of(op, device, seed) for seed in range(THREADS)]
    results = at_once(lambda thread: [call(op, inputs[thread]) for _ in range(CALLS)], device)
    for own, (first, *rest) in zip(inputs, results, strict=True):
        assert_right(first, expected_of(op, own))
        assert all(torch.equal(first, other) for other in rest)


@pytest.mark.gpu
def test_each_thread_steps_its_own_optimizer():
    def train(kind, seed, device):
        param, grad = inputs_of("vector_add", device, seed)
        param.grad = grad
        optimizer = kind([param], lr=0.01)
        for _ in range(CALLS):
            optimizer.step()
        return param

    expected = [train(torch.optim.Adam, seed, "cpu") for seed in range(THREADS)]
    trained = at_once(lambda thread: train(Adam, thread, "cuda"), "cuda")
    for got, wanted in zip(trained, expected, strict=True):
        assert_right(got, wanted.double())
