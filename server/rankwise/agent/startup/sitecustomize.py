"""Starts the agent in every Python process that has this folder on its PYTHONPATH.

Any Python 3 that a job's scripts call reads this file, so it keeps to old syntax.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST = (3, 10)


def _run_the_one_we_shadow() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


def _start_agent() -> None:
    import importlib.util

    name, package = "_rankwise", os.path.dirname(os.path.dirname(_HERE))
    spec = importlib.util.spec_from_file_location(name, os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    importlib.import_module(name + ".agent.process").start()


try:
    _run_the_one_we_shadow()
finally:
    if "RANKWISE_JOB" in os.environ and sys.version_info >= _OLDEST:
        try:
            _start_agent()
        except Exception as error:
            sys.stderr.write("rankwise: this process is not watched: " + repr(error) + "\n")
