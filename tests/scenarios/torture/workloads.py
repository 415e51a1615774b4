"""Jobs that keep the interpreter between consistent states. Each takes a few milliseconds.

The judge relies on one rule: a line names every function or class of this file that it can call,
if need be in a comment. Similar functions come in pairs, so that a stale frame breaks the rule.
"""

import collections
import ctypes
import functools
import itertools
import os
import signal
import sysconfig
import threading
import time
import weakref

import selfprof

CALLBACKS = 2 if sysconfig.get_config_var("Py_GIL_DISABLED") else 40  # its states cost more

native = None  # the library built from native.cpp
plugins = []
forks_ns = []  # no signal is let through a fork, and a sanitizer's mappings make one slow
serial_numbers = itertools.count()


def key_small(value):
    return -value


def key_large(value):
    a, b, c, d = value, value + 1, value + 2, value + 3
    return a * b - c * d


def add(total, value):
    return total + max(value, 1, key=key_small)


def sort_small(values):
    return sorted(values, key=key_small)


def sort_large(values):
    return sorted(values, key=key_large)


def job_callbacks(random):
    values = range(random.randrange(1, 9))
    for _ in range(600):
        sort_small(values)
        sort_large(values)
        functools.reduce(add, values, 0)
        key_small(1)
        key_large(1)


def count_up(limit):
    for value in range(limit):  # noqa: UP028
        yield value


def count_down(limit):
    while limit:
        limit -= 1
        yield key_small(limit)


def delegate(depth, limit):
    yield from delegate(depth - 1, limit) if depth else count_up(limit)


def add_up(limit):
    yield sum(count_down(limit))
    yield sum(count_up(limit))


def stubborn():
    try:
        while True:
            try:
                yield
            except KeyError:
                key_large(1)
    finally:
        key_small(1)


def relay():
    yield from stubborn()


def total_up(limit):
    return sum(count_up(limit))


def total_down(limit):
    return sum(count_down(limit))


def job_generators(random):
    depth, limit = random.randrange(6), random.randrange(1, 12)
    for _ in range(200):
        total_up(limit)
        total_down(limit)
        list(add_up(limit))
        for _ in delegate(depth, limit):
            pass
        thrown_into = relay()
        next(thrown_into)  # relay
        thrown_into.throw(KeyError())  # relay
        thrown_into.close()  # relay, and stubborn directly: closing does not link the frames


class Pause:
    def __await__(self):
        yield


async def ticks(limit):
    for value in range(limit):
        await Pause()
        yield value


async def descend(depth):
    if depth:
        return await descend(depth - 1)
    return [value async for value in ticks(3)]


def job_coroutines(random):
    for _ in range(20):
        tasks = [descend(random.randrange(12)) for _ in range(8)]
        while tasks:
            task = tasks.pop(0)
            try:
                task.send(None)  # descend
                tasks.append(task)
            except StopIteration:
                pass


def hover():
    for _ in range(4):
        key_large(1)
        total_up(2)


def climb(depth, hover_below):
    if depth < hover_below:
        hover()
    if depth:
        climb(depth - 1, hover_below)


def climb_through_c(depth):
    return sum(map(climb_through_c, [depth - 1])) if depth else 0


def job_recursion(random):
    """A chunk of the data stack holds some 150 frames, so some `hover` straddles two chunks."""
    climb(random.choice([170, 170, 340, 1500]), 170)
    for _ in range(10):
        climb_through_c(random.randrange(150))


class Mortal:
    def __init__(self, value):
        self.value = key_small(value)

    def __del__(self):
        key_large(self.value)

    def __getitem__(self, index):
        return index

    @property
    def double(self):
        return 2 * self.value


def drop_on_return():
    local = Mortal(1)
    return local[0] + local.double  # Mortal


def enclose(value):
    def inner():
        return value

    return inner()


def fail(depth):
    if depth:
        fail(depth - 1)
    raise KeyError


def job_objects(random):
    for _ in range(800):
        drop_on_return()  # Mortal
        enclose(1)
        try:  # noqa: SIM105
            fail(2)
        except KeyError:
            pass


