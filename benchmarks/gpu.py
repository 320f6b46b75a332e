"""`make gpu`: test and time posefuse on this machine's GPU, and end with one table for a bug report.

A short full-size training comes first. Each part runs in a process of its own and has a time limit, so a crash
or a hang costs only its own rows.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import distributions
from itertools import chain
from typing import NamedTuple

import torch
from harness import ENVIRONMENT, REPO

from posefuse.plumbing.processes import kill_with_children

PYTEST = "-m pytest -v -rfE --tb=short -p no:cacheprovider tests/test_gpu.py tests/test_kernels.py -k".split()  # noqa: SIM905
TEST_OUTCOME = re.compile(r"^tests/\S+::test_(\S+) (PASSED|FAILED|ERROR|SKIPPED)", re.MULTILINE)
TEST_CAUSE = re.compile(r"^(?:FAILED|ERROR) tests/\S+::test_(\S+) - (.*)", re.MULTILINE)
# The lines of the benchmarks that belong in the table, each as a name and a value.
FIGURE_NAMES = r"batch \d+(?:, [\w ]+)?|bulk|evaluation|backend|speed|training loss|elapsed time|Not [^:]+"
FIGURE = re.compile(rf"^({FIGURE_NAMES}): (.*)", re.MULTILINE)
HOPPER, AMPERE = 9, 8  # major compute capabilities
LONGEST_CELL = 200


class Part(NamedTuple):
    name: str
    arguments: list[str]
    share: float  # of the whole time, at most
    environment_variables: tuple[tuple[str, str], ...] = ()


class Row(NamedTuple):
    name: str
    result: str
    is_fault: bool = False


def create_rounds(major_capability: int) -> list[list[Part]]:
    """Return the parts in rounds. Tests share a round, since they mostly wait for compilers; a timing has its own."""
    kernel_tests = "in_bf16 or pointer_kernels_take"
    tests = [
        # All full-size tests are in one process, since a small GPU has no room for two of them at once.
        Part("tests of the kernels", [*PYTEST, f"{kernel_tests} or full_size_profiles or memory_is_short"], 0.45),
        Part("tests of the hourglass", [*PYTEST, "test_gpu and the_hourglass"], 0.45),
    ]
    selections = " or ".join(f"({part.arguments[-1]})" for part in tests)
    tests.append(Part("other tests", [*PYTEST, f"test_gpu and not ({selections})"], 0.45))
    if major_capability == HOPPER:  # which can also run the code that Triton generates for Ampere
        pointer_tests = f"{kernel_tests} or (the_hourglass and default)"
        override = (("TRITON_OVERRIDE_ARCH", "sm86"),)
        tests.append(Part("tests of the pointer kernels", [*PYTEST, pointer_tests], 0.45, override))
    rounds = [
        [Part("full-size training", ["benchmarks/short_training.py"], 0.4)],
        tests,
        [Part("training speed", ["benchmarks/train.py"], 0.45)],
        [Part("prediction speed", ["benchmarks/predict.py"], 0.2)],
    ]
    if major_capability >= AMPERE and major_capability != HOPPER:  # where either backend may be the faster
        arguments = ["benchmarks/train.py", "--batches", "32", "--backends", "compiled"]
        rounds.append([Part("speed of the backends", arguments, 1)])
    return rounds


def machine_rows() -> Iterator[Row]:
    card = torch.cuda.get_device_properties(0)
    about = f"{card.name}, capability {card.major}.{card.minor}, {card.total_memory / 1e9:.0f} GB"
    yield Row("GPU", f"{torch.cuda.device_count()} x {about}")
    with suppress(OSError, subprocess.CalledProcessError, IndexError):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        yield Row("driver", subprocess.check_output(query, text=True).split()[0])
    yield Row("torch", f"{torch.__version__}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}")
    yield Row("Triton", next((found.version for found in distributions(name="triton")), "absent"))
    yield Row("Python", f"{platform.python_version()} on {platform.platform()}")
    with suppress(OSError, subprocess.CalledProcessError):
        query = ["git", "describe", "--always", "--dirty"]
        yield Row("commit", subprocess.check_output(query, cwd=REPO, text=True, stderr=subprocess.DEVNULL).strip())


def run(part: Part, seconds: float) -> tuple[str, int | None]:
    """Its output, which is also shown as it comes, and its exit status. That is None if it ran out of time."""
    search_path = os.pathsep.join(filter(None, [str(REPO / "src"), os.environ.get("PYTHONPATH")]))
    environment = {
        **ENVIRONMENT,
        **dict(part.environment_variables),
        "PYTHONPATH": search_path,
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "400",
    }
    command, lines, deadline = [sys.executable, *part.arguments], [], time.monotonic() + seconds
    with subprocess.Popen(
        command, cwd=REPO, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        timer = threading.Timer(seconds, kill_with_children, [process.pid])
        timer.daemon = True
        timer.start()
        for line in process.stdout or ():
            print(line, end="", flush=True)
            lines.append(line)
        timer.cancel()
    is_late = process.returncode and time.monotonic() >= deadline
    return "".join(lines), None if is_late else process.returncode


def part_rows(part: Part, seconds: float) -> list[Row]:
    output, status = run(part, seconds) if seconds > 0 else ("", None)
    causes = dict(TEST_CAUSE.findall(output))
    rows = []
    for test, outcome in TEST_OUTCOME.findall(output):
        result = f"{outcome}: {causes[test]}" if test in causes else outcome.lower()
        prefix = "".join(f"{name}={value}: " for name, value in part.environment_variables)
        rows.append(Row(prefix + test.replace("_", " "), result, outcome in ("FAILED", "ERROR")))
    for name, value in dict.fromkeys(FIGURE.findall(output)):
        is_fallback = name.startswith("Not ")
        rows.append(Row(name if is_fallback else f"{part.name}, {name}", value))
    if status is None:
        rows.append(Row(part.name, "NOT FINISHED in its time; run again, or with MINUTES=30", True))
    elif status and not any(row.is_fault for row in rows):
        last_line = output.strip().rpartition("\n")[2]
        rows.append(Row(part.name, f"FAILED with status {status}: {last_line}", True))
    return rows


def markdown(rows: list[Row]) -> str:
    def cell(text: str) -> str:
        return text[:LONGEST_CELL].replace("|", r"\|")

    lines = [f"| {cell(row.name)} | {cell(row.result)} |" for row in rows]
    return "\n".join(["| posefuse: make gpu | Result |", "|---|---|", *lines])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="for all parts together")
    seconds = 60 * parser.parse_args().minutes
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no GPU, so there is nothing to test")
    deadline = time.monotonic() + seconds
    rows = list(machine_rows())
    for index, parts in enumerate(create_rounds(torch.cuda.get_device_capability(0)[0])):
        limits = [min(part.share * seconds, deadline - time.monotonic()) for part in parts]
        with ThreadPoolExecutor(len(parts)) as pool:
            rows += chain.from_iterable(pool.map(part_rows, parts, limits))
        if index == 0:  # the most important answer does not wait for the rest
            print(f"\n{markdown(rows)}\n", flush=True)
    print(f"\n{markdown(rows)}")
    sys.exit(any(row.is_fault for row in rows))


if __name__ == "__main__":
    main()
