#include "cpython/cpython.h"

#include "base/ring.h"
#include "cpython/pycode.h"

enum {
    MAX_NAME_CHARACTERS = 512,
    MAX_PATH_CHARACTERS = 1024,
    MAX_LINE_TABLE_BYTES = 64 * 1024, /* instructions beyond it get no line */
    MAX_LINE_MAP_BYTES = 32 * 1024,
    HASHED_LINE_TABLE_BYTES = 64,
    USUAL_TEXT_BYTES = 192, /* with the object's header, wherever in a cache line that begins */
    GLOBALS_SEARCHED = 4,   /* a module's __name__ is its first global */
    TEMPLATE_GLOBALS_SEARCHED = 512,
    KNOWN_SLOTS = 1 << 14,
    KNOWN_WAYS = 4,
    MAX_HIDDEN = 16,
};

/* Keys that have been described. Losing one only costs a second description. */
static uint64_t known[KNOWN_SLOTS];

static uintptr_t hidden[MAX_HIDDEN];
static size_t hidden_count;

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

static bool find_texts(struct memory *memory, const PyCodeObject *code, bool proven,
                       struct text texts[CODE_PARTS]) {
    return text_of_string(memory, (uintptr_t)code->co_qualname, proven, &texts[PART_NAME]) &&
           text_of_string(memory, (uintptr_t)code->co_filename, proven, &texts[PART_FILE]) &&
           text_of_bytes(memory, (uintptr_t)code->co_linetable, proven, &texts[PART_LINE_TABLE]);
}

/* On 3.11 this runs for every frame of every sample. */
__attribute__((noinline)) static uint64_t hash_contents(struct memory *memory,
                                                        const PyCodeObject *code, bool proven) {
    struct text texts[CODE_PARTS];
    if (!find_texts(memory, code, proven, texts))
        return 0;
    uint64_t name = text_hash(memory, texts[PART_NAME], HASHED_TEXT_BYTES, proven);
    uint64_t file = text_hash(memory, texts[PART_FILE], HASHED_TEXT_BYTES, proven);
    uint64_t lines = text_hash(memory, texts[PART_LINE_TABLE], HASHED_LINE_TABLE_BYTES, proven);
    uint64_t extent = (uint64_t)code->co_firstlineno << 32 | (uint32_t)item_count(code);
    return name && file && lines ? hash_mix(hash_mix(hash_mix(extent, name), file), lines) : 0;
}

bool pycode_describe(struct memory *memory, uint64_t key, struct code_description *description) {
    static const size_t limits[CODE_PARTS] = {MAX_NAME_CHARACTERS, MAX_NAME_CHARACTERS,
                                              MAX_PATH_CHARACTERS, MAX_LINE_TABLE_BYTES,
                                              MAX_LINE_MAP_BYTES};
    struct text *parts = description->texts;
    size_t size = sizeof(struct code_record);
    for (size_t i = 0; i < CODE_PARTS; i++) {
        parts[i] = i == PART_FILE ? text_tail(parts[i], limits[i]) : text_head(parts[i], limits[i]);
        size += parts[i].size;
    }
    struct code_record *record = ring_reserve(&sample_ring, size);
    if (!record)
        return true;
    record->key = key;
    record->function = description->function;
    record->counts_in_lines = description->counts_in_lines;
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

/* dataclasses, attrs, namedtuple and SQLAlchemy compile the same text for each class, and then give
 * the class's name to the function alone. */
__attribute__((noinline)) static void name_generated_method(struct memory *memory,
                                                            const PyCodeObject *code,
                                                            uintptr_t function,
                                                            struct text *texts) {
    struct text own = text_if_string(memory, (uintptr_t)code->co_name);
    bool is_top_level = own.size == texts[PART_NAME].size;
    if (!TEXT_ENDS_WITH(memory, text_head(texts[PART_FILE], 1), "<") ||
        !(is_top_level || TEXT_ENDS_WITH(memory, own, "__")) ||
        object_type(memory, function) != (uintptr_t)&PyFunction_Type)
        return;
    struct text name =
        text_if_string(memory, FIELD_OR_0(memory, PyFunctionObject, function, func_qualname));
    struct text module =
        text_if_string(memory, FIELD_OR_0(memory, PyFunctionObject, function, func_module));
    if (name.size) {
        texts[PART_NAME] = name;
        texts[PART_MODULE] = module.size ? module : texts[PART_MODULE];
    }
}

/* Jinja compiles a template to code that has the template's file but lines of its own. Its globals
 * have the template's name, and a map from one kind of line to the other. */
__attribute__((noinline)) static void name_jinja_template(struct memory *memory, uintptr_t globals,
                                                          struct text *texts) {
    uintptr_t map = dict_value(globals, interned.debug_info, TEMPLATE_GLOBALS_SEARCHED);
    if (object_type(memory, map) != (uintptr_t)&PyUnicode_Type)
        return;
    struct text lines = text_if_string(memory, map);
    texts[PART_LINE_MAP] = lines.size ? lines : TEXT_OF_LITERAL("1=1");
    texts[PART_MODULE] =
        text_if_string(memory, dict_value(globals, interned.name, TEMPLATE_GLOBALS_SEARCHED));
}

__attribute__((noinline)) static bool describe(struct memory *memory, uint64_t key,
                                               const PyCodeObject *code,
                                               const struct code_context *context, bool proven) {
    struct code_description description = {.first_line = code->co_firstlineno};
    memory->syscalls_left += 48; /* or a deep stack of new code would use up the sample's share */
    if (!find_texts(memory, code, proven, description.texts))
        return false;
    uintptr_t module = dict_value(context->globals, interned.module_name, GLOBALS_SEARCHED);
    description.texts[PART_MODULE] = text_if_string(memory, module);
    if (!module)
        name_jinja_template(memory, context->globals, description.texts);
    name_generated_method(memory, code, context->function, description.texts);
    return pycode_describe(memory, key, &description);
}

/* Each interpreter counts versions separately, hence the name's address. */
static uint64_t hash_version(const PyCodeObject *code) {
    return hash_mix(hash_mix(0, code_version(code)), (uintptr_t)code->co_qualname);
}

static uint64_t key_at(uintptr_t address, uint64_t identity) {
    return hash_mix(identity, address) | 1;
}

void pycode_prefetch(const void *object) {
    const PyCodeObject *code = object;
    if (code_version(code)) {
        __builtin_prefetch(known_set(key_at((uintptr_t)code, hash_version(code))));
        return;
    }
    prefetch((uintptr_t)code->co_qualname, USUAL_TEXT_BYTES);
    prefetch((uintptr_t)code->co_filename, USUAL_TEXT_BYTES);
    prefetch((uintptr_t)code->co_linetable, USUAL_TEXT_BYTES);
}

uint64_t pycode_key(struct memory *memory, uintptr_t address, const void *header,
                    const struct code_context *context, bool proven) {
    const PyCodeObject *code = header;
    uint64_t identity =
        code_version(code) ? hash_version(code) : hash_contents(memory, code, proven);
    if (!identity)
        return 0;
    uint64_t key = key_at(address, identity);
    return pycode_is_known(key) || describe(memory, key, code, context, proven) ? key : 0;
}
