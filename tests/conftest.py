import contextlib
import os
import signal
import sys

import pytest
import torch
from harness import job_in
from helpers import forget_own_modules, write_params
from hypothesis import settings
from stand_ins import Recording

from posefuse.data.store import Store
from posefuse.models.saved import Card
from posefuse.plumbing import graphs
from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.runtime import Runtime
from posefuse.study.launch import run_stage
from posefuse.training import fast_paths

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
# Run in the background or under nohup, these are ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if item.get_closest_marker("interpreter") and torch.cuda.is_available():
        pytest.skip("Triton runs this process's kernels on the GPU")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A study folder with drawn photos and their store."""
    folder = tmp_path_factory.mktemp("demo")
    write_params(folder)
    with contextlib.chdir(folder):
        run_stage("convert")
    return folder


@pytest.fixture(scope="session")
def store(demo):
    return Store(demo / "data/demo.zarr")


@pytest.fixture(scope="session")
def model(demo):
    """A contextual model that has learned enough for its heatmaps to have peaks."""
    write_params(demo, {"demo.hourglass.train.steps": 250, "demo.hourglass.input_size": 64, "demo.hourglass.width": 24})
    with contextlib.chdir(demo):
        run_stage("train", "C", "0")
    return demo / "models/demo/C/seed0"


@pytest.fixture
def photos(demo):
    return demo / "data/sources/demo/images"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Nothing that a test remembers or pins lands in the checkout."""
    monkeypatch.chdir(tmp_path)
    with contextlib.suppress(ImportError):  # the GPU tests do without it
        monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "user-cache")


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    """A process serves one study, so each test starts without the last one's modules."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    forget_own_modules(tmp_path)


@pytest.fixture
def cpu():
    return Hardware(Runtime(device="cpu", precision="fp32"))


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Makes a CPU that records its steps."""
    monkeypatch.setattr(fast_paths, "record_graph", Recording)
    monkeypatch.setattr(graphs, "record_graph", Recording)

    def make(precision="fp32", **settings):
        hardware = Hardware(Runtime(device="cpu", precision=precision, store="hold", **settings))
        hardware.is_gpu = hardware.graphs = True
        return hardware

    return make


@pytest.fixture
def edit_networks(monkeypatch):
    """Takes a function that then changes each network as it is built, as a subclass's __init__ would."""
    build = Card.build

    def install(edit):
        def edited(card):
            edit(network := build(card))
            return network

        monkeypatch.setattr(Card, "build", edited)

    return install


@pytest.fixture
def make_job(tmp_path):
    def make(variant="C", changes=None, seed=0):
        return job_in(write_params(tmp_path, changes).parent, variant, seed)

    return make


@pytest.fixture
def study(demo, tmp_path, monkeypatch):
    """An empty study, as the working directory, that shares the demo's data."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data/demo.zarr").symlink_to(demo / "data/demo.zarr")
    write_params(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
