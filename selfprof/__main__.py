"""The `selfprof` command, and `python -m selfprof`."""

import sys

from selfprof._support.imports import standard_library


def main() -> int:
    with standard_library():  # the working directory, with the user's modules, may be on the path
        from selfprof import _cli

        return _cli.main()


if __name__ == "__main__":
    sys.exit(main())
