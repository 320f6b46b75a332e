"""Running tasks as Slurm jobs, through submitit.

A job's name holds its task's digest, so the queue itself says which tasks are already submitted. `squeue` is asked, and
not submitit, which cannot see that a job has died on a cluster without accounting.
"""

import getpass
import os
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil
from filelock import FileLock

from posefuse.plumbing.errors import UserError
from posefuse.plumbing.files import project_root, remove, value_digest
from posefuse.plumbing.runtime import Runtime
from posefuse.study.paths import JOBS
from posefuse.study.work.task import LOG, Status, Task
from posefuse.study.work.worker import source_path, worker_command, worker_environment

try:
    import submitit
except ImportError as error:
    raise UserError("POSEFUSE_SLURM needs posefuse's `slurm` extra: pip install submitit") from error

SECONDS_BETWEEN_QUERIES = 5
# A shared disk can show a job's last files late, so a job counts as gone only when two queries lack it.
QUERIES_UNTIL_GONE = 2
DEFAULT_MINUTES = 240
MOST_REQUEUES = 100
SQUEUE_TRIES = 3
# A worker that is killed may only have been pre-empted, and its job will then start again.
CRASHES = (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS)


def _fail(folder: Path, cause: str) -> NoReturn:
    Status("failed", cause=cause).write(folder)
    raise RuntimeError(cause)


class Supervisor(submitit.helpers.Checkpointable):
    """The Slurm job. At every start it makes a new worker, which checks the code and resumes from any checkpoint."""

    def __call__(self, task_folder: str) -> None:
        folder = Path(task_folder)
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) > MOST_REQUEUES:
            _fail(folder, f"it was requeued {MOST_REQUEUES} times; give POSEFUSE_SLURM a longer --time")
        cores = os.environ.get("OMP_NUM_THREADS") or os.environ["SLURM_CPUS_ON_NODE"]
        command = [*worker_command(Task.read(folder), Runtime.from_environment()), task_folder]
        with (folder / LOG).open("ab") as log:
            status = subprocess.call(
                command,
                stdout=log,
                stderr=log,
                env=worker_environment(int(cores)),
                # Slurm's warning may go to every process of the job, and would end these before they save.
                preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN),
            )
        if status in CRASHES:
            _fail(folder, f"its worker crashed with {signal.Signals(-status).name}")
        if status:  # so that Slurm's own records show it
            raise RuntimeError(f"the worker ended with status {status}; see {folder / LOG}")

    def checkpoint(self, *arguments: Any, **options: Any) -> Any:
        """submitit calls this when Slurm warns of the job's end, and then requeues the job."""
        workers = psutil.Process().children()
        for worker in workers:
            worker.terminate()  # a training then saves, and stops
        psutil.wait_procs(workers)
        return super().checkpoint(*arguments, **options)


def _queued_jobs() -> dict[str, str]:
    """The number of each of this user's waiting and running jobs, by its name."""
    command = ["squeue", "--noheader", "--all", "--user", getpass.getuser(), "--format", "%i %j"]
    for _ in range(SQUEUE_TRIES):  # a busy controller often fails to answer
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if not done.returncode:
            rows = (line.partition(" ") for line in done.stdout.splitlines())
            return {name: number for number, _, name in rows}
        time.sleep(1)
    raise UserError(f"squeue failed: {done.stderr.strip()}")


