"""`evaluate.classifier`, and what is reported of a model under labels that are not the true ones."""

import csv
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import posefuse, predicted, retrained, tiny_transformer, write_params
from safetensors.torch import load_file

from posefuse.data.store import Store
from posefuse.models.classifier import BACKBONES, Features
from posefuse.models.folders import card_content
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.scoring.activity import Classification, LabelStudy, majority_accuracy
from posefuse.scoring.label_table import read_label_table
from posefuse.scoring.pckh import Truth
from posefuse.scoring.predictions import Predictions
from posefuse.scoring.scored import Scored
from posefuse.study.launch import run_stage
from posefuse.study.planning import make_plans
from posefuse.study.predicted_labels import predict_labels
from posefuse.study.prune import leftovers
from posefuse.study.work import classification
from posefuse.training.linear_probe import Examples, fit_probe

CLASSIFIER = Path("results/demo/classifier")
SHORT = {"fusion": "C", "demo.hourglass.train.steps": 3}


def write_table(store, rows, labels=None, header="image,activity"):
    labels = store.category[rows] if labels is None else labels
    lines = [f'{store.image[row]},"{store.names["category"][label]}"' for row, label in zip(rows, labels, strict=True)]
    Path("mine.csv").write_text("\n".join([header, *lines]) + "\n")
    return {**SHORT, "evaluate.classifier": "mine.csv"}


def run_c(*folds):
    for fold in folds or "0":
        run_stage("train", "C", "0", fold)
    run_stage("evaluate", "C")


def test_a_users_labels_reach_the_model_and_the_report_and_retrain_nothing(study, store):
    write_params(study, SHORT)
    before, test = make_plans(), store.rows("test")
    write_params(study, write_table(store, test, np.zeros(len(test), int)))
    assert retrained(before, make_plans()) == set()
    run_c()
    keypoints = Predictions.load(Path("results/demo/C.npz")).keypoints
    assert np.array_equal(keypoints["predicted"], keypoints["unknown"])
    assert not np.array_equal(keypoints["predicted"], keypoints["test"])

    write_table(store, np.arange(len(store)))
    with pytest.raises(UserError, match="classifier changed"):
        run_stage("report")
    run_stage("evaluate", "C")
    run_stage("report")
    found = read_json(Path("metrics/activity.json"))
    commonest = np.bincount(store.category[store.rows("train")]).argmax()
    assert found["accuracy"] == 100
    assert found["majority"] == pytest.approx(100 * np.mean(store.category[test] == commonest), abs=0.005)
    assert found["models"]["C"]["predicted"] == found["models"]["C"]["given"]
    assert "The labels from mine.csv are right for 100.0%" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda lines: lines[:1] + lines[4:], r"mine.csv has no label for \d of the \d+ test photos, such as 0"),
        (lambda lines: [*lines, lines[1].split(",")[0] + ",dancin"], r"line \d+: .*no category 'dancin'.*'dancing'"),
        (lambda lines: [*lines, lines[1].split(",")[0] + ",unknown"], "an earlier row gives"),
        (lambda lines: ["image,activity,activity", *(f"{line},golf" for line in lines[1:])], "two columns named"),
        (lambda lines: ["photo,guess", *lines[1:]], "no header row with the columns image and activity"),
    ],
)
def test_a_faulty_table_is_refused_before_any_training(study, store, edit, cause):
    known_first = sorted(store.rows("test"), key=lambda row: store.category[row] == 0)
    write_params(study, write_table(store, np.array(known_first)))
    Path("mine.csv").write_text("\n".join(edit(Path("mine.csv").read_text().splitlines())))
    with pytest.raises(UserError, match=cause):
        run_stage("train", "C", "0")
    assert not Path("models").exists()


def test_a_table_must_cover_every_rotation(study, store):
    write_params(study, {**write_table(store, store.rows("test")), "extra_folds": [3]})
    with pytest.raises(UserError, match="test photos of fold 3"):
        run_stage("train", "C", "0")


