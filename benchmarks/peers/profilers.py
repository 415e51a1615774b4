"""Starts each profiler on this process. Each returns a function that stops it and gives its stacks,
as (function names from the root, weight). Those that run outside add their pid to `outsiders`."""

import contextlib
import ctypes
import glob
import os
import signal
import subprocess
import sys
import time

outsiders = []


def nothing(hz, settings):
    return list


def empty_handler(hz, settings):
    for tid in os.listdir("/proc/self/task"):
        assert ctypes.CDLL(settings["probe"]).arm_empty_handler(int(tid), hz) == 0
    return list


def _pprof_stacks(paths):
    import selfprof

    return [
        ([frame.name for frame in reversed(it.frames)], it.cpu_ns or it.values.get("cpu-time", 0))
        for path in paths
        for it in selfprof.load(path).samples()
    ]


def selfprof(hz, settings):
    import selfprof

    selfprof.start("selfprof/", hz=hz, interval=settings["interval"])
    return lambda: selfprof.stop() and _pprof_stacks(glob.glob("selfprof/*"))


def _outside(*command):
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # PR_SET_PTRACER_ANY, for Yama
    program = os.path.join(os.path.dirname(sys.executable), command[0])
    words = [program, *map(str, command[1:]), str(os.getpid())]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    outsiders.append(process.pid)

    def stop():
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):  # Austin may linger
            process.wait(5)
        with open("out.folded") as file:
            lines = [line.rpartition(" ") for line in file if line.strip() and line[0] != "#"]
        return [(stack.split(";"), int(weight)) for stack, _, weight in lines]

    return stop


def py_spy(hz, settings, *more):
    return _outside("py-spy", "record", "-r", hz, "-f", "raw", "-o", "out.folded", *more, "-p")


def py_spy_native(hz, settings):
    return py_spy(hz, settings, "--native")


def austin(hz, settings):
    return _outside("austin", "-i", 10**6 // hz, "-s", "-t", "2s", "-o", "out.folded", "-p")


def profiling_sampling(hz, settings):
    options = ["-r", hz, "-a", "--mode", "cpu", "--collapsed", "-o", "out.folded"]
    return _outside("python", "-m", "profiling.sampling", "attach", *options)


def ddtrace(hz, settings):
    off = "INSTRUMENTATION_TELEMETRY REMOTE_CONFIGURATION CRASHTRACKING TRACE PROFILING_MEMORY "
    off += "PROFILING_HEAP PROFILING_LOCK PROFILING_EXCEPTION"
    os.environ.update(
        {f"DD_{name}_ENABLED": "false" for name in off.split()},
        DD_TRACE_AGENT_URL=settings["sink"],
        DD_DOGSTATSD_URL=settings["sink"].replace("http", "udp"),
        DD_PROFILING_OUTPUT_PPROF="ddtrace",
        DD_PROFILING_UPLOAD_INTERVAL=str(settings["interval"]),
        _DD_PROFILING_STACK_ADAPTIVE_SAMPLING_ENABLED="0",
    )
    from ddtrace.internal.datadog.profiling import stack
    from ddtrace.profiling import Profiler

    profiler = Profiler()
    profiler.start()
    stack.set_interval(1 / hz)
    return lambda: profiler.stop() or _pprof_stacks(glob.glob("ddtrace*.pprof"))


def pyroscope(hz, settings):
    import pyroscope

    pyroscope.configure_experimental_stack_profiler(
        adaptive_sampling=False, cpu_timer_interval_ms=1000 // hz
    )
    assert pyroscope.configure(
        application_name="benchmark",
        server_address=settings["sink"],
        sample_rate=hz,
        upload_interval=settings["interval"],
        cpu_implementation=pyroscope.ProfilerImplementation.Stack,
    )

    def stop():
        pyroscope.shutdown()
        time.sleep(0.5)
        return _pprof_stacks(glob.glob("pushed-*"))

    return stop


def vmprof(hz, settings):
    import vmprof

    descriptor = os.open("out.vmprof", os.O_RDWR | os.O_CREAT)
    vmprof.enable(descriptor, period=1 / hz, native=False)

    def stop():
        vmprof.disable()
        read = vmprof.read_profile("out.vmprof")
        return [([read.adr_dict.get(it, "") for it in row[0]], row[1]) for row in read.profiles]

    return stop


EXPORTING = ("selfprof", "pyroscope-io", "ddtrace")
DEFAULT_INTERVALS = {"selfprof": 60, "pyroscope-io": 10, "ddtrace": 60}
OUTSIDE = ("Austin", "profiling.sampling", "py-spy", "py-spy --native")

CONTROL = "no profiler"
ALL = {
    CONTROL: nothing,
    "empty handler": empty_handler,
    "selfprof": selfprof,
    "vmprof": vmprof,
    "pyroscope-io": pyroscope,
    "ddtrace": ddtrace,
    "Austin": austin,
    "profiling.sampling": profiling_sampling,
    "py-spy": py_spy,
    "py-spy --native": py_spy_native,
}
