"""What runs and commands call. With no webhook these do nothing, and they never raise."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from larf_dagster.audit.forget import Erasure
from larf_dagster.basics.errors import was_interrupted
from larf_dagster.basics.progress import note
from larf_dagster.notifications import webhook, wording
from larf_dagster.notifications.backlog import Backlog, Obstacle, open_backlog
from larf_dagster.notifications.causes import cause_of
from larf_dagster.notifications.news import add_news
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.workspace import Workspace

# An error passes through a step, a launch and a command. The first of them marks it with this.
_IS_SENT = "larf_is_sent"


def notify(workspace: Workspace, add: Callable[[Backlog], None]) -> None:
    """Let `add` queue messages, and send them."""
    if webhook.is_set():
        try:
            with open_backlog(workspace) as backlog:
                add(backlog)
        except Exception as error:
            note(f"Warning: notifications may be late or missing: {cause_of(error).what}.")


@contextmanager
def notifying(workspace: Workspace) -> Iterator[None]:
    """Send what the block records in the ledger, and whatever another process left unsent."""

    def send_news() -> None:
        notify(workspace, lambda backlog: add_news(backlog, workspace))

    send_news()  # with a new webhook, this marks where the news starts
    yield
    send_news()


@contextmanager
def notifying_failure(workspace: Workspace, **where: str | None) -> Iterator[None]:
    """Send the error that ends the block, if one does. `where` is as for `notify_of_error`."""
    try:
        yield
    except Exception as error:
        notify_of_error(error, workspace, **where)
        raise


def notify_of_error(
    error: BaseException,
    workspace: Workspace,
    *,
    key: str | None = None,
    name: str | None = None,
    run_id: str | None = None,
    step: str | None = None,
) -> None:
    """Send a failed run of the dataset with this partition key, or else with this name."""

    def add(backlog: Backlog) -> None:
        if run_id is None or backlog.claim(run_id):
            dataset = dataset_name(key, workspace) if key else name and _valid(name)
            backlog.add(wording.run_failed(dataset, cause_of(error), run_id, step))

    is_sent = any(hasattr(each, _IS_SENT) for each in (error, error.__cause__))
    if webhook.is_set() and not (is_sent or was_interrupted(error)):
        setattr(error, _IS_SENT, True)
        notify(workspace, add)


def notify_of_obstacles(
    errors: Mapping[str | None, Exception],
    watcher: str,
    now: float,
    patience: float,
    workspace: Workspace,
) -> None:
    """Send each error that keeps a dataset from being run, once it has lasted `patience` seconds.

    It is sent again only if it has gone and come back. The name None stands for every dataset.
    """

    def add(backlog: Backlog) -> None:
        found = {f"{cause_of(e).name} {name!a}": (name, e) for name, e in errors.items()}
        if None not in errors:  # a tick that failed as a whole has not shown anything to be gone
            known = backlog.obstacles.items()
            backlog.obstacles = {k: o for k, o in known if k in found or o.seen_by != watcher}
        for key, (name, error) in found.items():
            obstacle = backlog.obstacles.setdefault(key, Obstacle(seen_by=watcher, since=now))
            if not obstacle.is_sent and now - obstacle.since >= patience:
                obstacle.is_sent = True
                backlog.add(wording.cannot_launch(name and _valid(name), cause_of(error), watcher))

    notify(workspace, add)


def notify_of_erasure(erasure: Erasure, workspace: Workspace) -> None:
    def add(backlog: Backlog) -> None:
        for name in erasure.unpublished:
            backlog.add(wording.data_withdrawn(name, erasure))

    notify(workspace, add)


def dataset_name(key: str, workspace: Workspace) -> str | None:
    """Return the dataset's name, or its key if the ledger cannot say."""
    if key == SCAN_PARTITION:
        return None
    with suppress(Exception):
        return workspace.datasets.get(key).name
    return key


def _valid(name: str) -> str:
    """Spell out a file name's undecodable bytes, which JSON cannot hold."""
    return name.encode(errors="backslashreplace").decode()
