"""Workers as Slurm jobs, through dask-jobqueue. The scheduler runs here, and admits only this run's certificate."""

import logging
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from curate.engine.cluster.options import Jobs, Slurm
from curate.engine.cluster.pool import NO_DASHBOARD, ONE_CORE, Lane
from curate.engine.cluster.remote import GPU, Remote
from curate.errors import CurateError, PipelineError
from curate.formats.storage import Disk

_LOOK_SECONDS, _TRIES = 10, 3


@dataclass
class _Job:
    options: dict[str, Any]
    submitted: Any = None
    failures: int = 0
    """Of jobs in a row that ended before their workers were seen."""


class OnSlurm(Remote):
    """A job that ends, at its time limit or by preemption, is submitted again."""

    _cluster: Any
    _slurm: Slurm
    _jobs: list[_Job]
    _logs: Path
    _asked: float

    def lanes(self, stack: ExitStack, gpus_each: int, most: int, apart: bool) -> list[Lane]:
        if not (group := self._slurm.gpu):
            return super().lanes(stack, gpus_each, most, apart)
        options = self._job_options(
            group, [f"--gres=gpu:{gpus_each}"], ["--resources", f"{GPU}={gpus_each}", "--nthreads", "1"]
        )
        for _ in range(count := min(group.jobs, most)):
            self._submit(stack, self._cluster.new_spec["options"] | options | {"processes": 1, "nanny": False})
        return [{"resources": {GPU: gpus_each}}] * count

    def watch(self) -> None:
        super().watch()
        for job in self._jobs:
            if any(str(worker["name"]).startswith(job.submitted.name) for worker in self._workers.values()):
                job.failures = -1
        if time.monotonic() - self._asked < _LOOK_SECONDS:
            return
        self._asked, queue = (
            time.monotonic(),
            subprocess.run(["squeue", "--me", "-h", "-o", "%i"], capture_output=True, text=True),
        )
        for job in self._jobs if not queue.returncode else ():
            if job.submitted.job_id not in queue.stdout.split():
                job.failures += 1
                if job.failures >= _TRIES:
                    raise CurateError(
                        f"Slurm job {job.submitted.job_id} ended before its workers connected. Its log is "
                        f"in {self._logs}."
                    )
                self._start(job)

    def _is_queued(self) -> bool:
        return True

    def _open(self, stack: ExitStack) -> None:
        from dask_jobqueue import SLURMCluster
        from distributed import Client

        assert self._options.slurm
        self._slurm = self._options.slurm
        self._jobs, self._asked, store = list[_Job](), time.monotonic(), self._needs.store.folder
        # The jobs read their certificate from here, so it must be shared, as a home folder is.
        self._logs = store.path("slurm") if isinstance(store, Disk) else Path.home() / ".cache/curate/slurm"
        self._logs.mkdir(parents=True, exist_ok=True)
        options: dict[str, Any] = {
            "processes": self._slurm.cores,
            "shared_temp_directory": str(self._logs),
        } | self._job_options(self._slurm, [], [])
        options["scheduler_options"] = NO_DASHBOARD | options.get("scheduler_options", {})
        try:
            self._cluster = stack.enter_context(
                SLURMCluster(**{"security": True, "silence_logs": logging.CRITICAL} | options)
            )
        except (ValueError, TypeError) as error:
            raise PipelineError(f"cluster.slurm: {str(error).splitlines()[0]}") from None
        self._cluster.loop.asyncio_loop.set_exception_handler(lambda loop, context: None)
        self.client = stack.enter_context(Client(self._cluster, set_as_default=False))
        for _ in range(self._slurm.jobs):
            self._submit(stack, self._cluster.new_spec["options"])

    def _job_options(self, group: Jobs, directives: list[str], arguments: list[str]) -> dict[str, Any]:
        ours = {
            "job_extra_directives": directives,
            # Mapped files count as memory, so Dask's own limit would stop healthy workers. Slurm has its own.
            "worker_extra_args": [
                "--memory-limit",
                "0",
                "--dashboard-address",
                NO_DASHBOARD["dashboard_address"],
                "--no-dashboard",
                *arguments,
            ],
            "job_script_prologue": [f"export {name}={value}" for name, value in ONE_CORE.items()],
        }
        lists = {name: [*ours[name], *group.options.get(name, ())] for name in ours}
        named = group.model_dump(include={"cores", "memory", "queue", "account", "walltime"})
        return {"job_name": "curate", "log_directory": str(self._logs)} | named | group.options | lists

    def _submit(self, stack: ExitStack, options: dict[str, Any]) -> None:
        self._start(job := _Job(options))
        self._jobs.append(job)
        stack.callback(self._cancel, job)

    def _start(self, job: _Job) -> None:
        async def start() -> None:
            job.submitted = self._cluster.job_cls(self._cluster.scheduler_address, name=uuid.uuid4().hex, **job.options)
            await job.submitted.start()

        try:
            self._cluster.sync(start)
        except (RuntimeError, FileNotFoundError, TypeError) as error:
            raise CurateError(f"cannot submit a Slurm job: {str(error).split('stderr:')[-1].strip()}") from None

    def _cancel(self, job: _Job) -> None:
        self._jobs.remove(job)
        with suppress(RuntimeError):
            self._cluster.sync(job.submitted.close)

    def _check_gpus(self) -> None:
        for place in self._needs.gpus if not self._slurm.gpu else ():
            raise PipelineError(f"{place}: vLLM needs GPUs. Add `cluster.slurm.gpu`, or set `llm.server`.")
