"""Detectors from folders, and models from a hub that is a local server."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import run
from tiny_detr import LAYERS, as_published, save_as_published, saved_detr

from posefuse.inference.detector import Detector
from posefuse.inference.detr import BACKBONE, Detr
from posefuse.plumbing.errors import UserError


def test_our_detr_computes_what_the_librarys_does():
    model, saved = saved_detr({"depths": [3, 4, 6, 3]})
    weights = {as_published(name) if name.startswith(BACKBONE) else name: value for name, value in saved.items()}
    image = torch.randn(1, 3, 96, 160)
    logits, boxes = Detr({"backbone": "resnet50", **LAYERS}, weights, torch.float32)(image)
    expected = model(pixel_values=image)
    torch.testing.assert_close((logits, boxes), (expected.logits[0], expected.pred_boxes[0]), atol=1e-3, rtol=1e-3)
    assert not torch.allclose(logits, model(pixel_values=torch.zeros_like(image)).logits[0], atol=0.01)


def test_a_detector_takes_a_class_by_name_and_weights_that_do_not_fit_are_refused(cpu):
    _, weights = saved_detr({"depths": [1] * 4, "layer_type": "basic"})
    photo = np.zeros((48, 64, 3), np.uint8)
    people, dogs = (Detector("detr", cpu, wanted).detect(photo, 0)[1] for wanted in (None, "Dog"))
    assert people[0] != dogs[0]
    with pytest.raises(UserError, match=r"--class must say.*: person, dog\."):
        Detector("detr", cpu, animal_joint="tail")

    renamed = {f"other.{name}": value for name, value in weights.items()}
    resized = {**weights, "class_labels_classifier.bias": torch.zeros(9)}
    for misfit in (renamed, resized):
        safetensors.torch.save_file(misfit, "detr/model.safetensors", {"format": "pt"})
        with pytest.raises(UserError, match="do not fit its config"):
            Detector("detr", cpu)


@pytest.mark.parametrize("change", [{"encoder_layers": 1}, {"id2label": {0: "person"}}])
def test_a_published_detr_whose_config_leaves_weights_or_classes_out_is_refused(cpu, change):
    config = save_as_published()
    Detector("detr", cpu)
    Path("detr/config.json").write_text(json.dumps(config | change))
    with pytest.raises(UserError, match="do not fit its config"):
        Detector("detr", cpu)


class Hub(BaseHTTPRequestHandler):
    """It answers as the hub does for a model that is named after the answer."""

    ANSWERS = {"gated": (403, "GatedRepo"), "misspelt": (401, "RepoNotFound"), "blocked": (403, None)}  # noqa: RUF012

    def do_GET(self):
        self.server.asked.append(name := self.path.rpartition("/")[2])
        if name == "silent":
            self.server.is_over.wait(60)
            return
        status, code = self.ANSWERS[name]
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


ASK = """
import json, sys
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.hub import model_folder
for name in sys.argv[1:]:
    try:
        print(json.dumps(model_folder(f"lab/{name}").name))
    except UserError as error:
        print(json.dumps(str(error)))
"""


def test_a_downloaded_model_asks_nothing_and_each_refusal_has_its_own_words(tmp_path):
    cached, commit = Path("cache/models--lab--kept"), "a" * 40
    for name, text in {
        "refs/main": commit,
        f"snapshots/{commit}/config.json": "{}",
        f"snapshots/{commit}/model.safetensors": "",
    }.items():
        (cached / name).parent.mkdir(parents=True, exist_ok=True)
        (cached / name).write_text(text)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, server.is_over = [], threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_ETAG_TIMEOUT": "1",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        done = run([sys.executable, "-c", ASK, "kept", *Hub.ANSWERS, "silent"], ".", **variables)
        patient = variables | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
        with_no_real_limit = run([sys.executable, "-c", ASK, "gated"], ".", **patient).stdout
        server.is_over.set()
        server.shutdown()
    kept, gated, misspelt, blocked, silent = map(json.loads, done.stdout.splitlines())
    assert (kept, "kept" in server.asked) == (commit, False)
    assert "it is gated" in gated
    assert "it is gated" in with_no_real_limit
    assert "no model of that name" in misspelt
    assert "a proxy or firewall refuses" in blocked
    assert "does not answer" in silent
