"""Training one model.

Start at `step.py`, which is one step from top to bottom. `trainer.py` draws its batches and validates, and `loop.py`
runs a whole `Job` (`job.py`) with checkpoints. `fast_paths.py` and `checks.py` only decide how fast the step runs.
`distortion.py` draws the warps, `feed.py` brings the crops to the device, and `rules.py` says how each weight moves.
`start.py` is only for `start_from`, and its check for leaks.
"""