def mourn(reference):
    key_small(1)


def made_source(number):
    """Every text has the same size, so that new code objects take the addresses of old ones."""
    name = f"made_{number:09}"
    return (
        f"def {name}_inner(n):\n    return n + 1\n"
        f"def {name}_outer():\n    for n in range(300):\n        {name}_inner(n)\n"
        f"{name}_outer()\n"
    )


def job_exec(random):
    for _ in range(20):
        number, names = next(serial_numbers), {}
        exec(compile(made_source(number), f"<made {number:09}>", "exec"), names)
        watch = weakref.ref(names[f"made_{number:09}_inner"].__code__, mourn)
        names.clear()  # mourn
        del watch


def switch_at(depth, parent):
    if depth % 3:
        return switch_at(depth - 1, parent)
    if depth:
        return next(switch_in_generator(depth - 1, parent))
    for _ in range(10):
        parent.switch()


def switch_in_generator(depth, parent):
    yield list(map(switch_at, [depth], [parent]))


def root_of_greenlet(depth, parent):
    switch_at(depth, parent)


def job_greenlets(random):
    from greenlet import getcurrent, greenlet

    everyone = [greenlet(root_of_greenlet) for _ in range(40)]
    while everyone := [it for it in everyone if not it.dead]:
        for it in everyone:
            it.switch(random.randrange(24), getcurrent())


def root_of_thread():
    with selfprof.labels(job="job_threads"):
        for _ in range(100):
            sort_small(range(20))
            total_down(20)


def root_of_callback():
    total_down(20)


def job_threads(random):
    threads = [threading.Thread(target=root_of_thread) for _ in range(random.randrange(1, 5))]
    for thread in threads:
        thread.start()
    callback = ctypes.CFUNCTYPE(None)(root_of_callback)
    assert native.call_from_new_thread(callback, CALLBACKS) == 0
    for thread in threads:
        thread.join()


def job_dlopen(random):
    for plugin in plugins:
        assert native.load_and_unload(plugin, random.randrange(1, 8)) == 0


def job_allocate(random):
    assert native.allocate_and_free(random.randrange(10)) == 0


def job_exceptions(random):
    assert native.throw_and_catch(200) == 0


def job_poll(random):
    assert native.poll_without_retry(20) == 0, "a system call failed with EINTR"


def job_labels(random):
    for number in range(300):
        with selfprof.labels(number=number % 7), selfprof.labels(text="x" * (number % 40)):
            key_small(1)


finalizing_threads, mock_callers, watchers = set(), set(), collections.deque(maxlen=5000)


def recording_thread(found):
    """A function of one argument, made of C alone, that notes the thread that calls it."""
    return functools.partial(next, map(found.add, iter(threading.get_native_id, None)))


def job_garbage(random):
    """It leaves cycles behind, and then the GIL to whoever wants it."""
    for _ in range(random.randrange(1, 400)):
        cycle = collections.OrderedDict()
        cycle[0] = cycle
        watchers.append(weakref.ref(cycle, recording_thread(finalizing_threads)))
    time.sleep(0.001)


def job_mocks(random):
    places = [(time, "monotonic"), (time, "time_ns"), (os, "getpid"), (os, "urandom"), (os, "stat")]
    originals = [getattr(*it) for it in places]
    for place in places:
        setattr(*place, recording_thread(mock_callers))
    time.sleep(0.002)
    for place, original in zip(places, originals, strict=True):
        setattr(*place, original)


def job_interrupts(random):
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 5e-4))
        selfprof.stats()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass


def job_fork(random):
    if random.randrange(4):
        return
    began_ns = time.thread_time_ns()
    child = os.fork()
    forks_ns.append(time.thread_time_ns() - began_ns)
    if child == 0:
        status = 1
        try:
            status = in_child(random)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0, "a forked child failed"


in_child = None  # set by the round
JOBS = [function for name, function in list(globals().items()) if name.startswith("job_")]
