"""What Python and pytest load unasked. It stands outside `selfprof`, so that it imports nothing.

start   called by selfprof.pth, if SELFPROF_START is set
path/   a `sitecustomize` that does the same, for an installation whose .pth file is not read
pytest  the plugin's flags
pyinstaller/  what a frozen program needs besides our code

PYTEST_DONT_REWRITE, or pytest would warn that this package was imported before it started.
"""
