"""From predictions to scores, intervals and verdicts. Nothing here imports torch.

Start at `pckh.py`. `scored.py` applies it to a variant, `comparison.py` to the seven, and `external.py`
to anyone's files.
"""
