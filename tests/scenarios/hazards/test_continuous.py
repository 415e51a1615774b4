"""Left on for good: rotation, caps and disks that fail."""

import os

import pytest
from support import seconds_in

import selfprof


def test_workers_share_a_directory_and_every_file_is_whole_when_it_appears(program, tmp_path):
    source = """
    selfprof.start("out/", interval=0.2)
    workers = set()
    for _ in range(8):
        if (child := os.fork()) == 0:
            for _ in range(10):
                host.compute(0.02), time.sleep(0.08)
            selfprof.stop(), os._exit(0)
        workers.add(child)
    running, read = set(workers), set()
    while running:
        for name in {it for it in os.listdir("out") if it[0] != "."} - read:
            selfprof.load(f"out/{name}"), read.add(name)
        running = {it for it in running if os.waitpid(it, os.WNOHANG)[0] == 0}
        time.sleep(0.005)
    print(json.dumps(list(workers)))
    """
    for pid in program(source):
        files = list((tmp_path / "out").glob(f"selfprof-*Z-{pid}-*.pb.gz"))
        assert len(files) >= 2
        seen = seconds_in(selfprof.merge(map(selfprof.load, files)), "compute")
        assert seen == pytest.approx(0.2, abs=0.1)


def test_a_directory_stays_under_its_cap_across_runs_and_spares_other_files(program, tmp_path):
    source = """
    with selfprof.profile("out/", interval=0.1, max_bytes="6K"):
        seen = set()
        while len(seen) < 15:
            burn(0.02)
            seen.update(it for it in os.listdir("out") if it.startswith("selfprof-"))
    print(os.getpid())
    """
    (tmp_path / "out").mkdir()
    (tmp_path / "out/theirs.pb.gz").write_bytes(bytes(100_000))
    program(source)
    pid = program(source)
    ours = list((tmp_path / "out").glob("selfprof-*"))
    assert 0 < sum(it.stat().st_size for it in ours) <= 6 << 10
    assert any(f"-{pid}-" in it.name for it in ours)
    assert (tmp_path / "out/theirs.pb.gz").stat().st_size == 100_000


FAULTS = {
    "full": (
        "resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))",
    ),
    "vanished": (
        "os.rename('disk', 'gone'); open('disk', 'w').close()",
        "os.unlink('disk')",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_disk_is_counted_and_logged_once_and_writing_resumes(program, tmp_path, fault):
    source = """
    import resource
    selfprof.start("disk/out/", interval=0.1)
    exec(sys.argv[1])
    while selfprof.stats()["failures"] < 3:
        burn(0.05)
    exec(sys.argv[2])
    host.compute(0.3)
    selfprof.stop()
    print(json.dumps(logged))
    """
    (message,) = program(source, *FAULTS[fault], env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert "disk/out" in message
    files = list((tmp_path / "disk/out").iterdir())
    assert seconds_in(selfprof.merge(map(selfprof.load, files)), "compute") > 0.2


@pytest.mark.parametrize("name", ["out.pb.gz", "out.spool"])
def test_stop_returns_the_profile_that_a_full_disk_refuses(program, tmp_path, name):
    os.symlink("/dev/full", tmp_path / name)
    source = """
    selfprof.start(sys.argv[1])
    burn(0.2)
    print(json.dumps([selfprof.stop().filter(focus="burn").cpu_ns, logged]))
    """
    cpu_ns, (message,) = program(source, name)
    assert cpu_ns >= 0.1e9
    assert "No space left" in message


def test_one_failed_export_does_not_spoil_the_next(program, tmp_path):
    source = """
    from selfprof._formats.pprof import writer
    encode = writer.encode
    def fail_once(*_):
        writer.encode = encode
        raise TypeError("odd data")
    writer.encode = fail_once
    with selfprof.profile("out/", interval=0.1):
        while len(os.listdir("out")) < 2:
            burn(0.05)
        print(json.dumps([selfprof.stats()["failures"], logged]))
    """
    failures, (message,) = program(source)
    assert failures == 1
    assert "odd data" in message
    assert all(selfprof.load(it).cpu_ns for it in (tmp_path / "out").iterdir())


def test_memory_levels_off_under_endless_new_code_threads_and_labels(program):
    source = """
    from itertools import count
    numbers = count()
    text = "".join(f"def level_{it}(): level_{it + 1}()\\n" for it in range(12))
    levels = compile(text + "def level_12(): host.compute(0.0003)", "generated", "exec")
    def copied(constant):
        return constant and constant.replace(co_firstlineno=next(numbers) + 1)
    def novelty():
        for _ in range(20):
            name = f"module_{next(numbers)}_{'x' * 150}"  # some Pythons never free functions' names
            threading.current_thread().name = name
            names = {"host": host, "__name__": name}
            exec(levels.replace(co_consts=tuple(map(copied, levels.co_consts))), names)
            with selfprof.labels(**{"request": name, name[:20]: 1}):
                names["level_0"]()
            names.clear()
    selfprof.start("disk/out/", hz=5000, interval=0.1)
    os.rename("disk", "gone"), open("disk", "w").close()
    peaks = []
    for _ in range(3):
        peaks.append(0)
        for _ in range(12):
            in_threads(15, novelty)
            exports = selfprof.stats()["failures"]
            while selfprof.stats()["failures"] == exports:
                time.sleep(0.02)
            peaks[-1] = max(peaks[-1], resident_mb())
    print(json.dumps(peaks))
    """
    peaks = program(source, timeout=280)

    # Each third brings 47,000 new functions, which would take about 40 MB to keep.
    assert peaks[2] - max(peaks[:2]) < 5
