#include "cpython/cpython.h"

#include "base/ring.h"
#include "cpython/pycode.h"

enum {
    MAX_NAME_CHARACTERS = 512,
    MAX_PATH_CHARACTERS = 1024,
    MAX_LINE_TABLE_BYTES = 64 * 1024, /* instructions beyond it get no line */
    HASHED_TEXT_BYTES = 256,
    HASHED_LINE_TABLE_BYTES = 64,
    GLOBALS_SEARCHED = 4, /* a module's __name__ is its first global */
    KNOWN_SLOTS = 1 << 14,
    KNOWN_WAYS = 4,
    MAX_HIDDEN = 16,
};

/* Keys that have been described. Losing one only costs a second description. */
static uint64_t known[KNOWN_SLOTS];

static uintptr_t hidden[MAX_HIDDEN];
static size_t hidden_count;
static uintptr_t name_key; /* the interned string "__name__" */

void pycode_prepare(void) {
    if (!name_key)
        name_key = (uintptr_t)PyUnicode_InternFromString("__name__");
    PyErr_Clear();
}

void sp_hide_code(uintptr_t code) {
    if (hidden_count == MAX_HIDDEN || pycode_is_hidden(code))
        return;
    hidden[hidden_count] = code;
    __atomic_store_n(&hidden_count, hidden_count + 1, __ATOMIC_RELEASE);
}

bool pycode_is_hidden(uintptr_t address) {
    for (size_t i = __atomic_load_n(&hidden_count, __ATOMIC_ACQUIRE); i-- > 0;)
        if (hidden[i] == address)
            return true;
    return false;
}

void pycode_forget_all(void) {
    for (size_t i = 0; i < KNOWN_SLOTS; i++)
        if (__atomic_load_n(&known[i], __ATOMIC_RELAXED))
            __atomic_store_n(&known[i], 0, __ATOMIC_RELAXED);
}

static uint64_t *known_set(uint64_t key) {
    return &known[(key >> 8) % (KNOWN_SLOTS / KNOWN_WAYS) * KNOWN_WAYS];
}

bool pycode_is_known(uint64_t key) {
    for (size_t way = 0; way < KNOWN_WAYS; way++)
        if (__atomic_load_n(&known_set(key)[way], __ATOMIC_ACQUIRE) == key)
            return true;
    return false;
}

static void remember(uint64_t key) {
    uint64_t *set = known_set(key);
    size_t way = 0;
    while (way < KNOWN_WAYS && __atomic_load_n(&set[way], __ATOMIC_RELAXED))
        way++;
    __atomic_store_n(&set[way < KNOWN_WAYS ? way : (key >> 1) % KNOWN_WAYS], key, __ATOMIC_RELEASE);
}

struct code_texts {
    struct text name, file, lines;
};

static bool find_texts(struct memory *memory, const PyCodeObject *code, bool proven,
                       struct code_texts *out) {
    return text_of_string(memory, (uintptr_t)code->co_qualname, proven, &out->name) &&
           text_of_string(memory, (uintptr_t)code->co_filename, proven, &out->file) &&
           text_of_bytes(memory, (uintptr_t)code->co_linetable, proven, &out->lines);
}

/* 0 if it cannot be read. */
static uint64_t hash_text(struct memory *memory, const struct text *text, size_t limit, bool proven,
                          void *buffer) {
    size_t skipped = text->size > limit ? (text->size - limit + 7) & ~(size_t)7 : 0;
    size_t size = text->size - skipped, words = size / 8;
    uint64_t hash = hash_mix(0, text->size + 1);
    if (size == 0)
        return hash;
    const uint64_t *data = look_at(memory, text->data + skipped, size, buffer, proven);
    if (!data)
        return 0;
    for (size_t i = 0; i < words; i++)
        hash = hash_mix(hash, data[i]);
    uint64_t rest = 0;
    for (size_t i = 8 * words; i < size; i++)
        rest = rest << 8 | ((const uint8_t *)data)[i];
    return hash_mix(hash, rest);
}

/* On 3.11 this runs for every frame of every sample, so it is compiled in one piece. */
__attribute__((noinline, flatten)) static uint64_t
hash_contents(struct memory *memory, const PyCodeObject *code, bool proven) {
    uint64_t buffer[HASHED_TEXT_BYTES / 8];
    struct code_texts texts;
    if (!find_texts(memory, code, proven, &texts))
        return 0;
    uint64_t name = hash_text(memory, &texts.name, HASHED_TEXT_BYTES, proven, buffer);
    uint64_t file = hash_text(memory, &texts.file, HASHED_TEXT_BYTES, proven, buffer);
    uint64_t lines = hash_text(memory, &texts.lines, HASHED_LINE_TABLE_BYTES, proven, buffer);
    uint64_t extent = (uint64_t)code->co_firstlineno << 32 | (uint32_t)item_count(code);
    return name && file && lines ? hash_mix(hash_mix(hash_mix(extent, name), file), lines) : 0;
}

bool pycode_describe(struct memory *memory, uint64_t key,
                     const struct code_description *description) {
    const struct text *parts = description->texts;
    size_t size = sizeof(struct code_record);
    for (size_t i = 0; i < CODE_PARTS; i++)
        size += parts[i].size;
    struct code_record *record = ring_reserve(&sample_ring, size);
    if (!record)
        return true;
    record->key = key;
    record->function = description->function;
    record->first_line = description->first_line;
    record->line_table_size = (uint32_t)parts[PART_LINE_TABLE].size;
    record->line_map_size = (uint32_t)parts[PART_LINE_MAP].size;
    char *out = (char *)(record + 1);
    bool whole = true;
    for (size_t i = 0; i < CODE_PARTS; out += parts[i++].size) {
        if (i < PART_LINE_TABLE) {
            record->sizes[i] = (uint32_t)parts[i].size;
            record->widths[i] = (uint32_t)parts[i].width;
        }
        if (parts[i].size && !memory_read_checked(memory, parts[i].data, out, parts[i].size))
            whole = false;
    }
    ring_commit(record, size, whole ? RECORD_CODE : RING_DISCARD);
    if (whole)
        remember(key);
    return whole;
}

__attribute__((noinline)) static bool describe(struct memory *memory, uint64_t key,
                                               const PyCodeObject *code, uintptr_t globals,
                                               bool proven) {
    struct code_texts texts;
    memory->syscalls_left += 32; /* or a deep stack of new code would use up the sample's share */
    if (!find_texts(memory, code, proven, &texts))
        return false;
    struct text module = text_if_string(memory, dict_value(globals, name_key, GLOBALS_SEARCHED));
    struct code_description description = {
        .texts = {text_head(module, MAX_NAME_CHARACTERS),
                  text_head(texts.name, MAX_NAME_CHARACTERS),
                  text_tail(texts.file, MAX_PATH_CHARACTERS),
                  text_head(texts.lines, MAX_LINE_TABLE_BYTES), NO_TEXT},
        .first_line = code->co_firstlineno,
    };
    return pycode_describe(memory, key, &description);
}

uint64_t pycode_key(struct memory *memory, uintptr_t address, const void *header, uintptr_t globals,
                    bool proven) {
    const PyCodeObject *code = header;
    /* Each interpreter counts versions separately, hence the name's address. */
    uint64_t identity =
        code_version(code) ? hash_mix(hash_mix(0, code_version(code)), (uintptr_t)code->co_qualname)
                           : hash_contents(memory, code, proven);
    if (!identity)
        return 0;
    uint64_t key = hash_mix(identity, address) | 1;
    return pycode_is_known(key) || describe(memory, key, code, globals, proven) ? key : 0;
}
