"""The workspace's own Dagster instance, which the commands and the UI share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

from larf_dagster.assets.versioning import DATASETS
from larf_dagster.basics.errors import InputError, gist
from larf_dagster.basics.files import remove, write_whole
from larf_dagster.runner.connections import keep_connections
from larf_dagster.store.workspace import Workspace

_CONFIG = """\
telemetry:
  enabled: false
nux:  # the invitation to a newsletter
  enabled: false
python_logs:
  python_log_level: INFO
# Capturing a step's output would take the terminal away from the progress bars.
# Dagster has no public path for this class.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
# Only one run has a model loaded. The others do cached work, or wait at about 600 MB each.
concurrency:
  runs:
    max_concurrent_runs: 3
retention:
  sensor:
    purge_after_days:
      skipped: 2
"""


def open_instance(workspace: Workspace, *partition_keys: str) -> dg.DagsterInstance:
    """Open the instance, creating it at first use. A lock keeps two first runs from racing."""
    workspace.database.require_readable()  # before Dagster touches a newer version's workspace
    home = workspace.dagster_home
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "instance.lock"):
        if not (config := home / "dagster.yaml").exists():
            write_whole(config, _CONFIG.encode())
        try:
            with _all_or_nothing(home):
                instance = dg.DagsterInstance.from_config(str(home))
        except Exception as error:  # each kind of storage fails in its own way
            raise InputError(f"Cannot start Dagster as {config} says: {_cause(error)}.") from error
        keep_connections(instance)
        instance.add_dynamic_partitions(str(DATASETS.name), partition_keys)
    return instance


@contextmanager
def _all_or_nothing(home: Path) -> Iterator[None]:
    """Mark new SQLite files as unfinished until the block ends. Delete those left unfinished.

    Dagster never adds the tables and indexes that a full disk or a kill kept it from creating.
    """
    marker, folders = home / "unfinished", [home / "history", home / "schedules"]
    if marker.exists():
        for folder in folders:
            remove(folder)
    elif not any(folder.exists() for folder in folders):
        marker.touch()
    yield
    marker.unlink(missing_ok=True)


def _cause(error: Exception) -> str:
    """Summarize the error, without the password that a URL in it may hold."""
    if isinstance(error, dg.DagsterInvalidConfigError):  # its own message is a dump of the schema
        error = ValueError(error.errors[0].message)
    return re.sub(r"://\S*@", "://", gist(error))
