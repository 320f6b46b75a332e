"""Validation on a simulated GPU: its batches, graphs, read-backs and memory."""

import gc
import weakref

import numpy as np
import pytest
import torch
from helpers import SHALLOW, same_state, trained
from own_ideas import write_loss
from stand_ins import Recording

from posefuse.inference.estimator import Estimator
from posefuse.plumbing import graphs
from posefuse.training import validation
from posefuse.training.validation import Validator

BATCH_SIZE = 8


@pytest.fixture
def forward_sizes(monkeypatch):
    """The batch size of each forward pass that validation runs from Python."""
    sizes, evaluate_batch = [], validation._evaluate_batch

    def evaluate_and_log(step, pixels, *labels):
        sizes.append(len(pixels))
        return evaluate_batch(step, pixels, *labels)

    monkeypatch.setattr(validation, "_evaluate_batch", evaluate_and_log)
    return sizes


def validate_in_small_batches(trainer):
    trainer.validator.batch_size = BATCH_SIZE
    return trainer.validate()


@pytest.mark.parametrize("training_batch_size", [2, 64])
def test_batch_size_is_evaluations_and_not_trainings(make_job, store, pretend_gpu, training_batch_size):
    changes = {**SHALLOW, "demo.hourglass.input_size": 64, "demo.hourglass.train.batch_size": training_batch_size}
    assert trained(make_job(changes=changes), store, pretend_gpu(), 0).validator.batch_size == 512


def test_later_validations_replay_two_graphs_on_the_new_weights(make_job, store, cpu, pretend_gpu, forward_sizes):
    job = make_job(changes=SHALLOW)
    graphed = trained(job, store, pretend_gpu(), 1)
    validate_in_small_batches(graphed)
    next(graphed.steps())
    actual = graphed.validate()
    assert forward_sizes == [BATCH_SIZE, len(graphed.validation_rows) % BATCH_SIZE]
    eager = trained(job, store, cpu, 2)
    expected = validate_in_small_batches(eager)
    assert actual[:3] == expected[:3]
    assert np.array_equal(actual.joints, expected.joints)
    assert same_state(graphed, eager)


def test_validation_reads_back_once(make_job, store, pretend_gpu, monkeypatch):
    trainer, calls = trained(make_job(changes=SHALLOW), store, pretend_gpu(), 1), []
    for name in ("cpu", "item", "tolist"):
        method = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda tensor, method=method: calls.append(method) or method(tensor))
    validate_in_small_batches(trainer)
    assert len(calls) == 1


def test_validation_is_eager_if_the_step_is(make_job, store, pretend_gpu, edit_networks):
    calls = []
    edit_networks(lambda network: network.stem.register_forward_hook(lambda *_: calls.append(1)))
    trainer = trained(make_job(changes=SHALLOW), store, pretend_gpu(), 0)
    calls.clear()
    validate_in_small_batches(trainer)
    assert len(calls) == np.ceil(len(trainer.validation_rows) / BATCH_SIZE) > 2


def test_random_loss_does_not_depend_on_when_its_graph_was_captured(make_job, store, pretend_gpu):
    job = make_job(changes={**SHALLOW, **write_loss("outputs.prediction.mean() + torch.rand(())")})
    trainer, losses = trained(job, store, pretend_gpu(), 0), []
    trainer.step.is_recorded = True  # a draw on the CPU stands for one on the GPU, which a graph repeats
    validator = Validator(trainer.step, trainer.feed, trainer.validator.rows, trainer.validator.activity)
    for _ in range(2):
        torch.manual_seed(0)
        losses.append(validator.validate().loss)
    assert losses[0] == losses[1]


def test_batch_is_halved_until_it_fits_in_memory(make_job, store, cpu, pretend_gpu, capsys):
    start = "self.register_buffer('calls', torch.zeros(()))"
    job = make_job(changes={**SHALLOW, **write_loss("self.calls.add_(1) * 0 * outputs.prediction.mean()", start)})
    trainer, reference = trained(job, store, pretend_gpu(), 1), trained(job, store, cpu, 1)
    max_batch_size = 20

    def limit_memory(loss, inputs, output):
        if len(inputs[1].images) > max_batch_size:
            raise torch.OutOfMemoryError

    trainer.step.objective.register_forward_hook(limit_memory)
    assert trainer.validate()[:3] == pytest.approx(reference.validate()[:3], rel=1e-5)
    assert (trainer.validator.batch_size, trainer.step.parts) == (16, 1)
    assert same_state(trainer, reference)
    assert "its batch size is now 16" in capsys.readouterr().out
    max_batch_size = 0
    trainer.validator.batch_size = 4
    with pytest.raises(torch.OutOfMemoryError):
        trainer.validate()


def test_halving_frees_the_graphs_of_the_larger_batch(make_job, store, pretend_gpu, monkeypatch):
    trainer, captured = trained(make_job(changes=SHALLOW), store, pretend_gpu(), 0), []

    def capture_or_exhaust_memory(work):
        if len(captured) == 1 and captured[0]() is not None:  # there is no room beside the first graph
            raise torch.OutOfMemoryError
        graph = Recording(work)
        graph.cycle = graph  # as a traceback makes
        captured.append(weakref.ref(graph))
        return graph

    monkeypatch.setattr(graphs, "record_graph", capture_or_exhaust_memory)
    validate_in_small_batches(trainer)
    assert trainer.validator.batch_size == BATCH_SIZE // 2


def test_owners_of_graphs_are_freed_without_a_garbage_collection(make_job, store, model, pretend_gpu):
    owners = [
        trained(make_job(changes=SHALLOW), store, pretend_gpu(), 0).validator,
        Estimator(model, pretend_gpu(), True),
    ]
    gc.collect()
    references = list(map(weakref.ref, owners))
    owners.clear()
    assert [reference() for reference in references] == [None, None]
