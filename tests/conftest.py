import fcntl
import os
import shlex
import signal
import sys

import pytest
from hypothesis import settings

from membench._machine.devices import why_no_gpu

pytest_plugins = ["pytester"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

PYTHON_PROGRAMS = {
    "python": "",
    "python3": "",
    "pytest": "-m pytest",
    "torchrun": "-m torch.distributed.run",
    "membench": "-m membench",
    "benchmark-memory": "-m membench bench primitives",
}


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests, not skip them")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        if item.config.getoption("--require-gpu"):
            pytest.fail(f"--require-gpu, but {reason}", pytrace=False)
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell starts background jobs with SIGINT ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def programs_use_this_python(tmp_path_factory):
    """Its own folder may be off the PATH, and may hold no `python` or none of the scripts."""
    folder = tmp_path_factory.mktemp("programs")
    for name, words in PYTHON_PROGRAMS.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n')
        (folder / name).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(folder), prepend=os.pathsep)
        patch.delenv("PYTHON", raising=False)  # scripts/benchmark would prefer it
        yield


@pytest.fixture(autouse=True)
def no_remembered_ceilings(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def parallel_workers_take_turns(request, tmp_path_factory):
    with (tmp_path_factory.getbasetemp().parent / "gpu.lock").open("w") as lock:
        if request.node.get_closest_marker("gpu"):
            is_alone = request.node.get_closest_marker("alone")
            fcntl.flock(lock, fcntl.LOCK_EX if is_alone else fcntl.LOCK_SH)
        yield


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], scope="session")
def device(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def gpu_memory_is_given_back():
    yield
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
