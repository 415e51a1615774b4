"""From the C core to Recordings.

sampler     one for the process: starts and stops the core, and runs the collector
plan        turns the subscribers' options into one configuration
decode      reads a batch from the core; `labels`, `spans` and `threads` label its samples
tasks       samples suspended asyncio tasks, in wall mode
selftest    proves that the core reads this interpreter rightly

Only `labels`, `spans` and `support` can be imported where the extension is missing.
"""
