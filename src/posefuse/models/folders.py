"""A saved model's folder, as far as it can be read without torch."""

from pathlib import Path
from typing import Any

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import file_digest, read_json

CARD, WEIGHTS = "model.json", "weights.safetensors"
CLASSIFIER_KIND = "posefuse activity classifier"


def card_content(folder: Path) -> dict[str, Any]:
    """Empty if the card is missing or unreadable."""
    try:
        content = read_json(folder / CARD)
    except (OSError, UserError):
        return {}
    return content if isinstance(content, dict) else {}


def training_digest_of(folder: Path) -> str | None:
    """The digest of the job, store and code that the card says the model was trained with."""
    training = card_content(folder).get("training")
    digest = training.get("job") if isinstance(training, dict) else None
    return digest if isinstance(digest, str) and digest.isalnum() else None


def is_classifier(folder: Path) -> bool:
    return card_content(folder).get("kind") == CLASSIFIER_KIND


def stated_digests(folder: Path) -> dict[str, object]:
    """By name, the digests that the card gives for the folder's other files. A classifier has a backbone's too."""
    content = card_content(folder)
    stated = content.get("files")
    digests = stated if isinstance(stated, dict) else {}
    # These files get linked and removed, so a card must not reach outside its folder.
    in_folder = {name: digest for name, digest in digests.items() if Path(name).name == name}
    return {**in_folder, WEIGHTS: content.get("weights_sha256")}


def is_intact(folder: Path) -> bool:
    """Whether it holds a card, and the files that the card was saved with."""
    stated = stated_digests(folder)
    return all((folder / name).is_file() and file_digest(folder / name) == stated[name] for name in stated)


def damaged(folder: Path) -> UserError:
    return UserError(
        f"the model {folder} is damaged: its files are not those that were saved.\n"
        f"Copy the model again, or run `posefuse discard {folder}`, then `dvc repro`."
    )
