"""A transformer made quick for video on a CPU: its matrix products in 8 bits, under ONNX Runtime, with no flip test.

The copy is exported once for each model, and kept in the user's cache folder.
"""

import logging
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import platformdirs
import torch

from posefuse.data.crops import cut_crop
from posefuse.data.geometry import Array, transform
from posefuse.inference.doubling import write_doublings_as_products
from posefuse.models.folders import CARD
from posefuse.models.saved import load_model
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, value_digest, write_bytes


def _cache_file(model: Path) -> Path:
    """The card stands for the weights, and loading the model has shown that its network still computes the same."""
    makers = [file_digest(Path(__file__).with_name(name)) for name in ("quick.py", "doubling.py", "export.py")]
    digest = value_digest([file_digest(model / CARD), makers, onnxruntime.__version__])
    return platformdirs.user_cache_path("posefuse") / "quick" / f"{digest[:32]}.onnx"


def _quantised(model: Path) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    from posefuse.inference.export import onnx_program  # these take seconds to import, and are needed once

    print("Making a quick copy of the model for video. This is done once.", file=sys.stderr, flush=True)
    card, network = load_model(model)
    write_doublings_as_products(network)
    graph = onnx_program(card, network, takes_batches=False).model_proto
    del graph.graph.value_info[:]  # the quantiser infers the shapes itself, and trips over these
    disabled_before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it advises a step that the exporter has done
    try:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "quick.onnx")
            # With one bit to spare, the sums cannot saturate on processors that lack VNNI.
            quantize_dynamic(graph, file, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
            return file.read_bytes()
    finally:
        logging.disable(disabled_before)


def _open(graph: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a core does more with a person of its own than with a share of one
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _session(model: Path) -> Any:
    file = _cache_file(model)
    with suppress(Exception):  # missing or damaged; the runtime's errors have no common base
        return _open(file.read_bytes())
    graph = _quantised(model)
    with suppress(UserError):  # a home folder that cannot be written only costs the export again
        write_bytes(file, graph)
    return _open(graph)


class QuickNetwork:
    def __init__(self, model: Path, input_size: int) -> None:
        self._session, self._input_size = _session(model), input_size
        self._pool = ThreadPoolExecutor(torch.get_num_threads())

    def _one(self, photo: Array, to_photo: Array, activity: int) -> Array:
        """The 8-bit range is fitted to each input, so people go singly, and none affects another's result."""
        view = cut_crop(photo, to_photo, self._input_size)
        image = view.transpose(2, 0, 1)[None] / np.float32(255)
        (keypoints,) = self._session.run(["keypoints"], {"image": image, "activity": np.array([activity], np.int64)})
        return keypoints[0]

    def keypoints(self, photos: Sequence[Array], to_photo: Array, activities: Sequence[int]) -> Array:
        """(N, joints, 3): x and y in photo pixels, and a score."""
        found = np.array(list(self._pool.map(self._one, photos, to_photo, activities)))
        return np.concatenate([transform(to_photo, found[..., :2]), found[..., 2:]], axis=-1)
