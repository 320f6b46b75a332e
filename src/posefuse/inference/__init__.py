"""Using a saved model: on a store's people, on photos and videos, and as ONNX.

Start at `predictor.py`, the Python interface. `poser.py` turns boxes into poses, `video_poses.py` follows people
through a video, and `predict_files.py` is `posefuse predict`. The evaluate stage uses `evaluate.py`.
"""
