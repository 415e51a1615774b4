"""Decides which native frames a profile shows. A hidden frame's time goes to its caller.

In the interpreter, what merely carries out a call or a simple bytecode is hidden, so that a
Python function has its own time. What explains time stays: built-ins, the collector, allocation.
"""

import re
from functools import cache

from selfprof._model.options import Options
from selfprof._model.recording import Module, Role

# CPython's C API (Py... and _Py...) is hidden, except for these.
_TELLING_API = """
    _?PyGC_Collect _PyObject_GC_(New|Resize) _?PyType_(GenericAlloc|AllocNoTrack) _PyObject_Realloc
    _PyObject_Arena _?PyDict_(Get|Set|Del|Contains|Merge|Update|Copy|Pop) _Py_dict_lookup$
    _?PySet_(Add|Contains|Update) _?PyList_(Sort|Extend) _?PySequence_(Contains|List|Tuple)
    _?PyUnicode_(Join|Format$|Concat|Append$|Replace|Split|Contains|Decode|AsEncoded)
    _?PyBytes_(Join|Concat|Format) PyObject_(Repr|Str|Format)$ _Py_dg_(dtoa|strtod)$
    PyLong_FromString$ _PyAST_Compile$ _PyPegen_run_parser$ PyMarshal_ _PyTraceMalloc_
    PyTraceBack_Here$ _PyErr_SetObject$ _Py_(read|write)$ PyThread_acquire_lock_timed$
"""

# Its other functions are shown, except for these.
_PLUMBING = r"""
    _?Py _TAIL_CALL_ _JIT_ pymain_ pyrun_ run_(mod|eval_code_obj) main$ _start$ pythread_wrapper
    thread_run$ t_bootstrap$ .*[vV]ectorcall(?<!(list|dict)_vectorcall)(?<!set_vectorcall)
    c?method_ cfunction_ function_ func_ slot_ wrap_ wrapper_ wrapperdescr_ type_call$ object_
    call_ do_call_core callmethod partial_call$ context_run$ lookup_(maybe_)?method
    property_ getset_ member_ descr_ classmethod_ cm_ sm_ super_ _?do_super supercheck
    builtin_(exec|eval|next|getattr|setattr|hasattr|len|isinstance|__build_class__|__import__)
    _?gen_ gen(iter)?_ async_gen_ coro_ make_gen task_(step|wakeup) TaskStepMethWrapper_
    initialize_locals clear_(thread|gen)_frame take_ownership frame_ push_chunk get_exception_h
    binary_i?op ternary_op do_richcompare unpack_iterable _?unpack_ import_(name|from|find_and)
    long_(add|sub|mul|div|mod|true_div|neg|and|or|xor|[lr]shift|bitwise|rich|compare|hash|norm)
    long_(alloc|bool|float) x_(add|sub)$ l_(mod|divmod)$ fast_(mod|floor) maybe_small_long
    float_(add|sub|mul|div|rem|neg|rich) _?(range|list|tuple|dict|set|unicode_ascii_)_?iter
    range_ compute_range make_range enum_ (list|tuple)_?(ass_)?(subscript|item|length)
    tuple_alloc .*_dealloc$ .*_(traverse|clear)$ visit_ pymalloc_ allocate_from_new_pool
    insert_to_ (unicodekeys|dictkeys)_ do_lookup lookdict_ find_(name_in_mro|empty_slot)
    unicode_(hash|eq|compare_eq) siphash pysiphash assign_version_tag specialize_ type_getattro
    module_getattro maybe_ get_(state|thread_state) update_cache
"""

_C_LIBRARY = ("libc.so", "libc-2.", "libpthread", "ld-linux", "ld-2.", "ld-musl", "libc.musl")

# Plumbing outside the interpreter's own file.
_ANYWHERE = frozenset(
    (
        "__tls_get_addr",
        "_dl_tlsdesc_return",
        "_dl_tlsdesc_dynamic",
        "_ctypes_callproc",
        "_call_function_pointer",
        "_CallPythonObject",
        "task_step",
        "task_step_impl",
        "task_wakeup",
        "TaskStepMethWrapper_call",
    )
)
_CYTHON_CALLS = ("__Pyx_PyObject_Call", "__Pyx_PyObject_FastCall", "__Pyx_CyFunction_")


@cache
def _starts_with_one_of(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns.split()))


def is_interpreter_plumbing(name: str) -> bool:
    return bool(
        _starts_with_one_of(_PLUMBING).match(name)
        and not _starts_with_one_of(_TELLING_API).match(name)
    )


def is_trampoline(jit_name: str) -> bool:
    """Whether `python -X perf` made this code. The Python frame beside it says the same."""
    return jit_name.startswith("py::")


def is_cython_wrapper(symbol: str) -> bool:
    """Whether this unpacks the arguments of a `def`. Its body may or may not be inlined there."""
    return "__pyx_pw_" in symbol


def names_library(wanted: str, path: str) -> bool:
    """Whether `wanted` is the file's name, a start of it, its package, its path or a glob."""
    *directories, basename = path.split("/")
    if any(character in wanted for character in "*?["):
        from fnmatch import fnmatchcase

        if fnmatchcase(path if "/" in wanted else basename, wanted):
            return True
    if wanted in (path, basename) or basename.startswith((wanted + ".", wanted + "-")):
        return True
    for index in reversed(range(len(directories))):
        if directories[index] in ("site-packages", "dist-packages"):
            directories = directories[index + 1 : index + 2]
            break
    else:  # not installed: a checkout, where only a package's own extensions count
        directories = directories[-2:] if ".cpython-" in basename or ".abi3" in basename else []
    return wanted in directories or f"{wanted}.libs" in directories


class Visibility:
    """Which frames of one module are hidden."""

    def __init__(self, module: Module, options: Options) -> None:
        basename = module.path.rpartition("/")[2]
        self._by_request = any(names_library(wanted, module.path) for wanted in options.hide)
        self._tidy = not options.interpreter_frames
        self._is_interpreter = module.interpreter
        self._is_ffi = basename.startswith("libffi")
        self._starts_threads = basename.startswith((*_C_LIBRARY, "python"))

    def hides_all(self, role: Role) -> bool:
        """Whether frames in this role are hidden whatever their names, which saves finding them."""
        starts_python = role == "root" and (self._starts_threads or self._is_interpreter)
        return self._by_request or (self._tidy and starts_python)

    def hides_unnamed(self, is_stub: bool) -> bool:
        return self._tidy and (is_stub or self._is_interpreter or self._is_ffi)

    def hides(self, name: str) -> bool:
        if not self._tidy:
            return False
        if self._is_interpreter:
            return is_interpreter_plumbing(name)
        if self._is_ffi:
            return name != "ffi_call"
        return name in _ANYWHERE or name.startswith(_CYTHON_CALLS)
