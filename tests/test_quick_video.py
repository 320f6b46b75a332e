"""A transformer's 8-bit copy, which videos use on a CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch
from harness import save_untrained_model
from helpers import posefuse, predicted, tiny_transformer
from PIL import Image

from posefuse.inference import poser
from posefuse.inference.doubling import DoublingAsProduct
from posefuse.inference.predictor import Predictor, Query

pytest.importorskip("onnxruntime")


def test_a_doubling_as_a_product_equals_the_transposed_convolution():
    layer, maps = torch.nn.ConvTranspose2d(5, 3, 4, 2, 1, bias=False), torch.randn(2, 5, 4, 6)
    torch.testing.assert_close(DoublingAsProduct(layer)(maps), layer(maps))


def test_video_is_quick_by_default_and_exact_on_request(make_job, store, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("POSEFUSE_PRECISION", "fp32")
    _, changes = tiny_transformer(tmp_path / "backbone", "Dinov2")
    model = save_untrained_model(tmp_path, make_job("C", {**changes, "demo.vit.input_size": 64}), store)
    first, second = (Image.open(photos / f"00000000{index}.jpg") for index in (1, 2))
    first.save("photo.png")
    first.save("clip.tif", save_all=True, append_images=[second])

    def run(file, *options):
        result = posefuse("predict", model, file, "--box", "60,20,170,140", "--out", "out", *options)
        return np.array(predicted(Path("out"))[0]["keypoints"]), result.stderr

    (photo, said), (unflipped, _) = run("photo.png"), run("photo.png", "--no-flip-test")
    assert "quick copy" not in said
    assert np.abs(run("clip.tif", "--exact")[0] - photo).max() < 0.01

    quick, said = run("clip.tif")
    assert "Making a quick copy" in said
    assert np.median(np.abs(quick - unflipped)[:, :2]) < 0.5 < np.abs(quick - photo).max()
    again, said = run("clip.tif")
    assert (again.tolist(), said) == (quick.tolist(), "")

    # A copy that puts sure joints elsewhere is not used.
    monkeypatch.setattr(poser, "SURE_SCORE", 0)
    monkeypatch.setattr("posefuse.inference.quick.transform", lambda _, points: 0 * points)
    refused, said = run("clip.tif")
    assert "in 8 bits this model puts the joints elsewhere" in said
    assert np.abs(refused - photo).max() < 0.01

    # A first person without sure joints decides nothing.
    monkeypatch.setattr(poser, "PEOPLE_BETWEEN_TRIALS", 1)
    monkeypatch.setattr(poser, "SURE_SCORE", np.inf)
    undecided, queries = Predictor(model).poser, [Query(np.array(first), np.array([60.0, 20, 170, 140]))]
    undecided.quickly(queries)
    monkeypatch.setattr(poser, "SURE_SCORE", 0)
    assert np.abs(undecided.quickly(queries)[0].keypoints - photo).max() < 0.01
