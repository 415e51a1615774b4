/* The descriptions of code objects that came through the ring, by key. Under `work_lock`.
 *
 * There are two generations. When the newer is full the older is dropped, and the handler is told
 * to describe everything afresh: so a key that is still in use is always in one of them. */
#pragma once

#include "store/buffer.h"

struct code {
    uint64_t interned_at; /* the number of frame sweeps when it was given `id`; 0 if never */
    uint32_t id;
    struct code_record record; /* its texts and line table follow */
};

void codes_add(const struct code_record *);

/* NULL if it was never described, as when the ring was full. Valid until the next codes_add. */
struct code *codes_find(uint64_t key);

/* Rises whenever keys that were met before may have been dropped. */
uint64_t codes_generation(void);

void codes_clear(void);

/* Its three texts in UTF-8, valid until the next call. False without memory. */
bool code_texts(const struct code *, struct bytes texts[3]);

int64_t code_first_line(const struct code *);

/* 0 if the instruction has no line. */
uint32_t code_line(const struct code *, uint32_t instruction);
