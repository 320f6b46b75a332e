"""Making every stage's plan from `params.yaml`, the source code and the source data."""

import json
from pathlib import Path

from posefuse.models.backbone import pin_backbone
from posefuse.models.classifier import require_image_backbone
from posefuse.models.fusion import FusionSettings
from posefuse.models.variants import REGRESSION_MODELS, VARIANTS
from posefuse.plumbing.content import pin, pinned_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import project_root, value_digest
from posefuse.scoring.scored import Evaluation
from posefuse.sources.annotations import require_small_enough
from posefuse.study.conversion_plan import conversion_plans
from posefuse.study.fingerprints import PACKAGE, fingerprint
from posefuse.study.jobs import REGRESSION_NETWORK, Jobs, network_modules, objective_modules, validate_profile
from posefuse.study.parameters import Parameters, parse_section
from posefuse.study.plans import Plan, Plans

STAGES = "posefuse.study.stages"
# Where a training's and an evaluation's numbers are decided, and those that the evaluate stage writes beside them.
TRAINING, EVALUATION = "posefuse.training.loop", "posefuse.study.work.evaluation"
CLASSIFICATION = "posefuse.study.work.classification"
SCORING = ("posefuse.study.results", "posefuse.scoring.label_table", "posefuse.sources.labels")


class EvaluateSection(Evaluation):
    # What predicts the test people's activities: a pretrained backbone, or a CSV file of the user's own labels.
    classifier: str | None = None


def _classifier_plan(given: str) -> Plan:
    """Both kinds are known by their content."""
    path = project_root() / Path(given).expanduser()
    if path.is_file():
        require_small_enough(path)
        return {"name": path.name, "table": pin({path.name: path})}
    if path.suffix.lower() in (".csv", ".tsv"):
        raise UserError(f"evaluate.classifier: there is no file {path}")
    digest = pin_backbone(given)
    require_image_backbone(pinned_folder(digest), f"evaluate.classifier: {given}")
    return {"name": path.name if path.is_dir() else given, "backbone": digest, "code": fingerprint([CLASSIFICATION])}


def make_plans(parameters: Parameters | None = None) -> Plans:
    parameters = parameters or Parameters()
    choices, jobs = parameters.choices, Jobs(parameters)
    for profile in parameters.profiles.values():  # so that a slip in one that is not in use shows too
        validate_profile(profile)
    section = parse_section(parameters.params, "evaluate", EvaluateSection)
    evaluation = section.model_dump(exclude={"classifier"})
    labels = parameters.profile.section("fusion", FusionSettings).labels
    has_regression = REGRESSION_NETWORK in parameters.profile.values or choices.selected[0] in REGRESSION_MODELS
    runs = {"seeds": choices.seeds, "folds": choices.folds}

    plans = conversion_plans(parameters)
    plans["study"] = {"chosen": choices.fusion, "selected": choices.selected, **runs, "evaluation": evaluation}
    for variant in (*VARIANTS, *(REGRESSION_MODELS if has_regression else ())):
        job = jobs.job(variant)
        code = fingerprint([TRAINING, *network_modules(job), *objective_modules(job.losses, job.augmentation)])
        training = {"job": job.model_dump(mode="json"), "code": code}
        plans[f"train-{variant}"] = training
        plans[f"evaluate-{variant}"] = {
            **runs,
            "evaluation": evaluation,
            # The report of a single model shows the training labels that it disagrees with.
            "with_training_people": choices.fusion == variant,
            "training": value_digest(training),
            "code": fingerprint([EVALUATION, *network_modules(job)]),
        }

    if section.classifier:
        plans["classify"] = {**_classifier_plan(section.classifier), "labels": labels, "folds": choices.folds}

    def of_selected(stage: str) -> dict[str, str]:
        return {variant: value_digest(plans[f"{stage}-{variant}"]) for variant in choices.selected}

    plans["describe"] = {"code": fingerprint([f"{STAGES}.describe"])}
    plans["train"] = {"variants": of_selected("train"), **runs}
    plans["evaluate"] = {
        "variants": of_selected("evaluate"),
        "classifier": plans.get("classify"),
        "code": fingerprint(SCORING),
    }
    plans["report"] = {
        "chosen": choices.fusion,
        "labels": labels,
        "conversion": value_digest(plans["convert"]),
        "evaluations": value_digest(plans["evaluate"]),
        "code": fingerprint([f"{STAGES}.report"]),
        "page": value_digest((PACKAGE / "report/page.html").read_text(encoding="utf-8")),
    }
    return Plans(choices.profile, json.loads(json.dumps(plans)))  # as they will be read back
