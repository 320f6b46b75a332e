"""The demo's data: drawn figures, written as real MPII files.

Start at `scenes.py`, which places the `poses.py` of each activity and has `figures.py` draw them.
"""
