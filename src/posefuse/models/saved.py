"""A trained model on disk: safetensors weights, and a JSON card of all that is needed to use them."""

from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from posefuse.data.crops import Framing
from posefuse.data.skeleton import MPII, Skeleton
from posefuse.models.folders import CARD, WEIGHTS, damaged, is_classifier, is_intact
from posefuse.models.fusion import FORMS, Fusion
from posefuse.models.network import NETWORKS, Architecture, Network
from posefuse.models.provenance import Probe, SavedFile, edited_file, own_source, probe
from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, read_json, require_known_format, write_bytes, write_json
from posefuse.plumbing.hardware import using_threads
from posefuse.plumbing.settings import Settings

FORMAT_VERSION = 3


class Card(Settings):
    # The network's name, and its settings.
    network: str
    architecture: dict[str, Any]
    # One of the seven, or a model of the regression study.
    variant: str
    fusion: Fusion
    skeleton: Skeleton
    # How people were cut out for it, and whether views were padded at the photo's edge.
    framing: Framing
    padded: bool
    # The data, recipe and history. Using the model needs none of it.
    training: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    # The user's own modules behind the network, and its output for a fixed image. Formats 1 and 2 have neither.
    source: dict[str, SavedFile] = {}  # noqa: RUF012
    probe: Probe | None = None
    weights_sha256: str = ""

    @property
    def modules(self) -> list[str]:
        """Those that define the network and its fusion form."""
        form = [FORMS[self.fusion.form]] if self.fusion.activities else []
        return [kind.__module__ for kind in (NETWORKS[self.network], *form)]

    @property
    def input_size(self) -> int:
        return self._settings().input_size

    def _settings(self) -> Architecture:
        return NETWORKS[self.network].parse({**self.architecture, "skeleton": self.skeleton}, self.network)

    def build(self) -> Network:
        network = self._settings().build(self.fusion)
        if getattr(network.codec, "skeleton", self.skeleton) != self.skeleton:
            raise UserError(
                f"the network {self.network} is written for MPII's joints, and the data has others. "
                "Pass its architecture's `skeleton` to its codec and to heatmap_head."
            )
        return network


def _probe(card: Card, network: Network) -> Probe:
    return probe(network.eval(), card.input_size, len(card.fusion.activities))


def _probe_to_save(card: Card, weights: dict[str, Tensor]) -> Probe | None:
    """No failure here may cost a training its model: a network of the user's may not run on a CPU at all."""
    try:
        network = card.build()
        network.load_state_dict(weights)
        with using_threads(1):  # so that the same weights get the same card
            found = _probe(card, network)
        return Probe.model_validate(found.model_dump())  # which refuses a NaN
    except Exception:
        return None


def save_model(folder: Path, card: Card, weights: dict[str, Tensor]) -> None:
    write_bytes(folder / WEIGHTS, safetensors.torch.save({name: value.contiguous() for name, value in weights.items()}))
    additions = {
        "source": own_source(card.modules),
        "probe": _probe_to_save(card, weights),
        "weights_sha256": file_digest(folder / WEIGHTS),
    }
    write_json(folder / CARD, {"format_version": FORMAT_VERSION, **card.model_copy(update=additions).model_dump()})


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    design = dict(content.pop("design"))
    fusion = {**design.pop("fusion"), "site": design.pop("site"), "activities": design.pop("activities")}
    return {"architecture": design.pop("shape"), **design, "fusion": fusion, "skeleton": MPII, **content}


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise UserError(f"{folder} is not a model: it has no {CARD}. Models are in models/<profile>/<variant>/seed<N>.")
    if is_classifier(folder):
        raise UserError(f"{folder} is a classifier, and no pose model. `posefuse predict --activity` takes it.")
    try:
        content = dict(read_json(folder / CARD))
        require_known_format(version := content.pop("format_version"), FORMAT_VERSION, folder)
        return Card.parse(_from_format_1(content) if version == 1 else content, f"{folder / CARD}: ")
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{folder / CARD} is not the card of a posefuse model") from error


def _not_its_code(folder: Path, cause: str) -> UserError:
    return UserError(
        f"the model {folder} cannot be run by this code: {cause}\n"
        f"`posefuse source {folder} DIR` writes the files that it was trained with. Read them, and run it in DIR."
    )


def _require_own_source(card: Card, folder: Path) -> None:
    try:
        edited = edited_file(card.source, card.modules)
    except UserError as error:  # a file is gone, or is broken
        raise _not_its_code(folder, str(error)) from error
    if edited:
        raise _not_its_code(folder, f"{edited} is not as it was in training, so the network could predict differently.")


def load_weights(folder: Path, card: Card) -> Network:
    """The card's network, as the code now builds it, with the model's weights."""
    if not is_intact(folder):
        raise damaged(folder)
    network = card.build()
    try:
        network.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise UserError(f"{folder}: the weights do not fit the network that {CARD} describes") from error
    return network.eval()


def load_model(folder: Path) -> tuple[Card, Network]:
    """It predicts as it did when it was saved, or it is refused. No code in its folder is run."""
    card = read_card(folder)
    if card.source:
        _require_own_source(card, folder)
    network = load_weights(folder, card)
    if card.probe and not card.probe.agrees_with(_probe(card, network)):
        raise UserError(
            f"the model {folder} cannot be run by this code: its network, {card.network}, no longer gives the output "
            "that it gave when it was saved. Undo the edit to the network's code, or train it again."
        )
    return card, network