def test_a_classifier_is_fitted_for_each_fold_without_its_test_people(study, store, monkeypatch):
    """Each person's features are their row, so that a fit shows whom it was given."""
    tiny_transformer(study / "backbone", "Dinov2")
    given = []

    def noting(train, validation, label_count):
        given.append([examples.features[:, 0].long().tolist() for examples in (train, validation)])
        return fit_probe(train, validation, label_count)

    monkeypatch.setattr(classification, "_all_features", lambda *_: torch.arange(len(store)).float()[:, None])
    monkeypatch.setattr(classification, "fit_probe", noting)
    write_params(study, {**SHORT, "evaluate.classifier": "backbone", "extra_folds": [3]})
    run_c("0", "3")
    assert given == [[store.rows(split, fold).tolist() for split in ("train", "validation")] for fold in (0, 3)]
    folds = card_content(CLASSIFIER)["training"]["folds"]
    told = Predictions.load(Path("results/demo/C.npz")).about["labellings"]["predicted"]
    assert told == folds["0"]["test_labels"] + folds["3"]["test_labels"]


def test_the_penalty_is_chosen_on_validation():
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(200) % 2
    features = torch.randn(200, 3, generator=random) + 8 * labels[:, None] + 100
    train = Examples(features, labels)
    agreeing, contradicting = (fit_probe(train, Examples(features, some), 2) for some in (labels, 1 - labels))
    assert (agreeing.validation_accuracy, contradicting.validation_accuracy) == (100, 0)
    assert agreeing.penalty < contradicting.penalty


def test_the_saved_classifier_chooses_for_predict_as_it_did_in_evaluation(study, store, photos, capsys):
    tiny_transformer(study / "backbone", "ViT")
    write_params(study, {**SHORT, "evaluate.classifier": "backbone"})
    run_c()
    shutil.copytree(CLASSIFIER, "kept")
    shutil.rmtree("results")
    run_stage("evaluate", "C")
    assert "Already fitted" in capsys.readouterr().out
    assert not [one for one in leftovers(study, False) if "classifier" in one.description]
    posefuse("discard", CLASSIFIER)
    assert not CLASSIFIER.exists()
    assert len(list(Path(".shelf/models").glob("*/*/model.json"))) == 1
    for needless in ("backbone", ".cache"):
        shutil.rmtree(needless)

    evaluated = Predictions.load(Path("results/demo/C.npz"))
    row, label = evaluated.test_rows[0], evaluated.about["labellings"]["predicted"][0]
    box = ",".join(map(str, store.box[row]))
    posefuse(
        "predict", "models/demo/C/seed0", photos / store.image[row], "--box", box, "--activity", "kept", "--out", "out"
    )
    (entry,) = predicted(Path("out"))
    assert entry["activity"] == store.names["category"][label]
    assert np.abs(np.array(entry["keypoints"]) - evaluated.keypoints["predicted"][0, 0]).max() < 0.01
    with Path("out/predictions.csv").open() as file:
        assert next(csv.DictReader(file))["activity"] == entry["activity"]
    with pytest.raises(UserError, match="is a classifier, and no pose model"):
        posefuse("predict", "kept", photos, "--out", "out")
    with pytest.raises(UserError, match="is not a classifier"):
        posefuse("predict", "models/demo/C/seed0", photos, "--activity", "out", "--out", "out")
    shutil.copytree("kept", "foreign", copy_function=shutil.copyfile)
    write_json(Path("foreign/model.json"), card_content(Path("kept")) | {"activities": ["curling"]})
    with pytest.raises(UserError, match="has no activity 'curling'"):
        posefuse("predict", "models/demo/C/seed0", photos, "--activity", "foreign", "--out", "out")
    Path("foreign/weights.safetensors").write_bytes(b"")
    with pytest.raises(UserError, match="damaged"):
        posefuse("predict", "models/demo/C/seed0", photos, "--activity", "foreign", "--out", "out")


@pytest.mark.parametrize("kind", BACKBONES)
def test_every_kind_of_backbone_that_the_plan_accepts_gives_features(kind, cpu):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    if "conv" in kind or kind == "resnet":
        sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
    transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes)).save_pretrained("backbone")
    features = Features(Path("backbone"), cpu)(np.random.default_rng(0).integers(0, 255, (2, 50, 50, 3), np.uint8))
    assert features.shape[0] == 2
    assert not torch.equal(*features)


