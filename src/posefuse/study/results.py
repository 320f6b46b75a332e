"""The evaluate stage's results: what they state of themselves, their scores, and reading them back."""

from collections.abc import Iterable

from posefuse.data.store import Store
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import read_json, write_json
from posefuse.plumbing.settings import differences
from posefuse.scoring.activity import Classification
from posefuse.scoring.predictions import Predictions
from posefuse.scoring.scored import Scored
from posefuse.study.plans import Plans

DESCRIBED = ("variant", "network", "architecture", "fusion", "recipe", "augmentation", "losses")


def described(plans: Plans, variant: str) -> dict[str, object]:
    """A variant's settings, as its predictions file states them."""
    plan = plans[f"evaluate-{variant}"]
    job = plans[f"train-{variant}"]["job"]
    return {
        **{key: job[key] for key in DESCRIBED},
        **{key: plan[key] for key in ("seeds", "folds", "evaluation", "with_training_people")},
        "profile": plans.profile,
        "classifier": plans.digest("classify") if plans.classifier and job["is_contextual"] else None,
        "plan": plans.digest(f"evaluate-{variant}"),
    }


def write_scores(plans: Plans, store: Store, variant: str) -> None:
    scored = Scored(Predictions.load(plans.paths.predictions(variant)), store)
    write_json(plans.paths.result(variant), {"pckh": {"model": variant, **scored.table()}, "details": scored.details()})
    test, validation = scored.errors, scored.validation_errors
    print(
        f"{variant} on {store.dataset}: {test.metric.name} total {test.score():.2f}, official "
        f"{test.score('official'):.2f}; on validation, {validation.metric.name} {validation.score('official'):.2f}"
    )


def load_scored(plans: Plans, variants: Iterable[str]) -> dict[str, Scored]:
    """Only results of the current parameters and code, so never a mixture."""
    store, scored = Store(plans.paths.store), {}
    for variant in variants:
        found, wanted = Predictions.load(plans.paths.predictions(variant)), described(plans, variant)
        if changed := differences({key: found.about.get(key) for key in wanted}, wanted):
            raise UserError(f"since {variant} was evaluated, {changed}; train and evaluate it again")
        scored[variant] = Scored(found, store)
    return scored


def load_classification(plans: Plans) -> Classification | None:
    if not plans.classifier:
        return None
    found = read_json(plans.paths.classification) if plans.paths.classification.exists() else {}
    made_for = found.pop("plan", None), found.pop("store", None)
    if made_for != (plans.digest("classify"), Store(plans.paths.store).digest):
        raise UserError("evaluate.classifier or the data has changed since the last evaluation; evaluate again")
    return Classification(**found)
