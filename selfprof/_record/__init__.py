"""Runs the C core, and tells its store what only Python knows.

sampler        one for the process: starts and stops the core, and runs the exporter thread
plan           turns the options of all clients into one configuration
subscriptions  a table of totals, or a stream, in the store
posts          gives the store the names of threads and the labels of `spans`
tasks          samples suspended asyncio tasks, in wall mode
selftest       proves that the core reads this interpreter rightly

Only `labels`, `spans` and `support` can be imported where the extension is missing.
"""
