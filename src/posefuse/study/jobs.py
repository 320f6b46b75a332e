"""From the parameters to each training's job."""

import inspect
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pydantic import Field

from posefuse.models.fusion import FORMS, FusionSettings
from posefuse.models.network import NETWORKS, Architecture
from posefuse.models.saved import read_card
from posefuse.models.variants import REGRESSION_MODELS, VARIANTS, Variant
from posefuse.plumbing.content import pinned_folder
from posefuse.plumbing.errors import UnknownChoice, UserError, require_choice
from posefuse.plumbing.files import project_root
from posefuse.plumbing.own_code import is_built_in
from posefuse.plumbing.settings import Settings
from posefuse.sources.demo.scenes import Drawing
from posefuse.sources.division import DataSettings
from posefuse.study.parameters import Parameters, Profile, parse_section
from posefuse.study.paths import Paths
from posefuse.study.plans import all_runs
from posefuse.study.starting_model import pin_starting_model
from posefuse.training.augmentations import AUGMENTATIONS
from posefuse.training.distortion import AugmentSettings
from posefuse.training.job import Job, Selection
from posefuse.training.losses import LOSSES
from posefuse.training.recipe import Recipe

REGRESSION_NETWORK = "alexnet"
PROFILE_KEYS = ("drawing", "download", "data", "augment", "fusion")


class RegressionStudy(Settings):
    people: Selection
    # The recipes of its three models.
    plain: Recipe
    visible: Recipe
    adam: Recipe


class Scaling(Settings):
    """A profile's factors on the regression study's recipes."""

    epochs: float = Field(gt=0)
    batch_size: float = Field(gt=0)

    def apply(self, recipe: Recipe) -> Recipe:
        epochs = recipe.epochs and recipe.epochs * self.epochs
        batch_size = max(1, round(recipe.batch_size * self.batch_size))
        return recipe.model_copy(update={"epochs": epochs, "batch_size": batch_size})


def _section_of(profile: Profile, network: str) -> str:
    """A network that has no section, and inherits from another's architecture, is set up as that one is."""
    for ancestor in inspect.getmro(NETWORKS[network]):
        file_name = ancestor.__module__.rpartition(".")[2]
        if file_name in profile.values and file_name not in PROFILE_KEYS:
            return file_name
    return network


def _architecture(profile: Profile, network: str) -> Architecture:
    name = f"{profile.name}.{_section_of(profile, network)}"
    values = {key: value for key, value in profile.params.section(name).items() if key != "train"}
    return NETWORKS[network].parse(values, profile.params.where(name))


def validate_profile(profile: Profile) -> None:
    networks = [key for key in profile.values if key not in PROFILE_KEYS]
    augment = profile.section("augment", AugmentSettings)
    try:
        for key in networks:
            if not NETWORKS.get(key):
                require_choice(key, [*PROFILE_KEYS, *NETWORKS.names()], "key")
        FORMS.require(profile.section("fusion", FusionSettings).form)
        for name in augment.extra:
            AUGMENTATIONS.require(name)
    except UnknownChoice as error:
        raise UserError(f"{profile.params.where(profile.name)}: {error}") from error
    augment.require_context(profile.section("data", DataSettings).framing)
    if profile.is_drawn:
        profile.section("drawing", Drawing)
    for network in networks:
        _architecture(profile, network)
        profile.section(f"{network}.train", Scaling if network == REGRESSION_NETWORK else Recipe)


def network_modules(job: Job) -> list[str]:
    """The modules of the job's network and fusion form, which it names and no import leads to."""
    return [NETWORKS[job.network].__module__, FORMS[job.fusion.form].__module__]


def objective_modules(losses: Iterable[str], augment: AugmentSettings) -> list[str]:
    """The same for losses and augmentations."""
    kinds = [*(LOSSES[name] for name in losses), *(AUGMENTATIONS[name] for name in augment.extra)]
    return [kind.__module__ for kind in kinds]


class Jobs:
    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.choices, self.profile = parameters, parameters.choices, parameters.profile
        self._pinned: dict[str, Architecture] = {}

    @cached_property
    def _start(self) -> str | None:
        """The digest of a copy of `start_from`."""
        if not (given := self.choices.start_from):
            return None
        root, choices = project_root(), self.choices
        folder = root / Path(given).expanduser()
        runs = all_runs(choices.selected, choices.seeds, choices.folds)
        if folder.resolve() in {(root / Paths(choices.profile).model(run)).resolve() for run in runs}:
            raise UserError(f"start_from is {given}, which this run would replace; copy it elsewhere and name the copy")
        return pin_starting_model(folder)

    def _fusion(self, variant: Variant) -> FusionSettings:
        """Settings that the variant ignores have their defaults."""
        fusion = self.profile.section("fusion", FusionSettings)
        if variant.is_contextual:
            return fusion
        used = {"start"} if variant.site else set()
        modules = objective_modules(self.choices.losses, self.profile.section("augment", AugmentSettings))
        if not all(map(is_built_in, modules)):
            used.add("labels")  # the user's loss or augmentation may read them
        return FusionSettings(**fusion.model_dump(include=used))

    def job(self, name: str, seed: int = 0, fold: int = 0) -> Job:
        profile, start = self.profile, self._start
        is_regression = name in REGRESSION_MODELS
        network = REGRESSION_NETWORK if is_regression else self.choices.network
        card = read_card(pinned_folder(start)) if start else None
        if card and (card.network == REGRESSION_NETWORK) != is_regression:
            if name in self.choices.selected:
                raise UserError(f"start_from is a {card.network} model, from which {name} cannot start")
            card = start = None
        if card:
            network, architecture = card.network, card.architecture
        else:
            if network not in self._pinned:
                self._pinned[network] = _architecture(profile, network).pinned()
            architecture = self._pinned[network].model_dump()

        if is_regression:
            study = parse_section(self.parameters.params, "regression", RegressionStudy)
            recipe = profile.section(f"{network}.train", Scaling).apply(getattr(study, REGRESSION_MODELS[name]))
            variant, selection = Variant(), study.people
        else:
            recipe = profile.section(f"{_section_of(profile, network)}.train", Recipe)
            variant, selection = VARIANTS[name], Selection()
        if not variant.is_contextual:
            recipe = recipe.model_copy(update={"label_rate_factor": 1.0})
        return Job(
            variant=name,
            network=network,
            architecture=architecture,
            site=variant.site,
            is_contextual=variant.is_contextual,
            fusion=self._fusion(variant),
            recipe=recipe.model_copy(update={"epochs": None}) if recipe.steps else recipe,
            augmentation=profile.section("augment", AugmentSettings),
            losses=self.choices.losses,
            selection=selection,
            start_from=start,
            seed=seed,
            fold=fold,
        )
