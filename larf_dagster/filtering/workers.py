"""Do a job on every row, a range of rows at a time, with worker processes if it takes long.

loky starts each worker as a new interpreter that does not import the user's script. So they are
safe in a script without a `__main__` guard, in a notebook, on macOS, and after CUDA has started.
"""

import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

import loky

from larf_dagster.basics.errors import gist
from larf_dagster.basics.files import draft_in
from larf_dagster.basics.progress import note

T = TypeVar("T")
Job = Callable[[range], T]
"""Each copy of a job is given ranges in rising order. The last range reaches past the last row."""

# This process works alone for a while, and starts workers if the rest would take it this long.
SECONDS_ALONE, SECONDS_WORTH_WORKERS = 1.0, 6.0
# Each worker holds a tokenizer, which takes up to a few hundred megabytes.
_MOST_WORKERS = 16
_FIRST_ROWS, _SECONDS_A_PART, _MOST_ROWS_A_PART = 16, 0.5, 2048
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}

_job: Job[Any]  # set in a worker only


def in_parts(job: Job[T], rows: int, scratch: Path) -> Generator[T, None, None]:
    """Yield the job's results in the order of the rows. Workers leave them in `scratch` first."""
    done, seconds = 0, 0.0
    for part in _parts(0, rows, _FIRST_ROWS):
        start = time.thread_time()
        result = job(part)
        done, seconds = part.stop, seconds + time.thread_time() - start
        yield result
        if seconds >= SECONDS_ALONE:
            break
    if done >= rows:
        return
    rows_a_second = done / max(seconds, 1e-6)
    size = min(max(1, int(rows_a_second * _SECONDS_A_PART)), _MOST_ROWS_A_PART)
    left, workers = deque(_parts(done, rows, size)), min(loky.cpu_count(), _MOST_WORKERS)
    if workers > 1 and (seconds_left := (rows - done) / rows_a_second) >= SECONDS_WORTH_WORKERS:
        workers = min(workers, len(left), 2 + int(seconds_left / 4))  # each takes seconds to start
        try:
            with closing(_in_workers(job, list(left), workers, scratch)) as results:
                for result in results:
                    left.popleft()
                    yield result
        except Exception as error:  # a fault of the job's own comes up again below
            note(f"Going on without worker processes: {gist(error)}.")
    yield from map(job, left)


def _parts(start: int, rows: int, size: int) -> Iterator[range]:
    for first in range(start, rows, size):
        yield range(first, first + size if first + size < rows else sys.maxsize)


def _in_workers(
    job: Job[T], parts: Sequence[range], workers: int, scratch: Path
) -> Generator[T, None, None]:
    """Pass results in files: loky hangs if a worker is killed while it sends a long message."""

    def collect(future: Future[Path]) -> Any:
        content = (path := future.result()).read_bytes()
        path.unlink()
        return pickle.loads(content)

    with draft_in(scratch) as folder:
        folder.mkdir(mode=0o700)
        (folder / "job").write_bytes(pickle.dumps(job))
        with _pool(workers, folder / "job") as pool:
            under_way = deque[Future[Path]]()
            for part in parts:
                under_way.append(pool.submit(_work, part, folder / str(part.start)))
                if len(under_way) >= 4 * workers:
                    yield collect(under_way.popleft())
            yield from map(collect, under_way)


@contextmanager
def _pool(workers: int, job: Path) -> Iterator[loky.ProcessPoolExecutor]:
    """Start workers that never hear a Ctrl-C. This process does, and ends them."""

    def start() -> None:
        resource_tracker.ensure_running()  # starting it unblocks the signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # the workers inherit this
        pool.submit(os.getpid)

    pool = loky.ProcessPoolExecutor(
        workers, initializer=_set_up, initargs=(job, os.getpid()), env=_ENVIRONMENT
    )
    try:
        with ThreadPoolExecutor(1) as thread:  # here no Ctrl-C can leave the pool half started
            thread.submit(start).result()
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _set_up(job: Path, parent: int) -> None:
    def exit_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    global _job
    Thread(target=exit_when_orphaned, daemon=True).start()
    _job = pickle.loads(job.read_bytes())


def _work(part: range, target: Path) -> Path:
    target.write_bytes(pickle.dumps(_job(part)))
    return target
