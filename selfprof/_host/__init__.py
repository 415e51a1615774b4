"""Every patch of the host program, and its forks and exit. docs/safety.md lists the patches."""
