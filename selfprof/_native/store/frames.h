/* Frames, with the codes and modules that they belong to, interned by what they say.
 * So the instructions of one line share an id, which outlives its code object or library. */
#pragma once

#include "store/table.h"

/* The key of a frame. It has no padding. */
struct stored_frame {
    uint64_t address;
    uint32_t owner;  /* the id of its code or module, or 0; or its enum marker */
    uint32_t detail; /* the line, the offset in the function, or the id of a built-in's code */
    uint32_t kind, role;
};

/* The keys of codes and modules are their spool entries. */
extern struct table frame_table, code_table, module_table;

/* Rises whenever ids have been given up. */
extern uint64_t frame_sweeps;

enum code_text {
    CODE_MODULE,
    CODE_NAME,
    CODE_FILE,
    CODE_TEXTS
};

/* Call it before the rest. False without memory. */
bool frames_prepare(void);

static inline uint32_t frames_marker(enum marker marker) {
    return marker + 1;
}

static inline const struct stored_frame *frames_get(uint32_t id) {
    return (const void *)table_key(&frame_table, id).data;
}

/* The ids of what the handler saw. Whatever cannot be described or kept becomes [lost]. */
void frames_intern(const struct frame *, size_t count, int64_t time_ns, uint32_t *ids);

/* The same for a Python frame whose texts are known, in UTF-8. */
uint32_t frames_intern_line(const struct bytes texts[CODE_TEXTS], int64_t first_line,
                            uint32_t line);

/* False unless it is a Python frame. */
bool frames_texts(uint32_t id, struct bytes texts[CODE_TEXTS]);

size_t frames_bytes(void);

/* Give up the frames that are not marked, and the codes and modules that only they used. */
void frames_sweep(void);

void frames_clear(void);
