"""What every layer uses.

options           every option, defined once
errors, warnings  how selfprof speaks when it may raise, and when it may not
system, imports   keep the host's patches and modules away from our code
pacing            keeps background work from holding the GIL for long
memo, text        dictionaries that fill themselves, and texts that fit every format
"""
