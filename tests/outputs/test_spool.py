"""A running program's spool."""

import json
import platform
import shutil
import sys
import time
from subprocess import PIPE, Popen

import pytest
from support import PRELUDE, TESTS, chance_error, names, run_program, seconds_in

import selfprof


def test_a_spool_has_each_samples_time_and_balanced_books(tmp_path):
    source = """
    def early(): burn(0.7)
    def late(): burn(0.7)
    selfprof.start("out.spool", hz=1000)
    early()
    turn = time.time_ns()
    late()
    print(json.dumps([turn, selfprof.stop().cpu_ns]))
    """
    turn, cpu_ns = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.spool", dwarf=False)  # its time limit gives a notice
    assert not profile.notices
    assert profile.cpu_ns == pytest.approx(cpu_ns, rel=0.002)
    assert abs(seconds_in(profile, "__main__.early") - 0.7) <= chance_error(0.7, 1000)
    for sample in selfprof.read_samples(tmp_path / "out.spool"):
        if "__main__.early" in names(sample):
            assert sample.time_ns <= turn + 10**6
        if "__main__.late" in names(sample):
            assert sample.time_ns >= turn - 10**6


def test_a_known_stack_takes_at_most_six_bytes(tmp_path):
    source = """
    selfprof.start("out.spool", hz=2000, native=False)
    marks = []
    for seconds in (0.3, 1):
        burn(seconds)
        marks.append((selfprof.stats()["samples"], os.path.getsize("out.spool")))
    print(json.dumps(marks))
    """
    (samples, size), (more_samples, larger) = run_program(tmp_path, source)
    assert 0 < larger - size <= 6 * (more_samples - samples)


@pytest.mark.parametrize(
    ("work", "seconds"),
    [("sum(range(1 << 60))", 1.3), ("burn(60)", 1.3), ("time.sleep(6.25), burn(60)", 0.6)],
    ids=["GIL held", "Python", "while the watcher dozes"],
)
def test_a_kill_loses_a_quarter_second_at_most_and_a_restart_keeps_the_evidence(
    tmp_path, work, seconds
):
    """It is judged by the CPU time that the process had used, which waiting for a core is not."""
    source = f"{PRELUDE}selfprof.start('out.spool')\nprint(time.process_time(), flush=True)\n{work}"
    with Popen([sys.executable, "-c", source], cwd=tmp_path, stdout=PIPE) as process:
        before = float(process.stdout.readline())
        while (used := time.clock_gettime(~process.pid << 3 | 2) - before) < seconds:
            time.sleep(0.01)
        process.kill()
    for _ in range(2):
        run_program(tmp_path, "selfprof.start('out.spool')")
    killed = selfprof.load(tmp_path / "out.previous.spool", dwarf=False)
    assert seconds_in(killed, "__main__.<module>") >= used - 0.25
    assert selfprof.load(tmp_path / "out.spool", dwarf=False).cpu_ns < 0.5e9


def test_a_finished_spool_of_version_1_is_not_set_aside(tmp_path):
    shutil.copy(TESTS / "compatibility/release-587ac8f/cpu.spool", tmp_path / "out.spool")
    run_program(tmp_path, "selfprof.start('out.spool')")
    assert [it.name for it in tmp_path.glob("*.spool")] == ["out.spool"]


def test_polling_stats_does_not_make_a_new_spool_look_unfinished(tmp_path):
    source = """
    def poll():
        while True:
            selfprof.stats()
    sys.setswitchinterval(1e-5)
    threading.Thread(target=poll, daemon=True).start()
    for number in range(40):
        with selfprof.profile(f"{number}.spool"):
            burn(0.002)
    """
    run_program(tmp_path, source)
    assert {it.name for it in tmp_path.glob("*.spool")} == {f"{it}.spool" for it in range(40)}
    assert all(selfprof.load(it, dwarf=False).duration_ns for it in tmp_path.glob("*.spool"))


RECORDER = """
selfprof.start("out.spool", hz=2000, native=False, max_bytes="20K")
print(flush=True)
sizes = []
for phase in range(150):
    with selfprof.labels(phase=phase, filler="x" * 190):
        burn(0.03)
    sizes.append(os.path.getsize("out.spool"))
print(json.dumps([max(sizes), selfprof.stats()["failures"]]))
"""


