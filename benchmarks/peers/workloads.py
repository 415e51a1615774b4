"""What gets profiled. Each workload calls `probe` often, from deep inside its work.

A workload prepares itself, and returns a function that does a little work.
"""

import threading
import time


def calls(probe):
    """Call-heavy Python, 50 different functions deep."""
    source = "".join(f"def level_{it}(): level_{it + 1}()\n" for it in range(45))
    source += "def level_45(): fibonacci(15), probe()\n"
    source += "def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)\n"
    names = {"probe": probe, "__name__": "calls"}
    exec(compile(source, "calls.py", "exec"), names)
    return names["level_0"]


def numpy(probe):
    import numpy

    matrix = numpy.random.default_rng(1).random((160, 160))

    def step():
        numpy.sort(matrix @ matrix, axis=None)
        probe()

    return step


def threads(probe, count=200):
    """The threads take turns at `calls`."""
    work = calls(probe)
    turns = [threading.Semaphore(0) for _ in range(count + 1)]

    def take_turns(number):
        while turns[number].acquire():
            for _ in range(5):
                work()
            turns[number + 1].release()

    for number in range(count):
        threading.Thread(target=take_turns, args=[number], daemon=True).start()
    return lambda: (turns[0].release(), turns[count].acquire())


cpu_seconds = {"bursty": 0.0, "steady": 0.0}


def accuracy(probe):
    """`bursty` works for 200 µs between sleeps. In `steady`, no `left` ever calls a `right`."""

    def left_outer():
        return left_inner()

    def left_inner():
        return sum([1, 2, 3])

    def right_outer():
        return right_inner()

    def right_inner():
        return sum([4, 5, 6])

    def bursty():
        for _ in range(100):
            probe()
            time.sleep(0.0003)

    def steady():
        for _ in range(60_000):
            left_outer()
            right_outer()

    def step():
        for phase in (bursty, steady):
            began = time.thread_time()
            phase()
            cpu_seconds[phase.__name__] += time.thread_time() - began

    return step
