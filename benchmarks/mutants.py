"""Break each guard and rule of tests/mutants.toml in a copy of the checkout, and see that a test then fails."""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import ENVIRONMENT, REPO

from posefuse.plumbing.processes import kill_with_children
from posefuse.plumbing.threads import usable_cores

PACKAGE = "src/posefuse"
# Unlike `make test`, this selects the tests marked `slow` too.
PYTEST = [sys.executable, "-m", "pytest", "--exitfirst", "--tb=no", "-m", "not lowest and not slurm"]
LONGEST_SECONDS = 900
TESTS_FAILED = 1  # pytest's exit status. A higher one means that it did not run them


class Mutant(NamedTuple):
    file: str  # in the package
    rule: str
    old: str
    tests: str  # pytest's arguments, as `FILE -k WORDS`
    new: str = "pass"

    def selection(self) -> tuple[str, str]:
        """The file of its tests, and the words that select them."""
        match shlex.split(self.tests):
            case [file, "-k", words]:
                return file, words
        raise ValueError(f"{self.rule}: its tests must have the form FILE -k WORDS")

    def applied_to(self, source: str) -> str:
        if source.count(self.old) != 1:
            raise ValueError(f"{self.rule}: {self.old!r} stands {source.count(self.old)} times in {self.file}")
        return source.replace(self.old, self.new)


def read_mutants() -> list[Mutant]:
    by_file = tomllib.loads((REPO / "tests/mutants.toml").read_text())
    return [Mutant(file, rule, **entry) for file, rules in by_file.items() for rule, entry in rules.items()]


def copy_checkout(scratch: Path) -> Path:
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, cwd=REPO, capture_output=True, text=True, check=True).stdout.splitlines()
    copy = scratch / "posefuse"
    for name in names:
        if (REPO / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(REPO / name, copy / name, follow_symlinks=False)
    return copy


def run_tests(checkout: Path, arguments: list[str], mutant: Mutant | None = None) -> tuple[int, str]:
    """In a copy of the checkout. Returns pytest's exit status, and the first test that failed."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(checkout, Path(scratch, "posefuse"), symlinks=True))
        if mutant:
            file = copy / PACKAGE / mutant.file
            file.write_text(mutant.applied_to(file.read_text()))
        command = [*PYTEST, f"--basetemp={scratch}/tests", *arguments]
        variables = {**ENVIRONMENT, "PYTHONPATH": str(copy / "src"), "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(command, cwd=copy / "tests", env=variables, stdout=subprocess.PIPE, text=True) as pytest:
            try:
                said, _ = pytest.communicate(timeout=LONGEST_SECONDS)
            except subprocess.TimeoutExpired:
                kill_with_children(pytest.pid)
                return -1, ""
    failed = re.search(r"^(?:FAILED|ERROR) (\S+)", said, re.MULTILINE)
    return pytest.returncode, failed[1] if failed else ""


def require_passing_tests(checkout: Path, mutants: list[Mutant]) -> None:
    """A test that fails anyway would seem to notice everything."""
    selections = [mutant.selection() for mutant in mutants]
    files = sorted({file for file, _ in selections})
    words = " or ".join(sorted({words for _, words in selections}))
    print("Running the tests with nothing broken.", flush=True)
    status, failed = run_tests(checkout, [*files, "-k", words, "--numprocesses", str(usable_cores())])
    if status:
        sys.exit(f"They do not pass. {failed}")


def outcome_of(checkout: Path, mutant: Mutant) -> tuple[str, str]:
    file, words = mutant.selection()
    status, failed = run_tests(checkout, [file, "-k", words], mutant)
    if status == TESTS_FAILED and failed:
        return "noticed", failed
    return "MISSED" if status == 0 else "NOT RUN", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="Parts of the names of rules or of files.")
    wanted = parser.parse_args().only
    mutants = [one for one in read_mutants() if any(part in f"{one.file} {one.rule}" for part in wanted)]
    if not mutants:
        sys.exit("No rule or file has such a name.")
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(usable_cores()) as pool:
        checkout = copy_checkout(Path(scratch))
        require_passing_tests(checkout, mutants)
        for mutant, (outcome, test) in zip(mutants, pool.map(partial(outcome_of, checkout), mutants), strict=True):
            outcomes.append(outcome)
            print(f"{len(outcomes):3}/{len(mutants)} {outcome:8} {mutant.file}: {mutant.rule}. {test}", flush=True)
    noticed = outcomes.count("noticed")
    print(f"The tests noticed {noticed} of {len(mutants)}.")
    sys.exit(0 if noticed == len(mutants) else 1)


if __name__ == "__main__":
    main()
