"""The DVC study: parameters, plans, the shelf of finished models, and the stages.

Start at `launch.py`, which runs one of the `stages`. `planning.py` turns `params.yaml` into their plans.
"""
