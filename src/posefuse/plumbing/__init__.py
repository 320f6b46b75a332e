"""Errors, files, settings, progress, threads, the hardware, the model hub, and reading the user's own Python.

Nothing here decides a number, so no edit here retrains a model. `errors.py` and `files.py` are what most code uses.
"""
