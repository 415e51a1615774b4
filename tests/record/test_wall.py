"""The parts of wall mode that read each interpreter's own structures: threads, tasks, greenlets."""

import sys

import pytest
from support import names, run_program, seconds_in

import selfprof

HAS_GIL = "t" not in sys.abiflags
needs_gil = pytest.mark.skipif(not HAS_GIL, reason="without the GIL, tasks cannot be read safely")


def waited(profile, *path, **labels):
    """Wall seconds of the samples with these labels whose own functions end in `path`."""
    total = 0
    for sample in profile.filter(labels=labels).samples():
        own = [it[9:] for it in names(sample) if it.startswith("__main__.")]
        total += sample.wall_ns if tuple(own[-len(path) :]) == path else 0
    return total / 1e9


def test_a_waiting_thread_has_its_stack_and_the_gil_has_its_holder(tmp_path):
    source = """
    import ctypes
    def waiting():
        time.sleep(0.2)
    def hogging():
        ctypes.PyDLL(None).usleep(1_200_000)
    with selfprof.profile("out.pb.gz", mode="wall"):
        thread = threading.Thread(target=waiting)
        thread.start(), time.sleep(0.05), hogging(), thread.join()
    """
    run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert waited(profile, "<module>", "hogging") == pytest.approx(1.2, rel=0.05)
    blamed = waited(profile, "waiting", state="gil", gil_holder="__main__.hogging")
    queued = waited(profile, "waiting", state="runnable")  # it wakes every 5 ms to ask again
    assert (blamed > 0.5) == HAS_GIL
    if HAS_GIL:
        assert blamed + queued == pytest.approx(1.05, rel=0.05)


@needs_gil
def test_interleaved_tasks_wait_under_their_own_await_chains_and_labels(tmp_path):
    source = """
    import asyncio
    truth = {}
    async def query(seconds):
        await asyncio.sleep(seconds)
    async def fetch(seconds):
        await asyncio.sleep(seconds)
    async def handle(tenant, first, second):
        with selfprof.labels(tenant=tenant):
            for step in (first, second):
                began = time.monotonic()
                await step(1)
                truth[f"{tenant} {step.__name__}"] = time.monotonic() - began
    async def main():
        with selfprof.profile("out.pb.gz", mode="wall"):
            await asyncio.gather(handle("acme", query, fetch), handle("globex", fetch, query))
    asyncio.run(main())
    print(json.dumps(truth))
    """
    truth = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for key, seconds in truth.items():
        tenant, step = key.split()
        assert waited(profile, "handle", step, tenant=tenant) == pytest.approx(seconds, rel=0.05)


def test_waits_that_cannot_be_seen_get_a_notice(tmp_path):
    source = """
    import asyncio, greenlet, types
    def notices():
        with selfprof.profile(mode="wall") as run:
            pass
        return " ".join(run.profile.notices)
    found = [notices()]
    greenlet.greenlet(int).switch()
    found.append(notices())
    import gevent
    sys.modules["trio"] = types.ModuleType("trio")
    print(json.dumps([*found, notices(), selfprof.dump()]))
    """
    imported, used, others, dump = run_program(tmp_path, source)
    assert "greenlet" not in imported and ("asyncio" in imported) != HAS_GIL
    assert "the waits of suspended greenlets cannot be seen" in used
    assert "gevent's suspended greenlets" in others and "Trio tasks" in others
    assert ("pauses for garbage collection are not counted" in imported) != HAS_GIL
    assert "Trio tasks that are suspended" in dump and "greenlets that are suspended" in dump


@needs_gil
def test_a_choice_of_tasks_stands_for_thousands(tmp_path):
    source = """
    import asyncio
    async def common():
        await asyncio.sleep(60)
    async def rare():
        await asyncio.sleep(60)
    async def main():
        tasks = [asyncio.create_task(it()) for it in [common] * 3000 + [rare] * 1000]
        await asyncio.sleep(0)
        with selfprof.profile("out.pb.gz", mode="wall"):
            await asyncio.sleep(1.5)
    asyncio.run(main())
    """
    run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    common, rare = waited(profile, "common"), waited(profile, "rare")
    assert common + rare == pytest.approx(4000 * profile.duration_ns / 1e9, rel=0.05)
    assert rare / (common + rare) == pytest.approx(0.25, abs=4 * (0.25 * 0.75 / 256) ** 0.5)


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_a_users_label_with_a_key_of_wall_mode_is_kept_under_another(tmp_path, output):
    source = """
    with selfprof.profile(sys.argv[1], mode="wall"), selfprof.profile("cpu.pb.gz"):
        with selfprof.labels(state="CA"):
            burn(0.2), time.sleep(0.2)
    """
    run_program(tmp_path, source, output)
    wall, cpu = (selfprof.load(tmp_path / it, dwarf=False) for it in (output, "cpu.pb.gz"))
    states = {it.labels["state"] for it in wall.filter(labels={"user_state": "CA"}).samples()}
    assert states - {"runnable", "gil"} == {"running", "blocked"}
    notices = [it for it in wall.notices if HAS_GIL or "garbage collection" not in it]
    assert notices == ["wall mode has a label state of its own, so yours is named user_state"]
    assert seconds_in(cpu.filter(labels={"state": "CA"}), "__main__.burn") > 0.1 and not cpu.notices
