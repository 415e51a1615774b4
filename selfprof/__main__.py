"""`python -m selfprof`."""

import sys

from selfprof._cli import main

if __name__ == "__main__":
    sys.exit(main())
