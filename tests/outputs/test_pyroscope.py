"""Pushing, against a recorder on loopback that applies the rules of Pyroscope's /ingest."""

import gzip
import io
import re
import socket
import ssl
import textwrap
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from support import PRELUDE, chance_error, run, run_program, run_python, seconds_in, tool
from web.serving import wait_until

import selfprof
from selfprof._formats import detect
from selfprof._model.profile import (
    CPU,
    SAMPLES,
    WALL,
    Frame,
    IndexedSample,
    Location,
    ProfileData,
    ValueType,
)
from selfprof._outputs import pyroscope, series
from selfprof._outputs.addresses import Address
from selfprof._outputs.choice import choose_output
from selfprof._outputs.http import Server
from selfprof._support.options import resolve

NAME = r"[\w./-]+\{(\w+=[^,={}]+,?)*\}"
LOCATIONS = [Location((Frame(f"f{number}", "python"),)) for number in range(200)]


@pytest.fixture(autouse=True)
def no_proxy_of_the_machine(monkeypatch):
    for name in "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body, url = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path)
        push = SimpleNamespace(path=url.path, query=dict(parse_qsl(url.query)))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        status = push.status = self.server.always.get(int(push.query["from"]), status)
        push.headers, push.size = self.headers, len(gzip.decompress(body))
        push.data = detect.read(io.BytesIO(body))
        self.server.pushes.append(push)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(b"the reason")

    def log_message(self, *_):
        pass


