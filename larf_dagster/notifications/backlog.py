"""What has been sent and what waits, in one file that all of a workspace's processes share.

It is not in the ledger, because a ledger that cannot be written is one of the things to report.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock
from pydantic import BaseModel, Field

from larf_dagster.basics.files import write_whole
from larf_dagster.basics.progress import note
from larf_dagster.notifications import webhook
from larf_dagster.notifications.message import Message
from larf_dagster.store.workspace import Workspace

SECONDS_OF_NEWS = 24 * 3600
"""Nothing older than this is sent."""
SECONDS_BETWEEN_TRIES = 60
# A run can end long after its step has failed, and is news for a day from then.
_SECONDS_OF_CLAIMS = 7 * SECONDS_OF_NEWS


class Obstacle(BaseModel):
    """An error that keeps the sensor or the schedule from launching a run."""

    seen_by: str
    since: float
    is_sent: bool = False


class Backlog(BaseModel):
    since: float = Field(default_factory=lambda: time.time())
    """When the workspace first had a webhook. What happened before that is not sent."""
    sequence: int | None = None
    """The last of the ledger's events that has been looked at."""
    standing: dict[str, str] = {}
    """A hash of each asset's latest failure or drift, by partition and asset."""
    obstacles: dict[str, Obstacle] = {}
    failed_runs: dict[str, float] = {}
    """When each recent failed run was dealt with, by its id."""
    waiting: list[Message] = []
    next_try: float = 0

    def add(self, message: Message) -> None:
        """Queue a message. A new one is always tried at once."""
        if _is_news(message.at.timestamp()):
            self.waiting.append(message)
            self.next_try = 0

    def claim(self, run_id: str) -> bool:
        """Return True to the first that asks. Its step, command and sensor all see a run fail."""
        is_first = run_id not in self.failed_runs
        self.failed_runs.setdefault(run_id, time.time())
        return is_first

    def forget_old(self) -> None:
        oldest = time.time() - _SECONDS_OF_CLAIMS
        self.failed_runs = {run: at for run, at in self.failed_runs.items() if at > oldest}
        recent = [message for message in self.waiting if _is_news(message.at.timestamp())]
        if lost := len(self.waiting) - len(recent):
            note(f"Warning: notifications that waited a day for the webhook are dropped ({lost}).")
        self.waiting = recent


@contextmanager
def open_backlog(workspace: Workspace) -> Iterator[Backlog]:
    """Yield the backlog under its lock. Afterwards store it, and send what waits."""
    path = workspace.notifications
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        backlog, stored = Backlog(), b""
        with suppress(FileNotFoundError, ValueError):  # a damaged file starts again from now
            backlog = Backlog.model_validate_json(stored := path.read_bytes())

        def store() -> None:
            nonlocal stored
            if (content := backlog.model_dump_json().encode()) != stored:
                write_whole(path, stored := content)

        backlog.forget_old()
        yield backlog
        with suppress(OSError):  # that the disk is full must still be sent
            store()
        for _ in _send_each(backlog):
            store()


def _send_each(backlog: Backlog) -> Iterator[None]:
    """Send in order, and yield after each try. Stop at a failure, or once it has taken long."""
    deadline = time.monotonic() + webhook.MOST_SECONDS
    while backlog.waiting and backlog.next_try <= time.time():
        if time.monotonic() > deadline:
            note(f"Warning: the webhook is slow. {_describe_waiting(backlog)}")
            return
        failure = webhook.post(message := backlog.waiting[0])
        if not failure or failure.may_have_arrived:
            del backlog.waiting[0]
        if failure:
            backlog.next_try = time.time() + SECONDS_BETWEEN_TRIES
            doubt = f" It may have missed this: {message.summary}" * failure.may_have_arrived
            rest = f" {_describe_waiting(backlog)}" * bool(backlog.waiting)
            note(f"Warning: the webhook {failure.cause}.{doubt}{rest}")
        yield


def _describe_waiting(backlog: Backlog) -> str:
    count = len(backlog.waiting)
    return (
        f"{count} {'notification waits' if count == 1 else 'notifications wait'} for a later run."
    )


def _is_news(timestamp: float) -> bool:
    return time.time() - timestamp < SECONDS_OF_NEWS
