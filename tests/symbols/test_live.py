"""Real profiles of this interpreter."""

import json
import shutil
import sys

from support import run_python
from symbols.recordings import functions

PRELUDE = """
import gc, json, os, sys, time
import selfprof

def show_stacks(work, *, before_stop=lambda: None, **options):
    selfprof.start(hz=250, **options)
    end = time.thread_time() + 0.6
    while time.thread_time() < end:
        work()
    before_stop()
    data = selfprof.stop()._data
    names = [[frame.name for frame in it.frames] for it in data.locations]
    stacks = [[name for at in it.stack for name in names[at]][::-1] for it in data.samples]
    print(json.dumps([[it for it in stacks if "__main__.work" in it], data.notices]))
"""


def stacks_of(directory, source):
    """The stacks below `work`, root first, and the notices."""
    stacks, notices = json.loads(run_python(directory, PRELUDE + source).stdout)
    assert stacks
    assert all(
        it[:3] == ["__main__.<module>", "__main__.show_stacks", "__main__.work"] for it in stacks
    )
    return [it[3:] for it in stacks], notices


def test_calls_are_hidden_and_what_explains_time_is_kept(tmp_path):
    source = """
class Item:
    def __init__(self, value):
        self.value = value

    @property
    def rank(self):
        return sum(digit for digit in range(self.value % 30))

heap = [[it] for it in range(100_000)]

def work():
    sorted(map(Item, range(5000)), key=lambda item: item.rank)
    gc.collect()

show_stacks(work)
"""
    stacks, _ = stacks_of(tmp_path, source)
    names = {name for stack in stacks for name in stack}
    assert "__main__.Item.rank" in names
    plumbing = ("Eval", "Vectorcall", "_Call", "slot_", "type_call", "property_", "gen_")
    assert not [name for name in names if any(it in name for it in plumbing)]
    with open("/proc/self/maps") as maps:
        interpreter = next((it.split()[-1] for it in maps if "/libpython" in it), sys.executable)
    if functions(interpreter):  # not stripped
        assert any("list_sort" in it for it in names) and any("gc_collect" in it for it in names)


def test_a_library_replaced_while_it_runs_keeps_offsets(built, tmp_path):
    shutil.copy(built, tmp_path / "libwork.so")
    other_build = (
        built.read_bytes().replace(b"GNU\0", b"GNX\0").replace(b"hot_static", b"hot_stolen")
    )
    (tmp_path / "new.so").write_bytes(other_build)
    source = """
import ctypes
library = ctypes.CDLL("./libwork.so")

def work():
    library.entry(ctypes.c_long(1_000_000))

show_stacks(work, before_stop=lambda: os.replace("new.so", "libwork.so"))
"""
    stacks, notices = stacks_of(tmp_path, source)
    leaves = {stack[-1] for stack in stacks if stack}
    assert f"libwork.so+{functions(built)['hot_static'].start:#x}" in leaves
    assert any("libwork.so" in it and "has changed" in it for it in notices)
