import pytest


@pytest.mark.parametrize(
    "steps",
    [
        "init check",
        "deny-readv init check",
        "init deny-readv check",
        "kill-on-readv init check",
        "trap-on-readv init check",
        "init kill-on-readv init check",
        "deny-pipes init check",
        "lying-probe init check",
        "init drop-privileges check",
        "drop-privileges kill-on-readv init check",
        "deny-pipes init drop-privileges check",
        "init fork check",
        "init end-main-thread",
    ],
)
def test_good_reads_succeed_and_bad_ones_fail_when_confined(gcc, steps, tmp_path):
    output = gcc.run(gcc.program("reads.c"), *steps.split(), cwd=tmp_path).split()
    assert output == ["ready"] * steps.count("init") + ["checked"]
    assert not list(tmp_path.iterdir())


def test_a_process_with_no_way_to_copy_is_refused(gcc):
    assert gcc.run(gcc.program("reads.c"), "deny-readv", "deny-pipes", "init") == "refused\n"


def test_reads_work_under_emulation(aarch64):
    assert aarch64.run(aarch64.program("reads.c"), "init", "check") == "ready\nchecked\n"
