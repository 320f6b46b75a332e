"""Reading DVC's cache, whose files are named after their content: files/md5/FIRST_TWO_DIGITS/THE_REST."""

import subprocess
import sys
from pathlib import Path


def cached_files(root: Path) -> Path | None:
    """The folder of those files for the study at `root`. None if it is no DVC project."""
    command = [sys.executable, "-m", "dvc", "cache", "dir"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    return None if done.returncode else root / done.stdout.strip() / "files/md5"
