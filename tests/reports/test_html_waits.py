"""The page's timeline of a real spool of wall time."""

import pytest
from reports.pages import table
from support import run_program

import selfprof


def test_each_range_of_the_timeline_has_its_share_of_many_idle_threads(tmp_path, show):
    source = """
    for _ in range(80):
        threading.Thread(target=time.sleep, args=[600], name="idle", daemon=True).start()
    with selfprof.profile("out.spool", mode="wall"):
        time.sleep(1.6)
    """
    run_program(tmp_path, source)
    page = show(selfprof.load(tmp_path / "out.spool", thread="idle", dwarf=False)._data)
    for since in (0.25, 0.75, 1):
        for field, value in (("#until", since + 0.5), ("#since", since)):
            page.fill(field, str(value))
            page.press(field, "Enter")
        seconds = sum(float(it.split()[0]) for it in table(page) if it.split()[1] == "s")
        assert seconds == pytest.approx(40, rel=0.02)
