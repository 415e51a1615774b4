"""Makes a Recording of what the core has gathered since the last one."""

import os
import sys
import time
from resource import RUSAGE_SELF, getrusage

from selfprof._model import label_keys
from selfprof._model.recording import RawSample, Recording, Window, pack_stack
from selfprof._native._core import lib
from selfprof._record import spans, threads
from selfprof._record.decode import Decoder
from selfprof._record.plan import Plan
from selfprof._record.samples import BLOCKED, Labeller
from selfprof._record.tasks import TaskWatcher, blind_spots
from selfprof._support.hints import NamedTuple
from selfprof._support.text import valid_text
from selfprof._support.warnings import warn_once

_OWN_THREADS = "selfprof"


class _Meters(NamedTuple):
    """What the samples are held against."""

    time_ns: int
    total: int
    own: int
    lost: int
    system_ns: int


class Collector:
    """Serves one plan. It is not thread-safe."""

    def __init__(self, plan: Plan, decoder: Decoder) -> None:
        self.plan = plan
        self.tasks = TaskWatcher(plan.wish.hz) if plan.wish.wall else None
        self._decoder = decoder
        self._counters = lib.sp_counters()  # each call would give up the GIL
        self._last = self._read_meters()

    def collect(self, *, settle: bool) -> Recording:
        """With `settle`, the waits that are under way are counted up to now."""
        if self.tasks and settle:
            self.tasks.look()
        waits = self.tasks.take() if self.tasks else {}
        stacks = [[*self._decoder.ids_of(wait.frames), lib.SP_AWAITING] for wait in waits]
        last, now = self._last, self._read_meters()
        rows, heap = self._decoder.take(settle=settle)
        offset = time.time_ns() - time.monotonic_ns()
        labeller = Labeller(self._decoder.frames)
        samples = labeller.samples(rows, heap, offset)

        end_ns = now.time_ns + offset
        for stack, (wait, wall_ns) in zip(stacks, waits.items(), strict=True):
            pairs, span = labeller.label(wait.labels, wait.tid, BLOCKED)
            samples.append(RawSample(pack_stack(stack), pairs, 1, 0, wall_ns, end_ns, span))
        pid = (label_keys.PID, os.getpid())
        for marker, weight, pairs in (
            (lib.SP_LOST, now.lost - last.lost, (pid,)),
            (lib.SP_SELFPROF, now.own - last.own, (pid, (label_keys.THREAD, _OWN_THREADS))),
        ):
            if weight > 0:
                samples.append(RawSample(pack_stack([marker]), pairs, 0, weight, 0, end_ns))
        threads.forget_ended()
        spans.forget_closed()

        wish = self.plan.wish
        window = Window(
            pid=os.getpid(),
            command=_command(),
            mode="wall" if wish.wall else "cpu",
            event=wish.event,
            period=self.plan.period,
            start_ns=last.time_ns + offset,
            duration_ns=now.time_ns - last.time_ns,
            system_ns=now.system_ns - last.system_ns,
            notices=self.plan.notices + self._troubles(),
            total=now.total - last.total,
        )
        self._last = now
        return Recording(window, self._decoder.frames, samples)

    def _read_meters(self) -> _Meters:
        usage, event = getrusage(RUSAGE_SELF), self.plan.wish.event
        lost = self._counters.lost_weight
        if event != "cpu":
            faults = usage.ru_minflt + usage.ru_majflt if event == "page-faults" else 0
            return _Meters(time.monotonic_ns(), faults, 0, lost, 0)
        own, system_ns = lib.sp_own_threads_cpu_ns(), int(usage.ru_stime * 1e9)
        return _Meters(time.monotonic_ns(), time.process_time_ns(), own, lost, system_ns)

    def _troubles(self) -> tuple[str, ...]:
        counters, found = self._counters, {}
        if counters.signal_taken:
            found["taken"] = f"sampling has stopped: {self.plan.wish.signal} was taken over"
        if counters.threads_unarmed:
            found["unarmed"] = "some threads are not sampled: the system refused them a timer"
        for topic, notice in found.items():
            warn_once(topic, notice)
        return (*found.values(), *(blind_spots() if self.tasks else ()))


def _command() -> str:
    """The program's name. Its arguments may be secret."""
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", "").removesuffix(".__main__")
    first = next(iter(getattr(sys, "argv", ())), "")
    script = "" if first in ("-c", "-m", "-") else os.path.basename(str(first))
    return valid_text(module if module not in ("", "__main__") else script or "python", 200)
