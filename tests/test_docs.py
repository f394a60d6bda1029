"""The examples in the README and the manual run: Python as it is printed, commands made smaller.

Each block stands alone, but for the tutorial's, which build on each other.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fake_ncu
import membench
from problems import function, problem, write
from support import NO_GPU, python
from traces import small_step

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
_PLACES = [str(Path(membench.__file__).parents[1]), os.environ.get("PYTHONPATH")]
THIS_MEMBENCH = {"PYTHONPATH": os.pathsep.join(filter(None, _PLACES))}

BUILDS = r"uv run (benchmark-memory|pytest)$|python -m pip install "  # .ci/run builds and tests
NEEDS_GPU = r"membench bench (?!primitives)|--device all|^ncu "
SMALLER = {
    r"--numel \S+|--max-bytes \S+": "",
    r"benchmark-memory(?!.* --op)": r"\g<0> --op copy",
    r"(benchmark-memory|membench bench \w+)(?!.* --backend)": r"\g<0> --backend membench",
    r"benchmark-memory": r"\g<0> --numel 64K --timer warm --iterations 3",
    r"membench bench \w+": r"\g<0> --iterations 3",
    r"membench check": r"\g<0> --iterations 3 --timer warm",
    r"membench sweep": r"\g<0> --max-bytes 4KiB --iterations 3",
    r"scripts/benchmark": r"\g<0> --quick",
    r"--nproc-per-node \d+": "--standalone --local-addr 127.0.0.1 --nproc-per-node 2",
    r"^ncu --set": "ncu --clock-control none --set",
}
PROGRAMS = {
    "srun": "while [[ $1 = --* ]]; do shift 2; done; export SLURM_{PROC,LOCAL,NODE,STEP_}ID=0; "
    'SLURM_NTASKS=1 exec "$@"',
    "program": 'exec python -c "from membench import _core as c; '
    "c.fill(c.allocate(0, 2**20, 'float32'), 1); c.drain(0)\"",
}


def blocks_in(page):
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"(?ms)^```(\w+)\n(.*?)^```$", text):
        line = text.count("\n", 0, block.start()) + 1
        yield f"{page.name}:{line}", block[1], block[2]


def blocks_of(language):
    blocks = (block for page in PAGES if page != TUTORIAL for block in blocks_in(page))
    return [(place, source) for place, its, source in blocks if its == language]


def python_examples():
    for place, source in blocks_of("python"):
        marks = [pytest.mark.gpu] if re.search(r'"cuda"|import cupy', source) else []
        if "def test_" in source:  # it asserts a speed
            marks.append(pytest.mark.bandwidth)
        yield pytest.param(source, marks=marks, id=place)


def shell_examples():
    """A block's lines run in order: those that need a GPU as one example, the rest as another."""
    for place, source in blocks_of("sh"):
        lines = [re.sub(r"(^| +)#.*", "", line) for line in source.replace("\\\n", "").splitlines()]
        lines = [line for line in lines if line and not re.match(BUILDS, line)]
        on_gpu = [line for line in lines if re.search(rf"{NEEDS_GPU}|\.ncu-rep", line)]
        if on_gpu:
            yield pytest.param(on_gpu, True, marks=pytest.mark.gpu, id=f"{place}-gpu")
        if on_host := [line for line in lines if line not in on_gpu]:
            yield pytest.param(on_host, False, id=place)


def test_every_block_is_run_or_is_plain_text():
    for page in PAGES:
        fences = re.findall(r"(?m)^(\s*?```.*)$", page.read_text(encoding="utf-8"))
        known = {"```python", "```sh", "```text", *["```cuda"] * (page == TUTORIAL)}
        assert {fence.strip("\n") for fence in fences[::2]} <= known


def anchors_of(page):
    prose = re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))
    headings = re.findall(r"(?m)^#+ (.*)", prose.lower())
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https:)(\S+?)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists() and (not anchor or anchor in anchors_of(target)), (page, link)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("name", ["python", "python3"])
def test_a_command_finds_the_python_that_runs_the_tests(name):
    said = subprocess.check_output([name, "-c", "import sys; print(sys.executable)"], text=True)
    assert said.strip() == sys.executable


