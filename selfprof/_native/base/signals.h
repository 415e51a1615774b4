/* Sets of signals. */
#pragma once

#include <signal.h>

#include "base/records.h"

/* The signals in use: none while stopped. */
static inline sigset_t sampling_signals(void) {
    sigset_t signals;
    sigemptyset(&signals);
    if (config.period)
        sigaddset(&signals, config.signal);
    if (config.period && config.perf_signal)
        sigaddset(&signals, config.perf_signal);
    return signals;
}

/* Those that wait for the calling thread, since it blocks them. */
static inline void discard_pending_signals(void) {
    sigset_t ours = sampling_signals();
    while (config.period && sigtimedwait(&ours, NULL, &(struct timespec){0}) > 0) {
    }
}

/* Every signal but those that a thread brings on itself. */
static inline void fill_with_asynchronous_signals(sigset_t *signals) {
    sigfillset(signals);
    sigdelset(signals, SIGSEGV);
    sigdelset(signals, SIGBUS);
    sigdelset(signals, SIGILL);
    sigdelset(signals, SIGFPE);
    sigdelset(signals, SIGSYS);
    sigdelset(signals, SIGTRAP);
}
