"""What each `posefuse` command does with the arguments from `cli.py`: its calls into the library, and what it prints.

Start at the command in `cli.py`, which calls one function here. `data.py` has convert and labels, `scores.py` score,
compare and table, `models.py` predict, export, source and submit, and `study.py` init, discard and prune.
"""
