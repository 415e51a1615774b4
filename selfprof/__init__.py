"""A sampling profiler that a Python program runs on itself."""
