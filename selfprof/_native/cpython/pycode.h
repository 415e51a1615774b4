/* The identity of code objects. Signal context, except where noted.
 *
 * A code object may be freed, and its address reused, before anyone else looks at a sample. So a
 * frame carries a key that no other code shares, and the first sample to meet a key sends what
 * the key stands for through the ring, while the object is alive. */
#pragma once

#include "cpython/objects.h"

enum code_part {
    PART_MODULE,
    PART_NAME,
    PART_FILE,
    PART_LINE_TABLE,
    PART_LINE_MAP,
    CODE_PARTS
};

/* What a key stands for. Built-ins have keys too. */
struct code_description {
    struct text texts[CODE_PARTS];
    uintptr_t function;
    int32_t first_line;
    bool counts_in_lines; /* its frames give a line in place of an instruction */
};

bool pycode_is_known(uint64_t key);

/* Cuts its texts to length, and sends it through the ring. False if a text cannot be read. */
bool pycode_describe(struct memory *, uint64_t key, struct code_description *);

/* Of a frame that runs the code. */
struct code_context {
    uintptr_t globals, function;
};

/* The key of the code at `address`, whose header is `code`; 0 if it is not what it seems.
 * `proven` says that the object is alive. If the ring is full, the key stays undescribed. */
uint64_t pycode_key(struct memory *, uintptr_t address, const void *code,
                    const struct code_context *, bool proven);

/* Whether stacks should leave this code out. */
bool pycode_is_hidden(uintptr_t address);

/* Not signal context. Have every code described again when it is next met. */
void pycode_forget_all(void);

/* Asks for the memory that pycode_key will read for this code object, which must be alive. */
void pycode_prefetch(const void *code);
