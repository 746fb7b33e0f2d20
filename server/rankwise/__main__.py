"""`python -m rankwise` is the same as `rankwise`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the working folder first, where a file such as `tokenize.py` would be run in place of a module of ours.
    if sys.path[0] == os.getcwd():
        del sys.path[0]

    from rankwise.cli.main import main

    sys.exit(main())
