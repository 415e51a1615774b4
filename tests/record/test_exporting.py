"""What an export needs is loaded in time, and what it made is freed without the collector."""

import pytest
from support import run_program, shared_library

IMPORTS = """
import ctypes, threading
from selfprof._profiler import preload
selfprof.start("out/", interval=0.5, hz=250, **OPTIONS)
spin = ctypes.CDLL("./spin.so").spin
preload.for_export(None) if USUAL else preload._load_all(*preload._extras)
before = set(sys.modules)
def 函数():
    burn(0.4), spin()
def \U00020000():
    函数()
\U00020000()
text = {it.name for sample in selfprof.stop().samples() for it in sample.frames}
print(json.dumps([sorted(set(sys.modules) - before), sorted(text)]))
"""


@pytest.mark.parametrize(("usual", "options"), [(True, {}), (False, {"dwarf": True})])
def test_nothing_is_imported_after_preloading(tmp_path, usual, options):
    (tmp_path / "spin.c").write_text("void spin(void) { for (volatile int i = 1e8; i--;) {} }")
    shared_library(tmp_path / "spin.so", tmp_path / "spin.c", "-g")
    imported, names = run_program(tmp_path, f"USUAL, OPTIONS = {usual}, {options}{IMPORTS}")
    assert imported == []
    assert {"spin", "__main__.函数", "__main__.\U00020000"} <= set(names)


def test_a_finished_block_leaves_no_tables_behind(tmp_path):
    source = """
    import gc
    gc.disable()
    for _ in range(5):
        with selfprof.profile("out.pb.gz", hz=250):
            burn(0.05)
    kinds = ("Symbolizer", "StackMap", "Session", "Accumulator", "_Writer")
    print(sum(type(it).__name__ in kinds for it in gc.get_objects()))
    """
    assert run_program(tmp_path, source) == 0
