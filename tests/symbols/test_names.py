"""Symbols as people read them."""

import random
import re
import sys
import sysconfig

import pytest
from support import package, run, shared_library, tool
from symbols.recordings import PROGRAMS, frame_at, functions, module_of, names_in, symbolize

from selfprof._symbols.demangle import rust, rust_brief
from selfprof._symbols.names import MAX_NAME_BYTES, readable_name


def cxxfilt(symbols, *flags, program="c++filt"):
    return run(tool(program), *flags, input="\n".join(symbols)).stdout.splitlines()


def assert_like(symbols, expected_names, demangle=readable_name):
    assert len(symbols) > 50
    for symbol, expected in zip(symbols, expected_names, strict=True):
        if len(expected) < MAX_NAME_BYTES - 50:
            # c++filt forgets the space in "> >" after an empty pack.
            assert re.sub(" (?=>)", "", demangle(symbol)) == re.sub(" (?=>)", "", expected)


@pytest.fixture(scope="module")
def libstdcxx():
    path = run(tool("g++"), "-print-file-name=libstdc++.so.6").stdout.strip()
    return sorted({it.partition("@")[0] for it in functions(path, "-D")})


def test_all_of_libstdcxx_reads_as_in_cxxfilt(libstdcxx):
    assert_like(libstdcxx, cxxfilt(libstdcxx))


def test_templates_and_lambdas_read_as_in_cxxfilt(tmp_path):
    run(tool("g++"), "-std=c++17", "-c", PROGRAMS / "shapes.cc", "-o", tmp_path / "shapes.o")
    symbols = sorted(functions(tmp_path / "shapes.o"))
    assert_like(symbols, cxxfilt(symbols))


@pytest.fixture(scope="module")
def rust_v0(tmp_path_factory):
    output = tmp_path_factory.mktemp("rust") / "tally.o"
    flags = "--crate-type=lib", "--emit=obj", "-Csymbol-mangling-version=v0"
    run(tool("rustc"), *flags, PROGRAMS / "tally.rs", "-o", output)
    return sorted(it for it in functions(output) if it.startswith("_R"))


def test_rust_v0_reads_as_in_llvm_cxxfilt(rust_v0):
    assert_like(rust_v0, cxxfilt(rust_v0, program="llvm-cxxfilt"), rust.demangle)
    assert "<tally::Größe<3>>::total" in map(readable_name, rust_v0)


@pytest.mark.parametrize(
    ("name", "brief"),
    [
        (
            "rayon::sort::merge::<f64, <[f64] as rayon::Slice<f64>>::sort_by<"
            "polars::ops::arg_sort::sort_impl<f64>::{closure#0}>::{closure#0}>",
            "rayon::sort::merge<..., arg_sort::sort_impl>",
        ),
        (
            "<&polars::hashing::group_by<u64>::{closure#0} as core::ops::FnMut<(u8,)>>::call_mut",
            "polars::hashing::group_by::{closure#0}::call_mut",
        ),
        (
            "<polars::Wrap<polars::Array<fn(u8) -> u8>> as polars::series::Series>::arg_sort",
            "<polars::Wrap as Series>::arg_sort",
        ),
    ],
)
def test_a_rust_name_is_cut_to_its_function_and_its_closure(name, brief):
    assert rust_brief.shorten(name) == brief


def test_only_long_rust_names_are_cut(rust_v0):
    pairs = [(rust.demangle(it), readable_name(it)) for it in rust_v0]
    assert all(full == shown for full, shown in pairs if len(full) <= 120)
    long = [(full, shown) for full, shown in pairs if len(full) > 120]
    assert long and all(len(shown) < len(full) for full, shown in long)


