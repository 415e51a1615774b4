#include "cpython/cpython.h"

#include "cpython/objects.h"

enum {
    MAX_C_STRING_BYTES = 256,
    PIECE_BYTES = 32,
    PIECE_ENTRIES = 8,
};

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
    bool is_string = object_type(memory, object) == (uintptr_t)&PyUnicode_Type;
    return is_string && text_of_string(memory, object, false, &text) ? text : NO_TEXT;
}

/* It reads aligned pieces, so that none reaches into a page beyond the string's end. */
struct text text_if_c_string(struct memory *memory, uintptr_t address) {
    char piece[PIECE_BYTES];
    for (uintptr_t at = address; at - address < MAX_C_STRING_BYTES; at++) {
        size_t offset = at % PIECE_BYTES;
        if ((at == address || offset == 0) &&
            !memory_read_checked(memory, at - offset, piece, sizeof piece))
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

/* Another thread may resize the dictionary meanwhile, so all of this is read by kernel copy. */
uintptr_t dict_value(uintptr_t dict, uintptr_t key, size_t limit) {
    uintptr_t table;
    PyDictKeysObject keys;
    if (!memory_copy(dict + offsetof(PyDictObject, ma_keys), &table, sizeof table) ||
        !memory_copy(table, &keys, sizeof keys) || keys.dk_kind != DICT_KEYS_UNICODE ||
        keys.dk_log2_index_bytes > 32 || keys.dk_nentries <= 0)
        return 0;
    PyDictUnicodeEntry entries[PIECE_ENTRIES];
    size_t used = (size_t)keys.dk_nentries < limit ? (size_t)keys.dk_nentries : limit;
    table += offsetof(PyDictKeysObject, dk_indices) + ((size_t)1 << keys.dk_log2_index_bytes);
    for (size_t done = 0; done < used; done += PIECE_ENTRIES) {
        size_t some = used - done < PIECE_ENTRIES ? used - done : PIECE_ENTRIES;
        if (!memory_copy(table + done * sizeof *entries, entries, some * sizeof *entries))
            return 0;
        for (size_t i = 0; i < some; i++)
            if ((uintptr_t)entries[i].me_key == key)
                return (uintptr_t)entries[i].me_value;
    }
    return 0;
}
