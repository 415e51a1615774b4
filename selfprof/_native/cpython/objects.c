#include "cpython/cpython.h"

#include "cpython/objects.h"

enum {
    MAX_C_STRING_BYTES = 256,
    PIECE_BYTES = 32,
    PIECE_ENTRIES = 4,
    MAX_ATTRIBUTES = 64,
};

struct interned interned;

static uintptr_t intern_name(const char *name) {
    return (uintptr_t)PyUnicode_InternFromString(name);
}

void objects_prepare(void) {
    if (!interned.module_name)
        interned = (struct interned){
            .module_name = intern_name("__name__"),
            .name = intern_name("name"),
            .debug_info = intern_name("debug_info"),
            .render_annotated = intern_name("render_annotated"),
            .token = intern_name("token"),
            .lineno = intern_name("lineno"),
            .origin = intern_name("origin"),
            .template_name = intern_name("template_name"),
        };
    PyErr_Clear();
}

bool text_of_string(struct memory *memory, uintptr_t object, bool proven, struct text *out) {
    PyASCIIObject buffer;
    const PyASCIIObject *string = look_at(memory, object, sizeof buffer, &buffer, proven);
    if (!string || string->length < 0 || string->length > INT32_MAX)
        return false;
    size_t width = string->state.kind;
    if (width != 1 && width != 2 && width != 4)
        return false;
    *out = (struct text){0, (size_t)string->length * width, width};
    if (string->state.compact) {
        out->data =
            object + (string->state.ascii ? sizeof(PyASCIIObject) : sizeof(PyCompactUnicodeObject));
        return is_instance(string, &PyUnicode_Type);
    }
    /* An instance of a subclass keeps its characters apart. */
    return READ_FIELD(memory, PyUnicodeObject, object, data, &out->data);
}

bool text_of_bytes(struct memory *memory, uintptr_t object, bool proven, struct text *out) {
    PyVarObject buffer;
    const PyVarObject *bytes = look_at(memory, object, sizeof buffer, &buffer, proven);
    if (!bytes || !is_instance(bytes, &PyBytes_Type) || bytes->ob_size < 0)
        return false;
    *out = (struct text){object + offsetof(PyBytesObject, ob_sval), (size_t)bytes->ob_size, 1};
    return true;
}

uintptr_t object_type(struct memory *memory, uintptr_t object) {
    uintptr_t type;
    bool is_read =
        object % sizeof(void *) == 0 && READ_FIELD(memory, PyObject, object, ob_type, &type);
    return is_read ? type : 0;
}

struct text text_if_string(struct memory *memory, uintptr_t object) {
    struct text text;
    uintptr_t type = object_type(memory, object);
    bool is_string = type == (uintptr_t)&PyUnicode_Type ||
                     FIELD_OR_0(memory, PyTypeObject, type, tp_flags) & Py_TPFLAGS_UNICODE_SUBCLASS;
    return is_string && text_of_string(memory, object, false, &text) ? text : NO_TEXT;
}

/* It reads aligned pieces, so that none reaches into a page beyond the string's end. They cover
 * its neighbours too, so the kernel copies them. */
struct text text_if_c_string(struct memory *memory, uintptr_t address) {
    char piece[PIECE_BYTES];
    for (uintptr_t at = address; at - address < MAX_C_STRING_BYTES; at++) {
        size_t offset = at % PIECE_BYTES;
        if ((at == address || offset == 0) &&
            !(memory_spend_syscall(memory) && memory_copy(at - offset, piece, sizeof piece)))
            break;
        if (piece[offset] == 0)
            return (struct text){address, at - address, 1};
    }
    return NO_TEXT;
}

bool text_ends_with(struct memory *memory, struct text text, const char *ending, size_t size) {
    char found[PIECE_BYTES];
    if (text.width != 1 || text.size < size || size > sizeof found ||
        !memory_read_checked(memory, text.data + text.size - size, found, size))
        return false;
    for (size_t i = 0; i < size; i++)
        if (found[i] != ending[i])
            return false;
    return true;
}

