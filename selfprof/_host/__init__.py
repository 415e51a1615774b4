"""Every patch of the host program, and its forks and exit.

docs/reference/safety.md lists the patches.
"""