class SlurmRunner:
    def __init__(self, tasks: list[Task], runtime: Runtime) -> None:
        if not shutil.which("sbatch"):
            raise UserError("POSEFUSE_SLURM is set, but this machine has no sbatch")
        # A line break would end the directive, and make the rest a command.
        self.options = shlex.split(" ".join(runtime.slurm.splitlines()))
        self.slots = runtime.jobs or len(tasks)
        self.description = f"as Slurm jobs, at most {self.slots} at a time" if runtime.jobs else "as Slurm jobs"
        self._root = project_root()
        self._queue, self._next_query = _queued_jobs(), 0.0
        self._absences: dict[str, int] = {}  # for each started job's name, how many queries in a row have lacked it
        self._found: set[str] = set()  # the names of jobs that an earlier command submitted
        # Those come first, so that they count against the slots.
        self.tasks = sorted(tasks, key=lambda task: self._name(task) not in self._queue)

    def _folder(self, task: Task) -> Path:
        return self._root / JOBS / task.folder_name

    def _name(self, task: Task) -> str:
        """Another checkout has another shelf, so its jobs are not this one's."""
        return f"posefuse-{task.folder_name}-{value_digest(str(self._root.resolve()))[:6]}"

    def _submit(self, task: Task) -> str:
        folder = self._folder(task)
        remove(folder)
        task.write(folder)
        executor = submitit.SlurmExecutor(folder, max_num_timeout=MOST_REQUEUES)
        # Of two directives for one option, sbatch takes the later. So the user's win, apart from the job's name.
        setup = [
            f"#SBATCH {shlex.join(self.options)}",
            f"#SBATCH --job-name={self._name(task)}",
            f"export PYTHONPATH={shlex.quote(source_path())}",
        ]
        os.environ.pop("SBATCH_JOB_NAME", None)  # it would beat both
        executor.update_parameters(
            time=DEFAULT_MINUTES,
            stderr_to_stdout=True,
            wckey=None,
            additional_parameters={"requeue": True, "ntasks": 1},
            setup=setup,
        )
        try:
            return str(executor.submit(Supervisor(), str(folder)).job_id)
        except submitit.core.utils.FailedJobError as error:
            raise UserError(
                f"Slurm refused a job with POSEFUSE_SLURM={shlex.join(self.options)!r}:\n{error}"
            ) from error

    def start(self, task: Task) -> Path:
        name = self._name(task)
        (self._root / JOBS).mkdir(exist_ok=True)
        with FileLock(self._root / JOBS / ".submitting.lock"):  # a second command may be submitting the same
            self._queue = _queued_jobs()
            if name in self._queue:
                self._found.add(name)
                print(f"{task.name} is already Slurm job {self._queue[name]}.", flush=True)
            else:
                self._queue[name] = self._submit(task)
        self._absences[name] = 0
        return self._folder(task)

    def _query(self) -> None:
        if time.monotonic() < self._next_query:
            return
        try:
            self._queue = _queued_jobs()
        except UserError:  # which says nothing of the jobs
            pass
        else:
            self._absences = {name: 0 if name in self._queue else count + 1 for name, count in self._absences.items()}
        self._next_query = time.monotonic() + SECONDS_BETWEEN_QUERIES

    def why_ended(self, task: Task) -> str | None:
        self._query()
        name, folder = self._name(task), self._folder(task)
        if self._absences[name] < QUERIES_UNTIL_GONE:
            return None
        if name in self._found and Status.read(folder).state != "done":
            # It may have been an earlier command's cancelled job, which stays in the queue while it saves.
            self._found.remove(name)
            self.start(task)
            return None
        return f"its Slurm job was cancelled or died, perhaps for lack of memory; Slurm's own output is in {folder}"

    def release(self, task: Task, is_done: bool) -> None:
        """The folder stays, since the job still writes there as it ends, and another command may be watching it."""
        del self._absences[self._name(task)]

    def close(self, is_cancelled: bool) -> None:
        if not is_cancelled:
            if self._absences:
                print("The Slurm jobs go on. The same command finds them again.", flush=True)
            return
        with suppress(UserError):  # then the jobs that were last seen are cancelled
            self._queue = _queued_jobs()
        if numbers := [self._queue[name] for name in map(self._name, self.tasks) if name in self._queue]:
            subprocess.run(["scancel", *numbers], check=False)
            print(f"Cancelled Slurm jobs {', '.join(numbers)}. The same command goes on from their checkpoints.")