@pytest.mark.parametrize("page", ["kernels.md", "measuring.md"])
def test_a_page_has_an_example_that_needs_no_gpu(page):
    assert any(example.id.startswith(page) and not example.marks for example in python_examples())


def run_python(source, folder, on_gpu=True):
    script = folder / "example.py"  # Triton reads a kernel's source from its file
    script.write_text(source, encoding="utf-8")
    runner = ["-m", "pytest"] if "def test_" in source else []
    done = python(*runner, script, env=THIS_MEMBENCH | ({} if on_gpu else NO_GPU), cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_command(line, folder, on_gpu, status=0):
    env = os.environ | THIS_MEMBENCH | ({} if on_gpu else NO_GPU)
    env["PATH"] = os.pathsep.join([str(folder), env["PATH"]])
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", line],
        env=env,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == status, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("source", list(python_examples()))
def test_an_example_runs(source, tmp_path):
    if "import cupy" in source and not importlib.util.find_spec("cupy"):
        pytest.skip("this example needs CuPy, which is not installed")
    run_python(source, tmp_path)


@pytest.fixture
def folder(tmp_path):
    """It holds the programs and the files that the examples name."""
    for name, body in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")
    for name in ("run", "old", "new"):
        shutil.copy(ROOT / "tests/data/schema-1.jsonl", tmp_path / f"{name}.jsonl")
    (tmp_path / "profile.csv").write_text(fake_ncu.export_of([([], "gemm", fake_ncu.counters())]))
    for name in ("problem.py", "problems/a.py"):
        write(tmp_path / name, problem("2 * x").replace("rows", "N"))
    for name in ("candidate.py", "candidates/a.py"):
        write(tmp_path / name, function("return x + x"))
    (tmp_path / "ranks").mkdir()
    for rank, name in enumerate(("trace.json.gz", "old.json.gz")):
        trace = small_step()
        trace.header["distributedInfo"] = {"rank": rank}
        shutil.copy(trace.save(tmp_path / name), tmp_path / "ranks")
    return tmp_path


@pytest.mark.parametrize(("lines", "on_gpu"), list(shell_examples()))
def test_commands_run(lines, on_gpu, folder):
    if not on_gpu:
        fake_ncu.install(folder)
    elif any(line.startswith("ncu ") for line in lines):
        pytest.importorskip("ncu_report")
        if not shutil.which("ncu"):
            pytest.skip("this example needs Nsight Compute")
    for line in lines:
        for pattern, smaller in SMALLER.items():
            line = re.sub(pattern, smaller, line)
        run_command(line, folder, on_gpu)


@pytest.mark.parametrize(
    "on_gpu",
    [
        pytest.param(False, id="host"),
        pytest.param(True, id="gpu", marks=[pytest.mark.gpu, pytest.mark.alone]),
    ],
)
def test_the_tutorial_runs(on_gpu, tmp_path, monkeypatch):
    """Its Python as one program, then its commands at full size. `-rP` shows what they print."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "notebooks").symlink_to(ROOT / "notebooks")
    blocks = {"python": [], "sh": [], "text": []}
    for _, language, source in blocks_in(TUTORIAL):
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", source):
            (tmp_path / named[1]).write_text(source, encoding="utf-8")
        elif on_gpu or "needs a GPU" not in source:
            blocks[language].append(source)
    assert all(blocks.values())

    printed = run_python("\n".join(blocks["python"]), tmp_path, on_gpu)
    for line in "".join(blocks["sh"]).splitlines():
        printed += run_command(line, tmp_path, on_gpu, status=int("# exits with 1" in line))
    print(printed)
    for shown in "".join(blocks["text"]).splitlines():
        assert " ".join(shown.removesuffix("...").split()) in " ".join(printed.split())
