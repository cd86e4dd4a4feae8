"""Tasks that each read whole files, run in this process or on executors that are shown to see the same files."""

import math
import os
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from stac_hsi_ae import storage
from stac_hsi_ae.engine.base import Engine, Item, Result
from stac_hsi_ae.engine.choice import open_engine
from stac_hsi_ae.errors import HsiAeError

# Short tasks share a Spark job until they have this many bytes to go through, since a job costs the driver time.
_JOB_BYTES = 64 << 20
# The driver holds the tasks of all jobs that run at once, so those have about this many together.
_RUNNING_TASKS = 1024
# On a large cluster a job may still have this many, or the driver's time for each job would set the pace.
_TASKS_PER_JOB = 8
# Each core gets at least this many jobs, so that the cores finish at about the same time.
_JOBS_PER_CORE = 4

# The state of each of some files, by its href without credentials.
_States = dict[str, Hashable]


class _Unseen(NamedTuple):
    """What an executor gives in place of a result if the file at ``href`` is not in the driver's ``states``."""

    href: str
    task: Any
    states: _States


class Workers:
    """Runs tasks on the executors of ``engine`` or, without one, here and one after the other.

    A task that runs here may use all cores. On an executor it has one.
    """

    def __init__(self, engine: Engine | None = None) -> None:
        self.engine = engine

    @property
    def parallelism(self) -> int:
        """The number of tasks that run at once."""
        return self.engine.parallelism if self.engine else 1

    def map(
        self,
        function: Callable[[Item], Result],
        tasks: Iterable[Item],
        count: int,
        reads: Callable[[Item], Iterable[str]] = lambda task: (),
        n_bytes: Callable[[Item], int] = lambda task: 0,
    ) -> Generator[Result, None, None]:
        """Apply ``function`` to the tasks, and yield the results in order.

        Parameters
        ----------
        function : callable
            The work.
        tasks : iterable
            Its arguments, of which only a few are taken ahead.
        count : int
            About how many there are.
        reads : callable, optional
            Gives the hrefs of the files that a task reads. An executor that does not see them as the driver
            does raises HsiAeError here, before it runs the task.
        n_bytes : callable, optional
            Gives about the bytes that a task goes through. By default the tasks are short.
        """
        if self.engine is None:
            yield from map(function, tasks)
            return
        jobs = ([(task, _states(reads(task))) for task in job] for job in self._jobs(tasks, count, n_bytes))
        for results in self.engine.map(partial(_run_job, function, reads), jobs):
            for result in results:
                if not isinstance(result, _Unseen):
                    yield result
                elif _states(reads(result.task)) != result.states:
                    # The file has changed meanwhile, so the executor may well see the driver's.
                    yield function(result.task)
                else:
                    raise HsiAeError(
                        f"an executor does not see the driver's {result.href}, or sees another file there; "
                        "use a bucket or a folder that every node mounts at that path, or leave out `master`"
                    )

    def _jobs(
        self, tasks: Iterable[Item], count: int, n_bytes: Callable[[Item], int]
    ) -> Iterator[list[Item]]:
        cores = self.parallelism
        most = math.ceil(min(count / cores / _JOBS_PER_CORE, max(_RUNNING_TASKS / cores, _TASKS_PER_JOB)))
        job: list[Item] = []
        job_bytes = 0
        for task in tasks:
            job.append(task)
            job_bytes += n_bytes(task)
            if len(job) >= most or job_bytes >= _JOB_BYTES:
                yield job
                job, job_bytes = [], 0
        if job:
            yield job


@contextmanager
def open_workers(master: str | None) -> Iterator[Workers]:
    """Open Spark only if ``master`` is given, since the executors of an active session need not see any file."""
    if master is None:
        yield Workers()
    else:
        with open_engine(master) as engine:
            yield Workers(engine)


def _run_job(
    function: Callable[[Item], Result],
    reads: Callable[[Item], Iterable[str]],
    job: list[tuple[Item, _States]],
) -> list[Result | _Unseen]:
    results: list[Result | _Unseen] = []
    for task, expected in job:
        found = _states(reads(task))
        unseen = [href for href in expected | found if expected.get(href) != found.get(href)]
        results.append(_Unseen(unseen[0], task, expected) if unseen else function(task))
    return results


def _states(hrefs: Iterable[str]) -> _States:
    return {storage.redact(href): _state(href) for href in hrefs}


def _state(href: str) -> Hashable:
    """Give what all machines see alike of one file, and no copy of it has. It is None if it cannot be read."""
    try:
        if storage.is_remote(href):
            return storage.stat(href)
        if not os.path.isfile(href):
            return None
        # Opening a file makes a network disk ask its server, and not its cache.
        with open(href, "rb") as file:
            found = os.fstat(file.fileno())
    except (HsiAeError, OSError):
        return None
    # A copy can be given the time of the last write, but not that of the last change to the inode. The numbers
    # of devices and inodes may differ between two mounts of one disk.
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns
