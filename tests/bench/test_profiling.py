import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

import fake_ncu
from membench import load
from membench._analysis.verdict import judge
from membench._bench import profiling
from membench._cli.main import benchmark_memory, membench
from membench._record.row import Row
from membench._workloads.problem import Case
from support import json_lines

QUICK = ["--device=cpu", "--numel=250000", "--timer=warm", "--iterations=3", "--with-profiling"]
OURS = ["--op", "copy", "--backend", "membench"]


@pytest.fixture(scope="module")
def ncu_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ncu")
    fake_ncu.install(folder)
    return folder


@pytest.fixture
def ncu(ncu_folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{ncu_folder}:{os.environ['PATH']}")
    return lambda **settings: monkeypatch.setenv("FAKE_NCU", json.dumps(settings))


def test_counters_join_their_own_rows_under_every_timer(ncu, tmp_path, capsys):
    ncu(kernels=[1, 0, 2, 1])
    path = tmp_path / "100% new" / "run.jsonl"
    chosen = ["--op", "copy,dot", "--backend", "membench,numpy", "--timer", "call"]
    assert benchmark_memory([*chosen, *QUICK, "--output", str(path)]) == 0
    results = load(path)
    assert len(results) == 8
    counts = {"membench:copy": 1, "numpy:copy": 0, "membench:dot": 2, "numpy:dot": 1}
    assert all(len(r.profile["kernels"]) == counts[r.name] and r.p50_ms for r in results)
    profiles = {result.name: result.profile for result in results}
    assert profiles["numpy:copy"]["dram_bytes"] is None
    two = profiles["membench:dot"]
    assert (two["duration_us"], two["dram_bytes"], two["flops"]) == (4, 4_000_000, 1_000_000)
    assert two["dram_pct"] == pytest.approx((90 * 1 + 30 * 3) / 4)
    cited = "DRAM moved 1.00x the compulsory bytes, DRAM at 90% of peak, occupancy 80%"
    assert cited in results[0].finding["reason"]
    assert "no kernel" in capsys.readouterr().out

    assert (
        membench(["explain", str(path.parent / results[0].run["profiling"]["export"]), "--json"])
        == 0
    )
    assert len(json_lines(capsys.readouterr().out)) == 4


def test_a_brief_profile_is_of_ours_and_the_baseline_at_one_size(ncu, capsys):
    ncu()
    chosen = "--op copy dot --numel 3K 1K 2K --timer warm --iterations 2 --device cpu --json"
    assert benchmark_memory([*chosen.split(), "--with-brief-profiling"]) == 0
    results = [row["result"] for row in json_lines(capsys.readouterr().out)]
    assert len(results) == 18
    assert [(r["name"], r["shape"]) for r in results if r["profile"]] == [
        (f"{backend}:{op}", [2048]) for op in ("copy", "dot") for backend in ("membench", "torch")
    ]


@pytest.mark.parametrize(
    ("settings", "words", "counted"),
    [
        ({"fault": "permission"}, "NVreg_RestrictProfilingToAdminUsers=0", False),
        ({"fault": "garbage"}, "no launches found", False),
        ({"fault": "hang"}, "did not finish in time", False),
        ({"fault": "crash"}, "status 9: LaunchFailed", True),
        ({"kernels": [0]}, "saw no kernel", False),
        (None, "install Nsight Compute", False),
    ],
)
def test_the_timings_outlive_the_profiler(
    ncu, monkeypatch, capsys, tmp_path, settings, words, counted
):
    if settings is None:
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    else:
        ncu(**settings)
    if settings == {"fault": "hang"}:
        monkeypatch.setattr(profiling, "SECONDS_A_CASE", 0.3)
    assert membench(["bench", "primitives", *OURS, *QUICK, "--json"]) == 3
    out, err = capsys.readouterr()
    (row,) = json_lines(out)
    assert row["result"]["p50_ms"] > 0
    assert bool(row["result"]["profile"]) == counted
    assert words in err.splitlines()[-1]
    assert words in row["run"]["profiling"]["failure"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_the_profiler_ends_with_a_run_that_is_terminated(ncu, tmp_path, how):
    (pid_file := tmp_path / "pid").touch()
    ncu(fault="hang", pid_file=str(pid_file))
    command = [sys.executable, "-m", "membench", "bench", "primitives", *OURS, *QUICK]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(how, signal.SIG_DFL)) as run:
        while not pid_file.read_text() and run.poll() is None:
            time.sleep(0.05)
        run.send_signal(how)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)


def test_profiling_leaves_no_signal_handler_behind(ncu):
    ncu(fault="permission")
    assert membench(["bench", "primitives", *OURS, *QUICK]) == 3
    assert signal.getsignal(signal.SIGTERM) is not signal.default_int_handler


def test_a_case_with_too_many_launches_starts_no_profiler(ncu, monkeypatch, capsys):
    ncu(fault="permission")
    monkeypatch.setattr(Case, "is_profiled", lambda *_: False)
    assert membench(["bench", "primitives", *OURS, *QUICK, "--json"]) == 0
    assert not json_lines(capsys.readouterr().out)[0]["result"]["profile"]


@pytest.mark.parametrize(
    ("profile", "step"),
    [
        (None, "profile first"),
        ({"dram_bytes": "lots"}, "profile first"),
        ({"dram_bytes": 2000, "dram_pct": 90}, "move fewer bytes"),
        ({"dram_bytes": 1000, "dram_pct": 90}, "fusion next"),
        ({"dram_bytes": 1000, "dram_pct": 40, "bound": "latency"}, "hide latency"),
    ],
)
def test_a_verdict_does_not_ask_for_the_profile_that_it_has(profile, step):
    names = {"name": "membench:copy", "op": "copy", "backend": "membench", "device": "cuda:0"}
    slow = Row(**names, timer="steady", p50_ms=1, pin_pct=40, bytes_moved=1000, profile=profile)
    assert judge([slow]).next_step == step


def test_a_compute_bound_kernel_is_not_told_to_move_fewer_bytes():
    names = {"name": "membench:matmul", "op": "matmul", "backend": "membench", "device": "cuda:0"}
    figures = {"p50_ms": 1, "bytes_moved": 1000, "tflops": 400, "tensor_pct": 40}
    profile = {"dram_bytes": 3000, "dram_pct": 20, "sm_pct": 45}
    finding = judge([Row(**names, **figures, timer="steady", bound="compute", profile=profile)])
    assert (finding.next_step, "SMs at 45% of peak" in finding.reason) == ("tune the kernel", True)


@pytest.mark.gpu
@pytest.mark.parametrize("flag", ["--with-profiling", "--with-brief-profiling"])
def test_real_counters_agree_with_the_compulsory_bytes(capsys, flag):
    if not shutil.which("ncu"):
        pytest.skip("needs ncu on PATH")
    chosen = "--op dot --numel 64M --backend membench,torch --variant two_pass --iterations 5"
    assert benchmark_memory([*chosen.split(), flag, "--json"]) == 0
    ours, torch = (row["result"] for row in json_lines(capsys.readouterr().out))
    assert len(ours["profile"]["kernels"]) == 2
    for result in (ours, torch):
        read = result["profile"]["dram_read_bytes"]
        assert read == pytest.approx(result["bytes_moved"], rel=0.05)
        assert None not in result["profile"].values()