def test_rust_legacy_reads_as_in_cxxfilt(tmp_path):
    flags = (
        "--crate-type=lib",
        "--emit=obj",
        "-Csymbol-mangling-version=legacy",
        "-Zunstable-options",
    )
    source, output = PROGRAMS / "tally.rs", tmp_path / "tally.o"
    run(tool("rustc"), *flags, source, "-o", output, env={"RUSTC_BOOTSTRAP": "1"})
    symbols = sorted(it for it in functions(output) if it.startswith("_ZN"))
    assert "tally::Größe<_>::total" in map(readable_name, symbols)
    symbols = [it for it in symbols if "$uf6$" not in it]  # c++filt knows only ASCII
    assert_like(symbols, cxxfilt(symbols, "--no-verbose"), rust.demangle)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_PyEval_EvalFrameDefault.cold.0", "_PyEval_EvalFrameDefault"),
        ("gc_collect.constprop.0.isra.0.lto_priv.1", "gc_collect"),
        ("list_sort.llvm.1234567890.warm", "list_sort"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("_Z4worki.part.0", "work(int)"),
        ("_Z4worki._omp_fn.0", "work(int) [clone ._omp_fn]"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write"),
        ("_Z1fITnbLb1EEvv", "void f<true>()"),
        ("runtime.mallocgc", "runtime.mallocgc"),
        ("JS:*main script@1.2", "JS:*main script@1.2"),
        ("_Zebra", "_Zebra"),
        ("_Reserved", "_Reserved"),
        ("__pyx_tp_new_4shop_Cart", "__pyx_tp_new_4shop_Cart"),
    ],
)
def test_suffixes_are_folded_and_other_names_are_left(symbol, name):
    assert readable_name(symbol) == name


def doubling_cxx(levels):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    return "_Z1f1aIiE" + "".join(f"S_IS{it}_S{it}_E" for it in digits[:levels])


@pytest.mark.parametrize(
    "symbol",
    [
        doubling_cxx(36),
        "_Z1f" + "P" * 8000 + "i",
        "_Z1f" + "1aI" * 2500,
        "_Z1fIT_EvT_",
        "_Z1fIJiiiiiiiiEEv" + "Dp1aIT_" * 20 + "E" * 20,
        "_Z1fIX" + "sr1aIX" * 100,
        "_Z" + "9" * 5000,
        "_ZN" + "1a" * 3000 + "E",
        "_RB_",
        "_RINvC1a1f" + "R" * 8000,
        "_RINvC1a1fFGzzzzzzzz_EuE",
        "_ZN14$uffffffffffff$17h0123456789abcdefE",
        "_Z" + "é" * 1_000_000,
        "f" + ".cold" * 100_000 + "x",
    ],
    ids=lambda symbol: symbol[:16],
)
def test_names_that_loop_or_explode_stay_mangled(symbol):
    name = readable_name(symbol)
    assert symbol.startswith(name) and 0 < len(name.encode()) <= MAX_NAME_BYTES


def test_a_long_name_loses_its_deepest_template_arguments():
    name = readable_name(doubling_cxx(8))
    assert name.startswith("f(a<int>, a<a<int>, a<int> >") and name.endswith(">)")
    assert "<...>" in name and len(name) <= MAX_NAME_BYTES


def test_damaged_symbols_never_raise(libstdcxx, rust_v0):
    generator = random.Random(1)
    for _ in range(4000):
        letters = list(generator.choice(generator.choice([libstdcxx, rust_v0])))
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(2, len(letters) + 1)
            letters[at : at + 1] = generator.choices(
                "STIEJNZLXDpBu_019{}²", k=generator.randint(1, 2)
            )
        assert 0 < len(readable_name("".join(letters)).encode()) <= MAX_NAME_BYTES


CYTHON = """
def first(): pass
def work_hard(): pass
def outer():
    def inner(): pass
    return inner
cdef int helper_in_c(): return 1
cdef class Cart:
    def __init__(self): helper_in_c()
    def add_item(self): pass
    cpdef total(self): pass
"""


def test_cython_functions_have_their_python_names_once_each(tmp_path):
    package("Cython")
    (tmp_path / "shop.pyx").write_text(CYTHON)
    run(sys.executable, "-m", "cython", "-3", "--module-name=my_app.shop", tmp_path / "shop.pyx")
    include = f"-I{sysconfig.get_path('include')}"
    library = shared_library(tmp_path / "shop.abi3.so", tmp_path / "shop.c", "-O0", include)
    module, extents = module_of(library), functions(library)
    frames = {symbol: frame_at(module, extent.start) for symbol, extent in extents.items()}
    own = [[frame] for symbol, frame in frames.items() if re.match("__pyx_(f|pf|pw)_", symbol)]
    names = {
        name
        for [name] in names_in(symbolize(own))
        if "cython__" not in name and "__pyx" not in name
    }
    expected = (
        "first work_hard outer outer.inner helper_in_c Cart.__init__ Cart.add_item Cart.total"
    )
    assert names == {f"my_app.shop.{it}" for it in expected.split()}

    body, wrapper = (frames[it] for it in sorted(frames) if re.match("__pyx_p.*work_hard", it))
    stacks = [[body, wrapper], [wrapper], [body, wrapper, body, wrapper]]
    assert list(map(len, names_in(symbolize(stacks)))) == [1, 1, 2]
