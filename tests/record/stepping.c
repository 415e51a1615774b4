/* Takes a sample after every instruction for which `inside` is set. x86-64 only.
 * The unused part of the stack may hold anything, so it is filled with `leftover`. */
#define _GNU_SOURCE
#include <signal.h>
#include <ucontext.h>

enum {
    TRAP_FLAG = 0x100,
    RED_ZONE_WORDS = 16,
    FILLED_WORDS = 128,
};

volatile char inside, stepping;
void *leftover;
static void (*sample)(void);

static void on_step(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *flags = &((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL];
    *flags = stepping ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
    if (!inside)
        return;
    sample();
    void **unused = (void **)((ucontext_t *)context)->uc_mcontext.gregs[REG_RSP] - RED_ZONE_WORDS;
    for (int i = 1; i <= FILLED_WORDS; i++)
        unused[-i] = leftover;
}

void begin(void (*sample_here)(void)) {
    static char room[1 << 17];
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, 0);
    sample = sample_here;
    stepping = 1;
    sigaction(SIGTRAP,
              &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
    raise(SIGTRAP);
}
