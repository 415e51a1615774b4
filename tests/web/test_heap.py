"""/debug/pprof/heap and /allocs."""

import os
import signal
from collections import Counter

from heaps import MB, bytes_in, run_heap_program, under
from support import go_pprof
from web.serving import BEARER, TOKEN, gunicorn, running, wait_until

import selfprof

HEAP, ALLOCS = "/debug/pprof/heap", "/debug/pprof/allocs"


def fetched(server, path):
    response = server.get(path, BEARER)
    assert response.status == 200, response.body
    (server.directory / "fetched.pb.gz").write_bytes(response.body)
    return selfprof.load(server.directory / "fetched.pb.gz")


def leaks_by_pid(profile):
    found = Counter()
    for sample in under(profile, "work.leak"):
        if sample.values["inuse_space"] >= 20 * MB:
            assert sample.labels["endpoint"] == "GET /leak"
            found[sample.labels["pid"]] += sample.values["inuse_space"] // (20 * MB)
    return found


def test_the_routes_cover_the_workers_that_are_running(tmp_path):
    with running(tmp_path, gunicorn("flask_app:app"), token=TOKEN, memory=1) as server:
        leaks = Counter()
        wait_until(
            lambda: (
                leaks.update(it[0] for it in server.visit(["/leak"] * 4))
                or leaks.keys() - [min(leaks)]
            )
        )
        heap = fetched(server, HEAP)
        assert leaks_by_pid(heap) == leaks
        assert bytes_in(heap, "work.leak", "alloc_space") // (70 * MB) == leaks.total()
        assert server.get(HEAP).status == 401
        for query in "format=html", "format=html&seconds=1":
            assert server.get(f"{HEAP}?{query}", BEARER).status == 200
        for path, shown in (HEAP, "inuse_space"), (ALLOCS, "alloc_space"):
            report = go_pprof("-top", f"http://me:{TOKEN}@127.0.0.1:{server.port}{path}").stdout
            assert f"Type: {shown}" in report
            assert "work.leak" in report
        wait_until(lambda: not leaks_by_pid(fetched(server, f"{HEAP}?seconds=1")))
        os.kill(killed := min(leaks), signal.SIGKILL)
        del leaks[killed]
        wait_until(lambda: leaks_by_pid(fetched(server, HEAP)) == leaks)


def test_allocations_count_from_the_start_when_old_files_are_gone(tmp_path):
    source = """
    import glob, urllib.request
    from selfprof._web import history
    from selfprof.contrib.server import serve

    history._FILE_NS = 1

    def early():
        kept[0] = bytes(30_000_000)
        bytes(50_000_000)

    with serve(port=0, token="t", memory=True) as server:
        early()
        while len(glob.glob("selfprof-history-*/*.spool")) < 4:
            time.sleep(0.1)
        url = f"http://127.0.0.1:{server.port}/debug/pprof/allocs"
        request = urllib.request.Request(url, headers={"Authorization": "Bearer t"})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        open("memory.pb.gz", "wb").write(opener.open(request).read())
    """
    run_heap_program(tmp_path, source, env={"TMPDIR": str(tmp_path)})
    profile = selfprof.load(tmp_path / "memory.pb.gz")
    assert bytes_in(profile, "__main__.early") // MB == 30
    assert bytes_in(profile, "__main__.early", "alloc_space") // MB == 80


def test_without_the_option_the_routes_say_so(tmp_path):
    with running(tmp_path, gunicorn("--workers=1", "flask_app:app"), token=TOKEN) as server:
        response = server.get(HEAP, BEARER)
    assert (response.status, response.headers["X-Go-Pprof"]) == (404, "1")
    assert b"set the option memory" in response.body
