#include "base/sandbox.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Zero without seccomp, and higher with each filter. Asking prctl could itself be forbidden. */
static int strictness(void) {
    FILE *status = fopen("/proc/thread-self/status", "re");
    if (!status)
        return 1;
    int mode = 0, filters = 0;
    for (char line[256]; fgets(line, sizeof line, status);) {
        sscanf(line, "Seccomp: %d", &mode);
        sscanf(line, "Seccomp_filters: %d", &filters);
    }
    fclose(status);
    return mode + filters;
}

/* The child has no exit signal, so neither the host's SIGCHLD handler nor its wait() sees it.
 * It shares no memory: before Linux 5.16, SIGSYS killed every process that did. Returns -1 if
 * there could be no child. */
static int status_of_child(int (*attempt)(const void *), const void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = (pid_t)syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L); /* leave no core file */
        attempt(argument);
        _exit(0);
    }
    int status = -1;
    if (child > 0)
        waitpid(child, &status, __WALL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

bool sandbox_survives(struct trial *trial, int (*attempt)(const void *), const void *argument) {
    int now = strictness();
    if (!trial->fatal && now > trial->strictness) {
        int status = status_of_child(attempt, argument);
        if (status < 0)
            return false; /* as at a limit on processes, which may pass */
        *trial = (struct trial){now, status != 0};
    }
    return !trial->fatal;
}
