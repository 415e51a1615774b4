"""Tells the reader which switch makes a JIT write the perf map that would name its code."""

from collections.abc import Iterator

from selfprof._model.profile import IndexedSample, Location
from selfprof._support.pacing import breathe

ANONYMOUS_CODE = "[anonymous code]"

# Parts of the paths of each JIT's callers, its name, and what to do.
_SWITCHES = (
    (("/torch/", "/tensorflow/", "dnnl"), "oneDNN", "set ONEDNN_JIT_PROFILE=2"),
    (("libjvm", "/jpype/", "/jnius/"), "the JVM", "run `jcmd PID Compiler.perfmap` meanwhile"),
    (("libcoreclr", "/pythonnet/"), ".NET", "set DOTNET_PerfMapEnabled=1"),
    (("libnode", "mini_racer"), "V8", "give it the flag --perf-basic-prof"),
)


def switch_notices(locations: list[Location], samples: list[IndexedSample]) -> Iterator[str]:
    anonymous = {n for n, it in enumerate(locations) if it.frames[0].name == ANONYMOUS_CODE}
    callers: set[int] = set()
    for sample in samples if anonymous else ():
        breathe()
        if not anonymous.isdisjoint(sample.stack):
            callers.update(sample.stack)
    paths = {it.library or it.filename for at in callers for it in locations[at].frames}
    for parts, jit, advice in _SWITCHES:
        if any(part in path for path in paths for part in parts):
            yield f"{ANONYMOUS_CODE} may be from {jit}: to have it named, {advice}"
