"""Put the assets, jobs, resources, sensor and schedule together."""

from functools import partial

import dagster as dg

from larf_dagster.assets import ASSETS
from larf_dagster.assets.placement import UNPREFIXED, Placement
from larf_dagster.assets.versioning import is_own_run, placed
from larf_dagster.automation.jobs import JOBS, refresh_dataset
from larf_dagster.automation.schedule import refresh_schedule
from larf_dagster.automation.sensor import dataset_sensor
from larf_dagster.resources.dataset import DatasetResource
from larf_dagster.resources.launchpad import SETTINGS
from larf_dagster.resources.model import ModelResource
from larf_dagster.resources.results import results_io_manager
from larf_dagster.resources.settings import SettingsResource
from larf_dagster.resources.store import StoreResource
from larf_dagster.settings.config import Config


def assemble_definitions(
    home: str | None, config: Config | None = None, placement: Placement = UNPREFIXED
) -> dg.Definitions:
    """Build the definitions. Without a `config`, each run reads larf.toml when it starts."""
    automation = (config or Config.read()).automation
    # Dagster shares a nested resource only if it is configured at launch. Otherwise each
    # dependent gets a copy that ignores the run's config, and the dataset is locked twice.
    store = StoreResource.configure_at_launch(home=home)
    dataset = DatasetResource.configure_at_launch(
        store=store, config=config, is_own_run=partial(is_own_run, placement=placement)
    )
    settings = SettingsResource.configure_at_launch(store=store, dataset=dataset, config=config)
    resources = {
        "larf_store": store,
        "larf_dataset": dataset,
        SETTINGS: settings,
        "larf_model": ModelResource.configure_at_launch(store=store, settings=settings),
        "larf_results": results_io_manager(placement.name("larf_store"), placement.name(SETTINGS)),
    }
    jobs = {job.name: job.define(placement) for job in JOBS}
    return dg.Definitions(
        assets=[placed(asset, placement) for asset in ASSETS],
        jobs=list(jobs.values()),
        sensors=[dataset_sensor(automation, jobs[refresh_dataset.name], placement)],
        schedules=[refresh_schedule(automation, jobs[refresh_dataset.name], placement)],
        resources={placement.name(name): resource for name, resource in resources.items()},
    )
