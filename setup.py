"""Drives nvcc and the C compiler. Everything else about the package is in pyproject.toml."""

import math
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

CUDA_WHEELS = "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.0.*"
PORTABLE_ARCHS = ["sm_80", "sm_90a", "compute_80"]
SECONDS_A_FILE, SECONDS_AN_ARCH = 3, 3  # of one core, on average
WARNINGS = ["-Wall", "-Wextra", "-Wshadow"]
# A call passes through many small files, and clears structs, which x86's `rep stos` is slow at.
OPTIMISED = ["-O2", "-flto=auto", "-fno-plt"]
OPTIMISED += ["-mstringop-strategy=libcall"] * (platform.machine() == "x86_64")


def output_of(*command: str | Path) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def find_nvcc() -> Path | None:
    """The first nvcc of CUDA 13 or later: from CUDA_HOME, PATH, the usual place, or PyPI."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    places = [f"{home}/bin/nvcc" for home in homes if home]
    places += [shutil.which("nvcc") or "", "/usr/local/cuda/bin/nvcc"]
    if os.environ.get("MEMBENCH_NVCC") == "pypi":
        places = []
    places += [f"{entry}/nvidia/cu13/bin/nvcc" for entry in sys.path]
    for place in filter(None, places):
        release = re.search(r"release (\d+)", output_of(place, "--version"))
        if release and int(release[1]) >= 13:
            return Path(place).resolve()
    return None


def find_in_toolkit(nvcc: Path, name: str) -> Path:
    """The folder that holds a header or library. Installers, conda and wheels each differ."""
    root = nvcc.parent.parent
    for pattern in ("include", "lib64", "lib", "targets/*/include", "targets/*/lib"):
        for found in sorted(root.glob(f"{pattern}/{name}")):
            return found.parent
    raise CompileError(f"{name} is not beside {nvcc}; set CUDA_HOME, or MEMBENCH_NVCC=pypi")


def choose_archs(nvcc: Path) -> list[str]:
    known = output_of(nvcc, "--list-gpu-code").split()
    requested = os.environ.get("MEMBENCH_CUDA_ARCHS", "").strip()
    if not requested:
        listing = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
        local = {f"sm_{major}{minor}" for major, minor in re.findall(r"(\d+)\.(\d)", listing)}
        if not local or not local <= set(known):
            return PORTABLE_ARCHS
        return sorted(arch + "a" * (arch == "sm_90") for arch in local)
    archs = []
    for word in filter(None, re.split(r"[\s,;]+", requested)):
        match = re.fullmatch(r"(sm_|compute_)?(\d+)\.?(\d)([af]?)(\+PTX)?", word)
        if not match or f"sm_{match[2]}{match[3]}" not in known:
            raise CompileError(
                f"MEMBENCH_CUDA_ARCHS has {word!r}; write machine code as one of "
                f"{', '.join(known)} (or sm_90a), and PTX as compute_80"
            )
        number = match[2] + match[3] + match[4]
        archs += [(match[1] or "sm_") + number] + [f"compute_{number}"] * bool(match[5])
    return list(dict.fromkeys(archs))


def is_current(target: Path, command: list[str]) -> bool:
    """Whether the same command made the object, after the last change to anything it read."""
    try:
        rule = target.with_suffix(".d").read_text().replace("\\\n", " ").split("\n")[0]
        made = target.stat().st_mtime_ns
        return target.with_suffix(".command").read_text() == shlex.join(command) and all(
            Path(source).stat().st_mtime_ns <= made for source in shlex.split(rule.split(":", 1)[1])
        )
    except (OSError, IndexError, ValueError):
        return False


def run(command: list[str]) -> None:
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise CompileError(
            f"{command[0]} failed; membench needs gcc and g++, with OpenMP"
        ) from None


def command_for(source: Path, target: Path, compiler: list[str]) -> list[str]:
    dependencies = ["-MMD", "-MF", str(target.with_suffix(".d"))]
    return [*compiler, *dependencies, "-c", str(source), "-o", str(target)]


def compile_one(source: Path, target: Path, command: list[str]) -> None:
    print(f"compiling {source}", flush=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.with_suffix(".command").unlink(missing_ok=True)
    run(command)
    target.with_suffix(".command").write_text(shlex.join(command))


def announce(kernels: int, archs: list[str], cores: int) -> None:
    """On the terminal too, since uv and pip hide what a build prints."""
    minutes = math.ceil(kernels * (SECONDS_A_FILE + SECONDS_AN_ARCH * len(archs)) / cores / 60)
    text = (
        f"membench: compiling {kernels} CUDA files for {', '.join(archs)}, which takes about "
        f"{minutes} min on {cores} cores. The result is kept."
    )
    print(text, flush=True)
    with suppress(OSError):  # there may be no terminal
        Path("/dev/tty").write_text(f"\r{text}\n")


class BuildCore(build_ext):
    def build_extension(self, ext: Extension) -> None:
        try:
            import numpy  # present only once the build's requirements are installed
        except ImportError:
            raise CompileError(
                f"{sys.executable} has no NumPy; install it, or run pip as `python -m pip`"
            ) from None

        nvcc = find_nvcc()
        if not nvcc:
            raise CompileError(f"no nvcc of CUDA 13 was found; pip install '{CUDA_WHEELS}'")
        archs = choose_archs(nvcc)
        strict = os.environ.get("MEMBENCH_WERROR", "0") not in ("", "0")
        cc = shlex.split(os.environ.get("CC", "gcc"))

        c = [*cc, "-std=c11", "-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden", "-fopenmp"]
        c += [*OPTIMISED, *WARNINGS, "-Wconversion", *["-Werror"] * strict, "-Icsrc", "-Ikernels"]
        c += ["-isystem", str(find_in_toolkit(nvcc, "cuda_runtime_api.h"))]
        c += shlex.split(os.environ.get("CFLAGS", ""))
        binding = [*c, "-isystem", sysconfig.get_path("include"), "-isystem", numpy.get_include()]
        binding += [f'-DMB_CUDA_ARCHS="{" ".join(archs)}"']
        cuda = [str(nvcc), "-std=c++17", "-O2", "-Ikernels", *["-Werror=all-warnings"] * strict]
        cuda += ["-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra" + ",-Werror" * strict]
        cuda += [f"-gencode=arch=compute_{arch.split('_')[1]},code={arch}" for arch in archs]

        # Not build_temp, which an editable install throws away: one edit recompiles one file.
        objects = {
            Path(name): Path("build/objects", name).with_suffix(".o") for name in ext.sources
        }
        stale = []
        for source, target in objects.items():
            in_c = binding if source.parent.name == "python" else c
            command = command_for(source, target, cuda if source.suffix == ".cu" else in_c)
            stale += [(source, target, command)] * (not is_current(target, command))
        cores = len(os.sched_getaffinity(0))
        if kernels := sum(source.suffix == ".cu" for source, *_ in stale):
            announce(kernels, archs, cores)
        with ThreadPoolExecutor(cores) as pool:
            for job in [pool.submit(compile_one, *work) for work in stale]:
                job.result()

        module = Path(self.get_ext_fullpath(ext.name))
        module.parent.mkdir(parents=True, exist_ok=True)
        link = [*cc, *OPTIMISED, "-shared", "-fopenmp", "-o", str(module)]
        link += map(str, objects.values())
        link += [str(find_in_toolkit(nvcc, "libcudart_static.a") / "libcudart_static.a")]
        # Our copy of the runtime stays ours, whichever one torch or CuPy has loaded.
        link += ["-Wl,--exclude-libs,ALL", "-lstdc++", "-lm", "-ldl", "-lrt", "-lpthread"]
        run(link + shlex.split(os.environ.get("LDFLAGS", "")))


def files(folder: str, *patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path(folder).rglob(pattern))


setup(
    ext_modules=[
        Extension(
            "membench._core",
            sources=files("kernels", "*.cu") + files("csrc", "*.c"),
            depends=files("kernels", "*.h", "*.cuh") + files("csrc", "*.h"),
        )
    ],
    cmdclass={"build_ext": BuildCore},
    setup_requires=[] if find_nvcc() else [CUDA_WHEELS],
)
