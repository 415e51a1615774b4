/* CPython's internal structures, and every difference between its versions that we meet.
 * Include it first, and only in the files that read the interpreter. */
#pragma once

#define Py_BUILD_CORE_MODULE 1
#include <Python.h>

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <internal/pycore_code.h>
#include <internal/pycore_context.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>

#define PYTHON_AT_LEAST(minor) (PY_MINOR_VERSION >= (minor))

#if PYTHON_AT_LEAST(14)
#include <internal/pycore_interpframe_structs.h>
#include <internal/pycore_tstate.h>
#endif
#pragma GCC diagnostic pop

#if !PYTHON_AT_LEAST(13)
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

#include "base/memory.h"
#include "base/records.h"

/* Through 3.12, the current frame is found in a _PyCFrame on the C stack. */
#define HAS_CFRAME (!PYTHON_AT_LEAST(13))

/* From 3.12, each entry into the eval loop links in a frame that lies on the C stack. */
#define HAS_ENTRY_FRAMES PYTHON_AT_LEAST(12)

enum {
    FRAME_HEADER_SIZE = offsetof(_PyInterpreterFrame, localsplus),
    CODE_HEADER_SIZE = offsetof(PyCodeObject, co_code_adaptive),
};

/* From 3.14, the references in a frame have flags in their lowest bits. */
static inline uintptr_t untagged(uintptr_t reference) {
    return reference & ~(uintptr_t)3;
}

static inline uintptr_t frame_code(const _PyInterpreterFrame *frame) {
#if PYTHON_AT_LEAST(14)
    return untagged(frame->f_executable.bits);
#elif PYTHON_AT_LEAST(13)
    return (uintptr_t)frame->f_executable;
#else
    return (uintptr_t)frame->f_code;
#endif
}

static inline uintptr_t frame_function(const _PyInterpreterFrame *frame) {
#if PYTHON_AT_LEAST(14)
    return untagged(frame->f_funcobj.bits);
#elif PYTHON_AT_LEAST(12)
    return (uintptr_t)frame->f_funcobj;
#else
    return (uintptr_t)frame->f_func;
#endif
}

static inline uintptr_t frame_instruction(const _PyInterpreterFrame *frame) {
#if PYTHON_AT_LEAST(13)
    return (uintptr_t)frame->instr_ptr;
#else
    return (uintptr_t)frame->prev_instr;
#endif
}

/* Which copy of the bytecode it runs. 0 is the one in the code object. */
static inline int32_t frame_bytecode_copy(const _PyInterpreterFrame *frame) {
#if defined(Py_GIL_DISABLED) && PYTHON_AT_LEAST(14)
    return frame->tlbc_index;
#else
    (void)frame;
    return 0;
#endif
}

static inline bool frame_is_entry_frame(const _PyInterpreterFrame *frame) {
#if PYTHON_AT_LEAST(14)
    return frame->owner == FRAME_OWNED_BY_INTERPRETER;
#elif HAS_ENTRY_FRAMES
    return frame->owner == FRAME_OWNED_BY_CSTACK;
#else
    (void)frame;
    return false;
#endif
}

/* Bytes that a frame of this code takes on the data stack. */
static inline size_t code_frame_size(const PyCodeObject *code) {
#if PYTHON_AT_LEAST(12)
    return (size_t)code->co_framesize * sizeof(PyObject *);
#else
    return FRAME_HEADER_SIZE +
           ((size_t)code->co_nlocalsplus + (size_t)code->co_stacksize) * sizeof(PyObject *);
#endif
}

/* A number that no other code object of the interpreter ever has; 0 if there is none. */
static inline uint32_t code_version(const PyCodeObject *code) {
#if PYTHON_AT_LEAST(12)
    return code->co_version;
#else
    (void)code;
    return 0;
#endif
}

static inline bool is_instance(const void *object, const PyTypeObject *type) {
    return ((const PyObject *)object)->ob_type == type;
}

/* These three share the layout of PyGenObject. */
static inline bool is_generator_type(uintptr_t type) {
    return type == (uintptr_t)&PyGen_Type || type == (uintptr_t)&PyCoro_Type ||
           type == (uintptr_t)&PyAsyncGen_Type;
}

static inline Py_ssize_t item_count(const void *object) {
    return ((const PyVarObject *)object)->ob_size;
}

/* `size` bytes at `address`: in place if they are proven to be there, else in `buffer`. */
static inline const void *look_at(struct memory *memory, uintptr_t address, size_t size,
                                  void *buffer, bool proven) {
    if (address == 0 || address % sizeof(void *) != 0)
        return NULL;
    if ((proven && !memory->foreign) || memory_is_direct(memory, address, size))
        return (const void *)address;
    return memory_read_checked(memory, address, buffer, size) ? buffer : NULL;
}

static inline uintptr_t word_or_0(struct memory *memory, uintptr_t address) {
    uintptr_t word;
    return memory_read_word(memory, address, &word) ? word : 0;
}

#define FIELD_OR_0(memory, type, object, field) word_or_0(memory, (object) + offsetof(type, field))

/* An instance of a Python class has a dictionary, or else only the values for its class's keys. */
struct attributes {
    uintptr_t dict, values;
};

static inline struct attributes attributes_of(struct memory *memory, uintptr_t object,
                                              uintptr_t type) {
#ifdef Py_GIL_DISABLED
    uintptr_t dict = word_or_0(memory, object - sizeof(void *));
#else
    uintptr_t dict = word_or_0(memory, object - 3 * sizeof(void *));
#endif
#if PYTHON_AT_LEAST(13)
    bool is_inline = FIELD_OR_0(memory, PyTypeObject, type, tp_flags) & Py_TPFLAGS_INLINE_VALUES;
    uintptr_t values = object + FIELD_OR_0(memory, PyTypeObject, type, tp_basicsize);
    return (struct attributes){dict, is_inline ? values : 0};
#elif PYTHON_AT_LEAST(12)
    (void)type;
    return dict & 1 ? (struct attributes){0, dict + 1} : (struct attributes){dict, 0};
#else
    (void)type;
    return (struct attributes){dict, word_or_0(memory, object - 4 * sizeof(void *))};
#endif
}

#define READ_FIELD(memory, type, object, field, out)                                               \
    memory_read_word(memory, (uintptr_t)(object) + offsetof(type, field), out)
