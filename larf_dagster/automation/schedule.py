"""The schedule, which checks every source and model and runs the datasets that are out of date."""

import time
from collections.abc import Iterator
from typing import Any

import dagster as dg

from larf_dagster.assets.placement import Placement
from larf_dagster.assets.planning import why_out_of_date, why_unrepaired
from larf_dagster.assets.steps import Run
from larf_dagster.audit.sharing import record_news
from larf_dagster.automation.failures import watching
from larf_dagster.automation.liveness import is_busy
from larf_dagster.automation.runs import Refresh, gate_endpoint, sync_datasets
from larf_dagster.basics.errors import InputError
from larf_dagster.data.sources import open_origin
from larf_dagster.data.sources.local import LocalFiles
from larf_dagster.filtering.catalog import Catalog
from larf_dagster.filtering.versions import passed_versions
from larf_dagster.resources.model import Models
from larf_dagster.settings.config import Config, RunSettings
from larf_dagster.settings.fields import Automation
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.reviews_file import ReviewsFile
from larf_dagster.store.workspace import Workspace


def refresh_schedule(
    automation: Automation, job: Any, placement: Placement
) -> dg.ScheduleDefinition:
    store = placement.name("larf_store")

    def stale_datasets(
        context: dg.ScheduleEvaluationContext,
    ) -> Iterator[dg.RunRequest | dg.SkipReason]:
        workspace, instance = getattr(context.resources, store).workspace(), context.instance
        with watching("schedule", time.time(), workspace, instance, placement) as errors:
            config = Config.read()
            catalog = sync_datasets(config, workspace, instance, placement)
            requests = [
                *_datasets_to_refresh(config, workspace, catalog, instance, placement),
                *_endpoints_to_gate(config, workspace, catalog, placement),
            ]
            errors.update(catalog.errors.items())
        for problem in dict.fromkeys(catalog.problems):
            context.log.warning(problem)
        yield from requests
        if not requests:
            yield dg.SkipReason(" ".join(catalog.problems) or "Every dataset is up to date.")

    try:
        return dg.schedule(
            automation.cron,
            name=placement.name("stale_datasets"),
            job=job,
            required_resource_keys={store},
            execution_timezone=automation.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description="Filters again each dataset whose source, model or settings have changed, "
            "and gates each live endpoint again.",
        )(stale_datasets)
    except dg.DagsterInvalidDefinitionError as error:
        raise InputError(
            f"Bad setting cron: {automation.cron!r} is not a cron expression."
        ) from error


def _datasets_to_refresh(
    config: Config,
    workspace: Workspace,
    catalog: Catalog,
    instance: dg.DagsterInstance,
    placement: Placement,
) -> Iterator[dg.RunRequest]:
    unreadable = _record_reviews_file(config, workspace)
    for key, dataset in catalog.watched.items():
        with catalog.noting_problems(dataset.name):
            if is_busy(key, workspace, instance, placement) or _is_being_written(dataset, config):
                catalog.problems.append(
                    f"{dataset.name} has a run in progress or is still being written."
                )
                continue
            settings = RunSettings(config, dataset.name, dataset.flags)
            models = Models(settings.require_approved(), workspace)
            refresh = Refresh(dataset, config.entry(dataset.name).finetune, placement)
            run = Run(key, settings, workspace, models, workspace.ledger.latest(key))
            reason = unreadable or why_out_of_date(refresh.steps, run)
            if reason := reason or why_unrepaired(refresh.repair_steps, run):
                yield refresh.request("scheduled", reason)


def _record_reviews_file(config: Config, workspace: Workspace) -> str | None:
    """Record what is new in it, which outdates recipes. The runs then erase any barred row.

    If it cannot be read, return that as a reason for a run, which will fail with the cause.
    """
    try:
        if path := config.reviews_file:
            record_news(ReviewsFile.read(path), workspace)
    except InputError:
        return "reviews_file cannot be read"
    return None


def _endpoints_to_gate(
    config: Config, workspace: Workspace, catalog: Catalog, placement: Placement
) -> Iterator[dg.RunRequest]:
    """Gate every endpoint each time, because nothing shows when the model behind one changes."""
    for name in config.dataset_names:
        with catalog.noting_problems(name):
            if config.entry(name).endpoint:
                dataset = workspace.datasets.named(name)
                if not passed_versions(dataset.key, workspace.ledger):
                    raise InputError(f"{name}'s endpoint is gated once its data is filtered.")
                yield gate_endpoint(dataset, placement)


def _is_being_written(dataset: Dataset, config: Config) -> bool:
    """Return whether the files have just changed. The sensor runs the dataset once they settle."""
    origin = open_origin(dataset.source)
    if not isinstance(origin, LocalFiles):
        return False
    return 0 <= time.time() - origin.last_written() < config.automation.settle_seconds
