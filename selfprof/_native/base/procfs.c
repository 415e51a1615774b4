#include "base/procfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    TEXT_SIZE = 1024,
    BLOCKED_FIELD = 32, /* of the file stat, counted from 1 */
    SYSCALL_FIELDS = 9, /* the number, six arguments, sp and pc; or -1, sp and pc */
};

/* No descriptor is kept: they are the application's to use, and to close. */
static bool read_text(pid_t tid, const char *name, char text[TEXT_SIZE]) {
    snprintf(text, TEXT_SIZE, "/proc/self/task/%d/%s", tid, name);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, TEXT_SIZE - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}

static bool is_transfer(uintptr_t call) {
#ifdef SYS_poll
    if (call == SYS_poll)
        return true;
#endif
    return call == SYS_ppoll || call == SYS_read || call == SYS_write || call == SYS_writev ||
           call == SYS_sendfile;
}

struct thread_status procfs_status(pid_t tid) {
    char text[TEXT_SIZE];
    if (!read_text(tid, "syscall", text)) { /* closed to a process that has changed its user */
        const char *name_end = read_text(tid, "stat", text) ? strrchr(text, ')') : NULL;
        return (struct thread_status){.runnable = name_end && strncmp(name_end, ") R", 3) == 0};
    }
    uintptr_t fields[SYSCALL_FIELDS];
    size_t found = 0;
    for (char *at = text, *end; found < SYSCALL_FIELDS; at = end) {
        fields[found] = strtoul(at, &end, 0);
        if (end == at)
            break;
        found++;
    }
    if (found < 3)
        return (struct thread_status){.runnable = true};
    return (struct thread_status){
        .transfers = is_transfer(fields[0]),
        .pc = fields[found - 1],
        .sp = fields[found - 2],
        .futex = fields[0] == SYS_futex ? fields[1] : 0,
    };
}

void procfs_name(pid_t tid, char name[PROCFS_NAME_SIZE]) {
    char text[TEXT_SIZE];
    size_t size = read_text(tid, "comm", text) ? strnlen(text, PROCFS_NAME_SIZE) : 0;
    size -= size > 0; /* the newline */
    memcpy(name, text, size);
    name[size] = '\0';
}

bool procfs_blocked_signals(pid_t tid, sigset_t *signals) {
    char text[TEXT_SIZE];
    const char *at = read_text(tid, "stat", text) ? strrchr(text, ')') : NULL;
    for (int field = 2; at && field < BLOCKED_FIELD; field++)
        at = strchr(at + 1, ' ');
    unsigned long bits = at ? strtoul(at, NULL, 10) : 0;
    sigemptyset(signals);
    for (int signal = 1; signal < 32; signal++)
        if (bits >> (signal - 1) & 1)
            sigaddset(signals, signal);
    return at != NULL;
}

int64_t procfs_queued_ns(pid_t tid) {
    char text[TEXT_SIZE];
    const char *second = read_text(tid, "schedstat", text) ? strchr(text, ' ') : NULL;
    return second ? strtoll(second, NULL, 10) : 0;
}
