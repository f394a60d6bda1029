"""scripts/sanitize: its cases, as far as the host can take them, and its reading of the tool."""

import os
import re
import runpy
import sys
import time

import pytest

import sanitize_cases
from membench import DeviceError, _core
from membench._machine import devices as _devices
from support import ROOT

# Stands in for compute-sanitizer. RACECHECK is what its racecheck does.
_STAND_IN = f"""#!/bin/bash
echo "========= COMPUTE-SANITIZER"; echo "{sanitize_cases.CASE}the first"
[ "$PYTORCH_NO_CUDA_MEMORY_CACHING" = 1 ] || exit 9
finish() {{ echo "{sanitize_cases.DONE}"; echo "========= $1"; exit "$2"; }}
case "$1 ${{@: -1}}" in
*control) echo "========= $CONTROL"; finish "ERROR SUMMARY: 1 error" 1;;
*racecheck*) eval "$RACECHECK";;
esac
finish "ERROR SUMMARY: 0 errors" 0
"""


@pytest.mark.parametrize("part", sanitize_cases.PARTS)
def test_the_cases_pass_validation(part):
    ran = 0
    for _, launch in sanitize_cases.PARTS[part](-1):
        try:
            launch()
        except DeviceError as error:  # the last check of all
            assert "needs a CUDA GPU" in str(error)
        ran += 1
    assert ran


def test_every_variant_of_every_op_has_cases(monkeypatch):
    allocate = _core.allocate
    monkeypatch.setattr(_core, "allocate", lambda _, *rest: allocate(-1, *rest))
    monkeypatch.setattr(sanitize_cases, "operand", sanitize_cases.operand.__wrapped__)
    monkeypatch.setattr(_core, "set_bytes", lambda *_: None)
    parts = [part for name, part in sanitize_cases.PARTS.items() if name != "instruments"]
    labels = [label for part in parts for label, _ in part(0)]
    covered = {(label.split()[0], re.search(r"variant=(\w+)", label)[1]) for label in labels}
    table = _core.ALL_OPS
    assert covered == {(op, variant) for op in table for variant in table[op]["gpu_variants"]}


def test_every_kernel_is_in_the_namespace_that_is_checked():
    sources = [path.read_text() for path in ROOT.glob("kernels/**/*.cu*")]
    assert any("__global__" in source for source in sources)
    for source in sources:
        outside = re.sub(r"(?s)namespace mb\b.*?// namespace mb", "", source)
        assert "__global__" not in outside


@pytest.fixture
def sanitize(tmp_path, monkeypatch, capsys):
    (tmp_path / "compute-sanitizer").write_text(_STAND_IN)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CONTROL", "Invalid __global__ read of size 4 bytes")
    monkeypatch.setattr(_devices, "why_no_gpu", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["sanitize", f"--logs={tmp_path}", *words])
        status = runpy.run_path(str(ROOT / "scripts/sanitize"))["main"]()
        return status, "".join(capsys.readouterr())

    return run


def test_a_clean_run(sanitize, monkeypatch):
    monkeypatch.setenv("RACECHECK", "finish 'RACECHECK SUMMARY: 0 hazards displayed' 0")
    status, out = sanitize()
    assert (status, out.count(" ok\n")) == (0, 3 * len(sanitize_cases.PARTS) + 1)


@pytest.mark.parametrize(
    ("racecheck", "words"),
    [
        ("finish 'RACECHECK SUMMARY: 1 hazard displayed (0 errors, 1 warning)' 0", "1 warning"),
        (
            "echo '========= Race in mb::f'; echo '========= b'; finish 'SUMMARY: 2 errors' 1",
            "mb::f",
        ),
        ("echo 'MemoryError'; finish 'RACECHECK SUMMARY: 0 hazards displayed' 1", "MemoryError"),
        ("echo '========= RACECHECK SUMMARY: 0 hazards displayed'; exit 0", "did not finish"),
    ],
)
def test_anything_else_fails(sanitize, monkeypatch, racecheck, words):
    monkeypatch.setenv("RACECHECK", racecheck)
    status, out = sanitize("--part", "fused")
    assert (status, words in out, "1 of 4 runs failed" in out) == (1, True, True), out


def test_the_time_limit(sanitize, monkeypatch):
    monkeypatch.setenv("RACECHECK", "sleep 100")
    started = time.monotonic()
    status, out = sanitize("--seconds=2")
    assert (status, "out of time\n    last case: the first" in out) == (1, True)
    assert time.monotonic() - started < 50


def test_a_tool_that_checks_nothing_fails(sanitize, monkeypatch):
    monkeypatch.setenv("CONTROL", "")
    status, out = sanitize()
    assert (status, "the planted overrun went unseen" in out) == (1, True)


def test_with_no_gpu(sanitize, monkeypatch):
    monkeypatch.setattr(_devices, "why_no_gpu", lambda: "no driver")
    assert sanitize() == (3, "scripts/sanitize: error: no driver\n")