def test_what_is_no_image_backbone_is_refused_by_the_plan(study):
    Path("text").mkdir()
    Path("text/config.json").write_text('{"model_type": "bert"}')
    Path("text/model.safetensors").write_text("")
    for given, cause in (("text", "no image backbone"), ("absent.csv", "there is no file")):
        write_params(study, {"evaluate.classifier": given})
        with pytest.raises(UserError, match=cause):
            run_stage("check")


def with_hits(store: Store, variant, shares, seeds=3):
    """Under each labelling, every person has just that share of their joints right."""
    test = store.rows("test")
    order = np.argsort(np.argsort(~store.labelled[test], axis=1, kind="stable"), axis=1)
    rank = (order + 0.5) / store.labelled[test].sum(axis=1, keepdims=True)

    def answers(share):
        joints = np.where((rank < share)[..., None], store.joints[test], -1000)
        return np.repeat(joints[None], seeds, axis=0)

    keypoints = {labelling: answers(share) for labelling, share in shares.items()}
    labels = store.category[test]
    about = {
        "variant": variant,
        "store": store.digest,
        "seeds": list(range(seeds)),
        "folds": [0],
        "evaluation": {"normaliser": "head-box"},
        # Every fourth is left right.
        "labellings": {"shuffled": np.where(np.arange(len(test)) % 4, labels + 1, labels).tolist()},
    }
    predictions = Predictions(
        about, test, test, {**keypoints, "validation": keypoints["test"]}, Truth.of_store(store, test)
    )
    return Scored(predictions, store)


def label_study(store, given, shuffled, predicted=0.75, seeds=3):
    shares = {"test": given, "shuffled": shuffled, "unknown": 0.5, "predicted": predicted}
    models = {"baseline": with_hits(store, "baseline", {"test": 0.5}, seeds), "C": with_hits(store, "C", shares, seeds)}
    return LabelStudy(models, "category", Classification("mine.csv", 80, None))


def test_the_break_even_lies_on_the_line_from_shuffled_labels_to_true_ones(store):
    study = label_study(store, given=1, shuffled=0.25)
    found = study.as_json()["models"]["C"]
    # A third of the way from 25% of the labels to all of them.
    assert found["break_even"] == pytest.approx(50, abs=2.5)
    assert found["break_even_low"] <= found["break_even"] + 0.5 <= found["break_even_high"] + 0.5
    assert [found[key] for key in ("given", "predicted", "unknown", "shuffled")] == pytest.approx(
        [100, 75, 50, 25], abs=2
    )
    assert found["differences"]["predicted"]["delta"] == pytest.approx(25, abs=2)
    assert "Gain" in study.sentences()[1]
    assert "Undecided: under 3 seeds" in label_study(store, 1, 0.25, seeds=1).sentences()[1]
    assert label_study(store, 1, 0.25, seeds=1).sentences()[-1].endswith("Under 3 seeds cannot make that sure.")
    assert "Loss" in label_study(store, 1, 0.25, predicted=0.3).sentences()[1]


@pytest.mark.parametrize(
    ("given", "shuffled", "reason"), [(0.5, 0.25, "even with true labels"), (0.9, 0.6, "even with shuffled labels")]
)
def test_a_break_even_without_meaning_is_null(store, given, shuffled, reason):
    study = label_study(store, given, shuffled)
    assert study.as_json()["models"]["C"]["break_even"] is None
    assert reason in study.sentences()[-1]


def test_predicted_labels_need_a_control_of_their_own_to_be_a_gain(store):
    (model,) = label_study(store, given=1, shuffled=0.75, predicted=0.75).models
    assert (model.effect.gain.is_above_zero, model.effect.verdict) == (True, "undecided")


def test_the_break_evens_bounds_are_where_the_difference_becomes_clear(store):
    shares = {"test": 1, "shuffled": 0.25, "unknown": 0.5}
    unsteady = np.random.default_rng(0).uniform(0.2, 0.8, (len(store.rows("test")), 1))
    models = {"baseline": with_hits(store, "baseline", {"test": unsteady}), "C": with_hits(store, "C", shares)}
    found = LabelStudy(models, "category", None).models[0].break_even
    assert found.low + 2 < found.value < found.high - 2
    assert found.high - found.value == pytest.approx(found.value - found.low, rel=0.5)
    study = LabelStudy(models, "category", None)
    written = study.as_json()["models"]["C"]
    assert (written["break_even_low"], written["break_even_high"]) == (found.low, found.high)
    assert study.sentences()[-1].endswith("as random as shuffled labels.")


