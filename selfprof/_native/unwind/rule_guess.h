/* Steps out of code that has no FDE. A wrong caller is worse than none, so each way is checked.
 * Safe in signal context. */
#pragma once

#include "unwind/rule_lookup.h"

struct guess {
    struct cfi_reader code;
    struct cfi_row row;
    struct row_space space;
};

void guess_begin(struct guess *);

/* Whether the frame's pc is one that a real stack could hold. */
bool guess_is_plausible(struct guess *, const struct registers *);

/* Step out of a signal trampoline, if pc is in one. */
bool guess_signal_return(struct guess *, struct registers *, struct memory *);

/* Changes what `lookup` has found. With a link register, the caller's sp may be left unknown;
 * its value is then a lower bound. */
bool guess_caller(struct guess *, struct lookup *, struct registers *, struct memory *);

/* Find that sp from the frame record, if the caller's rule shows that it keeps one. */
void guess_stack_pointer(const struct rule *, struct registers *, struct memory *);
