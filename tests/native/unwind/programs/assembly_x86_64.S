/* What compilers seldom write: unusual, false and missing unwind data. */

.macro function name
    .globl \name
    .type \name, @function
\name:
.endm

.macro end name
    .size \name, . - \name
.endm

/* A function with true unwind data that calls another, with or without a frame record. */
.macro caller name, callee, record=0
function \name
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    .if \record
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    .endif
    call .L\callee
    pop %rbp
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
end \name
.endm

.macro spin
    mov $3, %ecx
1:  dec %ecx
    jnz 1b
.endm

    .text
function spinner
.Lspinner:
    .cfi_startproc
    spin
    ret
    .cfi_endproc
end spinner

function cfa_in_scratch_register
    .cfi_startproc
    mov %rsp, %r11
    .cfi_def_cfa_register %r11
    sub $100, %rsp
    and $-64, %rsp
    spin
    mov %r11, %rsp
    .cfi_def_cfa_register %rsp
    ret
    .cfi_endproc
end cfa_in_scratch_register

/* As in OpenSSL's multiplication: the old rsp is kept at an index that a register holds. */
function cfa_behind_an_index
    .cfi_startproc
    mov %rsp, %rax
    .cfi_def_cfa_register %rax
    mov $5, %r9d
    sub $128, %rsp
    mov %rax, 8(%rsp, %r9, 8)
    .cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8
    xor %eax, %eax
    spin
    add $128, %rsp
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
end cfa_behind_an_index

function cfa_in_callee_saved_register
    .cfi_startproc
    push %r13
    .cfi_def_cfa_offset 16
    .cfi_offset %r13, -16
    mov %rsp, %r13
    .cfi_def_cfa_register %r13
    .cfi_escape 0x2e, 16 /* GNU_args_size */
    sub $16, %rsp
    call .Lclobberer
    call .Lto_spinner
    mov %r13, %rsp
    .cfi_def_cfa_register %rsp
    pop %r13
    .cfi_def_cfa_offset 8
    .cfi_restore %r13
    ret
    .cfi_endproc
end cfa_in_callee_saved_register

.Lto_spinner:
caller to_spinner, spinner

function clobberer
.Lclobberer:
    .cfi_startproc
    mov %r13, %rdx
    .cfi_register %r13, %rdx
    xor %r13d, %r13d
    spin
    mov %rdx, %r13
    .cfi_restore %r13
    ret
    .cfi_endproc
end clobberer

function return_address_in_register
    .cfi_startproc
    pop %rdx
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %rdx
    spin
    push %rdx
    .cfi_def_cfa_offset 8
    .cfi_restore %rip
    ret
    .cfi_endproc
end return_address_in_register

.macro false name, bytes:vararg
function \name
    .cfi_startproc
    .cfi_escape \bytes
    xor %eax, %eax
    ret
    .cfi_endproc
end \name
.endm

false cfa_far_away, 0x0e, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x40
false cfa_through_null, 0x0f, 2, 0x30, 0x06
false cfa_below_the_frame, 0x13, 8
false cfa_in_no_register, 0x0c, 99, 8
false unknown_instruction, 0x3f
false restore_without_remember, 0x0b
false remember_without_end, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10
false endless_expression, 0x0f, 3, 0x2f, 0xfd, 0xff
false division_by_zero, 0x0f, 3, 0x31, 0x30, 0x1b
false division_overflow, 0x0f, 9, 0x31, 0x08, 63, 0x24, 0x09, 0xff, 0x1b, 0x96, 0x96
false expression_past_the_entry, 0x0f, 0x7f
false expression_without_operands, 0x0f, 1, 0x22
false return_address_is_a_number, 0x16, 16, 1, 0x41

/* None of the callees below has unwind data. */

caller to_framed, framed
function framed
.Lframed:
    push %rbp
    mov %rsp, %rbp
    push $0
    push $0
    call .Lspinner
    spin
    mov %rbp, %rsp
    pop %rbp
    ret
end framed

/* rbp is the grandparent's, and following it would drop `between`. */
caller to_frameless, between, 1
.Lbetween:
caller between, frameless
function frameless
.Lframeless:
    spin
    ret
end frameless

caller to_kernel, kernel
    .balign 512
function kernel
.Lkernel:
    sub $96, %rsp
    mov %rbx, (%rsp)
    mov %rbp, 8(%rsp)
    mov %r12, 16(%rsp)
    mov %rsp, %rbx
    sub $0x7080, %rsp
    and $-4096, %rsp
    jmp 2f
    .skip 300, 0xcc
2:  xor %ebp, %ebp
    spin
    mov %rbx, %rsp
    mov (%rsp), %rbx
    mov 8(%rsp), %rbp
    mov 16(%rsp), %r12
    add $96, %rsp
    ret
end kernel
function after_kernel
.Lafter_kernel:
    spin
    ret
end after_kernel
caller to_after_kernel, after_kernel

    .section .note.GNU-stack, "", @progbits