def test_with_a_cap_it_keeps_the_newest_samples_and_a_follower_sees_each_once(tmp_path):
    path = tmp_path / "out.spool"
    with Popen([sys.executable, "-c", PRELUDE + RECORDER], cwd=tmp_path, stdout=PIPE) as process:
        process.stdout.readline()
        followed = [it for it in selfprof.read_samples(path, follow=True) if it.count]
        largest, failures = json.loads(process.stdout.readline())
    assert 10 << 10 < largest <= 20 << 10 and path.stat().st_size <= 20 << 10 and not failures
    assert [it.name for it in tmp_path.iterdir()] == ["out.spool"]

    profile = selfprof.load(path, dwarf=False)
    phases = {it.labels["phase"] for it in profile.samples() if "phase" in it.labels}
    assert phases == set(range(min(phases), 150)) and 20 < min(phases) < 140
    assert [it for it in profile.notices if "dropped" in it]

    assert {it.labels.get("phase", 0) for it in followed} == set(range(150))
    assert len({it.time_ns for it in followed}) > 0.99 * len(followed)


def test_time_that_a_full_disk_refused_shows_as_lost(tmp_path):
    source = """
    import resource
    def refused(): burn(0.5)
    selfprof.start("out.spool")
    burn(0.2)
    selfprof.stats()
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("out.spool") + 20, -1))
    refused()
    failure = selfprof.stats()["last_failure"]
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    burn(0.2)
    print(json.dumps(failure))
    """
    assert "out.spool: File too large" in run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.spool", dwarf=False)
    assert seconds_in(profile, "__main__.refused") == 0
    assert abs(seconds_in(profile, "[lost]") - 0.5) < chance_error(0.5, 100) / 2
    assert abs(seconds_in(profile, "__main__.burn") - 0.4) < chance_error(0.4, 100) / 2


def test_a_request_that_is_killed_under_way_has_its_endpoint(tmp_path):
    source = """
    from selfprof.contrib.wsgi import ProfilerMiddleware
    def view(environ, start_response):
        environ["selfprof.route"] = "/fatal"
        while b"GET /fatal" not in open("out.spool", "rb").read():
            burn(0.05)
        os._exit(0)
    ProfilerMiddleware(view, output="out.spool")({"REQUEST_METHOD": "GET"}, None)
    """
    run_program(tmp_path, source)
    samples = selfprof.load(tmp_path / "out.spool", dwarf=False).filter(focus="burn").samples()
    assert {it.labels.get("endpoint") for it in samples} == {"GET /fatal"}


@pytest.mark.parametrize(
    "meddling", ["os.unlink(PATH)", "os.truncate(PATH, 0)", "os.truncate(PATH, 3001)"]
)
def test_a_spool_that_someone_removes_or_cuts_goes_on_and_stays_readable(tmp_path, meddling):
    source = f"""
    PATH, copies = "out.spool", {{}}
    selfprof.start(PATH, hz=2000, native=False, max_bytes="12K")
    for phase in range(90):
        with selfprof.labels(phase=phase, filler="x" * 190):
            burn(0.015)
        selfprof.stats()
        if phase == 15:
            {meddling}
        elif phase > 15:
            copies[phase] = open(PATH, "rb").read()
    selfprof.stop()
    for phase, content in copies.items():
        with open(PATH, "wb") as file:
            file.write(content)
        assert selfprof.load(PATH, dwarf=False, labels={{"phase": phase}}).cpu_ns
    """
    run_program(tmp_path, source)


def test_a_spool_does_not_take_the_place_of_a_closed_standard_stream(tmp_path):
    source = """
    os.close(2)
    with selfprof.profile("out.spool"):
        burn(0.1)
        print(json.dumps(os.path.exists("/proc/self/fd/2")))
    """
    assert run_program(tmp_path, source) is False


def test_a_program_that_forks_all_the_time_is_spooled_too(tmp_path):
    source = """
    selfprof.start("out.spool", hz=1000)
    size, end = os.path.getsize("out.spool"), time.monotonic() + 30
    while os.path.getsize("out.spool") == size:
        assert time.monotonic() < end
        burn(0.001)
        os.waitpid(os.fork() or os._exit(0), 0)
    """
    run_program(tmp_path, source)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs x86-64 code")
@pytest.mark.parametrize("killed", [False, True])
def test_generated_code_gets_its_name_from_the_perf_map(tmp_path, killed):
    source = f"""
    import ctypes, mmap
    KILLED = {killed}
    code = mmap.mmap(-1, 4096, prot=7)
    code.write(bytes.fromhex("b900000001 ffc9 75fc c3"))  # counts down
    address = ctypes.addressof(ctypes.c_char.from_buffer(code))
    with open(path := f"/tmp/perf-{{os.getpid()}}.map", "w") as file:
        file.write(f"{{address:x}} a counting\\n")
    selfprof.start("out.spool")
    while time.thread_time() < 0.5 or KILLED and b"counting" not in open("out.spool", "rb").read():
        ctypes.CFUNCTYPE(None)(address)()
    KILLED or selfprof.stop()
    os.unlink(path), os._exit(0)
    """
    run_program(tmp_path, source)
    assert seconds_in(selfprof.load(tmp_path / "out.spool", dwarf=False), "counting") > 0.1
