"""Commands that should be instant. The study must be up to date."""

import subprocess
from functools import partial

from harness import ENVIRONMENT, REPO, median_seconds

if __name__ == "__main__":
    run = partial(subprocess.run, cwd=REPO, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    print(f"posefuse --help: {median_seconds(partial(run, ['posefuse', '--help'])):.2f} s")
    if not (REPO / "report.html").exists() or run(["dvc", "status", "report"]).stdout.startswith("report"):
        print("dvc repro: not timed, since it has work to do")
    else:
        print(f"dvc repro with nothing to do: {median_seconds(partial(run, ['dvc', 'repro'])):.2f} s")
