/* Handlers that run at every fork(), whether Python or C calls it. */
#pragma once

#include <stdbool.h>

bool fork_install_handlers(void);

/* True once in each child. */
bool fork_is_new_child(void);

/* Whether this process was forked while the watcher could not be brought to rest. */
bool fork_was_unclean(void);
