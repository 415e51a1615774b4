#include "store/callbacks.h"

#include <string.h>

#include "cpython/contexts.h"
#include "store/frames.h"

enum part {
    OTHER,
    CALLBACK,
    DISPATCHER, /* any Python code that it calls is a callback */
    OUTSIDE,    /* what it calls is the loop's own work, or is not meant to yield */
};

/* The innermost of these in a stack decides. */
static const struct {
    const char *module, *name;
    enum part part;
} parts[] = {
    {"asyncio.events", "Handle._run", CALLBACK},
    {"asyncio.base_events", "BaseEventLoop.run_forever", OUTSIDE},
    {"asyncio.base_events", "BaseEventLoop.run_until_complete", OUTSIDE},
    {"asyncio.runners", "Runner.run", DISPATCHER}, /* of a loop that is not written in Python */
    {"trio._core._run", "unrolled_run", DISPATCHER},
    {"IPython.core.interactiveshell", "InteractiveShell.run_code", OUTSIDE},
};

static bool is(struct bytes text, const char *wanted) {
    return bytes_equal(text, (struct bytes){wanted, strlen(wanted)});
}

static enum part part_of(const struct bytes texts[CODE_TEXTS]) {
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (is(texts[CODE_NAME], parts[i].name) && is(texts[CODE_MODULE], parts[i].module))
            return parts[i].part;
    return OTHER;
}

/* A program may start uvloop without asyncio's Runner. */
static bool is_in_uvloop(const struct stored_frame *frame) {
    static const char path[] = "/uvloop/loop.";
    if ((frame->kind != KIND_NATIVE && frame->kind != KIND_BUILTIN) || !frame->owner)
        return false;
    struct bytes module = table_key(&module_table, frame->owner);
    return memmem(module.data, module.size, path, sizeof path - 1) != NULL;
}

bool callbacks_is_inside(const uint32_t *frames, size_t count) {
    bool calls_python = false, is_uvloop = false;
    for (size_t i = 0; i < count; i++) {
        struct bytes texts[CODE_TEXTS];
        if (!frames_texts(frames[i], texts)) {
            is_uvloop = is_uvloop || (calls_python && is_in_uvloop(frames_get(frames[i])));
            continue;
        }
        enum part part = is_uvloop ? DISPATCHER : part_of(texts);
        if (part != OTHER)
            return part == CALLBACK || (part == DISPATCHER && calls_python);
        calls_python = true;
    }
    return false;
}

bool callbacks_waits_for_loop(const uint32_t *frames, size_t count) {
    for (size_t i = 0; contexts_can_be_read() && i < count; i++) {
        struct bytes texts[CODE_TEXTS];
        if (frames_texts(frames[i], texts) && !is(texts[CODE_MODULE], "threading") &&
            !is(texts[CODE_MODULE], "queue"))
            return is(texts[CODE_MODULE], "asgiref.current_thread_executor");
    }
    return false;
}
