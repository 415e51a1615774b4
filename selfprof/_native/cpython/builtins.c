#include "cpython/cpython.h"

#include "cpython/builtins.h"
#include "cpython/pycode.h"

enum {
    SITES = 1 << 13,
    OTHER_TYPES = 512,
    MAX_BASES = 16,
    MAX_METHODS = 512,  /* in one type's table */
    CYTHON_FIELDS = 10, /* that are searched for a function's qualified name */
};

/* What is remembered of a call site. Losing it only costs the work again. */
static union site {
    uint64_t word;
    struct {
        uint32_t tag;
        uint32_t slot : 8;
        uint32_t stranger : 24; /* of the address of its last callable, if that was no built-in */
    };
} sites[SITES];

/* Types whose instances are no built-ins. Telling that by name takes the kernel's copy of it. */
static uintptr_t other_types[OTHER_TYPES];

/* The public start of NumPy's PyUFuncObject. */
struct ufunc {
    PyObject base;
    int counts[4];
    uintptr_t loops, data;
    int more_counts[2];
    uintptr_t name;
};

static struct text name_of_type(struct memory *memory, uintptr_t type) {
    return text_if_c_string(memory, FIELD_OR_0(memory, PyTypeObject, type, tp_name));
}

static uint64_t key_of(uintptr_t definition, uintptr_t name) {
    return hash_mix(hash_mix(1, definition), name) | 1;
}

static uint64_t describe_builtin(struct memory *memory, uint64_t key, struct text owner,
                                 struct text name, uintptr_t function) {
    struct code_description description = {
        .texts = {owner, name, NO_TEXT, NO_TEXT, NO_TEXT},
        .function = function,
    };
    return name.size && pycode_describe(memory, key, &description) ? key : 0;
}

/* A bound method knows only its object. Of that object's types, the one that defines the method has
 * the table that begins nearest before it. */
static uintptr_t defining_type(struct memory *memory, uintptr_t self, uintptr_t method) {
    uintptr_t type = object_type(memory, self);
    if (FIELD_OR_0(memory, PyTypeObject, type, tp_flags) & Py_TPFLAGS_TYPE_SUBCLASS)
        type = self;
    uintptr_t best = type, nearest = MAX_METHODS * sizeof(PyMethodDef);
    for (int i = 0; type && i < MAX_BASES;
         i++, type = FIELD_OR_0(memory, PyTypeObject, type, tp_base)) {
        uintptr_t distance = method - FIELD_OR_0(memory, PyTypeObject, type, tp_methods);
        if (distance < nearest) {
            nearest = distance;
            best = type;
        }
    }
    return best;
}

static struct text owner_of_function(struct memory *memory, uintptr_t function, uintptr_t method) {
    struct text module =
        text_if_string(memory, FIELD_OR_0(memory, PyCFunctionObject, function, m_module));
    uintptr_t self = FIELD_OR_0(memory, PyCFunctionObject, function, m_self);
    if (module.size || !self)
        return module;
    if (object_type(memory, self) == (uintptr_t)&PyModule_Type)
        return NO_TEXT;
    return name_of_type(memory, defining_type(memory, self, method));
}

/* Cython's versions put different fields first. All go on with the name, which may be missing, the
 * qualified name, the docstring and the globals. */
static struct text cython_qualname(struct memory *memory, uintptr_t function) {
    uintptr_t at = function + sizeof(PyCFunctionObject);
    for (int i = 0; i < CYTHON_FIELDS; i++, at += sizeof at) {
        struct text text = text_if_string(memory, word_or_0(memory, at));
        if (text.size &&
            object_type(memory, word_or_0(memory, at + 2 * sizeof at)) == (uintptr_t)&PyDict_Type)
            return text;
    }
    return NO_TEXT;
}

enum callable {
    C_FUNCTION,
    CYTHON_FUNCTION,
    METHOD_DESCRIPTOR
};

static uint64_t key_of_function(struct memory *memory, uintptr_t object, enum callable kind) {
    uintptr_t method = kind == METHOD_DESCRIPTOR
                           ? FIELD_OR_0(memory, PyMethodDescrObject, object, d_method)
                           : FIELD_OR_0(memory, PyCFunctionObject, object, m_ml);
    uintptr_t name = FIELD_OR_0(memory, PyMethodDef, method, ml_name);
    uint64_t key = key_of(method, name);
    if (!name || pycode_is_known(key))
        return name ? key : 0;
    memory->syscalls_left += 96;
    struct text owner =
        kind == METHOD_DESCRIPTOR
            ? name_of_type(memory, FIELD_OR_0(memory, PyDescrObject, object, d_type))
            : owner_of_function(memory, object, method);
    struct text text =
        kind == CYTHON_FUNCTION ? cython_qualname(memory, object) : text_if_c_string(memory, name);
    return describe_builtin(memory, key, owner, text,
                            FIELD_OR_0(memory, PyMethodDef, method, ml_meth));
}

