#include "store/codes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpython/pycode.h"

enum {
    SLOTS = 1 << 14,
    MAX_CODES = SLOTS / 4 * 3,
    MAX_BYTES = 6 << 20,
};

static struct generation {
    size_t count, bytes;
    struct code *slots[SLOTS];
} generations[2];

static uint64_t generation;

static struct code **slot_of(uint64_t number, uint64_t key) {
    struct code **slots = generations[number % 2].slots;
    size_t index = (key >> 1) % SLOTS;
    while (slots[index] && slots[index]->record.key != key)
        index = (index + 1) % SLOTS;
    return &slots[index];
}

static void begin_generation(void) {
    struct generation *oldest = &generations[++generation % 2];
    for (size_t i = 0; oldest->count; i++) {
        if (oldest->slots[i]) {
            free(oldest->slots[i]);
            oldest->slots[i] = NULL;
            oldest->count--;
        }
    }
    oldest->bytes = 0;
    pycode_forget_all();
}

static size_t code_text_size(const struct code_record *record) {
    return (size_t)record->sizes[0] + record->sizes[1] + record->sizes[2];
}

void codes_add(const struct code_record *record) {
    if (*slot_of(generation, record->key))
        return;
    size_t size =
        sizeof *record + code_text_size(record) + record->line_table_size + record->line_map_size;
    if (generations[generation % 2].count == MAX_CODES ||
        generations[generation % 2].bytes + size > MAX_BYTES)
        begin_generation();
    struct code *code = malloc(offsetof(struct code, record) + size);
    if (!code)
        return;
    code->interned_at = 0;
    memcpy((char *)code + offsetof(struct code, record), record, size);
    *slot_of(generation, record->key) = code;
    generations[generation % 2].count++;
    generations[generation % 2].bytes += size;
}

struct code *codes_find(uint64_t key) {
    struct code *code = *slot_of(generation, key);
    return code ? code : *slot_of(generation + 1, key);
}

uint64_t codes_generation(void) {
    return generation;
}

void codes_clear(void) {
    begin_generation();
    begin_generation();
}

/* A lone surrogate, as in the name of a file that is not UTF-8, is spelled as Python would. */
static void put_character(struct sp_buffer *out, uint32_t character) {
    char bytes[16];
    size_t size = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    if (character - 0xd800 < 0x800 || character > 0x10ffff) {
        size = (size_t)sprintf(bytes, "\\u%04x", character);
    } else {
        for (size_t i = size - 1; i > 0; i--, character >>= 6)
            bytes[i] = (char)(0x80 | (character & 0x3f));
        bytes[0] = (char)(size == 1 ? character : 0xff00u >> size | character);
    }
    buffer_put(out, bytes, size);
}

bool code_texts(const struct code *code, struct bytes texts[3]) {
    static struct sp_buffer buffers[3];
    const char *at = (const char *)(&code->record + 1);
    for (size_t i = 0; i < 3; i++) {
        buffer_empty(&buffers[i]);
        buffer_extend(&buffers[i], 0);
        for (const char *end = at + code->record.sizes[i]; at < end; at += code->record.widths[i]) {
            uint32_t character = 0;
            memcpy(&character, at, code->record.widths[i]);
            put_character(&buffers[i], character);
        }
        if (buffers[i].failed)
            return false;
        texts[i] = buffer_bytes(&buffers[i]);
    }
    return true;
}

/* Six bits a byte, the lowest first; the lowest of all is the sign. */
static int32_t signed_varint(const uint8_t *at, const uint8_t *end) {
    uint32_t value = 0;
    for (unsigned shift = 0; at < end && shift < 30; shift += 6) {
        value |= (uint32_t)(*at & 63) << shift;
        if (!(*at++ & 64))
            break;
    }
    return value & 1 ? -(int32_t)(value >> 1) : (int32_t)(value >> 1);
}

/* An entry of the line table begins with the only byte that has its top bit set. That byte gives
 * the entry's form and how many instructions it covers. */
static uint32_t compiled_line(const struct code *code, uint32_t instruction) {
    enum {
        SAME_LINE = 10, /* the two forms after it step on by one line and by two */
        NO_COLUMNS = 13,
        LONG = 14,
        NO_LINE = 15,
    };
    const uint8_t *at = (const uint8_t *)(&code->record + 1) + code_text_size(&code->record);
    const uint8_t *end = at + code->record.line_table_size;
    int64_t line = code->record.first_line;
    for (uint32_t covered = 0; at < end && instruction != NO_INSTRUCTION; at++) {
        if (!(*at & 128))
            continue;
        int form = *at >> 3 & 15;
        if (form == NO_COLUMNS || form == LONG)
            line += signed_varint(at + 1, end);
        else if (form > SAME_LINE && form < NO_COLUMNS)
            line += form - SAME_LINE;
        covered += (*at & 7u) + 1;
        if (instruction < covered)
            return form == NO_LINE || line < 0 || line > INT32_MAX ? 0 : (uint32_t)line;
    }
    return 0;
}

/* Jinja's map reads "1=8&2=12": line 2 of the template begins at line 12 of its code. */
static int64_t source_line(const struct code *code, int64_t line) {
    const struct code_record *record = &code->record;
    const char *map = (const char *)(record + 1) + code_text_size(record) + record->line_table_size;
    if (!record->line_map_size || !line)
        return line;
    uint32_t found = 1, source = 0, number = 0;
    for (size_t i = 0; i <= record->line_map_size; i++) {
        char character = i < record->line_map_size ? map[i] : '&';
        if (character == '&' && number > line)
            break;
        if (character == '&')
            found = source;
        else if (character == '=')
            source = number;
        number = character >= '0' && character <= '9' ? 10 * number + (uint32_t)character - '0' : 0;
    }
    return found;
}

int64_t code_first_line(const struct code *code) {
    return source_line(code, code->record.first_line);
}

uint32_t code_line(const struct code *code, uint32_t instruction) {
    if (code->record.counts_in_lines)
        return instruction;
    return (uint32_t)source_line(code, compiled_line(code, instruction));
}
