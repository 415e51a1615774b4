/* The least that drives the unwinder from real signals. unwinding.py reads what it prints. */
#pragma once

#pragma GCC visibility push(default)

void sampler_init(void);
void sampler_refresh(void);

/* Interrupt a thread (0: this one) about every 200 microseconds. */
void sampler_arm(int tid);

/* Unwind at every instruction of function(argument). x86-64 only. */
void sampler_step(void (*function)(long), long argument);

int sampler_count(void);
void sampler_forget(void);

/* Stop, and print the samples and their modules. */
void sampler_print(void);

#pragma GCC visibility pop
