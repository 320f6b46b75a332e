"""The hourglass's layers as fused Triton kernels, for GPUs of compute capability 8.0 and newer.

Start at `fused.py`, whose operations `models/conversion.py` calls. `launches.py` starts the kernels of `pointwise.py`
and `streaming.py` in the shapes of `tiles.py`.
"""
