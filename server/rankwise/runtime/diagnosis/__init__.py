"""Turns snapshots into a verdict, suspects and a report. It has no sockets, no clock and no processes."""
