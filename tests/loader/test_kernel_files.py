"""Reading and building .c files, and the cache."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import pytest

import membench
from membench._base.errors import BadInput, Unavailable
from membench._base.files import cache_folder
from membench._loader.compilers import Compiler
from support import python

ONE = "int solve(void) { return 1; }"
FROM_HEADER = '#include "my headers/a.h"\nint solve() { return VALUE; }'


def entries():
    return list((cache_folder() / "kernels").iterdir())


def test_the_compiler_tells_the_types(load):
    kernel = load(
        """
        #include <stdint.h>
        #define IN(type, name) const type *__restrict__ name
        typedef double real, row[4];
        typedef const uint8_t *bytes;
        struct pair { int a, b; };
        enum mode { LESS = -1, MORE };
        const char *decoy = "void solve(int wrong) {";
        // void solve(int wrong) {
        #if 0
        void solve(int wrong) {}
        #endif
        void solve();
        __attribute__((noinline)) void solve(
            IN(real, a), /* b, c) */ float b[], bytes c, int64_t *const d, const int n,
            float e[n][n], const _Float16 (*f)[n], row g, struct pair *h, enum mode m,
            unsigned long, const real, _Bool *, float **k) {}
        """
    )
    assert not kernel._is_cuda
    assert [astuple(parameter) for parameter in kernel._parameters] == [
        ("a", True, "float64", True),
        ("b", True, "float32", False),
        ("c", True, "uint8", True),
        ("d", True, "int64", False),
        ("n", False, "int32", False),
        ("e", True, "float32", False),
        ("f", True, "float16", True),
        ("g", True, "float64", False),
        ("h", True, None, False),
        ("m", False, "int32", False),
        ("argument 11", False, "uint64", False),
        ("argument 12", False, "float64", False),
        ("argument 13", True, "bool", False),
        ("k", True, None, False),
    ]


@pytest.mark.parametrize("name", ["-o two words.c", 'a"$b`\\é.c'])
def test_odd_names_and_a_file_from_windows(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(b"\xef\xbb\xbf// caf\xe9\r\nint solve(void)\r\n{ return 7; } //")
    assert membench.load_kernel(name)() == 7


@pytest.mark.parametrize(
    ("source", "first_line"),
    [
        ("#warning first\nint solve(void) {\n  return oops;\n}", r"^mine.c:3:\d+: error: 'oops'"),
        ("\nint solve(void) { return 1;", r"^mine.c:2:\d+: error"),
        ("\nint solve(int a { return 1; }", r"^mine.c:2:\d+: error"),
        ('\n#include "absent.h"', r"^mine.c:2:\d+: fatal error: absent.h"),
        (
            "int f(void);\nint solve(void) { return f(); }",
            "^mine.c:2:.* undefined reference to `f'",
        ),
        ("void run(void) {}\nvoid solve(void);", "defines no function solve .*; it has run$"),
        ("", "defines no function solve"),
        ("static void solve(void) {}", "solve in mine.c must be neither static nor inline"),
        ("void solve(int n, ...) {}", "fixed count"),
        ("struct s { int a; }; void solve(struct s v) {}", "v of solve in mine.c is struct s"),
        ("void solve(int (*callback)(int)) {}", "solve in mine.c cannot be called"),
        ("float *solve(void) { return 0; }", "must return void"),
    ],
)
def test_a_fault_is_told_in_the_first_line(load, source, first_line):
    with pytest.raises(BadInput) as caught:
        load(source)
    assert re.search(first_line, str(caught.value).splitlines()[0])


def test_what_is_missing(load, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError):
        membench.load_kernel(tmp_path / "absent.cu")
    with pytest.raises(BadInput, match=r"must be a \.cu file"):
        load(ONE, "mine.py")
    monkeypatch.setenv("CC", "absent-cc")
    with pytest.raises(Unavailable, match="absent-cc was not found"):
        load(ONE)
    monkeypatch.setenv("MEMBENCH_NVCC", "pypi")
    monkeypatch.setattr("sys.path", [])
    with pytest.raises(Unavailable, match="needs nvcc"):
        load(ONE, "mine.cu")


def test_the_same_content_is_built_once(load, monkeypatch):
    load(ONE)
    monkeypatch.delattr(subprocess, "run")
    assert load(ONE, "other.c")() == 1


def test_an_edit_is_seen_and_the_old_kernel_lives(load):
    old, new = load(ONE), load(ONE.replace("1", "2"))
    assert (old(), new()) == (1, 2)


def test_flags_count(load, monkeypatch):
    for value in (1, 2):
        monkeypatch.setenv("CFLAGS", f"-DVALUE={value}")
        assert load("int solve() { return VALUE; }")() == value


@pytest.fixture
def header(tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers/a.h").write_text('#include "b#$.h"')
    inner = tmp_path / "my headers/b#$.h"
    inner.write_text("#define VALUE 1")
    return inner


def test_headers_count(load, header):
    assert load(FROM_HEADER)() == 1
    header.write_text("#define VALUE 2")
    assert load(FROM_HEADER)() == 2
    header.unlink()
    with pytest.raises(BadInput, match="No such file"):
        load(FROM_HEADER)


def test_a_header_saved_during_the_build(load, header, monkeypatch):
    run = Compiler.run

    def run_and_save(self, path, copy, *flags):
        output = run(self, path, copy, *flags)
        if "-shared" in flags:
            header.write_text("#define VALUE 2")
        return output

    monkeypatch.setattr(Compiler, "run", run_and_save)
    assert [load(FROM_HEADER)(), load(FROM_HEADER)()] == [1, 2]


@pytest.mark.parametrize("length", [0, 5000])
def test_a_damaged_entry_is_built_again(load, length):
    old = load(ONE)
    (entry,) = entries()
    os.truncate(entry, length)
    assert (old(), load(ONE)()) == (1, 1)
    assert entry.stat().st_size > length


def test_a_cache_that_cannot_be_written(load):
    cache_folder().write_text("a file is in the way")
    with pytest.warns(UserWarning, match="could not be kept"):
        assert load(ONE)() == 1


def test_processes_build_at_once_without_torch(tmp_path):
    (tmp_path / "mine.c").write_text(ONE)
    code = "import membench, sys; print(membench.load_kernel('mine.c')(), 'torch' in sys.modules)"
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: python("-c", code, cwd=tmp_path), range(3)))
    assert [run.stdout for run in runs] == ["1 False\n"] * 3
    assert len(entries()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["mine.c"]
