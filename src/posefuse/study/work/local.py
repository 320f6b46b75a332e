"""Running tasks on this machine, in workers that each take one after another."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from posefuse.plumbing.files import project_root, remove
from posefuse.plumbing.processes import kill_with_children
from posefuse.plumbing.runtime import Runtime
from posefuse.study.paths import JOBS
from posefuse.study.work.capacity import capacity
from posefuse.study.work.task import LOG, Task
from posefuse.study.work.worker import is_shared_among_ranks, worker_command, worker_environment

Worker = subprocess.Popen[str]


def _ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its worker was killed, perhaps for lack of memory; POSEFUSE_JOBS sets how many run at once"
    return f"its worker ended with {signal.Signals(-status).name if status < 0 else f'status {status}'}"


class LocalRunner:
    def __init__(self, tasks: list[Task], runtime: Runtime) -> None:
        self.runtime = runtime
        self.tasks = tasks
        self._capacity = capacity(tasks, runtime)
        self.description = self._capacity.description
        self._environment = worker_environment(self._capacity.threads)
        if self._capacity.streams:
            self._environment["POSEFUSE_STORE"] = "stream"
        self._unstarted = len(tasks)
        self._idle: list[Worker] = []
        self._busy: dict[str, Worker] = {}  # by the task's digest

    @property
    def slots(self) -> int:
        workers, unfinished = self._capacity.workers, self._unstarted + len(self._busy)
        return workers + 1 if self._capacity.has_spare and unfinished == workers + 1 else workers

    def _folder(self, task: Task) -> Path:
        """Another command may have the same task, in which case one of the two waits for the other's result."""
        return project_root() / JOBS / f"{task.folder_name}-{os.getpid()}"

    def _new_worker(self, task: Task, folder: Path, *arguments: str) -> Worker:
        command = [*worker_command(task, self.runtime), *arguments]
        with (folder / LOG).open("ab") as log:
            return subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=self._environment, text=True
            )

    def start(self, task: Task) -> Path:
        self._unstarted -= 1
        folder = self._folder(task)
        remove(folder)
        task.write(folder)
        if is_shared_among_ranks(task, self.runtime):
            self._busy[task.digest] = self._new_worker(task, folder, str(folder))
            return folder
        self._idle = [worker for worker in self._idle if worker.poll() is None]
        worker = self._idle.pop() if self._idle else self._new_worker(task, folder)
        self._busy[task.digest] = worker
        with suppress(BrokenPipeError):  # then `why_ended` tells of it
            print(json.dumps(str(folder)), file=worker.stdin, flush=True)
        return folder

    def why_ended(self, task: Task) -> str | None:
        status = self._busy[task.digest].poll()
        return None if status is None else _ending(status)

    def release(self, task: Task, is_done: bool) -> None:
        worker = self._busy[task.digest]
        if is_done and not is_shared_among_ranks(task, self.runtime):
            self._idle.append(worker)
            if not self._unstarted:
                worker.terminate()  # so that it gives up its GPU
        else:
            worker.communicate()  # it is ending, and the next worker needs its GPU or its port
        del self._busy[task.digest]
        if is_done:
            remove(self._folder(task))

    def close(self, is_cancelled: bool) -> None:
        """A training saves a checkpoint first. A second Ctrl-C does not wait for that."""
        workers = [*self._idle, *self._busy.values()]
        try:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                worker.communicate()
        finally:
            for worker in workers:
                if worker.poll() is None:
                    kill_with_children(worker.pid)
