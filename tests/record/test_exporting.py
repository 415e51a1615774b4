"""When our Python thread runs, and what is imported for it."""

import textwrap

import pytest
from support import run_program, shared_library

WATCHING = """
def exporter():
    for tid in os.listdir("/proc/self/task"):
        if open(f"/proc/self/task/{tid}/comm").read() == "selfprof\\n":
            return tid

def wake_ups():
    status = dict(line.split(":") for line in open(f"/proc/self/task/{exporter()}/status"))
    return int(status["voluntary_ctxt_switches"])

def settled_wake_ups():
    time.sleep(0.3)
    return wake_ups()
"""


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_in_cpu_mode_no_python_of_ours_runs_between_start_and_stop(tmp_path, output):
    source = """
    from selfprof.contrib.wsgi import ProfilerMiddleware
    def view(environ, start_response):
        burn(0.02)
        environ["selfprof.route"] = "/late"
        return [b""]
    def work():
        threading.current_thread().name = "renamed"
        for _ in range(10):
            app({"REQUEST_METHOD": "GET"}, None)
    selfprof.start(sys.argv[1])
    app = ProfilerMiddleware(view)
    app({"REQUEST_METHOD": "GET"}, None)
    before = settled_wake_ups()
    for _ in range(8):
        thread = threading.Thread(target=work)
        thread.start(), thread.join(), time.sleep(0.1)
    woken = wake_ups() - before
    selfprof.stop()
    work = selfprof.load(sys.argv[1], dwarf=False).filter(focus="__main__.work")
    labels = [it.labels for it in work.filter(focus="burn").samples()]
    print(json.dumps([woken, list({(it["thread"], it["endpoint"]) for it in labels})]))
    """
    found = run_program(tmp_path, WATCHING + textwrap.dedent(source), output)
    assert found == [0, [["renamed", "GET /late"]]]


@pytest.mark.skipif("'t' in sys.abiflags", reason="tasks are not sampled without a GIL")
def test_tasks_are_not_looked_at_while_their_loop_stands_still(tmp_path):
    source = """
    import asyncio
    from selfprof._record import waiters
    looks, find = [], waiters.Finder.find
    waiters.Finder.find = lambda *args: looks.append(time.monotonic()) or find(*args)
    async def first(): await asyncio.sleep(3)
    async def second(): await asyncio.sleep(0.5)
    async def main():
        await first()
        await second()
    with selfprof.profile(mode="wall") as block:
        began = time.monotonic()
        asyncio.run(main())
    waits = [block.profile.filter(focus=it).wall_ns / 1e9 for it in ("_.first", "_.second")]
    print(json.dumps([sum(began + 1.5 < it < began + 2.9 for it in looks), waits]))
    """
    looks, waits = run_program(tmp_path, source)
    assert looks == 0
    assert waits == pytest.approx([3, 0.5], abs=0.2)


IMPORTS = """
import ctypes, threading
spin = ctypes.CDLL("./spin.so").spin
selfprof.start(OUTPUT, interval=0.5, hz=250, **OPTIONS)
before = set(sys.modules)
def 函数():
    burn(0.4), spin()
def \U00020000():
    函数()
\U00020000()
text = str(selfprof.stop())
print(json.dumps([sorted(set(sys.modules) - before), text]))
"""


@pytest.mark.parametrize(
    ("output", "options"),
    [("out/", {}), ("out/", {"dwarf": True}), ("out.html", {}), ("out.firefox.json", {})],
)
def test_nothing_is_imported_after_start(tmp_path, output, options):
    (tmp_path / "spin.c").write_text("void spin(void) { for (volatile int i = 1e8; i--;) {} }")
    shared_library(tmp_path / "spin.so", tmp_path / "spin.c", "-g")
    imported, text = run_program(tmp_path, f"OUTPUT, OPTIONS = {(output, options)}{IMPORTS}")
    assert imported == []
    assert {"spin", "__main__.函数", "__main__.\U00020000"} <= set(text.split())


def test_a_process_that_only_spools_loads_neither_protobuf_nor_the_symbolizer(tmp_path):
    source = """
    def loaded():
        return [it in sys.modules for it in ("google.protobuf", "selfprof._symbols.symbolizer")]
    selfprof.start("out.spool")
    burn(0.1)
    profile = selfprof.stop()
    print(json.dumps([loaded(), "__main__.burn" in str(profile)]))
    """
    assert run_program(tmp_path, source) == [[False, False], True]


def test_a_finished_block_leaves_no_tables_behind(tmp_path):
    source = """
    import gc
    gc.disable()
    for _ in range(5):
        with selfprof.profile("out.pb.gz", hz=250):
            burn(0.05)
    kinds = ("Symbolizer", "StackMap", "Session", "Decoder", "_Writer")
    print(sum(type(it).__name__ in kinds for it in gc.get_objects()))
    """
    assert run_program(tmp_path, source) == 0
