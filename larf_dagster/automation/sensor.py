"""The sensor, which launches one run for each dataset that is new or has changed."""

import time
from dataclasses import dataclass
from typing import Any

import dagster as dg
from pydantic import BaseModel, TypeAdapter

from larf_dagster.assets.placement import Placement
from larf_dagster.assets.planning import is_finished
from larf_dagster.automation.failures import watching
from larf_dagster.automation.liveness import is_busy, was_cancelled
from larf_dagster.automation.runs import Refresh, sync_datasets
from larf_dagster.basics.hashing import hash_value
from larf_dagster.data.sources.local import LocalFiles
from larf_dagster.filtering.catalog import Catalog, origin_of, was_read
from larf_dagster.settings.config import Config, RunSettings
from larf_dagster.settings.fields import Automation, Settings
from larf_dagster.store.workspace import Workspace


class Watch(BaseModel):
    """The state that the sensor's cursor stores for one dataset."""

    stamp: str = ""
    """A hash of the files' sizes and times, the source's location and the settings."""
    since: float = 0
    """When the sensor first saw this stamp. A file's own time would be wrong for a copy."""
    settled: bool = False
    """Whether nothing is left to do until the stamp changes."""
    content: str = ""
    """Like the stamp, but a hash of the files' content instead of their sizes and times."""
    attempts: int = 0
    """The number of runs that were launched for this content."""
    last_busy: float = 0
    """When a run was last requested or in progress. The wait before a retry starts here."""


_CURSOR = TypeAdapter(dict[str, Watch])


def dataset_sensor(automation: Automation, job: Any, placement: Placement) -> dg.SensorDefinition:
    store = placement.name("larf_store")

    @dg.sensor(
        name=placement.name("changed_datasets"),
        job=job,
        required_resource_keys={store},
        description="Filters each dataset that is new, or whose files have changed.",
        minimum_interval_seconds=automation.poll_seconds,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def changed_datasets(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        workspace = getattr(context.resources, store).workspace()
        with watching("sensor", time.time(), workspace, context.instance, placement) as errors:
            config = Config.read()
            catalog = sync_datasets(config, workspace, context.instance, placement)
            result = request_runs(catalog, config, workspace, context)
            errors.update(catalog.errors.items())
        return result

    def request_runs(
        catalog: Catalog, config: Config, workspace: Workspace, context: dg.SensorEvaluationContext
    ) -> dg.SensorResult:
        earlier = _CURSOR.validate_json(context.cursor or "{}")
        watches = {key: earlier.get(key, Watch()) for key in catalog.watched}
        tick = _Tick(time.time(), config.automation, workspace, context.instance)

        requests, remarks = [], catalog.problems
        for key, dataset in catalog.watched.items():
            with catalog.noting_problems(dataset.name):
                settings = RunSettings(config, dataset.name, dataset.flags).require_approved()
                refresh = Refresh(dataset, config.entry(dataset.name).finetune, placement)
                outcome = tick.consider(refresh, settings, watches[key])
                if isinstance(outcome, dg.RunRequest):
                    requests.append(outcome)
                elif outcome:
                    remarks.append(f"{dataset.name}: {outcome}.")
        return dg.SensorResult(
            run_requests=requests,
            skip_reason=None if requests else " ".join(remarks) or "Nothing has changed.",
            cursor=_CURSOR.dump_json(watches).decode(),
        )

    return changed_datasets


@dataclass(frozen=True)
class _Tick:
    now: float
    automation: Automation
    workspace: Workspace
    instance: dg.DagsterInstance

    def consider(
        self, refresh: Refresh, settings: Settings, watch: Watch
    ) -> dg.RunRequest | str | None:
        """Update `watch`, and return a run request, a reason to wait, or None if up to date.

        A remote source counts as changed only when its location does; the schedule reads it.
        """
        dataset = refresh.dataset
        origin = origin_of(dataset.source, self.workspace)
        local = origin if isinstance(origin, LocalFiles) else None
        # The settings are hashed too, so that correcting them restarts a failed dataset's retries.
        asked = [dataset.source, refresh.finetune, settings.model_dump(mode="json")]

        if (stamp := hash_value([*asked, local and local.stamp()])) != watch.stamp:
            watch.stamp, watch.since, watch.settled = stamp, self.now, False
        if watch.settled:
            return None
        if self.now - watch.since < self.automation.settle_seconds:
            return "waiting to see whether it is still being written"
        if is_busy(dataset.key, self.workspace, self.instance, refresh.placement):
            watch.last_busy = self.now
            return "a run is in progress"

        signature = local.signature() if local else None
        if (content := hash_value([*asked, signature])) != watch.content:
            watch.content, watch.attempts = content, 0
        seen = self.workspace.ledger.latest(dataset.key)
        if was_read(dataset.source, signature, seen) and is_finished(refresh.steps, seen):
            watch.settled, watch.attempts = True, 0
            return None
        return self._attempt(refresh, watch)

    def _attempt(self, refresh: Refresh, watch: Watch) -> dg.RunRequest | str:
        """Request the first run or a retry, or say why there is none.

        Dagster's run retries cannot replace this. They have no delay, they would also retry a
        failed gate, and they must be enabled in dagster.yaml, which we never rewrite.
        """
        if watch.attempts:
            if was_cancelled(refresh.dataset.key, self.instance, refresh.placement):
                return "its run was cancelled"
            if watch.attempts > self.automation.max_retries:
                return f"given up after {watch.attempts} failed runs, until something changes"
            pause = self.automation.retry_seconds * 2 ** (watch.attempts - 1)
            if self.now - watch.last_busy < pause:
                return "its run failed, and will be tried again"
        reason = f"retry {watch.attempts}" if watch.attempts else "new or changed"
        watch.attempts, watch.last_busy = watch.attempts + 1, self.now
        # Dagster skips a run key that it has seen, so the key must be new for each retry, and for
        # a file that returns to earlier content.
        return refresh.request(f"{watch.since}:{watch.attempts}", reason)
