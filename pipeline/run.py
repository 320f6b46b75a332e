"""Run one stage: `python pipeline/run.py STAGE [ARGUMENT...]`. DVC is not needed."""

import sys
from pathlib import Path

# An experiment in a temporary copy must run its own source, not the installed one.
sys.path.insert(0, str(Path(__file__).absolute().parents[1] / "src"))

from posefuse.plumbing.errors import exit_on_expected_failure
from posefuse.study.launch import main

if __name__ == "__main__":
    with exit_on_expected_failure():
        main(sys.argv[1:])
