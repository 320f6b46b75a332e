"""A long training with the pointer kernels takes the faster backend, and all runs of its study take the same one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from helpers import SHALLOW, same_state, trained, wait_until

from posefuse.models.hourglass import StackedHourglass
from posefuse.models.tracing import Unrecognised
from posefuse.plumbing.hardware import Hardware
from posefuse.training import backend_timing, fast_paths
from posefuse.training.backend_timing import sort_backends_by_speed

pytest.importorskip("triton")
LONG = {**SHALLOW, "demo.hourglass.train.steps": 10_000}


def wrap_network(network):
    return lambda images, activity: network(images, activity)


@pytest.fixture
def step_seconds():
    return {"fused": 0.02, "compiled": 0.01}


@pytest.fixture
def timed_backends(monkeypatch, step_seconds):
    """Replace both backends by the eager network, with the durations of `step_seconds`, and list those timed."""
    backends = []

    def measure(step):
        backends.append(step.path)
        backend_timing.measure_step_seconds(step)
        return step_seconds[step.path]

    monkeypatch.setattr(StackedHourglass, "fused", wrap_network)
    monkeypatch.setattr(fast_paths, "compiled", wrap_network)
    monkeypatch.setattr(fast_paths, "measure_step_seconds", measure)
    monkeypatch.setattr(backend_timing, "WARMUP_STEP_COUNT", 0)
    monkeypatch.setattr(backend_timing, "TIMED_STEP_COUNT", 1)
    return backends


@pytest.fixture
def make_gpu(pretend_gpu, monkeypatch):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm86")
    monkeypatch.setattr(Hardware, "name", "RTX 3080")
    monkeypatch.setattr(Hardware, "fuses", True)  # also in fp32, since a CPU may emulate bf16 slowly
    return lambda **settings: pretend_gpu(**{"compile": "on", **settings})


@pytest.mark.parametrize(("fused_seconds", "expected"), [(0.005, "fused"), (0.02, "compiled")])
def test_faster_backend_is_taken_and_timing_changes_no_state(
    make_job, store, cpu, make_gpu, timed_backends, step_seconds, capsys, fused_seconds, expected
):
    step_seconds["fused"] = fused_seconds
    job = make_job(changes=LONG)
    trainer = trained(job, store, make_gpu(), 2)
    assert (trainer.step.path, trainer.step.is_recorded) == (expected, True)
    assert timed_backends == ["fused", "compiled"]
    assert f"Time per step on RTX 3080: {expected}" in capsys.readouterr().out
    assert same_state(trainer, trained(job, store, cpu, 2))


def test_backends_are_timed_once_for_a_study_and_gpu_model(
    make_job, store, make_gpu, timed_backends, step_seconds, monkeypatch
):
    trained(make_job("C", LONG), store, make_gpu(), 0)
    step_seconds["fused"] = 0.001
    assert trained(make_job("baseline", LONG, seed=1), store, make_gpu(), 0).step.path == "compiled"
    assert trained(make_job("A", SHALLOW), store, make_gpu(), 0).step.path == "compiled"
    assert len(timed_backends) == 2
    for change in ({"demo.hourglass.width": 8}, {"demo.hourglass.train.batch_size": 6}):
        assert trained(make_job("C", LONG | change), store, make_gpu(), 0).step.path == "fused"
    monkeypatch.setattr(Hardware, "name", "A100")
    assert trained(make_job("C", LONG), store, make_gpu(), 0).step.path == "fused"


@pytest.mark.parametrize(
    ("changes", "settings", "architecture"),
    [
        (SHALLOW, {}, "sm86"),
        (LONG, {}, "sm90"),
        (LONG, {"kernels": "fused"}, "sm86"),
        (LONG, {"compile": "off"}, "sm86"),
    ],
    ids=["short training", "Hopper", "POSEFUSE_KERNELS=fused", "POSEFUSE_COMPILE=off"],
)
def test_fused_backend_is_taken_untimed(
    make_job, store, make_gpu, timed_backends, monkeypatch, changes, settings, architecture
):
    monkeypatch.setenv("TRITON_OVERRIDE_ARCH", architecture)
    assert trained(make_job(changes=changes), store, make_gpu(**settings), 0).step.path == "fused"
    assert timed_backends == []


def test_resumed_run_keeps_its_backend_untimed(make_job, store, make_gpu, timed_backends):
    job = make_job(changes=LONG)
    state = trained(job, store, make_gpu(kernels="fused"), 1).state()
    assert trained(job, store, make_gpu(), 0, state).step.path == "fused"
    assert timed_backends == []


def test_wrong_backend_is_not_timed(make_job, store, make_gpu, timed_backends, monkeypatch):
    def compile_wrongly(network):
        return lambda images, activity: [2 * output for output in network(images, activity)]

    monkeypatch.setattr(fast_paths, "compiled", compile_wrongly)
    assert trained(make_job(changes=LONG), store, make_gpu(), 0).step.path == "fused"
    assert timed_backends == ["fused"]


def test_backend_that_does_not_fit_in_memory_leaves_the_other_its_whole_batch(
    make_job, store, make_gpu, timed_backends, monkeypatch
):
    def exhaust_memory(images, activity):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(fast_paths, "compiled", lambda network: exhaust_memory)
    step = trained(make_job(changes=LONG), store, make_gpu(), 0).step
    assert (step.path, step.parts) == ("fused", 1)


@pytest.mark.parametrize(("failing", "expected"), [("fused", "compiled"), ("compiled", "fused")])
def test_failure_in_the_timing_holds_for_later_runs_but_leaves_a_fallback(
    make_job, store, make_gpu, timed_backends, monkeypatch, capsys, failing, expected
):
    def train_with_broken(backend):
        with monkeypatch.context() as patch:
            if backend:
                owner = StackedHourglass if backend == "fused" else fast_paths
                patch.setattr(owner, backend, lambda network: lambda images, activity: 1 / 0)
            return trained(make_job(changes=LONG), store, make_gpu(), 0).step.path

    assert [train_with_broken(backend) for backend in (failing, None, expected)] == [expected, expected, failing]
    assert f"{failing} failed (saved in" in capsys.readouterr().out


def test_network_without_kernels_saves_no_decision(make_job, store, make_gpu, timed_backends, monkeypatch, capsys):
    def refuse(network):
        raise Unrecognised("there is no kernel for it")

    with monkeypatch.context() as patch:
        patch.setattr(StackedHourglass, "fused", refuse)
        assert trained(make_job(changes=LONG), store, make_gpu(), 0).step.path == "compiled"
    assert capsys.readouterr().out.count("Not taking the fused path") == 1
    trained(make_job(changes=LONG), store, make_gpu(), 0)
    assert timed_backends == ["fused", "compiled"]


def test_gpu_without_fused_kernels_times_nothing(make_job, store, make_gpu, timed_backends, monkeypatch):
    monkeypatch.setattr(Hardware, "fuses", False)
    assert trained(make_job(changes=LONG), store, make_gpu(), 0).step.path == "compiled"
    assert timed_backends == []


def test_step_duration_is_the_median_after_the_warm_up_and_includes_the_wait_for_the_device(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    durations = iter([100] * backend_timing.WARMUP_STEP_COUNT + [50, 1, 2, 3, 4, 5, 6, 7, 8])

    def wait_for_device():
        clock.seconds += next(durations)

    monkeypatch.setattr(backend_timing, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    step = SimpleNamespace(phases=[lambda: None], loss_sum=SimpleNamespace(item=wait_for_device))
    assert backend_timing.measure_step_seconds(step) == 5


def test_trainings_that_start_together_share_one_timing(make_job, store, make_gpu, timed_backends, monkeypatch):
    step, barrier = trained(make_job(changes=SHALLOW), store, make_gpu(), 0).step, threading.Barrier(3)
    lines = []
    monkeypatch.setattr("builtins.print", lambda line, **_: lines.append(line))

    def count_waiting_threads():
        return sum(line.startswith("Waiting for another training") for line in lines)

    def time_backend(backend):
        assert wait_until(lambda: count_waiting_threads() == 2, 10)
        timed_backends.append(backend)
        return 1 / len(timed_backends)

    def sort_backends(_):
        barrier.wait()
        return sort_backends_by_speed(step, 10_000, {}, time_backend)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(sort_backends, range(3))) == [["compiled", "fused"]] * 3
    assert timed_backends == ["fused", "compiled"]
