"""`python -m rankwise` is the same as `rankwise`."""

import sys

from rankwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
