/* The registers of the running code, where the unwinder looks for those of a signal. */
#pragma once

#include <stddef.h>
#include <ucontext.h>

/* Sets the program counter, the stack pointer and the registers that a call preserves. They
 * describe the caller's frame for as long as it has not returned. musl has no getcontext. */
__attribute__((always_inline)) static inline void context_capture(ucontext_t *context) {
#if defined(__x86_64__)
    __asm__ volatile("mov %%rbx, %c1(%0)\n\tmov %%rbp, %c2(%0)\n\tmov %%rsp, %c3(%0)\n\t"
                     "mov %%r12, %c4(%0)\n\tmov %%r13, %c5(%0)\n\tmov %%r14, %c6(%0)\n\t"
                     "mov %%r15, %c7(%0)\n\tlea 0(%%rip), %%rax\n\tmov %%rax, %c8(%0)"
                     :
                     : "r"(context->uc_mcontext.gregs), "i"(8 * REG_RBX), "i"(8 * REG_RBP),
                       "i"(8 * REG_RSP), "i"(8 * REG_R12), "i"(8 * REG_R13), "i"(8 * REG_R14),
                       "i"(8 * REG_R15), "i"(8 * REG_RIP)
                     : "rax", "memory");
#else
    /* sp and pc follow the 31 numbered registers. */
    __asm__ volatile("stp x19, x20, [%0, #152]\n\tstp x21, x22, [%0, #168]\n\t"
                     "stp x23, x24, [%0, #184]\n\tstp x25, x26, [%0, #200]\n\t"
                     "stp x27, x28, [%0, #216]\n\tstp x29, x30, [%0, #232]\n\t"
                     "mov x16, sp\n\tadr x17, .\n\tstp x16, x17, [%0, #248]"
                     :
                     : "r"(context->uc_mcontext.regs)
                     : "x16", "x17", "memory");
#endif
}
