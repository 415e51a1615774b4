"""Runs the C core, and tells its store what only Python knows.

The sampler
  sampler        one for the process: starts and stops the core, and runs the exporter thread
  plan           turns the options of all clients into one configuration
  subscriptions  a table of totals, or a stream, in the store
  heap, stats    memory sampling, and what `stats()` reports
  support        tells whether this installation can sample
  selftest       proves that the core reads this interpreter rightly
  opcodes        describes this interpreter's instructions to the core
  guest          the core's functions that keep the GIL; `buffers` takes bytes from the others

Labels
  labels         keeps them where the signal handler can read them; `decorating` wraps functions
  spans          requests and jobs, whose labels may be known only once they are under way
  posts          gives the store the names of threads and the labels of spans

Suspended tasks and greenlets, for wall mode and dumps
  loops          lists the tasks of running event loops
  chains         reads the stack of one task or greenlet
  waiters        makes one waiter of all the tasks of a request
  tasks          decides when to look at the waiters
  ledger         turns those looks into wall time
  snapshots      takes the threads and the tasks for a dump
  blind_spots    says what neither can show

`labels`, `decorating`, `spans` and `support` can be imported where the extension is missing.
"""
