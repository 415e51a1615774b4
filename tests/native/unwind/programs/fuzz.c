/* A libFuzzer target. The input is a choice of layout, then unwind data. It becomes a module's
 * .eh_frame_hdr, .eh_frame or .debug_frame, its code too, and the stack that is walked. */
#include "unwind/eh_frame_index.h"
#include "modules/modules.h"
#include "unwind/unwind.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum {
    SIZE = 8192,
    GUARD = 1 << 16,
    STACK_WORDS = 512,
    DEPTH = 16,
    WALKS = 6
};

struct layout {
    uint16_t kind;    /* 0: a search table, 1: .eh_frame alone, 2: .debug_frame */
    uint16_t address; /* of the section in the module */
    uint16_t pcs[WALKS];
};

static struct module module;
static struct code_range range = {.module = &module};
static struct snapshot snapshot = {.count = 1, .ranges = &range};

/* The linker puts this in the place of modules_acquire. */
struct snapshot *__wrap_modules_acquire(void) {
    return &snapshot;
}

static uint8_t *between_guards(size_t size) {
    uint8_t *space = mmap(NULL, size + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(space + GUARD, size, PROT_READ | PROT_WRITE);
    return space + GUARD;
}

static void walk(uintptr_t pc, uintptr_t *stack) {
    static struct unwind_scratch *scratch;
    if (!scratch)
        scratch = calloc(1, unwind_scratch_size());
    ucontext_t context;
    for (int i = 0; i < NGREG; i++)
        context.uc_mcontext.gregs[i] = (greg_t)(stack + 2 * i + 1);
    context.uc_mcontext.gregs[REG_RSP] = (greg_t)(stack + 1);
    context.uc_mcontext.gregs[REG_RIP] = (greg_t)pc;
    struct memory memory;
    memory_begin(&memory, (uintptr_t)stack, (uintptr_t)(stack + STACK_WORDS), false);
    memory.syscalls_left = 0; /* a wild read could land in one of the sanitizer's red zones */
    struct native_frame frames[DEPTH];
    enum unwind_stop stop;
    size_t count = unwind_from_context(scratch, &memory, &context, frames, DEPTH, &stop);
    assert(count >= 1 && count <= DEPTH && stop < UNWIND_STOPS && frames[0].address == pc);
    for (size_t i = 0; i < count; i++)
        assert(frames[i].sp <= frames[i].cfa);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static uint8_t *image;
    static uintptr_t *stack;
    if (!image) {
        memory_init();
        image = between_guards(SIZE);
        stack = (uintptr_t *)between_guards(STACK_WORDS * sizeof *stack);
    }
    struct layout layout;
    if (size <= sizeof layout || size > SIZE / 2)
        return 0;
    memcpy(&layout, data, sizeof layout);
    data += sizeof layout;
    size -= sizeof layout;

    uintptr_t base = (uintptr_t)image, address = base + layout.address % (SIZE / 2);
    memset(image, 0, SIZE);
    memcpy((void *)address, data, size);
    for (size_t i = 0; i < STACK_WORDS; i++)
        stack[i] = i % 2 ? base + layout.pcs[i / 2 % WALKS] % SIZE
                         : (uintptr_t)&stack[(i + data[i % size]) % STACK_WORDS];

    struct frame_index *index = calloc(1, sizeof *index);
    *index = (struct frame_index){
        .is_debug_frame = layout.kind % 3 == 2,
        .bias = base,
        .address = address,
        .data = memcpy(malloc(size), data, size),
        .size = size,
    };
    snapshot.version = ++module.info.id;
    module.info.start = range.start = base;
    module.info.end = range.end = base + SIZE;
    module.eh_frame_hdr = layout.kind % 3 == 0 ? address : 0;
    module.index = layout.kind % 3 != 0 && eh_frame_index_fill(index) ? index : NULL;
    for (int i = 0; i < WALKS; i++)
        walk(base + layout.pcs[i] % SIZE, stack);
    eh_frame_index_free(index);
    return 0;
}
