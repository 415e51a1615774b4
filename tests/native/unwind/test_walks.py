"""Real signals through compiled code that keeps no frame pointers."""

from itertools import pairwise

import pytest
from native.unwind.unwinding import in_leaf, name_at, outcomes

PLAIN = ("leaf", "many_arguments", "realigned", "large_frame", "plain")
GLIBC = pytest.mark.parametrize("toolchain", ["gcc", "aarch64"], indirect=True)


@pytest.mark.parametrize("flags", [[], ["-fno-omit-frame-pointer"]], ids=["bare", "frame pointers"])
def test_every_instruction_of_a_chain_has_the_right_callers(gcc, flags):
    samples = [s for s in gcc.calls("plain", "step", flags=flags) if s.names[0] in PLAIN]
    assert outcomes(samples, "plain") == {("root", *PLAIN[i:]) for i in range(len(PLAIN))}


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_every_instruction_of_a_library_call_reaches_the_root(gcc, linker):
    samples = gcc.calls("through_libc", "step", flags=[f"-fuse-ld={linker}"])
    if linker == "lld":  # its lazy binding stubs have no unwind data
        lost = [s for s in samples if s.stop != "root"]
        assert len(lost) <= 4
        assert all(len(s.frames) == 1 for s in lost if s.frames[0].library.startswith("program"))
        samples = [s for s in samples if s.stop == "root"]
    else:
        assert any(s.frames[0].library.startswith("ld-linux") for s in samples)
    assert {(s.stop, s.names[-1], "main" in s.names) for s in samples} == {("root", "_start", True)}
    assert all(
        s.names[1] == "compare" and "through_libc" in s.names for s in in_leaf(samples, "leaf")
    )


def test_every_instruction_of_the_vdso_reaches_the_root(gcc):
    samples = [s for s in gcc.calls("through_vdso", "step") if s.frames[0].library == "[vdso]"]
    assert {(s.stop, "through_vdso" in s.names) for s in samples} == {("root", True)}


@GLIBC
@pytest.mark.parametrize("thread", ["timer", "thread"])
def test_timer_samples_reach_the_root_of_their_thread(toolchain, thread):
    samples = toolchain.calls("plain", thread, 300)
    assert outcomes(in_leaf(samples, "leaf"), "run") == {("root", *PLAIN, "run")}
    assert {s.stop for s in samples if "run" in s.names} == {"root"}


@GLIBC
def test_frames_tile_the_stack_and_know_their_function(toolchain):
    for sample in in_leaf(toolchain.calls("plain", "timer", 50), "leaf"):
        assert all(a.sp <= a.cfa == b.sp for a, b in pairwise(sample.frames))
        large = sample.frames[PLAIN.index("large_frame")]
        assert 300_000 < large.cfa - large.sp < 300_100
        start = large.address - large.function_offset
        assert name_at(large.path, start) == "large_frame" != name_at(large.path, start - 1)


@GLIBC
def test_callbacks_from_libc_reach_the_root(toolchain):
    samples = in_leaf(toolchain.calls("through_libc", "timer", 300), "leaf")
    assert {(s.stop, s.names[1], "through_libc" in s.names) for s in samples} == {
        ("root", "compare", True)
    }


@GLIBC
@pytest.mark.parametrize("scenario", ["in_handler", "on_signal_stack"])
def test_a_walk_crosses_a_signal_frame(toolchain, scenario):
    for sample in in_leaf(toolchain.calls(scenario, "timer", 100), "leaf"):
        assert (sample.stop, sample.names[1]) == ("root", "on_signal")
        assert sample.names[sample.names.index("signalled") :][:3] == ["signalled", scenario, "run"]


@GLIBC
def test_a_deep_stack_fills_the_output_and_says_so(toolchain):
    samples = in_leaf(toolchain.calls("recursive", "timer", 50), "leaf")
    assert outcomes(samples, "run") == {("depth", "leaf", *["recursive"] * 127)}


def test_aarch64_test_code_really_signs_its_return_addresses(aarch64, tmp_path):
    source = tmp_path / "signs.c"
    source.write_text(
        'int main(void) { register long lr __asm__("x30"); long changed = 0;'
        "for (long i = 4096; i < 4196; i += 4) {"
        'lr = i; __asm__("hint #25" : "+r"(lr)); changed |= lr != i; } return !changed; }'
    )
    assert aarch64.run(aarch64.compile(tmp_path / "signs", source)) == ""


def test_a_blocked_thread_is_unwound_from_its_system_call(gcc):
    assert gcc.run(gcc.program("blocked.c")) == "unwound\n"


def test_musl_stops_where_its_unwind_data_ends(musl):
    samples = musl.calls("through_libc", "step")
    in_libc = [s for s in samples if "musl" in s.frames[0].library or "libc" in s.frames[0].library]
    assert in_libc
    assert {s.stop for s in samples} <= {"no info", "root"}
    true_callers = {"leaf": "compare", "through_libc": "sampler_step", "sampler_step": "main"}
    for sample in samples:
        for callee, caller in pairwise(sample.frames):
            assert caller.name == true_callers.get(callee.name, caller.name)
            if callee.name == "compare":
                assert caller.library == in_libc[0].frames[0].library
    assert all(s.names[1] == "compare" for s in in_leaf(samples, "leaf"))


def test_musl_programs_unwind_to_main_and_across_signal_frames(musl):
    samples = in_leaf(musl.calls("plain", "timer", 100), "leaf")
    assert {tuple(s.names[:7]) for s in samples} == {(*PLAIN, "run", "main")}
    for sample in in_leaf(musl.calls("in_handler", "timer", 100), "leaf"):
        assert sample.names[1] == "on_signal"
        assert len(sample.frames) >= 4  # the trampoline, and what the signal interrupted
