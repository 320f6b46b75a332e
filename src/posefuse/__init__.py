"""posefuse trains and compares pose estimators on MPII. docs/design.md has the map.

Start at `study/stages`, where each stage of `dvc repro` is a short script, or at `cli.py` for the `posefuse` command.
"""
