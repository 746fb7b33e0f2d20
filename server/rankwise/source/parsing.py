"""Python's own parser, made quiet, and with one kind of failure."""

import ast
import gc
import warnings


def parse(code: str) -> ast.Module:
    """Raises only `SyntaxError`."""
    collecting = gc.isenabled()
    # A tree has no cycles, and looking for them while it grows doubles the time.
    gc.disable()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code)
    except (RecursionError, MemoryError):
        raise SyntaxError("the code is nested too deeply for Python's parser") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None
    finally:
        if collecting:
            gc.enable()
