"""Reads a job's logs.

`lines` cleans them, and `reading` finds the events in them, with `tracebacks` and `watchdog`. `attempts` picks the last
run's. `facts` and `exits` give each event to its rank, and `ranks` makes the snapshots.
"""
