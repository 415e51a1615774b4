#include "store/footprint.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "heap/blocks.h"
#include "modules/modules.h"
#include "store/entries.h"

enum {
    MAX_READINGS = 128
};

#define FIRST_STEP (50 * MILLISECOND)

static int64_t anonymous_at_start;

static int64_t status_field(const char *status, const char *name) {
    const char *found = strstr(status, name);
    return found ? strtoll(found + strlen(name), NULL, 10) * 1024 : 0;
}

/* getrusage has a peak too, but a program inherits that from whatever its process ran before. */
struct footprint footprint_read(void) {
    char status[4096];
    int file = open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? 0 : read(file, status, sizeof status - 1);
    if (file >= 0)
        close(file);
    status[size > 0 ? size : 0] = 0;
    return (struct footprint){
        .time_ns = clock_ns(CLOCK_MONOTONIC),
        .resident = status_field(status, "\nVmRSS:"),
        .in_files = status_field(status, "\nRssFile:") + status_field(status, "\nRssShmem:"),
        .peak_resident = status_field(status, "\nVmHWM:"),
        .live = blocks_total(),
    };
}

void footprint_note_start(void) {
    struct footprint now = footprint_read();
    anonymous_at_start = now.resident - now.in_files;
}

bool footprints_are_due(const struct footprints *all, int64_t now) {
    size_t count = COUNT(struct footprint, &all->readings);
    return !count ||
           now - ITEMS(struct footprint, &all->readings)[count - 1].time_ns >= all->step_ns;
}

void footprints_add(struct footprints *all, struct footprint reading) {
    struct footprint *readings = ITEMS(struct footprint, &all->readings);
    all->step_ns = all->step_ns ? all->step_ns : FIRST_STEP;
    if (COUNT(struct footprint, &all->readings) == MAX_READINGS) {
        for (size_t i = 0; i < MAX_READINGS / 2; i++) {
            int64_t earlier = readings[2 * i].peak_live;
            readings[i] = readings[2 * i + 1];
            readings[i].peak_live =
                earlier > readings[i].peak_live ? earlier : readings[i].peak_live;
        }
        all->readings.size /= 2;
        all->step_ns = (reading.time_ns - readings[0].time_ns) / (MAX_READINGS / 2);
    }
    buffer_put(&all->readings, &reading, sizeof reading);
}

/* The loaded libraries that are known to bring an allocator which no hook sees. */
static struct bytes own_allocators(void) {
    static const struct {
        const char *in_path, *name;
    } known[] = {
        {"/libarrow.so", "pyarrow"},  {"/polars", "polars"},          {"/_polars", "polars"},
        {"duckdb.cpython", "duckdb"}, {"/libjvm.so", "java"},         {"/libjemalloc", "jemalloc"},
        {"/libmimalloc", "mimalloc"}, {"/libtbbmalloc", "tbbmalloc"},
    };
    static struct sp_buffer names;
    static unsigned version;
    struct snapshot *snapshot = modules_acquire();
    if (snapshot->version != version) {
        version = snapshot->version;
        buffer_empty(&names);
        for (size_t kind = 0; kind < sizeof known / sizeof *known; kind++) {
            for (size_t i = 0; i < snapshot->count; i++) {
                const struct module *module = snapshot->ranges[i].module;
                if (!module->permanent && strstr(module->info.path, known[kind].in_path)) {
                    buffer_put(&names, known[kind].name, strlen(known[kind].name));
                    buffer_put(&names, " ", 1);
                    break;
                }
            }
        }
    }
    modules_release(snapshot);
    return buffer_bytes(&names);
}

/* Pids come again, in containers above all. */
static uint64_t process_identity(void) {
    static pid_t pid;
    static uint64_t identity;
    if (pid != getpid()) {
        pid = getpid();
        identity = hash_mix((uint64_t)clock_ns(CLOCK_REALTIME), (uint64_t)pid);
    }
    return identity;
}

void footprints_put(struct sp_buffer *entries, const struct footprint *readings, size_t count,
                    bool with_heap) {
    NUMBERS {
        uint64_t identity;
        int64_t anonymous_at_start;
    } numbers = {process_identity(), with_heap ? anonymous_at_start : 0};
    struct bytes allocators = with_heap ? own_allocators() : LITERAL("");
    entry_put(entries, TAG_MEMORY, &numbers, sizeof numbers, &allocators, 1);
    int64_t to_unix_ns = clock_ns(CLOCK_REALTIME) - clock_ns(CLOCK_MONOTONIC);
    for (size_t i = 0; i < count; i++) {
        struct footprint reading = readings[i];
        reading.time_ns += to_unix_ns;
        reading.live = with_heap ? reading.live : 0;
        entry_put(entries, TAG_FOOTPRINT, &reading, sizeof reading, NULL, 0);
    }
}
