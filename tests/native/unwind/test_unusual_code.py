"""Unusual, false and missing unwind data, at every instruction."""

import pytest
from native.unwind.unwinding import in_leaf, outcomes
from support import run, tool


@pytest.fixture(scope="module")
def step(gcc):
    library = gcc.compile(gcc.directory / "assembly.so", "-shared", "assembly_x86_64.S")

    def samples(name):
        # The false entries make the linker leave out the search table, so it takes an index.
        found = gcc.calls(name, "step twice", env={"LIBRARY": str(library)})
        return [sample for sample in found if sample.frames[0].library == library.name]

    return samples


@pytest.mark.parametrize(
    "name", ["cfa_in_scratch_register", "cfa_behind_an_index", "return_address_in_register"]
)
def test_unusual_rules_are_followed(step, name):
    assert outcomes(step(name), "main") == {("root", name, "sampler_step", "main")}


def test_a_register_is_recovered_for_the_caller_that_needs_it(step):
    name = "cfa_in_callee_saved_register"
    assert outcomes(step(name), "sampler_step") == {
        ("root", name, "sampler_step"),
        ("root", "clobberer", name, "sampler_step"),
        ("root", "to_spinner", name, "sampler_step"),
        ("root", "spinner", "to_spinner", name, "sampler_step"),
    }


@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("cfa_far_away", "bad read"),
        ("cfa_through_null", "bad read"),
        ("cfa_below_the_frame", "no progress"),
        ("cfa_in_no_register", "bad info"),
        ("unknown_instruction", "bad info"),
        ("restore_without_remember", "bad info"),
        ("remember_without_end", "bad info"),
        ("endless_expression", "bad info"),
        ("division_by_zero", "bad info"),
        ("division_overflow", "bad read"),
        ("expression_past_the_entry", "bad info"),
        ("expression_without_operands", "bad info"),
        ("return_address_is_a_number", "no module"),
    ],
)
def test_false_data_stops_the_walk_with_its_cause(step, name, stop):
    assert outcomes(step(name), "main") == {(stop, name)}


def test_a_frame_record_leads_out_of_code_without_data(step):
    chain = ("spinner", "framed", "to_framed", "sampler_step")
    assert outcomes(step("to_framed"), "sampler_step") == {("root", *chain[i:]) for i in range(3)}


def test_an_ancestors_frame_pointer_is_not_followed(step):
    assert outcomes(in_leaf(step("to_frameless"), "frameless"), "to_frameless") == {
        ("no info", "frameless"),
        ("root", "frameless", "between", "to_frameless"),  # at its `ret`
    }


def test_a_kernel_that_computes_with_rbp_is_unwound_by_its_epilogue(step):
    samples = in_leaf(step("to_kernel"), "kernel")
    start = samples[0].frames[0].address
    body = [s for s in samples if s.frames[0].address > start + 300]
    whole = ("root", "kernel", "to_kernel", "sampler_step")
    assert outcomes(body, "sampler_step") == {whole}
    assert outcomes(samples, "sampler_step") <= {whole, ("no info", "kernel")}


def test_code_after_a_kernel_does_not_borrow_its_frame(step):
    assert outcomes(in_leaf(step("to_after_kernel"), "after_kernel"), "to_after_kernel") == {
        ("no info", "after_kernel"),
        ("root", "after_kernel", "to_after_kernel"),
    }


@pytest.mark.parametrize("toolchain", ["gcc", "aarch64"], indirect=True)
@pytest.mark.parametrize("name", ["through_trampoline", "through_framed"])
def test_generated_code_is_crossed(toolchain, name):
    samples = toolchain.calls(name, "timer", 100, flags=["-fno-omit-frame-pointer"])
    assert outcomes(in_leaf(samples, "leaf"), "run") == {("root", "leaf", "?", name, "run")}


def test_every_instruction_of_a_trampoline_reaches_the_root(gcc):
    samples = [s for s in gcc.calls("through_trampoline", "step") if not s.frames[0].library]
    assert len(samples) == 4
    assert outcomes(samples, "through_trampoline") == {("root", "?", "through_trampoline")}


@pytest.mark.parametrize("toolchain", ["gcc", "aarch64"], indirect=True)
def test_a_library_with_frame_pointers_alone_is_unwound(toolchain, tmp_path):
    flags = ["-fno-asynchronous-unwind-tables", "-fno-unwind-tables", "-fno-omit-frame-pointer"]
    library = toolchain.compile(tmp_path / "bare.so", "-shared", *flags, "library.c")
    samples = toolchain.calls("outer", "timer", 200, flags=flags[2:], env={"LIBRARY": str(library)})
    chain = ("root", "inner", "middle", "outer", "run")
    assert outcomes(in_leaf(samples, "inner"), "run") == {chain}


@pytest.mark.parametrize("pointers", ["-fomit-frame-pointer", "-fno-omit-frame-pointer"])
@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_no_instruction_of_code_without_data_gives_an_impossible_stack(
    gcc, tmp_path, level, pointers
):
    flags = ["-fno-asynchronous-unwind-tables", level, pointers]
    library = gcc.compile(tmp_path / "bare.so", "-shared", *flags, "library.c")
    samples = gcc.calls(
        "outer", "step", flags=["-fno-omit-frame-pointer"], env={"LIBRARY": str(library)}
    )
    stacks = outcomes([s for s in samples if s.frames[0].library == "bare.so"], "main")
    assert {stack[1] for stack in stacks} == {"inner", "middle", "outer"}
    for _, *names in stacks:
        assert " ".join(names) in "inner middle outer sampler_step main"


@pytest.mark.parametrize("toolchain", ["gcc", "aarch64"], indirect=True)
def test_a_start_without_unwind_data_is_still_the_root(toolchain, tmp_path):
    original, objcopy = (
        run(toolchain.command[0], question).stdout.strip()
        for question in ("-print-file-name=Scrt1.o", "-print-prog-name=objcopy")
    )
    run(tool(objcopy), "-R", ".eh_frame", original, tmp_path / "Scrt1.o")
    samples = toolchain.calls("plain", "timer", 50, flags=["-pie", f"-B{tmp_path}"])
    assert {(s.stop, s.names[-1]) for s in in_leaf(samples, "leaf")} == {("root", "_start")}


def test_aarch64_stubs_and_veneers_lead_to_their_caller(aarch64, tmp_path):
    source = tmp_path / "far.c"
    source.write_text("""
        #pragma GCC visibility push(default)
        void through_stub(void) {}
        __attribute__((noipa, section("far"))) static void through_veneer(void) {}
        void outer(long rounds) { while (rounds--) through_stub(), through_veneer(); }
    """)
    far = "-Wl,--section-start=far=0x10000000"
    library = aarch64.compile(tmp_path / "far.so", "-shared", source, far)
    env = {"LIBRARY": str(library)}
    samples = aarch64.calls("outer", "timer", 400, env=env)
    # Now every call goes through the PLT's header, as otherwise only the first does.
    samples += aarch64.calls("outer", "timer", 400, env={**env, "LD_BIND_NOT": "1"})
    samples = [s for s in samples if s.frames[0].library == "far.so" and s.names[0] != "outer"]
    assert {s.names[0] for s in samples} >= {"?", "___veneer"}  # "?" is the PLT
    assert {(s.stop, *s.names[1:3]) for s in samples} == {("root", "outer", "run")}