@contextmanager
def recording(*statuses, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.statuses, server.pushes = list(statuses), []
        server.always = {}  # the status for a profile, by its start
        server.url = f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
    for push in server.pushes:
        assert re.fullmatch(NAME, push.query["name"]) and push.query["format"] == "pprof"
        check_limits(push.data, push.size, other_names=5)


def check_limits(data, size, other_names):
    assert len(data.samples) <= 16_000 and size < (2 << 20) - 100_000
    assert not any("-" in it.name for it in data.value_types)
    for labels in {sample.labels for sample in data.samples}:
        assert all(re.fullmatch(r"(?!__)[A-Za-z_]\w*", key, re.ASCII) for key, _ in labels)
        names = {key for key, value in labels if isinstance(value, str)} - {"span_id", "trace_id"}
        assert len(names) + other_names <= 30


def made(number=1, labels=()):
    samples = [IndexedSample((0,), labels, (1, number))]
    return ProfileData((SAMPLES, CPU), LOCATIONS, samples, start_ns=number * 10**9)


def sink(url, **options):
    return pyroscope.Pyroscope(resolve({"output": url, **options}))


def deliver_and_wait(it, *profiles):
    for data in profiles:
        it.deliver(data)
        wait_until(lambda: not it._has_thread)


def tries(server):
    return [(int(push.query["from"]), push.status) for push in server.pushes]


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(pyroscope, "_FIRST_PAUSE", 0)
    monkeypatch.setattr(pyroscope, "EXIT_SECONDS", 60)


@pytest.mark.parametrize(
    "before", ["", "from gevent import monkey; monkey.patch_all()"], ids=["", "gevent"]
)
def test_each_interval_is_pushed_and_the_last_at_exit(tmp_path, before):
    with recording() as server:
        began = time.time()
        run_program(
            tmp_path,
            f"""
            {before}
            selfprof.start("{server.url}/prefix/", interval=0.3, hz=250, service_name="shop",
                           tenant="team", labels={{"env": "test", "note": "a,b}}"}})
            with selfprof.labels(shard=3):
                burn(0.4)
            time.sleep(1)
            burn(0.2)
            """,
            env={"SELFPROF_AUTH": "u:p"},
        )
    assert len(server.pushes) >= 3
    for push in server.pushes:
        assert push.path == "/prefix/ingest"
        assert (push.headers["Authorization"], push.headers["X-Scope-OrgID"]) == (
            "Basic dTpw",
            "team",
        )
        assert re.fullmatch(r"shop\{env=test,__session_id__=[0-9a-f]{16}\}", push.query["name"])
        assert began - 1 <= int(push.query["from"]) < int(push.query["until"]) <= time.time() + 1
        assert (push.data.value_types[-1], push.data.period_type) == (CPU, CPU)
    whole = selfprof.merge(selfprof.Profile(push.data) for push in server.pushes)
    assert seconds_in(whole, "__main__.burn") == pytest.approx(0.6, abs=chance_error(0.6, 250))
    assert {it.labels["note"] for it in whole.samples()} == {"a,b}"}
    assert {it.labels.get("shard") for it in whole.samples()} == {"3", None}


def test_profiles_are_shaped_as_pyroscope_takes_them():
    labels = (("9 läbel", "x"), ("__name__", "x"), ("thread", "Thread-12"))
    samples = [IndexedSample((a, b) * 50, labels, (1, 2, 3)) for a in range(200) for b in range(90)]
    with recording() as server:
        it = sink(server.url.replace("//", "//u%40x:p@"))
        it.deliver(ProfileData((SAMPLES, CPU, WALL), LOCATIONS, samples, command="my app.py"))
        wait_until(lambda: len(server.pushes) == 8)
        it.close()
    assert server.pushes[0].headers["Authorization"] == "Basic dUB4OnA="
    assert server.pushes[0].query["name"].startswith("my_app{")
    assert dict(server.pushes[0].data.samples[0].labels)["thread"] == "Thread-N"
    for kind, value in (CPU, 2), (WALL, 3):
        parts = [it.data for it in server.pushes if it.data.value_types == (SAMPLES, kind)]
        assert sum(it.values[1] for part in parts for it in part.samples) == 18_000 * value
        assert len({part.start_ns // 10**6 for part in parts}) == len(parts)


def test_a_failing_server_is_left_alone_and_then_gets_the_newest_profiles(monkeypatch):
    monkeypatch.setattr(pyroscope, "_FIRST_PAUSE", 200)
    monkeypatch.setattr(pyroscope, "EXIT_SECONDS", 60)
    with recording(503) as server:
        it = sink(server.url)
        it.deliver(made(1))
        wait_until(lambda: server.pushes and not it._has_thread)
        for number in range(2, 101):
            it.deliver(made(number))
        assert len(server.pushes) == 1
        it.close()
    assert [int(push.query["from"]) for push in server.pushes] == [1, *range(69, 101)]


@pytest.mark.parametrize("status", [302, 400, 401])
def test_a_refused_profile_is_reported_and_not_sent_again(caplog, status):
    with recording(status) as server:
        it = sink(server.url.replace("//", "//u:PRIVATE@"))
        it.deliver(made(1))
        it.deliver(made(2))
        wait_until(lambda: not it._has_thread)
        it.close()
    assert [(push.path, push.status) for push in server.pushes] == [
        ("/ingest", status),
        ("/ingest", 200),
    ]
    assert f"status {status} 'the reason'" in caplog.text and "PRIVATE" not in caplog.text


@pytest.mark.parametrize("status", [422, 429, 503])
def test_no_profile_is_lost_to_an_outage(no_pauses, status):
    with recording(*[status] * 100) as server:
        it = sink(server.url)
        deliver_and_wait(it, *map(made, range(1, 9)))
        assert len(server.pushes) <= 2 * 8
        server.statuses.clear()
        deliver_and_wait(it, made(9))
        assert sorted(number for number, got in tries(server) if got == 200) == [*range(1, 10)]
        it.close()


@pytest.mark.parametrize("status", [422, 429, 502])
def test_a_profile_that_never_passes_holds_up_no_other(no_pauses, caplog, status):
    with recording() as server:
        it, server.always = sink(server.url), {1: status}
        deliver_and_wait(it, *map(made, range(1, 7)))
        it.close()
    assert [number for number, _ in tries(server)] == [1, 2, 1, 3, 1, 4, 1, 5, 6]
    assert f"status {status}" in caplog.text


def test_a_profile_is_given_up_before_the_server_would_find_it_too_old(no_pauses, monkeypatch):
    with recording(422) as server:
        it = sink(server.url)
        deliver_and_wait(it, made(1))
        later = 3600 - pyroscope.LONGEST_INTERVAL
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + later)
        monkeypatch.setattr(pyroscope, "time", clock)
        deliver_and_wait(it, made(2))
        it.close()
    assert tries(server) == [(1, 422), (2, 200)]


def test_a_long_interval_is_pushed_in_shorter_ones():
    with recording() as server:
        options = resolve({"output": server.url, "interval": 7200})
        assert choose_output(options, is_child=False)().due <= time.monotonic() + 900


def test_parts_are_cut_by_their_bytes_and_spaced_by_the_rate_limit(monkeypatch):
    pauses = []
    monkeypatch.setattr(pyroscope.http, "pause", pauses.append)
    with recording() as server:
        it = sink(server.url)
        deliver_and_wait(it, with_long_names())
        it.close()
    assert sum(it.values[1] for push in server.pushes for it in push.data.samples) == 1500 * 7
    assert pauses == [0, *(push.size / (4 << 20) for push in server.pushes[:-1])]


def with_long_names():
    """4.5 MB in few samples, which gzip makes tiny."""
    locations = [Location((Frame(f"{number:03000}", "python"),)) for number in range(1500)]
    samples = [IndexedSample((number,), (), (1, 7)) for number in range(1500)]
    return ProfileData((SAMPLES, CPU), locations, samples)


def test_of_too_many_labels_the_ids_and_the_main_ones_are_kept(caplog):
    of_process = {f"z{number}": "x" for number in range(15)} | {"trace_id": "12" * 16}
    kept = of_process | {
        "span_id": "0123456789012345",
        "endpoint": "GET /",
        "thread": "T",
        "pid": 1,
    }
    labels = kept | {f"a{number:02}": "x" for number in range(16)}
    with recording() as server:
        it = sink(server.url, labels=of_process)
        deliver_and_wait(it, made(labels=tuple(sorted(labels.items()))))
        it.close()
    (push,) = server.pushes
    assert dict(push.data.samples[0].labels) == kept | {f"a0{number}": "x" for number in range(8)}
    assert "z1=x" in push.query["name"] and "trace_id" not in push.query["name"]
    assert re.search("labels were left out.*: a08, a09", caplog.text)


def test_every_span_keeps_its_ids_and_only_what_was_sampled_is_sent():
    ids = [(("span_id", f"{it:016}"), ("trace_id", f"{it:032}")) for it in range(3000)]
    samples = [IndexedSample((0,), it, (1, 0, 5)) for it in ids]
    samples.append(IndexedSample((1,), (("endpoint", "GET /"),), (0, 9, 0)))
    types = SAMPLES, ValueType("requests", "count"), ValueType("page-faults", "count")
    data = ProfileData(types, LOCATIONS, samples, period_type=types[2])
    with recording() as server:
        it = sink(server.url)
        deliver_and_wait(it, data)
        it.close()
    (push,) = server.pushes
    for got in push.data, scrape(data):
        assert [it.name for it in got.value_types] == ["samples", "page_faults"]
        assert [it.labels for it in got.samples] == ids


def scrape(data):
    body = series.scraped(data, ())
    found = detect.read(io.BytesIO(body))
    check_limits(found, len(gzip.decompress(body)), other_names=10)
    return found


def test_a_scrape_is_thinned_to_fit_and_each_series_and_caller_keeps_its_time():
    def by_caller(data):
        totals = Counter()
        for stack, labels, (_, cpu, wall), _ in data.samples:
            key = dict(labels)["state"], data.locations[stack[-1]].frames[0].name
            totals.update({(*key, "cpu"): cpu, (*key, "wall"): wall})
        return totals

    samples = [
        IndexedSample((leaf, middle, root), (("pid", 1), ("state", state)), (1, cpu, wall))
        for leaf in range(60)
        for middle in range(50)
        for root in range(4)
        for state, cpu, wall in [("running", root + 1, root + 1), ("blocked", 0, 1000 + leaf)]
    ]
    data = ProfileData((SAMPLES, CPU, WALL), LOCATIONS, samples)
    got = scrape(data)
    assert len(got.samples) > 8000 and "24000 samples were thinned" in got.notices[0]
    for column in range(3):
        assert len({sum(it.values[column] for it in of.samples) for of in (data, got)}) == 1
    for (state, root, kind), truth in by_caller(data).items():
        if (state, kind) in [("running", "cpu"), ("blocked", "wall")]:
            assert by_caller(got)[state, root, kind] == pytest.approx(truth, rel=0.005)
    assert sum(it.values[1] for it in scrape(with_long_names()).samples) == 1500 * 7


def test_a_stalled_server_holds_up_neither_sampling_nor_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        drains, ended = run_program(
            tmp_path,
            f"""
            from selfprof._outputs import pyroscope
            pyroscope.REQUEST_SECONDS = 1000  # the test would time out if anything waited for it
            delivered, deliver = [], pyroscope.Pyroscope.deliver
            pyroscope.Pyroscope.deliver = lambda *it: delivered.append(deliver(*it))
            selfprof.start("http://127.0.0.1:{stalled.getsockname()[1]}", interval=0.1)
            while len(delivered) < 5:
                burn(0.05)
            print(json.dumps([len(delivered), time.time()]))
            """,
        )
    assert drains >= 5 and time.time() - ended < pyroscope.EXIT_SECONDS + 10


def test_a_server_that_drips_its_answer_meets_the_deadline():
    def drip(listener):
        with listener.accept()[0] as connection:
            while not done.wait(0.02):
                try:
                    connection.send(b"H")
                except OSError:
                    return

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=(listener,)).start()
        with pytest.raises(TimeoutError):
            server = Server(Address(*listener.getsockname()))
            server.post("/", {}, b"", time.monotonic() + 0.5, lookup=True)
        done.set()


def self_signed(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(tool("openssl"), *request, *subject, "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate


@pytest.mark.parametrize("order", ["patch(); start()", "start(); patch()"])
def test_pushes_under_gevent_use_tls_and_leave_no_thread_or_descriptor(tmp_path, order):
    source = f"""
    def patch():
        from gevent import monkey
        monkey.patch_all()
    def start():
        selfprof.start(sys.argv[1], interval=0.1)
    def held():
        return len(os.listdir("/proc/self/fd") + os.listdir("/proc/self/task"))
    {order}
    from selfprof._outputs import http, pyroscope
    posts, post = [], http.Server.post
    http.Server.post = lambda *it, **more: posts.append(1) or post(*it, **more)
    time.sleep(0.01)  # gevent makes this thread's event loop
    before, posts[:] = held(), []  # a push may be under way, but a leak in each would outgrow that
    while len(posts) < 8:
        burn(0.01), time.sleep(0.03)
    pyroscope.Pyroscope.deliver = lambda *_: None
    deadline = time.monotonic() + 60
    while (more := held() - before) > 0 and time.monotonic() < deadline:
        time.sleep(0.02)
    print(max(more, 0))
    """
    context, certificate = self_signed(tmp_path)
    with recording(context=context) as server:
        source = PRELUDE + textwrap.dedent(source)
        result = run_python(tmp_path, source, server.url, env={"SSL_CERT_FILE": str(certificate)})
    assert (result.stdout, result.stderr) == ("0\n", "")
    assert len(server.pushes) >= 5


def test_the_servers_certificate_is_verified(tmp_path, monkeypatch):
    context, certificate = self_signed(tmp_path)
    monkeypatch.setattr(pyroscope, "EXIT_SECONDS", 60)

    def push(url):
        it = sink(url)
        it.deliver(made())
        it.close()

    with recording(context=context) as server:
        with pytest.raises(selfprof.Error, match="CERTIFICATE_VERIFY_FAILED"):
            push(server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(selfprof.Error, match="mismatch"):
            push(server.url.replace("127.0.0.1", "localhost"))
        push(server.url)
    assert len(server.pushes) == 1


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("http://", {}, "output URL"),
        ("http://u:PRIVATE@127.0.0.1:port", {}, "output URL"),
        ("http://a b", {}, "output URL"),
        ("http://127.0.0.1/?a=b", {}, "output URL"),
        ("http://127.0.0.1", {"service_name": "a{b=c}"}, "service_name"),
        ("http://127.0.0.1", {"tenant": "a\r\nB: c"}, "tenant"),
    ],
)
def test_bad_settings_are_refused_at_once(url, options, words):
    with pytest.raises(selfprof.OptionError, match=words) as caught:
        sink(url, **options)
    assert "PRIVATE" not in str(caught.value)
