#include "store/answering.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sampling/kernel.h"
#include "sampling/own_threads.h"
#include "store/snapshot.h"
#include "store/watcher.h"

enum {
    NAME_SIZE = 32,
    SHARED_WAKE = 1,
};

#define REOPEN_EVERY (10 * SECOND) /* in case the bell has been deleted */
#define RETRY_EVERY SECOND         /* while its directory is missing */

/* These are guarded by `work_lock`. */
static struct sp_buffer path, preamble;
static void *mapping; /* of the bell; it stays, since `selfprof dump` finds the directory by it */
static uint32_t answered; /* the bell's word at the last snapshot */

/* The name can be guessed, so the directory is checked each time. */
static int open_directory(void) {
    int directory =
        path.size ? open(path.data, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC) : -1;
    struct stat status;
    if (directory < 0 ||
        (fstat(directory, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 077)))
        return directory;
    close(directory);
    return -1;
}

static const char *own_name(char name[NAME_SIZE], const char *suffix) {
    snprintf(name, NAME_SIZE, "%d.%s", getpid(), suffix);
    return name;
}

static int open_own(int directory, const char *suffix, int flags) {
    char name[NAME_SIZE];
    return openat(directory, own_name(name, suffix), flags | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                  0600);
}

static void write_snapshot(int directory) {
    char from[NAME_SIZE], to[NAME_SIZE];
    struct sp_buffer out = {0};
    snapshot_take(buffer_bytes(&preamble), &out);
    int file = out.size && !out.failed ? open_own(directory, "part", O_WRONLY | O_TRUNC) : -1;
    if (file >= 0) {
        if (write(file, out.data, out.size) == (ssize_t)out.size)
            renameat(directory, own_name(from, "part"), directory, own_name(to, "threads"));
        close(file);
    }
    buffer_free(&out);
    count(&counters.dumps_asked, 1);
    sp_wake_exporter(0);
}

static void *map_bell(int bell) {
    void *word = mmap(NULL, sizeof answered, PROT_READ | PROT_WRITE, MAP_SHARED, bell, 0);
    return word == MAP_FAILED ? NULL : word;
}

/* Answers if the bell has been rung. Returns its mapping, or NULL. */
static void *attend(void) {
    int directory = open_directory();
    if (directory < 0)
        return NULL;
    void *fresh = NULL;
    int bell = open_own(directory, "bell", O_RDWR);
    if (bell >= 0) {
        uint32_t word = 0;
        if (pread(bell, &word, sizeof word, 0) == sizeof word || ftruncate(bell, sizeof word) == 0)
            fresh = map_bell(bell);
        close(bell);
        if (fresh && mapping)
            munmap(mapping, sizeof word);
        mapping = fresh ? fresh : mapping;
        if (word && word != answered)
            write_snapshot(directory);
        answered = word;
    }
    close(directory);
    return fresh;
}

void answering_run(uint32_t turn) {
    kernel_leave_descriptors(); /* so it also answers when the host has used up its own */
    for (bool goes_on = true; goes_on;) {
        pthread_mutex_lock(&work_lock);
        void *bell = attend();
        uint32_t heard = answered;
        pthread_mutex_unlock(&work_lock);
        goes_on = bell ? own_threads_wait_on_shared(turn, bell, heard, REOPEN_EVERY)
                       : own_threads_wait(turn, RETRY_EVERY);
    }
}

bool answering_is_wanted(void) {
    pthread_mutex_lock(&work_lock);
    bool is_wanted = path.size > 0;
    pthread_mutex_unlock(&work_lock);
    return is_wanted;
}

void answering_forget(void) {
    buffer_free(&path);
    buffer_free(&preamble);
    answered = 0;
}

void sp_answer_in(const char *directory, size_t directory_size, const char *entries,
                  size_t entries_size) {
    pthread_mutex_lock(&work_lock);
    answering_forget();
    if (directory_size &&
        !(buffer_put(&path, directory, directory_size) && buffer_put(&path, "", 1) &&
          buffer_put(&preamble, entries, entries_size)))
        answering_forget();
    pthread_mutex_unlock(&work_lock);
}

bool sp_ring_bell(int bell) {
    uint32_t word = (uint32_t)hash_mix((uint64_t)clock_ns(CLOCK_MONOTONIC), (uint64_t)getpid()) | 1;
    void *shared = pwrite(bell, &word, sizeof word, 0) == sizeof word ? map_bell(bell) : NULL;
    if (!shared)
        return false;
    syscall(SYS_futex, shared, SHARED_WAKE, INT_MAX);
    munmap(shared, sizeof word);
    return true;
}
