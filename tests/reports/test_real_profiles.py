"""From the sampler to the reports, so that the two agree on labels and markers."""

import re
import sysconfig

import pytest
from reports.profiles import row_of
from support import run_python

CONTENDED = """
    import threading, time
    from concurrent.futures import ThreadPoolExecutor
    import selfprof

    def hog():
        while time.thread_time() < 1:
            for _ in range(100_000):
                pass
        done.set()

    def nap():
        while not done.is_set():
            time.sleep(0.001)

    done, pool = threading.Event(), ThreadPoolExecutor(1)
    pool.submit(int).result()
    threads = [threading.Thread(target=it, name=it.__name__) for it in (hog, nap)]
    with selfprof.profile("app.spool", mode="wall"):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
"""


@pytest.mark.skipif(bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="there is no GIL")
def test_a_thread_that_hogs_the_gil_is_blamed(cli, tmp_path):
    run_python(tmp_path, CONTENDED)
    out = cli("report", "app.spool").out
    waiters, holders = (table.splitlines()[1].split() for table in out.split("\n\n")[-2:])
    assert waiters[-1] == "nap"
    assert holders[-3:] == ["__main__.hog", "in", "hog"]
    assert re.search(r"Left out: [\d.]+ m?s of parked threads", out)
    assert "_worker" not in out
    assert row_of(cli("report", "app.spool", "--parked").out, "concurrent.futures.thread._worker")
