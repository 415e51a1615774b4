/* A program's entry without unwind data, as older C libraries have it. */
    .globl bare_start
    .type bare_start, @function
bare_start:
    xor %ebp, %ebp
    mov %rdx, %r9
    pop %rsi
    mov %rsp, %rdx
    and $-16, %rsp
    push %rax
    push %rsp
    xor %r8d, %r8d
    xor %ecx, %ecx
    lea main(%rip), %rdi
    call __libc_start_main@PLT
    hlt
    .size bare_start, . - bare_start

    .section .note.GNU-stack, "", @progbits
