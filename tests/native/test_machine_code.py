"""What the handler can reach in the built extension, and how that is linked."""

import functools
import platform
import re
from typing import NamedTuple

import pytest
from support import ROOT, run, tool

from selfprof._native import _core

# None of these locks, allocates, or enters the loader.
ALLOWED = {
    "__errno_location",
    "clock_gettime",
    "memcpy",
    "memmove",
    "memset",
    "pthread_getspecific",
    "pthread_self",
    "syscall",
}
RED_ZONE = 128
LIBRARY_STACK = 256  # for an allowed function, or the vDSO beneath it

x86_64_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86-64 code")


class Function(NamedTuple):
    callees: set
    stack: int  # an upper bound: all that it pushes and reserves, on any path
    oddities: list  # instructions that would hide a callee, or some use of the stack


def read_function(name, lines):
    callees, stack, oddities = set(), 8, []
    for number, line in enumerate(lines):
        if branch := re.match(r"(?:call|j\w+) .*<([^>+]+)[^>]*>$", line):
            callee = branch[1].removesuffix(".cold")
            if callee != name or line.startswith("call"):
                callees.add(callee)
        elif re.match(r"jmp +\*%", line):
            before = " ".join(lines[max(number - 8, 0) : number])
            if not re.search(r"movslq +(0x0)?\(%\w+,%\w+,4\)", before):  # a switch's table
                oddities.append(line)
        elif re.match(r"call|jmp|sub +%\w+,%rsp", line):
            oddities.append(line)
        elif change := re.match(r"(sub|add|and) +\$0x(\w+),%rsp", line):
            amount = int(change[2], 16)
            stack += amount if change[1] == "sub" and amount < 2**63 else 0
            stack += 2**64 - amount if change[1] != "sub" and amount >= 2**63 else 0
        elif line.startswith("push"):
            stack += 8
    return Function(callees, stack, oddities)


@functools.cache
def functions(path):
    """By name. Static functions that share a name count as one, and so do a function's parts."""
    listing = run(tool("objdump"), "-d", "-j", ".text", "--no-show-raw-insn", path).stdout
    listing, bodies = re.sub(r"\.lto_priv\.\d+", "", listing), {}
    for name, body in re.findall(r"^\w+ <(.+)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        lines = re.findall(r"\t(?:notrack |bnd )?(.*)", body)
        bodies.setdefault(name.removesuffix(".cold"), []).extend(lines)
    return {name: read_function(name, lines) for name, lines in bodies.items()}


def reachable(table, root):
    found = [root]
    for name in found:
        found += table[name].callees - set(found) if name in table else []
    return set(found)


def imports(table, root):
    return {name.split("@")[0] for name in reachable(table, root) - table.keys()}


def deepest(table, name, path=()):
    assert name not in path, f"recursion: {[*path, name]}"
    if name not in table:
        return LIBRARY_STACK
    below = [deepest(table, callee, (*path, name)) for callee in table[name].callees]
    return table[name].stack + max([RED_ZONE, *below])


@x86_64_only
def test_the_handler_calls_only_allowed_functions():
    table = functions(_core.__file__)
    ours = reachable(table, "handle_signal") & table.keys()
    assert len(ours) > 20
    assert {name: table[name].oddities for name in ours if table[name].oddities} == {}
    assert {"syscall"} <= imports(table, "handle_signal") <= ALLOWED


@x86_64_only
def test_the_same_reading_finds_what_other_code_calls():
    assert {"malloc", "dl_iterate_phdr"} <= imports(functions(_core.__file__), "modules_refresh")


@x86_64_only
def test_the_handler_needs_no_more_stack_than_it_checks_for():
    source = (ROOT / "selfprof" / "_native" / "sampling" / "handler.c").read_text()
    needed = int(re.search(r"STACK_NEEDED = (\d+)", source)[1])
    used = deepest(functions(_core.__file__), "handle_signal")
    print(f"at most {used} bytes")
    assert used <= needed


def hooks(table):
    """Only these may call through a pointer, which is to the allocator that they stand for."""
    found = [name for name in table if re.match(r"hook_(?!dlsym|named|for\b)|sample_small", name)]
    assert {"hook_malloc", "hook_free", "hook_small_malloc", "hook_obj_free"} <= set(found)
    return found


@x86_64_only
def test_the_allocator_hooks_call_only_allowed_functions_and_the_allocator():
    table = functions(_core.__file__)
    for hook in hooks(table):
        assert imports(table, hook) - {"native_hooks", "domains"} <= ALLOWED, hook
        beneath = (reachable(table, hook) & table.keys()) - set(hooks(table))
        assert {name: table[name].oddities for name in beneath if table[name].oddities} == {}
    assert "stack_complete" in reachable(table, "hook_malloc")


@x86_64_only
def test_a_hook_needs_no_more_stack_than_it_checks_for():
    source = (ROOT / "selfprof" / "_native" / "heap" / "allocations.c").read_text()
    needed = int(re.search(r"STACK_NEEDED = (\d+)", source)[1])
    assert deepest(functions(_core.__file__), "allocations_track") <= needed


@x86_64_only
def test_the_hook_of_dlsym_leaves_the_callers_return_address():
    listing = run(tool("objdump"), "-d", _core.__file__).stdout
    listing = re.search(r"<hook_dlsym[\w.]*>:\n((?:.+\n)+)", listing)[1]
    assert re.search(r"jmp +\*", listing)
    assert not re.search(r"\tcall", listing)


def test_the_extension_has_no_thread_local_storage():
    listing = run(tool("readelf"), "-lrW", _core.__file__).stdout
    assert "LOAD" in listing
    assert not re.search(r"\bTLS\b|TPOFF|TPREL|DTPMOD|TLSDESC|__tls_get_addr", listing)


def test_the_extension_is_bound_eagerly_and_never_unloaded():
    listing = run(tool("readelf"), "-dW", _core.__file__).stdout
    assert {"NOW", "NODELETE"} <= set(re.search(r"FLAGS_1\) +Flags:(.*)", listing)[1].split())
