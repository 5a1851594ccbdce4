"""The process that runs Great Expectations, whose seconds of imports then overlap a run's own.

`multiprocessing` cannot start it: a fork would inherit the run's locks, and a spawn would run the
user's script again.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from larf_dagster.checks.expectations import Expectation
from larf_dagster.store.records import Finding


class Worker:
    """It starts at first use, and lasts as long as this process."""

    def __init__(self) -> None:
        self._forget()
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def start(self) -> subprocess.Popen[bytes]:
        """Start the process unless it is running, and do not wait for it."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "larf_dagster.checks.measuring"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    start_new_session=True,  # a Ctrl-C is this process's to handle
                )
            return self._process

    def measure(
        self, columns: dict[str, Any], checks: Mapping[str, Sequence[Expectation]]
    ) -> dict[str, tuple[Finding, ...]]:
        """Validate a table, and return each check's findings."""
        with self._lock:
            try:
                reply = self._ask((columns, checks))
            except BaseException:
                self.stop()  # or its reply could be taken for that of the next table
                raise
        if isinstance(reply, str):
            raise RuntimeError(f"Great Expectations failed:\n{reply}")
        return {name: tuple(Finding(**f) for f in findings) for name, findings in reply.items()}

    def _ask(self, request: object) -> Any:
        process = self.start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
            process.kill()
            raise RuntimeError(
                f"The process that runs the checks ended with status {process.wait()}."
            ) from error

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:  # this closes the pipes, and waits
                process.kill()


WORKER = Worker()
