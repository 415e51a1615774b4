"""What the public functions do: they put the sampler, the symbolizer and an output together.

api        start, stop, snapshot, stats, dump and profile
lifecycle  the sessions of a process, through fork, multiprocessing and exit
session    one client of the sampler, with its table of totals and its output
dumping    makes a Dump of what a process says of its threads and tasks
diagnosis  what `selfprof doctor` finds
"""
