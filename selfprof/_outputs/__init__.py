"""Where a session's samples go: a file, a directory, a spool or Pyroscope.

choice     picks the output that the options name, with the help of `paths`
output     what every output does, and the output that is one file
directory  one profile for each interval, under a size cap
spool      a file to which the store appends
pyroscope  pushes what `series` has shaped, by way of `addresses` and `http`
"""
