"""Runs inside each process of a job, in the user's interpreter.

It is loaded by path, under another name, so its imports are relative. It needs only the standard library and
`runtime.protocol`. It never imports torch: it waits for the program to do so.
"""