/* Classes that are written in Python are mutable, and have frames of their own. */
static uint64_t key_of_type(struct memory *memory, uintptr_t type) {
    if (!(FIELD_OR_0(memory, PyTypeObject, type, tp_flags) & Py_TPFLAGS_IMMUTABLETYPE))
        return 0;
    uint64_t key = key_of(type, FIELD_OR_0(memory, PyTypeObject, type, tp_name));
    if (pycode_is_known(key))
        return key;
    memory->syscalls_left += 32;
    uintptr_t function = FIELD_OR_0(memory, PyTypeObject, type, tp_init);
    if (function == (uintptr_t)PyBaseObject_Type.tp_init)
        function = FIELD_OR_0(memory, PyTypeObject, type, tp_new);
    return describe_builtin(memory, key, NO_TEXT, name_of_type(memory, type), function);
}

static uint64_t key_of_ufunc(struct memory *memory, uintptr_t ufunc, struct text type_name) {
    uintptr_t name = FIELD_OR_0(memory, struct ufunc, ufunc, name);
    uint64_t key = key_of(ufunc, name);
    if (pycode_is_known(key))
        return key;
    memory->syscalls_left += 32;
    uintptr_t loop = word_or_0(memory, FIELD_OR_0(memory, struct ufunc, ufunc, loops));
    uintptr_t function =
        loop ? loop : FIELD_OR_0(memory, PyTypeObject, object_type(memory, ufunc), tp_dealloc);
    return describe_builtin(memory, key, type_name, text_if_c_string(memory, name), function);
}

static uint64_t key_of_callable(struct memory *memory, uintptr_t object) {
    uintptr_t type = object_type(memory, object);
    if (!type || type == (uintptr_t)&PyFunction_Type || type == (uintptr_t)&PyMethod_Type)
        return 0;
    if (type == (uintptr_t)&PyCFunction_Type || type == (uintptr_t)&PyCMethod_Type)
        return key_of_function(memory, object, C_FUNCTION);
    if (type == (uintptr_t)&PyMethodDescr_Type || type == (uintptr_t)&PyClassMethodDescr_Type)
        return key_of_function(memory, object, METHOD_DESCRIPTOR);
    if (type == (uintptr_t)&PyType_Type)
        return key_of_type(memory, object);
    uintptr_t *other = &other_types[hash_mix(0, type) % OTHER_TYPES];
    if (__atomic_load_n(other, __ATOMIC_RELAXED) == type)
        return 0;
    struct text name = name_of_type(memory, type);
    if (TEXT_ENDS_WITH(memory, name, "cython_function_or_method") ||
        TEXT_ENDS_WITH(memory, name, "fused_cython_function"))
        return key_of_function(memory, object, CYTHON_FUNCTION);
    if (TEXT_ENDS_WITH(memory, name, "numpy.ufunc"))
        return key_of_ufunc(memory, object, name);
    if (name.size && memory->syscalls_left)
        __atomic_store_n(other, type, __ATOMIC_RELAXED);
    return 0;
}

/* Through 3.12, the lower slot is empty unless a method is called. */
static uintptr_t read_callable(struct memory *memory, const struct call_site *call, int slot) {
    const PyCodeObject *code = call->header;
    uintptr_t buffer[2];
    if (slot + 2 > code->co_stacksize)
        return 0;
    size_t offset = FRAME_HEADER_SIZE + (size_t)(code->co_nlocalsplus + slot) * sizeof(PyObject *);
    const uintptr_t *slots =
        look_at(memory, call->frame + offset, sizeof buffer, buffer, call->is_proven);
    return slots ? untagged(slots[0] ? slots[0] : slots[1]) : 0;
}

uint64_t builtins_key(struct bytecode_space *space, struct memory *memory,
                      const struct call_site *call) {
    uint64_t hash = hash_mix(call->key, call->instruction);
    uint64_t *place = &sites[hash % SITES].word;
    union site site = {.word = __atomic_load_n(place, __ATOMIC_RELAXED)}, before = site;
    uint32_t tag = (uint32_t)(hash >> 32) | 1;
    if (site.tag != tag) {
        int slot = bytecode_call_slot(space, memory, call->code, call->header, call->instruction);
        if (slot < 0)
            return 0;
        site = (union site){.tag = tag, .slot = (uint8_t)slot};
    }
    memory->syscalls_left += 12;
    uintptr_t callable = site.slot == NO_CALL ? 0 : read_callable(memory, call, site.slot);
    uint32_t mark = hash_mix(0, callable) & 0xffffff;
    uint64_t key = callable && mark != site.stranger ? key_of_callable(memory, callable) : 0;
    if (!key)
        site.stranger = mark & 0xffffff;
    if (site.word != before.word)
        __atomic_store_n(place, site.word, __ATOMIC_RELAXED);
    return key;
}
