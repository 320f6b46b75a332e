"""A new study folder, made from the installed package."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import replacing, write_json, write_text
from posefuse.study.parameters import TEMPLATE
from posefuse.study.upgrade import OLD_FILES, upgrade_outputs

# In the repository, these and the two ignore files are links to those that its own pipeline uses.
PIPELINE_FILES = (
    "dvc.yaml",
    "pipeline/run.py",
    "pipeline/figure6.json",
    "pipeline/lines.json",
    "networks/README.md",
)
IGNORE_FILES = {"gitignore": ".gitignore", "dvcignore": ".dvcignore"}


def _run(folder: Path, *command: str) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


def _require_template() -> None:
    if (TEMPLATE / "dvc.yaml").read_text(encoding="utf-8").startswith("../"):
        raise UserError(
            "posefuse was installed from a checkout without symbolic links, so it lacks the pipeline's files. "
            "Clone it with `git clone -c core.symlinks=true`, and install it again."
        )


def _install_pipeline(folder: Path) -> None:
    for name in PIPELINE_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(TEMPLATE / name, folder / name)
    for source, name in IGNORE_FILES.items():
        present = (folder / name).read_text(encoding="utf-8").splitlines() if (folder / name).exists() else []
        wanted = (TEMPLATE / source).read_text(encoding="utf-8").splitlines()
        added = [line for line in wanted if not present or (line and line not in present)]
        write_text(folder / name, "\n".join(present + added) + "\n")


def create_study(folder: Path) -> None:
    _require_template()
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty; to refresh a study's pipeline, add --update")
    _install_pipeline(folder)
    shutil.copyfile(TEMPLATE / "params.yaml", folder / "params.yaml")
    write_json(folder / "metrics/pckh.json", {})  # `dvc metrics diff` warns if it is absent
    _run(folder, "git", "init", "--quiet")
    _run(folder, sys.executable, "-m", "dvc", "init", "--quiet")
    shutil.copyfile(TEMPLATE / "dvc-config", folder / ".dvc/config")
    # Experiments need a first commit. It is the tool's work, so it needs no identity of the user's.
    _run(folder, "git", "add", "--all")
    identity = ("-c", "user.name=posefuse", "-c", "user.email=", "-c", "commit.gpgsign=false")
    _run(folder, "git", *identity, "commit", "--quiet", "--message", "Start a posefuse study")


def _add_missing_keys(values: Any, defaults: Any) -> None:
    for key, default in defaults.items():
        if key not in values:
            values[key] = default
        elif isinstance(default, dict) and isinstance(values[key], dict):
            _add_missing_keys(values[key], default)


def _is_edited(folder: Path, name: str) -> bool:
    """Whether overwriting the file would lose something that neither git nor the template has."""
    file, template = folder / name, TEMPLATE / name
    if not file.exists() or (template.exists() and file.read_bytes() == template.read_bytes()):
        return False
    return bool(subprocess.run(["git", "diff", "--quiet", "HEAD", "--", name], cwd=folder, check=False).returncode)


def _add_new_parameters(file: Path) -> None:
    yaml = YAML()
    values, before = yaml.load(file), YAML(typ="safe").load(file)
    _add_missing_keys(values, YAML(typ="safe").load(TEMPLATE / "params.yaml"))
    if values != before:
        with replacing(file) as scratch:
            yaml.dump(values, scratch)


def update_study(folder: Path) -> list[str]:
    """Models and the values of parameters stay. The pipeline's files are overwritten, so edits must be in git.

    Returns what the user should know.
    """
    _require_template()
    if not (folder / "pipeline/run.py").is_file():
        raise UserError(f"{folder} is not a study: it has no pipeline/run.py")
    if (folder / "src/posefuse").is_dir() and not (folder / "src/posefuse").is_symlink():
        return upgrade_outputs(folder.absolute())  # a checkout, whose own files git brings up to date

    overwritten = [name for name in (*PIPELINE_FILES, *OLD_FILES) if not name.endswith(".lock")]
    edited = [name for name in overwritten if _is_edited(folder, name)]
    if edited:
        raise UserError(f"commit your changes to {edited[0]} in {folder} first; --update overwrites it")
    notes = upgrade_outputs(folder.absolute())
    _install_pipeline(folder)
    if (link := folder / "src/posefuse").is_symlink():  # release 0.1 linked to the package
        link.unlink()
    _add_new_parameters(folder / "params.yaml")
    return notes
