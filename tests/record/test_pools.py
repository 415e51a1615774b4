"""With `pools`, a pool thread's time goes under the code that it works for."""

import pytest
from support import TESTS, chance_error, names, run_program, seconds_in, shared_library

import selfprof

NATIVE = """
import ctypes
pool = ctypes.CDLL(sys.argv[1])
pool.open_pool()
seconds = ctypes.c_double
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    return shared_library(folder / "libpool.so", TESTS / "record" / "pool.c", "-pthread")


def near(seconds):
    return pytest.approx(seconds, abs=min(chance_error(seconds, 200), 0.15 * seconds + 0.02))


def seconds_with(profile, key, value):
    return sum(it.cpu_ns for it in profile.samples() if it.labels.get(key) == value) / 1e9


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
@pytest.mark.parametrize("call", ["wait_for_pool", "work_with_pool"])
def test_a_native_pool_works_for_the_line_that_is_inside_it(tmp_path, library, call, output):
    source = f"""
def small(): pool.{call}(seconds(0.1))
def large():
    with selfprof.labels(step="large"): pool.{call}(seconds(0.2))
selfprof.start({output!r}, hz=200, pools=True)
for _ in range(4):
    small(), large(), burn(0.05)
selfprof.stop()
"""
    run_program(tmp_path, NATIVE + source, library)
    profile = selfprof.load(tmp_path / output)
    assert seconds_in(profile, "__main__.small") == near(0.4)
    assert seconds_in(profile, "__main__.large") == near(0.8)
    assert seconds_with(profile, "step", "large") == near(0.8)
    assert seconds_in(profile, "__main__.burn") == near(0.2)
    stacks = [names(it) for it in profile.samples() if "[pool]" in names(it)]
    assert all(it.index("__main__.<module>") < it.index("[pool]") for it in stacks)
    assert any("serve" in it[it.index("[pool]") :] for it in stacks)


def test_where_none_or_several_fit_no_caller_is_guessed(tmp_path, library):
    source = """
def one(): pool.wait_for_one()
def other(): pool.wait_for_one()
selfprof.start("out.pb.gz", hz=200, pools=True)
pool.begin(seconds(0.4))
began = time.process_time()
while time.process_time() < began + 0.4:
    time.sleep(0.05)
time.sleep(0.2), pool.wait_for_one(), pool.wait_for_one(), time.sleep(0.2)
threads = [threading.Thread(target=it) for it in (one, other)]
[it.start() for it in threads], time.sleep(0.2)
pool.begin(seconds(0.8))
[it.join() for it in threads]
selfprof.stop()
"""
    run_program(tmp_path, NATIVE + source, library)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert seconds_with(profile, "pool_callers", "none") == near(0.4)
    # Once one of them has been served, the other is the only one inside.
    assert seconds_with(profile, "pool_callers", "several") > 0.4
    assert "could not tell one caller" in str(profile)


@pytest.mark.parametrize(
    "submit",
    [
        "with futures.ThreadPoolExecutor(2) as it: list(it.map(burn, [amount / 2] * 2))",
        "asyncio.run(in_thread(amount))",
        "with pools.ThreadPool(2) as it: it.map(burn, [amount / 2] * 2)",
        "with pools.ThreadPool(2) as it: it.apply(burn, [amount])",
    ],
)
def test_a_python_pool_works_for_the_place_of_submission(tmp_path, submit):
    source = f"""
selfprof.start("out.pb.gz", hz=200, pools=True)
import asyncio, concurrent.futures as futures, multiprocessing.pool as pools
async def in_thread(amount): await asyncio.to_thread(burn, amount)
def submit(amount):
    {submit}
def small(): submit(0.3)
def large():
    with selfprof.labels(step="large"): submit(0.6)
small(), large()
selfprof.stop()
"""
    run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert seconds_in(profile, "__main__.small") == near(0.3)
    assert seconds_in(profile, "__main__.large") == near(0.6)
    assert seconds_with(profile, "step", "large") == near(0.6)
    callers = {name for it in map(names, profile.samples()) if "[pool]" in it for name in it}
    assert not any("note_caller" in it or "patch_and_start" in it for it in callers)
    assert not callers & {"tuple.work", "work"}  # our wrapper of the submitted function


def test_only_the_profile_that_asks_gets_callers(tmp_path, library):
    source = """
from concurrent.futures import ThreadPoolExecutor
def nested(): pool.wait_for_pool(seconds(0.5))
def outer(): ThreadPoolExecutor(1).submit(nested).result()
selfprof.start("plain.pb.gz", hz=200)
with selfprof.profile("pooled.pb.gz", hz=200, pools=True), selfprof.labels(step="outer"):
    outer()
selfprof.stop()
"""
    run_program(tmp_path, NATIVE + source, library)
    plain, pooled = (selfprof.load(tmp_path / f"{it}.pb.gz") for it in ("plain", "pooled"))
    assert seconds_in(pooled, "__main__.outer") == near(0.5)
    assert seconds_in(pooled, "__main__.nested") == near(0.5)
    assert seconds_in(plain, "serve") == near(0.5)
    assert seconds_in(plain, "[pool]") == 0
    assert seconds_with(plain, "step", "outer") < 0.05


def test_the_work_and_its_exceptions_are_as_they_were(tmp_path):
    source = """
import gc, traceback, weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
gc.disable()
def fail(*_): raise KeyError
def observe():
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(fail)
    found = [[it.name for it in traceback.extract_tb(future.exception().__traceback__)]]
    future = weakref.ref(future)
    try:
        ThreadPool(1).map(fail, [1])
    except KeyError as error:
        found.append([it.name for it in traceback.extract_tb(error.__traceback__)])
    return [*found, future() is None]
before = observe()
selfprof.start(pools=True)
print(json.dumps([before, observe()]))
"""
    before, after = run_program(tmp_path, source)
    assert before == after