def test_of_a_table_with_both_levels_the_studys_own_is_read(store):
    Path("both.csv").write_text(f"image,activity,category\n{store.image[0]},unknown,dancing\n")
    assert read_label_table(Path("both.csv"), store, "category") == {
        store.image[0]: store.names["category"].index("dancing")
    }


def test_the_saved_classifier_is_the_first_rotations_and_is_known_by_its_store(study, store, monkeypatch):
    tiny_transformer(study / "backbone", "Dinov2")
    fits = []

    def noting(*arguments):
        fits.append(fit_probe(*arguments)._replace(validation_accuracy=100.0 * len(fits)))
        return fits[-1]

    monkeypatch.setattr(classification, "fit_probe", noting)
    write_params(study, {**SHORT, "evaluate.classifier": "backbone", "extra_folds": [3]})
    accuracy = predict_labels(make_plans(), store, in_this_process=True).validation_accuracy
    first, second = (len(store.rows("validation", fold)) for fold in (0, 3))
    assert accuracy == pytest.approx(100 * second / (first + second))
    assert torch.equal(load_file(CLASSIFIER / "weights.safetensors")["weight"], fits[0].layer.weight)

    monkeypatch.setattr(store, "content_digest", "another")
    monkeypatch.setattr(classification, "Store", lambda _: store)
    predict_labels(make_plans(), store, in_this_process=True)
    assert len(fits) == 4


@pytest.mark.parametrize(
    ("kind", "stated", "white"),
    [
        ("Dinov2", {"image_mean": [0.2] * 3, "image_std": [0.4] * 3}, [2, 2, 2]),
        ("Dinov2", {}, [2.249, 2.429, 2.64]),
        ("ViT", {}, [1, 1, 1]),
    ],
)
def test_the_classifiers_backbone_sees_the_colours_that_it_states(tmp_path, cpu, kind, stated, white):
    tiny_transformer(tmp_path / "backbone", kind)
    write_json(tmp_path / "backbone/preprocessor_config.json", stated)
    features, seen = Features(tmp_path / "backbone", cpu), []
    features.backbone.register_forward_pre_hook(lambda _, images: seen.extend(images))
    features(np.full((1, 50, 50, 3), 255, np.uint8))
    assert seen[0][0, :, 0, 0].tolist() == pytest.approx(white, abs=0.001)


def test_the_commonest_label_is_that_of_training_and_is_tried_on_the_test_people():
    rows = {"train": [0, 1, 2], "validation": [3, 4], "test": [5, 6, 7, 8]}
    labels = np.array([1, 1, 0, 2, 2, 1, 2, 2, 2])
    store = SimpleNamespace(labels=lambda _: labels, rows=lambda split, _: rows[split])
    assert majority_accuracy(store, "category", [0]) == 25


def test_the_probe_is_the_optimum_of_its_penalised_loss_and_knows_its_accuracy(monkeypatch):
    monkeypatch.setattr("posefuse.training.linear_probe.PENALTIES", (0.1,))
    random = torch.Generator().manual_seed(0)
    labels = torch.arange(300) % 3
    features = torch.randn(300, 3, generator=random) + torch.eye(3)[labels]
    features = (features - features.mean(dim=0)) / features.std(dim=0)  # so that standardising changes nothing
    probe = fit_probe(Examples(features, labels), Examples(features[:50], labels[:50]), 3)
    misses = probe.layer(features).softmax(dim=1) - torch.eye(3)[labels]
    gradient = misses.T @ features / 300 + probe.penalty * probe.layer.weight
    assert gradient.abs().max() < 0.1 * probe.penalty * probe.layer.weight.abs().max()
    right = (probe.layer(features[:50]).argmax(dim=1) == labels[:50]).sum().item()
    assert 0 < probe.validation_accuracy == pytest.approx(2 * right) != 100
