"""Run one stage: python pipeline/run.py STAGE [ARGUMENT...]

The stages, in order: plan, convert, describe, train [VARIANT SEED [FOLD]], evaluate [VARIANT] and report. DVC is not
needed. Besides them, check only validates, draw writes the demo's photos, and compare prints the verdicts.
"""

import importlib
import inspect
import os
import signal
import sys
import time

from posefuse.plumbing.errors import UserError, require_choice
from posefuse.plumbing.processes import callers, when_any_ends
from posefuse.study.current import current_plans, require_current
from posefuse.study.plans import Plans

STAGES = ("plan", "convert", "describe", "train", "evaluate", "report", "check", "draw", "compare")
SECONDS_TO_SAVE = 3


def run_stage(stage: str, *arguments: str, planned: str | None = None) -> None:
    """DVC names the profile that it has `planned`. By hand, a stage plans for itself and writes no plan."""
    require_choice(stage, STAGES, "stage")
    if stage == "check" or (stage == "plan" and not planned):
        from posefuse.study.stages.plan import announce

        announce(current_plans())
        return
    plans = Plans.read(planned) if planned and stage != "plan" else current_plans()
    main = importlib.import_module(f"posefuse.study.stages.{stage}").main
    try:
        inspect.signature(main).bind(plans, *arguments)
    except TypeError as error:
        raise UserError(f"{stage}: {error}") from error
    if planned and stage == "report":  # it ends a run, whose results must then be true of the workspace
        require_current(plans)
    main(plans, *arguments)


def _end_this_stage() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os._exit(128 + signal.SIGTERM)


def main(arguments: list[str]) -> None:
    planned, arguments = (arguments[1], arguments[2:]) if arguments[:1] == ["--planned"] else (None, arguments)
    if not arguments:
        sys.exit(__doc__)
    if planned:  # `dvc queue kill --force`, or any other kill of DVC, would leave its stage running
        when_any_ends(callers(), _end_this_stage)
    run_stage(*arguments, planned=planned)
