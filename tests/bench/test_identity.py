"""Calls of `measure` that do different work must not be taken for one case."""

import functools
import operator
import subprocess
import warnings
from functools import partial

import numpy
import pytest
import torch

import membench
from membench._bench.identity import work_of
from membench._check.arguments import Arguments
from support import python

X = numpy.ones((4, 4), "float32")


def work(function, *args):
    return work_of(Arguments(args or (X,)), [function])


def times(factor):
    return lambda x: x * factor


def with_global(factor):
    return eval("lambda x: x * factor", {"factor": factor})


class Head:
    def __init__(self, rows):
        self.rows = rows

    def __call__(self, x):
        return x[: self.rows]


def jitted(function):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(function, torch.ones(2))


def test_a_row_has_every_array_s_shape():
    weight = numpy.ones((256, 256), "float32")
    one, many = (membench.measure(numpy.matmul, weight[:n], weight, iterations=1) for n in (1, 64))
    assert one.shape == many.shape == (256, 256)
    assert (one.shapes, many.shapes) == (((1, 256), (256, 256)), ((64, 256), (256, 256)))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((lambda x: x + 1,), (lambda x: x - 1,)),
        ((lambda x: x + 1,), (lambda x: x + 2,)),
        ((lambda x: numpy.sin(x),), (lambda x: numpy.cos(x),)),
        ((times(2),), (times(numpy.int64(3)),)),
        ((times(X[0]),), (times(X),)),
        ((with_global(2),), (with_global(3),)),
        ((partial(numpy.sum, axis=0),), (partial(numpy.sum, axis=1),)),
        ((numpy.sum, X, 0), (numpy.sum, X, 1)),
        ((numpy.sum, X), (numpy.sum, X.T)),
        ((numpy.add, X, X[0]), (numpy.add, X, X[0].view("int32"))),
        ((torch.nn.Linear(4, 2),), (torch.nn.Linear(4, 3),)),
        ((torch.sin,), (torch.cos,)),
        ((times({"n": 1}),), (times({"n": 64}),)),
        ((times([X[0]]),), (times([X]),)),
        ((partial(numpy.tile, reps=[1]),), (partial(numpy.tile, reps=[8]),)),
        (
            (partial(numpy.asarray, dtype=X.dtype),),
            (partial(numpy.asarray, dtype=numpy.dtype(int)),),
        ),
        ((operator.getitem, X, slice(1)), (operator.getitem, X, slice(4))),
        ((operator.methodcaller("sum"),), (operator.methodcaller("sort"),)),
        ((numpy.sum, X, {"axis": 1}), (numpy.sum, X, {"keepdims": 1})),
        ((Head(1),), (Head(4),)),
        ((Head(1).__call__,), (Head(4).__call__,)),
        ((X.dot,), (X[0].dot,)),
        ((torch.nn.ParameterList([torch.ones(1)]),), (torch.nn.ParameterList([torch.ones(2)]),)),
        ((jitted(lambda x: x + 1),), (jitted(lambda x: x * x),)),
        ((functools.cache(lambda x: 1),), (functools.cache(lambda x: 2),)),
    ],
)
def test_different_work_has_different_digests(one, other):
    assert work(*one) == work(*one) != work(*other)


def test_stated_costs_tell_calls_apart_and_an_unread_global_does_not():
    one, other = (membench.measure(numpy.negative, X, bytes=n, iterations=1) for n in (64, 128))
    assert one.work != other.work
    assert len({work(eval("lambda x: x.mean()", {"mean": n})) for n in (1, 2)}) == 1


def test_the_digest_is_the_same_in_every_process():
    script = """
import functools, membench, numpy
x, seen = numpy.random.random(64), set("abc")
def f(x, address, key): return x * (key in {"a", "b"}) * len(seen)
print(membench.measure(functools.partial(f, key=object()), x, id(x) | 2**41, iterations=1).work)
"""
    one, other = (python("-c", script, env={"PYTHONHASHSEED": seed}).stdout for seed in "12")
    assert one == other
    assert len(one) == 13


def test_git_is_run_once_for_many_calls_and_again_after_a_commit(tmp_path, monkeypatch):
    def git(*words):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return run(["git", *who, *words], capture_output=True, text=True, check=True).stdout

    def state():
        found = membench.measure(numpy.negative, X, timer="warm", iterations=1).run
        return found["git_commit"], found["git_dirty"]

    run, started = subprocess.run, []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("membench._machine.checkout._FRESH_S", 10**9)
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: started.append(a) or run(*a, **k))
    git("init")
    assert state() == (None, None)
    (tmp_path / "file").write_text("one")
    git("add", "file"), git("commit", "-m", "first")
    assert state() == state() == state() == (git("rev-parse", "HEAD").strip(), False)
    assert len(started) == 2
    (tmp_path / "file").write_text("two")
    monkeypatch.setattr("membench._machine.checkout._FRESH_S", 1e-6)
    assert state()[1] is True


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_an_installed_package_s_cache_is_no_part_of_the_work(folder):
    names = {"cache": {}}
    exec(compile("def f(): return cache", f"/usr/lib/{folder}/library.py", "exec"), names)
    before = work_of(Arguments(()), [names["f"]])
    names["cache"]["key"] = 1
    assert work_of(Arguments(()), [names["f"]]) == before
