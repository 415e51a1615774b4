import textwrap
from pathlib import Path

import pytest
from support import run_program, shared_library

HOST = """
import ctypes, signal
host = ctypes.CDLL({path!r})
host.compute.argtypes, host.compute.restype = [ctypes.c_double], ctypes.c_double
def forbid(call, error):
    assert host.forbid(ctypes.c_int.in_dll(host, call + "_call"), error) == 0
def resident_mb():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
def timers():
    return open("/proc/self/timers").read().count("ClockID:")
def in_threads(count, target):
    threads = [threading.Thread(target=target, name=f"worker {{it}}") for it in range(count)]
    [it.start() for it in threads], [it.join() for it in threads]
import logging
logged = []
logging.getLogger("selfprof").addFilter(lambda record: logged.append(record.getMessage()))
"""


@pytest.fixture(scope="session")
def host_library(tmp_path_factory):
    source = Path(__file__).with_name("host.c")
    return shared_library(tmp_path_factory.mktemp("host") / "libhost.so", source)


@pytest.fixture
def program(tmp_path, host_library):
    """Runs source text that can use host.c and the helpers above. Returns the JSON it printed."""

    def run(source, *arguments, **options):
        source = HOST.format(path=str(host_library)) + textwrap.dedent(source)
        return run_program(tmp_path, source, *arguments, **options)

    return run
