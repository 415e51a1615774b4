/* A context keeps its variables in an immutable hash array mapped trie, and changes by replacing
 * the pointer to the root, so every state that a signal can meet is a whole trie. */
#include "cpython/cpython.h"

#include "cpython/labels.h"

enum {
    BITS_PER_LEVEL = 5,
    MAX_LEVELS = 7,
    MAX_COLLISIONS = 8,
};

/* CPython keeps the layouts of the nodes to itself. */
struct sparse_node { /* a bitmap node, or a list of keys with equal hashes */
    PyVarObject base;
    uint32_t bitmap;
    PyObject *items[]; /* key and value, or NULL and a deeper node */
};

struct array_node {
    PyObject base;
    PyObject *children[1 << BITS_PER_LEVEL];
};

static uintptr_t variable;
static uint32_t variable_hash;

void sp_set_label_variable(uintptr_t address, int64_t hash) {
    uint32_t folded = (uint32_t)hash ^ (uint32_t)((uint64_t)hash >> 32);
    variable_hash = folded == UINT32_MAX ? folded - 1 : folded;
    __atomic_store_n(&variable, address, __ATOMIC_RELEASE);
}

/* __builtin_popcount may become a call into libgcc. */
static size_t bits_set(uint32_t bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    return ((bits + (bits >> 4)) & 0x0f0f0f0f) * 0x01010101 >> 24;
}

/* The types are not exported: they are "hamt_bitmap_node", "hamt_array_node" and
 * "hamt_collision_node". Returns the letter that tells them apart. */
static char node_kind(struct memory *memory, uintptr_t node) {
    static uintptr_t bitmap_type; /* nearly every node has it, so spare it the probes */
    uintptr_t type, name;
    char letter;
    if (!READ_FIELD(memory, PyObject, node, ob_type, &type) || !type)
        return 0;
    if (type == __atomic_load_n(&bitmap_type, __ATOMIC_RELAXED))
        return 'b';
    char prefix[6];
    if (!READ_FIELD(memory, PyTypeObject, type, tp_name, &name) ||
        !memory_read_checked(memory, name, prefix, sizeof prefix) || prefix[0] != 'h' ||
        prefix[4] != '_')
        return 0;
    letter = prefix[5];
    if (letter == 'b')
        __atomic_store_n(&bitmap_type, type, __ATOMIC_RELAXED);
    return letter;
}

static bool read_item(struct memory *memory, uintptr_t node, size_t index, uintptr_t item[2]) {
    uintptr_t address = node + offsetof(struct sparse_node, items) + index * 2 * sizeof *item;
    return memory_read_checked(memory, address, item, 2 * sizeof *item);
}

static uintptr_t look_up(struct memory *memory, uintptr_t node, uintptr_t key) {
    for (int level = 0; node && level <= MAX_LEVELS; level++) {
        uint32_t branch = (uint64_t)variable_hash >> level * BITS_PER_LEVEL & 31;
        char kind = node_kind(memory, node);
        if (kind == 'a') {
            uintptr_t children = node + offsetof(struct array_node, children);
            if (!memory_read_word(memory, children + branch * sizeof node, &node))
                return 0;
            continue;
        }
        struct sparse_node header;
        uintptr_t item[2];
        if (!kind || !memory_read_checked(memory, node, &header, sizeof header))
            return 0;
        if (kind == 'c') {
            for (Py_ssize_t i = 0; i < header.base.ob_size / 2 && i < MAX_COLLISIONS; i++)
                if (read_item(memory, node, (size_t)i, item) && item[0] == key)
                    return item[1];
            return 0;
        }
        uint32_t bit = UINT32_C(1) << branch;
        if (!(header.bitmap & bit) ||
            !read_item(memory, node, bits_set(header.bitmap & (bit - 1)), item))
            return 0;
        if (item[0])
            return item[0] == key ? item[1] : 0;
        node = item[1];
    }
    return 0;
}

size_t labels_read(struct memory *memory, uintptr_t state, char *out) {
    uintptr_t key = __atomic_load_n(&variable, __ATOMIC_ACQUIRE), context, trie, root;
    memory->syscalls_left += 32;
    if (!key || !state || !READ_FIELD(memory, PyThreadState, state, context, &context) ||
        !context || !READ_FIELD(memory, PyContext, context, ctx_vars, &trie) ||
        !READ_FIELD(memory, PyHamtObject, trie, h_root, &root))
        return 0;
    uintptr_t value = look_up(memory, root, key);
    PyVarObject buffer;
    const PyVarObject *bytes = look_at(memory, value, sizeof buffer, &buffer, false);
    if (!bytes || !is_instance(bytes, &PyBytes_Type) || bytes->ob_size <= 0 ||
        bytes->ob_size > MAX_LABEL_BYTES)
        return 0;
    size_t size = (size_t)bytes->ob_size;
    return memory_read_checked(memory, value + offsetof(PyBytesObject, ob_sval), out, size) ? size
                                                                                            : 0;
}
