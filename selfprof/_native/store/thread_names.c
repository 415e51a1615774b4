#include "store/thread_names.h"

#include <stdio.h>
#include <string.h>

#include "base/procfs.h"
#include "sampling/threads.h"
#include "store/table.h"

enum {
    MAX_NAMES = 50000,
    KEPT_SECONDS = 2, /* after a thread's end, since its last samples may still be on their way */
};

struct name {
    _Alignas(8) bool is_final;
    uint8_t seconds_gone, size;
    char text[200];
};

static struct table names = {.value_size = sizeof(struct name)};

static struct name *name_of(pid_t tid) {
    uint32_t id = names.count < MAX_NAMES ? table_intern(&names, &tid, sizeof tid)
                                          : table_find(&names, &tid, sizeof tid);
    return id ? table_value(&names, id) : NULL;
}

void thread_names_set(pid_t tid, struct bytes text) {
    struct name *name = name_of(tid);
    if (name && text.size <= sizeof name->text) {
        *name = (struct name){.is_final = true, .size = (uint8_t)text.size};
        memcpy(name->text, text.data, text.size);
    }
}

/* The kernel's name is any 15 bytes, which need not be text. */
static void read_name(pid_t tid, struct name *name) {
    char bytes[PROCFS_NAME_SIZE], *out = name->text;
    procfs_name(tid, bytes);
    for (const unsigned char *at = (unsigned char *)bytes; *at; at++)
        out += sprintf(out, *at < 128 ? "%c" : "\\x%02x", *at);
    out += sprintf(out, *bytes ? " (native)" : "(native)");
    name->size = (uint8_t)(out - name->text);
}

struct bytes thread_names_get(pid_t tid) {
    struct name *name = name_of(tid);
    if (!name)
        return LITERAL("[other]");
    if (!name->is_final && !name->size)
        read_name(tid, name);
    return (struct bytes){name->text, name->size};
}

void thread_names_expire(void) {
    static uint64_t seen_endings;
    static unsigned searches_left;
    if (threads_endings() != seen_endings)
        searches_left = KEPT_SECONDS + 1;
    seen_endings = threads_endings();
    FOR_EACH_ID (id, &names) {
        struct name *name = table_value(&names, id);
        if (name->is_final && !searches_left)
            continue;
        pid_t tid = *(const pid_t *)table_key(&names, id).data;
        bool is_gone = !threads_find(tid);
        if (is_gone && ++name->seconds_gone > KEPT_SECONDS) {
            table_remove(&names, id);
        } else if (!is_gone && !name->is_final) { /* a new thread may not have named itself yet */
            read_name(tid, name);
            name->is_final = true;
        }
    }
    searches_left -= searches_left > 0;
}

void thread_names_clear(void) {
    table_clear(&names);
}
