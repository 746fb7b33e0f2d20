"""The plain data that passes between a rank's agent, the watcher and the diagnosis.

Ranks load this package too, so it uses only the standard library, and its imports are relative.
"""
