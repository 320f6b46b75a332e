"""Running a stage's missing trainings and evaluations side by side, on this machine or through Slurm.

Start at `dispatch.py`. It hands each `Task` to `local.py` or `slurm.py`, whose workers run `worker.py`.
"""
