"""Pretrained models, by name from huggingface.co or from a folder."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from posefuse.plumbing.errors import UserError, first_line
from posefuse.plumbing.files import read_json

WANTED = ("config.json", "preprocessor_config.json", "*.safetensors", "*.safetensors.index.json")
MISSING_EXTRA = "posefuse's `pretrained` extra: pip install transformers"
UNAUTHORISED, FORBIDDEN, NOT_FOUND, PROXY_WANTS_LOGIN = 401, 403, 404, 407
LONGEST_WAIT_SECONDS = 3600


def _is_whole(folder: Path) -> bool:
    shards = {
        name for index in folder.glob("*.safetensors.index.json") for name in read_json(index)["weight_map"].values()
    }
    has_weights = any(folder.glob("*.safetensors")) and all((folder / name).is_file() for name in shards)
    return has_weights and (folder / "config.json").is_file()


def _why_refused(error: BaseException, name: str) -> str:
    """The library often wraps the first failure in one that says only that the cache lacks the files."""
    from huggingface_hub import constants, errors

    repository, _, revision = name.partition("@")
    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return f"it is gated. Accept its terms at {constants.ENDPOINT}/{repository}, and run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision}"
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError) or status in (
        UNAUTHORISED,
        NOT_FOUND,
    ):
        return "the hub has no model of that name. Check the spelling; for a private one, run `hf auth login`"
    if type(error).__name__ == "ProxyError" or status in (FORBIDDEN, PROXY_WANTS_LOGIN):
        return (
            f"a proxy or firewall refuses the way to {constants.ENDPOINT}. Download it elsewhere, and name its folder"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    return f"{constants.ENDPOINT} does not answer, or the download failed ({first_line(error)})"


def _from_hub(name: str) -> Path:
    """What is already downloaded is used without asking the hub."""
    try:
        from huggingface_hub import HfApi, constants, snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars
    except ImportError as error:
        raise UserError(f"{name} needs {MISSING_EXTRA}") from error
    repository, _, revision = name.partition("@")
    options: dict[str, Any] = {"revision": revision or None, "allow_patterns": list(WANTED)}
    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(repository, local_files_only=True, **options))
        if _is_whole(folder):
            return folder
    # Some set a huge limit to mean none. It overflows in httpcore2 2.19, and no argument can override it.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_SECONDS)
    try:
        # The download's own first request has no time limit.
        HfApi().model_info(repository, revision=revision or None, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        with disable_progress_bars():
            return Path(snapshot_download(repository, **options))
    except Exception as error:  # those of its HTTP library have no base in common with its own
        raise UserError(f"{name} is no folder, and cannot be downloaded: {_why_refused(error, name)}.") from error


def model_folder(name: str) -> Path:
    """`name` is a folder, or a hub name with an optional `@revision`."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    if not _is_whole(folder):
        raise UserError(f"{name} must hold a config.json and safetensors weights, as transformers saves them")
    return folder


def model_files(folder: Path) -> dict[str, Path]:
    return {path.name: path for pattern in WANTED for path in sorted(folder.glob(pattern))}


def import_transformers(purpose: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise UserError(f"{purpose} needs {MISSING_EXTRA}") from error
    transformers.logging.set_verbosity_error()  # it would report the classifier that is left out on purpose
    transformers.logging.disable_progress_bar()
    return transformers
