from importlib.util import find_spec

# These compare the tables with the installed libraries, so without torch there is nothing to collect.
collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]