uint64_t text_hash(struct memory *memory, struct text text, size_t limit, bool proven) {
    uint64_t buffer[HASHED_TEXT_BYTES / 8];
    size_t skipped = text.size > limit ? (text.size - limit + 7) & ~(size_t)7 : 0;
    size_t size = text.size - skipped, words = size / 8;
    uint64_t hash = hash_mix(0, text.size + 1);
    if (size == 0)
        return hash;
    const uint64_t *data = look_at(memory, text.data + skipped, size, buffer, proven);
    if (!data)
        return 0;
    for (size_t i = 0; i < words; i++)
        hash = hash_mix(hash, data[i]);
    uint64_t rest = 0;
    if (words) /* the last eight bytes, some of them for the second time */
        memcpy(&rest, (const char *)data + size - sizeof rest, sizeof rest);
    for (size_t i = 0; !words && i < size; i++)
        rest = rest << 8 | ((const uint8_t *)data)[i];
    return hash_mix(hash, rest);
}

/* Without a view of memory, it is read by kernel copy. */
static bool read_keys(struct memory *memory, uintptr_t address, void *out, size_t size) {
    return memory ? memory_read_checked(memory, address, out, size)
                  : memory_copy(address, out, size);
}

/* The address of a key's value: beside it in the table, or in `values` if the table is shared. */
static uintptr_t find_value(struct memory *memory, uintptr_t table, uintptr_t values, uintptr_t key,
                            size_t limit) {
    PyDictKeysObject keys;
    if (!read_keys(memory, table, &keys, sizeof keys) ||
        keys.dk_kind != (values ? DICT_KEYS_SPLIT : DICT_KEYS_UNICODE) ||
        keys.dk_log2_index_bytes > 32 || keys.dk_nentries <= 0)
        return 0;
    PyDictUnicodeEntry entries[PIECE_ENTRIES];
    size_t used = (size_t)keys.dk_nentries < limit ? (size_t)keys.dk_nentries : limit;
    table += offsetof(PyDictKeysObject, dk_indices) + ((size_t)1 << keys.dk_log2_index_bytes);
    for (size_t i = 0; i < used; i++, table += sizeof *entries) {
        size_t some = used - i < PIECE_ENTRIES ? used - i : PIECE_ENTRIES;
        if (i % PIECE_ENTRIES == 0 && !read_keys(memory, table, entries, some * sizeof *entries))
            return 0;
        if ((uintptr_t)entries[i % PIECE_ENTRIES].me_key == key)
            return values ? values + offsetof(PyDictValues, values) + i * sizeof(PyObject *)
                          : table + offsetof(PyDictUnicodeEntry, me_value);
    }
    return 0;
}

/* Another thread may resize the dictionary meanwhile, so all of this is read by kernel copy. */
uintptr_t dict_value(uintptr_t dict, uintptr_t key, size_t limit) {
    PyDictObject copy;
    if (!memory_copy(dict, &copy, sizeof copy))
        return 0;
    uintptr_t value;
    uintptr_t at = find_value(NULL, (uintptr_t)copy.ma_keys, (uintptr_t)copy.ma_values, key, limit);
    return at && memory_copy(at, &value, sizeof value) ? value : 0;
}

/* A view in which nothing is probed, and which is never written. */
static struct memory unchecked = {.direct_start = 4096, .direct_end = UINTPTR_MAX};

/* A live object keeps its class alive, and that keeps the keys which it shares where they are. */
uintptr_t object_attribute(struct memory *memory, uintptr_t object, uintptr_t name, bool proven) {
    struct memory *view = proven && !memory->foreign ? &unchecked : memory;
    uintptr_t type = object_type(view, object);
    if (!type || !(FIELD_OR_0(view, PyTypeObject, type, tp_flags) & Py_TPFLAGS_MANAGED_DICT))
        return 0;
    struct attributes attributes = attributes_of(view, object, type);
    if (attributes.dict)
        return dict_value(attributes.dict, name, MAX_ATTRIBUTES);
    uintptr_t keys = FIELD_OR_0(view, PyHeapTypeObject, type, ht_cached_keys);
    if (!keys || !attributes.values)
        return 0;
    return word_or_0(memory, find_value(view, keys, attributes.values, name, MAX_ATTRIBUTES));
}
