"""Demanglers, in Python.

`__cxa_demangle` is not used: a slim container may lack libstdc++, loading it could deny the host
the version that it needs later, and a bad name could crash or hang the process.

Each `demangle` returns None for a symbol of another language. For a damaged or oversized one it
may raise, most often ValueError.
"""
