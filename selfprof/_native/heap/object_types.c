#include "cpython/cpython.h"

#include "heap/object_types.h"

#include "heap/python_hooks.h"

enum {
    WORD_PAIR = 2 * sizeof(void *),
    MAX_BEFORE_OBJECT = 4 *
        WORD_PAIR, /* two debug headers, a managed dict, the collector's links */
    PAGE = 4096,
};

/* The bytes that its instances have before their header. */
static size_t size_before(const PyTypeObject *type) {
#ifdef Py_GIL_DISABLED
    size_t links = 0;
#else
    size_t links = type->tp_flags & Py_TPFLAGS_HAVE_GC ? WORD_PAIR : 0;
#endif
#if PYTHON_AT_LEAST(12)
    return links + (type->tp_flags & Py_TPFLAGS_PREHEADER ? WORD_PAIR : 0);
#else
    return links + (type->tp_flags & Py_TPFLAGS_MANAGED_DICT ? WORD_PAIR : 0);
#endif
}

/* An array of references to classes has a pointer here, and a freed object has 0. */
static bool has_references(const PyObject *object) {
#ifdef Py_GIL_DISABLED
    return object->ob_ref_local || object->ob_ref_shared > 3;
#else
    return object->ob_refcnt > 0 && object->ob_refcnt <= UINT32_MAX;
#endif
}

static bool read_type(uintptr_t address, PyTypeObject *type) {
    if (address < PAGE || address % sizeof address || !memory_copy(address, type, sizeof *type))
        return false;
    PyObject metaclass = type->ob_base.ob_base;
    for (int depth = 0; depth < 3 && !is_instance(&metaclass, &PyType_Type); depth++)
        if (!memory_copy((uintptr_t)metaclass.ob_type, &metaclass, sizeof metaclass))
            return false;
    PyTypeObject *direct = type->ob_base.ob_base.ob_type;
    unsigned long flags = Py_TPFLAGS_TYPE_SUBCLASS;
    return is_instance(&metaclass, &PyType_Type) &&
           (direct == &PyType_Type ||
            memory_copy((uintptr_t)direct + offsetof(PyTypeObject, tp_flags), &flags,
                        sizeof flags)) &&
           flags & Py_TPFLAGS_TYPE_SUBCLASS && type->tp_flags & Py_TPFLAGS_READY;
}

/* The name may end just before a page that is not mapped. One that is not plain ASCII is dropped,
 * since it may have been freed meanwhile. */
static bool read_name(uintptr_t address, char name[TYPE_NAME_SIZE]) {
    size_t size = TYPE_NAME_SIZE - 1, in_page = PAGE - address % PAGE;
    if (!memory_copy(address, name, size) &&
        (in_page >= size || !memory_copy(address, name, size = in_page)))
        return false;
    name[size] = 0;
    for (const char *at = name; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    return name[0] != 0;
}

bool object_type_name(uintptr_t block, size_t size, char name[TYPE_NAME_SIZE]) {
    _Alignas(16) char start[MAX_BEFORE_OBJECT + sizeof(PyObject)];
    size_t header = python_hooks_header_size();
    size = size + header < sizeof start ? size + header : sizeof start;
    if (!memory_copy(block, start, size))
        return false;
    for (size_t at = header; at + sizeof(PyObject) <= size; at += WORD_PAIR) {
        const PyObject *object = (const void *)(start + at);
        PyTypeObject type;
        if (has_references(object) && read_type((uintptr_t)object->ob_type, &type) &&
            (at == header + size_before(&type) || at == 2 * header + size_before(&type)))
            return read_name((uintptr_t)type.tp_name, name);
    }
    return false;
}
