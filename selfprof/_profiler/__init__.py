"""What the public functions do: they put the sampler, the symbolizer and an output together.

api        start, stop, snapshot, stats and profile
lifecycle  the sessions of a process, through fork, multiprocessing and exit
session    one client of the sampler, with its table of totals and its output
diagnosis  what `selfprof doctor` finds
"""
