"""Tells the core what each opcode does to the value stack, so that it can find callables there."""

import dis
from typing import Any

from selfprof._native._core import ffi, lib

_dis: Any = dis  # for the tables that it does not document

_CALLS = {"CALL": 1, "CALL_KW": 1, "CALL_FUNCTION_EX": 1, "PRECALL": 2}  # the items that they leave
_FLOWS = {
    "EXTENDED_ARG": lib.SP_EXTENDS,
    "JUMP_FORWARD": lib.SP_JUMPS,
    "JUMP_BACKWARD": lib.SP_LEAVES,
    "JUMP_BACKWARD_NO_INTERRUPT": lib.SP_LEAVES,
    "RETURN_VALUE": lib.SP_LEAVES,
    "RETURN_CONST": lib.SP_LEAVES,
    "RAISE_VARARGS": lib.SP_LEAVES,
    "RERAISE": lib.SP_LEAVES,
}


def describe_all() -> None:
    described: dict[str, Any] = {}
    for name, number in _dis._all_opmap.items():
        plain = _dis.deoptmap.get(name, name).removeprefix("INSTRUMENTED_")
        # What a tracer or the JIT puts in another instruction's place stays unknown.
        if number < 256 and plain in dis.opmap and plain != "ENTER_EXECUTOR":
            if plain not in described:
                described[plain] = ffi.new("struct sp_opcode *", describe(plain))
            lib.sp_set_opcode(number, described[plain])


def describe(name: str) -> dict[str, Any]:
    number, caches = dis.opmap[name], _dis._inline_cache_entries
    jumps_ahead = number in dis.hasjrel and "BACKWARD" not in name and name != "END_ASYNC_FOR"
    try:
        effects = [_effect(name, it, jump=False) for it in (*range(17), 256)]
        effect_of_jump = _effect(name, 0, jump=True)
    except ValueError:
        return {"flow": lib.SP_UNKNOWN}
    return {
        "flow": _FLOWS.get(name, lib.SP_BRANCHES if jumps_ahead else lib.SP_GOES_ON),
        "caches": caches[number] if isinstance(caches, list) else caches.get(name, 0),
        "call_leaves": _CALLS.get(name, 0),
        "effects": effects[:16],
        "effect_of_16": effects[16] - effects[0],
        "effect_of_256": effects[17] - effects[0],
        "effect_of_jump": effect_of_jump,
    }


def _effect(name: str, argument: int, *, jump: bool) -> int:
    if name == "RETURN_GENERATOR":  # before 3.13, the value that is first sent is not counted
        return 1
    number = dis.opmap[name]
    return dis.stack_effect(number, argument if number >= dis.HAVE_ARGUMENT else None, jump=jump)
