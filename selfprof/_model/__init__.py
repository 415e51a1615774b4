"""Plain data that the other packages exchange, and the operations on it.

recording   what the sampler saw, before any address has a name
profile     the same with names, shaped like a pprof file
operations  merges, filters and rewrites profiles, with the help of `memory` and `requests`
dump        what each thread and task is doing at one moment
label_keys and markers name the labels and the frames that selfprof adds.
"""
