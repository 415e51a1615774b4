"""What the public functions do: they put the sampler, the symbolizer and the formats together.

api          start, stop, snapshot, stats and profile
lifecycle    the sessions of a process, through fork, multiprocessing and exit
session      one subscriber, with its `accumulator` and one of the `outputs`
accumulator  adds up a subscriber's `view` of the samples, in a `tally`
books        makes the samples add up to the process's CPU time
profile      the result; `loading` reads one back
"""
