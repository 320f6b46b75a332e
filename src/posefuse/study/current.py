"""The plans of the workspace as it is now. Planning loads torch, so the last plans are remembered."""

from contextlib import suppress
from pathlib import Path

from posefuse.plumbing.content import cache_folder
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, read_json, value_digest, write_json
from posefuse.plumbing.own_code import OWN_FOLDER, OWN_PACKAGE
from posefuse.plumbing.settings import differences
from posefuse.study import fingerprints
from posefuse.study.inputs import has_same_data
from posefuse.study.plans import Plan, Plans


def _workspace_digest() -> str:
    code = (path for folder in (fingerprints.PACKAGE, OWN_FOLDER) for path in sorted(folder.rglob("*.py")))
    files = [Path("params.yaml"), fingerprints.PACKAGE / "report/page.html", *code]
    return value_digest([(path.name, file_digest(path)) for path in files])


def _reads_other_files(plans: Plans) -> bool:
    """Whether the plans depend on files that the workspace's digest does not cover."""
    trainings = [plan for plan in plans.by_name.values() if "job" in plan]
    jobs = [plan["job"] for plan in trainings]
    packages = {module.partition(".")[0] for plan in trainings for module in plan["code"]}
    has_pinned_model = any(job["start_from"] or job["architecture"].get("backbone_digest") for job in jobs)
    return has_pinned_model or bool(plans.classifier) or not packages <= {"posefuse", OWN_PACKAGE}


def current_plans() -> Plans:
    memo, workspace = cache_folder() / "plans.json", _workspace_digest()
    with suppress(OSError, UserError, KeyError):
        if has_same_data(plans := Plans(**read_json(memo)[workspace])):
            return plans

    from posefuse.study.planning import make_plans

    plans = make_plans()
    if not _reads_other_files(plans) and _workspace_digest() == workspace:
        write_json(memo, {workspace: {"profile": plans.profile, "by_name": plans.by_name}})
    return plans


def _outline(plans: Plans) -> Plan:
    """What a user is likely to have edited."""
    study = plans["study"]
    training = plans["train-C" if study["chosen"] == "all" else f"train-{study['selected'][0]}"]
    settings = {key: study[key] for key in ("chosen", "seeds", "folds", "evaluation")}
    return {"profile": plans.profile, **training["job"], **settings, "code": training["code"]}


def require_current(plans: Plans) -> None:
    """An experiment is recorded with the files as they are when it ends, so they must still give its plans."""
    now = current_plans()
    if now.profile != plans.profile or now["report"] != plans["report"]:
        changed = differences(_outline(plans), _outline(now)) or "the data, the scoring or the report changed"
        raise UserError(
            f"the parameters, code or data were edited during this run ({changed}), so its results are not theirs. "
            "What it trained is kept: undo the edit, or keep it, and run the command again."
        )
