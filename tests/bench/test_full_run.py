import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest

from membench import _core, load
from membench._base.errors import Unavailable
from membench._bench import full_run
from membench._cli import bench, main
from membench._cli import full_run as command
from membench._show import time_left
from membench._show.terminal import Progress, Terminal
from rows import row, text_of

SCRIPT = Path(__file__).parents[2] / "scripts" / "benchmark"
_ENDINGS = {
    "exception": ZeroDivisionError,
    "device error": _core.DeviceError("an illegal memory access"),
    "full disk": OSError(28, "No space left on device"),
    "unavailable": Unavailable("it needs a GPU"),
    "interrupted": KeyboardInterrupt,
}


def play(words, listener):
    """Runs in the worker, in place of a command. ends.json says how each one ends."""
    name = words[words[0] == "bench"]
    with Path("started").open("a") as started:
        print(json.dumps([name, os.getpid(), words]), file=started)
    if name == "report":
        return main.membench([*words[:-1], "report.md"]) or Path(words[-1]).touch() or 0
    ending, rows = json.loads(Path("ends.json").read_text()).get(name, (0, [row(op=name)]))

    @click.command()
    def step():
        Path(words[-1]).parent.mkdir()
        Path(words[-1]).write_text(text_of(*rows))
        if ending == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if ending in _ENDINGS:
            raise _ENDINGS[ending]
        return ending

    return main.run(step, "membench", [], listener)


@pytest.fixture
def script(tmp_path, monkeypatch):
    """With three suites, which `play` stands in for."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench.bench, "commands", {name: click.Command(name) for name in "abc"})
    monkeypatch.setattr(command, "_execute", play)

    def run(*flags, **ends):
        Path("ends.json").write_text(json.dumps(ends))
        Path("started").write_text("")
        arguments = ["--run-id", "x", "--device", "cpu", "--quick", *flags]
        status = main.run(command.full_run, "benchmark", arguments)
        run.steps = [json.loads(line) for line in Path("started").read_text().splitlines()]
        Path("ends.json").unlink(), Path("started").unlink()
        return status, [name for name, *_ in run.steps]

    return run


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_it_finishes_what_is_missing_and_then_leaves_the_run_alone(script, capsys):
    assert script(b=("interrupted", [row(op="half")])) == (130, ["a", "b"])
    assert script("--with-profiling") == (2, [])
    assert script() == (0, ["b", "c", "sweep", "report"])
    assert [result.op for result in load("runs/x/b.jsonl")] == ["b"]
    finished = contents("runs")
    assert script() == (2, [])
    assert "is a finished run" in capsys.readouterr().err
    assert contents("runs") == finished


@pytest.mark.parametrize("crash", ["killed", "exception", "device error", "full disk"])
def test_a_crash_costs_one_step(script, crash):
    assert script(a=(crash, [row()]), c=(1, [row(passed=False)])) == (
        3,
        ["a", "b", "c", "sweep"],
    )
    assert script() == (1, ["a", "report"])


def test_a_crash_before_any_row_is_no_suite_left_out(script):
    assert script(b=("device error", [])) == (3, ["a", "b", "c", "sweep"])
    assert not Path("runs/x/report.html").exists()


def test_one_worker_serves_until_a_step_goes_badly(script):
    script(b=(1, [row(passed=False)]))
    a, b, c, sweep, report = (pid for _, pid, _ in script.steps)
    assert os.getpid() != a == b != c == sweep == report


@pytest.mark.parametrize(
    ("flag", "passed_on"),
    [("--with-profiling", "--with-brief-profiling"), ("--profile-all", "--with-profiling")],
)
def test_how_much_is_profiled(script, flag, passed_on):
    assert script(flag)[0] == 0
    assert [[w for w in words if "profil" in w] for *_, words in script.steps] == [
        [passed_on]
    ] * 3 + [[]] * 2


def test_a_run_that_the_first_release_began_is_finished(script):
    Path("runs/x").mkdir(parents=True)
    settings = {"with_profiling": False, "device": "cpu", "quick": True}
    Path("runs/x/state.json").write_text(json.dumps({"settings": settings, "statuses": {"a": 0}}))
    Path("runs/x/a.jsonl").write_text(text_of(row()))
    assert script() == (0, ["b", "c", "sweep", "report"])


def test_the_time_left_follows_the_pace(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = time_left.TimeLeft(Terminal(False), {"a": 60, "b": 60})
    clock.begin("a")
    for now[0], progress in ((1, Progress("copy", 0, 4)), (6, None), (90, Progress("dot", 2, 4))):
        clock.update(progress)
    assert capsys.readouterr().out.splitlines() == [
        "== a (0:00 so far, about 2:00 left)",
        "-- a 0/4: copy (0:06 so far, about 2:24 left)",
        "-- a 2/4: dot (1:30 so far, about 3:00 left)",
    ]


def test_a_suite_that_the_machine_cannot_run_is_left_out(script, capsys):
    assert script(b=("unavailable", []))[0] == 0
    assert "cannot run: b" in capsys.readouterr().out
    assert sorted(path.name for path in Path("runs/x").iterdir()) == [
        "a.jsonl",
        "c.jsonl",
        "report.html",
        "state.json",
        "sweep.jsonl",
    ]


@pytest.mark.parametrize(
    "run_id", ["", ".", "..", "../x", "a/b", "/x", "x\n", "x" * 300, "link", "mine"]
)
def test_an_id_cannot_leave_runs_or_take_over_a_folder(script, tmp_path, run_id):
    Path("runs/mine").mkdir(parents=True)
    Path("runs/mine/notes").write_text("keep")
    Path("elsewhere").mkdir()
    Path("runs/link").symlink_to(tmp_path / "elsewhere")
    before = contents(tmp_path)
    assert script("--run-id", run_id) == (2, [])
    assert contents(tmp_path) == before


def test_two_at_once_are_refused(script):
    with full_run._locked(Path("runs/x")):
        assert script() == (2, [])


def test_the_script_keeps_its_timings_where_nothing_can_be_profiled(tmp_path):
    (tmp_path / "ncu").write_text("#!/bin/sh\necho '==ERROR== ERR_NVGPUCTRPERM'\nexit 1\n")
    (tmp_path / "ncu").chmod(0o755)
    (tmp_path / "torch.py").write_text("raise ImportError('it takes seconds to load')")
    settings = {"PYTHON": sys.executable, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    settings["PYTHONPATH"] = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [SCRIPT, "--run-id", "first", "--with-profiling", "--quick", "--device", "cpu"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done.stderr
    folder = tmp_path / "runs" / "first"
    for suite in ("primitives", "sweep"):
        assert {(r.run["suite"], r.p50_ms > 0) for r in load(folder / f"{suite}.jsonl")} == {
            (suite, True)
        }
    assert "ERR_NVGPUCTRPERM" in (folder / "report.html").read_text()
