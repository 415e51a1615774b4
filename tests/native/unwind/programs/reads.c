/* Checked reads, in a process that is confined as each argument says, before or after `init`. */
#include "base/memory.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SIZE = 1 << 17
};

static char *good, *forbidden, *past_the_file;
static char copy[SIZE];

static void filter(unsigned number, unsigned action) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, code};
    assert(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0);
    assert(prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program) == 0);
}

static int count_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 64; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

static void check_view(bool foreign) {
    struct memory memory;
    memory_begin(&memory, 0, 0, foreign);
    uintptr_t edge = (uintptr_t)forbidden, word;
    memset(copy, 0, SIZE);
    assert(memory_read_checked(&memory, (uintptr_t)good + 3, copy, SIZE - 3));
    assert(memcmp(copy, good + 3, SIZE - 3) == 0);
    assert(memory_read_word(&memory, edge - 8, &word));
    uintptr_t bad[] = {0, 8, 4095, edge - 7, edge, (uintptr_t)past_the_file, 1ul << 55, -8ul, -1ul};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert(!memory_read_word(&memory, bad[i], &word) && !memory_copy(bad[i], &word, 8));
    assert(!memory_read_checked(&memory, (uintptr_t)good, copy, SIZE_MAX));

    memory_begin(&memory, (uintptr_t)good, (uintptr_t)good + 8, foreign);
    memory.syscalls_left = 0;
    assert(memory_read_word(&memory, (uintptr_t)good, &word));
    assert(!memory_read_word(&memory, (uintptr_t)good + 1, &word));
}

static void check(void) {
    int descriptors = count_descriptors();
    good[100]++;
    check_view(false);
    check_view(true);
    assert(count_descriptors() == descriptors);
    puts("checked");
}

static void *outlive(void *main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    usleep(20000);
    check();
    exit(0);
}

static void obey(const char *word) {
    if (!strcmp(word, "init")) {
        int descriptors = count_descriptors();
        puts(memory_init() ? "ready" : "refused");
        assert(count_descriptors() == descriptors && waitpid(-1, NULL, __WALL) < 0);
    } else if (!strcmp(word, "check")) {
        check();
    } else if (!strcmp(word, "deny-readv")) {
        filter(SYS_process_vm_readv, SECCOMP_RET_ERRNO | EPERM);
    } else if (!strcmp(word, "kill-on-readv")) {
        filter(SYS_process_vm_readv, SECCOMP_RET_KILL_PROCESS);
    } else if (!strcmp(word, "trap-on-readv")) {
        filter(SYS_process_vm_readv, SECCOMP_RET_TRAP);
    } else if (!strcmp(word, "deny-pipes")) {
        filter(SYS_pipe2, SECCOMP_RET_ERRNO | EPERM);
    } else if (!strcmp(word, "lying-probe")) {
        filter(SYS_rt_sigprocmask, SECCOMP_RET_ERRNO | EINVAL);
    } else if (!strcmp(word, "drop-privileges")) {
        assert(getuid() != 0 || setuid(65534) == 0);
        assert(prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L) == 0);
    } else if (!strcmp(word, "fork")) {
        signal(SIGCHLD, SIG_DFL);
        int status;
        if (fork() != 0)
            exit(wait(&status) < 0 || status != 0);
        memory_after_fork();
    } else {
        assert(!strcmp(word, "end-main-thread"));
        pthread_t thread;
        pthread_create(&thread, NULL, outlive, (void *)pthread_self());
        pthread_exit(NULL);
    }
}

int main(int argc, char **argv) {
    setbuf(stdout, NULL);
    signal(SIGCHLD, _exit); /* the host must hear nothing of the trial child */
    good = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    forbidden = good + SIZE;
    mprotect(forbidden, SIZE, PROT_NONE);
    past_the_file = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
    if (getenv("EMULATED")) /* qemu-user itself dies of such a page */
        past_the_file = forbidden;
    for (int i = 0; i < SIZE; i++)
        good[i] = (char)(i % 251);
    for (int i = 1; i < argc; i++)
        obey(argv[i]);
}
