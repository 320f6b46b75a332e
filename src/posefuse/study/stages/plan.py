"""Check the parameters, say what a run is going to do, and write every other stage's plan."""

from posefuse.plumbing.files import write_json
from posefuse.plumbing.runtime import Runtime
from posefuse.study.parameters import Parameters
from posefuse.study.paths import MODELS, PLANS
from posefuse.study.plans import Plans
from posefuse.study.shelf import Shelf

STACKS_FOR_THREE_SITES = 4


def announce(plans: Plans) -> None:
    """It comes before any download."""
    parameters, runtime, runs = Parameters(), Runtime.from_environment(), plans.selected_runs
    choices, profile, job = parameters.choices, parameters.profile, plans.training(runs[0])["job"]
    if profile.is_drawn and choices.mpii_dir:
        print(f"Profile {profile.name} draws its own data, so mpii_dir is not read.")
    if job["start_from"]:
        print(f"Starting from {choices.start_from}, whose {job['network']} is used with the settings that it has.")
    has_both_sites = {"A", "B"} <= set(choices.selected)
    if has_both_sites and job["architecture"].get("stacks", STACKS_FOR_THREE_SITES) < STACKS_FOR_THREE_SITES:
        print(f"With fewer than {STACKS_FOR_THREE_SITES} stacks, sites A and B are one place, and give one model.")
    # A cluster's login node needs no GPU.
    if profile.downloads and not runtime.slurm and not all(plans.paths.model(run).exists() for run in runs):
        from posefuse.study.forecast import warn_without_gpu  # it loads torch

        warn_without_gpu(job, len(runs))


def main(plans: Plans) -> None:
    announce(plans)
    plans.write()
    # DVC skips the train stage after a pull or an applied experiment, so their models are shelved here.
    shelf = Shelf()
    shelf.take_models(MODELS)
    write_json(PLANS / plans.profile / "discarded.json", shelf.discard_marks())
