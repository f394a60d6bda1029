"""The C core under sanitizers, and what nvcc makes of the kernels. None of it needs a GPU."""

import os
import re
import shutil
import subprocess

import pytest

from support import ROOT

NVCC = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
SANITIZED = ["gcc", "-std=c11", "-D_GNU_SOURCE", "-g", "-O1", "-fopenmp", "-Wall", "-Werror"]
SANITIZED += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
SANITIZED += [f"-I{ROOT}/csrc", f"-I{ROOT}/kernels"]


@pytest.fixture(scope="module")
def core_objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    sources = [*ROOT.glob("csrc/core/*/*.c"), *ROOT.glob("csrc/backend/host/*.c")]
    subprocess.run([*SANITIZED, "-c", *sources], cwd=folder, check=True)
    return list(folder.glob("*.o"))


@pytest.mark.parametrize(
    "source", sorted(ROOT.glob("tests/csrc/test_*.c")), ids=lambda path: path.stem
)
def test_c_under_sanitizers(source, core_objects, tmp_path):
    program = tmp_path / "test"
    subprocess.run([*SANITIZED, source, *core_objects, "-lm", "-o", program], check=True)
    # Sanitizers of older compilers fail to start under the widest address randomisation.
    plain = ["setarch", os.uname().machine, "-R"]
    usable = shutil.which("setarch") and subprocess.run([*plain, "true"]).returncode == 0
    done = subprocess.run(
        [*plain * bool(usable), program], capture_output=True, text=True, timeout=200
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_no_kernel_admits_the_next_before_its_own_wait():
    admitting = 0
    for path in ROOT.glob("kernels/**/*.cu*"):
        calls = re.findall(
            r"(?:(wait_for_previous_kernel)\(\);\s+)?admit_next_kernel\(\);", path.read_text()
        )
        assert all(calls), path
        admitting += len(calls)
    assert admitting >= 10


def compile_kernels(name, tmp_path):
    """What ptxas says, and each kernel's PTX."""
    command = [NVCC, "-std=c++17", "-arch=sm_90a", "-cubin", "--keep", "-Xptxas=-v"]
    done = subprocess.run(
        [*command, f"-I{ROOT}/kernels", ROOT / f"kernels/{name}.cu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stderr, next(tmp_path.glob("*.ptx")).read_text().split(".entry ")[1:]


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.parametrize("name", ["stream/vector", "stream/bulk", "reduce/single_pass"])
def test_kernels_move_128_bits_wait_first_and_do_not_spill(name, tmp_path):
    report, kernels = compile_kernels(name, tmp_path)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}
    # The plans count on 2048 threads an SM, or 1536 for a shifted reduction.
    assert max(map(int, re.findall(r"Used (\d+) registers", report))) <= (
        40 if "reduce" in name else 32
    )

    assert len(kernels) >= 12
    wide = r"\.global\.(v4\.[bfu]32|v2\.[bfu]64)"
    for kernel in kernels:
        assert re.search(r"cp\.async\.bulk" if "bulk" in name else f"ld{wide}", kernel)
        assert "reduce" in name or re.search(f"st{wide}", kernel)
        assert ".global.nc" not in kernel
        first_access = re.search(r"(ld|st)\.(volatile\.)?global|cp\.async", kernel).start()
        assert kernel.index("griddepcontrol.wait") < first_access


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.parametrize(
    "name", ["matmul/specialized", "matmul/mapped", "attention/wgmma", "attention/backward_wgmma"]
)
def test_hopper_products_keep_wgmma_in_flight_and_do_not_spill(name, tmp_path):
    report, kernels = compile_kernels(name, tmp_path)
    assert "serialized" not in report
    kernels = [kernel for kernel in kernels if "wgmma.mma_async" in kernel]
    assert len(kernels) >= 8
    for kernel in kernels:
        entry = kernel.partition("(")[0]
        if not re.search("go_back.*Lb1E", entry):  # dropout's masks do not quite fit
            assert re.search(rf"properties for {entry}\s+0 bytes stack frame", report)
        first_read = re.search(r"ld\.global|cp\.async(?!\.bulk\.prefetch)", kernel).start()
        assert kernel.index("griddepcontrol.wait") < first_read
        if "setmaxnreg" in kernel:  # it would wait for ever for registers that the block lacks
            assert re.search(rf"properties for {entry}\n.*\n.*Used 168 registers", report)

    if name == "matmul/specialized":  # with a cold L2, code past 64 KiB runs far slower
        sections = subprocess.check_output(["readelf", "-SW", *tmp_path.glob("*.cubin")], text=True)
        sizes = re.findall(r"\.text\.\S+KindE0E\S+ +PROGBITS +\w+ \w+ (\w+)", sections)
        assert sizes and max(int(size, 16) for size in sizes) <= 64 * 1024


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
@pytest.mark.parametrize(
    ("name", "aligned"),
    [
        ("rowwise/softmax", "Lb1ELb0E"),
        ("rowwise/cross_entropy", "EntropyILb1.*Lb1ELb0E"),
        ("rowwise/add_rms_norm", "Lb1ELb0E"),
        ("rowwise/bias_gelu_backward", r"row_gradient.*Lb1EEEv"),
        ("pointwise/gated", "Lb1EEEv"),
        ("pointwise/rope", "Lb1ELb[01]EEEv"),
        ("transpose/vector", "Lb0E"),
        ("optim/adam", "4adam"),
    ],
)
def test_aligned_fused_kernels_store_128_bits_and_do_not_spill(name, aligned, tmp_path):
    report, kernels = compile_kernels(name, tmp_path)
    chosen = [kernel for kernel in kernels if re.search(aligned, kernel.partition("(")[0])]
    assert len(chosen) >= 2
    if name.startswith("rowwise"):  # plans leave this much beside the dynamic shared memory
        assert max(map(int, re.findall(r"(\d+) bytes smem", report))) <= 1024
    for kernel in chosen:
        assert re.search(
            rf"properties for {kernel.partition('(')[0]}\s+0 bytes stack frame", report
        )
        assert "st.global.v4" in kernel
        assert (
            kernel.index("griddepcontrol.wait")
            < re.search(r"(ld|st)\.global|cp\.async", kernel).start()
        )
