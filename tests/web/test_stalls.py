"""Making a profile must leave the GIL to requests, however large the libraries are."""

import pytest
from support import run_program, shared_library

SYMBOLS = 100_000

# Every stretch of work between two pauses is measured on the working thread's own CPU clock.
PROGRAM = """
import ctypes, gc, glob
from selfprof._support import pacing
from selfprof._web import endpoint
from selfprof._symbols.symbolizer import Symbolizer
from selfprof.contrib import wsgi

gc.disable()  # a collection can fall on any thread
stretches, symbolize = [], Symbolizer.symbolize

def measured(*arguments):
    pause, marks = pacing._pace.pause, [time.thread_time()]
    pacing._pace.pause = lambda: (marks.append(time.thread_time()), pause())
    try:
        return symbolize(*arguments)
    finally:
        pacing._pace.pause = pause
        marks.append(time.thread_time())
        stretches.extend(after - before for before, after in zip(marks, marks[1:]))

Symbolizer.symbolize = measured
library = ctypes.CDLL("./large.so")
app = wsgi.ProfilerMiddleware(lambda *_: [library.spin(200_000_000)], **OPTIONS)
app({}, None)
if "token" in OPTIONS:
    question = {"PATH_INFO": endpoint.PATH, "REQUEST_METHOD": "GET"}
    question["HTTP_AUTHORIZATION"] = "Bearer t"
    with open("0.pb.gz", "wb") as file:
        file.writelines(app(question, lambda *_: None))
while not glob.glob("*.pb.gz"):
    time.sleep(0.05)
Symbolizer.symbolize = symbolize
leaves = [it.frames[0].name for it in selfprof.load(min(glob.glob("*.pb.gz"))).samples()]
print(json.dumps([max(stretches), "hidden_spin" in leaves]))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    symbols = r".altmacro\n.macro one n\n.type f\\n,STT_FUNC\nf\\n: nop\n.size f\\n,.-f\\n\n.endm\n"
    symbols += rf".set i,0\n.rept {SYMBOLS}\none %i\n.set i,i+1\n.endr\n.noaltmacro"
    (directory / "large.c").write_text(f"""
        __asm__(".text\\n{symbols}");
        __attribute__((noipa)) static void hidden_spin(int count) {{
            for (volatile int i = 0; i < count; i++) {{}}
        }}
        void spin(int count) {{ hidden_spin(count); }}
    """)
    return shared_library(directory / "large.so", directory / "large.c")


@pytest.mark.parametrize(
    "options", [{"output": "./", "interval": 1}, {"token": "t"}], ids=["output", "route"]
)
def test_a_large_symbol_table_is_read_in_short_slices(tmp_path, library, options):
    (tmp_path / "large.so").symlink_to(library)
    source = f"OPTIONS = {options}\n{PROGRAM}"
    longest, is_named = run_program(tmp_path, source, env={"TMPDIR": str(tmp_path)})
    print(longest)
    assert is_named and longest < 0.05
