"""Which C functions only carry out what a Python line already says.

Calls, attribute access, iteration and simple bytecodes are plumbing. What explains time is not:
built-ins, the work of containers and strings, the collector, allocation, compiling, waiting.
A function that no rule knows is shown, unless it belongs to the C API.
"""


class _Names:
    """Names, each with an optional * at its start or end. Compiling a regex would take 10 ms."""

    def __init__(self, patterns: str) -> None:
        words = patterns.split()
        self._exact = frozenset(words)
        self._starts = tuple(it[:-1] for it in words if it[0] != "*" and it[-1] == "*")
        self._ends = tuple(it[1:] for it in words if it[0] == "*" and it[-1] != "*")
        self._parts = tuple(it[1:-1] for it in words if it[0] == "*" and it[-1] == "*")

    def __contains__(self, name: str) -> bool:
        return (
            name in self._exact
            or name.startswith(self._starts)
            or name.endswith(self._ends)
            or any(map(name.__contains__, self._parts))
        )


# Both lists are without leading underscores, which come and go between versions.
# The paragraphs of the second: the API and start-up; calls; attributes; built-ins that only pass
# a call on; iteration; simple bytecodes; the insides of allocation, collection and lookup; and
# the insides of the parser.
_TELLING = _Names("""
    PyGC_Collect* PyObject_Malloc PyObject_Calloc PyObject_Realloc PyObject_Free PyObject_Arena*
    PyDict_Merge* PyDict_Update PyDict_Copy Py_dict_lookup*
    PySet_Add* PySet_Contains* PySet_Update PyList_Sort PyList_Extend PySequence_Contains
    PySequence_List PySequence_Tuple PyUnicode_JoinArray PyUnicode_Format PyUnicode_Concat
    PyUnicode_Append PyUnicode_Replace PyUnicode_Split* PyUnicode_Contains PyUnicode_AsEncoded*
    PyBytes_Join PyBytes_Concat PyBytes_Format* PyObject_Repr PyObject_Str PyObject_Format
    Py_dg_dtoa Py_dg_strtod PyLong_FromString PyAST_Compile PyPegen_run_parser PyMarshal_*
    PyImport_LoadDynamic* PyImport_GetModInitFunc PyTraceMalloc_* PyTraceBack_Here PyErr_SetObject
    Py_read Py_write PyThread_acquire_lock_timed* PyMutex_LockTimed
    list_vectorcall dict_vectorcall set_vectorcall frozenset_vectorcall tuple_vectorcall
    list_dealloc dict_dealloc set_dealloc
""")

_PLUMBING = _Names("""
    Py* TAIL_CALL_* JIT_* pymain_* pyrun_* run_mod run_eval_code_obj main start pythread_wrapper
    thread_run t_bootstrap

    *vectorcall* *Vectorcall* method_* cmethod_* cfunction_* function_* func_* slot_* wrap_*
    wrapper_* wrapperdescr_* type_call object_* call_* do_call_core callmethod partial_call
    context_run initialize_locals clear_thread_frame clear_gen_frame take_ownership frame_*
    push_chunk get_exception_handler tp_new_wrapper vgetargs* convertitem convertsimple va_build_*

    lookup_method* lookup_maybe_method property_* getset_* member_* descr_* classmethod_* cm_* sm_*
    super_* do_super* supercheck find_name_in_mro type_getattro module_getattro assign_version_tag
    specialize_* update_cache* maybe_* get_state get_thread_state store_instance_attr*

    builtin_exec* builtin_eval* builtin_next builtin_getattr builtin_setattr* builtin_hasattr*
    builtin_len builtin_isinstance* builtin___build_class__ builtin___import__*
    import_name import_from import_find_and_load

    gen_* geniter_* async_gen_* coro_* make_gen unpack_* range_* rangeiter_* compute_range*
    make_range* enum_* listiter_* tupleiter_* dictiter_* setiter_* list_iter tuple_iter dict_iter
    set_iter unicode_ascii_iter* unicodeiter_* unicode_iter iter_iternext calliter_iternext

    binary_op* binary_iop* ternary_op do_richcompare long_add* long_sub* long_mul* long_div*
    long_mod long_true_divide long_neg* long_and long_or long_xor long_lshift* long_rshift*
    long_bitwise long_richcompare long_compare long_hash long_normalize long_alloc long_bool
    long_float x_add x_sub l_mod l_divmod fast_mod fast_floor_div float_add float_sub float_mul
    float_div float_rem float_neg float_richcompare list_subscript* list_ass_subscript* list_item
    list_length tuplesubscript tuple_subscript tupleitem tuple_item tuplelength tuple_length
    *compactlong* dict_length unicode_length convert_to_double isnan

    tuple_alloc *dealloc *_traverse *traverse *_clear visit_* pymalloc_* allocate_from_new_pool
    insert_to_* unicodekeys_* dictkeys_* do_lookup lookdict_* find_empty_slot unicode_hash
    unicode_eq unicode_compare_eq siphash* pysiphash mi_* clear_slots type_dealloc_common

    *_rule *_raw tok_*
""")

# In extension modules and the C library too.
_PLUMBING_ANYWHERE = _Names("""
    __tls_get_addr _dl_tlsdesc_* _ctypes_callproc _call_function_pointer _CallPythonObject
    _dl_catch_* _dlerror_run dlopen_doit
    task_step task_step_impl task_wakeup TaskStepMethWrapper_call
    __Pyx_PyObject_Call* __Pyx_PyObject_FastCall* __Pyx_CyFunction_*
""")


def is_plumbing(name: str, in_interpreter: bool) -> bool:
    if in_interpreter and (bare := name.lstrip("_")) in _PLUMBING:
        return bare not in _TELLING
    return name in _PLUMBING_ANYWHERE
